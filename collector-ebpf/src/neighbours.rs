//! Contention between cgroups: which one took a task's CPU, and which had it while the task waited.
//!
//! A server seldom loses its CPU. It waits after each wake-up, behind whoever runs. So each CPU
//! remembers its last turns, and a wait that ends there is divided among those that it spans.

use aya_ebpf::{
    bindings::BPF_NOEXIST,
    macros::map,
    maps::{HashMap, PerCpuArray},
};
use collector_common::{Contention, Owner};

use crate::maps::{Words, count_lost_wait};

const TURNS: u64 = 16;
/// The fractional bits of a fixed-point ratio.
const FRACTION_BITS: u32 = 10;

#[repr(C)]
#[derive(Clone, Copy)]
struct Turn {
    cgroup: Owner,
    since: u64,
}

#[repr(C)]
struct Turns {
    count: u64,
    ring: [Turn; TURNS as usize],
}

#[map]
static LAST_TURNS: PerCpuArray<Turns> = PerCpuArray::with_max_entries(1, 0);

/// In an even epoch, by the cgroup that was kept from a CPU and the one that had it.
#[map]
static TAKEN_EVEN: HashMap<[Owner; 2], Contention> = HashMap::with_max_entries(1, 0);

#[map]
static TAKEN_ODD: HashMap<[Owner; 2], Contention> = HashMap::with_max_entries(1, 0);

#[inline(always)]
fn turns() -> Option<&'static mut Turns> {
    // SAFETY: only the switch hook uses this CPU's element, and nothing interrupts it.
    LAST_TURNS.get_ptr_mut(0).map(|turns| unsafe { &mut *turns })
}

impl Turns {
    #[inline(always)]
    fn back(&self, steps: u64) -> Turn {
        self.ring[(self.count.wrapping_sub(steps) % TURNS) as usize]
    }
}

#[inline(always)]
pub fn correct_last_turn(cgroup: Owner) {
    if let Some(turns) = turns() {
        turns.ring[(turns.count % TURNS) as usize].cgroup = cgroup;
    }
}

/// From `now`, the CPU is this cgroup's.
#[inline(always)]
pub fn record_turn(cgroup: Owner, now: u64) {
    if let Some(turns) = turns().filter(|turns| turns.back(0).cgroup != cgroup) {
        turns.count = turns.count.wrapping_add(1);
        turns.ring[(turns.count % TURNS) as usize] = Turn { cgroup, since: now };
    }
}

/// A wait that is longer than the turns that are remembered is divided in their proportions.
#[inline(always)]
pub fn record_wait(epoch: u32, waiter: Owner, waited: u64, now: u64) {
    let Some(turns) = turns() else { return };
    let (began, known) =
        (now.saturating_sub(waited), now.saturating_sub(turns.back(TURNS - 1).since));
    let Some(stretch) = (waited.max(known) << FRACTION_BITS).checked_div(known) else { return };
    let mut until = now;
    for steps in 0..TURNS {
        let Turn { cgroup, since } = turns.back(steps);
        if since == 0 || until <= began {
            break;
        }
        let length = until.saturating_sub(since.max(began));
        if cgroup != waiter && cgroup != Owner::IDLE {
            add(epoch, &[waiter, cgroup], 0, length.wrapping_mul(stretch) >> FRACTION_BITS);
        }
        until = since;
    }
}

#[inline(always)]
pub fn count_contention(epoch: u32, preempted: Owner, preemptor: Owner) {
    add(epoch, &[preempted, preemptor], 1, 0);
}

#[inline(never)]
fn add(epoch: u32, pair: &[Owner; 2], times: u64, waited_ns: u64) {
    let map = if epoch & 1 == 0 { &TAKEN_EVEN } else { &TAKEN_ODD };
    let mut sums = map.get_ptr_mut(pair);
    if sums.is_none() {
        let _ = map.insert(pair, Contention::default(), BPF_NOEXIST.into());
        sums = map.get_ptr_mut(pair);
    }
    match sums.map(Words::at) {
        Some(sums) => {
            sums.add_shared(0, times);
            sums.add_shared(1, waited_ns);
        }
        None => count_lost_wait(),
    }
}
