//! The hook on the switch path.

use aya_ebpf::{
    macros::{btf_tracepoint, raw_tracepoint},
    programs::{BtfTracePointContext, RawTracePointContext},
};

use collector_common::Owner;

use crate::{
    cpu::Cpu,
    owner::{Direct, Running},
    settings::setting,
    stalls::Marks,
    waits::Waits,
};

#[btf_tracepoint(function = "sched_switch")]
fn switch(ctx: BtfTracePointContext) -> u32 {
    let Some(mut cpu) = Cpu::counting() else { return 0 };
    let next = Running::task::<Direct>(ctx.arg(2));
    follow_the_switch(&mut cpu, &ctx, next, |cpu, _| cpu.charge_exactly());
    0
}

/// Everything that a CPU counts between two changes of its owner belongs to that owner, so most
/// switches read no counter. `charge` is told who comes next.
#[inline(always)]
fn follow_the_switch(
    cpu: &mut Cpu,
    ctx: &BtfTracePointContext,
    next: Running,
    charge: impl FnOnce(&mut Cpu, Owner),
) {
    cpu.notice_unseen_switch(|| Running::task::<Direct>(ctx.arg(1)));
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
        charge(cpu, owner);
        cpu.state.owner = owner;
    }
}

/// Replaces `switch` if waits are counted, or under the overhead cap. Everything is inlined, because
/// the kernel's speculation mitigations make each return expensive.
#[btf_tracepoint(function = "sched_switch")]
#[inline(always)]
fn switch_full(ctx: BtfTracePointContext) -> u32 {
    let Some(mut cpu) = Cpu::this() else { return 0 };
    if setting!(shape.samples) == 0 {
        follow_with_waits(
            &mut cpu,
            &ctx,
            #[inline(always)]
            |cpu, _| cpu.charge_exactly(),
        );
    } else if let Some(mut account) = cpu.account() {
        let timer = account.begin_run();
        follow_with_waits(
            &mut cpu,
            &ctx,
            #[inline(always)]
            |cpu, next| cpu.end_slice(&mut account, Some(next)),
        );
        account.end_run(timer);
    }
    0
}

#[inline(always)]
fn follow_with_waits(
    cpu: &mut Cpu,
    ctx: &BtfTracePointContext,
    charge: impl FnOnce(&mut Cpu, Owner),
) {
    let next = Running::task::<Direct>(ctx.arg(2));
    let has_waits = setting!(shape.waits) != 0;
    let waits = if has_waits { Waits::at_switch(cpu, ctx, next.cgroup) } else { Waits::default() };
    let mut marks = Marks::of(cpu);
    if let Some(marks) = &mut marks {
        marks.depart(cpu, ctx.arg(1), waits.is_leaving_runnable);
    }
    if cpu.state.counting != 0 {
        if has_waits {
            waits.add_for_leaving(cpu);
        }
        follow_the_switch(cpu, ctx, next, charge);
        if has_waits && next.cgroup != Owner::IDLE {
            waits.add_for_arriving(cpu);
        }
    }
    if let Some(marks) = marks {
        marks.arrive(cpu, ctx.arg(2), waits.waited);
    }
}

/// Without BTF the next task is opaque, so every switch charges the task that leaves.
#[raw_tracepoint(tracepoint = "sched_switch")]
fn switch_no_btf(_: RawTracePointContext) -> u32 {
    let Some(mut cpu) = Cpu::counting() else { return 0 };
    cpu.count_switch();
    cpu.state.owner = Running::without_btf();
    if setting!(shape.samples) == 0 {
        cpu.charge_exactly();
    } else if let Some(mut account) = cpu.account() {
        let timer = account.begin_run();
        cpu.end_slice(&mut account, Some(Owner::UNATTRIBUTED));
        account.end_run(timer);
    }
    0
}
