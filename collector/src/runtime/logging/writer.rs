//! Writing to standard error without making the caller wait for its reader.
//!
//! A line is written at once if the descriptor has room, which keeps it in order with a command's
//! other output. Otherwise it waits in a backlog. A file on a stalled disk always claims to have
//! room, so the daemon leaves all writing to a thread.

use std::{
    io,
    sync::{Condvar, Mutex, MutexGuard, PoisonError},
    thread,
    time::Duration,
};

use rustix::{
    event::{PollFd, PollFlags, poll},
    io::Errno,
    pipe::PIPE_BUF,
};

/// Lines beyond this are dropped, and counted.
const MAX_BACKLOG: usize = 1 << 20;
/// How soon the thread tries again after an error, such as a full disk.
const RETRY_AFTER: Duration = Duration::from_secs(1);

struct Backlog {
    bytes: Vec<u8>,
    dropped_lines: u64,
    has_thread: bool,
    exit_timeout: Duration,
}

static BACKLOG: Mutex<Backlog> = Mutex::new(Backlog {
    bytes: Vec::new(),
    dropped_lines: 0,
    has_thread: false,
    exit_timeout: Duration::MAX,
});
static CHANGED: Condvar = Condvar::new();

fn lock() -> MutexGuard<'static, Backlog> {
    BACKLOG.lock().unwrap_or_else(PoisonError::into_inner)
}

pub fn write(line: &str) {
    let mut backlog = lock();
    if backlog.bytes.len() + line.len() > MAX_BACKLOG {
        backlog.dropped_lines += 1;
    } else {
        backlog.bytes.extend(line.bytes());
    }
    drop(backlog);
    CHANGED.notify_all();
    flush(Duration::ZERO);
}

pub fn dropped_lines() -> u64 {
    lock().dropped_lines
}

/// Writes the backlog, until the reader has taken nothing for `timeout`.
pub fn flush(timeout: Duration) {
    let mut backlog = lock();
    if backlog.has_thread {
        let _ = CHANGED.wait_timeout_while(backlog, timeout, |backlog| !backlog.bytes.is_empty());
        return;
    }
    while !backlog.bytes.is_empty() {
        if is_writable(Duration::ZERO) {
            let Some(written) = write_some(&backlog.bytes) else { return };
            backlog.bytes.drain(..written);
        } else {
            // Without the lock, so that other threads can log meanwhile.
            drop(backlog);
            if !is_writable(timeout) {
                return;
            }
            backlog = lock();
        }
    }
}

/// For a process that nobody would be left to kill. Others wait for their reader without limit.
pub fn set_exit_timeout(timeout: Duration) {
    lock().exit_timeout = timeout;
}

/// Writes what is left, before the process exits.
pub fn finish() {
    let dropped = dropped_lines();
    let timeout = lock().exit_timeout;
    flush(timeout);
    if dropped > 0 {
        tracing::warn!("{dropped} log lines were dropped, because standard error was not read");
        flush(timeout);
    }
}

/// From here on, only that thread writes.
pub fn start_writer_thread() -> io::Result<()> {
    thread::Builder::new().name("log".into()).spawn(write_forever)?;
    lock().has_thread = true;
    CHANGED.notify_all();
    Ok(())
}

fn write_forever() {
    loop {
        let is_idle = |backlog: &mut Backlog| !backlog.has_thread || backlog.bytes.is_empty();
        let backlog = CHANGED.wait_while(lock(), is_idle).unwrap_or_else(PoisonError::into_inner);
        let start = backlog.bytes[..backlog.bytes.len().min(PIPE_BUF)].to_vec();
        drop(backlog);
        is_writable(Duration::MAX);
        match write_some(&start) {
            Some(written) => drop(lock().bytes.drain(..written)),
            None => thread::sleep(RETRY_AFTER),
        }
        CHANGED.notify_all();
    }
}

fn is_writable(timeout: Duration) -> bool {
    let stderr = io::stderr();
    poll(&mut [PollFd::new(&stderr, PollFlags::OUT)], timeout.try_into().ok().as_ref()) != Ok(0)
}

/// Returns how many bytes are done with, or `None` if the write should be tried again later.
fn write_some(bytes: &[u8]) -> Option<usize> {
    // A pipe that has room takes this much without waiting.
    let start = &bytes[..bytes.len().min(PIPE_BUF)];
    match rustix::io::write(io::stderr(), start) {
        Ok(written) => Some(written),
        // Nobody will ever read it.
        Err(Errno::PIPE | Errno::BADF) => Some(bytes.len()),
        Err(_) => None,
    }
}
