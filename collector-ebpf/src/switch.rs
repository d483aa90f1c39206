//! The hook on the switch path.

use aya_ebpf::{
    macros::{btf_tracepoint, raw_tracepoint},
    programs::{BtfTracePointContext, RawTracePointContext},
};

use crate::{
    cpu::Cpu,
    owner::{Direct, Running},
};

#[btf_tracepoint(function = "sched_switch")]
fn switch(ctx: BtfTracePointContext) -> u32 {
    let Some(mut cpu) = Cpu::counting() else { return 0 };
    follow_the_switch(&mut cpu, &ctx);
    0
}

/// Everything that a CPU counts between two changes of its owner belongs to that owner, so most
/// switches read no counter.
#[inline(always)]
pub fn follow_the_switch(cpu: &mut Cpu, ctx: &BtfTracePointContext) {
    cpu.notice_unseen_switch(|| Running::task::<Direct>(ctx.arg(1)));
    let next = Running::task::<Direct>(ctx.arg(2));
    cpu.count_switch();
    if next.may_leave_unseen() {
        cpu.remember_the_displaced();
    }
    cpu.state.process = next.process;
    if next.cgroup == cpu.state.cgroup && !next.may_leave_unseen() {
        return;
    }
    cpu.count_cgroup_switch(next.cgroup);
    cpu.state.cgroup = next.cgroup;
    let owner = next.owner();
    if owner != cpu.state.owner || next.may_leave_unseen() {
        cpu.charge();
        cpu.state.owner = owner;
    }
}

/// Without BTF the next task is opaque, so every switch charges the task that leaves.
#[raw_tracepoint(tracepoint = "sched_switch")]
fn switch_no_btf(_: RawTracePointContext) -> u32 {
    let Some(mut cpu) = Cpu::counting() else { return 0 };
    cpu.count_switch();
    cpu.state.owner = Running::without_btf();
    cpu.charge();
    0
}
