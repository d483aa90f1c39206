//! `collector list`: the events that really open on this machine.

use std::{collections::HashSet, fmt::Write as _};

use anyhow::Result;
use globset::{GlobBuilder, GlobSet};
use serde_json::json;
use tracing::info;

use super::format::Answer;
use crate::{
    error::Failure,
    events::{Catalog, Encoding, EventSet, Listed, Origin},
    host::{cpus::CpuSet, privilege::Privilege},
    kernel::perf::opens,
    runtime::destination::print,
    text::{escape_os, nearest, suggest},
};

#[derive(clap::Args)]
pub struct Args {
    /// A part of a name, a glob, a kind (hw, sw, cache, pmu, tracepoint, vendor), or an event in
    /// perf's syntax. Tracepoints and vendors' events are listed only with a pattern
    #[arg(value_name = "PATTERN")]
    patterns: Vec<String>,
    /// json is JSON Lines, and has each event's encoding
    #[arg(long, ignore_case = true, default_value = "table")]
    format: Answer,
}

pub fn run(args: &Args) -> Result<u8> {
    let catalog = Catalog::of_this_machine();
    let cpus = CpuSet::online()?;
    let mut candidates = if args.patterns.is_empty() { catalog.listing(false) } else { Vec::new() };
    for pattern in &args.patterns {
        candidates.extend(matching(&catalog, pattern)?);
    }
    let mut seen = HashSet::new();
    candidates.retain(|listed| seen.insert(listed.name.clone()));
    let (mut lines, mut closed) = (Vec::new(), 0);
    for listed in candidates {
        // Closing a tracepoint's counter takes tens of milliseconds, and there are thousands.
        let encodings = match &listed.encoding {
            Some(encoding) => Some(vec![encoding.clone()]),
            None => tried(&catalog, &listed.name, &cpus)?,
        };
        closed += usize::from(encodings.is_none());
        lines.extend(encodings.map(|encodings| (listed, encodings)));
    }

    let width = lines.iter().map(|(listed, _)| listed.name.len()).max().unwrap_or(0);
    let mut text = String::new();
    for (Listed { name, origin, meaning, .. }, encodings) in &lines {
        let (name, meaning) = (escape_os(name), escape_os(meaning));
        if args.format == Answer::Json {
            let encodings: Vec<_> = encodings
                .iter()
                .map(|one| json!({"pmu": one.pmu, "type": one.kind, "config": one.configs}))
                .collect();
            writeln!(
                text,
                "{}",
                json!({"event": name, "kind": origin.as_str(), "meaning": meaning, "encodings": encodings})
            )?;
        } else {
            writeln!(
                text,
                "{}",
                format!("{name:width$}  {:10}  {meaning}", origin.as_str()).trim_end()
            )?;
        }
    }
    print(&text)?;
    if closed > 0 {
        let why = if catalog.cores().next().is_none() {
            "it has no hardware PMU"
        } else {
            "its PMU does not have them"
        };
        info!(
            "{closed} {} left out, not opening on this machine: {why}",
            if closed == 1 { "name is" } else { "names are" }
        );
    }
    if args.patterns.is_empty() {
        info!(
            "a pattern also finds tracepoints and vendors' events, as in `collector list 'sched:*'`"
        );
    }
    Ok(0)
}

fn matching(catalog: &Catalog, pattern: &str) -> Result<Vec<Listed>> {
    let kinds = [
        ("hw", Origin::Hardware),
        ("sw", Origin::Software),
        ("cache", Origin::Cache),
        ("pmu", Origin::Pmu),
        ("tracepoint", Origin::Tracepoint),
        ("vendor", Origin::Vendor),
    ];
    if let Some((_, kind)) =
        kinds.into_iter().find(|(short, kind)| [*short, kind.as_str()].contains(&pattern))
    {
        let is_of_kind = |listed: &Listed| {
            listed.origin == kind || (kind == Origin::Cache && listed.name.starts_with("cache-"))
        };
        return Ok(catalog.listing(true).into_iter().filter(is_of_kind).collect());
    }
    let glob = if pattern.contains(['*', '?', '[']) {
        pattern.to_owned()
    } else {
        format!("*{}*", globset::escape(pattern))
    };
    let glob = GlobBuilder::new(&glob)
        .case_insensitive(true)
        .build()
        .and_then(|glob| GlobSet::builder().add(glob).build())
        .map_err(|error| {
            Failure::usage(format!("{}; write a simpler glob", escape_os(error.to_string())))
        })?;
    let (found, others): (Vec<_>, Vec<_>) =
        catalog.listing(true).into_iter().partition(|listed| glob.is_match(&listed.name));
    if !found.is_empty() {
        return Ok(found);
    }
    match EventSet::default().parse_events(catalog, pattern) {
        Ok(_) => Ok(vec![Listed {
            name: pattern.into(),
            origin: Origin::Written,
            meaning: String::new(),
            encoding: None,
        }]),
        Err(error) if pattern.contains(['/', ':', '{']) => Err(error.into()),
        Err(_) => {
            let hint = suggest(
                nearest(pattern, others.iter().map(|listed| &listed.name)),
                "without a pattern, the common ones are listed",
            );
            Err(Failure::usage(format!("no event matches {}; {hint}", escape_os(pattern))).into())
        }
    }
}

/// The encodings of an event, if all of them open.
fn tried(catalog: &Catalog, name: &str, cpus: &CpuSet) -> Result<Option<Vec<Encoding>>> {
    let mut set = EventSet::default();
    if set.parse_events(catalog, name).is_err() {
        return Ok(None);
    }
    let is_privileged = Privilege::of_this_process().obstacle().is_none();
    for event in set.events() {
        if !opens(event, cpus, is_privileged)? {
            return Ok(None);
        }
    }
    Ok(Some(set.events().iter().flat_map(|event| event.encodings.clone()).collect()))
}
