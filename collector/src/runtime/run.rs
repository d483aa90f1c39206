//! The life of a counting command: reports on a fixed grid of times, and a stop that loses nothing.
//!
//! Reports are written on another thread. While it is busy no report is taken, so a slow reader
//! makes intervals longer, and costs neither counts nor memory.

use std::{
    future::pending,
    io,
    os::fd::{AsFd as _, BorrowedFd},
    time::Duration,
};

use anyhow::Result;
use tokio::{
    io::unix::AsyncFd,
    task::{JoinHandle, spawn_blocking},
    time::{Instant, sleep_until, timeout},
};
use tracing::{info, warn};

use super::{
    destination::WAITING,
    logging::{self, warn_all},
    meter::Meter,
    supervision::{Ending, Signals, Supervision, Workload, doorbell},
};
use crate::{Warning, error::During as _, model::Report};

const SLOW_READER: &str =
    "the output is not keeping up, so some intervals are longer than asked; no count is lost";
/// How often a process that is being counted is looked for.
const LOOK_FOR_TARGET: Duration = Duration::from_millis(20);

#[derive(Clone, Copy)]
pub struct Schedule {
    pub start: Instant,
    /// Counting is off, and is turned on at `start`. What comes before is in no report.
    pub is_delayed: bool,
    pub interval: Option<Duration>,
    pub duration: Option<Duration>,
}

impl Schedule {
    fn end(self) -> Option<Instant> {
        self.duration.map(|duration| self.start + duration)
    }

    /// The first multiple of the interval after `now`, unless the end comes no later.
    fn tick_after(self, now: Instant) -> Option<Instant> {
        let interval = self.interval?.as_nanos();
        let ticks = (now - self.start).as_nanos() / interval + 1;
        Some(self.start + Duration::from_nanos((ticks * interval) as u64))
            .filter(|&tick| self.end().is_none_or(|end| tick < end))
    }
}

/// Where reports go. It runs on the writing thread.
pub trait Sink: Send + 'static {
    fn write(&mut self, report: &Report, is_last: bool) -> io::Result<()>;
}

/// A sink, and the warnings that have been given.
pub struct Pen<S> {
    pub sink: S,
}

type Writing<S> = JoinHandle<io::Result<Pen<S>>>;

impl<S: Sink> Pen<S> {
    fn write(
        mut self,
        report: Report,
        warnings: Vec<Warning>,
        was_slow: bool,
        is_last: bool,
    ) -> Writing<S> {
        spawn_blocking(move || {
            warn_all(&warnings);
            if was_slow {
                warn!("{SLOW_READER}");
            }
            self.sink.write(&report, is_last).map(|()| self)
        })
    }
}

pub struct Run<'a> {
    pub meter: Meter,
    pub schedule: Schedule,
    pub workload: Option<Workload>,
    pub signals: &'a Signals,
    pub supervision: &'a Supervision,
}

impl Run<'_> {
    /// Counts until something says stop. The pen comes back unless the reader has gone.
    pub fn until_stopped<S: Sink>(self, pen: Pen<S>) -> Result<(Ending, Option<Pen<S>>)> {
        // The runtime would panic if it could start none.
        let _ = std::thread::Builder::new().spawn(|| {}).during("start a thread")?.join();
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let outcome = runtime.block_on(self.drive(pen));
        // A write that has been given up may still be blocked.
        runtime.shutdown_background();
        outcome
    }

    async fn drive<S: Sink>(mut self, pen: Pen<S>) -> Result<(Ending, Option<Pen<S>>)> {
        let (schedule, supervision) = (self.schedule, self.supervision);
        let signalled = Some(self.signals.doorbell()?);
        let orphaned = supervision
            .parent
            .as_ref()
            .and_then(|parent| parent.descriptor())
            .map(doorbell)
            .transpose()?;
        let mut commanded =
            supervision.control.as_ref().map(|control| doorbell(control.as_fd())).transpose()?;
        let (mut pen, mut writing, mut was_slow, mut is_asked) = (Some(pen), None, false, false);
        let mut delay = schedule.is_delayed.then_some(schedule.start);
        let mut tick = schedule.tick_after(schedule.start);
        let mut look = self.meter.has_ended().map(|_| Instant::now());

        let mut ending = supervision.is_orphaned().then_some(Ending::Told);
        while ending.is_none() {
            tokio::select! {
                biased;
                rung = ring(&signalled) => {
                    rung?;
                    let arrived;
                    (ending, arrived) = self.signals.take_ending(&mut self.workload);
                    is_asked |= arrived.report;
                }
                _ = ring(&orphaned) => ending = Some(Ending::Told),
                () = at(delay) => {
                    self.end_delay(&mut delay)?;
                    self.meter.set_enabled(true)?;
                }
                () = at(schedule.end()) => ending = Some(Ending::TimeUp),
                written = done(&mut writing) => match written {
                    Err(error) if error.kind() == io::ErrorKind::BrokenPipe => return Ok((Ending::Told, None)),
                    written => pen = Some(written?),
                },
                () = at(tick) => {
                    was_slow |= pen.is_none();
                    is_asked |= pen.is_some();
                    tick = schedule.tick_after(Instant::now());
                }
                () = at(look) => {
                    ending = (self.meter.has_ended() == Some(true)).then_some(Ending::TargetEnded);
                    look = Some(Instant::now() + LOOK_FOR_TARGET);
                }
                is_closed = ring(&commanded) => {
                    ending = self.take_commands(&mut delay)?;
                    commanded = commanded.filter(|_| matches!(is_closed, Ok(false)));
                }
            }
            if let Some(pen) = pen.take_if(|_| is_asked && ending.is_none() && delay.is_none()) {
                writing = Some(pen.write(
                    self.meter.report()?,
                    self.meter.take_warnings(),
                    was_slow,
                    false,
                ));
                (is_asked, was_slow) = (false, false);
            }
        }

        let (report, warnings) = self.meter.stop()?;
        // Ending it may take seconds, for which the last report need not wait.
        let killing = self.workload.map(|workload| spawn_blocking(|| drop(workload)));
        let written = patiently(supervision, async {
            let pen = match pen {
                Some(pen) => pen,
                None => done(&mut writing).await?,
            };
            pen.write(report, warnings, was_slow, true).await?
        })
        .await;
        if let Some(killing) = killing {
            killing.await?;
        }
        match written {
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => {
                Ok((ending.unwrap_or(Ending::Told), None))
            }
            written => Ok((ending.unwrap_or(Ending::Told), Some(written?))),
        }
    }

    fn end_delay(&mut self, delay: &mut Option<Instant>) -> crate::error::Result<()> {
        if delay.take().is_some() {
            self.meter.report()?;
        }
        Ok(())
    }

    fn take_commands(&mut self, delay: &mut Option<Instant>) -> Result<Option<Ending>> {
        let Some(control) = &self.supervision.control else { return Ok(None) };
        control.obey(|enabled| {
            self.end_delay(delay)?;
            self.meter.set_enabled(enabled)
        })
    }
}

/// Waits for a blocked reader for as long as there may be a supervisor to decide otherwise.
async fn patiently<T>(
    supervision: &Supervision,
    writing: impl Future<Output = io::Result<T>>,
) -> io::Result<T> {
    const PAUSE: Duration = Duration::from_secs(2);
    tokio::pin!(writing);
    if let Ok(written) = timeout(PAUSE, &mut writing).await {
        return written;
    }

    info!("{WAITING}");
    loop {
        let is_last_chance = supervision.is_orphaned();
        match timeout(2 * PAUSE, &mut writing).await {
            Ok(written) => return written,
            Err(_) if is_last_chance => {
                logging::set_exit_timeout(Duration::ZERO);
                return Err(io::ErrorKind::BrokenPipe.into());
            }
            Err(_) => {}
        }
    }
}

/// Waits for news on a descriptor, which the caller must then read whole. Returns whether the
/// other end has been closed.
async fn ring(doorbell: &Option<AsyncFd<BorrowedFd<'_>>>) -> io::Result<bool> {
    let Some(doorbell) = doorbell else { return pending().await };
    let mut rung = doorbell.readable().await?;
    let is_closed = rung.ready().is_read_closed();
    rung.clear_ready();
    Ok(is_closed)
}

async fn at(time: Option<Instant>) {
    match time {
        Some(time) => sleep_until(time).await,
        None => pending().await,
    }
}

async fn done<S>(writing: &mut Option<Writing<S>>) -> io::Result<Pen<S>> {
    let Some(job) = writing else { return pending().await };
    let written = job.await;
    *writing = None;
    written?
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ticks_stay_on_their_grid_and_leave_the_last_report_to_the_stop() {
        let (start, ms) = (Instant::now(), Duration::from_millis);
        let schedule =
            Schedule { start, is_delayed: false, interval: Some(ms(100)), duration: Some(ms(500)) };
        let after =
            |now| schedule.tick_after(start + ms(now)).map(|tick| (tick - start).as_millis());
        assert_eq!(
            [0, 100, 137, 399, 400].map(after),
            [Some(100), Some(200), Some(200), Some(400), None]
        );
    }
}
