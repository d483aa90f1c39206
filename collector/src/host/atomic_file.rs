//! Replaces a file in one step, so that a reader sees either all of the old one or all of the new.

use std::{
    fs::File,
    io::{self, Seek as _},
    os::{
        fd::AsRawFd as _,
        unix::fs::{MetadataExt as _, fchown},
    },
    path::Path,
};

use rustix::{
    fs::{
        AtFlags, CWD, FallocateFlags, Mode, OFlags, XattrFlags, fallocate, fgetxattr, flistxattr,
        fremovexattr, fsetxattr, fsync, linkat, openat, renameat, unlinkat,
    },
    io::Errno,
};

use super::place::Place;

const DESCRIPTORS: &str = "/proc/self/fd";

/// Where the file system allows, it has no name until it is complete, so that a killed process
/// leaves no temporary file.
pub struct AtomicFile<'a> {
    pub file: File,
    place: &'a Place,
    name: String,
    is_named: bool,
    /// It has the old file's owner, permissions and attributes, and that file has no other hard
    /// link.
    can_rename: bool,
}

impl<'a> AtomicFile<'a> {
    pub fn new(place: &'a Place, old: &File) -> io::Result<Self> {
        let metadata = old.metadata()?;
        let name = format!(".collector-{}.new", metadata.ino());
        let _ = unlinkat(&place.directory, &name, AtFlags::empty());
        let open = |name: &str, flags| {
            let flags = flags | OFlags::RDWR | OFlags::CLOEXEC;
            openat(&place.directory, name, flags, Mode::RUSR | Mode::WUSR)
        };
        let unnamed = open(".", OFlags::TMPFILE).ok().filter(|_| Path::new(DESCRIPTORS).exists());
        let is_named = unnamed.is_none();
        let file =
            File::from(unnamed.map_or_else(|| open(&name, OFlags::CREATE | OFlags::EXCL), Ok)?);
        let can_rename = metadata.nlink() == 1
            && copy_attributes(old, &file).is_ok()
            && file.set_permissions(metadata.permissions()).is_ok()
            && fchown(&file, Some(metadata.uid()), Some(metadata.gid())).is_ok();
        Ok(Self { file, place, name, is_named, can_rename })
    }

    /// Renames it over the old file. That file is overwritten in place instead if it is a mount
    /// point, as in a container, has other hard links, or has an owner that we cannot copy.
    pub fn publish(&self) -> io::Result<()> {
        self.file.sync_all()?;
        if !self.can_rename || self.rename().is_err() {
            return self.overwrite();
        }
        // A directory that we may not list cannot be synced.
        let listed =
            openat(&self.place.directory, ".", OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty());
        Ok(listed.map_or(Ok(()), fsync)?)
    }

    fn rename(&self) -> rustix::io::Result<()> {
        let directory = &self.place.directory;
        if !self.is_named {
            let path = format!("{DESCRIPTORS}/{}", self.file.as_raw_fd());
            linkat(CWD, path, directory, &self.name, AtFlags::SYMLINK_FOLLOW)?;
        }
        renameat(directory, &self.name, directory, &self.place.name)
    }

    fn overwrite(&self) -> io::Result<()> {
        let mut from = &self.file;
        let mut to = self.place.open(OFlags::WRONLY | OFlags::CREATE)?;
        let length = from.metadata()?.len();
        // Reserve the space first, so that a full disk leaves the old content intact.
        if let Err(error @ (Errno::NOSPC | Errno::DQUOT)) =
            fallocate(&to, FallocateFlags::KEEP_SIZE, 0, length)
        {
            return Err(error.into());
        }
        from.rewind()?;
        io::copy(&mut from, &mut to)?;
        to.set_len(length).and_then(|()| to.sync_all())
    }
}

/// Copies the extended attributes, which include the access control list.
fn copy_attributes(from: &File, to: &File) -> rustix::io::Result<()> {
    /// The kernel's limit, both for the list of names and for one value.
    const MAX_BYTES: usize = 64 << 10;
    let mut names = vec![0; MAX_BYTES];
    let mut value = vec![0; MAX_BYTES];
    let length = match flistxattr(from, &mut names[..]) {
        Err(Errno::OPNOTSUPP) => return Ok(()),
        length => length?,
    };
    // The new file may have inherited an ACL from its directory.
    let _ = fremovexattr(to, "system.posix_acl_access");
    for name in names[..length].split(|&byte| byte == 0).filter(|name| !name.is_empty()) {
        let length = fgetxattr(from, name, &mut value[..])?;
        fsetxattr(to, name, &value[..length], XattrFlags::empty())?;
    }
    Ok(())
}

impl Drop for AtomicFile<'_> {
    fn drop(&mut self) {
        let _ = unlinkat(&self.place.directory, &self.name, AtFlags::empty());
    }
}
