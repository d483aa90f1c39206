//! The main job: count per cgroup, and report.

use std::{ffi::OsString, io::IsTerminal as _, os::fd::RawFd, path::PathBuf, time::Duration};

use anyhow::Result;

use super::{
    Usage,
    destination::Destination,
    diagnostics::{Warner, say, show_debug_output},
    options,
    ready::Ready,
    run::{Schedule, until_stopped},
    signals::Signals,
    workload::Recipe,
};
use crate::{
    Collector,
    output::{Format, Writer},
};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    cgroups: options::Cgroups,
    #[command(flatten)]
    events: options::Events,

    /// Report every TIME, such as 500ms, 10s or 2m [default: once, at the stop]
    #[arg(short = 'I', long, value_name = "TIME", value_parser = options::time, help_heading = "Time")]
    interval: Option<Duration>,
    /// Stop after TIME [default: at Ctrl-C]
    #[arg(short, long, value_name = "TIME", value_parser = options::time, help_heading = "Time")]
    duration: Option<Duration>,
    /// Run this once counting has begun, and stop when it ends
    #[arg(last = true, id = "COMMAND", help_heading = "Time")]
    workload: Vec<OsString>,

    /// json is JSON Lines [default: by the extension of -o, else table]
    #[arg(long, ignore_case = true, help_heading = "Output")]
    format: Option<FormatName>,
    /// Write to FILE [default: standard output]
    #[arg(short, long, value_name = "FILE", help_heading = "Output")]
    output: Option<PathBuf>,
    /// Write a newline to descriptor N, and close it, once counting has begun
    #[arg(long, value_name = "N", help_heading = "Output")]
    ready_fd: Option<RawFd>,
    /// Show the kernel side's debug output
    #[arg(long, help_heading = "Output")]
    debug: bool,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum FormatName {
    Table,
    Csv,
    Json,
}

impl Args {
    fn format(&self) -> Result<Format, Usage> {
        let extension =
            self.output.as_ref().and_then(|path| path.extension()?.to_str()).map(str::to_lowercase);
        match (self.format, extension.as_deref()) {
            (Some(FormatName::Csv), _) | (None, Some("csv")) => Ok(Format::Csv),
            (Some(FormatName::Json), _) | (None, Some("json" | "jsonl" | "ndjson")) => {
                Ok(Format::Json)
            }
            (None, Some("parquet")) => {
                Err(Usage("this version cannot write Parquet; name a .csv or .jsonl file".into()))
            }
            _ => Ok(Format::Table),
        }
    }
}

pub fn run(mut args: Args) -> Result<u8> {
    let ready = args.ready_fd.map(Ready::adopt).transpose()?;
    if args.ready_fd == Some(1) && args.output.is_none() {
        return Err(Usage(
            "--ready-fd 1 would close the output; use another descriptor, or -o".into(),
        )
        .into());
    }
    if args.debug {
        show_debug_output();
    }
    let format = args.format()?;
    let recipe = Recipe::new(std::mem::take(&mut args.workload));
    // These two can wait on a pipe, so they come while Ctrl-C still ends the process.
    let builder = args.events.apply(args.cgroups.apply(Collector::builder())?);
    let mut destination = Destination::open(args.output.as_deref())?;

    let signals = Signals::take_over()?;
    let collector = args.cgroups.start(&builder)?;
    let schedule = Schedule {
        start: tokio::time::Instant::now(),
        interval: args.interval,
        duration: args.duration,
    };
    let mut warner = Warner::default();
    warner.warn(collector.take_warnings());
    if recipe.is_some() && args.cgroups.is_empty() {
        say("counting every cgroup while the command runs; --cgroups chooses some");
    } else if recipe.is_none()
        && args.duration.is_none()
        && (args.interval.is_none() || std::io::stderr().is_terminal())
    {
        let names: Vec<_> =
            collector.events().events().iter().map(|event| event.name.as_str()).collect();
        say(format_args!(
            "counting {}; press Ctrl-C to stop{}",
            names.join(", "),
            if args.interval.is_none() { " and see the report" } else { "" }
        ));
    }

    destination.commit()?;
    ready.into_iter().for_each(Ready::signal);
    let workload = match recipe.map(|recipe| recipe.start(signals.inherited)).transpose() {
        Ok(workload) => workload,
        Err(failure) => {
            say(failure.message);
            return Ok(failure.code);
        }
    };
    let mut writer = Writer::new(destination, format);
    until_stopped(
        collector,
        Box::new(move |report| writer.write(report)),
        warner,
        schedule,
        &signals,
        workload,
    )
}
