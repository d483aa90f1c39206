//! The arguments of `collector top`.

use std::{os::fd::RawFd, path::PathBuf, time::Duration};

use anyhow::Result;

use super::{options, when::when};
use crate::{
    counter::CounterOptions,
    error::Failure,
    events::Coverage,
    labels::LabelSpec,
    runtime::{supervision::Ready, values},
    text::escape_os,
    tui::{self, LiveSource, Options, Source},
};

#[derive(clap::Args)]
#[command(
    after_help = "Press ? in the view to see its keys. Without -e, top counts the default events \
        and those of lost time, such as runqueue-wait, throttled-time, io-wait and memory-stall.",
    mut_arg("events", |arg| arg.help(
        "The events to count, in perf's syntax; see `collector list` [default: see below]"
    ))
)]
pub struct Args {
    /// Play back a stored run instead of counting: a Parquet, CSV or JSON Lines file, or the
    /// directory of `serve --store`
    #[arg(value_name = "FILE|DIR", conflicts_with_all = ["events", "metrics", "cadvisor_events", "cpus", "cgroup_of", "max_overhead"])]
    stored: Option<PathBuf>,
    /// Start a stored run at WHEN: 10m (that long ago), 14:30, or 2026-01-31T14:30Z. A time without
    /// a zone is local time
    #[arg(long, value_name = "WHEN", value_parser = when, requires = "stored")]
    from: Option<i64>,
    /// Refresh every TIME. A stored run advances by one interval every TIME
    #[arg(short = 'I', long, value_name = "TIME", value_parser = values::time, default_value = "1s")]
    interval: Duration,
    /// Stop after TIME [default: run until you press q]
    #[arg(short, long, value_name = "TIME", value_parser = values::time)]
    duration: Option<Duration>,
    /// Once counting has begun, write a newline to file descriptor N and close it
    #[arg(long, value_name = "N")]
    ready_fd: Option<RawFd>,
    #[command(flatten)]
    host_name: options::HostName,
    #[command(flatten)]
    cgroups: options::Cgroups,
    #[command(flatten)]
    events: options::Events,
}

pub fn run(args: &Args) -> Result<u8> {
    let ready = args.ready_fd.map(Ready::adopt).transpose()?;
    args.host_name.apply()?;
    let request = args.cgroups.request()?;
    let events = args.events.request()?;
    let mut labels = args.cgroups.names.resolve()?;
    let source = match &args.stored {
        Some(path) => {
            require_terminal(&format!("collector report {}", escape_os(path)))?;
            Source::Stored { path: path.clone(), cgroups: request, from: args.from }
        }
        None => {
            // This comes first: if --cgroups took a stored run for a cgroup, its error says so.
            let cgroups = request.resolve()?;
            require_terminal("collector -I 1s")?;
            labels = LabelSpec { as_fields: true, ..labels };
            let mut events = events.resolve(Coverage::of(args.cgroups.is_empty()))?;
            if events.explicit.is_none() {
                events = events.with_lost_time()?;
            }
            Source::Live(Box::new(LiveSource {
                cgroups,
                events,
                counter: CounterOptions {
                    per_cpu: true,
                    tracks_contention: true,
                    ..args.cgroups.counter_options(&args.events)
                },
            }))
        }
    };
    tui::run(Options { source, labels, interval: args.interval, duration: args.duration, ready })?;
    Ok(0)
}

fn require_terminal(alternative: &str) -> Result<(), Failure> {
    if tui::has_terminal() {
        return Ok(());
    }
    Err(Failure::usage("top needs a terminal")
        .with_hint(format!("for a pipe or a file, use `{alternative}`")))
}
