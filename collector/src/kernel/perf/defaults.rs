//! The events that are counted when none is named.

use super::{
    Attr, gets_scheduled,
    trial::{opens_for_this_thread, trial_cpu, try_open},
};
use crate::{
    error::Result,
    events::{Catalog, Event, EventSet},
    host::cpus::CpuSet,
};

/// CPU time, the hardware events that fit the PMU without multiplexing, and two cheap software
/// events. The PMU is tried on `cpus`. Without them, it is enough that an event opens for this
/// thread.
pub fn default_events(catalog: &Catalog, cpus: Option<&CpuSet>) -> Result<EventSet> {
    let set_of = |names: &[&str]| EventSet::of(catalog, &names.join(","));
    let mut hardware: Vec<&str> = Vec::new();
    for name in ["cycles", "instructions", "cache-misses", "cache-references"] {
        let set = set_of(&[&hardware[..], &[name]].concat())?;
        let fits = |index: usize, cpus: &CpuSet| {
            let Some(cpu) = trial_cpu(&set.events()[0].encodings[index], cpus) else { return true };
            let open = |event: &Event| {
                Some(try_open(Attr::of(&event.encodings[index], event.modifiers), cpu).ok()?.1)
            };
            set.events()
                .iter()
                .map(open)
                .collect::<Option<Vec<_>>>()
                .is_some_and(|group| gets_scheduled(&group, Some(cpu)))
        };
        let is_fit = match cpus {
            Some(cpus) => (0..set.events()[0].encodings.len()).all(|index| fits(index, cpus)),
            None => opens_for_this_thread(&set.events()[hardware.len()]).unwrap_or(false),
        };
        if is_fit {
            hardware.push(name);
        }
    }
    set_of(&[&["cpu-clock"], &hardware[..], &["context-switches", "page-faults"]].concat())
}
