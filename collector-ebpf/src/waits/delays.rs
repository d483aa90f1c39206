//! Taking waits from the scheduler's own records, with no hook at a wake-up.
//!
//! When the switch hook runs, the arriving task's `last_queued` still says since when it has been on
//! this run queue. If it waited on another one first, the scheduler has added that to its `run_delay`,
//! so the hook keeps the last value of that with the task.

use core::hint::cold_path;

use aya_ebpf::{
    bindings::BPF_LOCAL_STORAGE_GET_F_CREATE,
    helpers::bpf_task_storage_get,
    macros::{btf_tracepoint, map},
    maps::HashMap,
    programs::BtfTracePointContext,
};

use super::{
    history::{History, Throttle, Wait},
    queue::Queue,
};
use crate::{
    maps::count_lost_wait,
    owner::{Address, Direct, Read},
    settings::setting,
};

/// Real-time and deadline tasks have a lower number, and no quota applies to them.
const FIRST_FAIR_PRIORITY: i32 = 100;

/// A task as it last arrived on a CPU. All 0 before its first arrival.
#[repr(C)]
struct Arrival {
    queue: u64,
    /// The queue's throttled time.
    throttled: u64,
    /// The task's total of waits.
    delay: u64,
    migrations: u64,
    cpu: u32,
    /// 1 if it has since been moved in its sleep: see `migrated`.
    is_clock_wrong: u32,
}

/// aya has no type for task storage, so user space changes this map into one.
#[map]
static ARRIVALS: HashMap<u32, Arrival> = HashMap::with_max_entries(1, 0);

#[inline(always)]
fn last_arrival(task: Address) -> Option<&'static mut Arrival> {
    // SAFETY: the verifier knows the task's type, and the helper returns a value of the map or null.
    // Both callers hold the lock of the task's run queue.
    unsafe {
        let map = (&raw const ARRIVALS).cast_mut().cast();
        let flags = BPF_LOCAL_STORAGE_GET_F_CREATE.into();
        bpf_task_storage_get(map, task.cast_mut().cast(), core::ptr::null_mut(), flags)
            .cast::<Arrival>()
            .as_mut()
    }
}

/// From Linux 6.12, a task that has gone to sleep can stay on its run queue for a while. If it is
/// moved to another CPU then, the scheduler takes all the rest of its sleep for a wait.
#[btf_tracepoint(function = "sched_migrate_task")]
fn migrated(ctx: BtfTracePointContext) -> u32 {
    let task: Address = ctx.arg(0);
    if Direct::field::<u8>(task, setting!(waits.delays.is_dequeue_delayed)) != 0
        && let Some(last) = last_arrival(task)
    {
        last.is_clock_wrong = 1;
    }
    0
}

/// A throttle nearly always begins with a task that has to leave.
#[inline(always)]
pub fn depart(history: &mut History, task: Address, now: u64) {
    if Queue::field_of::<u64>(task, setting!(waits.throttled_since)) != 0 {
        cold_path();
        observe_throttle(history, task, now, now);
    }
}

#[inline(always)]
pub fn arrive(history: &mut History, task: Address, cpu: u64, now: u64, wait: &mut Wait) {
    if history.started == 0 {
        history.started = now;
    }
    let Some(last) = last_arrival(task) else { return count_lost_wait() };
    let queued_at: u64 = Direct::field(task, setting!(waits.delays.last_queued));
    let here = if queued_at == 0 { 0 } else { now.saturating_sub(queued_at) };
    let delay: u64 = Direct::field(task, setting!(waits.delays.run_delay));
    let migrations: u64 = Direct::field(task, setting!(waits.delays.migrations));
    let queue = Direct::pointer(task, setting!(waits.task_queue)) as u64;
    let since: u64 = Queue::field_of(task, setting!(waits.throttled_since));
    let ongoing = if since == 0 { 0 } else { now.saturating_sub(since) };
    let throttled = Queue::field_of::<u64>(task, setting!(waits.throttled_time)) + ongoing;

    if last.is_clock_wrong != 0 {
        // Nothing says when it woke, so this one wait is left out.
        cold_path();
    } else if last.queue != 0 {
        wait.here.length = here;
        wait.earlier.length = delay.saturating_sub(last.delay);
    } else if queued_at >= history.started {
        cold_path();
        wait.here.length = here;
        if Direct::field::<u64>(task, setting!(waits.delays.arrivals)) == 0 {
            wait.earlier.length = delay;
        }
    }

    let is_fair =
        || Direct::field::<i32>(task, setting!(waits.delays.priority)) >= FIRST_FAIR_PRIORITY;
    if throttled != 0 && is_fair() {
        let Throttle { length, ended, .. } = *observe_throttle(history, task, queued_at, now);
        // The first bound also has the throttles that the task slept through, and the second the
        // times between throttles.
        let since_it_ran = if last.queue == queue {
            throttled.saturating_sub(last.throttled)
        } else {
            length + ongoing
        };
        let since_it_was_queued = ended.saturating_sub(queued_at) + ongoing;
        wait.here.throttled = since_it_ran.min(since_it_was_queued).min(wait.here.length);
    }
    if wait.earlier.length != 0 && last.queue != 0 {
        cold_path();
        let mut there = Queue(last.queue).throttled().saturating_sub(last.throttled);
        if last.queue == queue {
            there = there.saturating_sub(wait.here.throttled);
        }
        wait.earlier.throttled = if is_fair() { there.min(wait.earlier.length) } else { 0 };
        wait.earlier_cpu = last.cpu.into();
        wait.is_earlier_cpu_known = migrations - last.migrations <= 1;
    }
    *last = Arrival {
        queue,
        throttled,
        delay: delay + here,
        migrations,
        cpu: cpu as u32,
        is_clock_wrong: 0,
    };
}

/// Works out when the last throttle of the task's queue ended, which the kernel does not keep.
#[inline(always)]
fn observe_throttle(history: &mut History, task: Address, queued_at: u64, now: u64) -> &Throttle {
    let Queue(queue) = Queue::of(task);
    let total = Queue::field_of(task, setting!(waits.throttled_time));
    let seen = history.throttle(queue);
    if seen.queue != queue || total < seen.total {
        *seen = Throttle { queue, total, since: 0, length: 0, ended: now };
    }
    if total != seen.total {
        seen.length = total - seen.total;
        // If no task was seen to leave, the throttled time began when this one was queued.
        let began = if seen.since != 0 { seen.since } else { queued_at };
        seen.ended = (began + seen.length).min(now);
        seen.total = total;
    }
    seen.since = Queue::field_of(task, setting!(waits.throttled_since));
    seen
}
