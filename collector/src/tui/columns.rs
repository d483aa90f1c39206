//! The columns for a set of events: derived metrics, and rates.

use std::time::Duration;

use super::bar::mark_of;
use crate::{
    events::{Event, Metric, portable::TOPDOWN},
    model::{Count, Report, Status, Sum},
    output::numbers::{self, shown},
};

/// Short headings, so that a name still fits on 80 columns.
const SHORT_HEADINGS: [(&str, &str); 14] = [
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
    /// NaN if it is unknown, which keeps a cell small. Read it with [`Self::known`].
    pub value: f32,
    pub is_scaled: bool,
}

impl Cell {
    fn new(value: Option<f64>, is_scaled: bool) -> Self {
        let value = value.filter(|value| value.is_finite()).unwrap_or(f64::NAN);
        Self { value: value as f32, is_scaled }
    }

    pub fn known(self) -> Option<f32> {
        (!self.value.is_nan()).then_some(self.value)
    }

    pub fn text(self) -> String {
        let mark = if self.is_scaled { "~" } else { "" };
        self.known()
            .map_or("-".into(), |value| format!("{mark}{}", shown(numbers::decimal, value.into())))
    }
}

enum Source {
    Metric(Box<Metric>),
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
        let events = report.events().events();
        let metrics = report.events().all_metrics();
        let host_rows = Vec::from_iter(report.rows().filter(|row| row.is_host()));
        let is_counted = |index: usize| {
            let mut rows =
                host_rows.iter().map(|row| row.counts()).chain([report.counts_at_rest()]);
            rows.any(|counts| counts[index].status != Status::NotSupported)
        };
        let metrics: Vec<_> = metrics
            .into_iter()
            .filter(|own| own.unsupported.is_none() && own.expression.events().all(is_counted))
            .collect();
        let has_cpus = metrics.iter().any(|metric| metric.heading == "CPUs");
        let in_a_ratio = |index: &usize| {
            metrics.iter().any(|metric| metric.expression.events().any(|own| own == *index))
        };
        let is_the_clock =
            |event: &Event| matches!(event.generic, Some("cpu-clock" | "task-clock"));
        let mut rates: Vec<_> = (0..events.len())
            .filter(|&index| !events[index].is_operand)
            .filter(|&index| is_counted(index) && !(has_cpus && is_the_clock(&events[index])))
            .collect();
        // Scheduler latency comes first, because it shows why a host is slow. Events that a metric
        // already covers come last.
        rates.sort_by_key(|index| (in_a_ratio(index), !events[*index].is_scheduler_latency()));

        let rate = |index: usize| {
            let event = &events[index];
            let name =
                if event.is_time() { event.name.clone() } else { format!("{}/s", event.name) };
            let short = SHORT_HEADINGS
                .iter()
                .find(|(long, _)| *long == event.name)
                .map(|(_, short)| short.to_string());
            Column { heading: short.unwrap_or(name.clone()), name, source: Source::Rate(index) }
        };
        let metric = |metric: &Metric| Column {
            heading: match mark_of(&metric.name).filter(|_| metric.group() == Some(TOPDOWN)) {
                Some(mark) => format!("{mark}{}", metric.heading),
                None => metric.heading.clone(),
            },
            name: metric.name.clone(),
            source: Source::Metric(metric.clone().into()),
        };
        Self {
            all: metrics.iter().map(metric).chain(rates.into_iter().map(rate)).collect(),
            events: events.into(),
        }
    }

    pub fn topdown_column(&self, name: &str) -> Option<usize> {
        self.all.iter().position(|column| match &column.source {
            Source::Metric(metric) => metric.group() == Some(TOPDOWN) && metric.name == name,
            Source::Rate(_) => false,
        })
    }

    pub fn are_for(&self, report: &Report) -> bool {
        self.events == report.events().events()
    }

    /// One cell for each column, from the rows of one cgroup on some CPUs.
    pub fn cells(&self, rows: &[&[Count]], duration: Duration) -> impl Iterator<Item = Cell> {
        let sum = move |event: usize| Sum::from_iter(rows.iter().map(|counts| counts[event]));
        let total = move |event: usize| {
            Some(sum(event).known_value()? as f64 * self.events[event].scale.unwrap_or(1.0))
        };
        let is_scaled = move |event: usize| sum(event).status() == Status::Scaled;
        self.all.iter().map(move |column| match &column.source {
            Source::Metric(metric) => Cell::new(
                metric.expression.evaluate(duration.as_nanos() as u64, total),
                metric.expression.events().any(is_scaled),
            ),
            &Source::Rate(event) => {
                // Time divided by time is a number of tasks, as CPU time gives a number of CPUs.
                let unit = if self.events[event].is_time() { 1e9 } else { 1.0 };
                let rate = total(event).map(|total| total / (duration.as_secs_f64() * unit));
                Cell::new(rate, is_scaled(event))
            }
        })
    }
}
