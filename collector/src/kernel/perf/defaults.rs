//! The events that are counted when none is named.

use super::trial::{opens_for_this_thread, try_event};
use crate::{
    error::Result,
    events::{Catalog, EventSet},
    host::cpus::CpuSet,
    warning::Warning,
};

const HARDWARE: [&str; 4] = ["cycles", "instructions", "cache-misses", "cache-references"];

/// CPU time, the hardware events that open, and two cheap software events. It does not matter how
/// busy the PMU is just now: an event without a free counter is multiplexed until one is free.
///
/// The events are tried on `cpus`, or else on this thread. One that a PMU refuses gets a warning.
pub fn default_events(
    catalog: &Catalog,
    cpus: Option<&CpuSet>,
    warnings: &mut Vec<Warning>,
) -> Result<EventSet> {
    let mut names = vec!["cpu-clock"];
    for name in HARDWARE {
        let set = EventSet::of(catalog, name)?;
        let event = &set.events()[0];
        let refusal = match cpus {
            Some(cpus) => match try_event(0, event, cpus, &mut Vec::new()) {
                Ok(outcome) => outcome.err(),
                Err(failure) => Some(failure.summary()),
            },
            None if opens_for_this_thread(event).unwrap_or(false) => None,
            None => Some("it cannot be opened".into()),
        };
        match refusal {
            None => names.push(name),
            Some(reason) if catalog.cores().next().is_some() => {
                warnings.push(Warning::NotSupported { event: name.into(), reason });
            }
            Some(_) => {}
        }
    }
    names.extend(["context-switches", "page-faults"]);
    EventSet::of(catalog, &names.join(","))
}
