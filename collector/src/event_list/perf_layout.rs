//! The list as `perf list` prints it, which scripts parse.

use std::collections::BTreeMap;

use super::search::AvailableEvent;
use crate::{
    events::{Listed, Origin},
    runtime::perf_version::PerfVersion,
    text::{escape_os, escape_prose},
};

/// The events that perf lists under two names, in its order. The first or the second is ours.
const TWO_NAMES: [[&str; 2]; 7] = [
    ["cpu-cycles", "cycles"],
    ["branch-instructions", "branches"],
    ["stalled-cycles-frontend", "idle-cycles-frontend"],
    ["stalled-cycles-backend", "idle-cycles-backend"],
    ["context-switches", "cs"],
    ["cpu-migrations", "migrations"],
    ["page-faults", "faults"],
];

/// The kinds of event in perf's order, each with the type that perf prints after an event's name.
const KINDS: [(Origin, Option<&str>); 9] = [
    (Origin::Hardware, Some("Hardware event")),
    (Origin::Software, Some("Software event")),
    (Origin::Tool, Some("Tool event")),
    (Origin::Cache, Some("Hardware cache event")),
    (Origin::Pmu, Some("Kernel PMU event")),
    (Origin::Written, Some("Raw hardware event descriptor")),
    (Origin::Tracepoint, Some("Tracepoint event")),
    (Origin::Vendor, None),
    (Origin::Libpfm, None),
];

struct Entry<'a> {
    name: String,
    alias: Option<&'static str>,
    /// Without one, it is listed under a heading, with its description.
    kind: Option<&'static str>,
    event: &'a AvailableEvent,
}

/// The events, in perf's order.
fn entries(all: &[AvailableEvent], version: PerfVersion) -> Vec<Entry<'_>> {
    let mut entries = Vec::new();
    for (origin, kind) in KINDS {
        let first = entries.len();
        for event in all.iter().filter(|event| event.listed.origin == origin) {
            let own = event.listed.name.as_str();
            entries.push(match TWO_NAMES.into_iter().find(|names| names.contains(&own)) {
                Some([name, alias]) => Entry { name: name.into(), alias: Some(alias), kind, event },
                None => Entry { name: escape_os(own), alias: None, kind, event },
            });
        }
        let own = &mut entries[first..];
        match (origin, version) {
            (Origin::Tool, _) => {}
            (_, PerfVersion::V6_1) => own.sort_by(|a, b| a.name.cmp(&b.name)),
            (_, PerfVersion::V6_12) => own.sort_by(|a, b| a.name.split(':').cmp(b.name.split(':'))),
        }
    }
    entries
}

/// Those of these two origins, by name.
fn sorted(all: &[AvailableEvent], origins: [Origin; 2]) -> Vec<&Listed> {
    let listed = all.iter().map(|event| &event.listed);
    let mut found = Vec::from_iter(listed.filter(|listed| origins.contains(&listed.origin)));
    found.sort_by_key(|listed| &listed.name);
    found
}

fn metrics(all: &[AvailableEvent]) -> Vec<&Listed> {
    sorted(all, [Origin::Metric, Origin::TableMetric])
}

fn groups(all: &[AvailableEvent]) -> Vec<&Listed> {
    sorted(all, [Origin::MetricGroup, Origin::TableMetricGroup])
}

pub fn text(all: &[AvailableEvent], version: PerfVersion, with_descriptions: bool) -> String {
    let described = |listed: &Listed| {
        let name = escape_os(&listed.name);
        match with_descriptions && !listed.meaning.is_empty() {
            true => format!("  {name}\n       [{}]\n", escape_prose(&listed.meaning)),
            false => format!("  {name}\n"),
        }
    };
    let mut text = String::new();
    let mut last_origin = None;
    for Entry { name, alias, kind, event } in entries(all, version) {
        let origin = event.listed.origin;
        let is_first = last_origin.replace(origin) != Some(origin);
        match kind.filter(|_| origin != Origin::Tool || version == PerfVersion::V6_1) {
            Some(kind) => {
                let names = alias.map_or(name.clone(), |alias| format!("{name} OR {alias}"));
                text += &format!("  {names:50} [{kind}]\n");
            }
            None if is_first => {
                text += &format!("\n{}:\n{}", origin.as_str(), described(&event.listed))
            }
            None => text += &described(&event.listed),
        }
    }

    let metrics = metrics(all);
    let groups = groups(all);
    if groups.is_empty() {
        if !metrics.is_empty() {
            text += "\nMetrics:\n\n";
        }
        text.extend(metrics.into_iter().map(described));
        return text;
    }
    let mut members =
        BTreeMap::from_iter(groups.iter().map(|group| (group.name.as_str(), Vec::new())));
    for metric in metrics {
        for group in &metric.groups {
            members.entry(group).or_default().push(metric);
        }
        if metric.groups.is_empty() {
            members.entry("No_group").or_default().push(metric);
        }
    }
    text += "\nMetric Groups:\n\n";
    for (group, members) in members {
        text += &format!("{}{}\n", escape_os(group), if members.is_empty() { "" } else { ":" });
        text.extend(members.into_iter().map(described));
    }
    text
}

/// `--raw-dump`
pub fn names(all: &[AvailableEvent], version: PerfVersion) -> String {
    let name = |entry: Entry<'_>| match entry.alias {
        Some(alias) if version == PerfVersion::V6_12 => alias.into(),
        _ => entry.name,
    };
    let others = groups(all).into_iter().chain(metrics(all)).map(|listed| escape_os(&listed.name));
    entries(all, version)
        .into_iter()
        .map(name)
        .chain(others)
        .map(|name| name + " ")
        .collect::<String>()
        + "\n"
}

/// `--json`, which perf has had since 6.2.
pub fn json(all: &[AvailableEvent]) -> String {
    let object = |fields: &[(&str, Option<String>)]| {
        let pair = |(key, value): &(&str, Option<String>)| {
            Some(format!("\t\"{key}\": {}", serde_json::Value::from(value.as_deref()?)))
        };
        format!("{{\n{}\n}}", Vec::from_iter(fields.iter().filter_map(pair)).join(",\n"))
    };
    let description =
        |listed: &Listed| Some(escape_prose(&listed.meaning)).filter(|own| !own.is_empty());
    let mut objects = Vec::new();
    for Entry { name, alias, kind, event } in entries(all, PerfVersion::V6_12) {
        let AvailableEvent { listed, encodings, .. } = event;
        let has_unit = matches!(listed.origin, Origin::Pmu | Origin::Vendor | Origin::Cache);
        let first = encodings.first();
        let encoding = first.filter(|_| listed.origin == Origin::Tracepoint);
        objects.push(object(&[
            ("Unit", first.filter(|_| has_unit).map(|own| escape_os(&own.pmu))),
            ("Topic", (listed.origin == Origin::Tool).then(|| "tool".into())),
            ("EventName", Some(name)),
            ("EventAlias", alias.map(String::from)),
            ("EventType", Some(kind.unwrap_or("Kernel PMU event").into())),
            ("BriefDescription", description(listed).filter(|_| kind.is_none())),
            ("Encoding", encoding.map(|own| format!("tracepoint/config={:#x}/", own.configs[0]))),
        ]));
    }
    let metrics = metrics(all);
    for &metric in &metrics {
        let groups = Some(escape_os(metric.groups.join(";"))).filter(|own| !own.is_empty());
        objects.push(object(&[
            ("MetricGroup", Some(groups.unwrap_or_else(|| "No_group".into()))),
            ("MetricName", Some(escape_os(&metric.name))),
            ("BriefDescription", description(metric)),
        ]));
    }
    if metrics.is_empty() {
        let group = |group: &Listed| object(&[("MetricGroup", Some(escape_os(&group.name)))]);
        objects.extend(groups(all).into_iter().map(group));
    }
    format!("[\n{}{}]\n", objects.join(",\n"), if objects.is_empty() { "" } else { "\n" })
}
