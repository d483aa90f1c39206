//! What the BPF programs cost, and how full their tables are.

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
}

/// Sums the CPUs' small counters, which wrap.
#[derive(Debug, Default)]
pub(super) struct StatisticsReader {
    pub statistics: BpfStatistics,
    last: (u32, u16),
}

impl StatisticsReader {
    pub fn new(map_bytes: u64, capacity: u64) -> Self {
        Self {
            statistics: BpfStatistics { map_bytes, capacity, ..BpfStatistics::default() },
            last: (0, 0),
        }
    }

    pub fn begin_at(&mut self, tables: &Tables, cpus: &CpuSet) {
        self.last = cpus.iter().map(|cpu| tables.state(cpu)).fold((0, 0), |sums, state| {
            (state.charges.wrapping_add(sums.0), state.failed_reads.wrapping_add(sums.1))
        });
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
