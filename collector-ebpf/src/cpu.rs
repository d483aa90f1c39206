//! One CPU's state, and the charge that moves its counts into its owner's row.

use core::{hint::cold_path, ops::Range};

use aya_ebpf::helpers::bpf_get_smp_processor_id;
use collector_common::{CpuState, Owner, Shape};
use collector_ebpf::monotonic_ns;

use crate::{
    maps::{CPUS, Words, read_count, read_timed},
    owner::Running,
    settings::{setting, shape},
    table,
};

/// The counter is not open on this CPU, which is of another core type.
const ENOENT: i64 = -2;

pub struct Cpu {
    pub state: &'static mut CpuState,
    /// The last reading of each word.
    pub last: Words,
    pub number: u64,
}

impl Cpu {
    /// The CPU that this program runs on.
    #[inline(always)]
    pub fn this() -> Option<Self> {
        // SAFETY: the helper has no arguments.
        let number = unsafe { bpf_get_smp_processor_id() };
        let state = CPUS.get_ptr_mut(number)?;
        let last = Words::after(state);
        // SAFETY: one program at a time uses a CPU's state: see the crate's documentation.
        let state = unsafe { &mut *state };
        Some(Self { state, last, number: number.into() })
    }

    /// This CPU, if it is being counted.
    #[inline(always)]
    pub fn counting() -> Option<Self> {
        Self::this().filter(|cpu| cpu.state.counting != 0)
    }

    /// Makes the owner that of `running`. The previous owner must have been charged already.
    #[inline(always)]
    pub fn follow(&mut self, running: Running) {
        self.state.process = running.process;
        self.state.cgroup = running.cgroup;
        self.state.owner = running.owner();
    }

    /// The kernel's own counter ticks after the tracepoint, and so would give a switch to the task
    /// that arrives. It belongs to the one that leaves.
    #[inline(always)]
    pub fn count_switch(&mut self) {
        if setting!(shape.switches) != 0 {
            self.state.switches += 1;
        }
    }

    /// As for the kernel's `cgroup-switches`, the idle task is in the root cgroup.
    #[inline(always)]
    pub fn count_cgroup_switch(&mut self, next: Owner) {
        if setting!(shape.crossings) != 0 {
            let within_root = |cgroup| cgroup == Owner::IDLE || cgroup == Owner::ROOT;
            if next != self.state.cgroup && !(within_root(self.state.cgroup) && within_root(next)) {
                self.state.crossings += 1;
            }
        }
    }

    /// Adds to one of the owner's words of lost time, at its next charge. Such a word has no
    /// last reading, so the amount is kept in that slot until then.
    #[inline(always)]
    pub fn add_pending(&mut self, which: u64, amount: u64) {
        self.last.add(shape().wait_word(which), amount);
    }

    #[inline(always)]
    pub fn counters_ended(&self) -> bool {
        let shape = shape();
        read_count(self.number * shape.counters() + shape.canary()).is_err()
    }

    /// Adds everything counted since the last charge to the owner's row. Not for use under the
    /// overhead cap.
    #[inline(always)]
    pub fn charge_exactly(&mut self) {
        let Some(row) = table::row(self.state, self.number) else { return };
        let began = self.last.get(Shape::TIME);
        if setting!(shape.clock_is_counter) == 0 {
            row.add(Shape::TIME, self.advance(Shape::TIME, monotonic_ns()));
        }
        self.read_counters(began, |word, delta| row.add(word, delta));
        self.add_computed(row);
    }

    /// Gives `add` each counter's word, and how much it has risen. The current slice `began` then.
    #[inline(always)]
    pub fn read_counters(&mut self, began: u64, add: impl Fn(u64, u64)) {
        let shape = shape();
        let first = self.number * shape.counters();
        self.state.charges = self.state.charges.wrapping_add(1);
        if shape.clock_is_counter != 0
            && let Some(value) = self.checked(read_timed(first))
        {
            add(Shape::TIME, self.advance(Shape::TIME, value.enabled));
            add(Shape::plain_word(0), self.advance(Shape::plain_word(0), value.counter));
        }
        for index in shape.clock_is_counter..shape.plain {
            let word = Shape::plain_word(index);
            if let Some(count) = self.checked(read_count(first + index)) {
                add(word, self.advance(word, count));
            }
        }
        for index in 0..shape.timed {
            let word = shape.timed_word(index);
            let reading = read_timed(first + shape.plain + index);
            if let Some(value) = self.checked(reading) {
                add(word, self.advance(word, value.counter));
                add(word + 1, self.advance(word + 1, value.enabled));
                add(word + 2, self.advance(word + 2, value.running));
            } else if !matches!(reading, Err(ENOENT)) {
                // A pinned group that has lost the PMU fails to read: it is enabled, not running.
                add(word + 1, self.last.get(Shape::TIME).wrapping_sub(began));
            }
        }
    }

    /// Adds the events that the hook counts itself.
    #[inline(always)]
    pub fn add_computed(&mut self, row: Words) {
        let shape = shape();
        if shape.switches != 0 {
            row.add(shape.switches_word(), core::mem::take(&mut self.state.switches).into());
        }
        if shape.crossings != 0 {
            row.add(shape.crossings_word(), core::mem::take(&mut self.state.crossings).into());
        }
        if shape.waits != 0 {
            self.add_all_pending(row, 0..Shape::WAITS);
        }
        if shape.waits == Shape::WAITS_AND_STALLS {
            let stalls = Shape::WAITS..Shape::WAITS_AND_STALLS;
            let pending = |which| self.last.get(shape.wait_word(which));
            if stalls.clone().fold(0, |any, which| any | pending(which)) != 0 {
                cold_path();
                self.add_all_pending(row, stalls);
            }
        }
    }

    #[inline(always)]
    fn add_all_pending(&mut self, row: Words, events: Range<u64>) {
        for word in events.map(|which| shape().wait_word(which)) {
            row.add(word, self.last.get(word));
            self.last.set(word, 0);
        }
    }

    /// Notes a reading, and returns how far it is above the last.
    #[inline(always)]
    fn advance(&self, word: u64, now: u64) -> u64 {
        let delta = now.wrapping_sub(self.last.get(word));
        self.last.set(word, now);
        delta
    }

    #[inline(always)]
    fn checked<T>(&mut self, reading: Result<T, i64>) -> Option<T> {
        let errno = match reading {
            Ok(value) => return Some(value),
            Err(errno) => errno,
        };
        cold_path();
        if errno != ENOENT {
            self.state.failed_reads = self.state.failed_reads.wrapping_add(1);
        }
        None
    }
}
