//! The error that the library's public functions return.

use std::io;

/// Why counting could not start or continue. Each message says what failed and what to do.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// An event or a metric is misspelt, unknown, or cannot be counted per cgroup.
    #[error("{0}")]
    Event(String),
    /// A cgroup does not exist, or a pattern or a list of cgroups is malformed.
    #[error("{0}")]
    Cgroup(String),
    /// Another setting is out of range.
    #[error("{0}")]
    Setting(String),
    /// The process lacks a privilege.
    #[error("{0}")]
    Permission(String),
    /// The machine lacks something that counting needs.
    #[error("{0}")]
    Unsupported(String),
    /// A system call failed for another reason.
    #[error("cannot {action}: {cause}{}", hint_suffix(cause))]
    System {
        /// What was being done.
        action: String,
        /// The error that the system returned.
        cause: io::Error,
    },
}

impl Error {
    /// Whether the request was wrong, rather than the machine.
    pub fn is_usage(&self) -> bool {
        matches!(self, Self::Event(_) | Self::Cgroup(_) | Self::Setting(_))
    }
}

/// The result of the library's functions.
pub type Result<T, E = Error> = std::result::Result<T, E>;

fn hint_suffix(cause: &io::Error) -> String {
    resource_hint(cause).map(|hint| format!("; {hint}")).unwrap_or_default()
}

/// The fix for a resource that has run out, whatever it was needed for.
pub(super) fn resource_hint(cause: &io::Error) -> Option<&'static str> {
    Some(match cause.raw_os_error()? {
        libc::EMFILE => "raise the limit on open files (ulimit -n)",
        libc::ENOMEM => "raise the memory limit, or lower --max-cgroups",
        libc::EAGAIN => "raise the limits on memory and on processes (ulimit -v and -u, pids.max)",
        libc::ENOSPC | libc::EDQUOT => "free some disk space, or write elsewhere",
        libc::EFBIG => "raise the limit on file size (ulimit -f), or write elsewhere",
        _ => return None,
    })
}
