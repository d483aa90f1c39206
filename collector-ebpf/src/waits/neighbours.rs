//! Contention between cgroups: which one took a task's CPU, and which had it while the task waited.
//!
//! A server seldom loses its CPU. It waits after each wake-up, behind whoever runs. So a wait is
//! divided among the turns on the CPU that it spans. A turn of the idle task is the time that the CPU
//! took to wake, which is no cgroup's fault.
//!
//! Each CPU has a table of pairs, which keeps the largest. The waits themselves are in the rows, so
//! user space finds what the table has let go by subtraction.

use core::hint::cold_path;

use aya_ebpf::{bindings::BPF_F_MMAPABLE, macros::map, maps::Array};
use collector_common::{Contention, Owner, waits::PairRow};

use super::history::{History, Stretch, TURNS, Turn, Wait};
use crate::settings::setting;

/// The entries in which a pair may lie.
const WAYS: u64 = 4;
/// The fractional bits of a fixed-point ratio.
const FRACTION_BITS: u32 = 10;
/// When pairs are compared, a preemption counts as a wait of this length.
const PREEMPTION_NS: u64 = 1024;

/// By CPU, half and slot.
#[map]
static PAIRS: Array<PairRow> = Array::with_max_entries(1, BPF_F_MMAPABLE);

/// This CPU's table in this epoch.
pub struct Pairs<'a> {
    first: u64,
    history: &'a mut History,
}

impl<'a> Pairs<'a> {
    #[inline(always)]
    pub fn of(cpu: u64, epoch: u32, history: &'a mut History) -> Self {
        Self { first: PairRow::first(setting!(pair_slots), cpu, epoch), history }
    }

    #[inline(always)]
    pub fn count_preemption(&mut self, preempted: Owner, preemptor: Owner) {
        self.add(preempted, preemptor, 1, 0);
    }

    /// Calls are expensive under the kernel's speculation mitigations, so the usual case makes none.
    #[inline(always)]
    fn add(&mut self, waiter: Owner, blocker: Owner, times: u64, waited_ns: u64) {
        match self.row(waiter, blocker, 0) {
            Some(row) if row.waiter == waiter && row.blocker == blocker => {
                row.sums.times += times;
                row.sums.waited_ns += waited_ns;
            }
            _ => {
                cold_path();
                find_and_add(self, waiter, blocker, times, waited_ns);
            }
        }
    }

    #[inline(always)]
    fn row(&self, waiter: Owner, blocker: Owner, way: u64) -> Option<&'static mut PairRow> {
        let home = Owner(waiter.0.rotate_left(20) ^ blocker.0).scatter();
        let index = self.first + ((home + way) & (setting!(pair_slots) - 1));
        // SAFETY: a map value, in the half that only this CPU uses until it is flushed.
        PAIRS.get_ptr_mut(index as u32).map(|row| unsafe { &mut *row })
    }

    #[inline(always)]
    pub fn divide_wait(&mut self, waiter: Owner, wait: &Wait, now: u64) {
        // A throttle comes first, and the wait behind others when it is over.
        let behind_others = |stretch: Stretch| stretch.length - stretch.throttled;
        let here = behind_others(wait.here);
        let last = self.history.turn(0);
        if here > now.wrapping_sub(last.since) {
            divide(self, self.history, waiter, here, now);
        } else if here != 0 && last.since != 0 {
            self.add(waiter, last.cgroup, 0, here);
        }
        if wait.is_earlier_cpu_known
            && let Some(there) = History::of(wait.earlier_cpu)
        {
            cold_path();
            divide(self, there, waiter, behind_others(wait.earlier), now - wait.here.length);
        }
    }
}

/// A wait that is longer than the turns that are remembered is divided in their proportions.
#[inline(never)]
fn divide(pairs: &mut Pairs, on: *const History, waiter: Owner, waited: u64, end: u64) {
    // SAFETY: it is an element of a map, and `find_and_add` does not write the turns.
    let turn = |steps_back| unsafe { (*on).turn(steps_back) };
    let began = end.saturating_sub(waited);
    let known = end.saturating_sub(turn(TURNS - 1).since);
    let mut stretch = 1 << FRACTION_BITS;
    if waited > known {
        stretch = (waited << FRACTION_BITS).checked_div(known).unwrap_or(0);
    }
    let mut until = end;
    for steps_back in 0..TURNS {
        let Turn { cgroup, since } = turn(steps_back);
        if since == 0 || until <= began {
            break;
        }
        let length = until.saturating_sub(since.max(began));
        if length != 0 {
            find_and_add(pairs, waiter, cgroup, 0, length.wrapping_mul(stretch) >> FRACTION_BITS);
        }
        until = until.min(since);
    }
}

#[inline(never)]
fn find_and_add(pairs: &mut Pairs, waiter: Owner, blocker: Owner, times: u64, waited_ns: u64) {
    let mut smallest = (u64::MAX, 0);
    for way in 0..WAYS {
        let Some(row) = pairs.row(waiter, blocker, way) else { return };
        if row.waiter == Owner::NONE {
            *row = PairRow { waiter, blocker, sums: Contention { times, waited_ns } };
            return;
        }
        if row.waiter == waiter && row.blocker == blocker {
            row.sums.times += times;
            row.sums.waited_ns += waited_ns;
            return;
        }
        let size = row.sums.waited_ns + row.sums.times * PREEMPTION_NS;
        if size < smallest.0 {
            smallest = (size, way);
        }
    }
    if let Some(row) = pairs.row(waiter, blocker, smallest.1) {
        pairs.history.folded_ns += row.sums.waited_ns;
        *row = PairRow { waiter, blocker, sums: Contention { times, waited_ns } };
    }
}
