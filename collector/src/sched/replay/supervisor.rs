//! Starts the workers of a replay, watches them, and makes sure that none is left behind.

use std::{
    io::{self, PipeReader, PipeWriter},
    os::fd::{AsFd as _, BorrowedFd},
    path::Path,
    sync::atomic::Ordering::SeqCst,
    time::{Duration, Instant},
};

use anyhow::{Context as _, Result};

use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    io::Errno,
    process::{
        Pid, Signal, WaitOptions, getpid, kill_process, kill_process_group, set_child_subreaper,
        test_kill_process, wait, waitpgid,
    },
};

use super::{
    cgroups::ReplayCgroups,
    quota::Quotas,
    shared_memory::{ReplayedTimes, SharedMemory, TaskStatus},
    spawn,
    worker::Workers,
};
use crate::{
    error::Failure,
    host::own_monotonic_ns,
    sched::script::{Plan, Script},
    text::escape_os,
};

/// Dropping it kills the workers that are left.
pub struct Replay {
    workers: &'static Workers,
    /// The kernel kills the workers when this is closed, however that comes about.
    kill_switch: Option<PipeWriter>,
    /// Every worker holds the write end, so it hangs up when the last worker has exited.
    alive: PipeReader,
    /// The workers' process group.
    group: Pid,
    _cgroups: ReplayCgroups,
}

/// Waits until one of `pipes` is ready. Returns whether the last of them has no writer left.
fn poll_for_hangup(pipes: &[BorrowedFd<'_>], timeout: Duration) -> bool {
    let mut all: Vec<_> = pipes.iter().map(|pipe| PollFd::new(pipe, PollFlags::IN)).collect();
    let _ = poll(&mut all, Timespec::try_from(timeout).ok().as_ref());
    all.last().is_some_and(|last| last.revents().contains(PollFlags::HUP))
}

impl Replay {
    /// It forks, so this process must have only one thread.
    pub fn start(
        script: Script,
        plan: Plan,
        under: Option<&Path>,
        quotas: &Quotas,
    ) -> Result<Self> {
        let mut cgroups = ReplayCgroups::default();
        let quota_top = quotas.top()?;
        let procs_files = match quota_top.as_deref().or(under) {
            Some(top) => {
                cgroups.create(top, &script, &plan, |path| quotas.has_quota_below(path))?
            }
            None => Vec::new(),
        };
        if let Some(top) = &quota_top {
            quotas.apply(top)?;
        }
        let shared =
            SharedMemory::new(script.tasks.len(), plan.channels.len(), plan.processes.len())?;
        let (kill_switch_reader, kill_switch) = io::pipe()?;
        let (alive, alive_writer) = io::pipe()?;
        set_child_subreaper(Some(getpid()))?;
        let workers: &Workers = Box::leak(Box::new(Workers {
            script,
            plan,
            shared,
            procs_files,
            start: own_monotonic_ns(),
        }));
        let mut kill_switch = Some(kill_switch);
        let first = || {
            // The switch is armed before the child closes its copy of the write end. That copy is
            // the last one if the supervisor has been killed already.
            if spawn::die_with(kill_switch_reader.as_fd()).is_err() {
                return 1;
            }
            kill_switch = None;
            workers.start_unforked_processes();
            0
        };
        let group = spawn::process(first).context("cannot start the first worker")?;
        // The child does this too. Whichever runs first, the group exists from here on.
        let _ = rustix::process::setpgid(Some(group), None);
        drop(alive_writer);
        Ok(Self { workers, kill_switch, alive, group, _cgroups: cgroups })
    }

    pub fn script(&self) -> &Script {
        &self.workers.script
    }

    /// Waits until all workers have exited, `other` is readable, or `timeout` has passed. Returns
    /// whether the replay has finished.
    pub fn wait(&self, other: BorrowedFd<'_>, timeout: Duration) -> Result<bool, Failure> {
        let has_finished = poll_for_hangup(&[other, self.alive.as_fd()], timeout);
        while let Ok(Some(_)) = wait(WaitOptions::NOHANG) {}
        for task in 0..self.script().tasks.len() {
            self.check_task(task)?;
        }
        if has_finished && self.results().any(|result| result.is_none()) {
            return Err(Failure::new("a worker has been killed, so the replay cannot go on"));
        }
        Ok(has_finished)
    }

    fn check_task(&self, index: usize) -> Result<(), Failure> {
        let status = &self.workers.shared.tasks[index];
        let heading = || self.script().tasks[index].heading();
        // As text, so that the hints below are not replaced by the general hint for that errno.
        let cause = |errno: u32| io::Error::from_raw_os_error(errno as i32).to_string();
        if let errno @ 1.. = status.start_errno.load(SeqCst) {
            return Err(Failure::new(format!("cannot start {}", heading()))
                .with_cause(cause(errno))
                .with_hint("raise `ulimit -u` and pids.max, or select fewer tasks with -s"));
        }
        if let errno @ 1.. = status.move_errno.load(SeqCst) {
            let file = escape_os(&self.workers.procs_files[self.workers.plan.process_of[index]]);
            return Err(Failure::new(format!("cannot move {} by writing to {file}", heading()))
                .with_cause(cause(errno))
                .with_hint(
                    "use sudo, and if that cgroup is to hold tasks, enable no controller for its \
                     children",
                ));
        }
        let pid = || Pid::from_raw(status.pid.load(SeqCst) as i32);
        // A process clears its pid before it exits normally, so the pid is read a second time.
        if pid().is_some_and(|pid| test_kill_process(pid) == Err(Errno::SRCH)) && pid().is_some() {
            return Err(Failure::new(format!(
                "the process of {} has been killed, so the replay cannot go on",
                heading()
            )));
        }
        Ok(())
    }

    /// Stops the workers and this process, and returns when they are continued.
    pub fn suspend(&self) {
        let _ = kill_process_group(self.group, Signal::STOP);
        let _ = kill_process(getpid(), Signal::STOP);
        let _ = kill_process_group(self.group, Signal::CONT);
    }

    /// The fraction of all statements that have been run.
    pub fn progress(&self) -> f64 {
        let done: u64 =
            self.workers.shared.tasks.iter().map(|task| task.statements.load(SeqCst)).sum();
        let all: usize = self.script().tasks.iter().map(|task| task.statements.len()).sum();
        done as f64 / all.max(1) as f64
    }

    /// One for each task. It is `None` if the task has not ended.
    pub fn results(&self) -> impl Iterator<Item = Option<ReplayedTimes>> {
        self.workers.shared.tasks.iter().map(TaskStatus::result)
    }
}

impl Drop for Replay {
    fn drop(&mut self) {
        // A worker that is throttled or frozen takes its time to die.
        const TIMEOUT: Duration = Duration::from_secs(5);
        self.kill_switch = None;
        let began = Instant::now();
        // Until they are reaped, their cgroups cannot be removed.
        while let Ok(reaped) = waitpgid(self.group, WaitOptions::NOHANG)
            && began.elapsed() < TIMEOUT
        {
            if reaped.is_none() {
                std::thread::sleep(Duration::from_millis(1));
            }
        }
    }
}
