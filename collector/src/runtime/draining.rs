//! The loop of `profile` and `sched record`: empty the kernel's buffers until it is time to stop.

use std::{
    os::fd::BorrowedFd,
    thread,
    time::{Duration, Instant},
};

use anyhow::Result;

use super::{stop::StopConditions, supervision::Ending};

/// The longest pause after a drain that a wakeup asked for.
const MAX_THROTTLE: Duration = Duration::from_millis(2);

/// Kernel buffers that overflow unless they are drained.
pub trait Buffers {
    /// Returns how long the next drain can wait.
    fn drain(&mut self) -> Result<Duration>;

    /// Descriptors that become readable when a drain is needed sooner than that.
    fn wakeups(&self) -> Vec<BorrowedFd<'_>>;

    /// Carries out `--control`'s `enable` and `disable`.
    fn set_enabled(&mut self, enabled: bool) -> Result<()>;
}

pub fn drain_until_stopped(
    buffers: &mut impl Buffers,
    stop: &mut StopConditions<'_>,
) -> Result<Ending> {
    let mut next_drain = Instant::now();
    let mut was_woken = false;
    loop {
        if let Some(ending) = stop.check(|enabled| buffers.set_enabled(enabled))? {
            return Ok(ending);
        }
        let began = Instant::now();
        if was_woken || next_drain <= began {
            let pause = buffers.drain()?;
            next_drain = Instant::now() + pause;
        }
        if was_woken {
            // A storm of new processes wakes us all the time, and must not cost a whole CPU.
            thread::sleep((3 * began.elapsed()).min(MAX_THROTTLE));
        }
        was_woken = stop.wait(Some(next_drain), &buffers.wakeups())?;
    }
}
