//! `collector stat`: `perf stat`'s flags and output.

mod args;
mod comments;
mod expression;
mod finder;
mod lines;
mod print;
mod sink;
mod totals;

use std::{ffi::CStr, io, time::Duration};

use anyhow::Result;
pub use args::Args;
use clap::ArgMatches;
use lines::Lines;
use print::{Form, Printer};
use sink::StatSink;
use tracing::warn;

use crate::{
    Collector, Warning,
    cgroups::{CgroupSpec, Hierarchy, Selection},
    counter::{
        CounterOptions,
        direct::{DirectCounter, Setup, Target},
    },
    error::Failure,
    events::{Catalog, EventSet},
    labels::LabelSpec,
    runtime::{
        destination::Destination,
        logging::warn_all,
        meter::Meter,
        run::{Pen, Run, Schedule},
        supervision::{Access, CommandSpec, Ending, Signals, Workload, copy_descriptor},
    },
    text::escape_os,
};

pub fn run(args: &Args, matches: &ArgMatches) -> Result<u8> {
    let log = args
        .log_fd
        .filter(|&fd| fd > 0)
        .map(|fd| copy_descriptor("--log-fd", fd, Access::Write))
        .transpose()?;
    let mut supervision = args.supervision.adopt()?;
    supervision.control.iter_mut().for_each(|control| control.is_perfs = true);
    check(args)?;
    let catalog = Catalog::of_this_machine();
    let Lines { events, lines, cgroups, label_names } = Lines::new(args, matches, &catalog)?;
    let named_file = args.output.as_deref().filter(|&path| path != "-");
    let out = match (named_file, log) {
        (Some(path), _) => Destination::file(path, args.append)?,
        (None, Some(log)) => Destination::stream(log, "the descriptor of --log-fd")?,
        (None, None) => Destination::stream(io::stderr(), "standard error")?,
    };
    let interval = args.interval_print.filter(|&ms| ms > 0).map(Duration::from_millis);
    let is_repeated = args.repeat > 1;
    let printer = Printer {
        form: form(args),
        lines,
        label_names,
        title: title(args),
        by_cpu: args.no_aggr,
        is_repeated,
    };
    let mut pen = Pen { sink: StatSink::new(out, printer, interval.is_some(), !args.no_scale) };

    let session = Session {
        args,
        catalog,
        events,
        cgroups,
        command_spec: CommandSpec::new(args.workload.clone()),
        signals: Signals::take_over()?,
    };
    let counted = interval
        .zip(args.interval_count.filter(|&count| count > 0))
        .map(|(interval, count)| interval.saturating_mul(count));
    let duration = counted
        .or(args.timeout.filter(|&ms| ms > 0).map(Duration::from_millis))
        .filter(|duration| duration.as_secs() < u32::MAX.into());
    for number in 1.. {
        // What --control last said holds for the runs after it too.
        let commanded = supervision.control.as_ref().and_then(|control| control.last_switch.get());
        let usage_before = usage_of_children();
        let (mut meter, held) = session
            .start_counting(commanded.unwrap_or(args.delay == 0), supervision.is_orphaned())?;
        // `<not supported>` says so itself, and a line on standard error would spoil the CSV there.
        warn_all(meter.take_warnings().into_iter().filter(|warning| {
            !matches!(warning, Warning::NotSupported { .. } | Warning::UserModeOnly)
        }));
        if number == 1 {
            pen.sink.begin(named_file.is_some())?;
        }
        let delay = if commanded.is_none() { args.delay.max(0) as u64 } else { 0 };
        let start = tokio::time::Instant::now() + Duration::from_millis(delay);
        supervision.signal_ready();
        let command_spec =
            session.command_spec.as_ref().filter(|_| held.is_none() && !supervision.is_orphaned());
        let workload = command_spec
            .map(|command_spec| command_spec.start(session.signals.inherited))
            .transpose()?
            .or(held);

        let schedule = Schedule { start, is_delayed: delay > 0, interval, duration };
        let (ending, returned) =
            Run { meter, schedule, workload, signals: &session.signals, supervision: &supervision }
                .until_stopped(pen)?;
        let Some(returned) = returned else { return Ok(ending.exit_code()) };
        pen = returned;
        pen.sink.end_run(ending != Ending::Told);

        let is_last = matches!(ending, Ending::Told | Ending::TargetEnded) || number == args.repeat;
        if is_last || args.repeat == 0 {
            let usage = session
                .counts_the_workload()
                .then(|| [0, 1].map(|mode| usage_of_children()[mode] - usage_before[mode]));
            match pen.sink.summarize(usage) {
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
    Ok(0)
}

fn check(args: &Args) -> Result<(), Failure> {
    let first = args
        .workload
        .first()
        .and_then(|word| word.to_str())
        .filter(|_| !std::env::args_os().any(|word| word == "--"));
    if let Some(name) = first.filter(|word| {
        word.len() >= 3 && ["record", "report"].iter().any(|name| name.starts_with(word))
    }) {
        return Err(Failure::usage(format!(
            "perf stat {name} is not supported; to run a program of that name, put -- before it"
        )));
    }
    if first.is_some_and(|word| word.parse::<u32>().is_ok())
        && std::env::args_os().any(|word| word == "--exit-with-parent")
    {
        return Err(Failure::usage(
            "the PID of --exit-with-parent follows an equals sign: --exit-with-parent=PID",
        ));
    }
    if !args.is_system_wide() && (args.no_aggr || args.has_cgroups()) {
        return Err(Failure::usage(
            "cgroups and -A are for counting whole CPUs; add -a, and drop -p and -t",
        ));
    }
    if args.names.chooses() && !args.cgroup.is_empty() {
        return Err(Failure::usage(
            "-G pairs cgroups with events, which names cannot; use --for-each-cgroup",
        ));
    }
    if args.delay < 0 && !args.supervision.has_control() {
        return Err(Failure::usage(
            "with -D -1 nothing is counted until --control says so; add --control",
        ));
    }
    if args.has_task() && args.cpus.is_some() {
        warn!("as in perf, -p and -t override -C");
    }
    Ok(())
}

/// What every run of one call shares.
struct Session<'a> {
    args: &'a Args,
    catalog: Catalog,
    events: EventSet,
    cgroups: Option<(Hierarchy, Selection)>,
    command_spec: Option<CommandSpec>,
    signals: Signals,
}

impl Session<'_> {
    fn counts_the_workload(&self) -> bool {
        !self.args.has_task() && !self.args.is_system_wide()
    }

    /// If the workload itself is what is counted, it has been started too.
    fn start_counting(
        &self,
        enabled: bool,
        is_orphaned: bool,
    ) -> Result<(Meter, Option<Workload>)> {
        let (args, mut events) = (self.args, self.events.clone());
        let cpus = args.cpus.clone().filter(|_| args.is_system_wide());
        if let Some((hierarchy, selection)) = self.cgroups.clone() {
            // It costs nothing, and with it a list of unsupported events is no error, as in perf.
            if events.events().iter().all(|event| event.computed().is_none()) {
                let _ = events.parse_events(&self.catalog, "cpu-clock/name='(clock)'/");
            }
            let room = crate::DEFAULT_MAX_CGROUPS.max(2 * selection.named.len() as u32);
            let options = CounterOptions {
                cpus,
                per_cpu: args.no_aggr,
                max_cgroups: room,
                disabled: !enabled,
                ..CounterOptions::default()
            };
            let cgroups = CgroupSpec { hierarchy, selection };
            let collector =
                Collector::start(cgroups, events.into(), &LabelSpec::default(), &options)?;
            return Ok((Meter::Cgroups(collector), None));
        }
        let setup = Setup {
            target: Target::Cpus,
            cpus,
            per_cpu: args.no_aggr,
            inherit: !args.no_inherit,
            enabled,
        };
        let start =
            |target| DirectCounter::start(events, &Setup { target, ..setup }).map(Meter::Direct);
        let target = match &self.command_spec {
            _ if !args.pid.is_empty() => {
                Target::Processes { pids: args.pid.clone(), whole_tree: false }
            }
            _ if !args.tid.is_empty() => Target::Threads(args.tid.clone()),
            _ if args.is_system_wide() => Target::Cpus,
            Some(command_spec) if !is_orphaned => {
                let (workload, meter) = command_spec
                    .start_after(self.signals.inherited, |pid| start(Target::Child(pid)))?;
                return Ok((meter, Some(workload)));
            }
            // No workload is started for a supervisor that has gone; these counters never run.
            _ => Target::Child(rustix::process::getpid()),
        };
        Ok((start(target)?, None))
    }
}

fn form(args: &Args) -> Form {
    match args.field_separator.as_deref() {
        Some(r"\t") => Form::Csv("\t".into()),
        Some(separator) => Form::Csv(separator.into()),
        None if args.json_output => Form::Json,
        None => Form::Human {
            thousands: if args.no_big_num { String::new() } else { thousands_separator() },
        },
    }
}

fn title(args: &Args) -> String {
    let list = |pids: &[rustix::process::Pid]| {
        pids.iter().map(ToString::to_string).collect::<Vec<_>>().join(",")
    };
    match &args.cpus {
        _ if !args.pid.is_empty() => format!("process id '{}'", list(&args.pid)),
        _ if !args.tid.is_empty() => format!("thread id '{}'", list(&args.tid)),
        Some(cpus) if !args.all_cpus => format!("'CPU(s) {cpus}'"),
        _ if args.is_system_wide() => "'system wide'".into(),
        _ => format!(
            "'{}'",
            args.workload
                .iter()
                .map(|word| escape_os(word).replace("%25", "%"))
                .collect::<Vec<_>>()
                .join(" ")
        ),
    }
}

/// That of the user's locale; none in the C locale.
fn thousands_separator() -> String {
    // SAFETY: the text belongs to the locale, and is copied before that is freed.
    unsafe {
        let locale = libc::newlocale(libc::LC_NUMERIC_MASK, c"".as_ptr(), std::ptr::null_mut());
        if locale.is_null() {
            return String::new();
        }
        let separator = CStr::from_ptr(libc::nl_langinfo_l(libc::THOUSEP, locale))
            .to_string_lossy()
            .into_owned();
        libc::freelocale(locale);
        // Decimals here always follow a point, so a point cannot group digits too.
        if separator == "." { String::new() } else { separator }
    }
}

/// The time in user mode and in the kernel of all children that have been waited for.
fn usage_of_children() -> [Duration; 2] {
    // SAFETY: zero is valid for a struct of integers, which the call fills.
    let usage = unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        libc::getrusage(libc::RUSAGE_CHILDREN, &raw mut usage);
        usage
    };
    [usage.ru_utime, usage.ru_stime]
        .map(|time| Duration::new(time.tv_sec as u64, time.tv_usec as u32 * 1000))
}
