//! What the BPF objects share. Each `[[bin]]` of this package is one object, which
//! `cargo xtask build-ebpf` writes to `collector/src/kernel/NAME.o`.

#![no_std]
#![cfg_attr(target_arch = "bpf", feature(asm_experimental_arch))]

use aya_ebpf::helpers::{bpf_ktime_get_ns, bpf_probe_read_kernel};

/// What every object has at its root: its licence, and load-time constants of this type, whose
/// fields must all be words.
#[macro_export]
macro_rules! object {
    ($settings:ty) => {
        type ObjectSettings = $settings;

        // The helpers that read counters and kernel memory are for GPL-compatible programs only.
        #[unsafe(link_section = "license")]
        #[unsafe(no_mangle)]
        static LICENSE: [u8; 13] = *b"Dual MIT/GPL\0";

        #[cfg(target_arch = "bpf")]
        #[panic_handler]
        fn panic(_: &core::panic::PanicInfo) -> ! {
            // The verifier refuses a program that can get here.
            loop {}
        }

        #[cfg(not(target_arch = "bpf"))]
        fn main() {}
    };
}

/// One of the load-time constants.
#[macro_export]
#[expect(clippy::crate_in_macro_def, reason = "each object has settings of its own")]
macro_rules! setting {
    ($($field:ident).+) => {
        $crate::setting_at::<{ core::mem::offset_of!(crate::ObjectSettings, $($field).+) }>()
    };
}

/// A placeholder that user space replaces with the setting at this offset. A constant in a
/// read-only map would serve the verifier as well, but would be loaded from memory at each use.
#[inline(always)]
pub fn setting_at<const OFFSET: usize>() -> u64 {
    let value;
    // SAFETY: the instruction only sets its output.
    #[cfg(target_arch = "bpf")]
    unsafe {
        core::arch::asm!(
            "{} = {} ll",
            out(reg) value,
            const (collector_common::SETTING_TAG as u64) << 32 | OFFSET as u64,
            options(pure, nomem, nostack),
        );
    }
    #[cfg(not(target_arch = "bpf"))]
    {
        value = core::hint::black_box(0);
    }
    value
}

#[inline(always)]
pub fn monotonic_ns() -> u64 {
    // SAFETY: the helper has no arguments.
    unsafe { bpf_ktime_get_ns() }
}

/// Adds to a word that other CPUs add to as well.
///
/// # Safety
///
/// `word` must be an aligned word of a map.
#[inline(always)]
pub unsafe fn add_shared(word: *mut u64, value: u64) {
    // SAFETY: guaranteed by the caller. Rust has no atomic add for this target, and this form,
    // which returns nothing, is the only one that kernels before 5.12 accept.
    unsafe {
        #[cfg(target_arch = "bpf")]
        core::arch::asm!("lock *(u64 *)({} + 0) += {}", in(reg) word, in(reg) value);
        #[cfg(not(target_arch = "bpf"))]
        word.write(word.read().wrapping_add(value));
    }
}

/// The address of a struct in the kernel.
pub type Address = *const u8;

/// A way to read the kernel's structs. A read that faults gives zero.
pub trait Read {
    fn field<T: Copy + Default>(of: Address, offset: u64) -> T;

    #[inline(always)]
    fn pointer(of: Address, offset: u64) -> Address {
        Self::field(of, offset)
    }
}

/// Plain loads, for pointers whose type the verifier knows.
pub struct Direct;

impl Read for Direct {
    #[expect(clippy::not_unsafe_ptr_arg_deref, reason = "the verifier refuses a wrong pointer")]
    #[inline(always)]
    fn field<T: Copy + Default>(of: Address, offset: u64) -> T {
        // SAFETY: the verifier checks the offset against the struct's BTF, and guards the load.
        unsafe { of.add(offset as usize).cast::<T>().read() }
    }
}

/// A helper call for each field, for any pointer.
pub struct Probed;

impl Read for Probed {
    #[inline(always)]
    fn field<T: Copy + Default>(of: Address, offset: u64) -> T {
        // SAFETY: the helper survives any address, and only integers and pointers are read.
        unsafe { bpf_probe_read_kernel(of.wrapping_add(offset as usize).cast()) }
            .unwrap_or_default()
    }
}
