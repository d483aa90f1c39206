//! A [`Source`] that a test scripts, for the engine's error paths.

use std::collections::VecDeque;

use collector_common::Owner;

use super::{EventStream, KernelEvent, Sample, Source};
use crate::{
    cgroups::CgroupId,
    error::{Failure, Result},
    host::{cpus::Cpu, monotonic_ns},
    warning::Warning,
};

/// One CPU, whose rows have three words that are all the same.
#[derive(Default)]
pub struct FakeSource {
    pub is_counting: bool,
    /// What is in the tables.
    pub rows: VecDeque<(CgroupId, u64)>,
    /// A `None` is a moment at which the queue is empty.
    pub events: VecDeque<Option<KernelEvent>>,
    pub lost_events: u64,
    /// The next drain fails after it has taken this many rows.
    pub drain_fails_after: Option<usize>,
    pub new_cpus_fail: bool,
    pub flush_fails: bool,
    pub corrects_missed_switches: bool,
}

fn fail_if(fails: bool, action: &str) -> Result<()> {
    if fails { Err(Failure::system(action, rustix::io::Errno::MFILE)) } else { Ok(()) }
}

impl EventStream for FakeSource {
    fn next_event(&mut self) -> Option<(KernelEvent, u64)> {
        Some((self.events.pop_front()??, monotonic_ns()))
    }

    fn lost_events(&self) -> u64 {
        self.lost_events
    }

    fn mark_recovered(&mut self, lost: u64) {
        self.lost_events -= lost;
    }
}

impl Source for FakeSource {
    fn begin(&mut self) -> Result<()> {
        self.is_counting = true;
        Ok(())
    }

    fn is_counting(&self) -> bool {
        self.is_counting
    }

    fn drain(&mut self, sample: &mut Sample, and_stop: bool) -> Result<()> {
        self.is_counting &= !and_stop;
        let limit = self.drain_fails_after.take();
        for (id, count) in self.rows.drain(..limit.unwrap_or(self.rows.len())) {
            sample.push(Owner(id.0), Cpu(0), [count; 3]);
        }
        fail_if(limit.is_some(), "read the spill map")
    }

    fn add_new_cpus(&mut self) -> Result<()> {
        fail_if(self.new_cpus_fail, "list the CPUs")
    }

    fn flush_cpus_of(&mut self, _: Option<u32>) -> Result<()> {
        fail_if(self.flush_fails, "flush CPU 0")
    }

    fn flush_times(&self) -> Vec<(Cpu, u64)> {
        vec![(Cpu(0), monotonic_ns())]
    }

    fn set_ignored(&mut self, _: CgroupId, _: bool) {}

    fn correct_missed_switches(&mut self) {
        self.corrects_missed_switches = true;
    }

    fn take_warnings(&mut self) -> Vec<Warning> {
        Vec::new()
    }
}
