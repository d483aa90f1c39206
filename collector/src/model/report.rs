//! The counts of one interval, by cgroup.

use std::{
    ops::Range,
    sync::Arc,
    time::{Duration, SystemTime},
};

use super::{Count, RawWaits, Status, Waits, WaitsByCgroup};
use crate::{
    cgroups::HOST,
    events::{Event, EventSet, Metric},
    host::cpus::Cpu,
    labels::Labels,
};

/// When a report's interval ended, and how long it was.
#[derive(Clone, Debug)]
pub struct Interval {
    pub end: SystemTime,
    pub duration: Duration,
    pub skew: Duration,
    /// The CPUs that were counted in it, in order, each with its own length of the interval.
    pub cpus: Vec<(Cpu, Duration)>,
}

#[derive(Clone, Debug)]
pub struct Line {
    pub cgroup: Arc<str>,
    pub pid: Option<u32>,
    pub cpu: Option<Cpu>,
    pub counts: Range<usize>,
    pub labels: Option<Arc<Labels>>,
    /// Until [`Report::drop_hidden_rows`], a report may have rows that nobody selected.
    pub is_shown: bool,
}

impl Line {
    pub fn new(cgroup: Arc<str>, cpu: Option<Cpu>, counts: Range<usize>) -> Self {
        Self { cgroup, pid: None, cpu, counts, labels: None, is_shown: true }
    }

    pub fn is_at_rest(&self) -> bool {
        self.counts.start == 0
    }
}

/// Which of the runs of `--repeat` a report is of.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RunNumber {
    /// From 1.
    Known(u32),
    /// It is the last report of a run that failed or was interrupted.
    Unfinished,
}

/// The counts of one interval.
#[derive(Clone, Debug)]
pub struct Report {
    pub(crate) interval: Interval,
    pub(crate) events: Arc<EventSet>,
    pub(crate) lines: Vec<Line>,
    /// It starts with the counts that all cgroups which did not run share.
    pub(crate) counts: Vec<Count>,
    pub(crate) fields: Arc<[String]>,
    /// `None` unless contention is tracked, and in a report that is not fresh from the ledger.
    pub(crate) raw_waits: Option<RawWaits>,
    /// The same by row, from [`Self::attribute_waits`] or from a file.
    pub(crate) waits: Option<WaitsByCgroup>,
    /// `None` without `--repeat`.
    pub(crate) run: Option<RunNumber>,
}

impl Report {
    /// The end of the interval.
    pub fn time(&self) -> SystemTime {
        self.interval.end
    }

    /// The interval's true length, on the monotonic clock, as the mean over the CPUs.
    pub fn duration(&self) -> Duration {
        self.interval.duration
    }

    /// How much later the last CPU's interval ended than the first's.
    pub fn skew(&self) -> Duration {
        self.interval.skew
    }

    /// The events, in the order of [`Row::counts`], and the metrics.
    pub fn events(&self) -> &EventSet {
        &self.events
    }

    /// The names of the labels that its rows can have. Empty unless names were asked for.
    pub fn label_names(&self) -> &[String] {
        &self.fields
    }

    /// By path and then CPU; `(host)`, `(idle)` and `(unattributed)` come last.
    pub fn rows(&self) -> impl ExactSizeIterator<Item = Row<'_>> {
        self.lines.iter().map(|line| Row { report: self, line })
    }

    /// Whether it was recorded what the cgroups waited behind.
    pub(crate) fn has_waits(&self) -> bool {
        self.waits.is_some()
    }

    /// One cgroup's row, or its row for each CPU.
    pub(crate) fn rows_of<'a>(&'a self, cgroup: &str) -> impl Iterator<Item = Row<'a>> {
        fn order(path: &str) -> (bool, &str) {
            (!path.starts_with('/'), path)
        }
        let first = self.lines.partition_point(|line| order(&line.cgroup) < order(cgroup));
        let own = self.lines[first..].iter().take_while(move |line| *line.cgroup == *cgroup);
        own.map(|line| Row { report: self, line })
    }

    pub(crate) fn find<'a>(&'a self, cgroup: &str) -> Option<Row<'a>> {
        self.rows_of(cgroup).next()
    }

    /// The events for which something ran and no counter ever did.
    pub(crate) fn never_counted(&self) -> impl Iterator<Item = &Event> {
        let events = self.events.events();
        let column = |index: usize| self.counts.iter().skip(index).step_by(events.len());
        let is_missed = move |index: usize| {
            // A count that has an error lacks its value because of sampling, not of the PMU.
            let is_off = |count: &Count| count.status == Status::NotCounted && count.error == 0;
            column(index).all(|count| count.enabled_ns == 0 || is_off(count))
                && column(index).any(|count| count.enabled_ns > 0)
        };
        events
            .iter()
            .enumerate()
            .filter(move |&(index, _)| is_missed(index))
            .map(|(_, event)| event)
    }

    /// Rows for several CPUs must be added in their order.
    pub(crate) fn add_host_row(&mut self, cpu: Option<Cpu>, counts: impl Iterator<Item = Count>) {
        let first = self.counts.len();
        self.counts.extend(counts);
        let is_later = |line: &Line| line.cgroup.starts_with('(') && *line.cgroup != *HOST;
        let place = self.lines.iter().position(is_later).unwrap_or(self.lines.len());
        self.lines.insert(place, Line::new(HOST.into(), cpu, first..self.counts.len()));
    }

    /// This report's own formula for a metric. Totals over several kinds of CPU have one each.
    pub(crate) fn own<'a>(&'a self, metric: &'a Metric) -> &'a Metric {
        self.events.metrics().iter().find(|own| own.name == metric.name).unwrap_or(metric)
    }

    /// The CPUs that were counted.
    #[cfg(feature = "cli")]
    pub(crate) fn cpus(&self) -> impl Iterator<Item = Cpu> {
        self.interval.cpus.iter().map(|&(cpu, _)| cpu)
    }

    /// The counts of a cgroup that did not run.
    pub(crate) fn counts_at_rest(&self) -> &[Count] {
        &self.counts[..self.events.events().len()]
    }
}

/// One cgroup in a report, or one cgroup on one CPU.
#[derive(Clone, Copy, Debug)]
pub struct Row<'a> {
    report: &'a Report,
    line: &'a Line,
}

impl<'a> Row<'a> {
    /// The path from the hierarchy's root, made safe to print; or `(host)`, `(idle)` or
    /// `(unattributed)`.
    pub fn cgroup(self) -> &'a str {
        &self.line.cgroup
    }

    /// What is known of the cgroup, if names were asked for or chosen by.
    pub fn labels(self) -> Option<&'a Labels> {
        self.line.labels.as_deref()
    }

    /// The path and the labels, for a caller that keeps them.
    pub(crate) fn shared(self) -> (&'a Arc<str>, Option<&'a Arc<Labels>>) {
        (&self.line.cgroup, self.line.labels.as_ref())
    }

    /// What the cgroup waited behind, on all CPUs. `None` if that is not recorded, or it did not run.
    pub(crate) fn waits(self) -> Option<&'a Waits> {
        self.report.waits.as_ref()?.get(self.cgroup())
    }

    pub(crate) fn is_shown(self) -> bool {
        self.line.is_shown
    }

    /// The process, in a row that is for one. Its `cgroup` is empty.
    pub(crate) fn pid(self) -> Option<u32> {
        self.line.pid
    }

    /// The CPU, if rows were asked for by CPU.
    pub fn cpu(self) -> Option<Cpu> {
        self.line.cpu
    }

    /// The length of the interval: on the row's own CPU, if it has one.
    pub fn duration(self) -> Duration {
        let Interval { cpus, duration, .. } = &self.report.interval;
        let own = self.cpu().and_then(|cpu| cpus.binary_search_by_key(&cpu, |&(cpu, _)| cpu).ok());
        own.map_or(*duration, |index| cpus[index].1)
    }

    /// One for each of the report's events. A package-wide event is `not-supported` in every row
    /// but `(host)`, and every other event is so in that row.
    pub fn counts(self) -> &'a [Count] {
        &self.report.counts[self.line.counts.clone()]
    }

    pub(crate) fn is_at_rest(self) -> bool {
        self.line.is_at_rest()
    }

    /// The figure for one of the report's metrics, if its events have values and nothing is
    /// divided by zero.
    pub fn figure(self, metric: &Metric) -> Option<f64> {
        let events = self.report.events.events();
        let value = |event: usize| {
            Some(self.counts().get(event)?.value? as f64 * events[event].scale.unwrap_or(1.0))
        };
        metric.expression.evaluate(self.duration().as_nanos() as u64, value)
    }

    pub(crate) fn report(self) -> &'a Report {
        self.report
    }

    pub(crate) fn is_host(self) -> bool {
        self.cgroup() == HOST
    }

    /// Whether an event belongs in this row.
    pub(crate) fn has(self, event: &Event) -> bool {
        event.is_package_wide() == self.is_host()
    }

    pub(crate) fn has_metric(self, metric: &Metric) -> bool {
        metric.is_package_wide(self.report.events.events()) == self.is_host()
    }

    /// Whether the machine cannot give a metric at all, as opposed to having no value just now.
    pub(crate) fn lacks(self, metric: &Metric) -> bool {
        let is_lacking = |event: usize| self.counts()[event].status == Status::NotSupported;
        metric.unsupported.is_some()
            || (metric.depends_on_cpu() && metric.expression.events().any(is_lacking))
    }
}
