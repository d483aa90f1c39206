//! An off-CPU profile. A thread's stack is taken when it leaves a CPU, as a sample with no weight.
//! The time is added to that stack when the thread comes back.

use aya_ebpf::{
    EbpfContext as _,
    macros::{map, raw_tracepoint},
    maps::HashMap,
    programs::RawTracePointContext,
};
use collector_common::profile::{Sum, Wait, wait_state};
use collector_ebpf::{Address, Probed, Read as _, monotonic_ns, setting};

use crate::sample::{Sample, Writer, mix};

const TASK_RUNNING: u32 = 0;
const TASK_UNINTERRUPTIBLE: u32 = 0x2;
const TASK_DEAD: u32 = 0x80;
/// With this, an uninterruptible thread is merely idle.
const TASK_NOLOAD: u32 = 0x400;

/// By the address of the task.
#[map]
static WAITING: HashMap<u64, Wait> = HashMap::with_max_entries(1, 0);

#[raw_tracepoint(tracepoint = "sched_switch")]
fn switched(ctx: RawTracePointContext) -> u32 {
    let is_preempted = ctx.arg::<u64>(0) != 0;
    let (leaving, arriving): (Address, Address) = (ctx.arg(1), ctx.arg(2));
    let now = monotonic_ns();
    end_wait(arriving as u64, now, true);
    // Some kernels do not show every switch. Then its last wait seems not to have ended.
    end_wait(leaving as u64, now, false);

    let is_idle = Probed::field::<u32>(leaving, setting!(offsets.task_tgid)) == 0;
    let state = match Probed::field::<u32>(leaving, setting!(task.state)) {
        state if is_idle || state == TASK_DEAD => return 0,
        state if is_preempted || state == TASK_RUNNING => wait_state::RUNNABLE,
        state if state & (TASK_UNINTERRUPTIBLE | TASK_NOLOAD) == TASK_UNINTERRUPTIBLE => {
            wait_state::UNINTERRUPTIBLE
        }
        _ => wait_state::SLEEPING,
    };
    let sample =
        Sample { context: ctx.as_ptr(), event: 0, period: 0, address: 0, precise_address: 0 };
    let stack = sample.take(1);
    let runnable_since = if state == wait_state::RUNNABLE { now } else { 0 };
    if stack != 0
        && WAITING
            .insert(leaving as u64, Wait { stack, state, since: now, runnable_since }, 0)
            .is_err()
        && let Some(writer) = Writer::here()
    {
        writer.count_unfollowed_wait();
    }
    0
}

#[raw_tracepoint(tracepoint = "sched_wakeup")]
fn woken(ctx: RawTracePointContext) -> u32 {
    if let Some(wait) = WAITING.get_ptr_mut(ctx.arg::<u64>(0)) {
        // SAFETY: the task's run queue is locked, so it cannot be switched meanwhile.
        let wait = unsafe { &mut *wait };
        if wait.runnable_since == 0 {
            wait.runnable_since = monotonic_ns();
        }
    }
    0
}

/// Unless the task is arriving now, nobody knows how long it was runnable.
#[inline(never)]
fn end_wait(task: u64, now: u64, is_arriving: bool) {
    let Some(writer) = Writer::here() else { return };
    // SAFETY: as above.
    let Some(&wait) = (unsafe { WAITING.get(task) }) else { return };
    let _ = WAITING.remove(task);
    let [blocked, runnable] = wait.split(now);
    let sum = |state, weight| Sum {
        hash: mix(!wait.stack, state) | 1,
        stack: Sum::WAITS + state,
        page: wait.stack,
        samples: 1,
        weight,
        first: now,
        last: now,
    };
    writer.write(0, |table| {
        let has_room = wait.state == wait_state::RUNNABLE || table.add(&sum(wait.state, blocked));
        let runnable = if is_arriving { runnable } else { 0 };
        (has_room && table.add(&sum(wait_state::RUNNABLE, runnable))).into()
    });
}
