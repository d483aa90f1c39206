//! The hooks that tell user space how the hierarchy changes. A cgroup can be made, run and removed
//! before user space looks, so its name is taken here.

use aya_ebpf::{
    helpers::{bpf_get_current_pid_tgid, bpf_probe_read_kernel_str_bytes, bpf_ringbuf_output},
    macros::{map, raw_tracepoint},
    maps::Array,
    programs::RawTracePointContext,
};
use aya_log_ebpf::debug;
use collector_common::CgroupRecord;
use collector_ebpf::monotonic_ns;

use crate::{
    cpu::Cpu,
    maps::{CGROUP_EVENTS, count_lost_event},
    owner::{Address, Cgroup, Probed, Read as _, Running},
    settings::setting,
};

#[repr(C)]
struct Named {
    record: CgroupRecord,
    name: [u8; CgroupRecord::NAME_BYTES],
}

/// Too large for the stack. One is enough: the kernel holds a lock around all cgroup tracepoints.
#[map]
static SCRATCH: Array<Named> = Array::with_max_entries(1, 0);

#[raw_tracepoint(tracepoint = "cgroup_mkdir")]
fn made(ctx: RawTracePointContext) -> u32 {
    describe(&ctx, CgroupRecord::MADE)
}

#[raw_tracepoint(tracepoint = "cgroup_rmdir")]
fn removed(ctx: RawTracePointContext) -> u32 {
    describe(&ctx, CgroupRecord::REMOVED)
}

#[raw_tracepoint(tracepoint = "cgroup_rename")]
fn renamed(ctx: RawTracePointContext) -> u32 {
    describe(&ctx, CgroupRecord::RENAMED)
}

/// A running task can change cgroup without a switch. This runs on the CPU of the thread that
/// asked for the move, and flushes that CPU. User space flushes any other CPU that runs the
/// process.
#[raw_tracepoint(tracepoint = "cgroup_attach_task")]
fn moved(ctx: RawTracePointContext) -> u32 {
    if !Cgroup(ctx.arg(0)).is_in_our_hierarchy() {
        return 0;
    }
    if let Some(mut cpu) = Cpu::counting() {
        cpu.notice_unseen_switch(Running::current);
        cpu.hand_over();
    }
    let task: Address = ctx.arg(2);
    let process: u32 = Probed::field(task, setting!(offsets.task_tgid));
    let threads: u32 = Probed::field(
        Probed::pointer(task, setting!(offsets.task_signal)),
        setting!(offsets.signal_threads),
    );
    if threads != 1 || u64::from(process) != bpf_get_current_pid_tgid() >> 32 {
        send(
            CgroupRecord { kind: CgroupRecord::MOVED, id: process.into(), parent: 0, at: 0 },
            None,
        );
    }
    0
}

// These two are declared by hand, because aya's attribute would throw the result away.
#[unsafe(no_mangle)]
#[unsafe(link_section = "tracepoint/cgroup/cgroup_mkdir")]
fn made_no_btf(record: Address) -> u32 {
    describe_record(record, CgroupRecord::MADE_AT)
}

#[unsafe(no_mangle)]
#[unsafe(link_section = "tracepoint/cgroup/cgroup_rmdir")]
fn removed_no_btf(record: Address) -> u32 {
    describe_record(record, CgroupRecord::REMOVED)
}

#[inline(always)]
fn describe(ctx: &RawTracePointContext, kind: u64) -> u32 {
    let cgroup = Cgroup(ctx.arg(0));
    if cgroup.is_in_our_hierarchy() {
        let (id, parent) = (cgroup.id::<Probed>(), cgroup.parent().id::<Probed>());
        let record = CgroupRecord { kind, id, parent, at: 0 };
        debug!(ctx, "cgroup event {}: cgroup {}, parent {}", kind, record.id, record.parent);
        send(record, (kind != CgroupRecord::REMOVED).then(|| cgroup.name()));
    }
    0
}

/// Returns 1, which lets perf's own users of the trace event see it too.
#[inline(always)]
fn describe_record(record: Address, kind: u64) -> u32 {
    if Probed::field::<u32>(record, setting!(record.root)) != 0 {
        return 1;
    }
    let id = if setting!(record.id_size) == 8 {
        Probed::field(record, setting!(record.id))
    } else {
        Probed::field::<u32>(record, setting!(record.id)).into()
    };
    let path = Probed::field::<u32>(record, setting!(record.path)) & 0xffff;
    let path = (kind != CgroupRecord::REMOVED).then(|| record.wrapping_add(path as usize));
    send(CgroupRecord { kind, id, parent: 0, at: 0 }, path);
    1
}

#[inline(always)]
fn send(record: CgroupRecord, name: Option<Address>) {
    if queue(record, name).is_none() {
        count_lost_event(if record.kind == CgroupRecord::MADE { record.id } else { u64::MAX });
    }
}

#[inline(always)]
fn queue(record: CgroupRecord, name: Option<Address>) -> Option<()> {
    // SAFETY: see `SCRATCH`.
    let scratch = unsafe { &mut *SCRATCH.get_ptr_mut(0)? };
    scratch.record = CgroupRecord { at: monotonic_ns(), ..record };
    let length = match name {
        Some(name) => {
            // SAFETY: the helper survives any address.
            unsafe { bpf_probe_read_kernel_str_bytes(name, &mut scratch.name) }.ok()?.len()
        }
        None => 0,
    };
    let size = size_of::<CgroupRecord>() + core::hint::black_box(length) % CgroupRecord::NAME_BYTES;
    // SAFETY: `size` is within `scratch`, as the verifier sees from the remainder.
    let status = unsafe {
        bpf_ringbuf_output(
            (&raw const CGROUP_EVENTS).cast_mut().cast(),
            (&raw mut *scratch).cast(),
            size as u64,
            0,
        )
    };
    (status == 0).then_some(())
}
