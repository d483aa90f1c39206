//! `--ready-fd`: telling a supervisor that measuring has started.

use std::{
    fs::File,
    io::Write as _,
    os::fd::{AsRawFd as _, FromRawFd as _, RawFd},
};

use anyhow::Result;

use super::descriptors::{Access, check_descriptor};
use crate::error::Failure;

pub struct Ready(File);

impl Ready {
    pub fn adopt(fd: RawFd) -> Result<Self> {
        if fd == 2 {
            return Err(Failure::usage("--ready-fd 2 would close standard error")
                .with_hint("use another descriptor")
                .into());
        }
        check_descriptor("--ready-fd", fd, Access::Write)?;
        // SAFETY: it is open, it was inherited, and the user has given it to us.
        let file = unsafe { File::from_raw_fd(fd) };
        if fd > 2 {
            // A workload that starts before we are ready must not hold it open.
            rustix::io::fcntl_setfd(&file, rustix::io::FdFlags::CLOEXEC)?;
        }
        Ok(Self(file))
    }

    /// Returns whether the descriptor still had a reader.
    pub fn signal(mut self) -> bool {
        let had_reader = self.0.write_all(b"\n").is_ok();
        // A standard stream's number must not be reused for the next file that is opened.
        if self.0.as_raw_fd() <= 2
            && let Ok(null) = File::options().read(true).write(true).open("/dev/null")
        {
            let mut stream = std::mem::ManuallyDrop::new(self.0.into());
            let _ = rustix::io::dup2(null, &mut stream);
        }
        had_reader
    }
}
