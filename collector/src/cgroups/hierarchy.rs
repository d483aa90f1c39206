//! The mounted cgroup hierarchies.

use std::{fmt, fs, path::PathBuf};

use super::{CgroupPath, membership::Membership, namespace::OutsideMount};
use crate::{
    error::{Failure, Result},
    host::mounts::{self, Mount},
    text::escape_os,
};

/// A hierarchy, as one mount shows it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Hierarchy {
    /// The first field of its line in `/proc/PID/cgroup`; 0 for cgroup v2.
    pub id: u32,
    /// On v1: its controllers, and `name=NAME` if it has a name.
    pub controllers: Vec<String>,
    pub mount_point: PathBuf,
    /// The cgroup that shows at the mount point.
    pub mount_root: CgroupPath,
    /// If the mount starts outside our cgroup namespace. Its root is then called `/`, and the paths
    /// in `/proc/PID/cgroup` do not start there.
    pub(super) outside: Option<OutsideMount>,
}

impl Hierarchy {
    /// Every cgroup mount, the most useful first: v2, then `perf_event`, then the others.
    pub fn all() -> Result<Vec<Self>> {
        let membership = fs::read("/proc/self/cgroup").unwrap_or_default();
        let membership = String::from_utf8_lossy(&membership);
        let mounts = mounts::all()?;
        let mounts = mounts
            .iter()
            .filter(|mount| mount.file_system.starts_with("cgroup") && mount.is_reachable());
        let mut all: Vec<_> = mounts.filter_map(|mount| Self::of(mount, &membership)).collect();
        all.sort_by_key(|one| {
            (
                !one.is_v2(),
                !one.has("perf_event"),
                one.mount_root.names().count(),
                one.is_above_namespace(),
            )
        });
        Ok(all)
    }

    fn of(mount: &Mount, membership: &str) -> Option<Self> {
        let (id, controllers) = match mount.file_system.as_str() {
            "cgroup2" => (0, Vec::new()),
            _ => membership.lines().find_map(|line| {
                let mut fields = line.split(':');
                let id = fields.next()?.parse().ok()?;
                let controllers: Vec<_> = fields.next()?.split(',').map(str::to_owned).collect();
                controllers
                    .iter()
                    .all(|one| mount.options.contains(one))
                    .then_some((id, controllers))
            })?,
        };
        let mut lines = membership.lines().filter_map(|line| Membership::parse(line.as_bytes()));
        let mut hierarchy = Self {
            id,
            controllers,
            mount_point: mount.point.clone(),
            mount_root: CgroupPath::parse(&mount.root).unwrap_or_default(),
            outside: None,
        };
        let own = lines.find(|&line| hierarchy.has_line(line)).map(|line| line.path);
        hierarchy.outside = OutsideMount::new(&mount.point, &mount.root, own);
        Some(hierarchy)
    }

    pub(super) fn has_line(&self, line: Membership<'_>) -> bool {
        line.is_in(self.id, &self.controllers)
    }

    pub fn is_above_namespace(&self) -> bool {
        self.outside.is_some()
    }

    /// A path as `/proc/PID/cgroup` gives it, if it can be told where that is in this mount.
    pub(super) fn locate(&self, path: &[u8]) -> Option<CgroupPath> {
        match &self.outside {
            Some(outside) => outside.locate(path),
            None => CgroupPath::parse(path),
        }
    }

    /// The one that a run counts when no value points to another.
    pub fn usual(all: &[Self]) -> Result<&Self> {
        all.first().filter(|first| first.is_v2() || first.has("perf_event")).ok_or_else(|| {
            Failure::unsupported("neither cgroup v2 nor v1's perf_event hierarchy is mounted").with_hint("run `mount -t cgroup2 none /sys/fs/cgroup`, or give the container the host's /sys/fs/cgroup")
        })
    }

    /// Where a process is in this hierarchy. `pid` is a name in `/proc`.
    pub fn cgroup_of(&self, pid: &str) -> Result<CgroupPath> {
        let membership = fs::read(format!("/proc/{pid}/cgroup")).map_err(|_| {
            Failure::cgroup(format!("there is no process {pid}"))
                .with_hint("`ps -e` lists the running ones")
        })?;
        let mut lines = membership.split(|&byte| byte == b'\n').filter_map(Membership::parse);
        let path = lines.find(|&line| self.has_line(line)).and_then(|line| self.locate(line.path));
        path.filter(|path| path.below(&self.mount_root).is_some()).ok_or_else(|| {
            Failure::cgroup(format!(
                "the cgroup of process {pid} cannot be found in {self} from this cgroup namespace"
            ))
            .with_hint("give the container a mount of the host's /sys/fs/cgroup")
        })
    }

    /// An ordinary directory that stands in for a cgroup v2 mount.
    #[cfg(test)]
    pub fn in_directory(directory: &std::path::Path) -> Self {
        Self {
            id: 0,
            controllers: Vec::new(),
            mount_point: directory.into(),
            mount_root: CgroupPath::default(),
            outside: None,
        }
    }

    pub fn is_v2(&self) -> bool {
        self.id == 0
    }

    pub fn has(&self, controller: &str) -> bool {
        self.controllers.iter().any(|own| own == controller)
    }

    /// On v1, the controller through which the BPF programs find a task's cgroup.
    pub fn controller(&self) -> Option<&str> {
        self.controllers.iter().map(String::as_str).find(|name| !name.starts_with("name="))
    }
}

impl fmt::Display for Hierarchy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let point = escape_os(&self.mount_point);
        if self.is_v2() {
            write!(f, "cgroup v2 at {point}")
        } else {
            write!(f, "cgroup v1 ({}) at {point}", self.controllers.join(","))
        }
    }
}
