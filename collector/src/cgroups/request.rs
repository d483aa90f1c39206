//! The options that select cgroups: as the user typed them, and resolved.

use std::{ffi::OsString, os::unix::ffi::OsStringExt as _};

use super::{Depth, Hierarchy, Selection, membership::Membership};

/// One way of naming cgroups: a path, a line of `/proc/PID/cgroup`, a glob, or a list of those.
#[derive(Clone, Debug)]
pub struct Value {
    pub(super) text: Vec<u8>,
    /// For a line of a file: the line before it was tidied, and its place.
    pub(super) line: Option<(Vec<u8>, String)>,
}

impl Value {
    pub fn new(text: OsString) -> Self {
        Self { text: text.into_vec(), line: None }
    }

    pub(super) fn from_line(line: &[u8], tidy: Vec<u8>, place: String) -> Self {
        Self { text: tidy, line: Some((line.to_vec(), place)) }
    }
}

/// A whole `/proc/PID/cgroup` names one process's cgroup in each hierarchy, by falling numbers. This
/// keeps one line of each such run, the best of those that `is_usable`, and all other values.
pub fn one_line_per_process(
    values: &[Value],
    is_usable: impl Fn(Membership<'_>) -> bool,
) -> Vec<&Value> {
    let id = |value: &Value| Membership::parse(&value.text).map(|line| line.id);
    let runs = values.chunk_by(|a, b| id(a).zip(id(b)).is_some_and(|(a, b)| a > b));
    let order =
        |value: &&Value| Membership::parse(&value.text).map(|line| (!is_usable(line), line.rank()));
    runs.filter_map(|run| run.iter().min_by_key(order)).collect()
}

/// The options as they were typed.
#[derive(Clone, Debug, Default)]
pub struct CgroupRequest {
    pub values: Vec<Value>,
    /// The cgroups of these processes are selected too.
    pub processes: Vec<u32>,
    pub excluded: Vec<OsString>,
    pub depth: Option<Depth>,
    /// A plain name that does not exist yet is waited for, as a glob is.
    pub may_be_missing: bool,
}

/// The options, resolved against this machine's mounts.
#[derive(Clone, Debug)]
pub struct CgroupSpec {
    pub hierarchy: Hierarchy,
    pub selection: Selection,
}
