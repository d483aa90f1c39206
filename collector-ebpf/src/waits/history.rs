//! What a CPU remembers of its recent past, to explain a wait that ends there.

use aya_ebpf::{bindings::BPF_F_MMAPABLE, macros::map, maps::Array};
use collector_common::Owner;

pub const TURNS: u64 = 16;
const THROTTLES: u64 = 128;

/// A time in which a task was runnable on one CPU, and not running.
#[derive(Clone, Copy, Default)]
pub struct Stretch {
    pub length: u64,
    /// The part of that in which a quota held it back.
    pub throttled: u64,
}

#[derive(Default)]
pub struct Wait {
    /// On this CPU's run queue.
    pub here: Stretch,
    /// Before it came to this run queue.
    pub earlier: Stretch,
    /// Where that was. It is no `Option`, because the compiler may then read its undefined part,
    /// which older verifiers refuse.
    pub earlier_cpu: u64,
    pub is_earlier_cpu_known: bool,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Turn {
    pub cgroup: Owner,
    pub since: u64,
}

/// What has been seen of one queue's throttling.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct Throttle {
    pub queue: u64,
    /// The queue's `throttled_time` and `throttled_since`, when it was last seen.
    pub total: u64,
    pub since: u64,
    /// Of the last throttle that has ended.
    pub length: u64,
    pub ended: u64,
}

#[repr(C, align(128))]
pub struct History {
    /// The waits whose pair has lost its place in the table. User space reads this first word.
    pub folded_ns: u64,
    /// When the hook first saw a task arrive here.
    pub started: u64,
    turn_count: u64,
    turns: [Turn; TURNS as usize],
    throttles: [Throttle; THROTTLES as usize],
}

/// By CPU.
#[map]
static HISTORIES: Array<History> = Array::with_max_entries(1, BPF_F_MMAPABLE);

impl History {
    #[inline(always)]
    pub fn of(cpu: u64) -> Option<&'static mut Self> {
        // SAFETY: only a CPU's own switch hook writes its element, and nothing interrupts that.
        // Another CPU may read the turns, and is content with any numbers.
        HISTORIES.get_ptr_mut(cpu as u32).map(|history| unsafe { &mut *history })
    }

    #[inline(always)]
    pub fn turn(&self, steps_back: u64) -> Turn {
        self.turns[(self.turn_count.wrapping_sub(steps_back) % TURNS) as usize]
    }

    #[inline(always)]
    pub fn correct_last_turn(&mut self, cgroup: Owner) {
        self.turns[(self.turn_count % TURNS) as usize].cgroup = cgroup;
    }

    /// From `now`, the CPU is this cgroup's.
    #[inline(always)]
    pub fn record_turn(&mut self, cgroup: Owner, now: u64) {
        let last = self.turn(0);
        if last.cgroup != cgroup || last.since == 0 {
            self.turn_count = self.turn_count.wrapping_add(1);
            self.turns[(self.turn_count % TURNS) as usize] = Turn { cgroup, since: now };
        }
    }

    /// The entry may be another queue's.
    #[inline(always)]
    pub fn throttle(&mut self, queue: u64) -> &mut Throttle {
        &mut self.throttles[(Owner(queue).scatter() % THROTTLES) as usize]
    }
}
