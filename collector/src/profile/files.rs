//! Opening the files of other processes, which may be in containers, deleted, or hostile.

use std::{
    ffi::OsStr,
    fs::{self, File},
    os::{
        fd::{AsRawFd as _, OwnedFd},
        unix::{ffi::OsStrExt as _, fs::MetadataExt as _},
    },
    path::Path,
    sync::{
        Arc, LazyLock,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::{Duration, SystemTime},
};

use rustix::{
    fs::{FileType, Mode, OFlags, ResolveFlags, fstat, open, openat2},
    io::Errno,
};

use crate::{
    host::{monotonic_ns, processes::proc_is_ours},
    kernel::sampler::Mapped,
};

const PATH_ONLY: OFlags = OFlags::PATH.union(OFlags::CLOEXEC);

/// The limit on file descriptors applies to the whole process, so this count is global.
static FAILED_OPENS: AtomicU64 = AtomicU64::new(0);

/// How many times a file could not be opened because no file descriptor was free.
pub fn failed_opens() -> u64 {
    FAILED_OPENS.load(Relaxed)
}

/// Counts the failures that a lack of file descriptors causes.
fn checked(result: rustix::io::Result<OwnedFd>) -> Option<OwnedFd> {
    if let Err(Errno::MFILE | Errno::NFILE) = result {
        FAILED_OPENS.fetch_add(1, Relaxed);
    }
    result.ok()
}

/// The directory of a process or a thread in `/proc`. `None` if `/proc` belongs to another PID
/// namespace, in which the same id is a different process.
pub fn proc_directory(pid: u32) -> Option<String> {
    static IS_OURS: LazyLock<bool> = LazyLock::new(proc_is_ours);
    (*IS_OURS && pid != 0).then(|| format!("/proc/{pid}"))
}

fn open_in_proc(pid: u32, entry: &str) -> Option<OwnedFd> {
    checked(open(format!("{}/{entry}", proc_directory(pid)?), PATH_ONLY, Mode::empty()))
}

/// Only a regular file is opened: opening a device or a pipe could block, or have side effects.
fn reopen_for_reading(found: &OwnedFd) -> Option<File> {
    if !FileType::from_raw_mode(fstat(found).ok()?.st_mode).is_file() {
        return None;
    }
    let again = format!("/proc/self/fd/{}", found.as_raw_fd());
    checked(open(again, OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty())).map(File::from)
}

/// A process's root directory. Paths are resolved inside it, so no symbolic link can escape.
#[derive(Clone, Debug)]
pub struct RootDirectory(Arc<OwnedFd>);

impl RootDirectory {
    fn of(pid: u32) -> Option<Self> {
        open_in_proc(pid, "root").map(|directory| Self(directory.into()))
    }

    pub fn ours() -> Option<Self> {
        checked(open("/", PATH_ONLY, Mode::empty())).map(|directory| Self(directory.into()))
    }

    pub fn open(&self, path: &Path) -> Option<File> {
        let within = ResolveFlags::IN_ROOT | ResolveFlags::NO_MAGICLINKS;
        reopen_for_reading(&checked(openat2(&self.0, path, PATH_ONLY, Mode::empty(), within))?)
    }
}

pub fn path_of(name: &[u8]) -> &Path {
    OsStr::from_bytes(name.strip_suffix(b" (deleted)").unwrap_or(name)).as_ref()
}

#[derive(Clone, Copy)]
pub struct TaskIds {
    pub process: u32,
    pub thread: u32,
    pub parent: u32,
}

/// Opened at a process's first sample, so that its files can still be found after it has exited.
#[derive(Debug, Default)]
pub struct ProcessHandles {
    process: u32,
    /// The parent's, if the process had already exited.
    pub root: Option<RootDirectory>,
    program: Option<OwnedFd>,
    /// Its pid in its own PID namespace.
    pub namespace_pid: u32,
    /// The parent's, if the process had already exited.
    pub user: Option<u32>,
}

impl ProcessHandles {
    pub fn of(TaskIds { process, thread, parent }: TaskIds) -> Self {
        let status_of = |pid| {
            let bytes = proc_directory(pid).and_then(|at| fs::read(format!("{at}/status")).ok());
            String::from_utf8_lossy(&bytes.unwrap_or_default()).into_owned()
        };
        let status = status_of(process);
        let last_of = |status: &str, key| {
            let line = status.lines().find_map(|line| line.strip_prefix(key))?;
            line.split_whitespace().next_back()?.parse().ok()
        };
        Self {
            process,
            root: [process, thread, parent].into_iter().find_map(RootDirectory::of),
            program: open_in_proc(process, "exe").or_else(|| open_in_proc(thread, "exe")),
            namespace_pid: last_of(&status, "NSpid:").unwrap_or(process),
            user: last_of(&status, "Uid:").or_else(|| last_of(&status_of(parent), "Uid:")),
        }
    }

    /// Opens the file that was mapped at the time `at`, never one that has since taken its name.
    pub fn open(&self, mapped: &Mapped, at: u64) -> Option<File> {
        // Devices are not compared: on overlayfs and btrfs, `stat` and `maps` disagree about them.
        let has_same_inode =
            |file: &File| file.metadata().is_ok_and(|metadata| metadata.ino() == mapped.inode);
        let mapped_at = SystemTime::now() - Duration::from_nanos(monotonic_ns().saturating_sub(at));
        let predates_mapping = |file: &File| {
            let since_1970 = mapped_at.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
            let limit = (since_1970.as_secs() as i64, i64::from(since_1970.subsec_nanos()));
            file.metadata().is_ok_and(|metadata| {
                (metadata.mtime(), metadata.mtime_nsec())
                    .min((metadata.ctime(), metadata.ctime_nsec()))
                    <= limit
            })
        };
        let read = |found: &OwnedFd| reopen_for_reading(found).filter(has_same_inode);
        let by_name = |root: RootDirectory| {
            root.open(path_of(&mapped.name)).filter(has_same_inode).filter(predates_mapping)
        };
        let map_file = format!("map_files/{:x}-{:x}", mapped.start, mapped.end);
        (open_in_proc(self.process, &map_file).as_ref().and_then(read))
            .or_else(|| read(self.program.as_ref()?))
            .or_else(|| by_name(self.root.clone()?))
            .or_else(|| by_name(RootDirectory::ours()?))
    }
}
