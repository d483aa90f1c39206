//! The thread that answers the kernel side between reports.

use std::{
    io,
    os::fd::{AsFd as _, OwnedFd},
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use rustix::{
    event::{EventfdFlags, PollFd, PollFlags, Timespec, eventfd, poll},
    io::Errno,
};

use super::{Engine, SharedEngine};
use crate::{
    error::{During as _, Result},
    kernel::Hotplug,
};

/// Dropping it ends the thread.
pub struct Attendant {
    stop: OwnedFd,
    thread: Option<JoinHandle<()>>,
}

impl Attendant {
    /// `starting` is the engine, which the caller has locked.
    pub fn spawn(engine: SharedEngine, starting: &Engine) -> Result<Self> {
        let spawn = || -> io::Result<Self> {
            let stop = eventfd(0, EventfdFlags::CLOEXEC)?;
            let (stopped, doorbell) = (stop.try_clone()?, starting.doorbell()?);
            let (hotplug, patience) = (Hotplug::listen(), starting.patience());
            let work = move || {
                ask_for_prompt_wake_ups();
                while let Err(error) =
                    attend(&engine, &stopped, &doorbell, hotplug.as_ref(), patience)
                {
                    engine.lock().setback(&error);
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
    engine: &SharedEngine,
    stopped: &OwnedFd,
    doorbell: &OwnedFd,
    hotplug: Option<&Hotplug>,
    patience: Duration,
) -> Result<()> {
    let sources =
        [stopped.as_fd(), doorbell.as_fd()].into_iter().chain(hotplug.map(Hotplug::as_fd));
    let mut sources: Vec<_> =
        sources.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)).collect();
    let mut due = Instant::now() + patience;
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
        if cpus_changed || Instant::now() >= due {
            engine.lock().drain()?;
            due = Instant::now() + patience;
        } else if is_ready(1) {
            engine.lock().attend()?;
        }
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
