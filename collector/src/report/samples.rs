//! One side of a comparison in parts, whose spread shows its noise: by run, and by period of time.
//!
//! Which of the two is needed is known only at the end, and a pipe cannot be read again. So both
//! are kept.

use std::{
    collections::{BTreeMap, HashMap},
    path::{Path, PathBuf},
    sync::Arc,
};

use rustc_hash::FxHashMap;

use super::{coverage::Span, groups::Group};
use crate::{
    model::{Count, Report, RunNumber},
    stored::is_store_file,
};

/// Past this, the periods are made twice as long.
const MAX_PERIODS: usize = 64;
/// The intervals of one run adjoin to within this. Starting to count again takes longer.
const MAX_HOLE_NS: i64 = 5_000_000;

/// One event of one group in one sample.
#[derive(Clone, Copy, Default)]
struct Cell {
    value: f64,
    has_value: bool,
    was_missed: bool,
}

impl Cell {
    fn add(&mut self, other: Self) {
        self.value += other.value;
        self.has_value |= other.has_value;
        self.was_missed |= other.was_missed;
    }
}

/// The counts of one run, or of one period.
#[derive(Default)]
pub struct Sample {
    /// By host.
    counted_ns: HashMap<Arc<str>, f64>,
    /// By the group's number, and then by event. A group that did not run is absent.
    cells: FxHashMap<usize, Vec<Cell>>,
}

impl Sample {
    fn add_cells(&mut self, group: usize, cells: impl Iterator<Item = (usize, Cell)>) {
        let own = self.cells.entry(group).or_default();
        for (event, cell) in cells {
            own.resize(own.len().max(event + 1), Cell::default());
            own[event].add(cell);
        }
    }

    fn merge(&mut self, other: Self) {
        for (host, time) in other.counted_ns {
            *self.counted_ns.entry(host).or_default() += time;
        }
        for (group, cells) in other.cells {
            self.add_cells(group, cells.into_iter().enumerate());
        }
    }

    /// Hosts count side by side, so this is the longest time that one of them counted.
    pub fn duration_ns(&self) -> f64 {
        self.counted_ns.values().copied().fold(0.0, f64::max)
    }

    /// `None` if the group ran and the event was never counted.
    pub fn value(&self, group: Option<usize>, event: usize) -> Option<f64> {
        let cells = group.and_then(|group| self.cells.get(&group));
        let cell = cells.and_then(|cells| cells.get(event)).copied().unwrap_or_default();
        (cell.has_value || !cell.was_missed).then_some(cell.value)
    }
}

pub struct Run {
    pub sample: Sample,
    number: Option<RunNumber>,
    /// On the wall clock.
    end: i64,
}

impl Run {
    pub fn is_finished(&self) -> bool {
        self.number != Some(RunNumber::Unfinished)
    }

    /// Whether it is one of the runs of `--repeat`.
    pub fn is_repeated(&self) -> bool {
        self.number.is_some()
    }

    /// Whether its length is a whole number of seconds, as when `--duration` has ended it.
    pub fn is_timed(&self) -> bool {
        let seconds = self.sample.duration_ns() / 1e9;
        seconds.round() >= 1.0 && (seconds - seconds.round()).abs() < 0.02
    }
}

#[derive(Default)]
pub struct Samples {
    /// The events' names, by their index in a [`Sample`].
    pub events: Vec<String>,
    groups: HashMap<Group, usize>,
    pub runs: Vec<Run>,
    /// By file and host, the index of the last run. All files of a store are one run.
    last_runs: HashMap<(Option<PathBuf>, Arc<str>), usize>,
    pub is_of_a_store: bool,
    /// By their distance from `origin`, in multiples of `period_ns`.
    periods: BTreeMap<i64, Sample>,
    origin: i64,
    period_ns: i64,
    /// The run and the period of the current report.
    current: (usize, i64),
}

impl Samples {
    /// The counts that [`Self::add`] gets from now on are of this report.
    pub fn begin(&mut self, report: &Report, host: &Arc<str>, file: &Path) {
        let span = Span::of(report);
        self.current = (self.run_of(report, host, file), self.period_of(span));
        for sample in self.current_samples() {
            *sample.counted_ns.entry(host.clone()).or_default() += span.length as f64;
        }
    }

    fn current_samples(&mut self) -> [&mut Sample; 2] {
        let (run, period) = self.current;
        [&mut self.runs[run].sample, self.periods.entry(period).or_default()]
    }

    fn run_of(&mut self, report: &Report, host: &Arc<str>, file: &Path) -> usize {
        let is_of_a_store = is_store_file(file);
        self.is_of_a_store |= is_of_a_store;
        let key = ((!is_of_a_store).then(|| file.into()), host.clone());
        let Span { start, end, .. } = Span::of(report);
        let continues = |&index: &usize| {
            let last = &self.runs[index];
            let adjoins = (start - last.end).abs() < MAX_HOLE_NS;
            last.number == report.run || (report.run == Some(RunNumber::Unfinished) && adjoins)
        };
        let index = self.last_runs.get(&key).copied().filter(continues).unwrap_or(self.runs.len());
        if index == self.runs.len() {
            self.runs.push(Run { sample: Sample::default(), number: None, end });
            self.last_runs.insert(key, index);
        }
        self.runs[index].number = report.run;
        self.runs[index].end = end;
        index
    }

    fn period_of(&mut self, span: Span) -> i64 {
        if self.periods.is_empty() {
            self.origin = span.start;
            self.period_ns = span.length.max(1);
        }
        loop {
            let period = (span.start.midpoint(span.end) - self.origin).div_euclid(self.period_ns);
            let is_full = self.periods.len() >= MAX_PERIODS && !self.periods.contains_key(&period);
            let Some(doubled) = self.period_ns.checked_mul(2).filter(|_| is_full) else {
                return period;
            };
            self.period_ns = doubled;
            for (period, sample) in std::mem::take(&mut self.periods) {
                self.periods.entry(period.div_euclid(2)).or_default().merge(sample);
            }
        }
    }

    /// `events` has the index of each of `counts`.
    pub fn add(&mut self, group: &Group, events: &[usize], counts: &[Count]) {
        if counts.iter().all(|count| count.is_blank()) {
            return;
        }
        let group = self.number_of(group).unwrap_or_else(|| {
            self.groups.insert(group.clone(), self.groups.len());
            self.groups.len() - 1
        });
        let cell = |count: &Count| Cell {
            value: count.value.unwrap_or(0) as f64,
            has_value: count.value.is_some(),
            was_missed: count.value.is_none(),
        };
        for sample in self.current_samples() {
            sample.add_cells(group, events.iter().copied().zip(counts.iter().map(cell)));
        }
    }

    /// `None` for a group that never ran.
    pub fn number_of(&self, group: &Group) -> Option<usize> {
        self.groups.get(group).copied()
    }

    /// In the order of time.
    pub fn periods(&self) -> impl Iterator<Item = &Sample> {
        self.periods.values()
    }
}
