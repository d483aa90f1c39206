//! Which event in which cgroup each line of output is for.

use std::sync::Arc;

use anyhow::Result;
use clap::ArgMatches;
use rustc_hash::FxHashMap;

use super::{
    args::Args,
    finder::{Cgroup, Finder, parts},
};
use crate::{
    Labels,
    cgroups::{CgroupPath, Hierarchy, Selection},
    error::Failure,
    events::{Catalog, EventSet},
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
}

pub struct Lines {
    pub events: EventSet,
    pub lines: Vec<Line>,
    pub cgroups: Option<(Hierarchy, Selection)>,
    pub label_names: Arc<[String]>,
}

impl Lines {
    pub fn new(args: &Args, matches: &ArgMatches, catalog: &Catalog) -> Result<Self> {
        let (mut events, mut lines) = (EventSet::default(), Vec::new());
        // Mesos repeats each event for each of a thousand cgroups.
        let mut known: FxHashMap<String, Vec<usize>> = FxHashMap::default();
        let mut add = |lines: &mut Vec<Line>, list: &str| -> Result<()> {
            if !known.contains_key(list) {
                known.insert(list.into(), events.parse_events(catalog, list)?);
            }
            lines.extend(known[list].iter().map(|&event| Line {
                event,
                cgroup: None,
                labels: None,
            }));
            Ok(())
        };
        let mut finder = args.has_cgroups().then(Finder::new).transpose()?;

        let places = |id| matches.indices_of(id).into_iter().flatten();
        let mut lists = places("event").zip(&args.event).peekable();
        let mut paired = 0;
        for (place, names) in places("cgroup").zip(&args.cgroup) {
            while let Some((_, list)) = lists.next_if(|&(at, _)| at < place) {
                add(&mut lines, list)?;
            }
            for name in parts(names) {
                if name.is_empty() && paired >= lines.len() {
                    continue;
                }
                let line = lines.get_mut(paired).ok_or_else(|| {
                    Failure::usage(format!(
                        "-G {} has no event before it to pair with; give each cgroup's -e first",
                        escape(name)
                    ))
                })?;
                line.cgroup = finder
                    .as_mut()
                    .filter(|_| !name.is_empty())
                    .map(|finder| finder.named(name))
                    .transpose()?;
                paired += 1;
            }
            // A single name is for all the events before it.
            if let (1, [first, others @ ..]) = (paired, &mut lines[..]) {
                others.iter_mut().for_each(|line| line.cgroup.clone_from(&first.cgroup));
            }
        }
        lists.try_for_each(|(_, list)| add(&mut lines, list))?;

        if args.event.is_empty() {
            let stalls = STALLS
                .into_iter()
                .filter(|name| catalog.cores().any(|pmu| pmu.alias(name).is_some()));
            let clock = if args.is_system_wide() { "cpu-clock" } else { "task-clock" };
            [clock, DEFAULTS]
                .into_iter()
                .chain(stalls)
                .chain([LATER_DEFAULTS])
                .try_for_each(|list| add(&mut lines, list))?;
        }
        DETAILS.iter().take(args.detailed.into()).try_for_each(|list| add(&mut lines, list))?;
        let mut label_names = Arc::default();
        if let Some(finder) = &mut finder {
            let separator = args.field_separator.as_deref();
            let mut each = args
                .for_each_cgroup
                .as_ref()
                .map(|names| finder.each(names, separator))
                .transpose()?;
            let mut label_cache = (args.names.chooses() || args.names.chosen.names)
                .then(|| finder.label_cache(args))
                .transpose()?;
            if let Some((label_cache, paths)) =
                label_cache.as_mut().filter(|_| args.names.chooses())
            {
                paths.retain(|path| label_cache.look_up(path).is_shown());
                each.get_or_insert_default().extend(finder.by_paths(paths, separator)?);
            }
            let in_cgroup = |cgroup: Cgroup| {
                lines.iter().map(move |line| Line { cgroup: Some(cgroup.clone()), ..line.clone() })
            };
            if let Some(each) = each {
                lines = each.into_iter().flat_map(in_cgroup).collect();
            }
            if let Some((mut label_cache, _)) = label_cache.filter(|_| args.names.chosen.names) {
                for line in &mut lines {
                    line.labels = line
                        .cgroup
                        .as_ref()
                        .map(|cgroup| label_cache.look_up(&cgroup.path).labels.clone());
                }
                label_names = label_cache.fields;
            }
        }

        if args.all_user || args.all_kernel {
            events.confine_all(args.all_kernel);
        }
        let cgroups = finder.map(|Finder { hierarchy, mut named, .. }| {
            named.extend(lines.iter().any(|line| line.cgroup.is_none()).then(CgroupPath::default));
            (hierarchy, Selection { named, ..Selection::default() })
        });
        Ok(Self { events, lines, cgroups, label_names })
    }
}
