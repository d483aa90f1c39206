//! Cgroups for one test.

use std::{
    ffi::{OsStr, OsString},
    fs,
    ops::Deref,
    os::{fd::AsRawFd as _, unix::ffi::OsStrExt as _},
    path::{Path, PathBuf},
    process,
    sync::atomic::{AtomicU32, Ordering},
};

use rustix::process::{Pid, Signal, kill_process};

use crate::wait_until;

/// The mount point of cgroup v2, or of the v1 hierarchy that has `controller`.
pub fn mount(controller: Option<&str>) -> Option<PathBuf> {
    fs::read_to_string("/proc/self/mounts").unwrap().lines().find_map(|line| {
        let [_, point, kind, options, ..] = line.split(' ').collect::<Vec<_>>()[..] else {
            return None;
        };
        let is_wanted = controller.map_or(kind == "cgroup2", |name| {
            kind == "cgroup" && options.split(',').any(|option| option == name)
        });
        is_wanted.then(|| point.into())
    })
}

/// The hierarchy that `collector` counts unless it is told otherwise.
pub fn usual_mount() -> Option<PathBuf> {
    mount(None).or_else(|| mount(Some("perf_event")))
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Cgroup {
    pub directory: PathBuf,
    /// From the hierarchy's root; only as the output spells it if the name needs no escape.
    pub path: String,
}

impl Cgroup {
    /// A descendant, which need not exist.
    pub fn at(&self, name: impl AsRef<OsStr>) -> Self {
        Self {
            directory: self.directory.join(name.as_ref()),
            path: format!("{}/{}", self.path, name.as_ref().display()),
        }
    }

    /// Makes a descendant, and those on the way to it.
    pub fn make(&self, name: impl AsRef<OsStr>) -> Self {
        let child = self.at(name);
        fs::create_dir_all(&child.directory).unwrap();
        child
    }

    /// `count` children, named by number.
    pub fn make_many(&self, count: usize) -> Vec<Self> {
        (0..count).map(|number| self.make(number.to_string())).collect()
    }

    pub fn write(&self, file: &str, value: impl ToString) {
        fs::write(self.directory.join(file), value.to_string())
            .unwrap_or_else(|error| panic!("{}/{file}: {error}", self.path));
    }

    /// A number in one of its files of `key value` lines.
    pub fn read(&self, file: &str, key: &str) -> u64 {
        let text = fs::read_to_string(self.directory.join(file)).unwrap();
        text.lines().find_map(|line| line.strip_prefix(key)?.trim().parse().ok()).unwrap()
    }

    /// The nanoseconds in which, by the kernel's PSI, some task was stalled on `io` or `memory`.
    pub fn pressure(&self, resource: &str) -> u64 {
        let text = fs::read_to_string(self.directory.join(format!("{resource}.pressure"))).unwrap();
        1000 * text.lines().next().unwrap().rsplit_once('=').unwrap().1.parse::<u64>().unwrap()
    }

    /// Removes it, as soon as the kernel has seen its last task out.
    pub fn remove(&self) {
        wait_until("the cgroup is empty", || fs::remove_dir(&self.directory).is_ok());
    }
}

/// A cgroup that is removed in the end, with its descendants and their processes.
pub struct Sandbox {
    top: Cgroup,
    /// The root of its hierarchy.
    pub outside: Cgroup,
}

impl Sandbox {
    #[expect(clippy::new_without_default, reason = "it makes a cgroup")]
    pub fn new() -> Self {
        Self::under(&usual_mount().unwrap())
    }

    /// Where perf, and `collector stat`, look for cgroups.
    pub fn for_perf() -> Self {
        Self::under(&mount(Some("perf_event")).or_else(|| mount(None)).unwrap())
    }

    pub fn under(mount: &Path) -> Self {
        static COUNT: AtomicU32 = AtomicU32::new(0);
        let outside = Cgroup { directory: mount.into(), path: String::new() };
        // Short, because perf takes thousands of these paths in one argument.
        let top =
            outside.make(format!("ct{}-{}", process::id(), COUNT.fetch_add(1, Ordering::Relaxed)));
        Self { top, outside }
    }
}

impl Deref for Sandbox {
    type Target = Cgroup;

    fn deref(&self) -> &Cgroup {
        &self.top
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        remove_tree(&self.top.directory);
    }
}

/// A short path to an open directory, so that depth does not matter.
pub fn short_path(directory: &fs::File) -> PathBuf {
    format!("/proc/{}/fd/{}", process::id(), directory.as_raw_fd()).into()
}

fn remove_tree(directory: &Path) {
    if fs::remove_dir(directory).is_ok() {
        return;
    }
    let Ok(open) = fs::File::open(directory) else { return };
    let here = short_path(&open);
    let entries =
        fs::read_dir(&here).unwrap().flatten().filter(|entry| entry.file_type().unwrap().is_dir());
    let children: Vec<OsString> = entries.map(|entry| entry.file_name()).collect();
    for child in children {
        // A name of the greatest length leaves no room for a path before it.
        if child.as_bytes().len() > 1000 {
            rustix::fs::unlinkat(&open, &child, rustix::fs::AtFlags::REMOVEDIR).unwrap();
        } else {
            remove_tree(&here.join(child));
        }
    }
    wait_until("the cgroup is empty", || {
        for pid in fs::read_to_string(here.join("cgroup.procs")).unwrap_or_default().lines() {
            let _ = Pid::from_raw(pid.parse().unwrap()).map(|pid| kill_process(pid, Signal::KILL));
        }
        fs::remove_dir(directory).is_ok()
    });
}
