//! The main job: count per cgroup, and report.

use std::{
    ffi::OsString,
    io::{self, IsTerminal as _},
    path::PathBuf,
    time::Duration,
};

use anyhow::Result;
use tracing::info;

use super::{format::Format, options};
use crate::{
    Collector, Warning,
    counter::{
        CounterOptions,
        direct::{DirectCounter, Setup, Target},
    },
    events::{Catalog, EventSpec},
    kernel::perf::default_events,
    model::Report,
    output::Writer,
    runtime::{
        destination::Destination,
        logging::{self, warn_all},
        meter::Meter,
        run::{Pen, Run, Schedule, Sink},
        supervision::{self, CommandSpec, Signals},
        values,
    },
};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    cgroups: options::Cgroups,
    /// Count these processes and their descendants instead, until the named ones end
    #[arg(short, long, value_name = "PID,...", value_delimiter = ',', value_parser = values::pid, conflicts_with = "Cgroups", help_heading = "Cgroups")]
    pid: Vec<rustix::process::Pid>,
    #[command(flatten)]
    events: options::Events,

    /// Report every TIME, such as 500ms, 10s or 2m [default: once, at the stop]
    #[arg(short = 'I', long, value_name = "TIME", value_parser = values::time, help_heading = "Time")]
    interval: Option<Duration>,
    /// Stop after TIME [default: at Ctrl-C]
    #[arg(short, long, value_name = "TIME", value_parser = values::time, help_heading = "Time")]
    duration: Option<Duration>,
    /// Run this once counting has begun, and stop when it ends
    #[arg(last = true, id = "COMMAND", help_heading = "Time")]
    workload: Vec<OsString>,

    /// json is JSON Lines [default: by the extension of -o, else table]
    #[arg(long, ignore_case = true, help_heading = "Output")]
    format: Option<Format>,
    /// Write to FILE [default: standard output]
    #[arg(short, long, value_name = "FILE", help_heading = "Output")]
    output: Option<PathBuf>,
    /// Show the kernel side's debug output
    #[arg(long, help_heading = "Output")]
    debug: bool,

    #[command(flatten)]
    supervision: supervision::Args,
    /// Count nothing until --control says enable
    #[arg(long, requires = "control")]
    disabled: bool,
}

impl Sink for Writer<Destination> {
    fn write(&mut self, report: &Report, _: bool) -> io::Result<()> {
        Self::write(self, report)
    }
}

pub fn run(mut args: Args) -> Result<u8> {
    let mut supervision = args.supervision.adopt()?;
    args.supervision.spare_the_output(args.output.as_deref())?;
    if args.debug {
        logging::enable_debug();
    }
    let format = Format::choose(args.format, args.output.as_deref())?.as_text();
    // A stored run is read when its containers have gone, and nobody can be asked their names.
    args.cgroups.names.chosen.names |= format.is_none() && args.pid.is_empty();
    let command_spec = CommandSpec::new(std::mem::take(&mut args.workload));
    // These can wait on a pipe, so they come while Ctrl-C still ends the process.
    let cgroups = args.cgroups.request()?;
    let events = args.events.request()?.resolve()?;
    let mut destination = Destination::chosen(args.output.as_deref())?;

    let signals = Signals::take_over()?;
    let mut meter = if args.pid.is_empty() {
        let options = CounterOptions {
            disabled: args.disabled,
            ..args.cgroups.counter_options(&args.events)
        };
        let labels = args.cgroups.names.resolve()?;
        Meter::Cgroups(Collector::start(cgroups.resolve()?, events, &labels, &options)?)
    } else {
        count_processes(&args, events)?
    };
    let schedule = Schedule {
        start: tokio::time::Instant::now(),
        is_delayed: false,
        interval: args.interval,
        duration: args.duration,
    };

    warn_all(meter.take_warnings());
    if command_spec.is_some() && args.cgroups.is_empty() && args.pid.is_empty() {
        info!("counting every cgroup while the command runs; --cgroups chooses some");
    } else if command_spec.is_none()
        && args.duration.is_none()
        && (args.interval.is_none() || io::stderr().is_terminal())
    {
        let names: Vec<_> =
            meter.events().events().iter().map(|event| event.name.as_str()).collect();
        info!(
            "counting {}; press Ctrl-C to stop{}",
            names.join(", "),
            if args.interval.is_none() { " and see the report" } else { "" }
        );
    }

    let workload = command_spec
        .filter(|_| !supervision.is_orphaned())
        .map(|command_spec| command_spec.start(signals.inherited))
        .transpose()?;
    destination.commit()?;
    supervision.signal_ready();
    let run = Run { meter, schedule, workload, signals: &signals, supervision: &supervision };
    let ending = match format {
        Some(format) => run.until_stopped(Pen { sink: Writer::new(destination, format) })?.0,
        #[cfg(feature = "parquet")]
        None => {
            let sink = super::recorder::Recorder::new(destination);
            run.until_stopped(Pen { sink })?.0
        }
        #[cfg(not(feature = "parquet"))]
        None => unreachable!("every format is text"),
    };
    Ok(ending.exit_code())
}

fn count_processes(args: &Args, events: EventSpec) -> Result<Meter> {
    let events = match events.explicit {
        Some(events) => events,
        None => default_events(&Catalog::of_this_machine(), None)?,
    };
    let target = Target::Processes { pids: args.pid.clone(), whole_tree: true };
    let setup = Setup {
        target,
        cpus: args.events.cpus.clone(),
        per_cpu: args.events.per_cpu,
        inherit: true,
        enabled: !args.disabled,
    };
    let counter = DirectCounter::start(events, &setup)?;
    if !counter.can_count_any() {
        return Err(Warning::nothing_to_count(&counter.warnings).into());
    }
    Ok(Meter::Direct(counter))
}
