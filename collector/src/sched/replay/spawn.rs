//! Threads and processes, for code that forks while other threads run.
//!
//! The standard library's threads take a lock of its own, which a fork could copy while it is held.
//! The C library resets its locks in a child, those of `malloc` too.

use std::{
    ffi::c_void,
    io,
    os::fd::{AsRawFd as _, BorrowedFd},
};

use rustix::process::Pid;

const STACK_BYTES: usize = 256 << 10;

/// `work` returns the exit code. It must not print, or take any other standard library lock.
pub fn process(work: impl FnOnce() -> u8) -> io::Result<Pid> {
    // SAFETY: the child runs `work`, under that rule, and leaves without any destructor or handler.
    match unsafe { libc::fork() } {
        0 => exit(work()),
        pid => Pid::from_raw(pid.max(0)).ok_or_else(io::Error::last_os_error),
    }
}

pub fn exit(code: u8) -> ! {
    // SAFETY: the call takes no pointer.
    unsafe { libc::_exit(code.into()) }
}

pub fn thread<F: FnOnce() + Send + 'static>(work: F) -> io::Result<()> {
    extern "C" fn run<F: FnOnce()>(work: *mut c_void) -> *mut c_void {
        // SAFETY: this is the box that `thread` leaked, and it is reclaimed only here.
        unsafe { Box::from_raw(work.cast::<F>())() };
        std::ptr::null_mut()
    }
    // SAFETY: the attributes are initialised before their use, and the thread owns its argument.
    let status = unsafe {
        let (mut attributes, mut id) = std::mem::zeroed();
        libc::pthread_attr_init(&raw mut attributes);
        libc::pthread_attr_setstacksize(&raw mut attributes, STACK_BYTES);
        libc::pthread_attr_setdetachstate(&raw mut attributes, libc::PTHREAD_CREATE_DETACHED);
        libc::pthread_create(
            &raw mut id,
            &raw const attributes,
            run::<F>,
            Box::into_raw(Box::new(work)).cast(),
        )
    };
    if status == 0 { Ok(()) } else { Err(io::Error::from_raw_os_error(status)) }
}

/// Starts a process group that the kernel kills when the pipe's last writer has closed it.
/// `PR_SET_PDEATHSIG` would not do, because a worker may outlive the worker that forked it.
pub fn die_with(kill_switch: BorrowedFd<'_>) -> io::Result<()> {
    const F_SETSIG: i32 = 10;
    rustix::process::setpgid(None, None)?;
    let group = -rustix::process::getpid().as_raw_pid();
    for (command, value) in
        [(libc::F_SETOWN, group), (F_SETSIG, libc::SIGKILL), (libc::F_SETFL, libc::O_ASYNC)]
    {
        // SAFETY: an open descriptor, and commands that take an integer.
        if unsafe { libc::fcntl(kill_switch.as_raw_fd(), command, value) } < 0 {
            return Err(io::Error::last_os_error());
        }
    }
    // SAFETY: `SIG_IGN` installs no handler. It makes the kernel reap children that exit.
    unsafe { libc::signal(libc::SIGCHLD, libc::SIG_IGN) };
    Ok(())
}
