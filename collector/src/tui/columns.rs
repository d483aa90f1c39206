//! The columns for a set of events: derived metrics, and rates.

use std::time::Duration;

use collector_common::Shape;

use super::bar::mark_of;
use crate::{
    events::{Event, Metric, portable::TOPDOWN},
    model::{Count, LossEvents, Report, Status, Sum, Waits},
    output::numbers::{self, shown},
};

/// Short headings, so that a name still fits on 80 columns.
const SHORT_HEADINGS: [(&str, &str); 20] = [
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
    ("io-wait", "iowait"),
    ("memory-stall", "memstall"),
    ("io-bytes", "ioB/s"),
    ("paging-wait", "paging"),
    ("memory-limit-hits", "memlimit/s"),
    ("steal-time", "steal"),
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
    /// The 99th percentile of the run-queue waits, in milliseconds.
    WaitP99,
}

pub struct Column {
    pub heading: String,
    /// For the detail pane.
    pub name: String,
    source: Source,
}

impl Column {
    /// Below this, a change in it means nothing.
    pub fn noise(&self) -> f32 {
        const EVENTS_A_SECOND: f32 = 50.0;
        const BYTES_A_SECOND: f32 = 1e6;
        const MILLISECONDS: f32 = 2.0;
        const TASKS: f32 = 0.02;
        match self.source {
            Source::WaitP99 => MILLISECONDS,
            _ if self.name == "io-bytes/s" => BYTES_A_SECOND,
            _ if self.name.ends_with("/s") => EVENTS_A_SECOND,
            _ => TASKS,
        }
    }

    /// Whether it is time on a CPU, or time lost.
    pub fn is_time(&self) -> bool {
        self.heading == "CPUs"
            || (matches!(self.source, Source::Rate(_)) && !self.name.ends_with("/s"))
    }
}

pub struct Columns {
    pub all: Vec<Column>,
    pub loss_events: LossEvents,
    has_waits: bool,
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
        // Waits for a CPU come first, because they show why a host is slow. Events that a metric or
        // another event already covers come last.
        let rank = |index: &usize| match events[*index].lost_time_index() {
            Some(Shape::WAITED | Shape::THROTTLED) => 0,
            Some(Shape::IO_WAIT | Shape::MEMORY_STALL | Shape::PREEMPTED) => 1,
            Some(Shape::PAGING_WAIT | Shape::LIMIT_HITS) => 4,
            _ if in_a_ratio(index) => 5,
            None => 2,
            Some(_) => 3,
        };
        rates.sort_by_key(|index| (rank(index), !events[*index].is_time()));
        let waits_end = metrics.len() + rates.partition_point(|index| rank(index) == 0);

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
        let mut all = Vec::from_iter(metrics.iter().map(metric).chain(rates.into_iter().map(rate)));
        if report.has_waits() {
            let name = "runqueue-wait p99 ms".into();
            all.insert(
                waits_end,
                Column { heading: "p99 ms".into(), name, source: Source::WaitP99 },
            );
        }
        Self {
            all,
            loss_events: LossEvents::of(report.events()),
            has_waits: report.has_waits(),
            events: events.into(),
        }
    }

    pub fn topdown_column(&self, name: &str) -> Option<usize> {
        self.all.iter().position(|column| match &column.source {
            Source::Metric(metric) => metric.group() == Some(TOPDOWN) && metric.name == name,
            Source::Rate(_) | Source::WaitP99 => false,
        })
    }

    pub fn are_for(&self, report: &Report) -> bool {
        self.events == report.events().events() && self.has_waits == report.has_waits()
    }

    pub fn has_causes(&self) -> bool {
        self.loss_events.index(Shape::WAITED).or(self.loss_events.index(Shape::IO_WAIT)).is_some()
    }

    /// One cell for each column, from the rows of one cgroup on some CPUs.
    pub fn cells(
        &self,
        rows: &[&[Count]],
        waits: Option<&Waits>,
        duration: Duration,
    ) -> impl Iterator<Item = Cell> {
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
            Source::WaitP99 => {
                let p99_ns = waits.and_then(|waits| waits.histogram.p99_ns());
                Cell::new(p99_ns.map(|ns| ns as f64 / 1e6), false)
            }
            &Source::Rate(event) => {
                // Time divided by time is a number of tasks, as CPU time gives a number of CPUs.
                let unit = if self.events[event].is_time() { 1e9 } else { 1.0 };
                let rate = total(event).map(|total| total / (duration.as_secs_f64() * unit));
                Cell::new(rate, is_scaled(event))
            }
        })
    }
}
