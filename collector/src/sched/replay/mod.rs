//! Playing a script with real threads and processes. This process only watches them.

mod cgroups;
mod quota;
mod spawn;
mod stage;
mod worker;

use std::{
    io::{self, PipeReader, PipeWriter},
    os::fd::{AsFd as _, BorrowedFd},
    path::Path,
    sync::atomic::Ordering::SeqCst,
    time::{Duration, Instant},
};

use anyhow::{Context as _, Result, bail};
pub use cgroups::Rebuilt;
pub use quota::{Quota, Quotas};
use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    io::Errno,
    process::{
        Pid, Signal, WaitOptions, getpid, kill_process, kill_process_group, set_child_subreaper,
        test_kill_process, wait, waitpgid,
    },
};
use stage::Stage;
use worker::Play;

use super::script::{Plan, Script};
use crate::{host::own_monotonic_ns, text::escape_os};

/// What a task did, in nanoseconds.
#[derive(Clone, Copy, Debug)]
pub struct Played {
    pub burn: u64,
    pub runqueue: Option<u64>,
    pub end: u64,
}

/// Dropping it kills the workers that are left.
pub struct Replay {
    play: &'static Play,
    /// The kernel kills the workers when this is closed, however that comes about.
    lifeline: Option<PipeWriter>,
    /// Every worker holds its other end.
    alive: PipeReader,
    /// The workers' process group.
    group: Pid,
    _cgroups: Rebuilt,
}

/// Returns whether the last of `pipes` has lost its writers.
fn await_any(pipes: &[BorrowedFd<'_>], timeout: Duration) -> bool {
    let mut all: Vec<_> = pipes.iter().map(|pipe| PollFd::new(pipe, PollFlags::IN)).collect();
    let _ = poll(&mut all, Timespec::try_from(timeout).ok().as_ref());
    all.last().is_some_and(|last| last.revents().contains(PollFlags::HUP))
}

impl Replay {
    /// This process must have one thread.
    pub fn start(
        script: Script,
        plan: Plan,
        under: Option<&Path>,
        quotas: &Quotas,
    ) -> Result<Self> {
        let (mut cgroups, top) = (Rebuilt::default(), quotas.top()?);
        let under = top.as_deref().or(under);
        let homes = under
            .map(|top| cgroups.make(top, &script, &plan, |path| quotas.is_above_one(path)))
            .transpose()?
            .unwrap_or_default();
        top.iter().try_for_each(|top| quotas.set(top))?;
        let stage = Stage::new(script.tasks.len(), plan.channels.len(), plan.processes.len())?;
        let ((tether, lifeline), (alive, held)) = (io::pipe()?, io::pipe()?);
        set_child_subreaper(Some(getpid()))?;
        let play: &Play =
            Box::leak(Box::new(Play { script, plan, stage, homes, start: own_monotonic_ns() }));
        let mut lifeline = Some(lifeline);
        let first = || {
            // Tied before its own copy is closed, which then is the last if we have been killed.
            let tied = spawn::tie_to(tether.as_fd());
            lifeline = None;
            tied.map(|()| play.begin()).map_or(1, |()| 0)
        };
        let group = spawn::process(first).context("cannot start the first worker")?;
        // It does so too. Whichever comes first, the group is there from now on.
        let _ = rustix::process::setpgid(Some(group), None);
        drop(held);
        Ok(Self { play, lifeline, alive, group, _cgroups: cgroups })
    }

    pub fn script(&self) -> &Script {
        &self.play.script
    }

    /// Waits for the end, for `other` to be readable, or for `timeout`. Returns whether it is over.
    pub fn await_end(&self, other: BorrowedFd<'_>, timeout: Duration) -> Result<bool> {
        let is_over = await_any(&[other, self.alive.as_fd()], timeout);
        while let Ok(Some(_)) = wait(WaitOptions::NOHANG) {}
        for (index, (task, progress)) in
            self.script().tasks.iter().zip(self.play.stage.tasks).enumerate()
        {
            let (name, id) = (&task.name, &task.id);
            let cause = |errno: u32| io::Error::from_raw_os_error(errno as i32);
            if let errno @ 1.. = progress.not_started.load(SeqCst) {
                bail!(
                    "cannot start [{name}/{id}]: {}; raise `ulimit -u` and pids.max, or choose fewer tasks with -s",
                    cause(errno)
                );
            }
            if let errno @ 1.. = progress.not_moved.load(SeqCst) {
                let file = escape_os(&self.play.homes[self.play.plan.process_of[index]]);
                bail!(
                    "cannot move [{name}/{id}] by {file}: {}; use sudo, and enable no controller for the children of a cgroup that has tasks itself",
                    cause(errno)
                );
            }
            let pid = || Pid::from_raw(progress.pid.load(SeqCst) as i32);
            // A process clears its pid before it leaves, hence the second look.
            if pid().is_some_and(|pid| test_kill_process(pid) == Err(Errno::SRCH))
                && pid().is_some()
            {
                bail!("the process of [{name}/{id}] has been killed, so the replay is given up");
            }
        }
        if is_over && self.played().any(|played| played.is_none()) {
            bail!("a worker has been killed, so the replay is given up");
        }
        Ok(is_over)
    }

    /// Stops the workers and this process, and returns when they go on.
    pub fn suspend(&self) {
        let _ = kill_process_group(self.group, Signal::STOP);
        let _ = kill_process(getpid(), Signal::STOP);
        let _ = kill_process_group(self.group, Signal::CONT);
    }

    /// The share of the statements that have been played.
    pub fn progress(&self) -> f64 {
        let done: u64 = self.play.stage.tasks.iter().map(|task| task.statements.load(SeqCst)).sum();
        done as f64
            / self.script().tasks.iter().map(|task| task.statements.len()).sum::<usize>().max(1)
                as f64
    }

    /// By task; `None` for one that has not ended.
    pub fn played(&self) -> impl Iterator<Item = Option<Played>> {
        self.play.stage.tasks.iter().map(|task| {
            (task.has_ended.load(SeqCst) != 0).then(|| Played {
                burn: task.burn.load(SeqCst),
                runqueue: Some(task.runqueue.load(SeqCst)).filter(|&time| time != u64::MAX),
                end: task.end.load(SeqCst),
            })
        })
    }
}

impl Drop for Replay {
    fn drop(&mut self) {
        // A worker that is throttled or frozen takes its time to die.
        const TIMEOUT: Duration = Duration::from_secs(5);
        self.lifeline = None;
        let began = Instant::now();
        // Until they are reaped, their cgroups cannot be removed.
        while let (Ok(reaped), true) =
            (waitpgid(self.group, WaitOptions::NOHANG), began.elapsed() < TIMEOUT)
        {
            std::thread::sleep(Duration::from_millis(reaped.is_none().into()));
        }
    }
}
