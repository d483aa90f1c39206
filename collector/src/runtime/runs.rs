//! The main command's run, or with `--repeat` its runs, which go to one output.

use std::time::{Duration, Instant};

use anyhow::Result;
use tracing::warn;

use super::{
    counting::{Finished, Repetition, Schedule, count_until_stopped},
    logging::warn_all,
    meter::Meter,
    sink::Sink,
    stop::StopConditions,
    supervision::{CommandSpec, Ending, Signals, Supervision, Workload},
};

pub struct Runs<'a> {
    /// `None` is one run, which has no number.
    pub count: Option<u32>,
    pub interval: Option<Duration>,
    /// Of each run.
    pub duration: Option<Duration>,
    pub command: Option<&'a CommandSpec>,
    pub signals: &'a Signals,
    pub supervision: &'a Supervision,
    /// It is told whether counting is enabled, if `--control` has said so.
    pub start_meter: &'a dyn Fn(Option<bool>) -> Result<Meter>,
}

/// A run that is counting.
pub struct Started {
    pub meter: Meter,
    pub start: Instant,
    pub workload: Option<Workload>,
}

impl Runs<'_> {
    /// Returns why the last run has ended.
    pub fn count<S: Sink>(&self, mut run: Started, mut sink: S) -> Result<Ending> {
        let mut number = 1;
        loop {
            let has_next = self.count.is_some_and(|count| number < count);
            let schedule = Schedule {
                start: run.start,
                is_delayed: false,
                interval: self.interval,
                duration: self.duration,
                repetition: self.count.map(|_| Repetition { number, has_next }),
            };
            let stop =
                StopConditions::new(self.signals, self.supervision).with_workload(run.workload);
            let Finished { ending, sink: returned } =
                count_until_stopped(run.meter, schedule, stop, sink)?;
            if let (Ending::Workload(code @ 1..), Some(count)) = (ending, self.count) {
                warn!("stopping, because run {number} of {count} has failed with exit code {code}");
            }
            match returned {
                Some(returned) if has_next && ending.is_success() => sink = returned,
                _ => return Ok(ending),
            }
            number += 1;
            run = self.start_next()?;
        }
    }

    fn start_next(&self) -> Result<Started> {
        let control = self.supervision.control.as_ref();
        let mut meter = (self.start_meter)(control.and_then(|control| control.last_switch.get()))?;
        let start = Instant::now();
        warn_all(meter.take_warnings());
        let workload = self.supervision.start_workload(self.command, self.signals)?;
        Ok(Started { meter, start, workload })
    }
}
