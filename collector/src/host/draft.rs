//! A file that takes another's place in one step, so that at every moment one of the two is whole.

use std::{
    fs::{File, Metadata},
    io,
    os::{
        fd::AsRawFd as _,
        unix::fs::{MetadataExt as _, fchown},
    },
    path::Path,
};

use rustix::fs::{AtFlags, CWD, Mode, OFlags, fsync, linkat, openat, renameat, unlinkat};

use super::place::Place;

/// Where the file system allows, it has no name until it is whole, so that a kill leaves nothing.
pub struct Draft<'a> {
    pub file: File,
    place: &'a Place,
    name: String,
    is_named: bool,
}

impl<'a> Draft<'a> {
    /// It has the permissions of `old`, and if we may give a file away, its owner.
    pub fn new(place: &'a Place, old: &Metadata) -> io::Result<Self> {
        let name = format!(".collector-{}.new", old.ino());
        let _ = unlinkat(&place.folder, &name, AtFlags::empty());
        let open = |name: &str, flags| {
            let flags = flags | OFlags::RDWR | OFlags::CLOEXEC;
            openat(&place.folder, name, flags, Mode::RUSR | Mode::WUSR)
        };
        let unnamed = open(".", OFlags::TMPFILE).ok().filter(|_| Path::new(DESCRIPTORS).exists());
        let is_named = unnamed.is_none();
        let file =
            File::from(unnamed.map_or_else(|| open(&name, OFlags::CREATE | OFlags::EXCL), Ok)?);
        let draft = Self { file, place, name, is_named };
        draft.file.set_permissions(old.permissions())?;
        let _ = fchown(&draft.file, Some(old.uid()), Some(old.gid()));
        Ok(draft)
    }

    pub fn publish(&self) -> io::Result<()> {
        let folder = &self.place.folder;
        self.file.sync_all()?;
        if !self.is_named {
            let path = format!("{DESCRIPTORS}/{}", self.file.as_raw_fd());
            linkat(CWD, path, folder, &self.name, AtFlags::SYMLINK_FOLLOW)?;
        }
        renameat(folder, &self.name, folder, &self.place.name)?;
        // A folder that we may not list cannot be synced.
        let listed = openat(folder, ".", OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty());
        Ok(listed.map_or(Ok(()), fsync)?)
    }
}

const DESCRIPTORS: &str = "/proc/self/fd";

impl Drop for Draft<'_> {
    fn drop(&mut self) {
        let _ = unlinkat(&self.place.folder, &self.name, AtFlags::empty());
    }
}
