//! Finding out whether this machine can count an event, by trying.

use std::io;

use super::{
    Attr, Counter,
    unsupported::{is_unsupported, why_unsupported, with_fallbacks},
};
use crate::{
    error::Result,
    events::{Encoding, Event},
    host::{
        cpus::{Cpu, CpuSet},
        privilege::explain,
    },
};

/// One event on one PMU, which was opened successfully in a trial.
#[derive(Clone, Debug)]
pub struct Countable<'a> {
    pub event: usize,
    pub encoding: &'a Encoding,
    pub attr: Attr,
    /// `None` is this thread.
    pub trial_cpu: Option<Cpu>,
}

/// Opens one of an event's counters by itself, as far as it can be: on a CPU or on this thread.
pub fn try_alone(event: &Event, attr: Attr, cpu: Option<Cpu>) -> io::Result<(Counter, Attr)> {
    with_fallbacks(attr, cpu, |&attr| {
        let leader = event.follows_slots.then(|| attr.slots_leader());
        let mut group = Counter::group(leader.into_iter().chain([attr]), cpu)?;
        Ok(group.remove(0))
    })
}

pub fn trial_cpu(encoding: &Encoding, cpus: &CpuSet) -> Option<Cpu> {
    cpus.iter().find(|&cpu| encoding.is_on(cpu))
}

/// The event on each of its PMUs, or why it cannot be counted. It is all or nothing, since a count
/// from only some core types would be a wrong one.
pub fn try_event<'a>(
    index: usize,
    event: &'a Event,
    cpus: &CpuSet,
    trials: &mut Vec<Counter>,
) -> Result<Result<Vec<Countable<'a>>, String>> {
    if let Some(limitation) = &event.limitation {
        return Ok(Err(limitation.reason().into()));
    }
    let mut parts = Vec::new();
    for encoding in &event.encodings {
        let Some(trial_cpu) = trial_cpu(encoding, cpus) else { continue };
        match try_alone(event, Attr::of(encoding, event.modifiers), Some(trial_cpu)) {
            Ok((counter, attr)) => {
                if encoding.is_software() {
                    trials.push(counter);
                }
                parts.push(Countable { event: index, encoding, attr, trial_cpu: Some(trial_cpu) });
            }
            Err(error) if is_unsupported(&error) => {
                return Ok(Err(why_unsupported(event, encoding, &error).to_string()));
            }
            Err(error) => {
                return Err(explain(
                    format_args!("open a counter for {} on CPU {trial_cpu}", event.name),
                    error,
                ));
            }
        }
    }
    Ok(if parts.is_empty() {
        Err("none of the selected CPUs has the PMU for this event".into())
    } else {
        Ok(parts)
    })
}

/// Whether an event can be counted. Without the privilege to count a CPU, it is tried on this
/// process in user mode, which gives the same answer for all but a few PMUs.
#[cfg(feature = "cli")]
pub fn opens(event: &Event, cpus: &CpuSet, is_privileged: bool) -> Result<bool> {
    if event.computed().is_some() {
        return Ok(true);
    }
    if event.is_package_wide() {
        // Without the privilege to try it, sysfs is taken at its word.
        let counters =
            || super::PackageCounter::open_all(std::slice::from_ref(event), &mut Vec::new());
        return Ok(event.limitation.is_none() && (!is_privileged || !counters()?.is_empty()));
    }
    if is_privileged {
        return Ok(try_event(0, event, cpus, &mut Vec::new())?.is_ok());
    }
    opens_for_this_thread(event)
}

pub fn opens_for_this_thread(event: &Event) -> Result<bool> {
    if event.limitation.is_some() {
        return Ok(false);
    }
    for encoding in &event.encodings {
        let mut attr = Attr::of(encoding, event.modifiers);
        attr.modifiers.exclude_kernel = true;
        attr.modifiers.exclude_hv = true;
        match try_alone(event, attr, None) {
            Ok(_) => {}
            Err(error) if is_unsupported(&error) => return Ok(false),
            Err(error) => return Err(explain(format_args!("try {}", event.name), error)),
        }
    }
    Ok(true)
}
