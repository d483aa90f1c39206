//! Signals, read from a signalfd. No handler ever runs, so none interrupts a read or a write, and a
//! second Ctrl-C cannot cut a report in half.

use std::{
    io,
    os::fd::{AsFd as _, BorrowedFd},
    time::Duration,
};

use nix::sys::{
    signal::{SigSet, Signal},
    signalfd::{SfdFlags, SignalFd},
};
use rustix::event::{PollFd, PollFlags, poll};
use tokio::io::{Interest, unix::AsyncFd};

/// The usual three, and the others that people send and that would kill us with a workload running.
const STOPS: [Signal; 7] = [
    Signal::SIGINT,
    Signal::SIGTERM,
    Signal::SIGHUP,
    Signal::SIGQUIT,
    Signal::SIGUSR2,
    Signal::SIGALRM,
    Signal::SIGXCPU,
];

/// What has arrived since the last call of [`Signals::take`].
#[derive(Clone, Copy, Debug, Default)]
pub struct Arrived {
    pub stop: bool,
    /// SIGUSR1: a report is wanted now.
    pub report: bool,
    /// SIGHUP, to a daemon.
    pub reload: bool,
    /// Ctrl-Z, if it is being caught.
    pub suspend: bool,
}

pub struct Signals {
    fd: SignalFd,
    blocked: SigSet,
    is_daemon: bool,
    /// The mask that we were started with, which a workload must get back.
    pub inherited: SigSet,
}

impl Signals {
    /// Must be called before any thread is started, since threads inherit the mask.
    pub fn take_over() -> io::Result<Self> {
        Self::new(false)
    }

    pub fn take_over_for_a_daemon() -> io::Result<Self> {
        Self::new(true)
    }

    fn new(is_daemon: bool) -> io::Result<Self> {
        // Past a limit on file size, the write is to fail with an error, not the process to die.
        let mut set = SigSet::from_iter(STOPS.into_iter().chain([
            Signal::SIGUSR1,
            Signal::SIGCHLD,
            Signal::SIGXFSZ,
        ]));
        // Under `nohup`, a hang-up is meant to be ignored.
        if is_ignored(libc::SIGHUP) && !is_daemon {
            set.remove(Signal::SIGHUP);
        }
        // If SIGCHLD is ignored, the kernel discards exit codes.
        // SAFETY: the default action runs no handler.
        unsafe { libc::signal(libc::SIGCHLD, libc::SIG_DFL) };
        let inherited = set.thread_swap_mask(nix::sys::signal::SigmaskHow::SIG_BLOCK)?;
        Ok(Self {
            fd: SignalFd::with_flags(&set, SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK)?,
            blocked: set,
            is_daemon,
            inherited,
        })
    }

    /// Catches Ctrl-Z, for a command whose workers do not get the terminal's signals.
    pub fn catch_suspension(&self) -> io::Result<()> {
        let set = self.blocked | Signal::SIGTSTP;
        Ok(set.thread_block().and_then(|()| self.fd.set_mask(&set))?)
    }

    /// Takes the pending signals, without waiting.
    pub fn take(&self) -> Arrived {
        let mut arrived = Arrived::default();
        while let Ok(Some(signal)) = self.fd.read_signal() {
            match Signal::try_from(signal.ssi_signo as i32) {
                Ok(Signal::SIGUSR1) => arrived.report = true,
                Ok(Signal::SIGTSTP) => arrived.suspend = true,
                Ok(Signal::SIGHUP) if self.is_daemon => arrived.reload = true,
                Ok(signal) if STOPS.contains(&signal) => arrived.stop = true,
                _ => {}
            }
        }
        arrived
    }

    /// The same, after waiting for one.
    pub fn wait(&self) -> Arrived {
        self.await_one(Duration::MAX);
        self.take()
    }

    /// Waits until a signal is pending, and leaves it so.
    pub fn await_one(&self, timeout: Duration) {
        let _ = poll(&mut [PollFd::new(&self.fd, PollFlags::IN)], timeout.try_into().ok().as_ref());
    }

    /// For a tokio runtime: becomes readable when a signal is pending.
    pub fn readiness(&self) -> io::Result<AsyncFd<BorrowedFd<'_>>> {
        // SAFETY: the borrow keeps the descriptor open and unchanged while it is registered.
        Ok(unsafe { AsyncFd::register_with_interest(self.fd.as_fd(), Interest::READABLE) }?)
    }
}

impl std::os::fd::AsFd for Signals {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}

fn is_ignored(signal: i32) -> bool {
    // SAFETY: zero is a valid `sigaction`, and with no new action the call only reads the old one.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &raw mut action) == 0
            && action.sa_sigaction == libc::SIG_IGN
    }
}
