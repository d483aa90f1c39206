//! The time that a cgroup has lost, by cause, and the verdict on that.

use std::time::Duration;

use collector_common::Shape;

use super::{Row, Sum};
use crate::events::{Computed, EventSet};

/// The largest cause must take this share of the wall time. A cgroup that is nearly idle waits
/// longer than it runs whenever the CPUs are busy, and is none the worse for it.
const LEAST_SHARE_OF_WALL_TIME: f64 = 0.05;
/// All causes together must take this share of the time that was run or lost.
const LEAST_SHARE_OF_OWN_TIME: f64 = 0.1;
/// A cgroup at its own memory limit is thrashing unless its other I/O wait is this many times its
/// wait for paging.
const IO_PER_PAGING_WHEN_THRASHING: u64 = 9;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    CpuNeighbour,
    OwnThreads,
    Quota,
    Io,
    Memory,
    Steal,
    SlowerCpu,
}

impl Cause {
    pub const ALL: [Self; 7] = [
        Self::CpuNeighbour,
        Self::OwnThreads,
        Self::Quota,
        Self::Io,
        Self::Memory,
        Self::Steal,
        Self::SlowerCpu,
    ];

    pub fn as_str(self) -> &'static str {
        ["cpu-neighbour", "own-threads", "quota", "io", "memory", "steal", "slower-cpu"]
            [self as usize]
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// Little was lost.
    Healthy,
    Lost(Cause),
    /// The events that would tell were not counted.
    Unknown,
}

impl Verdict {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Healthy => "none",
            Self::Lost(cause) => cause.as_str(),
            Self::Unknown => "unknown",
        }
    }
}

/// Nanoseconds, summed over a cgroup's tasks. No time is in two causes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Losses {
    pub running_ns: u64,
    /// Run-queue wait of which it was not recorded what it was behind.
    pub unsplit_ns: u64,
    parts: [u64; Cause::ALL.len()],
    is_missing: [bool; Cause::ALL.len()],
}

impl Losses {
    /// `None` unless the cause was measured all the time.
    pub fn part(&self, cause: Cause) -> Option<u64> {
        (!self.is_missing[cause as usize]).then_some(self.parts[cause as usize])
    }

    /// As far as it was measured.
    pub fn measured(&self, cause: Cause) -> u64 {
        self.parts[cause as usize]
    }

    pub fn set(&mut self, cause: Cause, part: Option<u64>) {
        self.parts[cause as usize] = part.unwrap_or(0);
        self.is_missing[cause as usize] = part.is_none();
    }

    pub fn lost_ns(&self) -> u64 {
        self.parts.into_iter().fold(self.unsplit_ns, u64::saturating_add)
    }

    pub fn add(&mut self, other: &Self) {
        self.running_ns = self.running_ns.saturating_add(other.running_ns);
        self.unsplit_ns = self.unsplit_ns.saturating_add(other.unsplit_ns);
        for index in 0..self.parts.len() {
            self.parts[index] = self.parts[index].saturating_add(other.parts[index]);
            self.is_missing[index] |= other.is_missing[index];
        }
    }

    /// Whether enough was lost in that time to matter.
    pub fn is_much(&self, wall_time: Duration) -> bool {
        let largest = self.parts.into_iter().fold(self.unsplit_ns, u64::max) as f64;
        let lost = self.lost_ns() as f64;
        largest > LEAST_SHARE_OF_WALL_TIME * wall_time.as_nanos() as f64
            && lost > LEAST_SHARE_OF_OWN_TIME * (lost + self.running_ns as f64)
    }

    /// `Unknown` if the largest part is run-queue wait that cannot be split.
    pub fn largest(&self) -> Verdict {
        let largest = Cause::ALL.into_iter().max_by_key(|&cause| self.measured(cause));
        largest
            .filter(|&cause| self.measured(cause) >= self.unsplit_ns)
            .map_or(Verdict::Unknown, Verdict::Lost)
    }

    pub fn verdict(&self, wall_time: Duration) -> Verdict {
        if self.is_much(wall_time) {
            self.largest()
        } else if self.part(Cause::Quota).and(self.part(Cause::Io)).is_some() {
            Verdict::Healthy
        } else {
            // A cgroup that is stuck on a disk waits less for a CPU than it did before.
            Verdict::Unknown
        }
    }
}

/// Where a set of events has those that losses come from.
#[derive(Clone, Copy, Debug, Default)]
pub struct LossEvents {
    pub clock: Option<usize>,
    lost_time: [Option<usize>; Shape::WAITS_AND_STALLS as usize],
}

impl LossEvents {
    pub fn of(events: &EventSet) -> Self {
        let mut found = Self::default();
        for (index, event) in events.events().iter().enumerate() {
            match event.computed() {
                Some(Computed::Time) => found.clock = Some(index),
                Some(Computed::Wait(which)) => found.lost_time[which as usize] = Some(index),
                _ => {}
            }
        }
        found
    }

    /// The index of a lost time event, such as [`Shape::WAITED`].
    pub fn index(&self, which: u64) -> Option<usize> {
        self.lost_time[which as usize]
    }

    /// `rows` are those of one cgroup: one, or one for each CPU.
    pub fn losses(&self, rows: &[Row<'_>]) -> Losses {
        let value = |which| total(rows, self.index(which));
        let mut losses = Losses::default();
        let enabled = |row: &Row<'_>| row.counts().iter().map(|count| count.enabled_ns).max();
        losses.running_ns = total(rows, self.clock)
            .unwrap_or_else(|| rows.iter().filter_map(enabled).fold(0, u64::saturating_add));

        let throttled = value(Shape::THROTTLED).filter(|_| value(Shape::WAITED).is_some());
        let behind = value(Shape::WAITED).unwrap_or(0).saturating_sub(throttled.unwrap_or(0));
        let split = throttled.and_then(|_| split_wait(*rows.first()?, behind));
        losses.unsplit_ns = if split.is_some() { 0 } else { behind };
        losses.set(Cause::CpuNeighbour, split.map(|[neighbours, _]| neighbours));
        losses.set(Cause::OwnThreads, split.map(|[_, own]| own));
        losses.set(Cause::Quota, throttled);

        let memory = value(Shape::MEMORY_STALL);
        let paging = memory.and(value(Shape::PAGING_WAIT).or(memory)).unwrap_or(0);
        let io = value(Shape::IO_WAIT).map(|all| all.saturating_sub(paging));
        // The kernel takes only some of a thrashing cgroup's reads for refaults.
        let is_thrashing = |io: &u64| {
            value(Shape::LIMIT_HITS) > Some(0) && paging > io / IO_PER_PAGING_WHEN_THRASHING
        };
        let other_paging = io.filter(is_thrashing).unwrap_or(0);
        losses.set(Cause::Io, io.map(|io| io - other_paging));
        losses.set(Cause::Memory, memory.map(|stall| stall.saturating_add(other_paging)));
        losses.set(Cause::Steal, value(Shape::STOLEN));
        losses.set(Cause::SlowerCpu, None);
        losses
    }
}

/// One event's value in the rows of one cgroup.
pub fn total(rows: &[Row<'_>], event: Option<usize>) -> Option<u64> {
    let event = event?;
    Sum::from_iter(rows.iter().map(|row| row.counts()[event])).known_value()
}

/// The parts of a wait that were behind other cgroups and behind its own tasks, in the proportions
/// that were recorded. The rest was for an idle CPU to wake, which is not lost to anyone.
fn split_wait(row: Row<'_>, waited_ns: u64) -> Option<[u64; 2]> {
    if waited_ns == 0 {
        return row.report().has_waits().then_some([0, 0]);
    }
    let waits = row.waits()?;
    let parts = [waits.neighbours_ns(), waits.self_ns].map(u128::from);
    let recorded = parts[0] + parts[1] + u128::from(waits.idle_ns);
    let scaled = |part: u128| (part * u128::from(waited_ns)).checked_div(recorded).unwrap_or(0);
    // A few microseconds can lack a record, such as the first wait on each CPU.
    (recorded > 0 || waited_ns < row.duration().as_nanos() as u64 / 100)
        .then(|| parts.map(|part| scaled(part) as u64))
}
