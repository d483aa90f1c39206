//! The main job: count per cgroup, and report.

use std::{
    ffi::OsString,
    io::{self, IsTerminal as _},
    path::PathBuf,
    time::{Duration, Instant},
};

use anyhow::Result;
use tracing::info;

use super::{format::Format, options};
use crate::{
    Collector,
    counter::CounterOptions,
    events::Coverage,
    output::Writer,
    runtime::{
        destination::Destination,
        logging::{self, warn_all},
        meter::Meter,
        runs::{Runs, Started},
        supervision::{CommandSpec, Signals},
        values,
    },
};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    cgroups: options::Cgroups,
    /// Count these processes and their descendants instead of cgroups. Stop when all the listed
    /// processes have exited
    #[arg(short, long, value_name = "PID,...", value_delimiter = ',', value_parser = values::pid, conflicts_with_all = ["Cgroups", "max_overhead"], help_heading = "Cgroups")]
    pid: Vec<rustix::process::Pid>,
    #[command(flatten)]
    events: options::Events,
    /// Also measure the time lost to other cgroups, quotas, I/O and memory, and store which cgroups
    /// caused the waits for a CPU. This is what `collector explain` needs in a stored run
    #[arg(long, alias = "neighbors", conflicts_with = "pid", help_heading = "Events")]
    neighbours: bool,

    /// Report every TIME, such as 500ms, 10s or 2m [default: one report, at the end]
    #[arg(short = 'I', long, value_name = "TIME", value_parser = values::time, help_heading = "Time")]
    interval: Option<Duration>,
    /// Stop after TIME [default: run until Ctrl-C]
    #[arg(short, long, value_name = "TIME", value_parser = values::time, help_heading = "Time")]
    duration: Option<Duration>,
    /// Run COMMAND N times, and number the runs in the output. With several runs, `collector report
    /// --compare` can tell a change from noise. It stops at the first run that fails
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..), requires = "COMMAND", conflicts_with = "pid", help_heading = "Time")]
    repeat: Option<u32>,
    /// A command to run once counting has started. Counting stops when it exits
    #[arg(last = true, id = "COMMAND", help_heading = "Time")]
    workload: Vec<OsString>,

    /// The output format; json writes JSON Lines [default: from the extension of -o, otherwise
    /// table]
    #[arg(long, ignore_case = true, help_heading = "Output")]
    format: Option<Format>,
    /// Write to FILE [default: standard output]
    #[arg(short, long, value_name = "FILE", help_heading = "Output")]
    output: Option<PathBuf>,
    #[command(flatten, next_help_heading = "Output")]
    host_name: options::HostName,
    /// Show debug messages from the BPF programs
    #[arg(long, help_heading = "Output")]
    debug: bool,

    #[command(flatten)]
    supervisor: options::Supervisor,
    /// Start with counting disabled, until --control sends enable
    #[arg(long, requires = "control")]
    disabled: bool,
}

pub fn run(mut args: Args) -> Result<u8> {
    let mut supervision = args.supervisor.open()?;
    args.supervisor.refuse_to_close_output(args.output.as_deref())?;
    args.host_name.apply()?;
    if args.debug {
        logging::enable_debug();
    }
    let format = Format::choose(args.format, args.output.as_deref())?.as_text();
    // Parquet always has names, since it may be read after its containers have gone.
    args.cgroups.names.chosen.names |= format.is_none() && args.pid.is_empty();
    let command = CommandSpec::new(args.workload.clone());
    // These can wait on a pipe, so they come while Ctrl-C still ends the process.
    let cgroups = args.cgroups.request()?;
    let mut events = args
        .events
        .request()?
        .resolve(Coverage::of(args.cgroups.is_empty() && args.pid.is_empty()))?;
    if args.neighbours {
        events = events.with_lost_time()?;
    }
    let mut destination = Destination::chosen(args.output.as_deref())?;

    let signals = Signals::take_over()?;
    let options = CounterOptions {
        disabled: args.disabled,
        tracks_contention: args.neighbours,
        ..args.cgroups.counter_options(&args.events)
    };
    let start_meter = |options: &CounterOptions| -> Result<Meter> {
        Ok(if args.pid.is_empty() {
            let labels = args.cgroups.names.resolve()?;
            Meter::Cgroups(Collector::start(cgroups.resolve()?, events.clone(), &labels, options)?)
        } else {
            Meter::of_processes(args.pid.clone(), events.clone(), options)?
        })
    };
    let mut meter = start_meter(&options)?;
    let start = Instant::now();
    warn_all(meter.take_warnings());
    announce(&args, &meter);

    let workload = supervision.start_workload(command.as_ref(), &signals)?;
    destination.commit()?;
    supervision.signal_ready();
    let runs = Runs {
        count: args.repeat,
        interval: args.interval,
        duration: args.duration,
        command: command.as_ref(),
        signals: &signals,
        supervision: &supervision,
        start_meter: &|is_enabled| {
            let disabled = is_enabled.map_or(args.disabled, |is_enabled| !is_enabled);
            start_meter(&CounterOptions { disabled, ..options.clone() })
        },
    };
    let first = Started { meter, start, workload };
    let ending = match format {
        Some(format) => runs.count(first, Writer::new(destination, format))?,
        #[cfg(feature = "parquet")]
        None => runs.count(first, crate::runtime::parquet_sink::ParquetSink::new(destination))?,
        #[cfg(not(feature = "parquet"))]
        None => unreachable!("every format is text"),
    };
    Ok(ending.exit_code())
}

/// Says what is being counted, where the arguments may leave the user in doubt.
fn announce(args: &Args, meter: &Meter) {
    if !args.workload.is_empty() {
        if args.cgroups.is_empty() && args.pid.is_empty() {
            info!("counting every cgroup while the command runs; use --cgroups to select some");
        }
    } else if args.duration.is_none() && (args.interval.is_none() || io::stderr().is_terminal()) {
        let names: Vec<_> =
            meter.events().events().iter().map(|event| event.name.as_str()).collect();
        let outcome = if args.interval.is_none() { " and see the report" } else { "" };
        info!("counting {}; press Ctrl-C to stop{outcome}", names.join(", "));
    }
}
