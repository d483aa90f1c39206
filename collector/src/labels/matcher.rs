//! Matching one value of `--namespace`, `--pod`, `--container`, `--unit` or `--job` against cgroups.

use std::{borrow::Cow, fmt};

use super::{
    Kind, Labels, UNIT,
    path::as_unit,
    set::{FULL_ID, SHORT_ID},
};
use crate::{
    cgroups::Patterns,
    error::{Failure, Result},
    text::{escape_os, nearest, suggest},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum By {
    Namespace,
    Pod,
    Container,
    Unit,
    Job,
}

impl fmt::Display for By {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Namespace => "namespace",
            Self::Pod => "pod",
            Self::Container => "container",
            Self::Unit => "unit",
            Self::Job => "job",
        })
    }
}

#[derive(Clone, Debug)]
pub struct Matcher {
    by: By,
    text: String,
    glob: Patterns,
    /// Unless it is empty, a cgroup must also be in one of these.
    namespaces: Vec<Self>,
    has_matched: bool,
    /// The closest of the names that did not match.
    nearest: Option<String>,
}

impl Matcher {
    pub fn new(by: By, text: &str) -> Result<Self> {
        let text = text.trim();
        if text.is_empty() {
            return Err(Failure::cgroup(format!("--{by} needs a name or a glob")));
        }
        let glob = Patterns::new(vec![text.into()])?;
        Ok(Self {
            by,
            text: text.into(),
            glob,
            namespaces: Vec::new(),
            has_matched: false,
            nearest: None,
        })
    }

    /// As in kubectl, namespaces narrow the pods and the containers that are named. If none are,
    /// they select all their pods.
    pub fn combine(all: Vec<Self>) -> Vec<Self> {
        let is_namespaced = |matcher: &Self| matches!(matcher.by, By::Pod | By::Container);
        if !all.iter().any(is_namespaced) {
            return all;
        }
        let (namespaces, mut others): (Vec<_>, Vec<_>) =
            all.into_iter().partition(|matcher| matcher.by == By::Namespace);
        for matcher in others.iter_mut().filter(|matcher| is_namespaced(matcher)) {
            matcher.namespaces.extend_from_slice(&namespaces);
        }
        others
    }

    fn matches_name(&self, name: &str) -> bool {
        name == self.text || self.glob.is_match(name)
    }

    pub fn is_glob(&self) -> bool {
        self.text.contains(['*', '?', '[', '{'])
    }

    pub fn has_matched(&self) -> bool {
        self.has_matched
    }

    /// The names by which this option can select a cgroup, the most specific first.
    fn names<'a>(&self, path: &'a str, labels: &'a Labels) -> [Option<Cow<'a, str>>; 3] {
        let label = |name| labels.get(name).map(Cow::from);
        match (self.by, labels.kind()) {
            (By::Namespace, Kind::Pod) => [label("namespace"), None, None],
            (By::Pod, Kind::Pod) => [labels.title().map(Cow::from), label("pod"), label("pod_uid")],
            (By::Container, Kind::Container | Kind::Vm) => {
                [label("container"), labels.title().map(Cow::from), label("container_id")]
            }
            (By::Job, Kind::Job) => [label("job_id"), None, None],
            (By::Unit, kind) => {
                let service = labels.get(UNIT).filter(|_| kind == Kind::Service);
                let unit = path.rsplit('/').next().and_then(as_unit);
                [unit, unit.and_then(|unit| unit.strip_suffix(".service")), service]
                    .map(|name| name.map(Cow::from))
            }
            _ => [None, None, None],
        }
    }

    pub fn matches(&mut self, path: &str, labels: &Labels) -> bool {
        let namespace = labels.get("namespace");
        let is_it = |own: &Self| namespace.is_some_and(|name| own.matches_name(name));
        if !self.namespaces.is_empty() && !self.namespaces.iter().any(is_it) {
            return false;
        }
        let names = self.names(path, labels);
        let starts_id = |id: &str| self.text.len() >= SHORT_ID && id.starts_with(&self.text);
        let matches = names.iter().flatten().any(|name| self.matches_name(name))
            || (self.by == By::Container && names[2].as_deref().is_some_and(starts_id));
        self.has_matched |= matches;
        if !self.has_matched {
            let known = names.into_iter().flatten().map(String::from).chain(self.nearest.take());
            self.nearest = nearest(&self.text, known);
        }
        matches
    }

    /// The error for a name that no cgroup on this machine has.
    pub fn not_found(&self) -> Failure {
        let text = escape_os(&self.text);
        let is_near_an_id = self.nearest.as_ref().is_some_and(|id| id.len() == FULL_ID);
        if self.by == By::Container && text.len() < SHORT_ID && is_near_an_id {
            return Failure::cgroup(format!("{text} is too short for an id"))
                .with_hint(format!("give {SHORT_ID} digits, or write '{text}*'"));
        }
        let mut hint = format!(
            "for one that is created later, write a glob, which braces make of any name: '{{{text}}}'"
        );
        if matches!(self.by, By::Namespace | By::Pod | By::Container) {
            hint.push_str(", or look names up in the runtime with --cri or --docker");
        }
        Failure::cgroup(format!("there is no {self}"))
            .with_hint(suggest(self.nearest.as_ref(), &hint))
    }

    /// The error for a name that no stored row has.
    pub fn not_stored(&self) -> Failure {
        let hint = "a run has names only if it was stored as Parquet or with --names";
        Failure::cgroup(format!("the stored rows have no {self}"))
            .with_hint(suggest(self.nearest.as_ref(), hint))
    }
}

/// Such as `pod web`.
impl fmt::Display for Matcher {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.by, escape_os(&self.text))?;
        for (index, namespace) in self.namespaces.iter().enumerate() {
            write!(f, " {} {namespace}", if index == 0 { "in" } else { "or" })?;
        }
        Ok(())
    }
}
