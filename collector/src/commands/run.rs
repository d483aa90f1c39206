//! The life of a counting command: reports on a fixed grid of times, and a stop that loses nothing.
//!
//! Reports are written on another thread. While it is busy no report is taken, so a slow reader
//! makes intervals longer, and costs neither counts nor memory.

use std::{future::pending, io, time::Duration};

use anyhow::Result;
use tokio::{
    task::{JoinHandle, spawn_blocking},
    time::{Instant, sleep_until, timeout},
};

use super::{
    diagnostics::{Warner, say},
    signals::Signals,
    workload::Workload,
};
use crate::{Collector, Report, Warning};

const SLOW_READER: &str =
    "the output is not keeping up, so some intervals are longer than asked; no count is lost";

#[derive(Clone, Copy)]
pub struct Schedule {
    pub start: Instant,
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

type Sink = Box<dyn FnMut(&Report) -> io::Result<()> + Send>;

/// What the writing thread needs. It gives it back when it is done.
struct Pen {
    sink: Sink,
    warner: Warner,
}

impl Pen {
    fn write(
        mut self,
        report: Report,
        warnings: Vec<Warning>,
        was_slow: bool,
    ) -> JoinHandle<io::Result<Self>> {
        spawn_blocking(move || {
            self.warner.warn(&warnings);
            self.warner.warn(was_slow.then_some(SLOW_READER));
            (self.sink)(&report).map(|()| self)
        })
    }
}

/// Counts until something says stop, and returns the exit code.
pub fn until_stopped(
    collector: Collector,
    sink: Sink,
    warner: Warner,
    schedule: Schedule,
    signals: &Signals,
    workload: Option<Workload>,
) -> Result<u8> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    match runtime.block_on(drive(collector, Pen { sink, warner }, schedule, signals, workload)) {
        Err(error)
            if error
                .downcast_ref::<io::Error>()
                .is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe) =>
        {
            Ok(0)
        }
        outcome => outcome,
    }
}

async fn drive(
    collector: Collector,
    pen: Pen,
    schedule: Schedule,
    signals: &Signals,
    mut workload: Option<Workload>,
) -> Result<u8> {
    let doorbell = signals.doorbell()?;
    let (mut pen, mut writing, mut was_slow) = (Some(pen), None, false);
    let mut tick = schedule.tick_after(schedule.start);
    let code = loop {
        tokio::select! {
            biased;
            rung = doorbell.readable() => {
                rung?.clear_ready();
                // In this order: Ctrl-C reaches us before the workload can have died of it.
                let mut stop = signals.take().stop;
                let ended = workload.as_mut().and_then(Workload::exit_code);
                stop |= ended.is_some() && signals.take().stop;
                match ended {
                    _ if stop => break 0,
                    Some(code) => {
                        workload.take().into_iter().for_each(Workload::let_go);
                        break code;
                    }
                    None => {}
                }
            }
            () = at(schedule.end()) => break 0,
            written = done(&mut writing) => pen = Some(written?),
            () = at(tick) => {
                match pen.take() {
                    Some(pen) => writing = Some(pen.write(collector.report()?, collector.take_warnings(), std::mem::take(&mut was_slow))),
                    None => was_slow = true,
                }
                tick = schedule.tick_after(Instant::now());
            }
        }
    };

    let stopped = collector.stop()?;
    // Ending it may take seconds, for which the last report need not wait.
    let ending = workload.map(|workload| spawn_blocking(|| drop(workload)));
    let last = async {
        let pen = match pen {
            Some(pen) => pen,
            None => done(&mut writing).await?,
        };
        pen.write(stopped.report, stopped.warnings, was_slow).await?.map(drop)
    };
    tokio::pin!(last);
    let written = match timeout(Duration::from_secs(2), &mut last).await {
        Ok(written) => written,
        Err(_) => {
            say(
                "counting has stopped; waiting for the reader to take the last report (SIGKILL gives it up)",
            );
            last.await
        }
    };
    if let Some(ending) = ending {
        ending.await?;
    }
    Ok(written.map(|()| code)?)
}

async fn at(time: Option<Instant>) {
    match time {
        Some(time) => sleep_until(time).await,
        None => pending().await,
    }
}

async fn done(writing: &mut Option<JoinHandle<io::Result<Pen>>>) -> io::Result<Pen> {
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
        let schedule = Schedule { start, interval: Some(ms(100)), duration: Some(ms(500)) };
        let after =
            |now| schedule.tick_after(start + ms(now)).map(|tick| (tick - start).as_millis());
        assert_eq!(
            [0, 100, 137, 399, 400].map(after),
            [Some(100), Some(200), Some(200), Some(400), None]
        );
    }
}
