//! The arguments of `collector top`.

use std::{os::fd::RawFd, path::PathBuf, time::Duration};

use anyhow::Result;

use super::options;
use crate::{
    counter::CounterOptions,
    error::Failure,
    events::{Coverage, EventSpec, WAITS},
    labels::LabelSpec,
    runtime::{supervision::Ready, values},
    text::escape_os,
    tui::{self, LiveSource, Options, Source},
};

#[derive(clap::Args)]
#[command(
    after_help = "Press ? in the view to see its keys. Without -e, top counts the default events \
        and runqueue-wait, throttled-time and preempted-by-others.",
    mut_arg("events", |arg| arg.help(
        "The events to count, in perf's syntax; see `collector list` [default: see below]"
    ))
)]
pub struct Args {
    /// Play back a stored run instead of counting: a Parquet, CSV or JSON Lines file, or the
    /// directory of `serve --store`
    #[arg(value_name = "FILE|DIR", conflicts_with_all = ["events", "metrics", "cadvisor_events", "cpus", "cgroup_of", "max_overhead"])]
    stored: Option<PathBuf>,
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
    cgroups: options::Cgroups,
    #[command(flatten)]
    events: options::Events,
}

pub fn run(args: &Args) -> Result<u8> {
    let ready = args.ready_fd.map(Ready::adopt).transpose()?;
    let request = args.cgroups.request()?;
    let events = args.events.request()?;
    let mut labels = args.cgroups.names.resolve()?;
    let source = match &args.stored {
        Some(path) => {
            require_terminal(&format!("collector report {}", escape_os(path)))?;
            Source::Stored { path: path.clone(), cgroups: request }
        }
        None => {
            // This comes first: if --cgroups took a stored run for a cgroup, its error says so.
            let cgroups = request.resolve()?;
            require_terminal("collector -I 1s")?;
            labels = LabelSpec { as_fields: true, ..labels };
            Source::Live(Box::new(LiveSource {
                cgroups,
                events: EventSpec {
                    added_to_defaults: &WAITS,
                    ..events.resolve(Coverage::of(args.cgroups.is_empty()))?
                },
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
