//! Reading the cgroup tree from its mount, while it changes, at any depth, with one descriptor.

use std::{
    ffi::CString,
    mem::MaybeUninit,
    os::fd::{AsFd, OwnedFd},
};

use rustc_hash::FxHashMap;
use rustix::{
    fs::{AtFlags, CWD, FileType, Mode, OFlags, RawDir, fstat, openat, statat},
    io::Errno,
};

use super::{CgroupId, CgroupPath, Hierarchy, child_path};
use crate::{
    error::{During as _, Result},
    text::{escape, nearest},
};

/// A cgroup that the walk found.
#[derive(Clone, Copy, Debug)]
pub struct Entry<'a> {
    pub id: CgroupId,
    pub parent: CgroupId,
    pub name: &'a [u8],
}

/// What lies at a path.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Found {
    Cgroup,
    ControlFile,
    Nothing,
}

/// An open mount.
pub struct OpenMount {
    directory: OwnedFd,
    path: CgroupPath,
    pub id: CgroupId,
}

impl Hierarchy {
    pub fn open(&self) -> Result<OpenMount> {
        let action = format_args!("open {self}");
        let directory = open(CWD, &self.mount_point, OFlags::RDONLY).during(action)?;
        let id = CgroupId(fstat(&directory).during(action)?.st_ino);
        Ok(OpenMount { directory, path: self.mount_root.clone(), id })
    }
}

impl OpenMount {
    /// Visits every cgroup below the top, parents first. Returns how many it was not allowed to
    /// look into.
    pub fn walk(&self, mut visit: impl FnMut(Entry<'_>)) -> Result<usize> {
        const ACTION: &str = "read the cgroup tree";
        let mut closed = 0;
        let mut here = open(&self.directory, ".", OFlags::RDONLY).during(ACTION)?;
        let mut to_enter = vec![branches(&here, self.id, &mut visit).during(ACTION)?];
        while let Some(level) = to_enter.last_mut() {
            let Some((name, id)) = level.pop() else {
                to_enter.pop();
                if !to_enter.is_empty() {
                    here = open(&here, "..", OFlags::PATH).during(ACTION)?;
                }
                continue;
            };
            match open(&here, &name, OFlags::RDONLY) {
                // Under the same name there may be a new cgroup by now, with children of its own.
                Ok(child) if fstat(&child).during(ACTION)?.st_ino != id.0 => {}
                Ok(child) => {
                    to_enter.push(branches(&child, id, &mut visit).during(ACTION)?);
                    here = child;
                }
                Err(Errno::NOENT | Errno::NODEV) => {}
                Err(Errno::ACCESS) => closed += 1,
                Err(errno) => return Err(errno).during(ACTION),
            }
        }
        Ok(closed)
    }

    pub fn find(&self, path: &CgroupPath) -> Found {
        let Some(below) = path.below(&self.path) else { return Found::Nothing };
        let relative = [b".", below.as_bytes()].concat();
        let status = match statat(&self.directory, &relative[..], AtFlags::empty()) {
            Err(Errno::NAMETOOLONG) => self.descend(&below).and_then(fstat),
            status => status,
        };
        match status.map(|status| FileType::from_raw_mode(status.st_mode)) {
            Ok(FileType::Directory) => Found::Cgroup,
            Ok(_) => Found::ControlFile,
            Err(_) => Found::Nothing,
        }
    }

    /// Every cgroup's path as the output spells it, but for those that no system call could take.
    pub fn paths(&self) -> Result<FxHashMap<CgroupId, String>> {
        let mut paths = FxHashMap::from_iter([(self.id, escape(self.path.as_bytes()))]);
        self.walk(|entry| {
            if let Some(parent) = paths.get(&entry.parent).filter(|parent| parent.len() < 4096) {
                paths.insert(entry.id, child_path(parent, entry.name));
            }
        })?;
        Ok(paths)
    }

    /// The cgroup that `path` is most likely a slip for.
    pub fn nearest(&self, path: &CgroupPath) -> Option<String> {
        let paths = self.paths().ok()?;
        let wanted = path.to_string();
        let ending_so = paths
            .values()
            .filter(|known| known.ends_with(&wanted))
            .min_by_key(|known| (known.len(), *known));
        ending_so.or_else(|| nearest(&wanted, paths.values())).cloned()
    }

    /// Opens a path one name at a time, so that its length does not matter.
    fn descend(&self, below: &CgroupPath) -> rustix::io::Result<OwnedFd> {
        let flags = OFlags::PATH | OFlags::CLOEXEC;
        below.names().try_fold(open(&self.directory, ".", flags)?, |directory, name| {
            openat(directory, name, flags, Mode::empty())
        })
    }
}

fn open(
    from: impl AsFd,
    name: impl rustix::path::Arg,
    access: OFlags,
) -> rustix::io::Result<OwnedFd> {
    openat(from, name, access | OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())
}

/// Visits a directory's cgroups, and returns those that have children.
fn branches(
    directory: &OwnedFd,
    parent: CgroupId,
    visit: &mut impl FnMut(Entry<'_>),
) -> rustix::io::Result<Vec<(CString, CgroupId)>> {
    let mut buffer = [MaybeUninit::uninit(); 32 << 10];
    let mut entries = RawDir::new(directory, &mut buffer);
    let mut branches = Vec::new();
    while let Some(entry) = entries.next() {
        let entry = match entry {
            Err(Errno::NOENT | Errno::NODEV) => break,
            entry => entry?,
        };
        let (name, id) = (entry.file_name(), CgroupId(entry.ino()));
        if entry.file_type() != FileType::Directory || name == c"." || name == c".." {
            continue;
        }
        visit(Entry { id, parent, name: name.to_bytes() });
        // A directory has two links and one for each child, which spares listing a leaf's many
        // files.
        if !statat(directory, name, AtFlags::SYMLINK_NOFOLLOW)
            .is_ok_and(|status| status.st_nlink == 2)
        {
            branches.push((name.to_owned(), id));
        }
    }
    Ok(branches)
}
