//! When `stat` prints: at each interval, at the end of a run, or after all runs.

use std::{
    fmt::Write as _,
    io::{self, Write as _},
    sync::Arc,
    time::Duration,
};

use rustix::process::Pid;

use super::{
    aggregate::Aggregator,
    cpu_time::{self, CpuTime, ProcTimes},
    options::Options,
    print::Printer,
    totals::{Layout, Means, Totals},
};
use crate::{
    events::Event,
    model::Report,
    runtime::{
        destination::{Destination, WAITING},
        perf_version::PerfVersion,
        sink::Sink,
        supervision::Parent,
    },
};

pub struct StatSink {
    options: Arc<Options>,
    out: Destination,
    printer: Printer,
    aggregator: Aggregator,
    proc_times: ProcTimes,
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
    pub fn new(options: Arc<Options>, out: Destination, printer: Printer) -> Self {
        Self {
            aggregator: Aggregator::new(options.aggregation, options.repeats_cores),
            options,
            out,
            printer,
            proc_times: ProcTimes::default(),
            events: Vec::new(),
            run: Totals::default(),
            runs: Means::default(),
            printed_intervals: 0,
            printed_time: Duration::ZERO,
        }
    }

    fn layout(&self) -> Layout<'_> {
        Layout {
            options: &self.options,
            lines: &self.printer.lines,
            events: &self.events,
            aggregator: &self.aggregator,
        }
    }

    fn prints_whole_runs(&self) -> bool {
        self.options.interval.is_none() || self.options.summary
    }

    /// Makes the output file final, and writes perf's first line.
    pub fn begin(&mut self, is_named_file: bool) -> anyhow::Result<()> {
        self.out.commit()?;
        let is_pure_json = self.options.json && self.options.version == PerfVersion::V6_12;
        if is_named_file && !is_pure_json {
            let now = jiff::ZonedDateTime::now();
            self.out.write_all(
                format!("# started on {}\n\n", now.strftime("%a %b %e %H:%M:%S %Y")).as_bytes(),
            )?;
        }
        Ok(())
    }

    /// `number` starts at 1. `tasks` are the processes or threads that have rows.
    pub fn begin_run(
        &mut self,
        number: u64,
        events: &[Event],
        tasks: &[Pid],
        may_pause: bool,
    ) -> io::Result<()> {
        self.printer.learn_names(tasks);
        // The times in `/proc` would include those in which nothing is counted.
        if !may_pause && events.iter().any(|event| event.tool_time.is_some()) {
            self.proc_times = ProcTimes::start(&self.options, tasks);
        }
        if self.options.verbose && self.options.is_repeated() {
            self.print(|_, text| writeln!(text, "[ perf stat: executing run #{number} ... ]"))?;
        }
        Ok(())
    }

    /// A run that was cut short would spoil the mean of whole ones.
    pub fn end_run(&mut self, is_whole: bool, workload: CpuTime) -> io::Result<()> {
        let mut run = std::mem::take(&mut self.run);
        if !self.prints_whole_runs() {
            return Ok(());
        }
        if cpu_time::is_the_workloads(&self.options) {
            run.add_cpu_time(self.layout(), None, workload);
        }
        if is_whole || self.runs.runs == 0 {
            self.runs.add(&run);
        }
        if self.options.interval.is_none() { self.print_raw_counts(&run) } else { Ok(()) }
    }

    /// With `-v`.
    fn print_raw_counts(&mut self, totals: &Totals) -> io::Result<()> {
        if !self.options.verbose {
            return Ok(());
        }
        self.print(|sink, text| {
            for (line, sum) in totals.global_sums().filter(|(_, sum)| sum.has_supported_part) {
                let name = &sink.events[sink.printer.lines[line].event].name;
                writeln!(text, "{name}: {} {} {}", sum.count, sum.enabled_ns, sum.running_ns)?;
            }
            Ok(())
        })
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
        if self.options.quiet {
            return Ok(());
        }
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
        self.aggregator.learn(report.rows().filter_map(|row| row.cpu()));
        if self.options.aggregation.needs_rows_by_cpu() {
            self.aggregator.learn(report.cpus());
        }
        let cpu_times = self.proc_times.advance(&self.options);
        let add_to = |mut totals: Totals, sink: &Self| {
            totals.add(report, sink.layout());
            for &(origin, times) in &cpu_times {
                totals.add_cpu_time(sink.layout(), Some(origin), times);
            }
            totals
        };
        if self.prints_whole_runs() {
            self.run = add_to(std::mem::take(&mut self.run), self);
        }
        if self.options.interval.is_none() {
            if is_last {
                return Ok(());
            }
            // SIGUSR1 has asked for the run so far.
            let means = Means::of(&self.run);
            return self.print(|sink, text| sink.printer.summary(text, &means, &sink.events, None));
        }

        let interval = add_to(Totals::default(), self);
        self.print_raw_counts(&interval)?;
        let means = Means::of(&interval);
        let number = self.printed_intervals;
        let time = self.printed_time + report.duration();
        self.printed_intervals = if is_last { 0 } else { number + 1 };
        self.printed_time = if is_last { Duration::ZERO } else { time };
        self.print(|sink, text| sink.printer.interval(text, &means, &sink.events, number, time))
    }
}
