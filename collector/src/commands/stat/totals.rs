//! From reports to the numbers on perf's lines: sums over a run, and means over runs.

use std::{collections::BTreeMap, time::Duration};

use rustc_hash::FxHashMap;

use super::lines::Line;
use crate::{
    Cpu, IDLE,
    model::{Count, Report, Status},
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

/// One line's sums within a run.
#[derive(Clone, Copy, Debug, Default)]
struct Sum {
    value: Option<u64>,
    enabled: u64,
    running: u64,
    is_unsupported: bool,
}

/// One line's means over the runs.
#[derive(Clone, Copy, Debug, Default)]
pub struct Cell {
    /// Over the runs in which it was counted.
    pub value: Option<Mean>,
    pub enabled: Mean,
    pub running: Mean,
    pub is_unsupported: bool,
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
        let mut rows: FxHashMap<_, Vec<_>> = FxHashMap::default();
        for row in report.rows() {
            // Everything is the root and idle of a report by cgroup, or every row of any other.
            let is_of_everything = ["/", IDLE, ""].contains(&row.cgroup());
            for name in [Some(row.cgroup())].into_iter().chain(is_of_everything.then_some(None)) {
                rows.entry(name).or_default().push(row);
            }
        }
        let mut cpus: Vec<_> = report
            .cpus()
            .map(Some)
            .filter(|_| report.rows().any(|row| row.cpu().is_some()))
            .collect();
        cpus.extend(cpus.is_empty().then_some(None));

        for (index, line) in lines.iter().enumerate() {
            let mut add = |cpu, count: &Count| {
                let sum = self.sums.entry((index, cpu)).or_default();
                sum.is_unsupported = count.status == Status::NotSupported;
                (sum.enabled, sum.running) =
                    (sum.enabled + count.enabled_ns, sum.running + count.running_ns);
                let value = count
                    .value
                    .filter(|&value| value > 0 || count.enabled_ns > 0)
                    .map(|value| if is_scaled { value } else { count.count });
                sum.value =
                    value.map(|value| value.saturating_add(sum.value.unwrap_or(0))).or(sum.value);
            };
            match rows.get(&line.cgroup.as_ref().map(|cgroup| &*cgroup.path)) {
                Some(rows) => rows.iter().for_each(|row| add(row.cpu(), &row.counts()[line.event])),
                // The cgroup has gone, which is to have not run.
                None => cpus.iter().for_each(|&cpu| add(cpu, &report.counts_at_rest()[line.event])),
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
            cell.is_unsupported = sum.is_unsupported;
            cell.enabled.add(sum.enabled);
            cell.running.add(sum.running);
            if let Some(value) =
                sum.value.or((sum.enabled == 0).then_some(0)).filter(|_| !sum.is_unsupported)
            {
                cell.value.get_or_insert_default().add(value);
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
        fn the_running_mean_and_its_error_are_the_textbooks(values in prop::collection::vec(0..1_000_000u64, 2..50)) {
            let mut mean = Mean::default();
            values.iter().for_each(|&value| mean.add(value));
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
