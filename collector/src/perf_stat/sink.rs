//! When `stat` prints: at each interval, at the end of a run, or after all runs.

use std::{
    io::{self, Write as _},
    time::Duration,
};

use super::{
    print::{CpuTime, Printer},
    totals::{Means, Totals},
};
use crate::{
    events::Event,
    model::Report,
    runtime::{
        destination::{Destination, WAITING},
        sink::Sink,
        supervision::Parent,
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
    /// The intervals that have been printed in this run.
    printed_intervals: u64,
    /// Their total length.
    printed_time: Duration,
}

impl StatSink {
    pub fn new(out: Destination, printer: Printer, has_intervals: bool, is_scaled: bool) -> Self {
        Self {
            out,
            printer,
            has_intervals,
            is_scaled,
            events: Vec::new(),
            run: Totals::default(),
            runs: Means::default(),
            printed_intervals: 0,
            printed_time: Duration::ZERO,
        }
    }

    /// Makes the output file final, and writes perf's first line.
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
    pub fn summarize(
        &mut self,
        cpu_time: Option<CpuTime>,
        parent: Option<&Parent>,
    ) -> io::Result<()> {
        let runs = std::mem::take(&mut self.runs);
        self.out.set_notice(Some(WAITING));
        self.out.set_parent(parent);
        let printed = self.print(|sink, text| {
            if runs.runs == 0 {
                Ok(())
            } else {
                sink.printer.summary(text, &runs, &sink.events, cpu_time)
            }
        });
        self.out.set_notice(None);
        self.out.set_parent(None);
        printed
    }

    fn print(
        &mut self,
        fill: impl FnOnce(&Self, &mut String) -> std::fmt::Result,
    ) -> io::Result<()> {
        let mut text = String::new();
        fill(self, &mut text).map_err(io::Error::other)?;
        self.out.write_all(text.as_bytes())?;
        self.out.keep_written();
        Ok(())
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
        let number = self.printed_intervals;
        let time = self.printed_time + report.duration();
        self.run = Totals::default();
        self.printed_intervals = if is_last { 0 } else { number + 1 };
        self.printed_time = if is_last { Duration::ZERO } else { time };
        self.print(|sink, text| sink.printer.interval(text, &means, &sink.events, number, time))
    }
}
