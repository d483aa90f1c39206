//! Paths that root writes to.
//!
//! Another user could plant a symbolic link there, to make root write elsewhere. So a path is
//! resolved one component at a time, through descriptors, which leaves no gap between a check and
//! its use. A link is followed only if it belongs to root, to us, or to the user who ran sudo.

use std::{
    ffi::{OsStr, OsString},
    fs::File,
    io,
    os::{
        fd::OwnedFd,
        unix::ffi::{OsStrExt as _, OsStringExt as _},
    },
    path::Path,
};

use rustix::{
    fs::{
        AtFlags, CWD, FileType, Mode, OFlags, PROC_SUPER_MAGIC, fstat, fstatfs, mkdirat, openat,
        readlinkat, unlinkat,
    },
    io::Errno,
    process::geteuid,
};

use crate::{error::Failure, text::escape_os};

/// As many as the kernel follows.
const MAX_LINKS: u32 = 40;
const PATH_ONLY: OFlags = OFlags::PATH.union(OFlags::CLOEXEC);

/// A name in an open directory. The file need not exist.
pub struct Place {
    pub directory: OwnedFd,
    pub name: OsString,
    /// It is one of `/proc`'s magic links, such as the target of `/dev/stdout`, which only the
    /// kernel can follow.
    pub is_descriptor: bool,
}

fn is_trusted(user: u32) -> bool {
    let sudoer = std::env::var("SUDO_UID").ok().and_then(|uid| uid.parse().ok());
    // In a user namespace, the machine's root has another number.
    let root = rustix::fs::stat("/").map_or(0, |top| top.st_uid);
    [0, root, geteuid().as_raw(), sudoer.unwrap_or(0)].contains(&user)
}

/// The components of a path, last first. The root is `/`, which `openat` accepts like any name.
fn components(path: &[u8]) -> impl Iterator<Item = OsString> {
    let name = |name: &[u8]| OsString::from_vec(if name.is_empty() { b"." } else { name }.into());
    path.rsplit(|&byte| byte == b'/').map(name).chain(path.starts_with(b"/").then(|| "/".into()))
}

impl Place {
    /// Where `path` leads, past all links.
    pub fn find(path: &Path) -> io::Result<Self> {
        Self::walk(path, None)
    }

    /// Makes a directory, and those on the way to it.
    pub fn make_directory(path: &Path, mode: u32) -> io::Result<Self> {
        Self::walk(&path.join("."), Some(Mode::from_raw_mode(mode)))
    }

    fn walk(path: &Path, make: Option<Mode>) -> io::Result<Self> {
        let open_path = |directory: &OwnedFd, name: &OsStr, flags| {
            openat(directory, name, PATH_ONLY | flags, Mode::empty())
        };
        let start = if path.is_absolute() { "/" } else { "." };
        let mut directory = openat(CWD, start, PATH_ONLY, Mode::empty())?;
        let mut remaining = Vec::from_iter(components(path.as_os_str().as_bytes()));
        let mut links = 0;
        while let Some(name) = remaining.pop() {
            // Only an open with `O_DIRECTORY` triggers an automount.
            let found = open_path(&directory, &name, OFlags::NOFOLLOW | OFlags::DIRECTORY)
                .or_else(|_| open_path(&directory, &name, OFlags::NOFOLLOW));
            let found = match (found, make) {
                (Err(Errno::NOENT), _) if remaining.is_empty() => {
                    return Ok(Self { directory, name, is_descriptor: false });
                }
                (Err(Errno::NOENT), Some(mode)) => match mkdirat(&directory, &name, mode) {
                    Ok(()) | Err(Errno::EXIST) => open_path(&directory, &name, OFlags::NOFOLLOW)?,
                    Err(error) => return Err(error.into()),
                },
                (found, _) => found?,
            };
            let status = fstat(&found)?;
            let is_link = FileType::from_raw_mode(status.st_mode) == FileType::Symlink;
            links += u32::from(is_link);
            if links > MAX_LINKS {
                return Err(Errno::LOOP.into());
            }
            if is_link && !is_trusted(status.st_uid) {
                let what = format!(
                    "{} is a link that user {} has made, so following it is not safe",
                    escape_os(name),
                    status.st_uid
                );
                return Err(Failure::new(what)
                    .with_hint("give the path of its target instead")
                    .into());
            }
            if is_link && fstatfs(&directory)?.f_type != PROC_SUPER_MAGIC {
                remaining.extend(components(readlinkat(&found, "", [])?.as_bytes()));
            } else if remaining.is_empty() {
                return Ok(Self { directory, name, is_descriptor: is_link });
            } else {
                directory =
                    if is_link { open_path(&directory, &name, OFlags::empty())? } else { found };
            }
        }
        Err(Errno::NOENT.into())
    }

    pub fn open(&self, flags: OFlags) -> io::Result<File> {
        self.open_with_mode(flags, 0o666)
    }

    pub fn open_with_mode(&self, flags: OFlags, mode: u32) -> io::Result<File> {
        let follow = if self.is_descriptor { OFlags::empty() } else { OFlags::NOFOLLOW };
        let flags = flags | follow | OFlags::CLOEXEC;
        let file = openat(&self.directory, &self.name, flags, Mode::from_raw_mode(mode))?;
        // Without fs.protected_hardlinks, anyone may give a second name to any file.
        let status = fstat(&file)?;
        let directory = fstat(&self.directory)?;
        let is_shared = !is_trusted(directory.st_uid) || directory.st_mode & 0o022 != 0;
        if geteuid().is_root()
            && is_shared
            && status.st_nlink > 1
            && FileType::from_raw_mode(status.st_mode).is_file()
        {
            let what = "it is a hard link, in a directory where another user may have made it";
            return Err(Failure::new(what).with_hint("name a new file").into());
        }
        Ok(file.into())
    }

    pub fn remove(&self) -> io::Result<()> {
        Ok(unlinkat(&self.directory, &self.name, AtFlags::empty())?)
    }
}

#[cfg(test)]
mod tests {
    use std::{fs, io::Write as _, os::unix::fs::symlink};

    use super::*;

    #[test]
    fn a_path_leads_where_the_kernel_would_take_it() {
        let top = tempfile::tempdir().unwrap();
        let at = |path: &str| top.path().join(path);
        Place::make_directory(&at("a/b"), 0o700).unwrap();
        for (target, link) in [("a/b", "down"), ("../f", "a/b/up"), ("loop", "loop")] {
            symlink(target, at(link)).unwrap();
        }
        symlink(at("down/up"), at("whole")).unwrap();
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::APPEND;
        let open = |path| Place::find(&at(path))?.open(flags);
        for path in ["whole", "a//f", "down/../f", "down/up", "./a/./f"] {
            open(path).unwrap().write_all(b"x").unwrap();
        }
        assert_eq!(fs::read(at("a/f")).unwrap(), b"xxxxx");
        for path in ["loop", "none/f", "a/f/g", "a/f/", "a"] {
            let kernels = File::options().append(true).create(true).open(at(path)).unwrap_err();
            let ours = open(path).unwrap_err();
            assert!(ours.kind() == kernels.kind() || path.ends_with('/'), "{path}: {ours}");
        }
    }
}
