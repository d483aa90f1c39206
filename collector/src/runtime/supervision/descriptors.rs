//! Inherited file descriptors that an option names by number.

use std::{
    fs::File,
    io,
    os::fd::{FromRawFd as _, RawFd},
};

use crate::error::{Failure, Result};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Access {
    Read,
    Write,
}

/// Checks that an inherited descriptor is open for this access.
pub fn check_descriptor(option: &str, fd: RawFd, access: Access) -> Result<()> {
    // SAFETY: `F_GETFL` changes nothing, whatever the number.
    let flags = unsafe { libc::fcntl(fd, libc::F_GETFL) };
    let (wrong_mode, purpose, redirection) = match access {
        Access::Read => (libc::O_WRONLY, "reading", '<'),
        Access::Write => (libc::O_RDONLY, "writing", '>'),
    };
    if flags < 0 || flags & libc::O_ACCMODE == wrong_mode {
        return Err(Failure::usage(format!("{option}: descriptor {fd} is not open for {purpose}"))
            .with_hint(format!("open it in the shell first, as in {fd}{redirection}FILE")));
    }
    Ok(())
}

/// Duplicates an inherited descriptor. The original stays open.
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
    let error = io::Error::last_os_error();
    Err(Failure::new(format!("{option}: cannot use descriptor {fd}")).with_cause(error))
}
