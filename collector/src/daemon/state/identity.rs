//! What must be the same for one daemon to go on from another's state.

use serde::{Deserialize, Serialize};

use crate::{
    cgroups::{CgroupId, Hierarchy},
    counter::CounterOptions,
    error::Result,
    events::{EventSpec, LOST_TIME},
    host::{cpus::CpuSet, read_line},
    kernel::{counting::programs_checksum, perf::Attr},
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct EventIdentity {
    name: String,
    group: Option<usize>,
    /// One for each PMU.
    attrs: Vec<Attr>,
}

/// Both versions of the state store it, with the fields in this order.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Identity {
    boot_id: String,
    programs_checksum: u32,
    /// `None` for the default events.
    events: Option<Vec<EventIdentity>>,
    hierarchy: u32,
    mount_root: CgroupId,
    cpus: CpuSet,
    per_cpu: bool,
    max_cgroups: u32,
    tracks_contention: bool,
}

impl Identity {
    pub fn new(
        hierarchy: &Hierarchy,
        events: &EventSpec,
        options: &CounterOptions,
    ) -> Result<Self> {
        let identify = |event: &crate::events::Event| EventIdentity {
            name: event.name.clone(),
            group: event.group,
            attrs: event
                .encodings
                .iter()
                .map(|encoding| Attr::of(encoding, event.modifiers))
                .collect(),
        };
        Ok(Self {
            boot_id: read_line("/proc/sys/kernel/random/boot_id").unwrap_or_default(),
            programs_checksum: programs_checksum(),
            events: events.explicit.as_ref().map(|set| set.events().iter().map(identify).collect()),
            hierarchy: hierarchy.id,
            mount_root: hierarchy.open()?.id,
            cpus: options.check()?.counted,
            per_cpu: options.per_cpu,
            max_cgroups: options.max_cgroups,
            tracks_contention: options.tracks_contention,
        })
    }

    /// Why the counts that were saved under `self` cannot be continued `now`.
    pub fn mismatch(&self, now: &Self) -> Option<&'static str> {
        if self.boot_id != now.boot_id {
            Some("the machine has been rebooted")
        } else if !self.has_events_of(now) || self.tracks_contention != now.tracks_contention {
            Some("it is for other events")
        } else if self.hierarchy != now.hierarchy || self.mount_root != now.mount_root {
            Some("it is for another cgroup hierarchy")
        } else if self.cpus != now.cpus
            || self.per_cpu != now.per_cpu
            || self.max_cgroups != now.max_cgroups
        {
            Some("it is for another --cpus, --per-cpu or --max-cgroups")
        } else {
            None
        }
    }

    /// In version 0.1.0, `--neighbours` added only the first three lost time events.
    fn has_events_of(&self, now: &Self) -> bool {
        let (Some(before), Some(after)) = (&self.events, &now.events) else {
            return self.events == now.events;
        };
        let is_implied = |event: &EventIdentity| {
            now.tracks_contention && LOST_TIME.contains(&event.name.as_str())
        };
        after.strip_prefix(&before[..]).is_some_and(|added| added.iter().all(is_implied))
    }

    pub fn has_same_programs(&self, other: &Self) -> bool {
        self.programs_checksum == other.programs_checksum
    }
}
