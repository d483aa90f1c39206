//! The busiest groups' figures over time. They come from a second reading of the files, because
//! only the first can tell which groups those are, and how long the time is.

use std::{collections::HashMap, path::PathBuf, sync::Arc};

use anyhow::Result;
use serde::Serialize;

use super::{
    console::Console,
    coverage::Stretch,
    groups::Grouping,
    inputs,
    sheet::ranked,
    totals::{Summary, Total},
};
use crate::{output::table::Column, stored::Period};

const MAX_POINTS: usize = 240;
const MAX_GROUPS: usize = 50;
/// In all charts together, which keeps the page to a megabyte or two.
const MAX_NUMBERS: usize = 150_000;

#[derive(Default, Serialize)]
pub struct Charts {
    /// In milliseconds since 1970.
    start: f64,
    step: f64,
    titles: Vec<String>,
    /// The busiest first: the number of its line in the table, and for each title its points.
    pub series: Vec<(usize, Vec<Vec<Option<f32>>>)>,
}

/// The points that an interval reaches into, each with the share of it that falls there.
fn shares(interval: Stretch, whole: Stretch, points: usize) -> impl Iterator<Item = (usize, f64)> {
    let place = |time: i64| {
        (time - whole.start) as f64 / (whole.end - whole.start).max(1) as f64 * points as f64
    };
    let (from, to) = (place(interval.start), place(interval.end));
    let share =
        move |point: usize| (to.min(point as f64 + 1.0) - from.max(point as f64)) / (to - from);
    (from as usize..points.min(to.ceil() as usize))
        .map(move |point| (point, share(point)))
        .filter(|&(_, share)| share > 0.0)
}

/// `lines` is how many of the table's lines the page has.
pub fn read(
    files: &[PathBuf],
    period: Period,
    console: &mut Console,
    mut grouping: Grouping,
    summary: &Summary,
    lines: usize,
) -> Result<Charts> {
    let (events, figures, whole) =
        (summary.events.events(), summary.events.figures(), summary.stretch());
    let points =
        summary.hosts.values().map(|host| host.intervals).max().unwrap_or(1).min(MAX_POINTS);
    let (totals, first) = ranked(summary);
    let mut busiest: Vec<(usize, &Total)> = totals.into_iter().take(lines).enumerate().collect();
    busiest.sort_by_key(|(_, total)| {
        (
            total.group.cgroup.starts_with('('),
            std::cmp::Reverse(total.row().counts()[first].self_value),
        )
    });
    busiest.truncate((MAX_NUMBERS / points / (events.len() + figures.len())).clamp(1, MAX_GROUPS));
    let places: HashMap<_, _> =
        busiest.iter().zip(0..).map(|((_, total), place)| (&total.group, place)).collect();

    // By group, point and event. What was not counted is NaN, and so stays unknown in a sum.
    let mut sums = vec![vec![vec![0.0; events.len()]; points]; busiest.len()];
    let mut covered = HashMap::<Arc<str>, Vec<f64>>::new();
    // A journal may have grown since.
    inputs::read(
        files,
        Period { until: whole.end, ..period },
        console,
        |mut report, host, origin| {
            let shares = Vec::from_iter(shares(Stretch::of(&report), whole, points));
            let time = covered.entry(host.clone()).or_insert_with(|| vec![0.0; points]);
            shares.iter().for_each(|&(point, share)| {
                time[point] += share * report.duration().as_nanos() as f64
            });
            let own = report.events().events();
            let columns = Vec::from_iter(
                events.iter().map(|event| own.iter().position(|own| own.name == event.name)),
            );
            grouping.split(&mut report, (host, origin), |group, _, counts| {
                let Some(&place) =
                    places.get(&group).filter(|_| counts.iter().any(|count| !count.is_blank()))
                else {
                    return Ok(());
                };
                let sums: &mut Vec<Vec<f64>> = &mut sums[place];
                for (index, (column, event)) in columns.iter().zip(events).enumerate() {
                    let value = column
                        .and_then(|column| counts[column].value)
                        .map_or(f64::NAN, |value| value as f64 * event.scale.unwrap_or(1.0));
                    shares.iter().for_each(|&(point, share)| sums[point][index] += share * value);
                }
                Ok(())
            })
        },
    )?;

    // The figures come first, as they say most. That of the CPUs stands for its event.
    let mut columns = Vec::from_iter(Column::of_numbers(events, &figures));
    columns.rotate_left(events.len());
    let cpus = figures.iter().find(|figure| figure.unit == "CPUs");
    columns.retain(|column| !matches!(column, Column::Event(index, _) if cpus.is_some_and(|cpus| cpus.expression.events().eq([*index]))));
    let step = (whole.end - whole.start) as f64 / points as f64;
    let series = busiest.iter().zip(&sums).map(|(&(line, total), sums)| {
        let at = |column: &Column<'_>, point: usize| {
            let times = total.hosts.iter().filter_map(|host| Some(covered.get(host)?[point]));
            let time = Some(times.fold(0.0, f64::max).min(step)).filter(|&time| time > 0.0)?;
            let value = match *column {
                Column::Figure(metric) => {
                    metric.expression.evaluate(time as u64, |event| Some(sums[point][event]))?
                }
                Column::Event(index, event) => {
                    sums[point][index] / time * if event.is_time() { 1.0 } else { 1e9 }
                }
                Column::Cpu | Column::Name => return None,
            };
            format!("{value:.3e}").parse().ok().filter(|value: &f32| value.is_finite())
        };
        (
            line,
            columns
                .iter()
                .map(|column| (0..points).map(|point| at(column, point)).collect())
                .collect(),
        )
    });
    let title = |column: &Column<'_>| match column {
        Column::Event(_, event) if event.is_time() => format!("{}, seconds per second", event.name),
        Column::Event(..) => format!("{} per second", column.heading()),
        _ => column.heading(),
    };
    Ok(Charts {
        start: whole.start as f64 / 1e6,
        step: step / 1e6,
        titles: columns.iter().map(title).collect(),
        series: series.collect(),
    })
}
