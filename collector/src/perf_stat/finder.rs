//! Finding cgroups as perf names them, and spelling them as perf prints them.

use std::{ffi::OsStr, os::unix::ffi::OsStrExt as _, sync::Arc};

use anyhow::Result;
use rustc_hash::FxHashMap;

use super::expression::Expression;
use crate::{
    Warning,
    cgroups::{CgroupId, CgroupPath, Found, Hierarchy, OpenMount, Selection},
    error::Failure,
    labels::{LabelCache, LabelSpec},
    runtime::logging::warn_all,
    text::{escape, escape_all, escape_cell, suggest, unescape},
};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Cgroup {
    /// As it was passed, which is how perf prints it.
    pub shown: Arc<str>,
    /// As a report spells it.
    pub path: Arc<str>,
}

pub fn split_names(names: &OsStr) -> impl Iterator<Item = &[u8]> {
    names.as_bytes().split(|&byte| byte == b',')
}

/// A name that the user did not type may contain anything, including the CSV separator.
pub fn escape_separator(separator: Option<&str>, name: String) -> String {
    let marks = separator.into_iter().flat_map(|separator| [separator, "\""]);
    marks
        .filter(|mark| !mark.is_empty())
        .fold(name, |name, mark| name.replace(mark, &escape_all(mark)))
}

pub struct Finder {
    pub hierarchy: Hierarchy,
    mount: OpenMount,
    pub named: Vec<CgroupPath>,
    found: FxHashMap<Vec<u8>, Cgroup>,
}

impl Finder {
    /// perf looks under v1's `perf_event` mount if there is one.
    pub fn new() -> Result<Self> {
        let all = Hierarchy::all()?;
        let hierarchy = all
            .iter()
            .find(|one| one.has("perf_event"))
            .map_or_else(|| Hierarchy::usual(&all), Ok)?
            .clone();
        Ok(Self {
            mount: hierarchy.open()?,
            hierarchy,
            named: Vec::new(),
            found: FxHashMap::default(),
        })
    }

    /// `name` is from the mount point.
    fn select(&mut self, name: &[u8], shown: String) -> Option<Cgroup> {
        let path = self
            .hierarchy
            .mount_root
            .clone()
            .join(name)
            .filter(|path| self.mount.find(path) == Found::Cgroup)?;
        let cgroup = Cgroup { shown: shown.into(), path: path.to_string().into() };
        self.named.push(path);
        Some(cgroup)
    }

    pub fn named(&mut self, name: &[u8]) -> Result<Cgroup, Failure> {
        if let Some(cgroup) = self.found.get(name) {
            return Ok(cgroup.clone());
        }
        // The caller's own spelling, unless it has control characters.
        let shown =
            Some(escape(name)).filter(|escaped| escaped.replace("%25", "%").as_bytes() != name);
        let cgroup =
            self.select(name, shown.unwrap_or_else(|| String::from_utf8_lossy(name).into()));
        let cgroup = cgroup.ok_or_else(|| {
            let nearest = CgroupPath::parse(name).and_then(|path| self.mount.nearest(&path));
            Failure::usage(format!("there is no cgroup {} in {}", escape(name), self.hierarchy))
                .with_hint(suggest(nearest, "give its path relative to that mount point"))
        })?;
        Ok(self.found.entry(name.into()).or_insert(cgroup).clone())
    }

    /// Also returns the paths of all cgroups, sorted.
    pub fn label_cache(&self, labels: &LabelSpec) -> Result<(LabelCache, Vec<String>)> {
        let mut paths: Vec<_> = self.mount.paths()?.into_values().collect();
        paths.sort_unstable();

        let (label_cache, warnings) =
            LabelCache::start_and_check(labels, Selection::default(), paths.iter())?;
        warn_all(warnings.iter().filter(|one| !matches!(one, Warning::NoMatch { .. })));
        Ok((label_cache, paths))
    }

    pub fn by_paths(&mut self, paths: &[String], separator: Option<&str>) -> Result<Vec<Cgroup>> {
        let select = |path: &String| {
            let below =
                CgroupPath::parse(&unescape(path.as_bytes()))?.below(&self.hierarchy.mount_root)?;
            let name = &below.as_bytes()[1..];
            self.select(name, escape_separator(separator, escape_cell(name)))
        };
        let cgroups: Vec<_> = paths.iter().filter_map(select).collect();
        if cgroups.is_empty() {
            return Err(Failure::usage(format!(
                "no cgroup in {} has the given name",
                self.hierarchy
            ))
            .with_hint("stat counts only the cgroups that exist when it starts")
            .into());
        }
        Ok(cgroups)
    }

    /// The cgroups of `--for-each-cgroup`.
    pub fn each(&mut self, names: &OsStr, separator: Option<&str>) -> Result<Vec<Cgroup>> {
        if !names.as_bytes().iter().any(|byte| b"{}[]()|*+?^$".contains(byte)) {
            return split_names(names)
                .map(|name| Ok(self.named(if name.is_empty() { b"/" } else { name })?))
                .collect();
        }
        let expressions = split_names(names)
            .map(|part| Expression::new(if part.is_empty() { b"^/$" } else { part }))
            .collect::<Result<Vec<_>, _>>()?;
        let mut children: FxHashMap<CgroupId, Vec<_>> = FxHashMap::default();
        self.mount.walk(|entry| {
            children.entry(entry.parent).or_default().push((entry.id, entry.name.to_vec()))
        })?;

        // Each cgroup before its children, and those in the directory's order, as perf lists them.
        let mut to_visit = vec![(self.mount.id, Vec::new())];
        let mut cgroups = Vec::new();
        while let Some((id, path)) = to_visit.pop() {
            let name = path.get(1..).unwrap_or(b"/");
            if expressions.iter().any(|expression| expression.matches(name)) {
                cgroups.extend(self.select(name, escape_separator(separator, escape_cell(name))));
            }
            for (child, name) in children.remove(&id).into_iter().flatten().rev() {
                to_visit.push((child, [&path, &b"/"[..], &name].concat()));
            }
        }
        if cgroups.is_empty() {
            return Err(Failure::usage(format!(
                "no cgroup in {} matches {}",
                self.hierarchy,
                escape(names.as_bytes())
            ))
            .with_hint("--for-each-cgroup takes basic regular expressions, not globs")
            .into());
        }
        Ok(cgroups)
    }
}
