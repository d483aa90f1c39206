//! Reading and clearing the CPUs' states and tables from user space.

use std::{
    io,
    mem::offset_of,
    sync::atomic::{
        AtomicU64,
        Ordering::{Relaxed, Release},
    },
};

use collector_common::{CpuState, Owner, Settings, Shape};

use super::{Sample, Sizes, pairs::Pairs};
use crate::{
    error::Result,
    host::cpus::Cpu,
    kernel::bpf::{Map, object::Linked, shared::Shared},
};

const STATE_WORDS: usize = size_of::<CpuState>() / 8;

#[derive(Debug)]
pub struct Tables {
    states: Shared,
    rows: Shared,
    spills: [Map; 2],
    pub pairs: Option<Pairs>,
    slots: u64,
    words: usize,
}

impl Tables {
    pub fn take(object: &mut Linked, sizes: &Sizes, shape: Shape) -> Result<Self> {
        Ok(Self {
            states: object.take_shared("CPUS")?,
            rows: object.take_shared("ROWS")?,
            spills: [object.take_map("SPILL_EVEN")?, object.take_map("SPILL_ODD")?],
            pairs: Pairs::take(object, sizes.pair_slots)?,
            slots: sizes.slots,
            words: shape.words() as usize,
        })
    }

    pub fn state(&self, cpu: Cpu) -> CpuState {
        self.states.header::<_, STATE_WORDS>(cpu.0 as usize)
    }

    /// Stops the hook on an offline CPU, where the flush program cannot run.
    pub fn stop_counting(&self, cpu: Cpu) {
        self.states.element(cpu.0 as usize)[offset_of!(CpuState, counting) / 8].store(0, Relaxed);
    }

    /// Zeroes the last readings, to match newly opened counters. The CPU must not be counting.
    pub fn forget_readings(&self, cpu: Cpu) {
        for word in &self.states.element(cpu.0 as usize)[STATE_WORDS..] {
            word.store(0, Relaxed);
        }
    }

    /// Adds the rows of `epoch`, which every CPU must have left, to `sample`.
    pub fn read(
        &self,
        epoch: u32,
        cpus: &[Cpu],
        and_clear: bool,
        sample: &mut Sample,
    ) -> io::Result<()> {
        if let Some(pairs) = &self.pairs {
            for &cpu in cpus {
                pairs.read(epoch, cpu, and_clear, sample);
            }
        }
        // The spill map first: once a reserve row is cleared, nothing says that it has rows.
        let reserve = |&cpu: &Cpu| self.half(epoch, cpu).next_back();
        if cpus.iter().filter_map(reserve).any(|row| row[0].load(Relaxed) != Owner::NONE.0) {
            self.spills[epoch as usize & 1].read_all(and_clear, |key, words| {
                sample.push(Owner(key[0]), Cpu(key[1] as u32), words.iter().copied())
            })?;
        }
        for &cpu in cpus {
            for row in self.half(epoch, cpu) {
                let owner = Owner(row[0].load(Relaxed));
                if owner != Owner::NONE {
                    let row = &row[..=self.words];
                    sample.push(owner, cpu, row[1..].iter().map(|word| word.load(Relaxed)));
                    if and_clear {
                        // The owner is cleared last, so that a daemon that is killed leaves no
                        // counts in a free row.
                        for word in row.iter().rev() {
                            word.store(0, Release);
                        }
                    }
                }
            }
        }
        Ok(())
    }

    /// A CPU's rows in an epoch, and then its reserve.
    fn half(&self, epoch: u32, cpu: Cpu) -> impl DoubleEndedIterator<Item = &[AtomicU64]> {
        let first = Settings::first_row(self.slots, cpu.0.into(), epoch) as usize;
        (first..=first + self.slots as usize).map(|index| self.rows.element(index))
    }
}
