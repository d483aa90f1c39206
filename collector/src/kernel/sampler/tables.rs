//! Reading the CPUs' tables of samples.
//!
//! They are shared memory, not hash maps, because the kernel skips a sampling program on a CPU
//! that is in a map's system call.

use std::{mem::offset_of, rc::Rc, sync::atomic::Ordering};

use collector_common::profile::{self as layout, CpuState, SLACK, Table};
use perf_event_open_sys::bindings::PERF_CONTEXT_MAX;
use rustc_hash::FxHashMap;

use crate::{error::Result, host::cpus::Cpu, kernel::bpf::shared::Shared};

#[derive(Debug)]
pub struct Stack {
    pub task: layout::Stack,
    /// In both stacks, the innermost frame is first.
    pub kernel: Vec<u64>,
    pub user: Vec<u64>,
}

#[derive(Debug)]
pub struct Sum {
    pub stack: Rc<Stack>,
    pub counts: layout::Sum,
}

/// The size of a table with a capacity of this many words.
pub(super) fn bytes(capacity: u64) -> u32 {
    size_of::<Table>() as u32 + 8 * (capacity + SLACK) as u32
}

pub(super) struct Tables {
    cpus: Shared,
    tables: Shared,
}

impl Tables {
    pub fn new(cpus: Shared, tables: Shared) -> Self {
        Self { cpus, tables }
    }

    pub fn state(&self, cpu: Cpu) -> CpuState {
        self.cpus.header::<_, { size_of::<CpuState>() / 8 }>(cpu.0 as usize)
    }

    fn set(&self, cpu: Cpu, offset: usize, value: u64) {
        self.cpus.element(cpu.0 as usize)[offset / 8].store(value, Ordering::SeqCst);
    }

    pub fn set_sampling(&self, cpu: Cpu, sampling: bool) {
        self.set(cpu, offset_of!(CpuState, sampling), sampling.into());
    }

    /// `interrupt` must make that CPU run a barrier, since a BPF program has none of its own.
    pub fn drain(
        &self,
        cpu: Cpu,
        interrupt: impl Fn() -> Result<()>,
        sums: &mut Vec<Sum>,
    ) -> Result<()> {
        let half = self.state(cpu).half;
        let table = self.tables.element(2 * cpu.0 as usize + half as usize);
        let used = &table[offset_of!(Table, used) / 8];
        if used.load(Ordering::Acquire) == 0 {
            return Ok(());
        }
        self.set(cpu, offset_of!(CpuState, half), half ^ 1);
        // From here on a sample has either shown itself as busy, or will see the other half.
        interrupt()?;
        while self.state(cpu).busy != 0 {
            std::thread::yield_now();
        }
        // Only x86 shows a CPU's writes in the order that it made them.
        if !cfg!(target_arch = "x86_64") {
            interrupt()?;
        }
        let records = table[size_of::<Table>() / 8..].iter();
        let records = records.take(used.load(Ordering::Acquire) as usize);
        let words: Vec<_> = records.map(|word| word.load(Ordering::Relaxed)).collect();
        used.store(0, Ordering::SeqCst);
        parse(&words, sums);
        Ok(())
    }
}

fn parse(words: &[u64], sums: &mut Vec<Sum>) -> Option<()> {
    fn take<'a>(words: &mut &'a [u64], count: u64) -> Option<&'a [u64]> {
        words.split_off(..count as usize)
    }
    let mut rest = words;
    let mut stacks = FxHashMap::default();
    loop {
        let place = (words.len() - rest.len()) as u64;
        if rest.first()? & 1 == 0 {
            let task: layout::Stack =
                bytemuck::cast_slice(take(&mut rest, layout::Stack::WORDS)?)[0];
            // The hash ends at a zero, so what follows one may be another sample's.
            let mut frames = |count: u32| -> Option<Vec<_>> {
                let frames = take(&mut rest, count.into())?.iter().copied();
                // A precise event's stack contains the kernel's PERF_CONTEXT_* markers.
                Some(
                    frames
                        .take_while(|&frame| frame != 0)
                        .filter(|&frame| frame < PERF_CONTEXT_MAX)
                        .collect(),
                )
            };
            let kernel = frames(task.kernel_frames)?;
            let user = frames(task.user_frames)?;
            stacks.insert(place, Rc::new(Stack { task, kernel, user }));
        } else {
            let counts: layout::Sum = bytemuck::cast_slice(take(&mut rest, layout::Sum::WORDS)?)[0];
            sums.push(Sum { stack: Rc::clone(stacks.get(&counts.stack)?), counts });
        }
    }
}
