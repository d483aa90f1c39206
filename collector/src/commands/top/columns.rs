//! The figures that a set of events gives: ratios, and rates.

use std::time::Duration;

use crate::{
    events::{Event, Metric},
    model::{Count, Report, Status},
    output::numbers::{self, shown},
};

/// Headings that leave room for a name on 80 columns.
const SHORT: [(&str, &str); 14] = [
    ("context-switches", "cs/s"),
    ("page-faults", "faults/s"),
    ("minor-faults", "minflt/s"),
    ("major-faults", "majflt/s"),
    ("cpu-migrations", "migr/s"),
    ("cgroup-switches", "cgsw/s"),
    ("cycles", "cycles/s"),
    ("instructions", "insns/s"),
    ("cache-references", "refs/s"),
    ("cache-misses", "misses/s"),
    ("branch-misses", "brmiss/s"),
    ("runqueue-wait", "waiting"),
    ("throttled-time", "throttl"),
    ("preempted-by-others", "preempt/s"),
];

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Cell {
    /// NaN if there is none.
    pub value: f32,
    pub is_scaled: bool,
}

impl Cell {
    pub fn known(self) -> Option<f32> {
        (!self.value.is_nan()).then_some(self.value)
    }

    pub fn text(self) -> String {
        let mark = if self.is_scaled { "~" } else { "" };
        self.known()
            .map_or("-".into(), |value| format!("{mark}{}", shown(numbers::figure, value.into())))
    }
}

enum Source {
    Figure(Metric),
    Rate(usize),
}

pub struct Column {
    pub heading: String,
    /// For the detail pane.
    pub name: String,
    source: Source,
}

pub struct Columns {
    pub all: Vec<Column>,
    events: Vec<Event>,
}

impl Columns {
    pub fn of(report: &Report) -> Self {
        let (events, figures) = (report.events().events(), report.events().figures());
        let is_counted =
            |index: usize| report.counts_at_rest()[index].status != Status::NotSupported;
        let figures: Vec<_> = figures
            .into_iter()
            .filter(|figure| figure.expression.events().all(is_counted))
            .collect();
        let has_cpus = figures.iter().any(|figure| figure.heading == "CPUs");
        let in_a_ratio = |index: &usize| {
            figures.iter().any(|figure| figure.expression.events().any(|own| own == *index))
        };
        let is_the_clock =
            |event: &Event| matches!(event.generic, Some("cpu-clock" | "task-clock"));
        let mut rates: Vec<_> = (0..events.len())
            .filter(|&index| is_counted(index) && !(has_cpus && is_the_clock(&events[index])))
            .collect();
        // Waits first, as they are what makes a host slow; last, what a ratio has told already.
        rates.sort_by_key(|index| (in_a_ratio(index), !events[*index].is_a_wait()));

        let rate = |index: usize| {
            let event = &events[index];
            let name =
                if event.is_time() { event.name.clone() } else { format!("{}/s", event.name) };
            let short = SHORT
                .iter()
                .find(|(long, _)| *long == event.name)
                .map(|(_, short)| short.to_string());
            Column { heading: short.unwrap_or(name.clone()), name, source: Source::Rate(index) }
        };
        let figure = |figure: &Metric| Column {
            heading: figure.heading.clone(),
            name: figure.name.clone(),
            source: Source::Figure(figure.clone()),
        };
        Self {
            all: figures.iter().map(figure).chain(rates.into_iter().map(rate)).collect(),
            events: events.into(),
        }
    }

    pub fn are_for(&self, report: &Report) -> bool {
        self.events == report.events().events()
    }

    /// One cell for each column, from the rows of one cgroup on some CPUs.
    pub fn cells(&self, rows: &[&[Count]], duration: Duration) -> impl Iterator<Item = Cell> {
        let sum = move |event: usize| {
            let ran = || {
                rows.iter()
                    .map(move |counts| counts[event])
                    .filter(|count| count.enabled_ns > 0 || count.value != Some(0))
            };
            let is_known = ran().next().is_none() || ran().any(|count| count.value.is_some());
            let total: f64 = ran().filter_map(|count| count.value).map(|value| value as f64).sum();
            let scale = self.events[event].scale.unwrap_or(1.0);
            (is_known.then_some(total * scale), ran().any(|count| count.status != Status::Counted))
        };
        self.all.iter().map(move |column| {
            let (value, is_scaled) = match &column.source {
                Source::Figure(Metric { expression, .. }) => (
                    expression.evaluate(duration.as_nanos() as u64, |event| sum(event).0),
                    expression.events().any(|event| sum(event).1),
                ),
                &Source::Rate(event) => {
                    // A time per time is a number of tasks, as CPU time is a number of CPUs.
                    let per = duration.as_secs_f64()
                        * if self.events[event].is_time() { 1e9 } else { 1.0 };
                    let (total, is_scaled) = sum(event);
                    (total.map(|total| total / per), is_scaled)
                }
            };
            Cell {
                value: value.filter(|value| value.is_finite()).unwrap_or(f64::NAN) as f32,
                is_scaled,
            }
        })
    }
}
