//! `--ready-fd`: telling a supervisor that counting has begun.

use std::{
    fs::File,
    io::Write as _,
    os::fd::{AsRawFd as _, FromRawFd as _, RawFd},
};

use anyhow::Result;

use super::Usage;

pub struct Ready(File);

impl Ready {
    /// Must be called before this process opens anything, or the number could be one of our own.
    pub fn adopt(fd: RawFd) -> Result<Self> {
        // SAFETY: `F_GETFL` only looks, at any number.
        let flags = unsafe { libc::fcntl(fd, libc::F_GETFL) };
        if flags < 0 || flags & libc::O_ACCMODE == libc::O_RDONLY {
            return Err(Usage(format!("--ready-fd {fd} is not open for writing; pass the writing end of a pipe, as in {fd}>FIFO")).into());
        }
        // SAFETY: it is open, it was inherited, and the user has given it to us.
        Ok(Self(unsafe { File::from_raw_fd(fd) }))
    }

    pub fn signal(mut self) {
        // A supervisor that no longer listens is no reason to stop.
        let _ = self.0.write_all(b"\n");
        // A standard stream's number must not fall to the next file that is opened.
        if let (0..=2, Ok(null)) =
            (self.0.as_raw_fd(), File::options().read(true).write(true).open("/dev/null"))
        {
            let mut stream = std::mem::ManuallyDrop::new(self.0.into());
            let _ = rustix::io::dup2(null, &mut stream);
        }
    }
}
