//! A file that takes another's place in one step, so that at every moment one of the two is whole.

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

/// Where the file system allows, it has no name until it is whole, so that a kill leaves nothing.
pub struct AtomicFile<'a> {
    pub file: File,
    place: &'a Place,
    name: String,
    is_named: bool,
    /// Nobody could tell it from the old file, but by its content.
    can_stand_in: bool,
}

impl<'a> AtomicFile<'a> {
    pub fn new(place: &'a Place, old: &File) -> io::Result<Self> {
        let facts = old.metadata()?;
        let name = format!(".collector-{}.new", facts.ino());
        let _ = unlinkat(&place.directory, &name, AtFlags::empty());
        let open = |name: &str, flags| {
            let flags = flags | OFlags::RDWR | OFlags::CLOEXEC;
            openat(&place.directory, name, flags, Mode::RUSR | Mode::WUSR)
        };
        let unnamed = open(".", OFlags::TMPFILE).ok().filter(|_| Path::new(DESCRIPTORS).exists());
        let is_named = unnamed.is_none();
        let file =
            File::from(unnamed.map_or_else(|| open(&name, OFlags::CREATE | OFlags::EXCL), Ok)?);
        let can_stand_in = facts.nlink() == 1
            && copy_attributes(old, &file).is_ok()
            && file.set_permissions(facts.permissions()).is_ok()
            && fchown(&file, Some(facts.uid()), Some(facts.gid())).is_ok();
        Ok(Self { file, place, name, is_named, can_stand_in })
    }

    /// A file that is a mount, as in a container, or that has other names or an owner whom we cannot
    /// give it, is written over instead.
    pub fn publish(&self) -> io::Result<()> {
        self.file.sync_all()?;
        if !self.can_stand_in || self.rename().is_err() {
            return self.write_over();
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

    fn write_over(&self) -> io::Result<()> {
        let (mut from, mut to) = (&self.file, self.place.open(OFlags::WRONLY | OFlags::CREATE)?);
        let length = from.metadata()?.len();
        // While the old content is still whole.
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

/// The extended ones, among which is the access control list.
fn copy_attributes(from: &File, to: &File) -> rustix::io::Result<()> {
    // The kernel's limit, for the list and for a value.
    let [mut names, mut value] = [(); 2].map(|()| vec![0; 64 << 10]);
    let length = match flistxattr(from, &mut names[..]) {
        Err(Errno::OPNOTSUPP) => return Ok(()),
        length => length?,
    };
    // One that the directory has handed down.
    let _ = fremovexattr(to, "system.posix_acl_access");
    names[..length].split(|&byte| byte == 0).filter(|name| !name.is_empty()).try_for_each(|name| {
        let length = fgetxattr(from, name, &mut value[..])?;
        fsetxattr(to, name, &value[..length], XattrFlags::empty())
    })
}

impl Drop for AtomicFile<'_> {
    fn drop(&mut self) {
        let _ = unlinkat(&self.place.directory, &self.name, AtFlags::empty());
    }
}
