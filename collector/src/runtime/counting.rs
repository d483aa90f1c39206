//! The loop of a counting command: reports at fixed times, and a stop that loses nothing.
//!
//! Reports are written on another thread. While it is busy no report is taken, so a slow reader
//! makes intervals longer, and costs neither counts nor memory.

use std::{
    io,
    os::fd::AsFd as _,
    time::{Duration, Instant},
};

use anyhow::Result;

use super::{
    meter::Meter,
    report_writer::{Job, ReportWriter},
    sink::Sink,
    stop::StopConditions,
    supervision::Ending,
};
use crate::{
    events::Frequency,
    model::{Report, RunNumber},
};

/// A warning about a hardware event that counts nothing must not wait for the next report.
const WARNING_PERIOD: Duration = Duration::from_secs(2);

#[derive(Clone, Copy)]
pub struct Schedule {
    pub start: Instant,
    /// Counting is off, and is turned on at `start`. What comes before is in no report.
    pub is_delayed: bool,
    pub interval: Option<Duration>,
    pub duration: Option<Duration>,
    pub repetition: Option<Repetition>,
}

/// One of several runs that go to the same output.
#[derive(Clone, Copy)]
pub struct Repetition {
    /// From 1.
    pub number: u32,
    /// If this run finishes, another follows.
    pub has_next: bool,
}

impl Schedule {
    fn end(self) -> Option<Instant> {
        self.duration.map(|duration| self.start + duration)
    }

    /// The first multiple of the interval after `now`, if it comes before the end.
    fn tick_after(self, now: Instant) -> Option<Instant> {
        let interval = self.interval?.as_nanos();
        let ticks = (now - self.start).as_nanos() / interval + 1;
        Some(self.start + Duration::from_nanos((ticks * interval) as u64))
            .filter(|&tick| self.end().is_none_or(|end| tick < end))
    }
}

pub struct Finished<S> {
    pub ending: Ending,
    /// `None` if the reader has gone.
    pub sink: Option<S>,
}

/// Counts until `stop` says so, the schedule ends, or the meter's target processes do.
pub fn count_until_stopped<S: Sink>(
    mut meter: Meter,
    schedule: Schedule,
    stop: StopConditions<'_>,
    sink: S,
) -> Result<Finished<S>> {
    let mut stop = stop.with_deadline(schedule.end()).with_targets(meter.targets());
    let mut writer = ReportWriter::start(sink)?;
    let mut delayed_until = schedule.is_delayed.then_some(schedule.start);
    let mut next_tick = schedule.tick_after(schedule.start);
    let reports_seldom = schedule.interval.is_none_or(|interval| interval > WARNING_PERIOD);
    let has_hardware = meter.events().events().iter().any(|own| own.frequency != Frequency::Any);
    let mut next_warnings = (reports_seldom && has_hardware).then_some(schedule.start);
    let mut is_report_due = false;
    let mut is_late = false;
    let run = schedule.repetition.map(|own| RunNumber::Known(own.number));

    let ending = loop {
        if delayed_until.is_some_and(|start| start <= Instant::now()) {
            set_enabled(&mut meter, &mut delayed_until, true)?;
        }
        let ending = stop.check(|enabled| set_enabled(&mut meter, &mut delayed_until, enabled))?;
        if let Some(ending) = ending {
            break ending;
        }
        match writer.check() {
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => {
                return Ok(Finished { ending: Ending::Requested, sink: None });
            }
            checked => checked?,
        }

        is_report_due |= stop.take_report_request();
        let now = Instant::now();
        if next_tick.is_some_and(|tick| tick <= now) {
            next_tick = schedule.tick_after(now);
            if writer.is_busy() {
                is_late = true;
            } else {
                is_report_due = true;
            }
        }
        if is_report_due && !writer.is_busy() && delayed_until.is_none() {
            let report = Some(Report { run, ..meter.report()? });
            let warnings = meter.take_warnings();
            writer.submit(Job { report, warnings, is_late, ..Job::default() });
            is_report_due = false;
            is_late = false;
        }
        if next_warnings.is_some_and(|time| time <= now) {
            next_warnings = Some(now + WARNING_PERIOD);
            let warnings = if writer.is_busy() { Vec::new() } else { meter.take_warnings() };
            if !warnings.is_empty() {
                writer.submit(Job { warnings, ..Job::default() });
            }
        }
        let next_report = delayed_until.or(next_tick);
        stop.wait(next_report.into_iter().chain(next_warnings).min(), &[writer.as_fd()])?;
    };

    let (report, warnings) = meter.stop()?;
    let run = run.map(|own| if ending.is_success() { own } else { RunNumber::Unfinished });
    writer.submit(Job {
        report: Some(Report { run, ..report }),
        warnings,
        is_late,
        is_last: true,
        has_next_run: ending.is_success() && schedule.repetition.is_some_and(|own| own.has_next),
    });
    let submitted = Instant::now();
    // This can take seconds, during which the last report is written.
    stop.end_workload();
    match writer.finish(submitted, stop.parent()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => {
            Ok(Finished { ending, sink: None })
        }
        sink => Ok(Finished { ending, sink: Some(sink?) }),
    }
}

/// This also ends a delay, whose time is dropped with a report that nobody sees.
fn set_enabled(
    meter: &mut Meter,
    delayed_until: &mut Option<Instant>,
    enabled: bool,
) -> Result<()> {
    if delayed_until.take().is_some() {
        meter.report()?;
    }
    Ok(meter.set_enabled(enabled)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ticks_stay_on_their_grid_and_leave_the_last_report_to_the_stop() {
        let start = Instant::now();
        let ms = Duration::from_millis;
        let schedule = Schedule {
            start,
            is_delayed: false,
            interval: Some(ms(100)),
            duration: Some(ms(500)),
            repetition: None,
        };
        let after =
            |now| schedule.tick_after(start + ms(now)).map(|tick| (tick - start).as_millis());
        assert_eq!(
            [0, 100, 137, 399, 400].map(after),
            [Some(100), Some(200), Some(200), Some(400), None]
        );
    }
}
