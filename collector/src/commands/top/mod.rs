//! `collector top`: the live view, and stored runs played back through the same code.
//!
//! Reports become `frame`s on a `timeline`. The `view` holds a place on it, `rows` makes the lines
//! of that place, and `screen` draws them.

mod columns;
mod detail;
mod frame;
mod paint;
mod playback;
mod rows;
mod screen;
mod terminal;
#[cfg(test)]
mod tests;
mod timeline;
mod view;

use std::{
    cmp::Ordering,
    os::fd::RawFd,
    path::PathBuf,
    time::{Duration, Instant},
};

use anyhow::Result;
use playback::Archive;
use terminal::{Input, Terminal};
use timeline::Timeline;
use view::View;

use super::options;
use crate::{
    Collector,
    counter::CounterOptions,
    error::Failure,
    events::{EventSpec, WAITS},
    labels::LabelSpec,
    runtime::{
        logging::warn_all,
        supervision::{Ready, Signals},
        values,
    },
    text::escape_os,
};

/// The first interval is short, so that there is something to see.
const FIRST_INTERVAL: Duration = Duration::from_millis(250);

#[derive(clap::Args)]
#[command(
    after_help = "Press ? in the view for its keys. Unless -e says otherwise, it counts the default \
    events, runqueue-wait, throttled-time and preempted-by-others.",
    mut_arg("events", |arg| arg.help("Events in perf's syntax; see `collector list` [default: see below]"))
)]
pub struct Args {
    /// Play this stored run back: Parquet, CSV, JSON Lines, or a directory of `serve --store`
    #[arg(value_name = "FILE|DIR", conflicts_with_all = ["events", "metrics", "cadvisor_events", "cpus", "cgroup_of"])]
    stored: Option<PathBuf>,
    /// Refresh every TIME
    #[arg(short = 'I', long, value_name = "TIME", value_parser = values::time, default_value = "1s")]
    interval: Duration,
    /// Stop after TIME [default: at q]
    #[arg(short, long, value_name = "TIME", value_parser = values::time)]
    duration: Option<Duration>,
    /// Write a newline to descriptor N, and close it, once counting has begun
    #[arg(long, value_name = "N")]
    ready_fd: Option<RawFd>,
    #[command(flatten)]
    cgroups: options::Cgroups,
    #[command(flatten)]
    events: options::Events,
}

pub fn run(args: &Args) -> Result<u8> {
    let ready = args.ready_fd.map(Ready::adopt).transpose()?;
    if args.stored.is_none() {
        args.cgroups.refuse_a_file()?;
    }
    if !terminal::is_there() {
        let instead = args
            .stored
            .as_ref()
            .map_or("collector -I 1s".into(), |run| format!("collector report {}", escape_os(run)));
        return Err(Failure::usage(format!(
            "top needs a terminal; for a pipe or a file, use `{instead}`"
        ))
        .into());
    }
    let cgroups = args.cgroups.request()?;
    let events = args.events.request()?;
    let labels = args.cgroups.names.resolve()?;
    let stored =
        args.stored.as_deref().map(|run| Archive::open(run, &cgroups, &labels)).transpose()?;
    let mut warnings = Vec::from_iter(stored.iter().flat_map(|one| one.run.warnings.clone()));
    let signals = Signals::take_over()?;
    let (collector, mut view) = match stored {
        Some(archive) => (None, View::new(archive.run.host().into(), Timeline::of(archive))),
        None => {
            let events = EventSpec { added_to_defaults: &WAITS, ..events.resolve()? };
            let labels = LabelSpec { as_fields: true, ..labels };
            let options = CounterOptions {
                per_cpu: true,
                tracks_contention: true,
                ..args.cgroups.counter_options(&args.events)
            };
            (
                Some(Collector::start(cgroups.resolve()?, events, &labels, &options)?),
                View::new(crate::host::name(), Timeline::default()),
            )
        }
    };
    let mut terminal = Terminal::take_over(signals)?;
    ready.map(Ready::signal);
    let outcome = show(args, collector.as_ref(), &mut view, &mut terminal, &mut warnings);
    drop(terminal);
    // The last line of the view has room for a part of one.
    warn_all(warnings);
    outcome.map(|()| 0)
}

fn show(
    args: &Args,
    collector: Option<&Collector>,
    view: &mut View,
    terminal: &mut Terminal,
    warnings: &mut Vec<String>,
) -> Result<()> {
    const MOST_WARNINGS: usize = 20;
    let start = Instant::now();
    let end = args.duration.map(|duration| start + duration);
    let mut tick =
        start + if collector.is_some() { args.interval.min(FIRST_INTERVAL) } else { args.interval };
    view.refresh();
    // A terminal that has gone is a reader that has closed the pipe.
    while terminal.draw(view).is_ok() && end.is_none_or(|end| Instant::now() < end) {
        for input in terminal.inputs(end.map_or(tick, |end| end.min(tick))) {
            match input {
                Input::Key(key) if view.press(key) => {}
                Input::Resize => {}
                Input::Key(_) | Input::Stop => return Ok(()),
            }
        }
        if Instant::now() < tick {
            continue;
        }
        tick = Some(tick + args.interval)
            .filter(|&next| next > Instant::now())
            .unwrap_or(Instant::now() + args.interval);
        if let Some(collector) = collector {
            view.timeline.push(&collector.report()?);
            for warning in collector.take_warnings().iter().map(ToString::to_string) {
                if !warnings.contains(&warning) {
                    view.message = Some(format!("warning: {warning}"));
                    match warnings.len().cmp(&MOST_WARNINGS) {
                        Ordering::Less => warnings.push(warning),
                        Ordering::Equal => {
                            warnings.push("there were more, in the view's last line".into())
                        }
                        Ordering::Greater => {}
                    }
                }
            }
        }
        view.tick();
    }
    Ok(())
}
