//! From reports to the numbers on perf's lines: sums over a run, and means over runs.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use rustc_hash::FxHashMap;

use super::{
    aggregate::{Aggregate, Aggregator, Origin},
    cpu_time::CpuTime,
    lines::Line,
    options::Options,
};
use crate::{
    Cpu, HOST, IDLE,
    events::{Event, ToolTime},
    model::{Count, Report, Row, Status, Sum},
    runtime::perf_version::PerfVersion,
};

/// A mean and its spread, by Welford's method, which keeps nothing of the values.
#[derive(Clone, Copy, Debug, Default)]
pub struct Mean {
    runs: u32,
    mean: f64,
    squares: f64,
    /// Exact, where `mean` is not.
    sum: u128,
}

impl Mean {
    fn add(&mut self, value: u64) {
        self.runs += 1;
        self.sum += u128::from(value);
        let step = value as f64 - self.mean;
        self.mean += step / f64::from(self.runs);
        self.squares += step * (value as f64 - self.mean);
    }

    pub fn get(self) -> f64 {
        self.mean
    }

    pub fn rounded(self) -> u64 {
        (self.sum + u128::from(self.runs / 2)).checked_div(self.runs.into()).unwrap_or(0) as u64
    }

    /// The standard error of the mean, which is what perf prints after `+-`.
    pub fn error(self) -> f64 {
        if self.runs < 2 {
            0.0
        } else {
            (self.squares / f64::from(self.runs - 1) / f64::from(self.runs)).sqrt()
        }
    }

    pub fn error_percent(self) -> f64 {
        if self.mean == 0.0 { 0.0 } else { 100.0 * self.error() / self.mean }
    }
}

/// One line's means over the runs.
#[derive(Clone, Copy, Debug, Default)]
pub struct Cell {
    /// Over the runs in which it was counted.
    pub value: Option<Mean>,
    pub enabled: Mean,
    pub running: Mean,
    pub is_unsupported: bool,
    /// In a line for a core, a socket or their like, how many CPUs it adds up.
    pub cpus: usize,
    /// Summed over the runs that `value` has.
    pub squared_error: f64,
}

impl Cell {
    /// Under the overhead cap, the half-width of the 95% interval of the mean.
    pub fn sampling_error(&self) -> Option<f64> {
        Some(self.squared_error.sqrt() / f64::from(self.value?.runs))
    }
}

/// The line's index, and what it is added up over.
pub type Key = (usize, Aggregate);

/// What decides the line that a count is added to.
#[derive(Clone, Copy)]
pub struct Layout<'a> {
    pub options: &'a Options,
    pub lines: &'a [Line],
    pub events: &'a [Event],
    pub aggregator: &'a Aggregator,
}

#[derive(Clone, Debug, Default)]
pub struct Totals {
    sums: BTreeMap<Key, (Sum, BTreeSet<Cpu>)>,
    elapsed: Duration,
    /// The first CPU or thread, whose line gets what belongs to none of them.
    first: Origin,
}

#[derive(Clone, Debug, Default)]
pub struct Means {
    pub cells: BTreeMap<Key, Cell>,
    pub elapsed_ns: Mean,
    pub elapsed_by_run: Vec<Duration>,
    pub runs: u32,
}

fn origin_of(row: Row<'_>) -> Origin {
    Origin { cpu: row.cpu(), task: row.pid() }
}

/// perf gives a time that it has measured itself as its own enabled and running time too.
fn measured(time: Duration) -> Sum {
    let ns = time.as_nanos() as u64;
    let known = Sum { has_counted_part: true, has_supported_part: true, ..Sum::default() };
    Sum { value: ns, count: ns, enabled_ns: ns, running_ns: ns, ..known }
}

fn not_measured() -> Sum {
    Sum { has_uncounted_part: true, has_supported_part: true, ..Sum::default() }
}

impl Totals {
    fn add_to(&mut self, layout: Layout<'_>, index: usize, origin: Origin, part: Sum) {
        let event = &layout.events[layout.lines[index].event];
        for aggregate in layout.aggregator.of(origin, event) {
            let (sum, cpus) = self.sums.entry((index, aggregate)).or_default();
            sum.add(part);
            if layout.options.aggregation.is_by_topology() {
                cpus.extend(origin.cpu);
            }
        }
    }

    pub fn add(&mut self, report: &Report, layout: Layout<'_>) {
        self.elapsed += report.duration();
        // The key `None` is everything: the root and idle in a report by cgroup, else all rows.
        let mut rows: FxHashMap<Option<&str>, Vec<_>> = FxHashMap::default();
        let mut origins = BTreeSet::new();
        for row in report.rows() {
            rows.entry(Some(row.cgroup())).or_default().push(row);
            if ["/", IDLE, ""].contains(&row.cgroup()) {
                rows.entry(None).or_default().push(row);
            }
            if !row.is_host() {
                origins.insert(origin_of(row));
            }
        }
        if layout.options.aggregation.needs_rows_by_cpu() {
            origins.extend(report.cpus().map(|cpu| Origin { cpu: Some(cpu), task: None }));
        }
        if origins.is_empty() {
            origins.insert(Origin::default());
        }
        self.first = origins.first().copied().unwrap_or_default();

        for (index, line) in layout.lines.iter().enumerate() {
            let event = &layout.events[line.event];
            if let Some(time) = event.tool_time {
                let part = match time {
                    ToolTime::Duration => measured(report.duration()),
                    // The kernel's user and system times are not those of a cgroup.
                    _ if line.cgroup.is_some() => Count::NOT_SUPPORTED.into(),
                    _ => not_measured(),
                };
                self.add_tool_time(layout, index, &origins, part);
                continue;
            }
            let mut add = |origin, mut count: Count| {
                if !layout.options.scale && count.value.is_some() {
                    count.value = Some(count.count);
                }
                self.add_to(layout, index, origin, count.into());
            };
            let path = match event.is_package_wide() {
                true => Some(HOST),
                false => line.cgroup.as_ref().map(|cgroup| &*cgroup.path),
            };
            if let Some(rows) = rows.get(&path) {
                for &row in rows {
                    add(origin_of(row), row.counts()[line.event]);
                }
            } else {
                // A cgroup that has been removed counts as one that did not run.
                for &origin in &origins {
                    add(origin, report.counts_at_rest()[line.event]);
                }
            }
        }
    }

    /// It goes to the first line only, or a sum over the lines would multiply it.
    fn add_tool_time(
        &mut self,
        layout: Layout<'_>,
        index: usize,
        all: &BTreeSet<Origin>,
        part: Sum,
    ) {
        self.add_to(layout, index, self.first, part);
        if layout.options.version == PerfVersion::V6_1
            && layout.options.aggregation.is_by_topology()
        {
            let event = &layout.events[layout.lines[index].event];
            for aggregate in all.iter().flat_map(|&origin| layout.aggregator.of(origin, event)) {
                self.sums.entry((index, aggregate)).or_insert((not_measured(), BTreeSet::new()));
            }
        }
    }

    /// For `user_time` and `system_time`. Without an `origin`, the times are the workload's.
    pub fn add_cpu_time(&mut self, layout: Layout<'_>, origin: Option<Origin>, times: CpuTime) {
        for (index, line) in layout.lines.iter().enumerate() {
            let time = match layout.events[line.event].tool_time {
                Some(ToolTime::User) if line.cgroup.is_none() => times.user,
                Some(ToolTime::System) if line.cgroup.is_none() => times.system,
                _ => continue,
            };
            self.add_to(layout, index, origin.unwrap_or(self.first), measured(time));
        }
    }

    /// Each line's sum over everything, if the lines are not split.
    pub fn global_sums(&self) -> impl Iterator<Item = (usize, &Sum)> {
        let global = self.sums.iter().filter(|((_, aggregate), _)| *aggregate == Aggregate::All);
        global.map(|(&(line, _), (sum, _))| (line, sum))
    }
}

impl Means {
    pub fn of(run: &Totals) -> Self {
        let mut means = Self::default();
        means.add(run);
        means
    }

    pub fn add(&mut self, run: &Totals) {
        self.runs += 1;
        self.elapsed_ns.add(run.elapsed.as_nanos() as u64);
        self.elapsed_by_run.push(run.elapsed);
        for (&key, (sum, cpus)) in &run.sums {
            let cell = self.cells.entry(key).or_default();
            cell.is_unsupported = sum.status() == Status::NotSupported;
            cell.cpus = cpus.len();
            cell.enabled.add(sum.enabled_ns);
            cell.running.add(sum.running_ns);
            // What was never enabled is printed as 0.
            let is_idle = sum.enabled_ns == 0 && !sum.has_uncounted_part;
            let value = if is_idle { Some(sum.value) } else { sum.known_value() };
            if let Some(value) = value
                && !cell.is_unsupported
            {
                cell.value.get_or_insert_default().add(value);
                cell.squared_error += sum.squared_error as f64;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn the_running_mean_and_its_error_match_the_two_pass_formulas(values in prop::collection::vec(0..1_000_000u64, 2..50)) {
            let mut mean = Mean::default();
            for &value in &values {
                mean.add(value);
            }
            let count = values.len() as f64;
            let expected = values.iter().sum::<u64>() as f64 / count;
            let variance = values.iter().map(|&value| (value as f64 - expected).powi(2)).sum::<f64>() / (count - 1.0);
            prop_assert!((mean.get() - expected).abs() < 1e-6 && (mean.error() - (variance / count).sqrt()).abs() < 1e-6);
            prop_assert_eq!(mean.rounded(), expected.round() as u64);
        }

        #[test]
        fn one_value_stays_exact(value: u64) {
            let mut mean = Mean::default();
            mean.add(value);
            prop_assert_eq!((mean.rounded(), mean.error()), (value, 0.0));
        }
    }
}
