//! Which event in which cgroup each line of output is for.

use std::{
    ffi::{CString, OsStr},
    os::unix::ffi::OsStrExt as _,
    sync::Arc,
};

use anyhow::Result;
use clap::ArgMatches;
use rustc_hash::FxHashMap;

use super::args::Args;
use crate::{
    Collector, Labels, Warning,
    cgroups::{CgroupId, CgroupPath, Found, Hierarchy, Selection, Top},
    commands::{Usage, diagnostics::Warner},
    events::{Catalog, EventSet},
    labels::Namer,
    text::{escape, escape_cell, suggest, unescape},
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

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Cgroup {
    /// As it was passed, which is how perf prints it.
    pub shown: Arc<str>,
    /// As a report spells it.
    pub path: Arc<str>,
}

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
                known.insert(list.into(), events.add_events(catalog, list)?);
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
                    Usage(format!(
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
            let mut namer = (args.names.chooses() || args.names.chosen.names)
                .then(|| finder.namer(args))
                .transpose()?;
            if let Some((namer, paths)) = namer.as_mut().filter(|_| args.names.chooses()) {
                paths.retain(|path| namer.look_up(path).is_shown);
                each.get_or_insert_default().extend(finder.by_paths(paths, separator)?);
            }
            let in_cgroup = |cgroup: Cgroup| {
                lines.iter().map(move |line| Line { cgroup: Some(cgroup.clone()), ..line.clone() })
            };
            if let Some(each) = each {
                lines = each.into_iter().flat_map(in_cgroup).collect();
            }
            if let Some((mut namer, _)) = namer.filter(|_| args.names.chosen.names) {
                for line in &mut lines {
                    line.labels = line
                        .cgroup
                        .as_ref()
                        .map(|cgroup| namer.look_up(&cgroup.path).labels.clone());
                }
                label_names = namer.fields;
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

fn parts(names: &OsStr) -> impl Iterator<Item = &[u8]> {
    names.as_bytes().split(|&byte| byte == b',')
}

/// A name that nobody typed may hold anything, the separator too.
pub fn without(separator: Option<&str>, name: String) -> String {
    let marks = separator.into_iter().flat_map(|separator| [separator, "\""]);
    marks.filter(|mark| !mark.is_empty()).fold(name, |name, mark| {
        name.replace(mark, &mark.bytes().map(|byte| format!("%{byte:02X}")).collect::<String>())
    })
}

struct Finder {
    hierarchy: Hierarchy,
    top: Top,
    named: Vec<CgroupPath>,
    found: FxHashMap<Vec<u8>, Cgroup>,
}

impl Finder {
    /// perf looks under v1's `perf_event` mount if there is one.
    fn new() -> Result<Self> {
        let all = Hierarchy::all()?;
        let hierarchy = all
            .iter()
            .find(|one| one.has("perf_event"))
            .map_or_else(|| Hierarchy::usual(&all), Ok)?
            .clone();
        Ok(Self {
            top: hierarchy.open()?,
            hierarchy,
            named: Vec::new(),
            found: FxHashMap::default(),
        })
    }

    /// `name` is from the mount point.
    fn choose(&mut self, name: &[u8], shown: String) -> Option<Cgroup> {
        let path = self
            .hierarchy
            .top
            .clone()
            .join(name)
            .filter(|path| self.top.find(path) == Found::Cgroup)?;
        let cgroup = Cgroup { shown: shown.into(), path: path.to_string().into() };
        self.named.push(path);
        Some(cgroup)
    }

    fn named(&mut self, name: &[u8]) -> Result<Cgroup, Usage> {
        if let Some(cgroup) = self.found.get(name) {
            return Ok(cgroup.clone());
        }
        // The caller's own spelling, unless that could drive a terminal.
        let shown =
            Some(escape(name)).filter(|escaped| escaped.replace("%25", "%").as_bytes() != name);
        let cgroup =
            self.choose(name, shown.unwrap_or_else(|| String::from_utf8_lossy(name).into()));
        let cgroup = cgroup.ok_or_else(|| {
            Usage({
                let close = CgroupPath::parse(name).and_then(|path| self.top.nearest(&path));
                format!(
                    "there is no cgroup {} in {}{}",
                    escape(name),
                    self.hierarchy,
                    suggest(close, "give its path from that mount point")
                )
            })
        })?;
        Ok(self.found.entry(name.into()).or_insert(cgroup).clone())
    }

    /// With the paths of all cgroups, in order.
    fn namer(&self, args: &Args) -> Result<(Namer, Vec<String>)> {
        let mut paths: Vec<_> = self.top.paths()?.into_values().collect();
        paths.sort_unstable();
        let builder = args.names.apply(Collector::builder());
        let (namer, warnings) = builder.namer_for(Selection::default(), paths.iter())?;
        Warner::new().warn(warnings.iter().filter(|one| !matches!(one, Warning::NoMatch { .. })));
        Ok((namer, paths))
    }

    fn by_paths(&mut self, paths: &[String], separator: Option<&str>) -> Result<Vec<Cgroup>> {
        if paths.is_empty() {
            return Err(Usage(format!(
                "no cgroup in {} has such a name; stat counts only those that exist",
                self.hierarchy
            ))
            .into());
        }
        let choose = |path: &String| {
            let below =
                CgroupPath::parse(&unescape(path.as_bytes()))?.below(&self.hierarchy.top)?;
            let name = &below.as_bytes()[1..];
            self.choose(name, without(separator, escape_cell(name)))
        };
        Ok(paths.iter().filter_map(choose).collect())
    }

    /// The cgroups of `--for-each-cgroup`.
    fn each(&mut self, names: &OsStr, separator: Option<&str>) -> Result<Vec<Cgroup>> {
        if !names.as_bytes().iter().any(|byte| b"{}[]()|*+?^$".contains(byte)) {
            return parts(names)
                .map(|name| Ok(self.named(if name.is_empty() { b"/" } else { name })?))
                .collect();
        }
        let expressions = parts(names)
            .map(|part| Expression::new(if part.is_empty() { b"^/$" } else { part }))
            .collect::<Result<Vec<_>, _>>()?;
        let mut children: FxHashMap<CgroupId, Vec<_>> = FxHashMap::default();
        self.top.walk(|entry| {
            children.entry(entry.parent).or_default().push((entry.id, entry.name.to_vec()))
        })?;

        // Each cgroup before its children, and those in the folder's order, as perf lists them.
        let (mut to_visit, mut cgroups) = (vec![(self.top.id, Vec::new())], Vec::new());
        while let Some((id, path)) = to_visit.pop() {
            let name = path.get(1..).unwrap_or(b"/");
            if expressions.iter().any(|expression| expression.matches(name)) {
                cgroups.extend(self.choose(name, without(separator, escape_cell(name))));
            }
            to_visit.extend(
                children
                    .remove(&id)
                    .into_iter()
                    .flatten()
                    .rev()
                    .map(|(id, name)| (id, [&path, &b"/"[..], &name].concat())),
            );
        }
        if cgroups.is_empty() {
            return Err(Usage(format!(
                "no cgroup in {} matches {}; these are basic regular expressions, not globs",
                self.hierarchy,
                escape(names.as_bytes())
            ))
            .into());
        }
        Ok(cgroups)
    }
}

/// A POSIX basic regular expression. The C library's is the very one that perf uses.
struct Expression(Box<libc::regex_t>);

impl Expression {
    fn new(text: &[u8]) -> Result<Self, Usage> {
        let refuse = || {
            Usage(format!(
                "--for-each-cgroup: {} is not a basic regular expression; put \\ before a [ that stands for itself",
                escape(text)
            ))
        };
        let text = CString::new(text).map_err(|_| refuse())?;
        // SAFETY: `regcomp` fills the struct, for which zero is a valid start, from a C string.
        unsafe {
            let mut compiled = Box::new(std::mem::zeroed());
            if libc::regcomp(&raw mut *compiled, text.as_ptr(), libc::REG_NOSUB) == 0 {
                Ok(Self(compiled))
            } else {
                Err(refuse())
            }
        }
    }

    fn matches(&self, name: &[u8]) -> bool {
        // SAFETY: the expression is compiled, the name is a C string, and no match is asked for.
        CString::new(name).is_ok_and(|name| unsafe { libc::regexec(&raw const *self.0, name.as_ptr(), 0, std::ptr::null_mut(), 0) } == 0)
    }
}

impl Drop for Expression {
    fn drop(&mut self) {
        // SAFETY: it was compiled, and is not used again.
        unsafe { libc::regfree(&raw mut *self.0) }
    }
}
