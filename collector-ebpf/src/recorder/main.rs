//! The BPF programs of `collector sched record`: switches, wake-ups and forks of the chosen tasks.
//!
//! They go into one queue, whose order is the order of cause and effect. User space reads it on
//! a timer, since waking it from here would be a wake-up of our own making.

#![cfg_attr(target_arch = "bpf", no_std, no_main)]

#[path = "../cgroup.rs"]
#[expect(dead_code, reason = "a recording needs only the cgroup's id")]
mod cgroup;
mod interrupts;
mod queue;
mod tasks;

use aya_ebpf::{
    helpers::{bpf_get_current_pid_tgid, bpf_get_current_task},
    macros::{btf_tracepoint, raw_tracepoint},
    programs::{BtfTracePointContext, RawTracePointContext},
};

use collector_common::sched::{Moment, TaskSnapshot, VisitCommand};
use collector_ebpf::{Address, Direct, Probed, Read as _, setting};

collector_ebpf::object!(collector_common::sched::Settings);

const TASK_RUNNING: u32 = 0;
const TASK_DEAD: u32 = 0x80;

#[btf_tracepoint(function = "sched_switch")]
fn switch(ctx: BtfTracePointContext) -> u32 {
    interrupts::forget();
    let (is_preempted, leaving, arriving): (u64, Address, Address) =
        (ctx.arg(0), ctx.arg(1), ctx.arg(2));
    let state: u32 = Direct::field(leaving, setting!(task.state));
    let (first, second) = (tasks::snapshot::<Direct>(leaving), tasks::snapshot::<Direct>(arriving));
    if first.task == 0 && second.task == 0 {
        return 0;
    }
    let (mut kind, mut status) = (Moment::PREEMPTED, 0);
    match state {
        TASK_DEAD => {
            (kind, status) =
                (Moment::ENDED, Probed::field::<u32>(leaving, setting!(task.exit_code)) as u16);
            tasks::forget(leaving);
        }
        TASK_RUNNING => {}
        _ if is_preempted == 0 => kind = Moment::BLOCKED,
        _ => {}
    }
    queue::moment(kind, status, first, second);
    0
}

/// Unlike `sched_wakeup`, this runs where the waker does.
#[btf_tracepoint(function = "sched_waking")]
fn waking(ctx: BtfTracePointContext) -> u32 {
    let woken = tasks::snapshot::<Direct>(ctx.arg(0));
    if woken.task != 0 {
        let task = if interrupts::are_running() { 0 } else { tasks::if_known(current()) };
        queue::moment(Moment::WOKEN, 0, TaskSnapshot { task, runtime: 0, sleeps: 0 }, woken);
    }
    0
}

#[raw_tracepoint(tracepoint = "sched_process_fork")]
fn forked(ctx: RawTracePointContext) -> u32 {
    let parent = tasks::snapshot::<Probed>(ctx.arg(0));
    tasks::inherit(ctx.arg(1), parent.task != 0);
    let child = tasks::snapshot::<Probed>(ctx.arg(1));
    if child.task != 0 {
        queue::moment(Moment::FORKED, 0, parent, child);
    }
    0
}

/// An `exec` comes by here too. The new name is not in place yet.
#[raw_tracepoint(tracepoint = "task_rename")]
fn renamed(ctx: RawTracePointContext) -> u32 {
    tasks::introduce_again(ctx.arg(0));
    0
}

/// Run once by the collector process, which may be in a PID namespace and so not know its real id.
#[raw_tracepoint]
fn greet(_: RawTracePointContext) -> u32 {
    queue::set_collector_pid(bpf_get_current_pid_tgid() >> 32);
    0
}

/// Run on each CPU at the start and the stop, for a task that never leaves it.
#[raw_tracepoint]
fn visit(ctx: RawTracePointContext) -> u32 {
    let (command, none): (u64, _) = (ctx.arg(0), TaskSnapshot { task: 0, runtime: 0, sleeps: 0 });
    let here = tasks::snapshot::<Probed>(current());
    let (first, second) =
        if command == VisitCommand::End as u64 { (here, none) } else { (none, here) };
    if here.task != 0 {
        queue::moment(Moment::PREEMPTED, 0, first, second);
    }
    0
}

#[inline(always)]
fn current() -> Address {
    // SAFETY: the helper has no arguments.
    unsafe { bpf_get_current_task() as Address }
}
