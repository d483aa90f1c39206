//! Following each wait from its start, with hooks at every wake-up and a map that all CPUs share.
//!
//! Before Linux 6.5, a queue's throttled time also runs while the queue is empty. Only its value at
//! the start of a wait then tells how much of the wait it covers.

use aya_ebpf::{
    macros::{map, raw_tracepoint},
    maps::HashMap,
    programs::RawTracePointContext,
};
use collector_ebpf::monotonic_ns;

use super::{history::Wait, queue::Queue};
use crate::{
    maps::count_lost_wait,
    owner::{Address, Direct, Probed, Read},
    settings::setting,
};

#[repr(C)]
struct Start {
    /// The task's total of waits, where the scheduler keeps one. Otherwise the monotonic clock.
    mark: u64,
    queue: Queue,
    /// What the queue's throttled time was then.
    throttled: u64,
}

/// By the address of each task that is runnable and not running.
#[map]
static WAITING: HashMap<u64, Start> = HashMap::with_max_entries(1, 0);

/// For `sched_wakeup` and `sched_wakeup_new`.
#[raw_tracepoint(tracepoint = "sched_wakeup")]
fn woken(ctx: RawTracePointContext) -> u32 {
    begin_waiting(ctx.arg(0), monotonic_ns());
    0
}

#[inline(always)]
fn begin_waiting(task: Address, now: u64) {
    let run_delay = setting!(waits.delays.run_delay);
    let mark = if run_delay == 0 { now } else { Probed::field(task, run_delay) };
    let queue = Queue::of(task);
    if WAITING.insert(task as u64, Start { mark, queue, throttled: queue.throttled() }, 0).is_err()
    {
        count_lost_wait();
    }
}

#[inline(always)]
pub fn depart(task: Address, is_runnable: bool, now: u64) {
    if is_runnable {
        begin_waiting(task, now);
    } else {
        // A task that is woken before it has left its CPU has an entry, and may be ending now.
        let _ = WAITING.remove(task as u64);
    }
}

#[inline(always)]
pub fn arrive(task: Address, now: u64, wait: &mut Wait) {
    let run_delay = setting!(waits.delays.run_delay);
    let mut mark = now;
    if run_delay != 0 {
        mark = Direct::field(task, run_delay);
        let queued_at: u64 = Direct::field(task, setting!(waits.delays.last_queued));
        if queued_at != 0 {
            mark += Queue::clock_of(task).saturating_sub(queued_at);
        }
    }
    // SAFETY: the run queue's lock is held, so no other hook is at this task's entry.
    let Some(start) = (unsafe { WAITING.get(task as u64) }) else { return };
    let length = mark.saturating_sub(start.mark);
    wait.here.length = length;
    wait.here.throttled = start.queue.throttled().saturating_sub(start.throttled).min(length);
    let _ = WAITING.remove(task as u64);
}
