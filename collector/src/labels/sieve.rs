//! A choice of cgroups that is made on finished rows.
//!
//! The ledger chooses by path, as a cgroup is made. A pod's name can come later than its first
//! counts, and the daemon's choice can change, so those count everything and then sieve.

use std::{borrow::Cow, collections::HashSet, fmt};

use super::{Kind, Labels, path::as_unit};
use crate::{
    cgroups::{Awaited, Depth, Patterns, Selection},
    error::{Error, Result},
    text::{escape_os, nearest, suggest},
    warning::Warning,
};

/// Docker's short id. A shorter start of an id could be meant as a name.
const SHORT_ID: usize = 12;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum By {
    Pod,
    Container,
    Unit,
    Job,
}

impl fmt::Display for By {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(["pod", "container", "unit", "job"][*self as usize])
    }
}

/// One value of `--pod`, `--container`, `--unit` or `--job`.
#[derive(Clone, Debug)]
pub struct Wanted {
    by: By,
    text: String,
    glob: Patterns,
    has_matched: bool,
    /// The likeliest meant, among the names that did not match.
    nearest: Option<String>,
}

impl Wanted {
    pub fn new(by: By, text: &str) -> Result<Self> {
        let text = text.trim();
        if text.is_empty() {
            return Err(Error::Cgroup(format!("--{by} needs a name or a glob")));
        }
        let glob = Patterns::new(vec![text.into()])?;
        Ok(Self { by, text: text.into(), glob, has_matched: false, nearest: None })
    }

    fn is_glob(&self) -> bool {
        self.text.contains(['*', '?', '[', '{'])
    }

    /// The names by which this option can choose a cgroup, the fullest first.
    fn names<'a>(&self, path: &'a str, labels: &'a Labels) -> [Option<Cow<'a, str>>; 3] {
        let label = |name| labels.get(name).map(Cow::from);
        match (self.by, labels.kind()) {
            (By::Pod, Kind::Pod) => [labels.title().map(Cow::from), label("pod"), label("pod_uid")],
            (By::Container, Kind::Container | Kind::Vm) => {
                [label("container"), labels.title().map(Cow::from), label("container_id")]
            }
            (By::Job, Kind::Job) => [label("job_id"), None, None],
            (By::Unit, _) => {
                let unit = path.rsplit('/').next().and_then(as_unit);
                [unit, unit.and_then(|unit| unit.strip_suffix(".service")), None]
                    .map(|name| name.map(Cow::from))
            }
            _ => [None, None, None],
        }
    }

    fn matches(&mut self, path: &str, labels: &Labels) -> bool {
        let names = self.names(path, labels);
        let starts_id = |id: &str| self.text.len() >= SHORT_ID && id.starts_with(&self.text);
        let matches =
            names.iter().flatten().any(|name| *name == self.text || self.glob.is_match(name))
                || (self.by == By::Container && names[2].as_deref().is_some_and(starts_id));
        self.has_matched |= matches;
        if !self.has_matched {
            let known = names.into_iter().flatten().map(String::from).chain(self.nearest.take());
            self.nearest = nearest(&self.text, known);
        }
        matches
    }
}

#[derive(Clone, Debug)]
pub struct Sieve {
    selection: Selection,
    /// The selection's plain names, as the output spells them.
    named: HashSet<String>,
    pub(super) wanted: Vec<Wanted>,
    pub(super) awaited: Awaited,
    glob_has_matched: Vec<bool>,
    /// With nothing chosen, it takes what an operator wants rather than everything.
    is_picky: bool,
}

impl Sieve {
    pub fn new(selection: Selection, wanted: Vec<Wanted>) -> Self {
        let named = selection.named.iter().map(ToString::to_string).collect();
        let glob_has_matched = vec![false; selection.globs.texts.len()];
        Self {
            selection,
            named,
            wanted,
            awaited: Awaited::default(),
            glob_has_matched,
            is_picky: false,
        }
    }

    /// Unless cgroups are chosen: containers, pods, services, jobs, VMs, and the top two levels.
    pub fn picky(self) -> Self {
        Self { is_picky: true, ..self }
    }

    fn has_choice(&self) -> bool {
        !self.selection.is_empty() || !self.wanted.is_empty()
    }

    pub(super) fn chooses(&mut self, path: &str, labels: &Labels) -> bool {
        if !self.has_choice() {
            let is_usual = || labels.kind() != Kind::Other || path.rfind('/') == Some(0);
            return path == "/" || (self.is_picky && is_usual());
        }
        let by_name =
            self.wanted.iter_mut().filter_map(|one| one.matches(path, labels).then_some(()));
        let globs = self.selection.globs.matches(path);
        globs.iter().for_each(|&index| self.glob_has_matched[index] = true);
        by_name.count() > 0 || self.named.contains(path) || !globs.is_empty()
    }

    /// Whether a cgroup that lies this many levels below a chosen one has a row.
    pub(super) fn shows(&self, path: &str, levels: u32) -> bool {
        let usual = if self.has_choice() || self.is_picky { Depth(0) } else { Depth::ALL };
        levels <= self.selection.depth.unwrap_or(usual).0
            && self.selection.excluded.matches(path).is_empty()
    }

    /// The first plain name that nothing has matched, with the name that may have been meant.
    pub(super) fn first_missing(&self) -> Option<(String, Option<&String>)> {
        let missing = self.wanted.iter().find(|one| !one.has_matched && !one.is_glob())?;
        Some((format!("{} {}", missing.by, escape_os(&missing.text)), missing.nearest.as_ref()))
    }

    /// The names that no cgroup has matched so far. If `is_sure`, a plain one is an error.
    pub(super) fn unmatched(&self, is_sure: bool) -> Result<Vec<Warning>> {
        let complain = |one @ Wanted { by, text, nearest, .. }: &Wanted| {
            let (is_glob, text) = (one.is_glob(), escape_os(text));
            if is_glob || !is_sure {
                return Ok(Warning::NoMatch { glob: format!("--{by} {text}") });
            }
            let source = match by {
                By::Pod | By::Container => ", or say where names are with --cri or --docker",
                _ => "",
            };
            let mend =
                format!("for one that is made later, write a glob such as '{{{text}}}'{source}");
            if *by == By::Container
                && text.len() < SHORT_ID
                && nearest.as_ref().is_some_and(|id| id.len() == 64)
            {
                return Err(Error::Cgroup(format!(
                    "{text} is too short for an id; give {SHORT_ID} digits, or write '{text}*'"
                )));
            }
            Err(Error::Cgroup(format!(
                "there is no {by} {text}{}",
                suggest(nearest.as_ref(), &mend)
            )))
        };
        let globs = self.selection.globs.texts.iter().zip(&self.glob_has_matched);
        let globs = globs.filter(|(_, has)| !**has).map(|(glob, _)| glob);
        let wanted = self.wanted.iter().filter(|one| !one.has_matched).map(complain);
        wanted.chain(Warning::no_matches(globs).map(Ok)).collect()
    }
}
