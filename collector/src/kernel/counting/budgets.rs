//! The CPUs' overhead budgets, as user space sets and reads them.

use std::{mem::offset_of, sync::atomic::Ordering::Relaxed};

use collector_common::{
    Shape,
    budget::{Budget, OverheadTotals},
};

use crate::{
    error::Result,
    host::cpus::CpuSet,
    kernel::bpf::{object::Linked, shared::Shared},
};

const BUDGET_WORDS: usize = size_of::<Budget>() / 8;

#[derive(Debug)]
pub struct Budgets {
    map: Shared,
    cpus: CpuSet,
    /// The length of each array that follows a budget.
    words: usize,
}

impl Budgets {
    /// Sets the limit, also in budgets that an earlier daemon has left.
    pub fn take(object: &mut Linked, shape: Shape, cpus: CpuSet, percent: f64) -> Result<Self> {
        let map = object.take_shared("BUDGETS")?;
        let price = (Budget::WHOLE as f64 * 100.0 / percent).ceil() as u64;
        for cpu in cpus.iter() {
            map.element(cpu.0 as usize)[offset_of!(Budget, price_of_ns) / 8].store(price, Relaxed);
        }
        Ok(Self { map, cpus, words: shape.switches_word() as usize })
    }

    /// Summed over the CPUs.
    pub fn totals(&self) -> OverheadTotals {
        let mut sum = OverheadTotals::default();
        for cpu in self.cpus.iter() {
            let own = self.map.header::<Budget, BUDGET_WORDS>(cpu.0 as usize).totals;
            sum.counted_ns += own.counted_ns;
            sum.sampled_ns += own.sampled_ns;
            sum.over_limit_ns += own.over_limit_ns;
            sum.fixed_ns += own.fixed_ns;
            sum.reading_ns += own.reading_ns;
        }
        sum
    }

    /// For each counter's word, all that the CPUs have counted in slices that were not measured.
    /// It wraps.
    pub fn unmeasured(&self) -> Vec<u64> {
        let first = BUDGET_WORDS + Budget::UNMEASURED as usize * self.words;
        let mut sums = vec![0u64; self.words];
        for cpu in self.cpus.iter() {
            for (sum, word) in sums.iter_mut().zip(&self.map.element(cpu.0 as usize)[first..]) {
                *sum = sum.wrapping_add(word.load(Relaxed));
            }
        }
        sums
    }
}
