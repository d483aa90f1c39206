//! Finds the events that match some patterns, and tests whether each can be opened.

use std::collections::HashSet;

use globset::{GlobBuilder, GlobSet};

use crate::{
    error::{Failure, Result},
    events::{Catalog, Encoding, EventSet, Listed, Origin},
    host::{cpus::CpuSet, privilege::Privilege},
    kernel::perf::opens,
    text::{escape_os, nearest, suggest},
};

/// The kinds of event that a pattern can name, each with its short name.
const KINDS: [(&str, Origin); 6] = [
    ("hw", Origin::Hardware),
    ("sw", Origin::Software),
    ("cache", Origin::Cache),
    ("pmu", Origin::Pmu),
    ("tracepoint", Origin::Tracepoint),
    ("vendor", Origin::Vendor),
];

pub struct AvailableEvent {
    pub listed: Listed,
    pub encodings: Vec<Encoding>,
}

pub struct EventList {
    pub events: Vec<AvailableEvent>,
    /// How many events matched, but cannot be opened.
    unavailable: usize,
    has_hardware_pmu: bool,
}

impl EventList {
    /// Says how many events were left out and why, if any were.
    pub fn note_on_unavailable(&self) -> Option<String> {
        let events = match self.unavailable {
            0 => return None,
            1 => "1 event is".into(),
            count => format!("{count} events are"),
        };
        let reason = if self.has_hardware_pmu {
            "not supported by this machine's PMU"
        } else {
            "this machine has no hardware PMU"
        };
        Some(format!("{events} left out: {reason}"))
    }
}

/// Without patterns, it finds the common events.
pub fn find(patterns: &[String]) -> Result<EventList> {
    let catalog = Catalog::of_this_machine();
    let cpus = CpuSet::online()?;
    let mut candidates = if patterns.is_empty() { catalog.listing(false) } else { Vec::new() };
    for pattern in patterns {
        candidates.extend(matching(&catalog, pattern)?);
    }
    let mut seen = HashSet::new();
    candidates.retain(|listed| seen.insert(listed.name.clone()));

    let has_hardware_pmu = catalog.cores().next().is_some();
    let mut list = EventList { events: Vec::new(), unavailable: 0, has_hardware_pmu };
    for listed in candidates {
        // Tracepoints come with their encoding and are not opened: closing one takes tens of
        // milliseconds, and there are thousands.
        let encodings = match &listed.encoding {
            Some(encoding) => Some(vec![encoding.clone()]),
            None => try_to_open(&catalog, &listed.name, &cpus)?,
        };
        match encodings {
            Some(encodings) => list.events.push(AvailableEvent { listed, encodings }),
            None => list.unavailable += 1,
        }
    }
    Ok(list)
}

fn matching(catalog: &Catalog, pattern: &str) -> Result<Vec<Listed>> {
    for (short_name, kind) in KINDS {
        if pattern == short_name || pattern == kind.as_str() {
            let is_of_kind = |listed: &Listed| {
                listed.origin == kind
                    || (kind == Origin::Cache && listed.name.starts_with("cache-"))
            };
            return Ok(catalog.listing(true).into_iter().filter(is_of_kind).collect());
        }
    }
    let glob = compile_glob(pattern)?;
    let (found, others): (Vec<_>, Vec<_>) =
        catalog.listing(true).into_iter().partition(|listed| glob.is_match(&listed.name));
    if !found.is_empty() {
        return Ok(found);
    }
    match EventSet::default().parse_events(catalog, pattern) {
        Ok(_) => Ok(vec![Listed {
            name: pattern.into(),
            origin: Origin::Written,
            meaning: String::new(),
            encoding: None,
        }]),
        Err(error) if pattern.contains(['/', ':', '{']) => Err(error),
        Err(_) => {
            let hint = suggest(
                nearest(pattern, others.iter().map(|listed| &listed.name)),
                "`collector list` without a pattern shows the common events",
            );
            Err(Failure::usage(format!("no event matches {}", escape_os(pattern))).with_hint(hint))
        }
    }
}

/// A pattern without wildcards matches any part of a name.
fn compile_glob(pattern: &str) -> Result<GlobSet> {
    let glob = if pattern.contains(['*', '?', '[']) {
        pattern.to_owned()
    } else {
        format!("*{}*", globset::escape(pattern))
    };
    GlobBuilder::new(&glob)
        .case_insensitive(true)
        .build()
        .and_then(|glob| GlobSet::builder().add(glob).build())
        .map_err(|error| {
            Failure::usage(escape_os(error.to_string())).with_hint("write a simpler glob")
        })
}

/// The encodings of an event, if all of them can be opened.
fn try_to_open(catalog: &Catalog, name: &str, cpus: &CpuSet) -> Result<Option<Vec<Encoding>>> {
    let mut set = EventSet::default();
    if set.parse_events(catalog, name).is_err() {
        return Ok(None);
    }
    let is_privileged = Privilege::of_this_process().blocker().is_none();
    for event in set.events() {
        if !opens(event, cpus, is_privileged)? {
            return Ok(None);
        }
    }
    Ok(Some(set.events().iter().flat_map(|event| event.encodings.clone()).collect()))
}
