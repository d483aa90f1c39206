//! perf's output: which lines are printed, in which order, and with which headings.

mod derived;
mod format;
mod frame;
mod line;
mod metric_only;
mod prefix;

use std::{
    cmp::Reverse,
    fmt::{Result, Write as _},
    sync::Arc,
    time::Duration,
};

use derived::{Derived, MetricValue};
use format::Format;
use line::{LineValues, unit};
use metric_only::MetricTable;
use prefix::Prefix;
use rustc_hash::{FxHashMap, FxHashSet};
use rustix::process::Pid;

use super::{
    aggregate::{Aggregate, Aggregation},
    cpu_time::CpuTime,
    finder::escape_separator,
    lines::Line,
    options::{Options, Scope},
    totals::{Cell, Key, Means},
};
use crate::{
    events::{Event, Metric},
    host::processes,
    runtime::perf_version::PerfVersion,
    text::escape_cell,
};

pub struct Printer {
    options: Arc<Options>,
    format: Format,
    pub lines: Vec<Line>,
    label_names: Arc<[String]>,
    /// Each with what is printed after its value.
    metrics: Vec<(Metric, String)>,
    /// With `--per-thread`, by thread id.
    thread_names: FxHashMap<u32, String>,
}

impl Printer {
    pub fn new(
        options: Arc<Options>,
        lines: Vec<Line>,
        label_names: Arc<[String]>,
        metrics: &[Metric],
    ) -> Self {
        let captioned = |metric: &Metric| {
            let caption = format!("{}  {}", metric.unit, metric.name).trim_start().to_owned();
            (metric.clone(), escape_separator(options.field_separator.as_deref(), caption))
        };
        Self {
            metrics: metrics.iter().map(captioned).collect(),
            format: Format::of(&options),
            options,
            lines,
            label_names,
            thread_names: FxHashMap::default(),
        }
    }

    /// Call it at the start of a run, while the threads are still there.
    pub fn learn_names(&mut self, tasks: &[Pid]) {
        if self.options.aggregation != Aggregation::Thread {
            return;
        }
        for &thread in tasks {
            if let Some(name) = processes::name(thread) {
                self.thread_names.insert(thread.as_raw_pid() as u32, escape_cell(&name));
            }
        }
    }

    fn is_for_people(&self) -> bool {
        matches!(self.format, Format::Human { .. })
    }

    fn unit_width(&self, events: &[Event]) -> usize {
        self.lines.iter().map(|line| unit(&events[line.event]).len()).fold("unit".len(), usize::max)
    }

    fn cgroup_of(&self, line: usize) -> &str {
        self.lines[line].cgroup.as_ref().map_or("", |cgroup| &cgroup.shown)
    }

    fn prefix(&self, time: Option<Duration>, aggregate: Aggregate, cell: &Cell) -> Prefix {
        let thread = match aggregate {
            Aggregate::Thread(tid) => self.thread_names.get(&tid).map_or("", String::as_str),
            _ => "",
        };
        Prefix::at(&self.options, time).about(&self.options, aggregate, cell.cpus, thread)
    }

    /// The cells that are printed, in perf's order.
    fn ordered<'a>(&self, means: &'a Means) -> Vec<(Key, &'a Cell)> {
        let Options { version, aggregation, .. } = *self.options;
        let mut cells = Vec::from_iter(means.cells.iter().map(|(&key, cell)| (key, cell)));
        if aggregation == Aggregation::Thread && matches!(self.options.scope, Scope::Cpus) {
            // Most threads of a machine do not run. An event that is not supported keeps one line.
            let mut unsupported = FxHashSet::default();
            cells.retain(|&((line, _), cell)| match cell.value {
                _ if cell.is_unsupported => unsupported.insert(line),
                value => value.is_none_or(|value| value.get() > 0.0),
            });
        }
        if aggregation == Aggregation::Thread && version == PerfVersion::V6_1 {
            cells.sort_by_key(|&((line, _), cell)| {
                (line, Reverse(cell.value.map(|own| own.rounded())))
            });
        }
        if aggregation.is_by_topology() {
            let is_by_cgroup =
                version == PerfVersion::V6_12 && self.options.for_each_cgroup.is_some();
            let mut first_lines = FxHashMap::default();
            for line in (0..self.lines.len()).filter(|_| is_by_cgroup) {
                first_lines.entry(self.cgroup_of(line)).or_insert(line);
            }
            cells.sort_by_key(|&((line, aggregate), _)| {
                (first_lines.get(self.cgroup_of(line)), aggregate)
            });
        }
        cells
    }

    fn counts(
        &self,
        out: &mut String,
        means: &Means,
        events: &[Event],
        time: Option<Duration>,
    ) -> Result {
        let derived = Derived::new(means, &self.lines, events, self.options.version);
        let has_cgroups = self.lines.iter().any(|line| line.cgroup.is_some());
        let unit_width = self.unit_width(events);
        let mut write = |line: LineValues<'_>| line.write(out, &self.format, unit_width);
        for (key @ (index, aggregate), cell) in self.ordered(means) {
            let Line { event, labels, metrics, .. } = &self.lines[index];
            let subject = derived.subject(key);
            let line = LineValues {
                version: self.options.version,
                prefix: &self.prefix(time, aggregate, cell),
                cell,
                event: &events[*event],
                cgroup: has_cgroups.then(|| self.cgroup_of(index)),
                error_percent: (self.options.is_repeated())
                    .then(|| cell.value.unwrap_or_default().error_percent()),
                has_errors: self.options.max_overhead.is_some(),
                comment: derived.comment(*event, subject),
                missing_metric: None,
                is_continuation: false,
                labels: labels.as_deref(),
                label_names: &self.label_names,
            };
            let mut comments = Vec::new();
            let mut missing = Vec::new();
            for (metric, caption) in metrics.iter().map(|&own| &self.metrics[own]) {
                match derived.metric(metric, caption, subject) {
                    MetricValue::Known(comment) => comments.push(comment),
                    // As in perf, nothing is printed.
                    MetricValue::Undefined => {}
                    MetricValue::Missing { is_unsupported } => {
                        missing.push((metric, is_unsupported))
                    }
                }
            }
            if comments.is_empty() {
                write(line)?;
            }
            for (index, comment) in comments.into_iter().enumerate() {
                write(LineValues { comment: Some(comment), is_continuation: index > 0, ..line })?;
            }
            for (metric, is_unsupported) in missing {
                let cell = &Cell { is_unsupported, ..Cell::default() };
                write(LineValues {
                    cell,
                    comment: None,
                    missing_metric: Some(&metric.name),
                    ..line
                })?;
            }
        }
        Ok(())
    }

    fn metrics_only(
        &self,
        out: &mut String,
        means: &Means,
        events: &[Event],
        time: Option<Duration>,
        has_header: bool,
    ) -> Result {
        let derived = Derived::new(means, &self.lines, events, self.options.version);
        let table = MetricTable::new(
            &self.options,
            &self.format,
            &derived,
            &self.metrics,
            &self.lines,
            events,
        );
        let mut subjects = FxHashSet::default();
        for (key @ (index, aggregate), cell) in self.ordered(means) {
            let prefix = self.prefix(time, aggregate, cell);
            if has_header && subjects.is_empty() {
                let columns = time.map(|_| frame::interval_columns(&self.options));
                let before = format!("{:1$}", columns.unwrap_or_default(), prefix.human.len());
                table.header(out, &before, !Prefix::at(&self.options, time).csv.is_empty())?;
            }
            if subjects.insert(derived.subject(key)) {
                table.line(out, &prefix, self.cgroup_of(index), derived.subject(key))?;
            }
        }
        Ok(())
    }

    /// The interval with this number, which ended at `time`.
    pub fn interval(
        &self,
        out: &mut String,
        means: &Means,
        events: &[Event],
        number: u64,
        time: Duration,
    ) -> Result {
        let has_header = number.is_multiple_of(match self.options.version {
            PerfVersion::V6_1 => 25,
            PerfVersion::V6_12 => 26,
        });
        if self.options.metric_only {
            return self.metrics_only(out, means, events, Some(time), has_header);
        }
        if has_header && self.is_for_people() {
            let columns = frame::interval_columns(&self.options);
            let width = self.unit_width(events);
            writeln!(out, "{columns} {:>18} {:>width$} events", "counts", "unit")?;
        }
        self.counts(out, means, events, Some(time))
    }

    /// Whole runs. `cpu_time` is the workload's.
    pub fn summary(
        &self,
        out: &mut String,
        means: &Means,
        events: &[Event],
        cpu_time: Option<CpuTime>,
    ) -> Result {
        let has_header =
            self.options.interval.is_none() || self.options.version == PerfVersion::V6_1;
        if has_header && self.is_for_people() {
            frame::heading(out, &self.options, means.runs)?;
        }
        match self.options.metric_only {
            true => self.metrics_only(out, means, events, None, has_header)?,
            false => self.counts(out, means, events, None)?,
        }
        if self.is_for_people() {
            frame::footer(out, &self.options, means, cpu_time)
        } else {
            Ok(())
        }
    }
}
