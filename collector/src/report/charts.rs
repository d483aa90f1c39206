//! The busiest groups' metrics over time. The files are read a second time for this, because only
//! the first reading shows which groups are the busiest, and how long the time range is.

use std::{cmp::Reverse, collections::HashMap, path::PathBuf, sync::Arc};

use anyhow::Result;
use serde::Serialize;

use super::{
    console::Console,
    coverage::Span,
    groups::Grouping,
    inputs,
    sheet::ranked,
    totals::{Summary, Total},
};
use crate::{
    events::{Event, Metric},
    model::{Count, Sum},
    output::table::Column,
    stored::Period,
};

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
    series: Vec<(usize, Vec<Vec<Option<f32>>>)>,
}

/// The points that an interval reaches into, each with the share of it that falls there.
fn shares(interval: Span, whole: Span, points: usize) -> impl Iterator<Item = (usize, f64)> {
    let place = |time: i64| {
        (time - whole.start) as f64 / (whole.end - whole.start).max(1) as f64 * points as f64
    };
    let from = place(interval.start);
    let to = place(interval.end);
    let share =
        move |point: usize| (to.min(point as f64 + 1.0) - from.max(point as f64)) / (to - from);
    (from as usize..points.min(to.ceil() as usize))
        .map(move |point| (point, share(point)))
        .filter(|&(_, share)| share > 0.0)
}

/// One event of one group at one point of a chart.
#[derive(Clone, Copy, Default)]
struct PointSum {
    sum: Sum,
    /// What was rounded off when counts were split among points.
    remainder: f64,
}

impl PointSum {
    fn add(&mut self, count: Count, share: f64) {
        let exact = count.value.unwrap_or(0) as f64 * share;
        self.sum.add(Sum { value: exact as u64, ..Sum::from(count) });
        self.remainder += exact.fract();
    }

    /// In the event's unit. As in the table, there is none if some host or run lacks the event.
    fn value(self, event: &Event) -> Option<f64> {
        let value = self.sum.known_value().filter(|_| !self.sum.has_unsupported_part)?;
        Some((value as f64 + self.remainder) * event.scale.unwrap_or(1.0))
    }
}

/// Among the table's first `lines`, the groups with the most counts of their own, and their lines.
fn busiest(summary: &Summary, lines: usize, limit: usize) -> Vec<(usize, &Total)> {
    let (totals, event) = ranked(summary);
    let mut busiest: Vec<_> = totals.into_iter().take(lines).enumerate().collect();
    busiest.sort_by_key(|(_, total)| {
        (total.group.cgroup.starts_with('('), Reverse(total.row().counts()[event].self_value))
    });
    busiest.truncate(limit);
    busiest
}

/// Metrics come first, because they say the most. A metric in CPUs replaces its event.
fn chart_columns<'a>(events: &'a [Event], metrics: &'a [Metric]) -> Vec<Column<'a>> {
    let cpus = metrics.iter().find(|metric| metric.unit == "CPUs");
    let mut columns = Vec::from_iter(metrics.iter().map(Column::Metric));
    for (index, event) in events.iter().enumerate() {
        if !event.is_operand && !cpus.is_some_and(|cpus| cpus.expression.events().eq([index])) {
            columns.push(Column::Event(index, event));
        }
    }
    columns
}

fn title(column: &Column<'_>) -> String {
    match column {
        Column::Event(_, event) if event.is_time() => format!("{}, seconds per second", event.name),
        Column::Event(..) => format!("{} per second", column.heading()),
        _ => column.heading(),
    }
}

/// A chart's value at a point that was counted for `time_ns`, to four digits.
fn value_at(column: &Column<'_>, events: &[Event], sums: &[PointSum], time_ns: f64) -> Option<f32> {
    if time_ns <= 0.0 {
        return None;
    }
    let total = |index: usize| sums[index].value(&events[index]);
    let value = match *column {
        Column::Metric(metric) => metric.expression.evaluate(time_ns as u64, total)?,
        Column::Event(index, event) if event.is_time() => total(index)? / time_ns,
        Column::Event(index, _) => total(index)? / time_ns * 1e9,
        Column::Cpu | Column::Name => return None,
    };
    format!("{value:.3e}").parse().ok().filter(|value: &f32| value.is_finite())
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
    let events = summary.events.events();
    let metrics = summary.events.all_metrics();
    let whole = summary.span();
    let points =
        summary.hosts.values().map(|host| host.intervals).max().unwrap_or(1).min(MAX_POINTS);
    let max_groups = (MAX_NUMBERS / points / (events.len() + metrics.len())).clamp(1, MAX_GROUPS);
    let busiest = busiest(summary, lines, max_groups);
    let indices: HashMap<_, usize> =
        busiest.iter().map(|(_, total)| &total.group).zip(0..).collect();

    // By group, point and event.
    let mut sums = vec![vec![vec![PointSum::default(); events.len()]; points]; busiest.len()];
    // By host and point, for how long it counted.
    let mut counted_ns = HashMap::<Arc<str>, Vec<f64>>::new();
    // A journal may have grown since the first reading.
    let period = Period { until: whole.end, ..period };
    inputs::read(files, period, console, |mut report, host, origin, _| {
        let shares = Vec::from_iter(shares(Span::of(&report), whole, points));
        let times = counted_ns.entry(host.clone()).or_insert_with(|| vec![0.0; points]);
        for &(point, share) in &shares {
            times[point] += share * report.duration().as_nanos() as f64;
        }
        let stored = report.events().events();
        let column_of = |event: &Event| stored.iter().position(|own| own.name == event.name);
        let columns = Vec::from_iter(events.iter().map(column_of));
        grouping.split(&mut report, (host, origin), |group, _, counts| {
            let Some(&index) = indices.get(&group) else { return Ok(()) };
            if counts.iter().all(|count| count.is_blank()) {
                return Ok(());
            }
            for &(point, share) in &shares {
                for (sum, column) in sums[index][point].iter_mut().zip(&columns) {
                    sum.add(column.map_or(Count::NOT_SUPPORTED, |column| counts[column]), share);
                }
            }
            Ok(())
        })
    })?;

    let columns = chart_columns(events, &metrics);
    let step = (whole.end - whole.start) as f64 / points as f64;
    let mut series = Vec::new();
    for (&(line, total), sums) in busiest.iter().zip(&sums) {
        let time_ns = |point: usize| {
            let times = total.hosts.iter().filter_map(|host| Some(counted_ns.get(host)?[point]));
            times.fold(0.0, f64::max).min(step)
        };
        let chart = |column: &Column<'_>| {
            let own = match *column {
                Column::Metric(metric) => &Column::Metric(total.report.own(metric)),
                _ => column,
            };
            (0..points).map(|point| value_at(own, events, &sums[point], time_ns(point))).collect()
        };
        series.push((line, columns.iter().map(chart).collect()));
    }
    Ok(Charts {
        start: whole.start as f64 / 1e6,
        step: step / 1e6,
        titles: columns.iter().map(title).collect(),
        series,
    })
}
