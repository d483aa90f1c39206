//! The thread that handles cgroup events and CPU hotplug between reports.

use std::{
    io,
    os::fd::{AsFd as _, BorrowedFd, OwnedFd},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use rustix::{
    event::{EventfdFlags, PollFd, PollFlags, Timespec, eventfd, poll},
    io::Errno,
};

use super::Engine;
use crate::{
    error::{During as _, Result},
    kernel::counting::Hotplug,
};

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// What the thread that runs an engine waits for.
pub struct Wakeups {
    events: OwnedFd,
    hotplug: Option<Hotplug>,
}

#[derive(Clone, Copy, Default)]
pub struct Woken {
    /// The caller's own descriptor is readable.
    pub by_caller: bool,
    pub cpus_changed: bool,
}

impl Engine {
    pub fn wakeups(&self) -> Result<Wakeups> {
        let events = self.source.as_fd().try_clone_to_owned().during("wait for cgroup events")?;
        Ok(Wakeups { events, hotplug: Hotplug::listen() })
    }
}

impl Wakeups {
    /// How long to pause after an error, so that a lasting one does not take a whole CPU.
    pub const RETRY_AFTER: Duration = Duration::from_millis(100);

    /// Waits for a cgroup event, a change of CPUs, the caller's descriptor, or the deadline.
    pub fn wait(&self, callers: BorrowedFd<'_>, deadline: Instant) -> Result<Woken> {
        let all = [callers, self.events.as_fd()]
            .into_iter()
            .chain(self.hotplug.as_ref().map(Hotplug::as_fd));
        let mut all: Vec<_> = all.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)).collect();
        let timeout = deadline.saturating_duration_since(Instant::now());
        match poll(&mut all, Some(&Timespec::try_from(timeout).unwrap_or_default())) {
            Err(Errno::INTR) => return Ok(Woken::default()),
            result => result.during("wait for cgroup events")?,
        };
        let is_ready = |index: usize| all.get(index).is_some_and(|fd| !fd.revents().is_empty());
        Ok(Woken {
            by_caller: is_ready(0),
            cpus_changed: is_ready(2)
                && self.hotplug.as_ref().is_some_and(Hotplug::take_cpu_events),
        })
    }

    /// How long a moved task is charged to its old cgroup depends on how soon this thread runs.
    /// From Linux 6.12 a thread that asks for the shortest time slice may preempt others when it
    /// wakes; it gets no more CPU time for that. Earlier kernels ignore the request.
    pub fn ask_for_prompt_wake_ups() {
        const SHORTEST_SLICE_NS: u64 = 100_000;
        // SAFETY: zero is valid for a struct of integers, and both calls are given its true size.
        unsafe {
            let mut attr: libc::sched_attr = std::mem::zeroed();
            let size = size_of_val(&attr) as u32;
            if libc::syscall(libc::SYS_sched_getattr, 0, &raw mut attr, size, 0) == 0
                && attr.sched_policy == libc::SCHED_OTHER as u32
            {
                attr.sched_runtime = SHORTEST_SLICE_NS;
                libc::syscall(libc::SYS_sched_setattr, 0, &raw const attr, 0);
            }
        }
    }
}

/// Dropping it ends the thread.
pub struct Watcher {
    stop: OwnedFd,
    thread: Option<JoinHandle<()>>,
}

impl Watcher {
    pub fn spawn(engine: Arc<Mutex<Engine>>, wakeups: Wakeups) -> Result<Self> {
        let spawn = || -> io::Result<Self> {
            let stop = eventfd(0, EventfdFlags::CLOEXEC)?;
            let stopped = stop.try_clone()?;
            let work = move || {
                Wakeups::ask_for_prompt_wake_ups();
                while let Err(error) = watch(&engine, &wakeups, &stopped) {
                    lock(&engine).warn_of_transient_error(&error);
                    thread::sleep(Wakeups::RETRY_AFTER);
                }
            };
            Ok(Self {
                stop,
                thread: Some(thread::Builder::new().name("watcher".into()).spawn(work)?),
            })
        };
        spawn().during("start the thread that follows the cgroups")
    }
}

impl Drop for Watcher {
    fn drop(&mut self) {
        let is_told = rustix::io::write(&self.stop, &1u64.to_ne_bytes()).is_ok();
        if let Some(thread) = self.thread.take().filter(|_| is_told) {
            // A panic there has been printed already.
            let _ = thread.join();
        }
    }
}

fn watch(engine: &Mutex<Engine>, wakeups: &Wakeups, stopped: &OwnedFd) -> Result<()> {
    loop {
        let deadline = lock(engine).next_drain();
        let woken = wakeups.wait(stopped.as_fd(), deadline)?;
        if woken.by_caller {
            return Ok(());
        }
        let mut engine = lock(engine);
        engine.handle_events();
        if woken.cpus_changed || engine.needs_drain() {
            engine.drain()?;
        }
    }
}
