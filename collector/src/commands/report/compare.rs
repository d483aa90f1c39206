//! What changed most between two runs. Events are compared as rates, since runs differ in length.
//!
//! A change weighs by how much of the whole it moves, so a cgroup that went from one page fault to
//! three does not come before a database that became a third slower. It weighs only with what is a
//! cgroup's own, so the cgroup that changed comes before its ancestors.

use std::collections::BTreeMap;

use super::{
    sheet::{Line, Naming, Sheet, number, title},
    totals::{Summary, Total},
};
use crate::{
    IDLE,
    model::Status,
    output::{
        numbers::{figure, shown},
        table::{Column, ESTIMATE},
    },
};

/// Fewer events than this in a whole run are too few to weigh much.
const FEW: f64 = 100.0;

/// One event or figure of one group, in one run.
#[derive(Clone, Copy, Default)]
struct Reading {
    /// `None` if it was not counted.
    value: Option<f64>,
    /// The rate of the event, or of the figure's first, that is the group's own.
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
            Column::Figure(metric) => metric.expression.events().collect(),
            Column::Cpu | Column::Name => Vec::new(),
        };
        let mut this =
            Self { column, events, whole: FEW / summary.stretch().duration().as_secs_f64() };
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
        let (seconds, mut counts) =
            (row.duration().as_secs_f64(), self.events.iter().map(|&event| row.counts()[event]));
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

fn measures<'a>(summary: &'a Summary, figures: &'a [crate::events::Metric]) -> Vec<Measure<'a>> {
    // A figure over the duration is an event's rate once more.
    let is_new =
        |column: &Column<'_>| !matches!(column, Column::Figure(metric) if metric.unit == "CPUs");
    let columns = Column::of_numbers(summary.events.events(), figures).filter(is_new);
    columns.map(|column| Measure::new(column, summary)).collect()
}

pub fn sheet([a, b]: [&Summary; 2], naming: &Naming) -> Sheet {
    let mut pairs = BTreeMap::<_, [Option<&Total>; 2]>::new();
    for (side, summary) in [a, b].into_iter().enumerate() {
        summary
            .totals
            .iter()
            .for_each(|total| pairs.entry(&total.group).or_default()[side] = Some(total));
    }
    let figures = [a, b].map(|summary| summary.events.figures());
    let (ours, theirs) = (measures(a, &figures[0]), measures(b, &figures[1]));
    let (mut lines, mut notes, mut is_scaled) = (Vec::new(), Vec::new(), false);
    for one in &ours {
        let (divisor, name) = one.unit();
        let Some(other) = theirs.iter().find(|other| other.unit().1 == name) else { continue };
        for &[was, is] in pairs.values() {
            let (before, after) = (one.read(was), other.read(is));
            let Some((old, new)) = before.value.zip(after.value).filter(|(old, new)| old != new)
            else {
                continue;
            };
            let moved = match one.is_rate() {
                true => (after.own - before.own).abs(),
                false => before.own.max(after.own) * (new - old).abs() / old.abs().max(new.abs()),
            };
            let cell = |value: f64, reading: Reading| {
                let mark = if reading.is_scaled { "~" } else { "" };
                (format!("{mark}{}", shown(figure, value / divisor)), Some(value / divisor))
            };
            let percent =
                Some(100.0 * (new - old) / old.abs()).filter(|percent| percent.is_finite());
            let change =
                (percent.map_or("from 0".into(), |percent| format!("{percent:+.1}%")), percent);
            let names = [name.clone()]
                .into_iter()
                .chain(is.or(was).into_iter().flat_map(|total| naming.of(total)));
            let line = Line {
                figures: vec![cell(old, before), cell(new, after), change],
                names: names.collect(),
            };
            lines.push((moved / one.whole.max(other.whole), line));
            is_scaled |= before.is_scaled || after.is_scaled;
        }
    }
    lines.sort_by(|(a, _), (b, _)| b.total_cmp(a));
    for (side, own, other) in [("A", &ours, &theirs), ("B", &theirs, &ours)] {
        let alone = own
            .iter()
            .map(|one| one.unit().1)
            .filter(|name| other.iter().all(|one| one.unit().1 != *name));
        notes.extend(alone.map(|name| format!("only {side} has {name}")));
    }
    notes.extend(lines.is_empty().then(|| "nothing that both have counted has changed".into()));
    notes.extend(
        (!lines.is_empty())
            .then(|| "these are rates; the same work in a longer run has lower ones".into()),
    );
    notes.extend(is_scaled.then(|| ESTIMATE.into()));
    Sheet {
        title: format!("A: {}\nB: {}", title(a), title(b)),
        figures: ["A", "B", "change"].map(String::from).into(),
        names: ["figure".to_owned()].into_iter().chain(naming.0.clone()).collect(),
        lines: lines.into_iter().map(|(_, line)| line).collect(),
        notes,
    }
}
