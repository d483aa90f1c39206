//! The arguments of `collector list`.

use std::path::PathBuf;

use anyhow::Result;
use tracing::{info, warn};

use super::{format::Answer, options::EventTables};
use crate::{
    event_list::{self, Query, perf_layout},
    events::Catalog,
    runtime::{destination::Destination, perf_version::PerfVersion},
};

#[derive(clap::Args)]
pub struct Args {
    /// List only what matches. A pattern is part of a name, a glob, a kind (hw, sw, cache, pmu,
    /// tracepoint, vendor, metrics), or an event in perf's syntax. Without a pattern, tracepoints
    /// and the CPU vendor's events and metrics are left out
    #[arg(value_name = "PATTERN")]
    patterns: Vec<String>,
    /// The output format. json is JSON Lines, and includes each event's encoding. If the program
    /// is called as perf, the default is the layout of perf list [default: table]
    #[arg(long, ignore_case = true)]
    format: Option<Answer>,
    /// Print only the names, with spaces between them, as perf list does
    #[arg(long, conflicts_with_all = ["format", "json"])]
    raw_dump: bool,
    /// Print one JSON array, as perf list does
    #[arg(short, long, conflicts_with = "format")]
    json: bool,
    /// Print the layout of perf list, without descriptions
    #[arg(long, conflicts_with = "format")]
    no_desc: bool,
    /// Accepted for compatibility with perf
    #[arg(short, long, short_alias = 'v', aliases = ["long-desc", "details", "deprecated"], action = clap::ArgAction::Count)]
    desc: u8,
    /// Write to FILE [default: standard output]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// List the events and metrics of another CPU, without trying them. ID is a name such as zen4,
    /// or a CPU id such as GenuineIntel-6-8F-8
    #[arg(long, value_name = "ID")]
    cpu_model: Option<String>,
    #[command(flatten)]
    tables: EventTables,
}

pub fn run(args: &Args, is_called_as_perf: bool) -> Result<u8> {
    let is_like_perf =
        args.format.is_none() && (is_called_as_perf || args.raw_dump || args.json || args.no_desc);
    let destination = Destination::chosen(args.output.as_deref())?;
    let catalog = match &args.cpu_model {
        Some(model) => Catalog::of_model(model)?,
        None => Catalog::of_this_machine(),
    };
    let mut catalog = catalog.with_tables(args.tables.event_tables.as_deref())?;
    catalog.has_stat_names = is_like_perf;
    if args.cpu_model.is_some() && !catalog.knows_its_cpu() {
        warn!("no table has events for this CPU; check its id, or give --event-tables");
    }
    let list = event_list::find(&Query {
        catalog,
        patterns: args.patterns.clone(),
        is_for_another_cpu: args.cpu_model.is_some(),
        // A program that reads the plain list takes each line for an event.
        with_common_metrics: !matches!(args.format, Some(Answer::Json)),
        is_like_perf,
    })?;
    let text = match args.format {
        Some(Answer::Json) => event_list::json_lines(&list.events),
        _ if !is_like_perf => event_list::table(&list.events),
        _ if args.json => perf_layout::json(&list.events),
        _ if args.raw_dump => perf_layout::names(&list.events, PerfVersion::from_environment()?),
        _ => perf_layout::text(&list.events, PerfVersion::from_environment()?, !args.no_desc),
    };
    destination.answer(|out| Ok(out.write_all(text.as_bytes())?))?;
    if is_like_perf {
        return Ok(0);
    }
    for note in list.notes() {
        info!("{note}");
    }
    if args.patterns.is_empty() && args.cpu_model.is_none() {
        info!(
            "to list tracepoints and CPU vendor events too, give a pattern, as in \
             `collector list 'sched:*'`"
        );
    }
    Ok(0)
}
