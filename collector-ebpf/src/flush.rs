//! The program that user space runs on a CPU, so that a task which never leaves it is charged too.

use core::ffi::c_void;

use aya_ebpf::programs::RawTracePointContext;
use aya_log_ebpf::debug;
use collector_common::{COUNTERS_ENDED, FlushCommand, TRY_AGAIN};
use collector_ebpf::monotonic_ns;

use crate::{cpu::Cpu, owner::Running, settings::setting};

/// Declared by hand, because aya's attribute would throw the result away.
#[unsafe(no_mangle)]
#[unsafe(link_section = "raw_tp")]
fn flush(ctx: *mut c_void) -> u32 {
    let ctx = RawTracePointContext::new(ctx);
    let (command, epoch): (u64, u64) = (ctx.arg(0), ctx.arg(1));
    let Some(mut cpu) = Cpu::this().filter(|_| command != FlushCommand::Nothing as u64) else {
        return 0;
    };
    if cpu.state.busy != 0 {
        return TRY_AGAIN;
    }
    let now = monotonic_ns();
    let has_offsets = setting!(has_offsets) != 0;

    if command == FlushCommand::Begin as u64 {
        cpu.begin(now);
    } else if cpu.state.counting != 0 {
        if has_offsets {
            cpu.notice_unseen_switch(Running::current);
        } else {
            cpu.state.owner = Running::without_btf();
        }
        cpu.charge();
    }
    if has_offsets {
        cpu.follow(Running::current());
    }
    if command == FlushCommand::End as u64 {
        cpu.state.counting = 0;
    }
    cpu.state.epoch = epoch as u32;
    cpu.state.flushed_at = now;
    debug!(&ctx, "flush command {}: epoch {}, owner {}", command, epoch, cpu.state.owner.0);
    if cpu.counters_ended() { COUNTERS_ENDED } else { 0 }
}
