//! Which event in which cgroup each line of output is for.

use std::{ffi::OsStr, sync::Arc};

use anyhow::Result;
use perf_event_open_sys::bindings::PERF_TYPE_TRACEPOINT;
use rustc_hash::{FxHashMap, FxHashSet};

use super::{
    finder::{Cgroup, Finder, split_names},
    options::{EventArgument, Options, Scope},
    per_pmu::PerPmu,
};
use crate::{
    HOST, Labels,
    cgroups::{CgroupPath, CgroupSpec, Selection},
    error::Failure,
    events::{Catalog, Event, EventSet},
    text::escape,
};

const DEFAULTS: &str = "context-switches,cpu-migrations,page-faults,cycles";
/// Among the defaults where the PMU has them.
const STALLS: [&str; 2] = ["stalled-cycles-frontend", "stalled-cycles-backend"];
const LATER_DEFAULTS: &str = "instructions,branches,branch-misses";
const DETAILS: [&str; 3] = [
    "L1-dcache-loads,L1-dcache-load-misses,LLC-loads,LLC-load-misses",
    "L1-icache-loads,L1-icache-load-misses,dTLB-loads,dTLB-load-misses,iTLB-loads,iTLB-load-misses",
    "L1-dcache-prefetches,L1-dcache-prefetch-misses",
];

#[derive(Clone, Debug)]
pub struct Line {
    pub event: usize,
    /// `None` is everything that is counted.
    pub cgroup: Option<Cgroup>,
    /// With `--names`.
    pub labels: Option<Arc<Labels>>,
    /// The metrics that are printed with it.
    pub metrics: Vec<usize>,
}

pub struct Lines {
    pub events: EventSet,
    pub lines: Vec<Line>,
    pub cgroups: Option<CgroupSpec>,
    pub label_names: Arc<[String]>,
}

impl Lines {
    pub fn new(options: &Options, catalog: &Catalog) -> Result<Self> {
        let mut builder = LinesBuilder {
            catalog,
            per_pmu: PerPmu::new(options, catalog)?,
            events: EventSet::default(),
            lines: Vec::new(),
            parsed_lists: FxHashMap::default(),
            paired: 0,
            label_names: Arc::default(),
        };
        let mut finder = options.has_cgroups.then(Finder::new).transpose()?;
        for argument in &options.event_arguments {
            match (argument, &mut finder) {
                (EventArgument::Events { list, filter }, _) => {
                    builder.add_named_events(list, filter)?
                }
                (EventArgument::Cgroups(names), Some(finder)) => builder.pair(names, finder)?,
                (EventArgument::Cgroups(_), None) => unreachable!("-G selects cgroups"),
            }
        }
        builder.add_metrics(options)?;
        if !options.has_no_default_events {
            if builder.lines.is_empty() {
                builder.add_default_events(&options.scope)?;
            }
            for list in DETAILS.iter().take(options.detail_level) {
                builder.add_events(list)?;
            }
        }
        if let Some(finder) = &mut finder {
            builder.add_cgroups_and_labels(options, finder)?;
        }

        let LinesBuilder { mut events, mut lines, label_names, .. } = builder;
        // A package-wide event is in no cgroup, so it has one line, however many are counted.
        let mut seen = FxHashSet::default();
        lines.retain_mut(|line| {
            if !events.events()[line.event].is_package_wide() || line.cgroup.is_none() {
                return true;
            }
            line.cgroup = Some(Cgroup { path: HOST.into(), shown: HOST.into() });
            line.labels = None;
            seen.insert(line.event)
        });
        if options.user_only || options.kernel_only {
            events.confine_all(options.kernel_only);
        }
        let cgroups = finder.map(|Finder { hierarchy, mut named, .. }| {
            if lines.iter().any(|line| line.cgroup.is_none()) {
                named.push(CgroupPath::default());
            }
            let follows_directories = options.labels.matchers.is_empty();
            let selection = Selection { named, follows_directories, ..Selection::default() };
            CgroupSpec { hierarchy, selection }
        });
        Ok(Self { events, lines, cgroups, label_names })
    }
}

fn clock(scope: &Scope) -> &'static str {
    if matches!(scope, Scope::Cpus) { "cpu-clock" } else { "task-clock" }
}

struct LinesBuilder<'a> {
    catalog: &'a Catalog,
    per_pmu: PerPmu,
    events: EventSet,
    lines: Vec<Line>,
    /// The events of each list and filter. Mesos repeats a list for each of a thousand cgroups.
    parsed_lists: FxHashMap<(String, Option<String>), Vec<usize>>,
    /// How many lines `-G` has dealt with.
    paired: usize,
    label_names: Arc<[String]>,
}

impl LinesBuilder<'_> {
    fn add_lines(&mut self, events: impl IntoIterator<Item = usize>) {
        for event in events {
            self.lines.push(Line { event, cgroup: None, labels: None, metrics: Vec::new() });
        }
    }

    /// For events that the user has not named.
    fn add_events(&mut self, list: &str) -> Result<()> {
        let adapt = |event| self.per_pmu.apply(event, true);
        let events = self.events.parse_adapted(self.catalog, list, adapt)?;
        self.add_lines(events);
        Ok(())
    }

    fn add_named_events(&mut self, list: &str, filter: &Option<String>) -> Result<()> {
        let key = (list.to_owned(), filter.clone());
        if !self.parsed_lists.contains_key(&key) {
            let adapt =
                |event| self.per_pmu.apply(Event { filter: filter.clone(), ..event }, false);
            let events = self.events.parse_adapted(self.catalog, list, adapt)?;
            self.parsed_lists.insert(key.clone(), events);
        }
        let events = self.parsed_lists[&key].clone();
        for event in events.iter().map(|&index| &self.events.events()[index]) {
            let is_tracepoint = event.encodings.iter().all(|own| own.kind == PERF_TYPE_TRACEPOINT);
            if filter.is_some() && !is_tracepoint {
                let what = format!("--filter applies to {}, which is not a tracepoint", event.name);
                let hint = "give the tracepoints their own -e, and put --filter right after it";
                return Err(Failure::usage(what).with_hint(hint).into());
            }
        }
        self.add_lines(events);
        Ok(())
    }

    /// As in perf, a metric's events get lines, and the metric is printed with the first of them.
    fn add_metrics(&mut self, options: &Options) -> Result<()> {
        let named = self.events.events().len();
        for list in &options.metrics {
            self.events.parse_metrics(self.catalog, list)?;
        }
        self.add_lines(named..self.events.events().len());
        if self.lines.is_empty() && !self.events.metrics().is_empty() {
            self.add_events(clock(&options.scope))?;
        }
        for (index, metric) in self.events.metrics().iter().enumerate() {
            let first = metric.expression.events().next();
            let line = self.lines.iter().position(|line| Some(line.event) == first);
            let line = line.unwrap_or(self.lines.len() - 1);
            self.lines[line].metrics.push(index);
        }
        Ok(())
    }

    fn add_default_events(&mut self, scope: &Scope) -> Result<()> {
        self.add_events(clock(scope))?;
        self.add_events(DEFAULTS)?;
        for name in STALLS {
            if self.catalog.cores().any(|pmu| pmu.alias(name).is_some()) {
                self.add_events(name)?;
            }
        }
        self.add_events(LATER_DEFAULTS)
    }

    /// Gives each name of one `-G` to the next line. An empty name skips a line.
    fn pair(&mut self, names: &OsStr, finder: &mut Finder) -> Result<(), Failure> {
        for name in split_names(names) {
            let Some(line) = self.lines.get_mut(self.paired) else {
                if name.is_empty() {
                    continue;
                }
                let name = escape(name);
                return Err(Failure::usage(format!(
                    "-G {name} has no event before it to pair with"
                ))
                .with_hint("put one -e event before -G for each cgroup"));
            };
            line.cgroup = if name.is_empty() { None } else { Some(finder.named(name)?) };
            self.paired += 1;
        }
        // A single name is for all the events before it.
        if self.paired == 1
            && let [first, others @ ..] = &mut self.lines[..]
        {
            for line in others {
                line.cgroup.clone_from(&first.cgroup);
            }
        }
        Ok(())
    }

    /// Repeats the lines for each cgroup of `--for-each-cgroup` and each that is selected by name.
    fn add_cgroups_and_labels(&mut self, options: &Options, finder: &mut Finder) -> Result<()> {
        let separator = options.field_separator.as_deref();
        let mut cgroups = match &options.for_each_cgroup {
            Some(names) => finder.each(names, separator)?,
            None => Vec::new(),
        };
        let selects_by_name = !options.labels.matchers.is_empty();
        if !selects_by_name && !options.labels.as_fields {
            self.repeat_for(&cgroups);
            return Ok(());
        }

        let (mut label_cache, mut paths) = finder.label_cache(&options.labels)?;
        if selects_by_name {
            paths.retain(|path| label_cache.look_up(path).is_shown());
            cgroups.extend(finder.by_paths(&paths, separator)?);
        }
        self.repeat_for(&cgroups);
        if options.labels.as_fields {
            for line in &mut self.lines {
                if let Some(cgroup) = &line.cgroup {
                    line.labels = Some(label_cache.look_up(&cgroup.path).labels.clone());
                }
            }
            self.label_names = label_cache.fields;
        }
        Ok(())
    }

    fn repeat_for(&mut self, cgroups: &[Cgroup]) {
        if cgroups.is_empty() {
            return;
        }
        let template = std::mem::take(&mut self.lines);
        for cgroup in cgroups {
            for line in &template {
                self.lines.push(Line { cgroup: Some(cgroup.clone()), ..line.clone() });
            }
        }
    }
}
