//! `slower-cpu`: the time that a cgroup has lost because its IPC fell below its own history.
//!
//! The rule is that of Google's CPI2: cycles per instruction above the mean plus two standard
//! deviations, at least three times, in a cgroup that uses over a quarter of a CPU.

use std::time::Duration;

use crate::{
    events::{EventSet, Metric, portable::TOPDOWN},
    model::{Row, Sum},
};

const LEAST_CPUS: f64 = 0.25;
const DEVIATIONS: f64 = 2.0;
/// A very steady cgroup has next to no deviation.
const LEAST_RISE: f64 = 1.15;
const LEAST_HISTORY_INTERVALS: u32 = 5;
const LEAST_SLOW_INTERVALS: u32 = 3;
/// In percentage points.
const LEAST_RISE_OF_A_SHARE: f64 = 2.0;

/// The top-down categories in which slots are lost.
const STALLS: [&str; 4] = ["bad-speculation", "frontend-bound", "backend-bound", "smt-contention"];

/// How to read the speed in the reports that have these events.
pub struct SpeedMetrics {
    ipc: Option<Metric>,
    stalls: [Option<Metric>; STALLS.len()],
}

impl SpeedMetrics {
    pub fn of(events: &EventSet) -> Self {
        let all = events.all_metrics();
        let stall = |name| all.iter().find(|own| own.group() == Some(TOPDOWN) && own.name == name);
        Self {
            ipc: all.iter().find(|metric| metric.heading == "IPC").cloned(),
            stalls: STALLS.map(|name| stall(name).cloned()),
        }
    }

    /// `None` if the cgroup ran too little for its speed to mean anything.
    pub fn speed(&self, rows: &[Row<'_>], running_ns: u64, duration: Duration) -> Option<Speed> {
        let duration_ns = duration.as_nanos() as u64;
        let value = |event: usize| {
            let sum = Sum::from_iter(rows.iter().map(|row| row.counts()[event]));
            Some(sum.known_value()? as f64)
        };
        let figure = |metric: &Option<Metric>| {
            metric.as_ref()?.expression.evaluate(duration_ns, value).filter(|own| own.is_finite())
        };
        let ipc = figure(&self.ipc).filter(|&ipc| ipc > 0.0)?;
        (running_ns as f64 > LEAST_CPUS * duration_ns as f64)
            .then(|| Speed { cpi: 1.0 / ipc, stalls: self.stalls.each_ref().map(figure) })
    }
}

/// Of one cgroup in one interval.
#[derive(Clone, Copy)]
pub struct Speed {
    cpi: f64,
    stalls: [Option<f64>; STALLS.len()],
}

/// The sums over some intervals.
#[derive(Clone, Copy, Debug, Default)]
pub struct Speeds {
    intervals: u32,
    cpi: f64,
    squared_cpi: f64,
    /// Each with the number of intervals that had it.
    stalls: [(f64, u32); STALLS.len()],
}

impl From<Speed> for Speeds {
    fn from(Speed { cpi, stalls }: Speed) -> Self {
        let stalls = stalls.map(|share| share.map_or((0.0, 0), |share| (share, 1)));
        Self { intervals: 1, cpi, squared_cpi: cpi * cpi, stalls }
    }
}

impl Speeds {
    pub fn add(&mut self, other: &Self) {
        self.intervals += other.intervals;
        self.cpi += other.cpi;
        self.squared_cpi += other.squared_cpi;
        for ((sum, count), (more, more_count)) in self.stalls.iter_mut().zip(other.stalls) {
            *sum += more;
            *count += more_count;
        }
    }

    fn mean_cpi(&self) -> f64 {
        self.cpi / f64::from(self.intervals)
    }

    fn mean_share(&self, stall: usize) -> Option<f64> {
        let (sum, count) = self.stalls[stall];
        (count > 0).then(|| sum / f64::from(count))
    }

    /// For slow intervals: whether there are enough to be more than chance.
    pub fn are_confirmed(&self) -> bool {
        self.intervals >= LEAST_SLOW_INTERVALS
    }

    /// For the usual intervals: the part of `running_ns` that they would not have needed, which is 0
    /// unless `now` is clearly slower. `None` while they are too few to tell.
    pub fn lost_ns(&self, now: Speed, running_ns: u64) -> Option<u64> {
        let mean = self.mean_cpi();
        let variance = (self.squared_cpi / f64::from(self.intervals) - mean * mean).max(0.0);
        let is_slow = now.cpi > (mean + DEVIATIONS * variance.sqrt()).max(LEAST_RISE * mean);
        let share = if is_slow { 1.0 - mean / now.cpi } else { 0.0 };
        (self.intervals >= LEAST_HISTORY_INTERVALS).then_some((running_ns as f64 * share) as u64)
    }
}

/// How the slow intervals differ from the usual ones.
#[derive(Clone, Copy, Debug)]
pub struct Slowdown {
    pub usual_ipc: f64,
    pub ipc: f64,
    pub share: Option<RisenShare>,
}

/// The top-down share that rose most, in percent of the slots.
#[derive(Clone, Copy, Debug)]
pub struct RisenShare {
    pub name: &'static str,
    pub usual: f64,
    pub now: f64,
}

impl Slowdown {
    pub fn between(usual: &Speeds, slow: &Speeds) -> Option<Self> {
        let share = |(stall, name)| {
            Some(RisenShare { name, usual: usual.mean_share(stall)?, now: slow.mean_share(stall)? })
        };
        let rise = |share: &RisenShare| share.now - share.usual;
        let shares = STALLS.into_iter().enumerate().filter_map(share);
        let largest = shares.max_by(|a, b| rise(a).total_cmp(&rise(b)));
        slow.are_confirmed().then(|| Self {
            usual_ipc: 1.0 / usual.mean_cpi(),
            ipc: 1.0 / slow.mean_cpi(),
            share: largest.filter(|share| rise(share) >= LEAST_RISE_OF_A_SHARE),
        })
    }
}
