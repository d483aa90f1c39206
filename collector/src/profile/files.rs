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

const LOOK_ONLY: OFlags = OFlags::PATH.union(OFlags::CLOEXEC);

/// The limit on descriptors is the whole process's, and so is this count.
static REFUSED: AtomicU64 = AtomicU64::new(0);

/// How many files were not opened for lack of a descriptor.
pub fn refused() -> u64 {
    REFUSED.load(Relaxed)
}

fn opened(result: rustix::io::Result<OwnedFd>) -> Option<OwnedFd> {
    if let Err(Errno::MFILE | Errno::NFILE) = result {
        REFUSED.fetch_add(1, Relaxed);
    }
    result.ok()
}

/// The directory of a process or a thread in `/proc`, unless that is another PID namespace's, where
/// the number means someone else.
pub fn proc_directory(pid: u32) -> Option<String> {
    static IS_OURS: LazyLock<bool> = LazyLock::new(proc_is_ours);
    (*IS_OURS && pid != 0).then(|| format!("/proc/{pid}"))
}

fn look_at(pid: u32, entry: &str) -> Option<OwnedFd> {
    opened(open(format!("{}/{entry}", proc_directory(pid)?), LOOK_ONLY, Mode::empty()))
}

/// Only a plain file is opened: opening a device or a pipe could block, or do something.
fn for_reading(found: &OwnedFd) -> Option<File> {
    FileType::from_raw_mode(fstat(found).ok()?.st_mode).is_file().then_some(())?;
    let again = format!("/proc/self/fd/{}", found.as_raw_fd());
    opened(open(again, OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty())).map(File::from)
}

/// A process's root directory, which no link leads out of.
#[derive(Clone, Debug)]
pub struct Root(Arc<OwnedFd>);

impl Root {
    fn of(pid: u32) -> Option<Self> {
        look_at(pid, "root").map(|directory| Self(directory.into()))
    }

    pub fn ours() -> Option<Self> {
        opened(open("/", LOOK_ONLY, Mode::empty())).map(|directory| Self(directory.into()))
    }

    pub fn open(&self, path: &Path) -> Option<File> {
        let within = ResolveFlags::IN_ROOT | ResolveFlags::NO_MAGICLINKS;
        for_reading(&opened(openat2(&self.0, path, LOOK_ONLY, Mode::empty(), within))?)
    }
}

pub fn path_of(name: &[u8]) -> &Path {
    OsStr::from_bytes(name.strip_suffix(b" (deleted)").unwrap_or(name)).as_ref()
}

/// What is taken of a process at its first sample, so that its files can be found after its end.
#[derive(Debug, Default)]
pub struct Hold {
    process: u32,
    /// Its own, or if it was gone by then its parent's.
    pub root: Option<Root>,
    program: Option<OwnedFd>,
    /// The number by which it knows itself.
    pub own_number: u32,
    /// Its own, or if it was gone by then its parent's.
    pub user: Option<u32>,
}

impl Hold {
    pub fn of(process: u32, thread: u32, parent: u32) -> Self {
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
            root: [process, thread, parent].into_iter().find_map(Root::of),
            program: look_at(process, "exe").or_else(|| look_at(thread, "exe")),
            own_number: last_of(&status, "NSpid:").unwrap_or(process),
            user: last_of(&status, "Uid:").or_else(|| last_of(&status_of(parent), "Uid:")),
        }
    }

    /// The file that was mapped at the time `at`, and no other that has taken its name since.
    pub fn open(&self, mapped: &Mapped, at: u64) -> Option<File> {
        // Devices are not compared: overlayfs and btrfs tell `stat` another than they tell `maps`.
        let is_it = |file: &File| file.metadata().is_ok_and(|facts| facts.ino() == mapped.inode);
        let mapped_at = SystemTime::now() - Duration::from_nanos(monotonic_ns().saturating_sub(at));
        let is_older = |file: &File| {
            let since_1970 = mapped_at.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
            let limit = (since_1970.as_secs() as i64, i64::from(since_1970.subsec_nanos()));
            file.metadata().is_ok_and(|facts| {
                (facts.mtime(), facts.mtime_nsec()).min((facts.ctime(), facts.ctime_nsec()))
                    <= limit
            })
        };
        let read = |found: &OwnedFd| for_reading(found).filter(is_it);
        let by_name = |root: Root| root.open(path_of(&mapped.name)).filter(is_it).filter(is_older);
        let itself = format!("map_files/{:x}-{:x}", mapped.start, mapped.end);
        (look_at(self.process, &itself).as_ref().and_then(read))
            .or_else(|| read(self.program.as_ref()?))
            .or_else(|| by_name(self.root.clone()?))
            .or_else(|| by_name(Root::ours()?))
    }
}
