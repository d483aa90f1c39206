//! The names that need no PMU: the hardware, software and cache events of `perf_event_open`, and
//! the lost time events.

use perf_event_open_sys::bindings::{PERF_TYPE_HARDWARE, PERF_TYPE_HW_CACHE, PERF_TYPE_SOFTWARE};

/// By `config`: perf's first name for the event, then its others.
const HARDWARE: &[&[&str]] = &[
    &["cycles", "cpu-cycles"],
    &["instructions"],
    &["cache-references"],
    &["cache-misses"],
    &["branches", "branch-instructions"],
    &["branch-misses"],
    &["bus-cycles"],
    &["stalled-cycles-frontend", "idle-cycles-frontend"],
    &["stalled-cycles-backend", "idle-cycles-backend"],
    &["ref-cycles"],
];

const SOFTWARE: &[&[&str]] = &[
    &["cpu-clock"],
    &["task-clock"],
    &["page-faults", "faults"],
    &["context-switches", "cs"],
    &["cpu-migrations", "migrations"],
    &["minor-faults"],
    &["major-faults"],
    &["alignment-faults"],
    &["emulation-faults"],
    &["dummy"],
    &["bpf-output"],
    &["cgroup-switches"],
];

/// The lost time events, which the hook computes. Their index is their `config`, and also their
/// order in a row.
pub const LOST_TIME: [&str; 9] = [
    "runqueue-wait",
    "throttled-time",
    "preempted-by-others",
    "io-wait",
    "memory-stall",
    "io-bytes",
    "paging-wait",
    "memory-limit-hits",
    "steal-time",
];
const LOST_TIME_NAMES: &[&[&str]] = &{
    let mut names: [&[&str]; LOST_TIME.len()] = [&[]; _];
    let mut index = 0;
    while index < names.len() {
        names[index] = std::slice::from_ref(&LOST_TIME[index]);
        index += 1;
    }
    names
};
/// Their event type, which no PMU has.
pub const TYPE_LOST_TIME: u32 = u32::MAX;

/// By id: a cache's names, and the operations that it has.
const CACHES: &[(&[&str], &[usize])] = &[
    (&["L1-dcache", "l1-d", "l1d", "L1-data"], &[0, 1, 2]),
    (&["L1-icache", "l1-i", "l1i", "L1-instruction"], &[0, 2]),
    (&["LLC", "L2"], &[0, 1, 2]),
    (&["dTLB", "d-tlb", "Data-TLB"], &[0, 1, 2]),
    (&["iTLB", "i-tlb", "Instruction-TLB"], &[0]),
    (&["branch", "branches", "bpu", "btb", "bpc"], &[0]),
    (&["node"], &[0, 1, 2]),
];

/// By id: the singular, the plural, and other names.
const OPERATIONS: &[&[&str]] = &[
    &["load", "loads", "read"],
    &["store", "stores", "write"],
    &["prefetch", "prefetches", "speculative-read", "speculative-load"],
];

const RESULTS: &[&[&str]] = &[&["refs", "Reference", "ops", "access"], &["misses", "miss"]];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Generic {
    pub kind: u32,
    pub config: u64,
}

impl Generic {
    /// Any of perf's spellings, in any letter case.
    pub fn named(name: &str) -> Option<Self> {
        let within = |kind: u32, table: &[&[&str]]| {
            let is_named =
                |names: &&[&str]| names.iter().any(|known| known.eq_ignore_ascii_case(name));
            Some(Self { kind, config: table.iter().position(is_named)? as u64 })
        };
        within(PERF_TYPE_HARDWARE, HARDWARE)
            .or_else(|| within(PERF_TYPE_SOFTWARE, SOFTWARE))
            .or_else(|| within(TYPE_LOST_TIME, LOST_TIME_NAMES))
            .or_else(|| cache_event(name))
    }

    /// The spellings of a hardware or software event, perf's own first.
    pub fn names(self) -> &'static [&'static str] {
        let table = match self.kind {
            PERF_TYPE_HARDWARE => HARDWARE,
            PERF_TYPE_SOFTWARE => SOFTWARE,
            TYPE_LOST_TIME => LOST_TIME_NAMES,
            _ => &[],
        };
        usize::try_from(self.config)
            .ok()
            .and_then(|index| table.get(index))
            .copied()
            .unwrap_or_default()
    }
}

/// One name for each event that counts something.
pub fn all_names() -> Vec<String> {
    let plain =
        HARDWARE.iter().chain(SOFTWARE).chain(LOST_TIME_NAMES).map(|names| names[0].to_owned());
    let caches = CACHES.iter().flat_map(|(cache, operations)| {
        operations.iter().map(|&operation| OPERATIONS[operation]).flat_map(|operation| {
            [
                format!("{}-{}", cache[0], operation[1]),
                format!("{}-{}-misses", cache[0], operation[0]),
            ]
        })
    });
    plain.filter(|name| name != "dummy" && name != "bpf-output").chain(caches).collect()
}

/// `CACHE[-OPERATION][-RESULT]`, with the last two in either order.
fn cache_event(name: &str) -> Option<Generic> {
    let mut rest = name;
    let cache = take(&mut rest, CACHES.iter().map(|(names, _)| *names))?;
    let early_result = take(&mut rest, RESULTS.iter().copied());
    let operation = take(&mut rest, OPERATIONS.iter().copied()).unwrap_or(0);
    let result = early_result.or_else(|| take(&mut rest, RESULTS.iter().copied())).unwrap_or(0);
    let config = (cache | operation << 8 | result << 16) as u64;
    (rest.is_empty() && !name.ends_with('-') && CACHES[cache].1.contains(&operation))
        .then_some(Generic { kind: PERF_TYPE_HW_CACHE, config })
}

/// Takes one of the names, and its dash, off the front, and returns the index of its row.
fn take<'a>(rest: &mut &str, table: impl Iterator<Item = &'a [&'a str]>) -> Option<usize> {
    let (index, after) = table.enumerate().find_map(|(index, names)| {
        names.iter().find_map(|name| {
            let (start, after) = rest.split_at_checked(name.len())?;
            let after = if after.is_empty() { after } else { after.strip_prefix('-')? };
            start.eq_ignore_ascii_case(name).then_some((index, after))
        })
    })?;
    *rest = after;
    Some(index)
}
