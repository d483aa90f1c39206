//! The memory that all the processes of a replay share.

use std::{
    io,
    sync::atomic::{AtomicU32, AtomicU64, Ordering::SeqCst},
};

use rustix::{
    mm::{MapFlags, ProtFlags, mmap_anonymous},
    thread::futex,
};

/// Made of atomics only, so that zero is valid and any process may write it at any time.
trait Atomic {}

/// A count that one thread waits for. A cache line, since two CPUs take turns at it.
#[repr(align(64))]
pub struct Semaphore(AtomicU32);

impl Atomic for Semaphore {}

impl Semaphore {
    pub fn give(&self) {
        self.0.fetch_add(1, SeqCst);
        let _ = futex::wake(&self.0, futex::Flags::empty(), 1);
    }

    /// The kernel sleeps only while the count is 0, so a wake-up is never missed; and whatever ends
    /// the sleep, the count is looked at again.
    pub fn take(&self) {
        while self.0.load(SeqCst) == 0 {
            let _ = futex::wait(&self.0, futex::Flags::empty(), 0, None);
        }
        self.0.fetch_sub(1, SeqCst);
    }
}

/// What one task has done. Times are nanoseconds.
#[repr(align(64))]
pub struct Progress {
    /// Its process, from just before it is started until it has ended.
    pub pid: AtomicU32,
    pub has_ended: AtomicU32,
    pub statements: AtomicU64,
    pub burn: AtomicU64,
    /// `u64::MAX` if the kernel does not say.
    pub runqueue: AtomicU64,
    /// Since the start.
    pub end: AtomicU64,
    /// An errno, if it could not be started or moved to its cgroup.
    pub not_started: AtomicU32,
    pub not_moved: AtomicU32,
}

impl Atomic for Progress {}

#[derive(Clone, Copy)]
pub struct Stage {
    pub tasks: &'static [Progress],
    pub channels: &'static [Semaphore],
    /// By process: given once by each of its tasks that ends.
    pub endings: &'static [Semaphore],
}

impl Stage {
    pub fn new(tasks: usize, channels: usize, processes: usize) -> io::Result<Self> {
        Ok(Self { tasks: shared(tasks)?, channels: shared(channels)?, endings: shared(processes)? })
    }
}

fn shared<T: Atomic>(count: usize) -> io::Result<&'static [T]> {
    let (bytes, access) = (size_of::<T>() * count.max(1), ProtFlags::READ | ProtFlags::WRITE);
    // SAFETY: the mapping is new, zeroed, page-aligned, long enough and never unmapped.
    unsafe {
        let start = mmap_anonymous(std::ptr::null_mut(), bytes, access, MapFlags::SHARED)?;
        Ok(std::slice::from_raw_parts(start.cast(), count))
    }
}
