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
    #[error("cannot {action}: {cause}{}", mend(cause))]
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

fn mend(cause: &io::Error) -> &'static str {
    match cause.raw_os_error() {
        Some(libc::EMFILE) => "; raise the limit on open files (ulimit -n), or count fewer events",
        Some(libc::ENOMEM) => "; raise the memory limit, or lower --max-cgroups",
        _ => "",
    }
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
