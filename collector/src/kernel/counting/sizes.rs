//! How large the maps are. `docs/limits.md` gives the same as a formula.

use aya_obj::generated::BPF_F_MMAPABLE;
use collector_common::{
    BUCKET_IDS, CpuState, Shape,
    budget::{Budget, Pace},
    waits::PairRow,
};

use super::Scope;
use crate::kernel::bpf::{MapShape, Offsets};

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
/// For each of `--max-cgroups`, the tasks that may wait for a CPU at one moment, on a kernel where
/// a shared map follows them.
const WAITS: u64 = 2;
/// As many tasks as `--max-cgroups` may be blocked on I/O or memory at one moment, or this many.
const MIN_STALLED: u64 = 4096;
/// The pairs of cgroups that one CPU keeps between two drains, as far as `TABLE_BUDGET` allows.
const MIN_PAIRS: u64 = 256;
const MAX_PAIRS: u64 = 8192;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sizes {
    shape: Shape,
    /// One more than the highest possible CPU number.
    pub cpus: u64,
    pub slots: u64,
    pub spill_rows: u64,
    pub ignore_buckets: u64,
    pub queue_bytes: u64,
    waiting_tasks: u64,
    stalled_tasks: u64,
    /// 0 unless contention is tracked.
    pub pair_slots: u64,
}

impl Sizes {
    /// For the hooks that only report cgroup events.
    pub fn without_counters(max_cgroups: u32, offsets: &Offsets) -> Self {
        Self::new(Shape::default(), 1, &Scope { max_cgroups, ..Scope::default() }, offsets)
    }

    pub fn new(shape: Shape, cpus: u64, scope: &Scope, offsets: &Offsets) -> Self {
        let max_cgroups = u64::from(scope.max_cgroups);
        let ignores = scope.ignores && matches!(offsets, Offsets::WithBtf { .. });
        let hooks_wakeups = matches!(offsets, Offsets::WithBtf { waits: Some(waits), .. } if waits.hooks_wakeups != 0);
        let has_stalls = shape.waits == Shape::WAITS_AND_STALLS;
        let affordable = TABLE_BUDGET / (2 * cpus * row_bytes(shape));
        let pairs = TABLE_BUDGET / (2 * cpus * size_of::<PairRow>() as u64);
        let pairs = pairs.min(max_cgroups).clamp(MIN_PAIRS, MAX_PAIRS);
        Self {
            shape,
            cpus,
            slots: 1 << affordable.min(max_cgroups).clamp(MIN_SLOTS, MAX_SLOTS).ilog2(),
            // 50% extra, for cgroups that come and go within one drain.
            spill_rows: (max_cgroups + max_cgroups / 2)
                * if scope.per_cpu { cpus.min(SPILL_CPUS) } else { 1 },
            ignore_buckets: if ignores { max_cgroups.div_ceil(2).next_power_of_two() } else { 0 },
            waiting_tasks: if hooks_wakeups { WAITS * max_cgroups } else { 1 },
            stalled_tasks: if has_stalls { max_cgroups.max(MIN_STALLED) } else { 1 },
            pair_slots: if scope.tracks_contention { 1 << pairs.ilog2() } else { 0 },
            queue_bytes: (max_cgroups * EVENT_BYTES).next_power_of_two().max(MIN_QUEUE).max(page()),
        }
    }

    /// Sets the size of one of the BPF object's maps.
    pub(super) fn apply(&self, name: &str, map: &mut MapShape) {
        let words = self.shape.words() * 8;
        let declared = u64::from(map.value_size);
        let (entries, value_size) = match name {
            // Two lines apart, because a CPU fetches lines in pairs.
            "CPUS" => {
                (self.cpus, (size_of::<CpuState>() as u64 + words).next_multiple_of(2 * CACHE_LINE))
            }
            "ROWS" => (self.cpus * 2 * (self.slots + 1), row_bytes(self.shape)),
            "SPILL_EVEN" | "SPILL_ODD" => (self.spill_rows, words),
            "IGNORED" => (self.ignore_buckets.max(1), BUCKET_IDS as u64 * 8),
            "COUNTERS" => (self.cpus * self.shape.counters(), 4),
            "WAITING" => (self.waiting_tasks, declared),
            "STALLED" => (self.stalled_tasks, declared),
            "MARKS" if self.shape.waits == Shape::WAITS_AND_STALLS => (self.cpus, declared),
            "HISTORIES" if self.shape.waits != 0 => (self.cpus, declared),
            "PAIRS" => ((self.cpus * 2 * self.pair_slots).max(1), declared),
            "BUDGETS" if self.shape.samples != 0 => {
                let arrays = Budget::ARRAYS * self.shape.switches_word() * 8;
                (self.cpus, (size_of::<Budget>() as u64 + arrays).next_multiple_of(2 * CACHE_LINE))
            }
            "PACES" if self.shape.samples != 0 => (self.cpus * Pace::PER_CPU, declared),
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
