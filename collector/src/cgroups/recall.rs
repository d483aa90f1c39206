//! A selection among stored paths, for which this machine's cgroups mean nothing.

use std::os::unix::ffi::OsStrExt as _;

use super::{
    CgroupPath, Patterns, Request, Selection,
    places::{membership_line, split_list},
    selection::{at_any_depth, is_glob},
};
use crate::{
    error::{Error, Result},
    text::{escape, unescape},
};

/// Where machines mount the hierarchy that a run counts, the longest first.
const MOUNTS: [&str; 5] = [
    "/sys/fs/cgroup/unified",
    "/sys/fs/cgroup/perf_event",
    "/sys/fs/cgroup/cpu,cpuacct",
    "/sys/fs/cgroup/cpu",
    "/sys/fs/cgroup",
];

fn path_of(text: &[u8]) -> Result<CgroupPath> {
    let spelt = unescape(membership_line(text).map_or(text, |(_, path)| path));
    let path = CgroupPath::parse(&spelt).filter(|_| !text.is_empty()).ok_or_else(|| {
        Error::Cgroup(format!("{:?} names no cgroup; write its path from the root", escape(text)))
    })?;
    let mut mounts = MOUNTS.iter().filter_map(|mount| CgroupPath::parse(mount.as_bytes()));
    Ok(mounts.find_map(|mount| path.below(&mount)).unwrap_or(path))
}

impl Request {
    /// Also returns the plain names, each with the whole value that it is a part of. Either must
    /// turn up, for it cannot be known beforehand whether a comma belongs to a name.
    pub fn among_stored(&self) -> Result<(Selection, Vec<[String; 2]>)> {
        let (mut named, mut globs, mut plain, mut excluded) =
            (Vec::new(), Vec::new(), Vec::new(), Vec::new());
        for value in &self.values {
            let whole = path_of(&value.text)?;
            for part in split_list(&value.text) {
                let path = path_of(part)?;
                if is_glob(part) {
                    globs.push(path.to_string());
                } else {
                    plain.push([path.to_string(), whole.to_string()]);
                    named.push(path);
                }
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
        let (globs, excluded) = (Patterns::new(globs)?, Patterns::new(excluded)?);
        Ok((Selection { named, globs, excluded, depth: self.depth }, plain))
    }
}
