//! What the kernel side costs, and how full it is.

use std::time::{Duration, Instant};

use collector_common::Order;

use super::{Source, Tables};
use crate::{
    host::cpus::{Cpu, CpuSet},
    kernel::bpf::fact,
};

/// Since this process began to count, unless it is a level.
#[derive(Clone, Copy, Debug, Default)]
pub struct Vitals {
    pub cpus: usize,
    pub map_bytes: u64,
    /// In the last drain, and how many there is room for whichever CPUs they are on.
    pub rows: usize,
    pub capacity: u64,
    pub lost_notes: u64,
    pub failed_reads: u64,
    /// How often a hook has read the counters.
    pub charges: u64,
    /// The switch hook's runs and their nanoseconds, while the kernel's statistics have been on.
    pub hook: Option<(u64, u64)>,
}

/// Sums the CPUs' small counters, which wrap.
#[derive(Debug, Default)]
pub(super) struct Gauge {
    pub vitals: Vitals,
    last: (u32, u16),
}

impl Gauge {
    pub fn new(map_bytes: u64, capacity: u64) -> Self {
        Self { vitals: Vitals { map_bytes, capacity, ..Vitals::default() }, last: (0, 0) }
    }

    pub fn begin_at(&mut self, tables: &Tables, cpus: &CpuSet) {
        self.last = cpus.iter().map(|cpu| tables.state(cpu)).fold((0, 0), |sums, state| {
            (state.charges.wrapping_add(sums.0), state.failed_reads.wrapping_add(sums.1))
        });
    }

    /// Returns whether a read has failed since the last look.
    pub fn look(&mut self, tables: &Tables, cpus: &CpuSet) -> bool {
        let before = self.last;
        self.begin_at(tables, cpus);
        self.vitals.charges += u64::from(self.last.0.wrapping_sub(before.0));
        self.vitals.failed_reads += u64::from(self.last.1.wrapping_sub(before.1));
        self.last.1 != before.1
    }
}

impl Source {
    pub fn vitals(&self) -> Vitals {
        let [runs, ns] = ["run_cnt", "run_time_ns"].map(|key| fact(&self.programs.switch, key));
        Vitals {
            cpus: self.scope.cpus.and(&CpuSet::online().unwrap_or_default()).len(),
            lost_notes: self.notes.lost_ever(),
            hook: runs.filter(|&runs| runs > 0).zip(ns),
            ..self.gauge.vitals
        }
    }

    /// How much longer an order that charges takes than one that does nothing: the median of a few.
    pub fn time_a_charge(&self) -> Duration {
        let here = Cpu(rustix::thread::sched_getcpu() as u32);
        let mut cpus = self.counters.keys().copied();
        let Some(cpu) = cpus.clone().find(|&cpu| cpu == here).or(cpus.next()) else {
            return Duration::ZERO;
        };
        let time = |order| {
            let began = Instant::now();
            let _ = self.order(cpu, order);
            began.elapsed()
        };
        let mut differences =
            [(); 31].map(|()| time(Order::Settle).saturating_sub(time(Order::Nothing)));
        differences.sort_unstable();
        differences[differences.len() / 2]
    }
}
