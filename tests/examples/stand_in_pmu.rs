//! A library that, preloaded, gives a program a PMU whose counts a test decides.
//!
//! It turns each hardware event into the tracepoint of `pread64`, with a filter that lets through
//! only the calls of the workload's step `emit` for that event. All else is the real kernel: the
//! groups, the hook's reads, and the attribution to cgroups. It never runs out of counters.

use std::{
    env,
    ffi::{CString, c_long},
};

use collector_tests::stand_in::{
    FIRST_DESCRIPTOR, FIRST_PACKAGE_TYPE, GENERIC, OTHER_GENERIC, REFUSED, TRACEPOINT,
};
use perf_event_open_sys::{
    bindings::{PERF_TYPE_HARDWARE, PERF_TYPE_RAW, PERF_TYPE_TRACEPOINT, perf_event_attr},
    ioctls,
};

type Syscall = unsafe extern "C" fn(c_long, ...) -> c_long;

fn fail(error: i32) -> c_long {
    // SAFETY: the C library returns this thread's errno.
    unsafe { *libc::__errno_location() = error };
    -1
}

/// Replaces the C library's function.
///
/// # Safety
///
/// The arguments must be right for that system call.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn syscall(
    number: c_long,
    a: c_long,
    b: c_long,
    c: c_long,
    d: c_long,
    e: c_long,
    f: c_long,
) -> c_long {
    // SAFETY: the next definition is the C library's, which has this type.
    let real: Syscall =
        unsafe { std::mem::transmute(libc::dlsym(libc::RTLD_NEXT, c"syscall".as_ptr())) };
    // SAFETY: the caller's own arguments, or an attribute that outlives the call.
    let call = |first: c_long| unsafe { real(number, first, b, c, d, e, f) };
    if number != libc::SYS_perf_event_open || a == 0 {
        return call(a);
    }
    let mut attr = perf_event_attr::default();
    // SAFETY: the caller's attribute begins with its type and its size, and is that long.
    unsafe {
        let size = (a as *const u32).add(1).read().max(64) as usize;
        let length = size.min(size_of::<perf_event_attr>());
        std::ptr::copy_nonoverlapping(a as *const u8, (&raw mut attr).cast(), length);
    }
    let (kind, config) = match attr.type_ {
        PERF_TYPE_HARDWARE => {
            let mut generic = (0..).zip(GENERIC).chain(OTHER_GENERIC);
            match generic.find(|&(number, _)| number as u32 == attr.config as u32) {
                Some((_, config)) => (PERF_TYPE_RAW, config),
                None => return fail(libc::ENOENT),
            }
        }
        PERF_TYPE_RAW | FIRST_PACKAGE_TYPE.. => (attr.type_, attr.config),
        _ => return call(a),
    };
    if env::var(REFUSED).is_ok_and(|refused| refused == format!("{config:x}")) {
        return fail(libc::EBUSY);
    }
    let descriptor = FIRST_DESCRIPTOR + kind;
    let filter = format!("fd == {descriptor} && pos == {config} && count == {}", attr.config1);
    attr.type_ = PERF_TYPE_TRACEPOINT;
    attr.size = size_of::<perf_event_attr>() as u32;
    attr.config = env::var(TRACEPOINT).unwrap().parse().unwrap();
    attr.config1 = 0;
    attr.set_precise_ip(0);
    attr.set_exclude_user(0);
    attr.set_exclude_kernel(0);
    let opened = call((&raw const attr) as c_long);
    if opened >= 0 {
        let filter = CString::new(filter).unwrap();
        // SAFETY: the request only reads the string.
        assert_eq!(unsafe { ioctls::SET_FILTER(opened as i32, filter.as_ptr().cast_mut()) }, 0);
    }
    opened
}
