//! Signals, as things to read. None is ever delivered, so none interrupts a read or a write, and a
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

/// What has arrived since the last look.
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
    taken: SigSet,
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
        // Under `nohup`, a hang-up is meant to pass us by.
        if is_ignored(libc::SIGHUP) && !is_daemon {
            set.remove(Signal::SIGHUP);
        }
        // SAFETY: the default action is no handler. If SIGCHLD is ignored, exit codes are thrown away.
        unsafe { libc::signal(libc::SIGCHLD, libc::SIG_DFL) };
        let inherited = set.thread_swap_mask(nix::sys::signal::SigmaskHow::SIG_BLOCK)?;
        Ok(Self {
            fd: SignalFd::with_flags(&set, SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK)?,
            taken: set,
            is_daemon,
            inherited,
        })
    }

    /// For a command whose workers are out of the terminal's reach.
    pub fn catch_suspension(&self) -> io::Result<()> {
        let set = self.taken | Signal::SIGTSTP;
        Ok(set.thread_block().and_then(|()| self.fd.set_mask(&set))?)
    }

    /// Takes what is waiting.
    pub fn take(&self) -> Arrived {
        let mut arrived = Arrived::default();
        while let Ok(Some(signal)) = self.fd.read_signal() {
            arrived.report |= signal.ssi_signo as i32 == libc::SIGUSR1;
            arrived.suspend |= signal.ssi_signo as i32 == libc::SIGTSTP;
            let is_reload = self.is_daemon && signal.ssi_signo as i32 == libc::SIGHUP;
            arrived.reload |= is_reload;
            arrived.stop |= !is_reload && STOPS.iter().any(|&stop| stop as u32 == signal.ssi_signo);
        }
        arrived
    }

    /// The same, after waiting for one.
    pub fn wait(&self) -> Arrived {
        self.await_one(Duration::MAX);
        self.take()
    }

    /// It is left to be taken.
    pub fn await_one(&self, timeout: Duration) {
        let _ = poll(&mut [PollFd::new(&self.fd, PollFlags::IN)], timeout.try_into().ok().as_ref());
    }

    /// Becomes readable when a signal is waiting.
    pub fn doorbell(&self) -> io::Result<AsyncFd<BorrowedFd<'_>>> {
        doorbell(self.fd.as_fd())
    }
}

impl std::os::fd::AsFd for Signals {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}

/// Lets the runtime wait until `fd` is readable.
pub fn doorbell(fd: BorrowedFd<'_>) -> io::Result<AsyncFd<BorrowedFd<'_>>> {
    // SAFETY: the borrow keeps the descriptor open, and the same, for as long as it is registered.
    Ok(unsafe { AsyncFd::register_with_interest(fd, Interest::READABLE) }?)
}

fn is_ignored(signal: i32) -> bool {
    // SAFETY: zero is a valid `sigaction`, and with no new action the call only reads the old one.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &raw mut action) == 0
            && action.sa_sigaction == libc::SIG_IGN
    }
}
