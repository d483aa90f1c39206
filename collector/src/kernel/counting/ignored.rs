//! The set of cgroups between which the hook reads no counter.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use collector_common::Owner;

use crate::{cgroups::CgroupId, kernel::bpf::shared::Shared};

/// A cgroup that is missing from it, because its bucket is full or is being changed, is counted
/// unnecessarily, which costs only time.
#[derive(Debug)]
pub struct Ignored {
    pub(super) buckets: Shared,
    pub(super) count: u64,
}

impl Ignored {
    pub fn set(&self, id: CgroupId, ignored: bool) {
        let Some(mask) = self.count.checked_sub(1) else { return };
        let bucket = self.buckets.element((Owner(id.0).scatter() & mask) as usize);
        let find = |id: u64| bucket.iter().position(|entry: &AtomicU64| entry.load(Relaxed) == id);
        let free = find(Owner::NONE.0);
        match (find(id.0), free, ignored) {
            (None, Some(free), true) => bucket[free].store(id.0, Relaxed),
            (Some(found), _, false) => {
                // The hook stops at the first free entry, so the last one fills the hole.
                let last = &bucket[free.unwrap_or(bucket.len()) - 1];
                bucket[found].store(last.load(Relaxed), Relaxed);
                last.store(Owner::NONE.0, Relaxed);
            }
            _ => {}
        }
    }
}
