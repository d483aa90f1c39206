//! Reading the CPUs' tables of samples.
//!
//! They are shared memory, not hash maps, because the kernel skips a sampling program on a CPU
//! that is in a map's system call.

use std::{mem::offset_of, rc::Rc, sync::atomic::Ordering};

use collector_common::profile::{self as layout, CpuState, RegisterLayout, SLACK, Table};
use perf_event_open_sys::bindings::PERF_CONTEXT_MAX;
use rustc_hash::FxHashMap;

use crate::{error::Result, host::cpus::Cpu, kernel::bpf::shared::Shared};

pub struct Stack {
    pub task: layout::Stack,
    /// In both stacks, the innermost frame is first.
    pub kernel: Vec<u64>,
    pub user: Vec<u64>,
    pub copy: Option<StackCopy>,
}

/// A task's user registers, and the top of its stack. It can hold secrets, so it is neither
/// printed nor stored.
pub struct StackCopy {
    /// As in the kernel's `struct pt_regs`.
    pub registers: [u64; RegisterLayout::MAX_WORDS as usize],
    /// From [`layout::copy_start`] on.
    pub memory: Vec<u64>,
}

pub struct Sum {
    pub stack: Rc<Stack>,
    pub counts: layout::Sum,
}

/// Time that threads have spent off the CPU with one stack, and in one state.
#[derive(Clone, Copy, Debug)]
pub struct Waits {
    /// The stack's hash. The stack itself came with the [`Sum`] of the switches that began them.
    pub stack: u64,
    /// One of [`layout::wait_state`].
    pub state: u64,
    pub count: u64,
    pub nanoseconds: u64,
}

#[derive(Default)]
pub struct Drained {
    pub sums: Vec<Sum>,
    pub waits: Vec<Waits>,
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
        drained: &mut Drained,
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
        parse(&words, drained);
        Ok(())
    }
}

fn parse(words: &[u64], drained: &mut Drained) -> Option<()> {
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
            let copy = take(&mut rest, task.copy_words.into())?.split_first_chunk();
            let copy =
                copy.map(|(&registers, memory)| StackCopy { registers, memory: memory.into() });
            stacks.insert(place, Rc::new(Stack { task, kernel, user, copy }));
        } else {
            let counts: layout::Sum = bytemuck::cast_slice(take(&mut rest, layout::Sum::WORDS)?)[0];
            match counts.stack.checked_sub(layout::Sum::WAITS) {
                Some(state) => drained.waits.push(Waits {
                    stack: counts.page,
                    state,
                    count: counts.samples,
                    nanoseconds: counts.weight,
                }),
                None => {
                    drained.sums.push(Sum { stack: Rc::clone(stacks.get(&counts.stack)?), counts })
                }
            }
        }
    }
}
