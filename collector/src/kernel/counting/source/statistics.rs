//! What the BPF programs cost, and how full their tables are.

use collector_common::budget::OverheadTotals;

use crate::{host::cpus::CpuSet, kernel::counting::tables::Tables};

/// Since this process began to count, unless it is a level.
#[derive(Clone, Copy, Debug, Default)]
pub struct BpfStatistics {
    pub cpus: usize,
    pub map_bytes: u64,
    /// In the last drain, and how many fit whichever CPUs they are on.
    pub rows: usize,
    pub capacity: u64,
    pub lost_events: u64,
    pub failed_reads: u64,
    /// How often a hook has read the counters.
    pub charges: u64,
    /// The switch hook's runs and their nanoseconds, while the kernel's statistics have been on.
    pub hook: Option<(u64, u64)>,
    /// The overhead cap, in percent.
    pub max_overhead: Option<f64>,
    /// Under that cap. Like the next, it goes on from an earlier daemon's pins.
    pub overhead: Option<OverheadTotals>,
    /// If contention is tracked, the waiting time whose cause did not fit the kernel's tables.
    pub folded_ns: Option<u64>,
    /// The part of the CPUs' time that was sampled, between the last two drains.
    pub sampled_share: f64,
}

/// Sums the CPUs' small counters, which wrap.
#[derive(Debug, Default)]
pub(super) struct StatisticsReader {
    pub statistics: BpfStatistics,
    last: (u32, u16),
    /// Where the period of `sampled_share` began.
    share_since: OverheadTotals,
    has_exceeded_limit: bool,
}

impl StatisticsReader {
    pub fn new(map_bytes: u64, capacity: u64) -> Self {
        Self {
            statistics: BpfStatistics { map_bytes, capacity, ..BpfStatistics::default() },
            ..Self::default()
        }
    }

    pub fn begin_at(&mut self, tables: &Tables, cpus: &CpuSet) {
        self.last = cpus.iter().map(|cpu| tables.state(cpu)).fold((0, 0), |sums, state| {
            (state.charges.wrapping_add(sums.0), state.failed_reads.wrapping_add(sums.1))
        });
    }

    /// The totals may be an earlier daemon's, which had another limit.
    pub fn begin_overhead_at(&mut self, totals: OverheadTotals) {
        self.statistics.overhead = Some(totals);
        self.share_since = totals;
    }

    /// Returns true once: when the fixed cost is first seen to have exceeded the limit.
    pub fn update_overhead(&mut self, now: OverheadTotals) -> bool {
        const SHORTEST_PERIOD_NS: u64 = 500_000_000;
        // Two scrapes can come a moment apart, and the share of that moment would say nothing.
        let counted_ns = now.counted_ns - self.share_since.counted_ns;
        if counted_ns >= SHORTEST_PERIOD_NS {
            let sampled_ns = now.sampled_ns - self.share_since.sampled_ns;
            self.statistics.sampled_share = (sampled_ns as f64 / counted_ns as f64).min(1.0);
            self.share_since = now;
        }
        let before = self.statistics.overhead.replace(now).unwrap_or(now);
        now.over_limit_ns > before.over_limit_ns
            && !std::mem::replace(&mut self.has_exceeded_limit, true)
    }

    /// Returns whether a read has failed since the last call.
    pub fn update(&mut self, tables: &Tables, cpus: &CpuSet) -> bool {
        let before = self.last;
        self.begin_at(tables, cpus);
        self.statistics.charges += u64::from(self.last.0.wrapping_sub(before.0));
        self.statistics.failed_reads += u64::from(self.last.1.wrapping_sub(before.1));
        self.last.1 != before.1
    }
}
