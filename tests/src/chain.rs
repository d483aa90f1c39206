//! A known chain of calls without frame pointers, for the workload's steps that are unwound.
//!
//! `chain_outer` calls `chain_middle`, which calls `chain_inner`. All three have unwind information
//! and overwrite the frame pointer. `chain_middle` has a large frame that it never touches, and
//! finds it through another register.

use std::{ffi::c_int, hint::black_box, sync::Mutex};

/// The chain's names, outermost first.
pub const CHAIN: [&str; 3] = ["chain_outer", "chain_middle", "chain_inner"];

#[cfg(target_arch = "x86_64")]
macro_rules! body {
    (small $callee:literal) => {
        concat!(
            "push rbp; .cfi_def_cfa_offset 16; .cfi_offset rbp, -16; mov ebp, 1; call ",
            $callee,
            "; pop rbp; .cfi_def_cfa_offset 8; .cfi_restore rbp; ret"
        )
    };
    (inner) => { body!(small "rsi") };
    (middle) => {
        "push rbx; .cfi_def_cfa_offset 16; .cfi_offset rbx, -16; mov rbx, rsp; \
         .cfi_def_cfa_register rbx; sub rsp, 20480; call chain_inner; mov rsp, rbx; \
         .cfi_def_cfa_register rsp; pop rbx; .cfi_def_cfa_offset 8; .cfi_restore rbx; ret"
    };
    (outer) => { body!(small "chain_middle") };
}

#[cfg(target_arch = "aarch64")]
macro_rules! body {
    (small $call:literal) => {
        concat!(
            "stp x30, x29, [sp, -16]!; .cfi_def_cfa_offset 16; .cfi_offset x30, -16; \
             .cfi_offset x29, -8; mov x29, 1; ",
            $call,
            "; ldp x30, x29, [sp], 16; .cfi_def_cfa_offset 0; .cfi_restore x29; .cfi_restore x30; ret"
        )
    };
    (inner) => { body!(small "blr x1") };
    (middle) => {
        "stp x19, x30, [sp, -16]!; .cfi_def_cfa_offset 16; .cfi_offset x19, -16; \
         .cfi_offset x30, -8; mov x19, sp; .cfi_def_cfa_register x19; sub sp, sp, 20480; \
         bl chain_inner; mov sp, x19; .cfi_def_cfa_register sp; ldp x19, x30, [sp], 16; \
         .cfi_def_cfa_offset 0; .cfi_restore x19; .cfi_restore x30; ret"
    };
    (outer) => { body!(small "bl chain_middle") };
}

macro_rules! functions {
    ($($symbol:literal $body:ident,)+) => {
        std::arch::global_asm!(".text", ".globl chain_outer", $(
            ".balign 16",
            concat!(".type ", $symbol, ", %function"),
            concat!($symbol, ":"),
            ".cfi_startproc",
            body!($body),
            ".cfi_endproc",
            concat!(".size ", $symbol, ", . - ", $symbol),
        )+);
    };
}

functions! {
    "chain_outer" outer,
    "chain_middle" middle,
    "chain_inner" inner,
}

#[expect(improper_ctypes, reason = "the assembly only passes the pointer on")]
unsafe extern "C" {
    safe fn chain_outer(action: &mut &mut dyn FnMut(), call: extern "C" fn(&mut &mut dyn FnMut()));
}

/// Runs `action` below the chain.
pub fn below_the_chain(mut action: &mut dyn FnMut()) {
    extern "C" fn call(action: &mut &mut dyn FnMut()) {
        action();
    }
    chain_outer(&mut action, call);
}

/// Runs `action` in the handler of a signal that interrupts the C library.
pub fn in_a_signal_handler(action: Box<dyn FnOnce() + Send>) {
    static ACTION: Mutex<Option<Box<dyn FnOnce() + Send>>> = Mutex::new(None);
    extern "C" fn handle(_: c_int) {
        let action = ACTION.lock().unwrap().take();
        action.unwrap()();
        black_box(());
    }
    *ACTION.lock().unwrap() = Some(action);
    // SAFETY: the signal comes at once, and interrupts nothing that holds a lock.
    unsafe {
        libc::signal(libc::SIGUSR2, handle as extern "C" fn(c_int) as usize);
        libc::raise(libc::SIGUSR2);
    }
}
