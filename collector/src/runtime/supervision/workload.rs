//! The COMMAND after `--`: starting it, noticing its exit, and ending it.

use std::{
    ffi::OsString,
    io::{self, Read as _, Write as _},
    os::unix::{net::UnixStream, process::CommandExt as _},
    process::Command,
    thread::{self, sleep},
    time::{Duration, Instant},
};

use anyhow::Context as _;
use nix::sys::signal::SigSet;
use rustix::process::{
    Pid, Resource, Rlimit, Signal, WaitId, WaitIdOptions, WaitOptions, getpid, getppid, getrlimit,
    kill_process, set_child_subreaper, set_parent_process_death_signal, setrlimit, wait, waitid,
};

use super::{
    ending::Ending,
    signals::{Arrived, Signals},
};
use crate::{host::processes, text::escape_os};

/// How long a workload has between SIGTERM and SIGKILL.
const GRACE: Duration = Duration::from_secs(2);

/// A command, and the limits that it would have had without us.
pub struct CommandSpec {
    words: Vec<OsString>,
    limits: [(Resource, Rlimit); 2],
}

/// The exit code that a shell would give, and why.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct NotStarted {
    pub code: u8,
    message: String,
}

impl CommandSpec {
    /// Must be called before counting starts, which raises the limits.
    pub fn new(words: Vec<OsString>) -> Option<Self> {
        let limits =
            [Resource::Nofile, Resource::Memlock].map(|resource| (resource, getrlimit(resource)));
        (!words.is_empty()).then_some(Self { words, limits })
    }

    /// Must be called on the main thread, whose end is what kills the workload if we are killed.
    pub fn start(&self, mask: SigSet) -> Result<Workload, NotStarted> {
        self.spawn(mask, || Ok(()))
    }

    /// The same, but the child waits before its `exec` until `attach` has had its pid.
    pub fn start_after<T: Send>(
        &self,
        mask: SigSet,
        attach: impl FnOnce(Pid) -> crate::error::Result<T> + Send,
    ) -> anyhow::Result<(Workload, T)> {
        let (mut ours, mut theirs) = UnixStream::pair()?;
        let wait = move || {
            let mut may_go = [0];
            theirs.write_all(&getpid().as_raw_pid().to_ne_bytes())?;
            theirs.read_exact(&mut may_go)?;
            if may_go == [1] { Ok(()) } else { Err(io::ErrorKind::Interrupted.into()) }
        };
        // `spawn` returns only after the `exec`, so another thread must do the attaching.
        let (workload, attached) = thread::scope(|scope| {
            let attaching = scope.spawn(move || {
                let mut pid = [0; 4];
                ours.read_exact(&mut pid).ok()?;
                let attached = attach(Pid::from_raw(i32::from_ne_bytes(pid))?);
                ours.write_all(&[attached.is_ok().into()]).ok().map(|()| attached)
            });
            (self.spawn(mask, wait), attaching.join().ok().flatten())
        });
        let attached = attached.transpose()?;
        Ok((workload?, attached.context("the workload ended before it could be counted")?))
    }

    /// `last_step` runs between fork and exec, and so must neither allocate nor lock.
    fn spawn(
        &self,
        mask: SigSet,
        mut last_step: impl FnMut() -> io::Result<()> + Send + Sync + 'static,
    ) -> Result<Workload, NotStarted> {
        let limits = self.limits;
        let us = getpid();
        let has_children = waitid(
            WaitId::All,
            WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT,
        )
        .is_ok();
        let earlier_children =
            if has_children { processes::descendants(us, &[]) } else { Vec::new() };
        // The workload's orphans then stay our descendants, and can be found.
        let _ = set_child_subreaper(Some(us));

        let mut command = Command::new(&self.words[0]);
        command.args(&self.words[1..]);
        let prepare = move || {
            set_parent_process_death_signal(Some(Signal::KILL))?;
            if getppid() != Some(us) {
                return Err(io::ErrorKind::Interrupted.into());
            }
            for (resource, limit) in limits {
                setrlimit(resource, limit)?;
            }
            last_step()?;
            Ok(mask.thread_set_mask()?)
        };
        // SAFETY: between fork and exec, the closure makes system calls and allocates nothing.
        match unsafe { command.pre_exec(prepare) }.spawn() {
            Ok(child) => {
                Ok(Workload { pid: Pid::from_child(&child), exit_code: None, earlier_children })
            }
            Err(error) => Err(NotStarted {
                code: if error.kind() == io::ErrorKind::NotFound { 127 } else { 126 },
                message: format!("cannot run {}: {error}", escape_os(&self.words[0])),
            }),
        }
    }
}

/// Dropping it ends it and its descendants, unless it has been detached.
pub struct Workload {
    pid: Pid,
    exit_code: Option<u8>,
    /// The children that we had before it, such as a shell's `>(tee log)`.
    earlier_children: Vec<Pid>,
}

impl Workload {
    /// Once it has ended: its exit code, or 128 and the signal.
    pub fn exit_code(&mut self) -> Option<u8> {
        while let Ok(Some((pid, status))) = wait(WaitOptions::NOHANG) {
            if pid == self.pid {
                self.exit_code = status
                    .exit_status()
                    .or(status.terminating_signal().map(|signal| 128 + signal))
                    .map(|code| code as u8);
            }
        }
        self.exit_code
    }

    /// Its exit code; or 0 if a stop signal comes first, which ends it.
    pub fn wait(self, signals: &Signals) -> u8 {
        let mut this = Some(self);
        loop {
            signals.await_one(Duration::MAX);
            if let (Some(ending), _) = take_signals(signals, &mut this) {
                return ending.exit_code();
            }
        }
    }

    /// For one that has ended by itself: what it chose to leave running stays.
    fn detach(self) {
        std::mem::forget(self);
    }

    fn remaining(&mut self) -> Vec<Pid> {
        let is_running = self.exit_code().is_none();
        let mut remaining = processes::descendants(getpid(), &self.earlier_children);
        if is_running && !remaining.contains(&self.pid) {
            remaining.push(self.pid);
        }
        remaining
    }
}

/// Takes the pending signals, and says whether they or the workload's exit stop the run. A workload
/// that has exited by itself is detached.
pub fn take_signals(
    signals: &Signals,
    workload: &mut Option<Workload>,
) -> (Option<Ending>, Arrived) {
    let arrived = signals.take();
    let exit_code = workload.as_mut().and_then(Workload::exit_code);
    // Ctrl-C reaches us before the workload can have died of it, but perhaps only just.
    if arrived.stop || (exit_code.is_some() && signals.take().stop) {
        return (Some(Ending::Requested), arrived);
    }
    if exit_code.is_some()
        && let Some(workload) = workload.take()
    {
        workload.detach();
    }
    (exit_code.map(Ending::Workload), arrived)
}

impl Drop for Workload {
    fn drop(&mut self) {
        let began = Instant::now();
        for pid in self.remaining() {
            // A stopped process must be woken to act on the signal.
            let _ = kill_process(pid, Signal::TERM).and_then(|()| kill_process(pid, Signal::CONT));
        }
        let mut pause = Duration::from_millis(1);
        // A process that survives SIGKILL for this long is not ours to signal, or is stuck in a
        // driver.
        while began.elapsed() < 2 * GRACE {
            let remaining = self.remaining();
            if remaining.is_empty() {
                return;
            }
            if began.elapsed() >= GRACE {
                for pid in remaining {
                    let _ = kill_process(pid, Signal::KILL);
                }
            }
            sleep(pause);
            pause = (2 * pause).min(Duration::from_millis(50));
        }
    }
}
