//! `--exit-with-parent`.
//!
//! A pidfd is used because the kernel's parent-death signal also comes when only the thread that
//! started us ends.

use std::{
    env,
    os::fd::{AsFd as _, BorrowedFd, OwnedFd},
    sync::Arc,
    time::Duration,
};

use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    io::Errno,
    process::{Pid, PidfdFlags, getpid, getppid, pidfd_open, test_kill_process},
};
use tracing::info;

use crate::error::{During as _, Failure, Result};

#[derive(Clone)]
pub struct Parent {
    /// `None` if it had ended before we looked.
    pidfd: Option<Arc<OwnedFd>>,
    /// The user gave its PID.
    is_named: bool,
}

impl Parent {
    /// How long an orphaned process waits for a blocked reader, since nobody is left to kill it.
    pub const READER_TIMEOUT: Duration = Duration::from_secs(6);

    pub fn watch(named: Option<Pid>) -> Result<Self> {
        let pid = named.or_else(getppid).ok_or_else(|| {
            Failure::usage("--exit-with-parent: cannot watch the parent process")
                .with_cause("it is outside this PID namespace")
                .with_hint("remove the option")
        })?;
        let pidfd = match pidfd_open(pid, PidfdFlags::empty()) {
            // Older kernels answer EINVAL while the number lives on as a session's or a group's.
            Err(_) if test_kill_process(pid) == Err(Errno::SRCH) => None,
            Err(Errno::SRCH) => None,
            pidfd => Some(Arc::new(pidfd.during(format!("watch process {pid}"))?)),
        };
        // Checked after the open, so that the descriptor is for the same process.
        let is_adopted = named.is_none() && (getppid() != Some(pid) || has_adopted_us(pid));
        if is_adopted {
            info!(
                "stopping, because the parent process seems to have exited already. If process \
                 {pid} did start collector, use --exit-with-parent={pid}"
            );
        }
        Ok(Self { pidfd: pidfd.filter(|_| !is_adopted), is_named: named.is_some() })
    }

    /// For when `--ready-fd` had no reader: the process that we watch has then only adopted us.
    pub fn assume_gone_unless_named(&mut self) {
        if !self.is_named {
            self.pidfd = None;
        }
    }

    /// It becomes readable when the parent exits.
    pub fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        self.pidfd.as_deref().map(OwnedFd::as_fd)
    }

    pub fn is_gone(&self) -> bool {
        self.pidfd.as_ref().is_none_or(|pidfd| {
            poll(&mut [PollFd::new(pidfd, PollFlags::IN)], Some(&Timespec::default())) == Ok(1)
        })
    }
}

/// The kernel does not record who started a process. An orphan goes to the first process or to a
/// subreaper, and a child starts in its parent's session.
fn has_adopted_us(parent: Pid) -> bool {
    let us = getpid();
    if env::var("SYSTEMD_EXEC_PID").is_ok_and(|pid| pid == us.to_string()) {
        return false;
    }
    // SAFETY: the call takes no pointer. It gives 0 for a session of another PID namespace.
    let session = |pid: Pid| unsafe { libc::getsid(pid.as_raw_pid()) };
    parent.is_init() || (session(us) != us.as_raw_pid() && session(us) != session(parent))
}
