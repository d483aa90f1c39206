//! Reading and clearing the CPUs' tables of contention between cgroups.

use std::sync::atomic::Ordering::{Relaxed, Release};

use collector_common::{Owner, waits::PairRow};

use super::Sample;
use crate::{
    error::Result,
    host::cpus::Cpu,
    kernel::bpf::{object::Linked, shared::Shared},
};

const ROW_WORDS: usize = size_of::<PairRow>() / 8;

#[derive(Debug)]
pub struct Pairs {
    rows: Shared,
    histories: Shared,
    slots: u64,
}

impl Pairs {
    /// `None` unless contention is tracked.
    pub fn take(object: &mut Linked, slots: u64) -> Result<Option<Self>> {
        if slots == 0 {
            return Ok(None);
        }
        let rows = object.take_shared("PAIRS")?;
        Ok(Some(Self { rows, histories: object.take_shared("HISTORIES")?, slots }))
    }

    /// Adds the pairs of `epoch`, which the CPU must have left, to `sample`.
    pub fn read(&self, epoch: u32, cpu: Cpu, and_clear: bool, sample: &mut Sample) {
        let first = PairRow::first(self.slots, cpu.0.into(), epoch) as usize;
        for index in first..first + self.slots as usize {
            let waiter = &self.rows.element(index)[0];
            if waiter.load(Relaxed) == Owner::NONE.0 {
                continue;
            }
            let row = self.rows.header::<PairRow, ROW_WORDS>(index);
            sample.contention.push(([row.waiter, row.blocker], row.sums));
            if and_clear {
                waiter.store(Owner::NONE.0, Release);
            }
        }
    }

    /// All the waiting time whose pair of cgroups did not fit this CPU's table.
    pub fn folded_ns(&self, cpu: Cpu) -> u64 {
        self.histories.element(cpu.0 as usize)[0].load(Relaxed)
    }
}
