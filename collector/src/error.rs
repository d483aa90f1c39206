//! The library's error.

use std::io;

/// Why counting could not start or go on. Each message says what failed and what to do.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// An event or a metric is misspelt, unknown, or cannot be given to a cgroup.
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
    /// What an earlier process left in the kernel cannot be taken over.
    #[doc(hidden)]
    #[error("the saved state does not fit: {0}")]
    Misfit(&'static str),
    /// A system call failed for another reason.
    #[error("cannot {action}: {cause}{}", mend(cause).unwrap_or_default())]
    System {
        /// What was being done.
        action: String,
        /// What the system answered.
        cause: io::Error,
    },
}

impl Error {
    /// Whether the request was wrong, rather than the machine.
    pub fn is_usage(&self) -> bool {
        matches!(self, Self::Event(_) | Self::Cgroup(_) | Self::Setting(_))
    }
}

/// For a resource that has run out, whatever it was wanted for.
pub(crate) fn mend(cause: &io::Error) -> Option<&'static str> {
    Some(match cause.raw_os_error()? {
        libc::EMFILE => "; raise the limit on open files (ulimit -n)",
        libc::ENOMEM => "; raise the memory limit, or lower --max-cgroups",
        libc::EAGAIN => {
            "; raise the limits on memory and on processes (ulimit -v and -u, pids.max)"
        }
        libc::ENOSPC | libc::EDQUOT => "; make room, or write elsewhere",
        libc::EFBIG => "; raise the limit on file size (ulimit -f), or write elsewhere",
        _ => return None,
    })
}

/// The same, or else for a path that the user has given.
pub(crate) fn any_mend(cause: &io::Error) -> &'static str {
    mend(cause).unwrap_or(match cause.kind() {
        io::ErrorKind::NotFound | io::ErrorKind::NotADirectory => "; check the path",
        io::ErrorKind::IsADirectory => "; name a file",
        io::ErrorKind::PermissionDenied => "; check its permissions, or use sudo",
        _ => "",
    })
}

/// A failure as every message gives it: what, why, and what to do, which is `usual` unless a
/// resource has run out or the cause has its own.
pub(crate) fn failure(what: impl std::fmt::Display, cause: io::Error, usual: &str) -> io::Error {
    let usual = if cause.to_string().contains("; ") { String::new() } else { format!("; {usual}") };
    let mend = mend(&cause).unwrap_or(&usual);
    io::Error::new(cause.kind(), format!("{what}: {cause}{mend}"))
}

/// The result of the library's calls.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Turns a failed system call into an [`Error`] that says what it was for.
pub(crate) trait During<T> {
    fn during(self, action: impl std::fmt::Display) -> Result<T>;
}

impl<T, E: Into<io::Error>> During<T> for Result<T, E> {
    fn during(self, action: impl std::fmt::Display) -> Result<T> {
        self.map_err(|cause| Error::System { action: action.to_string(), cause: cause.into() })
    }
}
