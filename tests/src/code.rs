//! Functions with known names and frame pointers, whatever the compiler's settings, for the
//! workload's steps that are profiled.

use std::{fs, hint::black_box};

use memmap2::{Advice, MmapMut, MmapOptions};

/// The name of a function that tries to break every format.
pub const HOSTILE: &str = "</title><script>document.documentElement.remove()</script>]]>&x;y 7";

#[cfg(target_arch = "x86_64")]
macro_rules! body {
    (call) => { "push rbp; mov rbp, rsp; call rcx; pop rbp; ret" };
    (spin) => { "push rbp; mov rbp, rsp; 2: dec rdi; jnz 2b; pop rbp; ret" };
    (touch) => { "push rbp; mov rbp, rsp; 2: mov byte ptr [rsi], 1; add rsi, rdx; dec rdi; jnz 2b; pop rbp; ret" };
    (frameless) => { "push rbp; xor ebp, ebp; 2: dec rdi; jnz 2b; pop rbp; ret" };
}

#[cfg(target_arch = "aarch64")]
macro_rules! body {
    (call) => { "stp x29, x30, [sp, -16]!; mov x29, sp; blr x3; ldp x29, x30, [sp], 16; ret" };
    (spin) => { "stp x29, x30, [sp, -16]!; mov x29, sp; 2: subs x0, x0, 1; b.ne 2b; ldp x29, x30, [sp], 16; ret" };
    (touch) => { "stp x29, x30, [sp, -16]!; mov x29, sp; 2: strb w0, [x1]; add x1, x1, x2; subs x0, x0, 1; b.ne 2b; ldp x29, x30, [sp], 16; ret" };
    (frameless) => { "mov x4, x29; mov x29, 0; 2: subs x0, x0, 1; b.ne 2b; mov x29, x4; ret" };
}

/// Takes a count above 0, an address, a stride, and a function to call with those.
type Function = unsafe extern "C" fn(u64, *mut u8, usize, *const ());

macro_rules! functions {
    ($($name:ident $symbol:literal $body:ident,)+) => {$(
        // Aligned, so that each loop runs as fast as the others.
        std::arch::global_asm!(
            ".text",
            ".balign 64",
            concat!(".type \"", $symbol, "\", %function"),
            concat!(".globl handle_of_", stringify!($name)),
            concat!("handle_of_", stringify!($name), ":"),
            concat!("\"", $symbol, "\":"),
            body!($body),
            concat!(".size \"", $symbol, "\", . - \"", $symbol, "\""),
        );
        unsafe extern "C" {
            #[link_name = concat!("handle_of_", stringify!($name))]
            fn $name(count: u64, address: *mut u8, stride: usize, callee: *const ());
        }
    )+};
}

functions! {
    outer "outer" call,
    heavy "_ZN4shop5heavy17h0123456789abcdefE" spin,
    light "_ZN4shop4Cart5lightEv" spin,
    frameless "frameless" frameless,
    toucher "toucher" touch,
    hostile "</title><script>document.documentElement.remove()</script>]]>&x;y 7" touch,
}

/// # Safety
///
/// A function that touches must be given `count` pages.
unsafe fn through_outer(function: Function, count: u64, address: *mut u8) {
    // SAFETY: the caller's promise.
    unsafe { outer(count, address, rustix::param::page_size(), function as *const ()) }
}

/// Spends 70% of its time in `shop::heavy` and 30% in `shop::Cart::light`.
pub fn split(rounds: u64) {
    // Rounds of uneven lengths, so that they keep step with no sampling rate.
    let mut lengths = fastrand::Rng::with_seed(1);
    for length in (0..rounds).map(|_| lengths.u64(5_000..15_000)) {
        // SAFETY: they only spin.
        unsafe {
            through_outer(heavy, 7 * length, std::ptr::null_mut());
            through_outer(light, 3 * length, std::ptr::null_mut());
        }
    }
}

pub fn spin_without_a_frame(count: u64) {
    // SAFETY: it only spins.
    unsafe { through_outer(frameless, count, std::ptr::null_mut()) }
}

/// Causes one page fault for each page, in `toucher` unless the place says otherwise.
pub fn fault(place: &str, pages: u64) {
    let page = rustix::param::page_size();
    let length = pages as usize * page;
    // SAFETY: each arm gives the function that much memory, which nothing else uses.
    let touch = |function, address| unsafe { through_outer(function, pages, address) };
    let touch_map = |function, mut memory: MmapMut| {
        let _ = memory.advise(Advice::NoHugePage);
        touch(function, memory.as_mut_ptr());
        // Or the next might get its address.
        std::mem::forget(memory);
    };
    let anonymous = || MmapMut::map_anon(length).unwrap();
    match place {
        "anon" => touch_map(toucher, anonymous()),
        "hostile" => touch_map(hostile, anonymous()),
        "compiled" => touch_map(compile(), anonymous()),
        "heap" => {
            // SAFETY: the C library allows for others who move the break.
            let start = unsafe { libc::sbrk((length + page) as isize) }.cast::<u8>();
            touch(toucher, start.wrapping_add(page));
        }
        // Far below the frames that are in use.
        "stack" => touch(toucher, black_box(&mut 0u8 as *mut u8).wrapping_sub((1 << 20) + length)),
        path => {
            let file =
                fs::File::options().read(true).write(true).create_new(true).open(path).unwrap();
            file.set_len(length as u64).unwrap();
            // SAFETY: the file is new, and the mapping private.
            touch_map(toucher, unsafe { MmapOptions::new().map_copy(&file) }.unwrap());
        }
    }
}

/// A copy of `toucher` in anonymous memory, listed as a runtime lists what it has compiled.
fn compile() -> Function {
    const LENGTH: usize = 32;
    let mut memory = MmapMut::map_anon(LENGTH).unwrap();
    // SAFETY: the function is that long with its padding, and runs at any address.
    memory.copy_from_slice(unsafe { std::slice::from_raw_parts(toucher as *const u8, LENGTH) });
    let start = Box::leak(Box::new(memory.make_exec().unwrap())).as_ptr();
    let line = format!("{:x} {LENGTH:x} Compiled.touch(int)\n", start as usize);
    fs::write(format!("/tmp/perf-{}.map", std::process::id()), line).unwrap();
    // SAFETY: as above.
    unsafe { std::mem::transmute::<*const u8, Function>(start) }
}
