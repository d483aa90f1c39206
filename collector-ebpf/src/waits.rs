//! The scheduler latency events. None of this is loaded unless one of them is asked for.
//!
//! A wait is charged when it ends, as the kernel's own `schedstat` does.

use aya_ebpf::{
    helpers::bpf_ktime_get_ns,
    macros::{btf_tracepoint, map, raw_tracepoint},
    maps::HashMap,
    programs::{BtfTracePointContext, RawTracePointContext},
};
use collector_common::{Owner, Shape};

use crate::{
    cpu::Cpu,
    maps::count_lost_wait,
    neighbours::{correct_last_turn, count_contention, record_turn, record_wait},
    owner::{Address, Direct, Probed, Read, Running},
    settings::setting,
    switch::follow_the_switch,
};

const TASK_RUNNING: u32 = 0;

#[repr(C)]
struct Wait {
    since: u64,
    queue: Queue,
    /// What the queue's throttled time was then.
    throttled: u64,
}

/// By the address of each task that is runnable and not running.
#[map]
static WAITING: HashMap<u64, Wait> = HashMap::with_max_entries(1, 0);

/// Replaces `switch`. What concerns the task that leaves comes before the charge, and what
/// concerns the one that arrives comes after it.
#[btf_tracepoint(function = "sched_switch")]
fn switch_waits(ctx: BtfTracePointContext) -> u32 {
    let (is_preempted, leaving, arriving) = (ctx.arg::<u64>(0) != 0, ctx.arg(1), ctx.arg(2));
    let (before, after) = (Running::task::<Direct>(leaving), Running::task::<Direct>(arriving));
    // SAFETY: the helper has no arguments.
    let now = unsafe { bpf_ktime_get_ns() };

    // Waits are followed while nothing is counted too, or one would seem to last through a pause.
    let is_runnable =
        is_preempted || Direct::field::<u32>(leaving, setting!(waits.task_state)) == TASK_RUNNING;
    let mut lost_cpu_to_other = false;
    if before.cgroup != Owner::IDLE && is_runnable {
        let is_throttled = begin_waiting(leaving, now).is_throttled();
        lost_cpu_to_other =
            !is_throttled && after.cgroup != before.cgroup && after.cgroup != Owner::IDLE;
    } else if before.cgroup != Owner::IDLE {
        // A task that is woken before it has left its CPU has an entry, and may be ending now.
        end_waiting(leaving, now);
    }
    let waited = if after.cgroup == Owner::IDLE { None } else { end_waiting(arriving, now) };

    let counting = Cpu::counting();
    if setting!(tracks_contention) != 0 {
        // A task that was moved, or came unseen, is another cgroup's than the last turn says.
        correct_last_turn(before.cgroup);
        if let Some(epoch) = counting.as_ref().map(|cpu| cpu.state.epoch) {
            if lost_cpu_to_other {
                count_contention(epoch, before.cgroup, after.cgroup);
            }
            // A throttle comes first, and the wait behind others when it is over.
            if let Some((waited, throttled)) = waited {
                record_wait(epoch, after.cgroup, waited - throttled, now);
            }
        }
        record_turn(after.cgroup, now);
    }
    let Some(mut cpu) = counting else { return 0 };
    if lost_cpu_to_other {
        cpu.add_pending(Shape::PREEMPTED, 1);
    }
    follow_the_switch(&mut cpu, &ctx);
    if let Some((waited, throttled)) = waited {
        cpu.add_pending(Shape::WAITED, waited);
        cpu.add_pending(Shape::THROTTLED, throttled);
    }
    0
}

/// For `sched_wakeup` and `sched_wakeup_new`.
#[raw_tracepoint(tracepoint = "sched_wakeup")]
fn woken(ctx: RawTracePointContext) -> u32 {
    // SAFETY: the helper has no arguments.
    begin_waiting(ctx.arg(0), unsafe { bpf_ktime_get_ns() });
    0
}

#[inline(always)]
fn begin_waiting(task: Address, since: u64) -> Queue {
    let queue = Queue::of(task);
    if WAITING.insert(task as u64, Wait { since, queue, throttled: queue.throttled() }, 0).is_err()
    {
        count_lost_wait();
    }
    queue
}

/// How long the task has waited, and for how much of that its queue was throttled.
#[inline(always)]
fn end_waiting(task: Address, now: u64) -> Option<(u64, u64)> {
    // SAFETY: the run queue's lock is held, so no other hook is at this task's entry.
    let wait = unsafe { WAITING.get(task as u64) }?;
    let waited = now.saturating_sub(wait.since);
    let throttled = wait.queue.throttled().saturating_sub(wait.throttled).min(waited);
    let _ = WAITING.remove(task as u64);
    Some((waited, throttled))
}

/// A `struct cfs_rq`: one cgroup's tasks on one CPU. Null on a kernel without CPU quotas.
#[derive(Clone, Copy)]
#[repr(transparent)]
struct Queue(u64);

impl Queue {
    #[inline(always)]
    fn of(task: Address) -> Self {
        let offset = setting!(waits.task_queue);
        Self(if offset == 0 { 0 } else { Probed::field(task, offset) })
    }

    #[inline(always)]
    fn field<T: Copy + Default>(self, offset: u64) -> T {
        if self.0 == 0 { T::default() } else { Probed::field(self.0 as Address, offset) }
    }

    /// By its own quota or an ancestor's.
    #[inline(always)]
    fn is_throttled(self) -> bool {
        self.field::<u32>(setting!(waits.throttle_count)) != 0
    }

    /// All the time that it has been throttled. The kernel adds a stretch only when it ends.
    #[inline(always)]
    fn throttled(self) -> u64 {
        let ended: u64 = self.field(setting!(waits.throttled_time));
        let since: u64 =
            if self.is_throttled() { self.field(setting!(waits.throttled_since)) } else { 0 };
        if since == 0 {
            return ended;
        }
        let cpu = self.field::<u64>(setting!(waits.queue_cpu)) as Address;
        let lost = setting!(waits.cpu_clock_lost);
        let lost: u64 = if lost == 0 { 0 } else { Probed::field(cpu, lost) };
        let now = Probed::field::<u64>(cpu, setting!(waits.cpu_clock)).wrapping_sub(lost);
        ended.wrapping_add(now.saturating_sub(since))
    }
}
