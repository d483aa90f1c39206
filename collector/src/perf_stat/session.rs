//! The runs of one call of `stat`.

use std::{
    io,
    time::{Duration, Instant},
};

use anyhow::Result;

use super::{
    lines::Lines,
    options::{Options, Output, Scope, Start},
    print::{CpuTime, Printer},
    sink::StatSink,
};
use crate::{
    Collector, DEFAULT_MAX_CGROUPS, Warning,
    cgroups::CgroupSpec,
    counter::{
        CounterOptions,
        direct::{DirectCounter, Setup, Target},
    },
    events::{Catalog, Coverage, EventSet},
    labels::LabelSpec,
    runtime::{
        counting::{Finished, Schedule, count_until_stopped},
        destination::Destination,
        logging::warn_all,
        meter::Meter,
        stop::StopConditions,
        supervision::{CommandSpec, Ending, Signals, Supervision, Workload},
    },
};

/// Returns the exit code.
pub fn run(options: &Options, output: Output, mut supervision: Supervision) -> Result<u8> {
    if let Some(control) = &mut supervision.control {
        control.imitates_perf = true;
    }
    let mut catalog = Catalog::of_this_machine().with_tables(options.event_tables.as_deref())?;
    let is_a_part = options.has_cgroups || options.cpus.is_some() || options.per_cpu;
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
    let printer = Printer::new(options, lines, label_names, events.metrics());
    let mut sink = StatSink::new(out, printer, options.interval.is_some(), options.scale);
    let mut session = Session {
        options,
        catalog,
        events,
        cgroups,
        command: CommandSpec::new(options.workload.clone()),
        signals: Signals::take_over()?,
        supervision,
        is_named_file,
    };

    let mut finished_runs = 0u64;
    loop {
        let cpu_time_before = cpu_time_of_children();
        let finished = session.run_once(sink, finished_runs == 0)?;
        let ending = finished.ending;
        let Some(returned) = finished.sink else { return Ok(ending.exit_code()) };
        sink = returned;
        sink.end_run(ending != Ending::Requested);
        finished_runs += 1;

        let is_last = matches!(ending, Ending::Requested | Ending::TargetEnded)
            || options.runs.map(u64::from) == Some(finished_runs);
        if is_last || options.runs.is_none() {
            let cpu_time = matches!(options.scope, Scope::Workload)
                .then(|| cpu_time_of_children().since(cpu_time_before));
            match sink.summarize(cpu_time, session.supervision.parent.as_ref()) {
                Err(error) if error.kind() == io::ErrorKind::BrokenPipe => {
                    return Ok(ending.exit_code());
                }
                printed => printed?,
            }
        }
        if is_last {
            return Ok(ending.exit_code());
        }
    }
}

/// What all runs share.
struct Session<'a> {
    options: &'a Options,
    catalog: Catalog,
    events: EventSet,
    cgroups: Option<CgroupSpec>,
    command: Option<CommandSpec>,
    signals: Signals,
    supervision: Supervision,
    is_named_file: bool,
}

impl Session<'_> {
    fn run_once(&mut self, mut sink: StatSink, is_first: bool) -> Result<Finished<StatSink>> {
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
            Warning::NotSupported { event, .. } => is_operand(event.clone()),
            Warning::PmuBusy { .. } => is_for_people || self.is_named_file,
            other => *other != Warning::UserModeOnly,
        }));
        if is_first {
            sink.begin(self.is_named_file)?;
        }
        let delay = if let Start::After(delay) = start { delay } else { Duration::ZERO };
        let schedule = Schedule {
            start: Instant::now() + delay,
            is_delayed: !delay.is_zero(),
            interval: self.options.interval,
            duration: self.options.duration,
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
            let Options { cpus, per_cpu, inherit, .. } = self.options;
            move |target| {
                let setup = Setup {
                    target,
                    cpus: cpus.clone(),
                    per_cpu: *per_cpu,
                    inherit: *inherit,
                    enabled,
                };
                DirectCounter::start(events, &setup).map(Meter::Direct)
            }
        };
        let target = match (&self.options.scope, &self.command) {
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
            per_cpu: self.options.per_cpu,
            max_cgroups: DEFAULT_MAX_CGROUPS.max(2 * cgroups.selection.named.len() as u32),
            max_overhead: self.options.max_overhead,
            disabled: !enabled,
            ..CounterOptions::default()
        };
        let collector = Collector::start(cgroups, events.into(), &LabelSpec::default(), &options)?;
        Ok(Meter::Cgroups(collector))
    }
}

/// Of all children that have been waited for.
fn cpu_time_of_children() -> CpuTime {
    // SAFETY: zero is valid for a struct of integers, which the call fills.
    let usage = unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        libc::getrusage(libc::RUSAGE_CHILDREN, &raw mut usage);
        usage
    };
    let duration =
        |time: libc::timeval| Duration::new(time.tv_sec as u64, time.tv_usec as u32 * 1000);
    CpuTime { user: duration(usage.ru_utime), system: duration(usage.ru_stime) }
}
