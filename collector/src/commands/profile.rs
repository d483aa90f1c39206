//! `collector profile`: which code causes an event.

use std::{
    ffi::OsString,
    io,
    os::fd::AsFd as _,
    path::PathBuf,
    thread,
    time::{Duration, Instant},
};

use anyhow::Result;
use clap::value_parser;
use rustix::{
    event::{PollFd, PollFlags, poll},
    process::Pid,
};
use tracing::info;

use super::options;
use crate::{
    CpuSet,
    counter::CounterOptions,
    error::Failure,
    events::EventRequest,
    host::processes::Targets,
    kernel::sampler::Rate,
    profile::{Format, Profiler, Request},
    runtime::{
        destination::{Destination, WAITING},
        logging::warn_all,
        supervision::{self, CommandSpec, Ending, Signals, Supervision, Workload},
        values,
    },
};

/// The longest time between two drains, and between two looks for the processes of `--pid`.
const TICK: Duration = Duration::from_millis(100);
/// The size of a table, without and with data addresses.
const TABLE_BYTES: [u64; 2] = [512 << 10, 2 << 20];

#[derive(clap::Args)]
#[command(mut_arg("max_cgroups", |arg| arg.hide(true)))]
pub struct Args {
    #[command(flatten)]
    cgroups: options::Cgroups,
    /// Profile these processes and their descendants instead, until the named ones end
    #[arg(short, long, value_name = "PID,...", value_delimiter = ',', value_parser = values::pid, conflicts_with = "Cgroups", help_heading = "Cgroups")]
    pid: Vec<Pid>,

    /// Events in perf's syntax [default: cycles, or without a PMU cpu-clock]
    #[arg(short, long, value_name = "LIST", help_heading = "Events")]
    events: Vec<String>,
    /// Take this many samples a second on each CPU [default: 997; a tracepoint's every hit]
    #[arg(short = 'F', long, value_name = "HZ", value_parser = value_parser!(u64).range(1..), help_heading = "Events")]
    frequency: Option<u64>,
    /// Take a sample after this many events instead; nanoseconds for a clock
    #[arg(short = 'c', long, value_name = "N", value_parser = value_parser!(u64).range(1..1 << 40), conflicts_with = "frequency", help_heading = "Events")]
    period: Option<u64>,
    /// Also sum by the mapping that the data address lies in, for page faults and memory events
    #[arg(long, help_heading = "Events")]
    data: bool,
    /// Sample on these CPUs only, such as 0-3,8
    #[arg(short = 'C', long, value_name = "LIST", help_heading = "Events")]
    cpus: Option<CpuSet>,
    /// The size of each of a CPU's two tables of samples [default: 512KiB, with --data 2MiB]
    #[arg(long, value_name = "SIZE", value_parser = table_size, help_heading = "Events")]
    table_size: Option<u64>,

    /// Stop after TIME [default: at Ctrl-C]
    #[arg(short, long, value_name = "TIME", value_parser = values::time, help_heading = "Time")]
    duration: Option<Duration>,
    /// Run this, and stop when it ends; with no selection, profile it and its descendants
    #[arg(last = true, id = "COMMAND", help_heading = "Time")]
    workload: Vec<OsString>,

    /// folded is for flamegraph.pl, and svg is a flame graph [default: by the extension of -o (.folded, .pprof, .pb.gz, .svg), else table]
    #[arg(long, ignore_case = true, help_heading = "Output")]
    format: Option<Format>,
    /// Write to FILE [default: standard output]
    #[arg(short, long, value_name = "FILE", help_heading = "Output")]
    output: Option<PathBuf>,
    /// The functions that the table shows for each cgroup
    #[arg(long, value_name = "N", default_value_t = 15, help_heading = "Output")]
    top: usize,

    #[command(flatten)]
    supervision: supervision::Args,
    /// Sample nothing until --control says enable
    #[arg(long, requires = "control")]
    disabled: bool,
}

/// Older kernels take no larger value in a map.
fn table_size(text: &str) -> Result<u64, String> {
    values::size(text, 4000..=2 << 20, "from 4KiB to 2MiB").map(u64::next_power_of_two)
}

impl Args {
    fn format(&self) -> Result<Format, Failure> {
        let name = self.output.as_ref().map(|path| path.to_string_lossy().to_lowercase());
        let name = name.unwrap_or_default();
        let is = |endings: &[&str]| endings.iter().any(|ending| name.ends_with(ending));
        match self.format {
            Some(Format::Pprof)
                if name.is_empty() && io::IsTerminal::is_terminal(&io::stdout()) =>
            {
                Err(Failure::usage("pprof's format is not text; give -o FILE"))
            }
            Some(format) => Ok(format),
            None if is(&[".folded", ".collapsed"]) => Ok(Format::Folded),
            None if is(&[".pprof", ".prof", ".pb", ".pb.gz", ".pprof.gz"]) => Ok(Format::Pprof),
            None if is(&[".svg"]) => Ok(Format::Svg),
            None if is(&[".csv", ".json", ".jsonl", ".parquet", ".gz", ".html", ".png"]) => {
                Err(Failure::usage(
                    "a profile has no such format; name a .folded, .pprof or .svg file, or give --format",
                ))
            }
            None => Ok(Format::Table),
        }
    }

    fn check(&self) -> Result<(), Failure> {
        self.supervision.spare_the_output(self.output.as_deref())?;
        let terms = self.events.iter().flat_map(|list| list.split([',', '/']));
        let mut names = terms.filter_map(|term| Some(term.split_once('=')?.0.trim()));
        match names.find(|name| ["period", "freq"].contains(name)) {
            Some(name) => Err(Failure::usage(format!(
                "an event cannot have a {name}= of its own; give -c or -F"
            ))),
            None => Ok(()),
        }
    }
}

pub fn run(mut args: Args) -> Result<u8> {
    let mut supervision = args.supervision.adopt()?;
    let format = args.check().and_then(|()| args.format())?;
    let command_spec = CommandSpec::new(std::mem::take(&mut args.workload));
    let targets = Targets::of(&args.pid, false).map_err(Failure::usage)?;
    // These two can wait on a pipe, so they come while Ctrl-C still ends the process.
    let cgroups = args.cgroups.request()?;
    let destination = Destination::chosen(args.output.as_deref())?.with_notice(WAITING);
    let mut events = EventRequest::default();
    events.lists.clone_from(&args.events);

    let signals = Signals::take_over()?;
    let follows_workload = command_spec.is_some() && args.cgroups.is_empty() && args.pid.is_empty();
    let request = Request {
        events: events.resolve()?,
        cgroups: cgroups.resolve()?,
        labels: args.cgroups.names.resolve()?,
        options: CounterOptions { cpus: args.cpus.clone(), ..CounterOptions::default() },
        rate: args.frequency.map(Rate::Frequency).or(args.period.map(Rate::Period)),
        with_data: args.data,
        followed: (follows_workload || !args.pid.is_empty()).then_some(&args.pid),
        format,
        table_bytes: args.table_size.unwrap_or(TABLE_BYTES[usize::from(args.data)]),
    };
    let mut profiler = Profiler::open(&request)?;

    warn_all(profiler.take_warnings());
    if command_spec.is_none() && args.duration.is_none() {
        let names: Vec<_> = profiler.events.iter().map(|one| one.event.name.as_str()).collect();
        info!("sampling {}; press Ctrl-C to stop and see the profile", names.join(", "));
    }

    profiler.set_enabled(!args.disabled)?;
    let end = args.duration.map(|duration| Instant::now() + duration);
    let workload = match command_spec.filter(|_| !supervision.is_orphaned()) {
        Some(command_spec) if follows_workload => {
            let follow = profiler.follower();
            let attach = |pid| {
                follow(pid);
                Ok(())
            };
            Some(command_spec.start_after(signals.inherited, attach)?.0)
        }
        command_spec => {
            command_spec.map(|command_spec| command_spec.start(signals.inherited)).transpose()?
        }
    };
    supervision.signal_ready();
    let mut watch = Watch { signals: &signals, supervision: &supervision, workload, targets, end };
    let code = watch.until_stopped(&mut profiler)?.exit_code();

    let progress = |done, all| info!("reading symbols: {done} of {all} files");
    let (profile, caveats, _remains) = profiler.stop(progress)?;
    let written = destination.answer(|out| Ok(format.write(&profile, args.top, out)?));
    warn_all(caveats);
    written.map(|()| code)
}

/// All that can stop a profile. Dropping it ends a workload that still runs.
///
/// It stops by the same rules as a count, and waits otherwise: on every CPU's doorbell, with no
/// report to write meanwhile.
struct Watch<'a> {
    signals: &'a Signals,
    supervision: &'a Supervision,
    workload: Option<Workload>,
    targets: Targets,
    end: Option<Instant>,
}

impl Watch<'_> {
    fn until_stopped(&mut self, profiler: &mut Profiler) -> Result<Ending> {
        let mut control = self.supervision.control.as_ref();
        loop {
            let left = self.end.map_or(TICK, |end| end.saturating_duration_since(Instant::now()));
            let ours =
                control.map(|control| control.as_fd()).into_iter().chain([self.signals.as_fd()]);
            let all = ours.chain(profiler.doorbells());
            let mut all: Vec<_> =
                all.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)).collect();
            let _ = poll(&mut all, Some(&left.min(TICK).try_into()?));
            let is_closed = all[0].revents().contains(PollFlags::HUP);

            if let Some(ending) = self.ending() {
                return Ok(ending);
            }
            if let Some(control) = control
                && let Some(ending) = control.obey(|enabled| profiler.set_enabled(enabled))?
            {
                return Ok(ending);
            }
            control = control.filter(|_| !is_closed);
            let began = Instant::now();
            profiler.drain()?;
            // A storm of new processes rings all the time, and must not get a whole CPU for it.
            thread::sleep((3 * began.elapsed()).min(Duration::from_millis(2)));
        }
    }

    fn ending(&mut self) -> Option<Ending> {
        let (signalled, _) = self.signals.take_ending(&mut self.workload);
        signalled
            .or_else(|| self.end.is_some_and(|end| end <= Instant::now()).then_some(Ending::TimeUp))
            .or_else(|| self.supervision.is_orphaned().then_some(Ending::Told))
            .or_else(|| self.targets.have_ended()?.then_some(Ending::TargetEnded))
    }
}
