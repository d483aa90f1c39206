//! Whether a wake-up comes from the current task, or from an interrupt that merely found it there.
//!
//! The kernel's own count is out of reach on x86, so this follows the interrupts' tracepoints.

use aya_ebpf::{
    macros::{map, raw_tracepoint},
    maps::PerCpuArray,
    programs::RawTracePointContext,
};

const NET_RX_SOFTIRQ: u64 = 3;

#[repr(C)]
struct Cpu {
    depth: u32,
    /// The current task has sent a packet to this machine. Its delivery is a soft interrupt, which
    /// the task runs itself, and whose wake-up is that task's doing.
    has_sent: u32,
}

#[map]
static CPU: PerCpuArray<Cpu> = PerCpuArray::with_max_entries(1, 0);

#[inline(always)]
fn with(change: impl FnOnce(&mut Cpu)) -> u32 {
    // SAFETY: this CPU's own value. What interrupts a change leaves the depth as it found it.
    if let Some(cpu) = CPU.get_ptr_mut(0).and_then(|cpu| unsafe { cpu.as_mut() }) {
        change(cpu);
    }
    0
}

#[inline(always)]
pub fn are_running() -> bool {
    CPU.get(0).is_some_and(|cpu| cpu.depth != 0)
}

/// No switch happens within an interrupt, so this corrects for an exit tracepoint that was missed.
#[inline(always)]
pub fn forget() {
    with(|cpu| *cpu = Cpu { depth: 0, has_sent: 0 });
}

#[raw_tracepoint]
fn enter(_: RawTracePointContext) -> u32 {
    with(|cpu| cpu.depth += 1)
}

#[raw_tracepoint]
fn leave(_: RawTracePointContext) -> u32 {
    with(|cpu| cpu.depth = cpu.depth.saturating_sub(1))
}

#[raw_tracepoint(tracepoint = "softirq_raise")]
fn raise(ctx: RawTracePointContext) -> u32 {
    if ctx.arg::<u64>(0) != NET_RX_SOFTIRQ {
        return 0;
    }
    with(|cpu| cpu.has_sent = (cpu.depth == 0).into())
}

#[raw_tracepoint(tracepoint = "softirq_entry")]
fn enter_soft(ctx: RawTracePointContext) -> u32 {
    let is_delivery = ctx.arg::<u64>(0) == NET_RX_SOFTIRQ;
    with(|cpu| cpu.depth += u32::from(!is_delivery || core::mem::take(&mut cpu.has_sent) == 0))
}
