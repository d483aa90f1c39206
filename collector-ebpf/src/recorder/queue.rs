//! The queue to user space, and the words that are shared with it.

use aya_ebpf::{
    bindings::BPF_RB_NO_WAKEUP,
    helpers::{bpf_get_smp_processor_id, bpf_ktime_get_ns},
    macros::map,
    maps::RingBuf,
};
use collector_common::sched::{Moment, Shared, TaskSnapshot};

#[map]
static QUEUE: RingBuf = RingBuf::with_byte_size(1, 0);

#[unsafe(no_mangle)]
#[unsafe(link_section = ".data.shared")]
static mut SHARED: Shared = Shared { is_on: 0, collector_pid: u64::MAX, lost: 0 };

#[inline(always)]
pub fn is_on() -> bool {
    // SAFETY: an aligned word of a static; user space may write it at any time, hence volatile.
    unsafe { (&raw const SHARED.is_on).read_volatile() != 0 }
}

#[inline(always)]
pub fn collector_pid() -> u64 {
    // SAFETY: as above.
    unsafe { (&raw const SHARED.collector_pid).read_volatile() }
}

#[inline(always)]
pub fn set_collector_pid(process: u64) {
    // SAFETY: as above.
    unsafe { (&raw mut SHARED.collector_pid).write_volatile(process) }
}

#[inline(always)]
pub fn lose() {
    // SAFETY: as above.
    unsafe { collector_ebpf::add_shared(&raw mut SHARED.lost, 1) }
}

/// Returns false if the queue was full.
#[inline(always)]
pub fn send<T>(record: &T) -> bool {
    QUEUE.output::<T>(record, BPF_RB_NO_WAKEUP.into()).inspect_err(|_| lose()).is_ok()
}

#[inline(always)]
pub fn moment(kind: u16, status: u16, first: TaskSnapshot, second: TaskSnapshot) {
    // SAFETY: the helpers have no arguments, and the word is as above.
    let (cpu, time, lost) = unsafe {
        (bpf_get_smp_processor_id(), bpf_ktime_get_ns(), (&raw const SHARED.lost).read_volatile())
    };
    send(&Moment { kind, status, cpu, time, lost, first, second });
}
