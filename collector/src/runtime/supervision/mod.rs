//! How a counting command and whoever started it talk: signals, descriptors and processes.

mod control;
mod ending;
mod parent;
mod ready;
mod signals;
mod workload;

use std::{
    fs::File,
    os::fd::{FromRawFd as _, RawFd},
    path::Path,
};

use anyhow::Result;
use control::Control;
pub use ending::Ending;
use parent::Parent;
pub use ready::Ready;
pub use signals::{Signals, doorbell};
pub use workload::{CommandSpec, NotStarted, Workload};

use crate::error::Failure;

#[derive(clap::Args)]
#[group(id = "Supervision")]
#[command(next_help_heading = "Supervision")]
pub struct Args {
    /// Write a newline to descriptor N, and close it, once counting has begun
    #[arg(long, value_name = "N")]
    ready_fd: Option<RawFd>,
    /// Stop, with a last report, when the process that started this one ends; give its PID to be
    /// sure of noticing an end that came before our start
    #[arg(long, value_name = "PID", num_args = 0..=1, require_equals = true, value_parser = crate::runtime::values::pid)]
    exit_with_parent: Option<Option<rustix::process::Pid>>,
    /// Take the commands enable, disable, stop and ping from CTL, and answer ack on ACK
    #[arg(long, value_name = "fifo:CTL[,ACK]|fd:CTL[,ACK]")]
    control: Option<String>,
}

pub struct Supervision {
    ready: Option<Ready>,
    pub parent: Option<Parent>,
    pub control: Option<Control>,
}

impl Args {
    /// Must be called before this process opens anything, or a descriptor that the user has named
    /// by mistake could be one of our own.
    pub fn adopt(&self) -> Result<Supervision> {
        let ready = self.ready_fd.map(Ready::adopt).transpose()?;
        let control = self.control.as_deref().map(Control::open).transpose()?;
        let parent = self.exit_with_parent.map(Parent::watch).transpose()?;
        Ok(Supervision { ready, parent, control })
    }

    /// For a command that writes to standard output unless it has `-o`.
    pub fn spare_the_output(&self, output: Option<&Path>) -> Result<(), Failure> {
        if self.ready_fd == Some(1) && output.is_none() {
            return Err(Failure::usage(
                "--ready-fd 1 would close the output; use another descriptor, or -o",
            ));
        }
        Ok(())
    }

    pub fn has_control(&self) -> bool {
        self.control.is_some()
    }
}

impl Supervision {
    pub fn signal_ready(&mut self) {
        let was_heard = self.ready.take().is_none_or(Ready::signal);
        if let (Some(parent), false) = (&mut self.parent, was_heard) {
            parent.doubt();
        }
    }

    pub fn is_orphaned(&self) -> bool {
        self.parent.as_ref().is_some_and(Parent::is_gone)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Access {
    Read,
    Write,
}

/// Checks that an inherited descriptor is open in that way.
pub fn check_descriptor(option: &str, fd: RawFd, access: Access) -> Result<(), Failure> {
    // SAFETY: `F_GETFL` only looks, at any number.
    let flags = unsafe { libc::fcntl(fd, libc::F_GETFL) };
    let (wrong, way, example) = match access {
        Access::Read => (libc::O_WRONLY, "reading", '<'),
        Access::Write => (libc::O_RDONLY, "writing", '>'),
    };
    if flags < 0 || flags & libc::O_ACCMODE == wrong {
        return Err(Failure::usage(format!(
            "{option}: descriptor {fd} is not open for {way}; open it first, as in {fd}{example}FILE"
        )));
    }
    Ok(())
}

/// A copy of an inherited descriptor, which stays open itself.
pub fn copy_descriptor(option: &str, fd: RawFd, access: Access) -> Result<File> {
    check_descriptor(option, fd, access)?;
    // Far above the numbers that people choose, so that a later option cannot name this copy.
    for lowest in [512, 3] {
        // SAFETY: the descriptor is open, and a result that is not negative is a new one.
        if let copy @ 0.. = unsafe { libc::fcntl(fd, libc::F_DUPFD_CLOEXEC, lowest) } {
            // SAFETY: as above.
            return Ok(unsafe { File::from_raw_fd(copy) });
        }
    }
    Err(anyhow::Error::new(std::io::Error::last_os_error())
        .context(format!("{option}: cannot use descriptor {fd}")))
}
