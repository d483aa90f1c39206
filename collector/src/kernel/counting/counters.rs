//! One CPU's open counters.

use std::{
    io,
    os::fd::{AsFd as _, AsRawFd as _},
};

use collector_common::Shape;
use perf_event_open_sys::bindings::PERF_COUNT_SW_DUMMY;

use super::plan::Group;
use crate::{
    error::{During as _, Result},
    host::cpus::Cpu,
    kernel::{
        bpf::Map,
        perf::{Attr, Counter, Reading},
    },
};

/// The leader of each group that this CPU has. The map keeps the members open.
#[derive(Debug)]
pub struct Counters {
    leaders: Vec<Option<Counter>>,
    /// By group.
    is_pinned: Vec<bool>,
    /// For each group, the time that it had been off the PMU when that was last asked.
    missed: Vec<u64>,
}

impl Counters {
    /// Opens them, disabled, and puts them in `map`, in place of any that were there.
    pub fn open(cpu: Cpu, groups: &[Group], shape: Shape, map: &Map) -> io::Result<Self> {
        let store = |place: u64, counter: &Counter| {
            let index = u64::from(cpu.0) * shape.counters() + place;
            map.set(index as u32, &counter.as_fd().as_raw_fd().to_ne_bytes())
        };
        // First, so that a CPU which goes offline at any later moment takes it along.
        let mut pinned = Attr::software(PERF_COUNT_SW_DUMMY);
        pinned.modifiers.pinned = true;
        let canary = Counter::on_cpu(&pinned, cpu, None)?;
        canary.set_enabled(true)?;
        store(shape.canary(), &canary)?;

        let open = |group: &Group| {
            if group.cpus.as_ref().is_some_and(|cpus| !cpus.contains(cpu)) {
                return Ok(None);
            }
            let counters =
                Counter::group(group.members.iter().map(|member| member.attr), Some(cpu))?;
            group
                .members
                .iter()
                .zip(&counters)
                .try_for_each(|(member, counter)| store(member.place, counter))?;
            Ok(counters.into_iter().next())
        };
        Ok(Self {
            leaders: groups.iter().map(open).collect::<io::Result<_>>()?,
            is_pinned: groups.iter().map(|group| group.members[0].attr.modifiers.pinned).collect(),
            missed: vec![0; groups.len()],
        })
    }

    /// Those that another process has left in the map. They count, but cannot be asked or stopped.
    pub fn inherited() -> Self {
        Self { leaders: Vec::new(), is_pinned: Vec::new(), missed: Vec::new() }
    }

    /// Runs `command`, which begins or ends the charging. Counters count only within that, so that no
    /// count is left over. But a pinned one cannot be read while it is disabled, and so encloses it.
    pub fn switch<T>(&self, enabled: bool, command: impl FnOnce() -> Result<T>) -> Result<T> {
        let switch = |pinned: bool| {
            let leaders = self.leaders.iter().zip(&self.is_pinned).filter(|(_, is)| **is == pinned);
            let mut leaders = leaders.filter_map(|(leader, _)| leader.as_ref());
            leaders
                .try_for_each(|leader| leader.set_enabled(enabled))
                .during("start or stop the counters")
        };
        switch(enabled)?;
        let outcome = command()?;
        switch(!enabled).map(|()| outcome)
    }

    pub fn read(&self, group: usize) -> io::Result<Option<Reading>> {
        let leader = self.leaders.get(group).ok_or(io::ErrorKind::NotFound)?;
        leader.as_ref().map_or(Ok(Some(Reading::default())), Counter::read)
    }

    /// Whether the group has been off the PMU since this was last asked.
    pub fn was_multiplexed(&mut self, group: usize) -> bool {
        let Ok(Some(reading)) = self.read(group) else { return true };
        let missed = reading.enabled.saturating_sub(reading.running);
        std::mem::replace(&mut self.missed[group], missed) != missed
    }
}
