//! The hooks that tell the loader how the hierarchy changes. A cgroup can be made, run and removed
//! before the loader looks, so its name is taken here.

use aya_ebpf::{
    helpers::{
        bpf_get_current_pid_tgid, bpf_ktime_get_ns, bpf_probe_read_kernel_str_bytes,
        bpf_ringbuf_output,
    },
    macros::{map, raw_tracepoint},
    maps::Array,
    programs::RawTracePointContext,
};
use aya_log_ebpf::debug;
use collector_common::Note;

use crate::{
    cpu::Cpu,
    maps::{NOTES, lose_note},
    owner::{Address, Cgroup, Probed, Read as _, Running},
    settings::setting,
};

#[repr(C)]
struct Named {
    note: Note,
    name: [u8; Note::NAME_BYTES],
}

/// Too large for the stack. One is enough: the kernel holds a lock around all cgroup tracepoints.
#[map]
static DRAFT: Array<Named> = Array::with_max_entries(1, 0);

#[raw_tracepoint(tracepoint = "cgroup_mkdir")]
fn made(ctx: RawTracePointContext) -> u32 {
    describe(&ctx, Note::MADE)
}

#[raw_tracepoint(tracepoint = "cgroup_rmdir")]
fn removed(ctx: RawTracePointContext) -> u32 {
    describe(&ctx, Note::REMOVED)
}

#[raw_tracepoint(tracepoint = "cgroup_rename")]
fn renamed(ctx: RawTracePointContext) -> u32 {
    describe(&ctx, Note::RENAMED)
}

/// A running task can change cgroup without a switch. This runs on the CPU of the thread that
/// asked for the move, and settles it; the loader settles any other CPU that runs the process.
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
        send(Note { kind: Note::MOVED, id: process.into(), parent: 0, at: 0 }, None);
    }
    0
}

// These two are declared by hand, because aya's attribute would throw the result away.
#[unsafe(no_mangle)]
#[unsafe(link_section = "tracepoint/cgroup/cgroup_mkdir")]
fn made_blind(record: Address) -> u32 {
    describe_record(record, Note::MADE_AT)
}

#[unsafe(no_mangle)]
#[unsafe(link_section = "tracepoint/cgroup/cgroup_rmdir")]
fn removed_blind(record: Address) -> u32 {
    describe_record(record, Note::REMOVED)
}

#[inline(always)]
fn describe(ctx: &RawTracePointContext, kind: u64) -> u32 {
    let cgroup = Cgroup(ctx.arg(0));
    if cgroup.is_in_our_hierarchy() {
        let (id, parent) = (cgroup.id::<Probed>(), cgroup.parent().id::<Probed>());
        let note = Note { kind, id, parent, at: 0 };
        debug!(ctx, "note {}: cgroup {}, parent {}", kind, note.id, note.parent);
        send(note, (kind != Note::REMOVED).then(|| cgroup.name()));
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
    let path = (kind != Note::REMOVED).then(|| record.wrapping_add(path as usize));
    send(Note { kind, id, parent: 0, at: 0 }, path);
    1
}

#[inline(always)]
fn send(note: Note, name: Option<Address>) {
    if queue(note, name).is_none() {
        lose_note(if note.kind == Note::MADE { note.id } else { u64::MAX });
    }
}

#[inline(always)]
fn queue(note: Note, name: Option<Address>) -> Option<()> {
    // SAFETY: see `DRAFT`.
    let draft = unsafe { &mut *DRAFT.get_ptr_mut(0)? };
    // SAFETY: the helper has no arguments.
    draft.note = Note { at: unsafe { bpf_ktime_get_ns() }, ..note };
    let length = match name {
        // SAFETY: the helper survives any address.
        Some(name) => unsafe { bpf_probe_read_kernel_str_bytes(name, &mut draft.name) }.ok()?.len(),
        None => 0,
    };
    let size = size_of::<Note>() + core::hint::black_box(length) % Note::NAME_BYTES;
    // SAFETY: `size` is within `draft`, as the verifier sees from the remainder.
    let status = unsafe {
        bpf_ringbuf_output(
            (&raw const NOTES).cast_mut().cast(),
            (&raw mut *draft).cast(),
            size as u64,
            0,
        )
    };
    (status == 0).then_some(())
}
