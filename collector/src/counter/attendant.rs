//! The thread that answers the kernel side between reports.

use std::{
    io,
    os::fd::{AsFd as _, OwnedFd},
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
    kernel::Hotplug,
};

/// An engine, or what holds one and must take part in its drains.
pub trait Attended: Send + 'static {
    fn engine(&mut self) -> &mut Engine;
    fn drain(&mut self) -> Result<()>;
}

pub struct Shared<T>(Arc<Mutex<T>>);

impl<T> Shared<T> {
    pub fn new(attended: T) -> Self {
        Self(Arc::new(Mutex::new(attended)))
    }

    pub fn lock(&self) -> MutexGuard<'_, T> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl<T> Clone for Shared<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

/// Dropping it ends the thread.
pub struct Attendant {
    stop: OwnedFd,
    thread: Option<JoinHandle<()>>,
}

impl Attendant {
    /// `starting` is the engine, which the caller has locked.
    pub fn spawn(attended: Shared<impl Attended>, starting: &Engine) -> Result<Self> {
        let spawn = || -> io::Result<Self> {
            let stop = eventfd(0, EventfdFlags::CLOEXEC)?;
            let (stopped, doorbell) = (stop.try_clone()?, starting.doorbell()?);
            let hotplug = Hotplug::listen();
            let work = move || {
                ask_for_prompt_wake_ups();
                while let Err(error) = attend(&attended, &stopped, &doorbell, hotplug.as_ref()) {
                    attended.lock().engine().setback(&error);
                    thread::sleep(Duration::from_millis(100));
                }
            };
            Ok(Self {
                stop,
                thread: Some(thread::Builder::new().name("attendant".into()).spawn(work)?),
            })
        };
        spawn().during("start the thread that follows the cgroups")
    }
}

impl Drop for Attendant {
    fn drop(&mut self) {
        if let (Ok(_), Some(thread)) =
            (rustix::io::write(&self.stop, &1u64.to_ne_bytes()), self.thread.take())
        {
            // A panic there has been printed already.
            let _ = thread.join();
        }
    }
}

fn attend(
    attended: &Shared<impl Attended>,
    stopped: &OwnedFd,
    doorbell: &OwnedFd,
    hotplug: Option<&Hotplug>,
) -> Result<()> {
    let sources =
        [stopped.as_fd(), doorbell.as_fd()].into_iter().chain(hotplug.map(Hotplug::as_fd));
    let mut sources: Vec<_> =
        sources.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)).collect();
    let mut due = attended.lock().engine().due();
    loop {
        let wait =
            Timespec::try_from(due.saturating_duration_since(Instant::now())).unwrap_or_default();
        match poll(&mut sources, Some(&wait)) {
            Err(Errno::INTR) => continue,
            result => result.during("wait for changes to the cgroups")?,
        };
        let is_ready =
            |index: usize| sources.get(index).is_some_and(|source| !source.revents().is_empty());
        if is_ready(0) {
            return Ok(());
        }
        let cpus_changed = is_ready(2) && hotplug.is_some_and(Hotplug::has_news);
        let mut attended = attended.lock();
        if attended.engine().listen()? || cpus_changed {
            attended.drain()?;
        }
        due = attended.engine().due();
    }
}

/// How long a moved task is charged to its old cgroup depends on how soon this thread runs. From
/// Linux 6.12 a thread that asks for the shortest time slice may preempt others when it wakes; it
/// gets no more CPU time for that. Earlier kernels ignore the request.
fn ask_for_prompt_wake_ups() {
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
