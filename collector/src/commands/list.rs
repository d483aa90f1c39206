//! The arguments of `collector list`.

use anyhow::Result;
use tracing::{info, warn};

use super::{format::Answer, options::EventTables};
use crate::{
    event_list::{self, Query},
    events::Catalog,
    runtime::destination::print,
};

#[derive(clap::Args)]
pub struct Args {
    /// List only what matches. A pattern is part of a name, a glob, a kind (hw, sw, cache, pmu,
    /// tracepoint, vendor, metrics), or an event in perf's syntax. Without a pattern, tracepoints
    /// and the CPU vendor's events and metrics are left out
    #[arg(value_name = "PATTERN")]
    patterns: Vec<String>,
    /// The output format. json is JSON Lines, and includes each event's encoding
    #[arg(long, ignore_case = true, default_value = "table")]
    format: Answer,
    /// List the events and metrics of another CPU, without trying them. ID is a name such as zen4,
    /// or a CPU id such as GenuineIntel-6-8F-8
    #[arg(long, value_name = "ID")]
    cpu_model: Option<String>,
    #[command(flatten)]
    tables: EventTables,
}

pub fn run(args: &Args) -> Result<u8> {
    let catalog = match &args.cpu_model {
        Some(model) => Catalog::of_model(model)?,
        None => Catalog::of_this_machine(),
    };
    let catalog = catalog.with_tables(args.tables.event_tables.as_deref())?;
    if args.cpu_model.is_some() && !catalog.knows_its_cpu() {
        warn!("no table has events for this CPU; check its id, or give --event-tables");
    }
    let list = event_list::find(&Query {
        catalog,
        patterns: args.patterns.clone(),
        is_for_another_cpu: args.cpu_model.is_some(),
        // A program that reads the plain list takes each line for an event.
        with_common_metrics: matches!(args.format, Answer::Table),
    })?;
    let text = match args.format {
        Answer::Table => event_list::table(&list.events),
        Answer::Json => event_list::json_lines(&list.events),
    };
    print(&text)?;
    if let Some(note) = list.note_on_unavailable() {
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
