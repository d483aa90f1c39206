//! Paths in `/proc/PID/cgroup`, for a mount that starts outside our cgroup namespace.
//!
//! The kernel gives such paths from the root of the namespace, as in `/../sibling`, and gives the
//! mount's root as `/../..`. It does not say what the levels between the two are called. They are
//! found by looking for the cgroup that lists this process.

use std::{
    fs,
    os::unix::ffi::OsStrExt as _,
    path::{Path, PathBuf},
    sync::OnceLock,
};

use super::CgroupPath;

/// A path from the root of our namespace: so many levels up, and then down.
#[derive(Clone, Debug, PartialEq, Eq)]
struct Relative {
    up: usize,
    down: CgroupPath,
}

impl Relative {
    fn parse(mut path: &[u8]) -> Option<Self> {
        let mut up = 0;
        while path == b"/.." || path.starts_with(b"/../") {
            path = &path[3..];
            up += 1;
        }
        Some(Self { up, down: CgroupPath::parse(path)? })
    }
}

#[derive(Clone, Debug)]
pub struct OutsideMount {
    point: PathBuf,
    root: Relative,
    own: Option<Relative>,
    /// The way from the mount's root to where `own` turns down. It is searched for when needed.
    way: OnceLock<Option<CgroupPath>>,
}

impl PartialEq for OutsideMount {
    fn eq(&self, other: &Self) -> bool {
        self.root == other.root
    }
}

impl Eq for OutsideMount {}

impl OutsideMount {
    /// `own` is this process's path in that hierarchy. `None` if the mount is inside the namespace.
    pub fn new(point: &Path, root: &[u8], own: Option<&[u8]>) -> Option<Self> {
        Some(Self {
            point: point.into(),
            root: Relative::parse(root).filter(|root| root.up > 0)?,
            own: own.and_then(Relative::parse),
            way: OnceLock::new(),
        })
    }

    /// The path from the mount's root, if the mount shows that cgroup.
    pub fn locate(&self, path: &[u8]) -> Option<CgroupPath> {
        let Relative { up, down } = Relative::parse(path)?;
        let levels = self.root.up.checked_sub(up)?;
        if levels == 0 {
            return down.below(&self.root.down);
        }
        let way = self.way.get_or_init(|| self.find_way()).as_ref()?;
        let names = Vec::from_iter(way.names());
        CgroupPath::parse(&names.get(..levels)?.join(&b'/'))?.join(down.as_bytes())
    }

    fn find_way(&self) -> Option<CgroupPath> {
        let own = self.own.as_ref()?;
        let mut candidates = vec![self.point.clone()];
        for _ in own.up..self.root.up {
            let entries = candidates.iter().flat_map(fs::read_dir).flatten().flatten();
            let cgroups = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
            candidates = cgroups.map(|entry| entry.path()).collect();
        }
        let pid = std::process::id().to_string();
        let found = candidates.into_iter().find(|directory| {
            let mut file = directory.clone();
            file.extend(own.down.names().map(std::ffi::OsStr::from_bytes));
            let processes = fs::read_to_string(file.join("cgroup.procs")).unwrap_or_default();
            processes.lines().any(|line| line == pid)
        })?;
        CgroupPath::parse(found.strip_prefix(&self.point).ok()?.as_os_str().as_bytes())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_from_the_namespace_becomes_one_from_the_mount() {
        let mount = tempfile::tempdir().unwrap();
        for (path, pid) in [("pod/other/inner", 1), ("pod/ours/inner", std::process::id())] {
            fs::create_dir_all(mount.path().join(path)).unwrap();
            fs::write(mount.path().join(path).join("cgroup.procs"), format!("{pid}\n")).unwrap();
        }
        let locate = |root: &str, path: &str| {
            let outside = OutsideMount::new(mount.path(), root.as_bytes(), Some(b"/inner"));
            outside.unwrap().locate(path.as_bytes()).map(|path| path.to_string())
        };
        for (root, path, expected) in [
            ("/../..", "/", Some("/pod/ours")),
            ("/../..", "/a/b", Some("/pod/ours/a/b")),
            ("/../..", "/../other", Some("/pod/other")),
            ("/../..", "/../..", Some("/")),
            ("/../..", "/../../..", None),
            ("/../../beside", "/../../beside/a", Some("/a")),
            ("/../../beside", "/../../elsewhere", None),
        ] {
            assert_eq!(locate(root, path).as_deref(), expected, "{path} in {root}");
        }
        assert_eq!(OutsideMount::new(mount.path(), b"/..dots", None), None);
    }
}
