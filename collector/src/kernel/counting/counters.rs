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
        // The canary is opened first, so that it shows if the CPU goes offline at any later moment.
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
            for (member, counter) in group.members.iter().zip(&counters) {
                if let Some(filter) = &member.filter {
                    counter.set_filter(filter)?;
                }
                store(member.place, counter)?;
            }
            Ok(counters.into_iter().next())
        };
        Ok(Self {
            leaders: groups.iter().map(open).collect::<io::Result<_>>()?,
            is_pinned: groups.iter().map(|group| group.members[0].attr.modifiers.pinned).collect(),
            missed: vec![0; groups.len()],
        })
    }

    /// The counters that an earlier process left in the map. They keep counting, but this process
    /// cannot read or stop them.
    pub fn inherited() -> Self {
        Self { leaders: Vec::new(), is_pinned: Vec::new(), missed: Vec::new() }
    }

    /// Enables or disables the counters, around `command`, which begins or ends the charging.
    /// Ordinary counters run only while charging is on, so that no count is left over. A pinned
    /// counter cannot be read while it is disabled, so it is enabled first and disabled last.
    pub fn switch<T>(&self, enabled: bool, command: impl FnOnce() -> Result<T>) -> Result<T> {
        let switch = |pinned: bool| -> Result<()> {
            for (leader, &is_pinned) in self.leaders.iter().zip(&self.is_pinned) {
                if let Some(leader) = leader
                    && is_pinned == pinned
                {
                    leader.set_enabled(enabled).during("start or stop the counters")?;
                }
            }
            Ok(())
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
