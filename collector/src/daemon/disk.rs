//! A thread that does one file's I/O, so that no other thread can be stuck on its disk.

use std::{
    io,
    os::fd::{AsFd, BorrowedFd, OwnedFd},
    sync::{
        Arc,
        mpsc::{self, Receiver, Sender},
    },
    thread,
    time::{Duration, Instant},
};

use rustix::event::{EventfdFlags, eventfd};

use crate::error::{During as _, Result};

/// Wakes the engine thread, which waits for descriptors.
#[derive(Clone)]
pub struct Waker(Arc<OwnedFd>);

impl Waker {
    pub fn new() -> io::Result<Self> {
        Ok(Self(eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?.into()))
    }

    pub fn wake(&self) {
        let _ = rustix::io::write(&self.0, &1u64.to_ne_bytes());
    }

    pub fn reset(&self) {
        let _ = rustix::io::read(&self.0, &mut [0; 8]);
    }
}

impl AsFd for Waker {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// It takes one job at a time, and wakes the engine thread when that is done.
pub struct DiskThread<Job, Outcome> {
    jobs: Sender<Job>,
    outcomes: Receiver<Outcome>,
    busy_since: Option<Instant>,
}

impl<Job: Send + 'static, Outcome: Send + 'static> DiskThread<Job, Outcome> {
    pub fn spawn(
        name: &str,
        waker: Waker,
        mut work: impl FnMut(Job) -> Outcome + Send + 'static,
    ) -> Result<Self> {
        let (jobs, received) = mpsc::channel();
        let (done, outcomes) = mpsc::channel();
        let run = move || {
            for job in received {
                let _ = done.send(work(job));
                waker.wake();
            }
        };
        thread::Builder::new()
            .name(name.into())
            .spawn(run)
            .during(format_args!("start the {name} thread"))?;
        Ok(Self { jobs, outcomes, busy_since: None })
    }

    /// When the job whose outcome has not been collected yet was submitted.
    pub fn busy_since(&self) -> Option<Instant> {
        self.busy_since
    }

    pub fn is_busy(&self) -> bool {
        self.busy_since.is_some()
    }

    /// The thread must not be busy. One that has panicked looks like a disk that never answers.
    pub fn submit(&mut self, job: Job) {
        self.busy_since = Some(Instant::now());
        let _ = self.jobs.send(job);
    }

    /// The job's outcome, if it comes before the job is `max_age` old.
    pub fn collect(&mut self, max_age: Duration) -> Option<Outcome> {
        let timeout = max_age.saturating_sub(self.busy_since?.elapsed());
        let outcome = self.outcomes.recv_timeout(timeout).ok()?;
        self.busy_since = None;
        Some(outcome)
    }
}
