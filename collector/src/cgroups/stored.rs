//! Selecting among stored rows. This machine's own cgroups play no part in that.

use std::{collections::BTreeSet, ops::Bound, os::unix::ffi::OsStrExt as _, path::Path};

use super::{
    CgroupPath, CgroupRequest, Patterns, Selection,
    membership::Membership,
    mounts::split_list,
    request::one_line_per_process,
    selection::{at_any_depth, is_glob},
};
use crate::{
    error::{Failure, Result},
    text::{escape, nearest, suggest, unescape},
};

/// Where machines mount the hierarchy that a run counts, the longest first.
pub const USUAL_MOUNTS: [&str; 5] = [
    "/sys/fs/cgroup/unified",
    "/sys/fs/cgroup/perf_event",
    "/sys/fs/cgroup/cpu,cpuacct",
    "/sys/fs/cgroup/cpu",
    "/sys/fs/cgroup",
];

fn path_of(text: &[u8]) -> Result<CgroupPath> {
    let spelt = unescape(Membership::parse(text).map_or(text, |line| line.path));
    let path = CgroupPath::parse(&spelt).filter(|_| !text.is_empty()).ok_or_else(|| {
        Failure::cgroup(format!("{:?} names no cgroup", escape(text)))
            .with_hint("write its path from the root")
    })?;
    let mut mounts = USUAL_MOUNTS.iter().filter_map(|mount| CgroupPath::parse(mount.as_bytes()));
    Ok(mounts.find_map(|mount| path.below(&mount)).unwrap_or(path))
}

/// The options that select cgroups, resolved for stored rows.
#[derive(Clone, Debug)]
pub struct StoredCgroupSpec {
    pub selection: Selection,
    pub expected: ExpectedPaths,
}

/// The plain names of a selection, each of which must occur among the stored paths.
#[derive(Clone, Debug, Default)]
pub struct ExpectedPaths {
    /// Each value, and its plain parts. It cannot be known beforehand whether a comma belongs to a
    /// name, so either will do.
    values: Vec<(String, Vec<String>)>,
    seen: BTreeSet<String>,
}

impl ExpectedPaths {
    pub fn see(&mut self, path: &str) {
        if !self.values.is_empty() && !self.seen.contains(path) {
            self.seen.insert(path.into());
        }
    }

    /// A descendant's row will do.
    fn has_seen(&self, name: &str) -> bool {
        let directory = format!("{}/", name.trim_end_matches('/'));
        let mut after = self.seen.range::<str, _>((Bound::Included(&*directory), Bound::Unbounded));
        self.seen.contains(name) || after.next().is_some_and(|path| path.starts_with(&directory))
    }

    pub fn first_missing(&self) -> Option<&String> {
        let lists = self.values.iter().filter(|(whole, _)| !self.has_seen(whole));
        lists.flat_map(|(_, parts)| parts).find(|name| !self.has_seen(name))
    }

    pub fn check(&self) -> Result<()> {
        let Some(name) = self.first_missing() else { return Ok(()) };
        let hint = match Path::new(&name[1..]).exists() || Path::new(name).is_file() {
            true => "--cgroups took this file for a cgroup: put the files before it",
            false => "without --cgroups, the report lists those that they have",
        };
        Err(Failure::cgroup(format!("the stored rows have no cgroup {name}"))
            .with_hint(suggest(nearest(name, &self.seen), hint)))
    }
}

impl CgroupRequest {
    pub fn resolve_for_stored_rows(&self) -> Result<StoredCgroupSpec> {
        let mut named = Vec::new();
        let mut globs = Vec::new();
        let mut excluded = Vec::new();
        let mut expected = ExpectedPaths::default();
        for value in one_line_per_process(&self.values, |_| true) {
            let whole = path_of(&value.text)?;
            let mut plain = Vec::new();
            for part in split_list(&value.text) {
                let path = path_of(part)?;
                if is_glob(part) {
                    globs.push(path.to_string());
                } else {
                    plain.push(path.to_string());
                    named.push(path);
                }
            }
            if !plain.is_empty() {
                expected.values.push((whole.to_string(), plain));
            }
            named.push(whole);
        }
        for text in self.excluded.iter().map(|text| text.as_bytes()) {
            for part in [text].into_iter().chain(split_list(text)) {
                let name = part.strip_suffix(b"/").filter(|name| !name.is_empty()).unwrap_or(part);
                if name.contains(&b'/') {
                    excluded.push(path_of(name)?.to_string());
                } else {
                    excluded.extend(at_any_depth(&unescape(name)));
                }
            }
        }
        let selection = Selection {
            named,
            globs: Patterns::new(globs)?,
            excluded: Patterns::new(excluded)?,
            depth: self.depth,
            ..Selection::default()
        };
        Ok(StoredCgroupSpec { selection, expected })
    }
}
