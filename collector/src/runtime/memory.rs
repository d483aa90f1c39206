//! Reports running out of memory as an ordinary error. Rust's default is to abort.

use std::{
    alloc::{GlobalAlloc, Layout, System},
    panic,
    sync::{
        OnceLock,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
};

use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, raise, sigaction};

const MESSAGE: &[u8] = b"collector: out of memory; raise the memory limit (ulimit -v, or the \
                         container's), or select fewer cgroups or a smaller input file\n";

/// Runs before the message is written, for example to restore the terminal.
pub static CLEAN_UP: OnceLock<fn()> = OnceLock::new();

/// The system's allocator, which ends the process with a message when it fails.
pub struct Allocator;

#[cold]
fn exit() -> ! {
    static IS_CLEANING_UP: AtomicBool = AtomicBool::new(false);
    if let Some(clean_up) = CLEAN_UP.get()
        && !IS_CLEANING_UP.swap(true, SeqCst)
    {
        clean_up();
    }
    let _ = rustix::io::write(rustix::stdio::stderr(), MESSAGE);
    // SAFETY: the call takes no pointer. No destructor or handler runs, which might allocate.
    unsafe { libc::_exit(1) }
}

#[inline]
fn or_exit(memory: *mut u8) -> *mut u8 {
    if memory.is_null() { exit() } else { memory }
}

/// A thread that cannot allocate its stacks panics, or the C library aborts. So a panic or an abort
/// is reported as lack of memory if there is not enough left for one more thread.
pub fn explain_crashes() {
    fn exit_if_exhausted() {
        if memmap2::MmapMut::map_anon(4 << 20).is_err() {
            exit();
        }
    }
    extern "C" fn on_abort(_: i32) {
        exit_if_exhausted();
        let _ = raise(Signal::SIGABRT);
    }
    let default_hook = panic::take_hook();
    panic::set_hook(Box::new(move |info| {
        exit_if_exhausted();
        default_hook(info);
    }));
    let action = SigAction::new(
        SigHandler::Handler(on_abort),
        SaFlags::SA_RESETHAND | SaFlags::SA_NODEFER,
        SigSet::empty(),
    );
    // SAFETY: the handler never returns to what it has interrupted.
    let _ = unsafe { sigaction(Signal::SIGABRT, &action) };
}

// SAFETY: each call is passed on as it came, and its result is returned as it is or not at all.
unsafe impl GlobalAlloc for Allocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: see above.
        or_exit(unsafe { System.alloc(layout) })
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: see above.
        or_exit(unsafe { System.alloc_zeroed(layout) })
    }

    unsafe fn realloc(&self, memory: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: see above.
        or_exit(unsafe { System.realloc(memory, layout, size) })
    }

    unsafe fn dealloc(&self, memory: *mut u8, layout: Layout) {
        // SAFETY: see above.
        unsafe { System.dealloc(memory, layout) }
    }
}
