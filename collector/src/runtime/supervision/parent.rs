//! `--exit-with-parent`.
//!
//! A pidfd is used because the kernel's parent-death signal also comes when only the thread that
//! started us ends.

use std::{
    env,
    os::fd::{AsFd as _, BorrowedFd, OwnedFd},
};

use anyhow::{Context as _, Result};
use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    io::Errno,
    process::{Pid, PidfdFlags, getpid, getppid, pidfd_open, test_kill_process},
};
use tracing::info;

use crate::error::Failure;

pub struct Parent {
    /// `None` if it had ended before we looked.
    pidfd: Option<OwnedFd>,
    /// We were told who it is.
    is_certain: bool,
}

impl Parent {
    pub fn watch(named: Option<Pid>) -> Result<Self> {
        let pid = named.or_else(getppid).ok_or_else(|| Failure::usage("--exit-with-parent: the parent is outside this PID namespace, and cannot be watched; drop the option"))?;
        let pidfd = match pidfd_open(pid, PidfdFlags::empty()) {
            // Older kernels answer EINVAL while the number lives on as a session's or a group's.
            Err(_) if test_kill_process(pid) == Err(Errno::SRCH) => None,
            Err(Errno::SRCH) => None,
            pidfd => Some(pidfd.with_context(|| format!("cannot watch process {pid}"))?),
        };
        // Checked after the open, so that the descriptor is for the same process.
        let is_adopted = named.is_none() && (getppid() != Some(pid) || has_adopted_us(pid));
        if is_adopted {
            info!(
                "the parent has ended already; if process {pid} did start this one, say --exit-with-parent={pid}"
            );
        }
        Ok(Self { pidfd: pidfd.filter(|_| !is_adopted), is_certain: named.is_some() })
    }

    /// Nobody listened for our readiness: the process that we watch has only adopted us.
    pub fn doubt(&mut self) {
        if !self.is_certain {
            self.pidfd = None;
        }
    }

    /// It becomes readable at the parent's end.
    pub fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        self.pidfd.as_ref().map(OwnedFd::as_fd)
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
