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

pub fn try_open(attr: Attr, cpu: Cpu) -> io::Result<(Counter, Attr)> {
    with_fallbacks(attr, Some(cpu), |attr| Counter::on_cpu(attr, cpu, None))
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
    let mut parts = Vec::new();
    for encoding in &event.encodings {
        let Some(trial_cpu) = trial_cpu(encoding, cpus) else { continue };
        match try_open(Attr::of(encoding, event.modifiers), trial_cpu) {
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
    if is_privileged {
        return Ok(try_event(0, event, cpus, &mut Vec::new())?.is_ok());
    }
    opens_for_this_thread(event)
}

pub fn opens_for_this_thread(event: &Event) -> Result<bool> {
    for encoding in &event.encodings {
        let mut attr = Attr::of(encoding, event.modifiers);
        attr.modifiers.exclude_kernel = true;
        attr.modifiers.exclude_hv = true;
        match Counter::on_this_thread(&attr) {
            Ok(_) => {}
            Err(error) if is_unsupported(&error) => return Ok(false),
            Err(error) => return Err(explain(format_args!("try {}", event.name), error)),
        }
    }
    Ok(true)
}
