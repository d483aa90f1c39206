//! Events that several PMUs count: `--no-merge` gives each PMU a line, and `--cputype` keeps one.

use perf_event_open_sys::bindings::{
    PERF_TYPE_HARDWARE, PERF_TYPE_HW_CACHE, PERF_TYPE_SOFTWARE, PERF_TYPE_TRACEPOINT,
};

use super::{aggregate::Aggregation, options::Options};
use crate::{
    error::Failure,
    events::{Catalog, Event},
    runtime::perf_version::PerfVersion,
    text::{escape_cell, escape_os},
};

pub struct PerPmu {
    version: PerfVersion,
    splits: bool,
    /// The PMUs of the CPU's core types.
    cores: Vec<String>,
    /// The one of them that `--cputype` has chosen.
    core_type: Option<String>,
}

impl PerPmu {
    pub fn new(options: &Options, catalog: &Catalog) -> Result<Self, Failure> {
        let cores = Vec::from_iter(catalog.cores().map(|pmu| pmu.name.clone()));
        let find = |wanted: &String| {
            let is_wanted =
                |pmu: &&String| [pmu, pmu.trim_start_matches("cpu_")].contains(&wanted.as_str());
            cores.iter().find(is_wanted).cloned().ok_or_else(|| {
                let failure =
                    Failure::usage(format!("there is no core type {}", escape_os(wanted)));
                match cores.is_empty() {
                    true => failure
                        .with_cause("this machine has no hardware PMU")
                        .with_hint("remove --cputype"),
                    false => failure.with_hint(format!("choose among {}", cores.join(", "))),
                }
            })
        };
        let core_type = options.core_type.as_ref().map(find).transpose()?;
        let splits = match options.version {
            PerfVersion::V6_1 => options.no_merge,
            PerfVersion::V6_12 => options.no_merge || options.aggregation == Aggregation::Cpu,
        };
        Ok(Self { version: options.version, splits, cores, core_type })
    }

    /// The events that stand for one that was named. perf renames no default event after its PMU,
    /// unless several count it.
    pub fn apply(&self, mut event: Event, is_default: bool) -> Vec<Event> {
        let has_several = event.encodings.len() > 1;
        if let Some(chosen) = self.core_type.as_ref().filter(|_| has_several) {
            event.encodings.retain(|own| own.pmu == *chosen || !self.cores.contains(&own.pmu));
        }
        if !self.splits || (!has_several && (is_default || !self.is_renamed(&event))) {
            return vec![event];
        }
        let mut events = Vec::new();
        for encoding in &event.encodings {
            let pmu = escape_cell(encoding.pmu.as_bytes());
            let name = match event.name.find('/') {
                Some(slash) => format!("{pmu}{}", &event.name[slash..]),
                None if has_several && self.cores.contains(&pmu) => {
                    format!("{pmu}/{}/", event.name)
                }
                None => format!("{} [{pmu}]", event.name),
            };
            events.push(Event { name, encodings: vec![encoding.clone()], ..event.clone() });
        }
        events
    }

    /// Whether perf adds the PMU to the name of an event that has only one.
    fn is_renamed(&self, event: &Event) -> bool {
        let Some(encoding) = event.encodings.first() else { return false };
        if event.name.contains('/') || event.tool_time.is_some() || event.is_lost_time() {
            return false;
        }
        match encoding.kind {
            PERF_TYPE_HARDWARE | PERF_TYPE_TRACEPOINT => false,
            PERF_TYPE_SOFTWARE | PERF_TYPE_HW_CACHE => self.version == PerfVersion::V6_12,
            _ => true,
        }
    }
}
