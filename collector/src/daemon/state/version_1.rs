//! Reading version 1 of the state file: `MAGIC`, a [`File`] in postcard's encoding, and its CRC-32.

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, SystemTime},
};

use serde::Deserialize;

use super::{
    format::{DAMAGED, Header, Saved},
    identity::Identity,
};
use crate::{
    cgroups::{CgroupId, SavedCgroup},
    daemon::{
        lifetimes::{FilePosition, PendingRows},
        totals::{Key, SavedSeries, SavedTotals, SeriesState, Summary},
    },
    host::cpus::CpuSet,
    kernel::{counting::Part, perf::Attr},
    ledger::Lifetime,
    model::Sum,
};

pub const MAGIC: &[u8] = b"collector state 1\n";

#[derive(Deserialize)]
struct File {
    identity: Identity,
    event_names: Vec<String>,
    plan: Plan,
    _epoch: u32,
    cgroups: Vec<Cgroup>,
    lifetimes: Option<Lifetimes>,
    series: BTreeMap<Key, Series>,
    summary: Summary,
    pending_rows: Vec<u8>,
    pending_position: FilePosition,
}

#[derive(Deserialize)]
struct Plan {
    _shape: [u64; 6],
    /// For each part of each event, the words of its count, enabled time and running time.
    columns: Vec<Vec<[usize; 3]>>,
    _groups: Vec<Group>,
}

#[derive(Deserialize)]
struct Group {
    _members: Vec<(Attr, u64, Option<usize>)>,
    _cpus: Option<CpuSet>,
    _clocked: Option<(usize, usize)>,
}

#[derive(Deserialize)]
struct Cgroup {
    id: CgroupId,
    /// 0 if it is not known.
    parent: CgroupId,
    path: Option<Arc<str>>,
    is_live: bool,
}

#[derive(Deserialize)]
struct Lifetimes {
    open: BTreeMap<CgroupId, OpenLifetime>,
    _by_path: BTreeMap<String, CgroupId>,
    removed: Vec<(CgroupId, u64)>,
}

#[derive(Deserialize)]
struct OpenLifetime {
    path: Arc<str>,
    parent: Option<CgroupId>,
    created_ns: u64,
    words: Vec<u64>,
    descendants: Vec<Scaled>,
}

#[derive(Deserialize)]
struct Scaled {
    value: u64,
    self_value: u64,
    count: u64,
    enabled_ns: u64,
    running_ns: u64,
    has_rate: bool,
    has_late_estimate: bool,
}

#[derive(Deserialize)]
struct Series {
    start: SystemTime,
    totals: Vec<Total>,
    seen: Duration,
    is_selected: bool,
    is_exported: bool,
    was_exported: bool,
}

#[derive(Deserialize)]
struct Total {
    value: u64,
    enabled_ns: u64,
    running_ns: u64,
    is_unknown: bool,
}

impl From<Scaled> for Sum {
    fn from(old: Scaled) -> Self {
        Self {
            value: old.value,
            self_value: old.self_value,
            count: old.count,
            enabled_ns: old.enabled_ns,
            running_ns: old.running_ns,
            has_counted_part: old.has_rate,
            has_uncounted_part: !old.has_rate && old.enabled_ns > 0,
            has_scaled_part: old.has_late_estimate || old.running_ns < old.enabled_ns,
            ..Self::default()
        }
    }
}

impl From<Total> for Sum {
    fn from(old: Total) -> Self {
        Self {
            value: old.value,
            enabled_ns: old.enabled_ns,
            running_ns: old.running_ns,
            has_counted_part: !old.is_unknown && (old.enabled_ns > 0 || old.value > 0),
            has_uncounted_part: old.is_unknown,
            has_scaled_part: old.running_ns < old.enabled_ns,
            ..Self::default()
        }
    }
}

/// `bytes` follow the magic.
pub fn decode(bytes: &[u8]) -> Result<Saved, &'static str> {
    let (body, checksum) = bytes.split_last_chunk().ok_or(DAMAGED)?;
    if crc32fast::hash(body).to_le_bytes() != *checksum {
        return Err(DAMAGED);
    }
    let file: File = postcard::from_bytes(body).map_err(|_| DAMAGED)?;
    let part = |[count, enabled, running]: [usize; 3]| Part::exact(count, enabled, running);
    let columns = file.plan.columns.into_iter().map(|parts| parts.into_iter().map(part).collect());
    let header = Header {
        identity: file.identity,
        event_names: file.event_names,
        columns: columns.collect(),
        plan: Vec::new(),
    };
    let mut saved = Saved::empty(header);

    for Cgroup { id, parent, path, is_live } in file.cgroups {
        let parent = (parent.0 != 0).then_some(parent);
        saved.ledger.cgroups.insert(id, SavedCgroup { id, parent, path, is_live });
    }
    if let Some(Lifetimes { open, removed, .. }) = file.lifetimes {
        let removed = BTreeMap::from_iter(removed);
        for (id, OpenLifetime { path, parent, created_ns, words, descendants }) in open {
            let removed_ns = removed.get(&id).copied();
            let scaled = descendants.into_iter().map(Sum::from).collect();
            saved
                .ledger
                .lifetimes
                .insert(id, Lifetime { path, parent, created_ns, removed_ns, words, scaled });
        }
    }

    let mut series = BTreeMap::new();
    for (id, (key, old)) in (0..).zip(file.series) {
        let state = SeriesState {
            last_seen: (old.seen != file.summary.now).then_some(old.seen),
            is_selected: old.is_selected,
            is_exported: old.is_exported,
            was_exported: old.was_exported,
        };
        let sums = old.totals.into_iter().map(Sum::from).collect();
        series.insert(id, SavedSeries { key, start: old.start, state, sums: Some(sums) });
    }
    saved.totals = SavedTotals { series, summary: file.summary };
    saved.lifetimes =
        PendingRows { bytes: file.pending_rows, header: None, position: file.pending_position };
    Ok(saved)
}
