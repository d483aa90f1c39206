//! How large the maps are. `docs/limits.md` gives the same as a formula.

use aya_obj::generated::BPF_F_MMAPABLE;
use collector_common::{BUCKET_IDS, CpuState, Shape};

use crate::kernel::bpf::MapShape;

const CACHE_LINE: u64 = 64;
/// What the tables of all CPUs may take together, unless that leaves each under `MIN_SLOTS`.
const TABLE_BUDGET: u64 = 16 << 20;
const MIN_SLOTS: u64 = 4;
/// Every slot is looked at in every drain, and few CPUs run more cgroups than this in an interval.
const MAX_SLOTS: u64 = 2048;
/// A cgroup's creation and removal, with a container's name, take about this much of the queue.
const EVENT_BYTES: u64 = 100;
/// Holds the longest event.
const MIN_QUEUE: u64 = 8 << 10;
/// With rows by CPU, the spill maps hold every cgroup on this many CPUs.
const SPILL_CPUS: u64 = 8;
/// Entries for each of `--max-cgroups`, in two maps: the tasks that wait for a CPU at one moment,
/// and the pairs of cgroups that compete for a CPU between two drains.
const WAITS: u64 = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sizes {
    shape: Shape,
    /// One more than the highest possible CPU number.
    pub cpus: u64,
    pub slots: u64,
    pub spill_rows: u64,
    pub ignore_buckets: u64,
    pub queue_bytes: u64,
    waits: u64,
    pub tracks_contention: bool,
}

impl Sizes {
    pub fn new(shape: Shape, cpus: u64, max_cgroups: u64, per_cpu: bool, ignores: bool) -> Self {
        let affordable = TABLE_BUDGET / (2 * cpus * row_bytes(shape));
        Self {
            shape,
            cpus,
            slots: 1 << affordable.min(max_cgroups).clamp(MIN_SLOTS, MAX_SLOTS).ilog2(),
            // 50% extra, for cgroups that come and go within one drain.
            spill_rows: (max_cgroups + max_cgroups / 2)
                * if per_cpu { cpus.min(SPILL_CPUS) } else { 1 },
            ignore_buckets: if ignores { max_cgroups.div_ceil(2).next_power_of_two() } else { 0 },
            waits: if shape.waits == 0 { 1 } else { WAITS * max_cgroups },
            tracks_contention: false,
            queue_bytes: (max_cgroups * EVENT_BYTES).next_power_of_two().max(MIN_QUEUE).max(page()),
        }
    }

    /// Sets the size of one of the BPF object's maps.
    pub(super) fn apply(&self, name: &str, map: &mut MapShape) {
        let words = self.shape.words() * 8;
        let (entries, value_size) = match name {
            // Two lines apart, because a CPU fetches lines in pairs.
            "CPUS" => {
                (self.cpus, (size_of::<CpuState>() as u64 + words).next_multiple_of(2 * CACHE_LINE))
            }
            "ROWS" => (self.cpus * 2 * (self.slots + 1), row_bytes(self.shape)),
            "SPILL_EVEN" | "SPILL_ODD" => (self.spill_rows, words),
            "IGNORED" => (self.ignore_buckets.max(1), BUCKET_IDS as u64 * 8),
            "COUNTERS" => (self.cpus * self.shape.counters(), 4),
            "WAITING" => (self.waits, map.value_size.into()),
            "TAKEN_EVEN" | "TAKEN_ODD" if self.tracks_contention => {
                (self.waits, map.value_size.into())
            }
            "CGROUP_EVENTS" => (self.queue_bytes, 0),
            "AYA_LOGS" if !log::log_enabled!(log::Level::Debug) => (page(), 0),
            ".data.backlog" => return map.flags |= BPF_F_MMAPABLE,
            _ => return,
        };
        map.entries = u32::try_from(entries).unwrap_or(u32::MAX);
        map.value_size = value_size as u32;
    }
}

/// Whole cache lines, so that no two CPUs write to one.
fn row_bytes(shape: Shape) -> u64 {
    ((1 + shape.words()) * 8).next_multiple_of(CACHE_LINE)
}

fn page() -> u64 {
    rustix::param::page_size() as u64
}
