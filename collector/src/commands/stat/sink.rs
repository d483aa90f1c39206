//! When `stat` prints: at each interval, at the end of a run, or after all runs.

use std::{
    io::{self, Write as _},
    time::Duration,
};

use super::{
    print::Printer,
    totals::{Means, Totals},
};
use crate::{
    events::Event,
    model::Report,
    runtime::{
        destination::{Destination, WAITING},
        run::Sink,
    },
};

pub struct StatSink {
    out: Destination,
    printer: Printer,
    has_intervals: bool,
    is_scaled: bool,
    /// As the last report named them.
    events: Vec<Event>,
    run: Totals,
    runs: Means,
    /// The intervals printed in this run, and their length together.
    intervals: (u64, Duration),
}

impl StatSink {
    pub fn new(out: Destination, printer: Printer, has_intervals: bool, is_scaled: bool) -> Self {
        let (events, run, runs, intervals) = Default::default();
        Self { out, printer, has_intervals, is_scaled, events, run, runs, intervals }
    }

    /// Makes the output file final, and heads it as perf does.
    pub fn begin(&mut self, is_named_file: bool) -> anyhow::Result<()> {
        self.out.commit()?;
        if is_named_file {
            let now = jiff::ZonedDateTime::now();
            self.out.write_all(
                format!("# started on {}\n\n", now.strftime("%a %b %e %H:%M:%S %Y")).as_bytes(),
            )?;
        }
        Ok(())
    }

    /// A run that was cut short would spoil the mean of whole ones.
    pub fn end_run(&mut self, is_whole: bool) {
        let run = std::mem::take(&mut self.run);
        if !self.has_intervals && (is_whole || self.runs.runs == 0) {
            self.runs.add(&run);
        }
    }

    /// Prints the runs that have ended since this was last called.
    pub fn summarize(&mut self, usage: Option<[Duration; 2]>) -> io::Result<()> {
        let runs = std::mem::take(&mut self.runs);
        self.out.set_notice(Some(WAITING));
        let printed = self.print(|sink, text| {
            if runs.runs == 0 {
                Ok(())
            } else {
                sink.printer.summary(text, &runs, &sink.events, usage)
            }
        });
        self.out.set_notice(None);
        printed
    }

    fn print(
        &mut self,
        fill: impl FnOnce(&Self, &mut String) -> std::fmt::Result,
    ) -> io::Result<()> {
        let mut text = String::new();
        fill(self, &mut text).map_err(io::Error::other)?;
        self.out.write_all(text.as_bytes()).map(|()| self.out.note_length())
    }
}

impl Sink for StatSink {
    fn write(&mut self, report: &Report, is_last: bool) -> io::Result<()> {
        report.events().events().clone_into(&mut self.events);
        self.run.add(report, &self.printer.lines, self.is_scaled);
        if is_last && !self.has_intervals {
            return Ok(());
        }
        let mut means = Means::default();
        means.add(&self.run);
        if !self.has_intervals {
            // SIGUSR1 has asked for the run so far.
            return self.print(|sink, text| sink.printer.summary(text, &means, &sink.events, None));
        }
        let (number, time) = (self.intervals.0, self.intervals.1 + report.duration());
        (self.run, self.intervals) =
            (Totals::default(), if is_last { Default::default() } else { (number + 1, time) });
        self.print(|sink, text| sink.printer.interval(text, &means, &sink.events, number, time))
    }
}
