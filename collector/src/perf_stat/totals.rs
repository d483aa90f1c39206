//! From reports to the numbers on perf's lines: sums over a run, and means over runs.

use std::{collections::BTreeMap, time::Duration};

use rustc_hash::FxHashMap;

use super::lines::Line;
use crate::{
    Cpu, HOST, IDLE,
    model::{Count, Report, Status, Sum},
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
    /// Summed over the runs that `value` has.
    pub squared_error: f64,
}

impl Cell {
    /// Under the overhead cap, the half-width of the 95% interval of the mean.
    pub fn sampling_error(&self) -> Option<f64> {
        Some(self.squared_error.sqrt() / f64::from(self.value?.runs))
    }
}

/// The line's index, and its CPU with `-A`. This is the order in which perf prints.
pub type Key = (usize, Option<Cpu>);

#[derive(Clone, Debug, Default)]
pub struct Totals {
    sums: BTreeMap<Key, Sum>,
    elapsed: Duration,
}

#[derive(Clone, Debug, Default)]
pub struct Means {
    pub cells: BTreeMap<Key, Cell>,
    pub elapsed_ns: Mean,
    pub runs: u32,
}

impl Totals {
    pub fn add(&mut self, report: &Report, lines: &[Line], is_scaled: bool) {
        self.elapsed += report.duration();
        // The key `None` is everything: the root and idle in a report by cgroup, else all rows.
        let mut rows: FxHashMap<Option<&str>, Vec<_>> = FxHashMap::default();
        for row in report.rows() {
            rows.entry(Some(row.cgroup())).or_default().push(row);
            if ["/", IDLE, ""].contains(&row.cgroup()) {
                rows.entry(None).or_default().push(row);
            }
        }
        let is_per_cpu = report.rows().any(|row| row.cpu().is_some());
        let mut cpus: Vec<_> = report.cpus().filter(|_| is_per_cpu).map(Some).collect();
        if cpus.is_empty() {
            cpus.push(None);
        }

        for (index, line) in lines.iter().enumerate() {
            let mut add = |cpu, mut count: Count| {
                if !is_scaled && count.value.is_some() {
                    count.value = Some(count.count);
                }
                self.sums.entry((index, cpu)).or_default().add(count);
            };
            let path = match report.events().events()[line.event].is_package_wide() {
                true => Some(HOST),
                false => line.cgroup.as_ref().map(|cgroup| &*cgroup.path),
            };
            if let Some(rows) = rows.get(&path) {
                for row in rows {
                    add(row.cpu(), row.counts()[line.event]);
                }
            } else {
                // A cgroup that has been removed counts as one that did not run.
                for &cpu in &cpus {
                    add(cpu, report.counts_at_rest()[line.event]);
                }
            }
        }
    }
}

impl Means {
    pub fn add(&mut self, run: &Totals) {
        self.runs += 1;
        self.elapsed_ns.add(run.elapsed.as_nanos() as u64);
        for (&key, sum) in &run.sums {
            let cell = self.cells.entry(key).or_default();
            cell.is_unsupported = sum.status() == Status::NotSupported;
            cell.enabled.add(sum.enabled_ns);
            cell.running.add(sum.running_ns);
            // What was never enabled is printed as 0.
            let value = if sum.enabled_ns == 0 { Some(sum.value) } else { sum.known_value() };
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
