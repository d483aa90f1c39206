//! What a loader must save for the next one to go on where it stopped.

use std::{fs::File, sync::Arc};

use serde::{Deserialize, Serialize};

use crate::{
    cgroups::{CgroupId, Hierarchy},
    events::EventSet,
    host::{cpus::CpuSet, read_line},
    kernel::{Attr, Keep, Pins, Plan, layout},
    ledger::{Lives, Remembered},
};

/// An event's name, its group, and what it is on each PMU.
type Described = (String, Option<usize>, Vec<Attr>);

/// All that must be the same for one loader to take over another's kernel side.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Fit {
    boot: String,
    layout: u32,
    /// `None` is the default set.
    events: Option<Vec<Described>>,
    view: (u32, CgroupId),
    setup: (CpuSet, bool, u32),
    notes_takings: bool,
}

impl Fit {
    /// `setup` is the CPUs, whether each has its own rows, and the most cgroups.
    pub fn new(
        events: Option<&EventSet>,
        hierarchy: &Hierarchy,
        top: CgroupId,
        setup: (CpuSet, bool, u32),
        notes_takings: bool,
    ) -> Self {
        let describe = |event: &crate::events::Event| {
            let attrs = event.encodings.iter().map(|one| Attr::of(one, event.modifiers));
            (event.name.clone(), event.group, attrs.collect())
        };
        Self {
            boot: read_line("/proc/sys/kernel/random/boot_id").unwrap_or_default(),
            layout: layout(),
            events: events.map(|set| set.events().iter().map(describe).collect()),
            view: (hierarchy.id, top),
            setup,
            notes_takings,
        }
    }

    /// Why what was saved under `self` is of no use `now`.
    pub fn misfit(&self, now: &Self) -> Option<&'static str> {
        let reasons = [
            (self.boot != now.boot, "the machine has been rebooted"),
            (self.layout != now.layout, "this version's kernel side has another layout"),
            (
                (&self.events, self.notes_takings) != (&now.events, now.notes_takings),
                "it is for other events",
            ),
            (self.view != now.view, "it is for another cgroup hierarchy"),
            (self.setup != now.setup, "it is for another --cpus, --per-cpu or --max-cgroups"),
        ];
        reasons.into_iter().find(|&(applies, _)| applies).map(|(_, reason)| reason)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Checkpoint {
    pub(super) fit: Fit,
    /// These and the plan are kept, not worked out again: while the pinned counters hold the PMU,
    /// a trial would come out differently.
    pub(super) event_names: Vec<String>,
    pub(super) plan: Plan,
    pub(super) epoch: u32,
    pub(super) cgroups: Vec<Remembered>,
    pub(super) lives: Option<Lives>,
}

/// Asks for a kernel side that outlives the process.
pub struct Keeping {
    pub pins: Arc<Pins>,
    pub journal: File,
    /// `None` to start afresh, for which the pins and the journal must be empty.
    pub checkpoint: Option<Checkpoint>,
}

impl Keeping {
    pub(super) fn split(self) -> (Keep, Option<Checkpoint>) {
        let Self { pins, journal, checkpoint } = self;
        (
            Keep { pins, journal, resume_at: checkpoint.as_ref().map(|saved| saved.epoch) },
            checkpoint,
        )
    }
}
