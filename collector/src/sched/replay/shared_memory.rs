//! The memory that all the processes of a replay share.

use std::{
    io,
    sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering::SeqCst},
};

use rustix::{
    mm::{MapFlags, ProtFlags, mmap_anonymous},
    thread::futex,
};

/// Made of atomics only, so that zero is valid and any process may write it at any time.
trait Atomic {}

/// A semaphore with a single waiter. It fills a cache line, because two CPUs take turns to write.
#[repr(align(64))]
pub struct Semaphore(AtomicU32);

impl Atomic for Semaphore {}

impl Semaphore {
    pub fn post(&self) {
        self.0.fetch_add(1, SeqCst);
        let _ = futex::wake(&self.0, futex::Flags::empty(), 1);
    }

    /// The futex sleeps only while the count is 0, so no wake-up is missed. Whatever ends the
    /// sleep, the count is checked again.
    pub fn wait(&self) {
        while self.0.load(SeqCst) == 0 {
            let _ = futex::wait(&self.0, futex::Flags::empty(), 0, None);
        }
        self.0.fetch_sub(1, SeqCst);
    }
}

/// What one task has done so far. Times are in nanoseconds.
#[repr(align(64))]
pub struct TaskStatus {
    /// For the first task of a process, its pid while the process runs. Otherwise 0.
    pub pid: AtomicU32,
    /// The number of statements that it has run.
    pub statements: AtomicU64,
    has_ended: AtomicBool,
    burn: AtomicU64,
    has_runqueue: AtomicBool,
    runqueue: AtomicU64,
    end: AtomicU64,
    /// Not 0 if it could not be started.
    pub start_errno: AtomicU32,
    /// Not 0 if it could not be moved to its cgroup.
    pub move_errno: AtomicU32,
}

impl Atomic for TaskStatus {}

/// What a task took in the replay, in nanoseconds.
#[derive(Clone, Copy, Debug)]
pub struct ReplayedTimes {
    pub burn: u64,
    /// `None` if the kernel does not report it.
    pub runqueue: Option<u64>,
    /// When it ended, from the start of the replay.
    pub end: u64,
}

impl TaskStatus {
    pub fn finish(&self, times: ReplayedTimes) {
        self.burn.store(times.burn, SeqCst);
        self.has_runqueue.store(times.runqueue.is_some(), SeqCst);
        self.runqueue.store(times.runqueue.unwrap_or(0), SeqCst);
        self.end.store(times.end, SeqCst);
        self.has_ended.store(true, SeqCst);
    }

    /// `None` until the task has ended.
    pub fn result(&self) -> Option<ReplayedTimes> {
        self.has_ended.load(SeqCst).then(|| ReplayedTimes {
            burn: self.burn.load(SeqCst),
            runqueue: self.has_runqueue.load(SeqCst).then(|| self.runqueue.load(SeqCst)),
            end: self.end.load(SeqCst),
        })
    }
}

#[derive(Clone, Copy)]
pub struct SharedMemory {
    pub tasks: &'static [TaskStatus],
    pub channels: &'static [Semaphore],
    /// One for each process. Each of its tasks posts to it when it ends.
    pub task_exits: &'static [Semaphore],
}

impl SharedMemory {
    pub fn new(tasks: usize, channels: usize, processes: usize) -> io::Result<Self> {
        Ok(Self {
            tasks: map_shared(tasks)?,
            channels: map_shared(channels)?,
            task_exits: map_shared(processes)?,
        })
    }
}

fn map_shared<T: Atomic>(count: usize) -> io::Result<&'static [T]> {
    let bytes = size_of::<T>() * count.max(1);
    let access = ProtFlags::READ | ProtFlags::WRITE;
    // SAFETY: the mapping is new, zeroed, page-aligned, long enough and never unmapped.
    unsafe {
        let start = mmap_anonymous(std::ptr::null_mut(), bytes, access, MapFlags::SHARED)?;
        Ok(std::slice::from_raw_parts(start.cast(), count))
    }
}
