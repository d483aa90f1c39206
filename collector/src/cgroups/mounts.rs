//! Finding which mount a value of `--cgroups` refers to, and splitting lists of values.

use std::{
    ffi::OsStr,
    os::unix::ffi::OsStrExt as _,
    path::{Component, Path, PathBuf},
};

use super::{
    CgroupPath, Hierarchy,
    membership::Membership,
    selection::{find_separator, is_glob},
};

/// A value that says by itself which hierarchy it is in.
pub struct Place<'a> {
    pub hierarchy: &'a Hierarchy,
    /// `None` if it lies above the root of our cgroup namespace.
    pub path: Option<CgroupPath>,
}

#[derive(Clone, Copy)]
pub struct Mounts<'a> {
    pub all: &'a [Hierarchy],
    /// The working directory, if it is a cgroup.
    pub working_cgroup: Option<&'a Path>,
}

impl<'a> Mounts<'a> {
    pub fn locate(self, text: &[u8]) -> Option<Place<'a>> {
        if let Some(line) = Membership::parse(text) {
            let mounts = self.all.iter().filter(|one| one.has_line(line));
            let mut places =
                mounts.map(|hierarchy| Place { hierarchy, path: hierarchy.locate(line.path) });
            return places.clone().find(|place| place.path.is_some()).or_else(|| places.next());
        }
        let path = Path::new(OsStr::from_bytes(text));
        let climbs = path.components().any(|part| part == Component::ParentDir);
        if let Some(place) = self.under_mount(path).filter(|_| !climbs) {
            return Some(place);
        }
        // A link, or a path from the working directory. Most values are neither, and fail here.
        let inside = self.working_cgroup.filter(|_| path.is_relative());
        let must_exist: PathBuf = match inside {
            Some(here) if text.starts_with(b".") => here.into(),
            Some(here) => here
                .components()
                .chain(path.components().take_while(|part| !is_glob(part.as_os_str().as_bytes())))
                .collect(),
            None => path.components().take(1 + usize::from(path.is_absolute())).collect(),
        };
        if !must_exist.exists() {
            return None;
        }
        let path = inside.unwrap_or(Path::new("")).join(path);
        let is_short = |start: &&Path| start.as_os_str().len() < libc::PATH_MAX as usize;
        let real = path.ancestors().filter(is_short).find_map(|start| {
            Some(start.canonicalize().ok()?.join(path.strip_prefix(start).ok()?))
        })?;
        self.under_mount(&real)
    }

    fn under_mount(self, path: &Path) -> Option<Place<'a>> {
        let candidates = self
            .all
            .iter()
            .filter_map(|one| Some((one, path.strip_prefix(&one.mount_point).ok()?)));
        let (hierarchy, rest) = candidates.min_by_key(|(_, rest)| rest.as_os_str().len())?;
        Some(Place {
            hierarchy,
            path: hierarchy.mount_root.clone().join(rest.as_os_str().as_bytes()),
        })
    }

    /// Splits a list at its commas, except for those in a glob's brackets or in `cpu,cpuacct`.
    pub fn parts(self, mut text: &[u8]) -> Vec<&[u8]> {
        let mut parts = Vec::new();
        while !text.is_empty() {
            let points = self.all.iter().map(|one| one.mount_point.as_os_str().as_bytes());
            let mut start = points.filter(|point| text.starts_with(point)).map(<[u8]>::len).max();
            start = start.or(Membership::parse(text).map(|line| text.len() - line.path.len()));
            let start = start.unwrap_or(0);
            let end = find_separator(&text[start..]).map_or(text.len(), |comma| start + comma);
            parts.push(text[..end].trim_ascii());
            text = text.get(end + 1..).unwrap_or_default().trim_ascii_start();
        }
        parts.retain(|part| !part.is_empty());
        parts
    }
}

/// The parts of a list that names no mount of this machine's.
pub fn split_list(text: &[u8]) -> Vec<&[u8]> {
    Mounts { all: &[], working_cgroup: None }.parts(text)
}
