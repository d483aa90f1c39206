//! The conditions that stop counting, `stat`, `profile` and `sched record`.
//!
//! A command's loop calls [`StopConditions::check`], does its own work, and then sleeps in
//! [`StopConditions::wait`].

use std::{
    os::fd::{AsFd as _, BorrowedFd},
    time::{Duration, Instant},
};

use anyhow::Result;
use rustix::{
    event::{PollFd, PollFlags, poll},
    io::Errno,
};

use super::{
    logging,
    supervision::{Control, Ending, Parent, Signals, Supervision, Workload, take_signals},
};
use crate::{error::Failure, host::processes::Targets};

/// How often `/proc` is read to see whether the target processes have ended.
const TARGET_CHECK_INTERVAL: Duration = Duration::from_millis(20);
/// How soon log lines that found standard error full are tried again.
const LOG_RETRY_INTERVAL: Duration = Duration::from_secs(1);

/// Dropping this ends a workload that is still running.
pub struct StopConditions<'a> {
    signals: &'a Signals,
    supervision: &'a Supervision,
    workload: Option<Workload>,
    deadline: Option<Instant>,
    targets: Option<Targets>,
    next_target_check: Instant,
    is_report_requested: bool,
}

impl<'a> StopConditions<'a> {
    /// Stops at a signal, at the parent's exit, or at `--control`'s `stop`.
    pub fn new(signals: &'a Signals, supervision: &'a Supervision) -> Self {
        Self {
            signals,
            supervision,
            workload: None,
            deadline: None,
            targets: None,
            next_target_check: Instant::now(),
            is_report_requested: false,
        }
    }

    /// Also stops when the workload exits.
    pub fn with_workload(self, workload: Option<Workload>) -> Self {
        Self { workload, ..self }
    }

    /// Also stops at this time.
    pub fn with_deadline(self, deadline: Option<Instant>) -> Self {
        Self { deadline, ..self }
    }

    /// Also stops when all of these processes have ended, if there are any.
    pub fn with_targets(self, targets: Option<Targets>) -> Self {
        Self { targets: targets.filter(|targets| targets.have_ended().is_some()), ..self }
    }

    /// Returns the reason to stop, if there is one. It does not wait.
    ///
    /// `set_enabled` carries out `--control`'s `enable` and `disable`.
    pub fn check(&mut self, set_enabled: impl FnMut(bool) -> Result<()>) -> Result<Option<Ending>> {
        logging::flush(Duration::ZERO);
        let is_orphaned = self.supervision.is_orphaned();
        if is_orphaned {
            logging::set_exit_timeout(Parent::READER_TIMEOUT);
        }
        let (ending, arrived) = take_signals(self.signals, &mut self.workload);
        self.is_report_requested |= arrived.report;
        if ending.is_some() {
            return Ok(ending);
        }
        if is_orphaned {
            return Ok(Some(Ending::Requested));
        }
        if self.deadline.is_some_and(|deadline| deadline <= Instant::now()) {
            return Ok(Some(Ending::TimeUp));
        }
        if self.targets_have_ended() {
            return Ok(Some(Ending::TargetEnded));
        }
        match &self.supervision.control {
            Some(control) => control.run_commands(set_enabled),
            None => Ok(None),
        }
    }

    fn targets_have_ended(&mut self) -> bool {
        let Some(targets) = &self.targets else { return false };
        let now = Instant::now();
        if now < self.next_target_check {
            return false;
        }
        self.next_target_check = now + TARGET_CHECK_INTERVAL;
        targets.have_ended() == Some(true)
    }

    /// Whether SIGUSR1 has arrived since this was last called.
    pub fn take_report_request(&mut self) -> bool {
        std::mem::take(&mut self.is_report_requested)
    }

    /// Sleeps until [`Self::check`] is due, `until` has come, or one of `wakeups` is readable.
    /// Returns whether one of `wakeups` is.
    pub fn wait(&self, until: Option<Instant>, wakeups: &[BorrowedFd<'_>]) -> Result<bool> {
        let now = Instant::now();
        let target_check = self.targets.as_ref().map(|_| self.next_target_check);
        let mut timeout = LOG_RETRY_INTERVAL;
        for time in [until, self.deadline, target_check].into_iter().flatten() {
            timeout = timeout.min(time.saturating_duration_since(now));
        }

        let own = [
            Some(self.signals.as_fd()),
            self.supervision.parent.as_ref().and_then(Parent::descriptor),
            self.supervision.control.as_ref().and_then(Control::descriptor),
        ];
        let mut polled = Vec::new();
        for &fd in wakeups.iter().chain(own.iter().flatten()) {
            polled.push(PollFd::from_borrowed_fd(fd, PollFlags::IN));
        }
        match poll(&mut polled, Some(&timeout.try_into()?)) {
            Ok(_) | Err(Errno::INTR) => {}
            Err(error) => return Err(Failure::system("wait for signals", error).into()),
        }
        Ok(polled[..wakeups.len()].iter().any(|fd| !fd.revents().is_empty()))
    }

    /// Ends a workload that is still running. That can take seconds.
    pub fn end_workload(&mut self) {
        self.workload = None;
    }

    pub fn parent(&self) -> Option<&Parent> {
        self.supervision.parent.as_ref()
    }
}
