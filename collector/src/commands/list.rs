//! The arguments of `collector list`.

use anyhow::Result;
use tracing::info;

use super::format::Answer;
use crate::{event_list, runtime::destination::print};

#[derive(clap::Args)]
pub struct Args {
    /// List only the events that match. A pattern is part of a name, a glob, a kind of event (hw,
    /// sw, cache, pmu, tracepoint, vendor), or an event in perf's syntax. Without a pattern,
    /// tracepoints and CPU vendor events are left out
    #[arg(value_name = "PATTERN")]
    patterns: Vec<String>,
    /// The output format. json is JSON Lines, and includes each event's encoding
    #[arg(long, ignore_case = true, default_value = "table")]
    format: Answer,
}

pub fn run(args: &Args) -> Result<u8> {
    let list = event_list::find(&args.patterns)?;
    let text = match args.format {
        Answer::Table => event_list::table(&list.events),
        Answer::Json => event_list::json_lines(&list.events),
    };
    print(&text)?;
    if let Some(note) = list.note_on_unavailable() {
        info!("{note}");
    }
    if args.patterns.is_empty() {
        info!(
            "to list tracepoints and CPU vendor events too, give a pattern, as in \
             `collector list 'sched:*'`"
        );
    }
    Ok(0)
}
