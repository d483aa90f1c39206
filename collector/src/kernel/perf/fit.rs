//! Whether a group gets on the PMU, and stays there.
//!
//! A group that opens may still not: the kernel does not check it against the counters that others
//! hold. Nor does a turn on the PMU prove a fit, because unpinned groups are rotated at each tick.

use std::{thread, time::Duration};

use rustix::time::{ClockId, clock_getres};

use super::{Attr, Counter, Reading};
use crate::host::cpus::Cpu;

/// A rotation that is going on shows within this many ticks.
const TICKS: u32 = 3;
/// A new group waits at the end of the queue, for a tick for each group ahead of it.
const LONGEST_QUEUE: u32 = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fit {
    /// It ran all the time.
    Whole,
    /// It took turns with other groups.
    Shared,
    /// It did not open, or has not run.
    Absent,
}

/// A group under trial, on a CPU or else on this thread.
struct Trial {
    group: Vec<Counter>,
    first: Reading,
    is_on_a_cpu: bool,
}

impl Trial {
    fn start(attrs: &[Attr], cpu: Option<Cpu>) -> Option<Self> {
        let group = Counter::group(attrs.iter().copied(), cpu).ok()?;
        let leader = group.first()?;
        leader.set_enabled(true).ok()?;
        Some(Self { first: leader.read().ok()??, group, is_on_a_cpu: cpu.is_some() })
    }

    fn after(&self, ticks: u32) -> Fit {
        // A thread's counters stand still while it sleeps. The coarse clock advances at each tick.
        if self.is_on_a_cpu {
            let tick = Duration::try_from(clock_getres(ClockId::MonotonicCoarse));
            thread::sleep(tick.unwrap_or_default() * ticks);
        }
        match self.group[0].read() {
            Ok(Some(last)) => judge(&self.first, &last),
            _ => Fit::Absent,
        }
    }
}

fn judge(first: &Reading, last: &Reading) -> Fit {
    let enabled = last.enabled.saturating_sub(first.enabled);
    let running = last.running.saturating_sub(first.running);
    match last.running {
        0 => Fit::Absent,
        _ if running >= enabled - enabled / 100 => Fit::Whole,
        _ => Fit::Shared,
    }
}

pub fn fit(attrs: &[Attr], cpu: Option<Cpu>) -> Fit {
    Trial::start(attrs, cpu).map_or(Fit::Absent, |trial| trial.after(TICKS))
}

/// Whether a group runs at all on a PMU that others use.
pub fn gets_a_turn(attrs: &[Attr], cpu: Option<Cpu>) -> bool {
    Trial::start(attrs, cpu)
        .is_some_and(|trial| (0..LONGEST_QUEUE).any(|_| trial.after(1) != Fit::Absent))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_group_fits_only_if_it_ran_for_the_whole_trial() {
        let reading = |enabled, running| Reading { enabled, running, counts: Vec::new() };
        let first = reading(900, 700);
        assert_eq!(judge(&first, &reading(12_000_900, 12_000_700)), Fit::Whole);
        assert_eq!(judge(&first, &reading(12_000_900, 8_000_000)), Fit::Shared);
        assert_eq!(judge(&reading(900, 0), &reading(12_000_900, 0)), Fit::Absent);
    }
}
