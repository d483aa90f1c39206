//! The thread that writes reports, so that a slow reader delays neither signals nor `--control`.

use std::{
    io,
    os::fd::{AsFd, BorrowedFd, OwnedFd},
    sync::{
        Arc,
        mpsc::{self, Receiver, RecvTimeoutError, Sender},
    },
    thread,
    time::{Duration, Instant},
};

use rustix::event::{EventfdFlags, eventfd};
use tracing::warn;

use super::{
    destination::{WAITING, wait_for_reader},
    logging::warn_all,
    sink::Sink,
    supervision::Parent,
};
use crate::{
    Warning,
    error::{During as _, Result},
    model::Report,
};

const SLOW_READER: &str = "the output is not keeping up with the reports, so some intervals are \
                           longer than requested. No count is lost";

#[derive(Default)]
pub struct Job {
    /// `None` if there are only warnings.
    pub report: Option<Report>,
    pub warnings: Vec<Warning>,
    /// An interval boundary passed while the previous report was being written.
    pub is_late: bool,
    /// Of its run.
    pub is_last: bool,
    /// Another run follows in the same output.
    pub has_next_run: bool,
}

/// The thread sends one for each job.
enum Outcome<S> {
    Written,
    /// The last report is written, and the sink is handed back.
    Finished(S),
    Failed(io::Error),
}

/// The thread is never joined, since it may be blocked for good on a reader that was given up.
pub struct ReportWriter<S> {
    jobs: Sender<Job>,
    outcomes: Receiver<Outcome<S>>,
    /// An eventfd that is readable after each outcome.
    wakeup: Arc<OwnedFd>,
    is_busy: bool,
}

impl<S: Sink> ReportWriter<S> {
    pub fn start(sink: S) -> Result<Self> {
        let flags = EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK;
        let wakeup = Arc::new(eventfd(0, flags).during("create an eventfd")?);
        let (jobs, job_receiver) = mpsc::channel();
        let (outcome_sender, outcomes) = mpsc::channel();
        let thread_wakeup = wakeup.clone();
        let send = move |outcome| {
            let _ = outcome_sender.send(outcome);
            let _ = rustix::io::write(&thread_wakeup, &1u64.to_ne_bytes());
        };
        thread::Builder::new()
            .name("writer".into())
            .spawn(move || write_jobs(sink, &job_receiver, send))
            .during("start a thread")?;
        Ok(Self { jobs, outcomes, wakeup, is_busy: false })
    }

    pub fn is_busy(&self) -> bool {
        self.is_busy
    }

    pub fn submit(&mut self, job: Job) {
        self.is_busy = true;
        // If the thread has ended, its last outcome says why.
        let _ = self.jobs.send(job);
    }

    /// Notices a write that has completed or failed. It does not wait.
    pub fn check(&mut self) -> io::Result<()> {
        let _ = rustix::io::read(&self.wakeup, &mut [0u8; 8]);
        match self.receive(Duration::ZERO) {
            Some(Outcome::Failed(error)) => return Err(error),
            Some(_) => self.is_busy = false,
            None => {}
        }
        Ok(())
    }

    /// Waits for the last job, which was submitted at `since`, and returns the sink.
    pub fn finish(self, since: Instant, parent: Option<&Parent>) -> io::Result<S> {
        wait_for_reader(since, &mut Some(WAITING), parent, |timeout| {
            loop {
                match self.receive(timeout)? {
                    Outcome::Written => {}
                    Outcome::Finished(sink) => return Some(Ok(sink)),
                    Outcome::Failed(error) => return Some(Err(error)),
                }
            }
        })?
    }

    fn receive(&self, timeout: Duration) -> Option<Outcome<S>> {
        match self.outcomes.recv_timeout(timeout) {
            Ok(outcome) => Some(outcome),
            Err(RecvTimeoutError::Timeout) => None,
            Err(RecvTimeoutError::Disconnected) => {
                Some(Outcome::Failed(io::Error::other("the thread that writes reports panicked")))
            }
        }
    }
}

/// Readable when [`ReportWriter::check`] has something to notice.
impl<S> AsFd for ReportWriter<S> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.wakeup.as_fd()
    }
}

fn write_jobs<S: Sink>(mut sink: S, jobs: &Receiver<Job>, send: impl Fn(Outcome<S>)) {
    for job in jobs {
        warn_all(&job.warnings);
        if job.is_late {
            warn!("{SLOW_READER}");
        }
        let ends_output = job.is_last && !job.has_next_run;
        match job.report.map_or(Ok(()), |report| sink.write(&report, ends_output)) {
            Err(error) => return send(Outcome::Failed(error)),
            Ok(()) if job.is_last => return send(Outcome::Finished(sink)),
            Ok(()) => send(Outcome::Written),
        }
    }
}
