//! Finds the events and metrics that match some patterns, and tests whether each can be counted.

use std::collections::HashSet;

use globset::{GlobBuilder, GlobSet};

use crate::{
    error::{Failure, Result},
    events::{Catalog, Computed, Encoding, EventSet, LOST_TIME, Listed, Origin, ToolTime},
    host::{cpus::CpuSet, privilege::Privilege},
    kernel::{bpf::has_lost_time, perf::opens},
    text::{escape_os, nearest, suggest},
};

/// The kinds that a pattern can name, each with its short name.
const KINDS: [(&str, Origin); 7] = [
    ("hw", Origin::Hardware),
    ("sw", Origin::Software),
    ("cache", Origin::Cache),
    ("pmu", Origin::Pmu),
    ("tracepoint", Origin::Tracepoint),
    ("vendor", Origin::Vendor),
    ("metricgroups", Origin::MetricGroup),
];

pub struct Query {
    pub catalog: Catalog,
    pub patterns: Vec<String>,
    /// The catalog is that of another CPU, so nothing is tried.
    pub is_for_another_cpu: bool,
    /// Without a pattern, the common metrics are listed after the common events.
    pub with_common_metrics: bool,
    /// The names and the kinds are those of `perf list`, and without a pattern all are listed.
    pub is_like_perf: bool,
}

pub struct AvailableEvent {
    pub listed: Listed,
    pub encodings: Vec<Encoding>,
    /// Why a metric has no value here. It is listed all the same.
    pub unsupported: Option<String>,
}

pub struct EventList {
    pub events: Vec<AvailableEvent>,
    /// How many events matched, but cannot be opened.
    unavailable: usize,
    has_hardware_pmu: bool,
    /// The lost time events that matched, but which this kernel cannot measure.
    unmeasured: Vec<String>,
}

impl EventList {
    /// Says which events were left out and why, if any were.
    pub fn notes(&self) -> impl Iterator<Item = String> {
        let unmeasured = (!self.unmeasured.is_empty()).then(|| {
            format!(
                "left out, because this machine cannot measure them: {}",
                self.unmeasured.join(", ")
            )
        });
        self.note_on_unavailable().into_iter().chain(unmeasured)
    }

    fn note_on_unavailable(&self) -> Option<String> {
        let events = match self.unavailable {
            0 => return None,
            1 => "1 event is".into(),
            count => format!("{count} events are"),
        };
        let reason = if self.has_hardware_pmu {
            "not supported by this machine's PMU"
        } else {
            "this machine has no hardware PMU"
        };
        Some(format!("{events} left out: {reason}"))
    }
}

/// Without patterns, it finds the common events, or all those of another CPU.
pub fn find(query: &Query) -> Result<EventList> {
    let catalog = &query.catalog;
    let is_common = query.patterns.is_empty() && !query.is_for_another_cpu && !query.is_like_perf;
    let mut candidates = Vec::new();
    if is_common {
        candidates = catalog.listing(false);
        if query.with_common_metrics {
            candidates.extend(catalog.metric_listing(false));
        }
    } else {
        let mut all = catalog.vendor_listing()?;
        if !query.is_for_another_cpu {
            all.splice(..0, catalog.listing(true));
        }
        all.extend(catalog.metric_listing(true));
        if query.is_like_perf {
            use_perfs_names(&mut all);
        }
        for pattern in &query.patterns {
            match perfs_kind(pattern).filter(|_| query.is_like_perf) {
                Some(kinds) => {
                    candidates
                        .extend(all.iter().filter(|own| kinds.contains(&own.origin)).cloned());
                }
                // As in perf, a pattern that matches nothing is no error.
                None if query.is_like_perf => {
                    candidates.extend(matching(catalog, &all, pattern).unwrap_or_default());
                }
                None => candidates.extend(matching(catalog, &all, pattern)?),
            }
        }
        if query.patterns.is_empty() {
            all.retain(|listed| !query.is_like_perf || listed.origin != Origin::Libpfm);
            candidates = all;
        }
    }
    let mut seen = HashSet::new();
    candidates.retain(|listed| seen.insert((listed.name.clone(), listed.origin.is_event())));

    let trial = Trial {
        query,
        cpus: CpuSet::online()?,
        is_privileged: Privilege::of_this_process().blocker().is_none(),
    };
    let has_hardware_pmu = catalog.cores().next().is_some();
    let mut list =
        EventList { events: Vec::new(), unavailable: 0, has_hardware_pmu, unmeasured: Vec::new() };
    for listed in candidates {
        let mut unsupported = None;
        let encodings = match (listed.origin, &listed.encoding) {
            (Origin::Metric, _) => {
                unsupported = trial.why_unsupported(&listed.name)?;
                Some(Vec::new())
            }
            (origin, _) if !origin.is_event() => Some(Vec::new()),
            // Tracepoints come with their encoding and are not opened: closing one takes tens of
            // milliseconds, and there are thousands.
            (_, Some(encoding)) => Some(vec![encoding.clone()]),
            (_, None) => trial.encodings(&listed.name)?,
        };
        match encodings {
            Some(encodings) => list.events.push(AvailableEvent { listed, encodings, unsupported }),
            None if LOST_TIME.contains(&listed.name.as_str()) => list.unmeasured.push(listed.name),
            None => list.unavailable += 1,
        }
    }
    Ok(list)
}

/// Adds the events that only perf lists, and removes those that only collector has.
fn use_perfs_names(all: &mut Vec<Listed>) {
    all.retain(|listed| !LOST_TIME.contains(&listed.name.as_str()));
    all.extend(["bpf-output", "dummy"].map(|name| Listed::new(name, Origin::Software, "")));
    all.extend(ToolTime::ALL.map(|(name, _)| Listed::new(name, Origin::Tool, "")));
}

/// What a word stands for in `perf list`, where that differs from [`KINDS`].
fn perfs_kind(word: &str) -> Option<&'static [Origin]> {
    Some(match word {
        "sw" | "software" => &[Origin::Software, Origin::Tool],
        "cache" | "hwcache" => &[Origin::Cache],
        "pmu" => &[Origin::Pmu, Origin::Vendor],
        "pfm" => &[Origin::Libpfm],
        "sdt" => &[],
        "metric" | "metrics" => &[Origin::Metric, Origin::TableMetric],
        "metricgroup" | "metricgroups" => &[Origin::MetricGroup, Origin::TableMetricGroup],
        _ => return None,
    })
}

fn matching(catalog: &Catalog, all: &[Listed], pattern: &str) -> Result<Vec<Listed>> {
    let those = |is_wanted: &dyn Fn(&Listed) -> bool| {
        all.iter().filter(|listed| is_wanted(listed)).cloned().collect::<Vec<_>>()
    };
    if matches!(pattern, "metric" | "metrics") {
        return Ok(those(&|listed| !listed.origin.is_event()));
    }
    for (short_name, kind) in KINDS {
        if pattern == short_name || pattern == kind.as_str() {
            return Ok(those(&|listed| {
                listed.origin.as_str() == kind.as_str()
                    || (kind == Origin::Cache
                        && listed.origin.is_event()
                        && listed.name.starts_with("cache-"))
            }));
        }
    }
    let glob = compile_glob(pattern)?;
    let found = those(&|listed| glob.is_match(&listed.name) || listed.is_in_group(pattern));
    if !found.is_empty() {
        return Ok(found);
    }
    match EventSet::default().parse_events(catalog, pattern) {
        Ok(_) => Ok(vec![Listed::new(pattern, Origin::Written, "")]),
        Err(error) if pattern.contains(['/', ':', '{']) => Err(error),
        Err(_) => {
            let hint = suggest(
                nearest(pattern, all.iter().map(|listed| &listed.name)),
                "`collector list` without a pattern shows the common events",
            );
            let hint = catalog.with_hint_for_tables(Some(hint)).unwrap_or_default();
            Err(Failure::usage(format!("no event matches {}", escape_os(pattern))).with_hint(hint))
        }
    }
}

/// A pattern without wildcards matches any part of a name.
fn compile_glob(pattern: &str) -> Result<GlobSet> {
    let glob = if pattern.contains(['*', '?', '[']) {
        pattern.to_owned()
    } else {
        format!("*{}*", globset::escape(pattern))
    };
    GlobBuilder::new(&glob)
        .case_insensitive(true)
        .build()
        .and_then(|glob| GlobSet::builder().add(glob).build())
        .map_err(|error| {
            Failure::usage(escape_os(error.to_string())).with_hint("write a simpler glob")
        })
}

struct Trial<'a> {
    query: &'a Query,
    cpus: CpuSet,
    is_privileged: bool,
}

impl Trial<'_> {
    /// The name of the first event that cannot be opened.
    fn first_refused<'a>(&self, set: &'a EventSet) -> Result<Option<&'a str>> {
        for event in set.events().iter().filter(|_| !self.query.is_for_another_cpu) {
            let is_counted = match event.computed() {
                Some(Computed::Wait(which)) => has_lost_time(which),
                _ => opens(event, &self.cpus, self.is_privileged)?,
            };
            if !is_counted {
                return Ok(Some(&event.name));
            }
        }
        Ok(None)
    }

    /// The encodings of an event, if all of them can be opened.
    fn encodings(&self, name: &str) -> Result<Option<Vec<Encoding>>> {
        let Ok(set) = EventSet::of(&self.query.catalog, name) else { return Ok(None) };
        if self.first_refused(&set)?.is_some() {
            return Ok(None);
        }
        // Only a machine that has a package-wide PMU can tell how its events are encoded.
        let is_encoded = |event: &&crate::events::Event| {
            !matches!(event.limitation, Some(crate::events::Limitation::Unsupported(_)))
        };
        let encoded = set.events().iter().filter(is_encoded);
        Ok(Some(encoded.flat_map(|event| event.encodings.clone()).collect()))
    }

    fn why_unsupported(&self, metric: &str) -> Result<Option<String>> {
        let mut set = EventSet::default();
        set.parse_metrics(&self.query.catalog, metric)?;
        if let Some(reason) = set.metrics().iter().find_map(|own| own.unsupported.clone()) {
            return Ok(Some(reason));
        }
        Ok(self.first_refused(&set)?.map(|event| match self.query.catalog.cores().next() {
            Some(_) => format!("this machine cannot count {event}"),
            None => "this machine has no hardware PMU".into(),
        }))
    }
}
