//! The runs of one call of `stat`.

use std::{
    ffi::OsString,
    io,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::Result;

use super::{
    aggregate::Aggregation,
    cpu_time::CpuTime,
    lines::Lines,
    options::{Options, Output, Scope, Start},
    print::Printer,
    sink::StatSink,
};
use crate::{
    Collector, DEFAULT_MAX_CGROUPS, Warning,
    cgroups::CgroupSpec,
    counter::{
        CounterOptions,
        direct::{DirectCounter, Setup, Target},
    },
    error::Failure,
    events::{Catalog, Coverage, EventSet},
    labels::LabelSpec,
    runtime::{
        counting::{Finished, Schedule, count_until_stopped},
        destination::{Destination, is_broken_pipe},
        logging::warn_all,
        meter::Meter,
        stop::StopConditions,
        supervision::{CommandSpec, Ending, Signals, Supervision, Workload},
    },
};

/// Without cgroups no hook reads the events, so there may be more than the kernel has tracepoints.
const MAX_DIRECT_EVENTS: usize = 8192;

/// Returns the exit code.
pub fn run(options: Options, output: Output, mut supervision: Supervision) -> Result<u8> {
    let options = &Arc::new(options);
    if let Some(control) = &mut supervision.control {
        control.imitates_perf = true;
    }
    let mut catalog = Catalog::of_this_machine().with_tables(options.event_tables.as_deref())?;
    let is_a_part =
        options.has_cgroups || options.cpus.is_some() || options.aggregation != Aggregation::Global;
    catalog.has_stat_names = true;
    if !options.has_cgroups {
        catalog.max_events = MAX_DIRECT_EVENTS;
    }
    catalog.coverage = match options.scope {
        Scope::Cpus if !is_a_part => Coverage::Machine,
        _ => Coverage::Part,
    };
    let Lines { events, lines, cgroups, label_names } = Lines::new(options, &catalog)?;
    warn_all(events.warnings());
    let is_named_file = matches!(output, Output::File { .. });
    let out = match output {
        Output::File { path, append } => Destination::file(&path, append)?,
        Output::Descriptor(file) => Destination::stream(file, "the descriptor of --log-fd")?,
        Output::StandardError => Destination::stream(io::stderr(), "standard error")?,
    };
    let printer = Printer::new(options.clone(), lines, label_names, events.metrics());
    let sink = StatSink::new(options.clone(), out, printer);
    let shell = |script: &Option<OsString>| {
        CommandSpec::new(vec!["/bin/sh".into(), "-c".into(), script.clone()?])
    };
    let mut session = Session {
        options,
        catalog,
        events,
        cgroups,
        command: CommandSpec::new(options.workload.clone()),
        pre: shell(&options.pre),
        post: shell(&options.post),
        signals: Signals::take_over()?,
        supervision,
        is_named_file,
        exit_code: 0,
    };
    match session.run_all(sink) {
        Err(error) if !is_broken_pipe(&error) => Err(error),
        _ => Ok(session.exit_code),
    }
}

/// What all runs share.
struct Session<'a> {
    options: &'a Options,
    catalog: Catalog,
    events: EventSet,
    cgroups: Option<CgroupSpec>,
    command: Option<CommandSpec>,
    pre: Option<CommandSpec>,
    post: Option<CommandSpec>,
    signals: Signals,
    supervision: Supervision,
    is_named_file: bool,
    /// That of the last run.
    exit_code: u8,
}

impl Session<'_> {
    fn run_all(&mut self, mut sink: StatSink) -> Result<()> {
        let mut cpu_time = None;
        let mut number = 0u64;
        // If `--pre` or `--post` fails, the runs before it are still printed.
        let outcome = loop {
            match self.run_script("--pre", self.pre.as_ref()) {
                Ok(true) => {}
                stopped => break stopped,
            }
            if self.options.sync {
                rustix::fs::sync();
            }
            number += 1;
            let before = CpuTime::of_children();
            let Finished { ending, sink: returned } = self.run_once(sink, number)?;
            self.exit_code = ending.exit_code();
            let Some(returned) = returned else { return Ok(()) };
            sink = returned;
            let used = CpuTime::of_children().since(before);
            cpu_time = matches!(self.options.scope, Scope::Workload).then_some(used);
            sink.end_run(ending != Ending::Requested, used)?;

            // As in perf, `--post` does not follow a workload that has failed.
            let post = self.post.as_ref().filter(|_| self.exit_code == 0);
            let outcome = self.run_script("--post", post);
            if !matches!(outcome, Ok(true))
                || matches!(ending, Ending::Requested | Ending::TargetEnded)
                || self.options.runs.map(u64::from) == Some(number)
            {
                break outcome;
            }
            if self.options.runs.is_none() {
                sink.summarize(cpu_time, self.supervision.parent.as_ref())?;
            }
        };
        sink.summarize(cpu_time, self.supervision.parent.as_ref())?;
        outcome.map(drop)
    }

    /// Returns false if `stat` was told to stop meanwhile.
    fn run_script(&self, flag: &str, script: Option<&CommandSpec>) -> Result<bool> {
        if script.is_none() {
            return Ok(true);
        }
        let running = self.supervision.start_workload(script, &self.signals)?;
        let mut stop = StopConditions::new(&self.signals, &self.supervision).with_workload(running);
        loop {
            match stop.check(|_| Ok(()))? {
                None => _ = stop.wait(None, &[])?,
                Some(Ending::Workload(0)) => return Ok(true),
                Some(Ending::Workload(code)) => {
                    let what = format!("the command of {flag} failed with exit code {code}");
                    let hint = "correct it, or end it with `|| true` to ignore its failure";
                    return Err(Failure::new(what).with_hint(hint).into());
                }
                Some(_) => return Ok(false),
            }
        }
    }

    /// `number` starts at 1.
    fn run_once(&mut self, mut sink: StatSink, number: u64) -> Result<Finished<StatSink>> {
        // The last `enable` or `disable` holds for later runs too.
        let control = self.supervision.control.as_ref();
        let start = match control.and_then(|control| control.last_switch.get()) {
            Some(true) => Start::Immediately,
            Some(false) => Start::OnCommand,
            None => self.options.start,
        };
        let (mut meter, mut workload) = self.start_counting(start == Start::Immediately)?;
        // `<not supported>` says so itself, and a warning would spoil CSV on standard error.
        // Only a metric's events have their reasons given, since the user did not choose them.
        let is_operand =
            |name| self.events.events().iter().any(|own| own.is_operand && own.name == name);
        let is_for_people = self.options.field_separator.is_none() && !self.options.json;
        warn_all(meter.take_warnings().into_iter().filter(|warning| match warning {
            _ if self.options.verbose => true,
            Warning::NotSupported { event, .. } => is_operand(event.clone()),
            Warning::PmuBusy { .. } => is_for_people || self.is_named_file,
            other => *other != Warning::UserModeOnly,
        }));
        if number == 1 {
            sink.begin(self.is_named_file)?;
        }
        let tasks = if let Meter::Direct(counter) = &meter { counter.tasks() } else { Vec::new() };
        let may_pause = start != Start::Immediately || self.supervision.control.is_some();
        sink.begin_run(number, self.events.events(), &tasks, may_pause)?;
        let delay = if let Start::After(delay) = start { delay } else { Duration::ZERO };
        let schedule = Schedule {
            start: Instant::now() + delay,
            is_delayed: !delay.is_zero(),
            interval: self.options.interval,
            duration: self.options.duration,
            repetition: None,
        };
        self.supervision.signal_ready();
        if workload.is_none() {
            workload = self.supervision.start_workload(self.command.as_ref(), &self.signals)?;
        }
        let stop = StopConditions::new(&self.signals, &self.supervision).with_workload(workload);
        count_until_stopped(meter, schedule, stop, sink)
    }

    /// If the workload itself is what is counted, it is started too.
    fn start_counting(&self, enabled: bool) -> Result<(Meter, Option<Workload>)> {
        if let Some(cgroups) = &self.cgroups {
            return Ok((self.count_cgroups(cgroups.clone(), enabled)?, None));
        }
        let count = {
            let events = self.events.clone();
            let Options { cpus, aggregation, inherit, .. } = self.options;
            move |target| {
                let setup = Setup {
                    target,
                    cpus: cpus.clone(),
                    per_cpu: aggregation.needs_rows_by_cpu(),
                    per_thread: *aggregation == Aggregation::Thread,
                    inherit: *inherit,
                    enabled,
                };
                DirectCounter::start(events, &setup).map(Meter::Direct)
            }
        };
        let target = match (&self.options.scope, &self.command) {
            (Scope::Cpus, _) if self.options.aggregation == Aggregation::Thread => {
                Target::AllThreads
            }
            (Scope::Cpus, _) => Target::Cpus,
            (Scope::Processes(pids), _) => {
                Target::Processes { pids: pids.clone(), whole_tree: false }
            }
            (Scope::Threads(tids), _) => Target::Threads(tids.clone()),
            (Scope::Workload, Some(command)) if !self.supervision.is_orphaned() => {
                let (workload, meter) =
                    command.start_after(self.signals.inherited, |pid| count(Target::Child(pid)))?;
                return Ok((meter, Some(workload)));
            }
            // No workload is started for a supervisor that has gone; these counters never run.
            (Scope::Workload, _) => Target::Child(rustix::process::getpid()),
        };
        Ok((count(target)?, None))
    }

    fn count_cgroups(&self, cgroups: CgroupSpec, enabled: bool) -> Result<Meter> {
        let mut events = self.events.clone();
        // A clock costs nothing, and lets a list of unsupported events run, as it does in perf.
        if events.events().iter().all(|event| event.computed().is_none()) {
            let _ = events.parse_events(&self.catalog, "cpu-clock/name='(clock)'/");
        }
        let options = CounterOptions {
            cpus: self.options.cpus.clone(),
            per_cpu: self.options.aggregation.needs_rows_by_cpu(),
            outside_is_idle: true,
            max_cgroups: DEFAULT_MAX_CGROUPS.max(2 * cgroups.selection.named.len() as u32),
            max_overhead: self.options.max_overhead,
            disabled: !enabled,
            ..CounterOptions::default()
        };
        let collector = Collector::start(cgroups, events.into(), &LabelSpec::default(), &options)?;
        Ok(Meter::Cgroups(collector))
    }
}
