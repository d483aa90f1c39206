//! What changed most between two runs. Events are compared as rates, since runs differ in length.
//!
//! Changes are ranked by how much of the total they move. So a cgroup that went from one page fault
//! to three does not come before a database that became a third slower. Only a cgroup's own counts
//! enter its rank, so the cgroup that changed comes before its ancestors.

use std::collections::BTreeMap;

use super::{
    sheet::{Line, NameColumns, Sheet, number, title},
    totals::{Summary, Total},
};
use crate::{
    cgroups::IDLE,
    events::Metric,
    model::Status,
    output::{
        numbers::{decimal, shown},
        table::{Column, ESTIMATE},
    },
};

/// This is added to every total, so that an event which hardly occurs does not rank high.
const BASELINE_EVENTS: f64 = 100.0;

/// One event or metric of one group, in one run.
#[derive(Clone, Copy, Default)]
struct Reading {
    /// `None` if it was not counted.
    value: Option<f64>,
    /// The group's own part of the event's rate. For a metric, that of its first event.
    own: f64,
    is_scaled: bool,
}

struct Measure<'a> {
    column: Column<'a>,
    events: Vec<usize>,
    /// The sum of `own` over the groups.
    whole: f64,
}

impl<'a> Measure<'a> {
    fn new(column: Column<'a>, summary: &Summary) -> Self {
        let events = match column {
            Column::Event(index, _) => vec![index],
            Column::Metric(metric) => metric.expression.events().collect(),
            Column::Cpu | Column::Name => Vec::new(),
        };
        let mut this = Self {
            column,
            events,
            whole: BASELINE_EVENTS / summary.span().duration().as_secs_f64(),
        };
        this.whole += summary.totals.iter().map(|total| this.read(Some(total)).own).sum::<f64>();
        this
    }

    fn is_rate(&self) -> bool {
        matches!(self.column, Column::Event(..))
    }

    /// A group that a run lacks did not run in it.
    fn read(&self, total: Option<&Total>) -> Reading {
        let Some(row) = total.map(Total::row) else {
            return Reading { value: self.is_rate().then_some(0.0), ..Reading::default() };
        };
        let seconds = row.duration().as_secs_f64();
        let mut counts = self.events.iter().map(|&event| row.counts()[event]);
        let value = number(&self.column, row)
            .map(|value| if self.is_rate() { value / seconds } else { value });
        let own = counts
            .clone()
            .next()
            .and_then(|count| count.self_value)
            .filter(|_| row.cgroup() != IDLE);
        Reading {
            value: value.filter(|value| value.is_finite()),
            own: own.map_or(0.0, |own| own as f64 / seconds),
            is_scaled: counts.any(|count| count.status == Status::Scaled),
        }
    }

    /// What a value is divided by to be shown, and the name that it then has.
    fn unit(&self) -> (f64, String) {
        match self.column {
            Column::Event(_, event) if event.is_time() => (1e9, format!("{} s/s", event.name)),
            Column::Event(..) => (1.0, format!("{}/s", self.column.heading())),
            _ => (1.0, self.column.heading()),
        }
    }
}

fn measures<'a>(summary: &'a Summary, metrics: &'a [Metric]) -> Vec<Measure<'a>> {
    // A metric in CPUs only repeats an event's rate.
    let is_new =
        |column: &Column<'_>| !matches!(column, Column::Metric(metric) if metric.unit == "CPUs");
    let columns = Column::of_numbers(summary.events.events(), metrics).filter(is_new);
    columns.map(|column| Measure::new(column, summary)).collect()
}

pub fn sheet([a, b]: [&Summary; 2], name_columns: &NameColumns) -> Sheet {
    let mut pairs = BTreeMap::<_, [Option<&Total>; 2]>::new();
    for (side, summary) in [a, b].into_iter().enumerate() {
        for total in &summary.totals {
            pairs.entry(&total.group).or_default()[side] = Some(total);
        }
    }
    let metrics = [a, b].map(|summary| summary.events.all_metrics());
    let measures_a = measures(a, &metrics[0]);
    let measures_b = measures(b, &metrics[1]);
    let mut lines = Vec::new();
    let mut notes = Vec::new();
    let mut is_scaled = false;
    for one in &measures_a {
        let (divisor, name) = one.unit();
        let Some(other) = measures_b.iter().find(|other| other.unit().1 == name) else { continue };
        for &[in_a, in_b] in pairs.values() {
            let before = one.read(in_a);
            let after = other.read(in_b);
            let Some((old, new)) = before.value.zip(after.value).filter(|(old, new)| old != new)
            else {
                continue;
            };
            let moved = if one.is_rate() {
                (after.own - before.own).abs()
            } else {
                before.own.max(after.own) * (new - old).abs() / old.abs().max(new.abs())
            };
            let cell = |value: f64, reading: Reading| {
                let mark = if reading.is_scaled { "~" } else { "" };
                (format!("{mark}{}", shown(decimal, value / divisor)), Some(value / divisor))
            };
            let percent =
                Some(100.0 * (new - old) / old.abs()).filter(|percent| percent.is_finite());
            let change =
                (percent.map_or("from 0".into(), |percent| format!("{percent:+.1}%")), percent);
            let names = [name.clone()]
                .into_iter()
                .chain(in_b.or(in_a).into_iter().flat_map(|total| name_columns.of(total)));
            let line = Line {
                numbers: vec![cell(old, before), cell(new, after), change],
                names: names.collect(),
            };
            lines.push((moved / one.whole.max(other.whole), line));
            is_scaled |= before.is_scaled || after.is_scaled;
        }
    }
    lines.sort_by(|(a, _), (b, _)| b.total_cmp(a));
    for (side, own, other) in [("A", &measures_a, &measures_b), ("B", &measures_b, &measures_a)] {
        let alone = own
            .iter()
            .map(|one| one.unit().1)
            .filter(|name| other.iter().all(|one| one.unit().1 != *name));
        notes.extend(alone.map(|name| format!("only {side} has {name}")));
    }
    if lines.is_empty() {
        notes.push("nothing that both have counted has changed".into());
    } else {
        notes.push(
            "events are compared per second, so the same work over a longer run \
             shows lower numbers"
                .into(),
        );
    }
    if is_scaled {
        notes.push(ESTIMATE.into());
    }
    Sheet {
        title: format!("A: {}\nB: {}", title(a), title(b)),
        numbers: ["A", "B", "change"].map(String::from).into(),
        names: ["metric".to_owned()].into_iter().chain(name_columns.0.clone()).collect(),
        lines: lines.into_iter().map(|(_, line)| line).collect(),
        notes,
    }
}
