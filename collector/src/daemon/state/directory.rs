//! The directory of `--state`, its file, and the pins that belong to it.

use std::{
    fs::{self, File},
    io::{self, Read as _, Write as _},
    path::{Path, PathBuf},
    sync::Arc,
};

use rustix::fs::OFlags;
use tracing::info;

use super::{
    format::{self, Saved},
    version_1,
};
use crate::{
    error::{During as _, Failure, Result},
    host::place::Place,
    kernel::bpf::Pins,
    text::escape_os,
};

const FILE: &str = "totals";
const NEW_FILE: &str = "totals.new";
/// It is empty. Daemons of version 1 wrote their journal to it, and lock it too.
const LOCK_FILE: &str = "changes";

pub struct StateDirectory {
    pub path: PathBuf,
    pub pins: Arc<Pins>,
    /// Open since it was last replaced.
    file: Option<File>,
    _lock: File,
}

/// It also works for a directory that has been removed, so that its pins can still be found.
fn canonical_path(directory: &Path) -> io::Result<PathBuf> {
    let absolute = std::path::absolute(directory)?;
    let from = |start: &Path| {
        let rest = absolute.strip_prefix(start).ok()?;
        Some(start.canonicalize().ok()?.join(rest).components().collect())
    };
    absolute.ancestors().find_map(from).ok_or(io::ErrorKind::NotFound.into())
}

fn open(path: &Path, flags: OFlags) -> io::Result<File> {
    Place::find(path)?.open_with_mode(flags | OFlags::NONBLOCK, 0o600)
}

fn remove(path: &Path) -> io::Result<()> {
    match fs::remove_file(path) {
        Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error),
        _ => Ok(()),
    }
}

pub fn has_saved_state(directory: &Path) -> bool {
    directory.join(FILE).exists()
}

/// The error is the reason why the file is of no use.
pub fn decode(bytes: &[u8]) -> Result<Saved, &'static str> {
    if let Some(frames) = bytes.strip_prefix(format::MAGIC) {
        format::decode(frames)
    } else if let Some(rest) = bytes.strip_prefix(version_1::MAGIC) {
        version_1::decode(rest)
    } else {
        Err("its file is from a newer version, or is damaged")
    }
}

impl StateDirectory {
    pub fn open(directory: &Path, bpffs: Option<&Path>) -> Result<Self> {
        let name = escape_os(directory);
        let in_use = || {
            Failure::new(format!("another daemon is using {name}"))
                .with_hint("stop it, or give each its own --state")
        };
        let prepare = || -> io::Result<_> {
            Place::make_directory(directory, 0o700)?;
            let lock = open(&directory.join(LOCK_FILE), OFlags::RDWR | OFlags::CREATE)?;
            Ok((canonical_path(directory)?, lock))
        };
        let (path, lock) = prepare().map_err(|error| {
            Failure::system(format_args!("keep the state in {name}"), error)
                .with_hint("give --state an ordinary, writable directory")
        })?;
        lock.try_lock().map_err(|_| in_use())?;
        let bpffs = match Pins::find_bpffs(bpffs)? {
            Some(bpffs) => bpffs,
            None => {
                Pins::mount_bpffs().inspect(|at| info!(path = escape_os(at), "mounted bpffs"))?
            }
        };
        let pins = Pins::lock(Pins::directory_for(&bpffs, &path))?.ok_or_else(in_use)?;
        Ok(Self { path, pins: pins.into(), file: None, _lock: lock })
    }

    pub fn file_name(&self) -> String {
        escape_os(self.path.join(FILE))
    }

    /// `None` if nothing has been saved.
    pub fn read(&self) -> Result<Option<Vec<u8>>> {
        let mut bytes = Vec::new();
        match open(&self.path.join(FILE), OFlags::RDONLY)
            .and_then(|mut file| file.read_to_end(&mut bytes))
        {
            Ok(_) => Ok(Some(bytes)),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            Err(error) => Err(Failure::system(format_args!("read {}", self.file_name()), error)
                .with_hint("remove it")),
        }
    }

    /// Replaces the file in one step, unless the file itself is what has filled the disk.
    pub fn replace(&mut self, bytes: &[u8]) -> io::Result<()> {
        let path = self.path.join(FILE);
        match self.write_and_rename(bytes) {
            Err(error)
                if matches!(
                    error.kind(),
                    io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded
                ) && path.metadata().is_ok_and(|old| old.len() >= 2 * bytes.len() as u64) =>
            {
                self.file = None;
                remove(&path)?;
                self.write_and_rename(bytes)
            }
            outcome => outcome,
        }
    }

    fn write_and_rename(&mut self, bytes: &[u8]) -> io::Result<()> {
        let new_path = self.path.join(NEW_FILE);
        let write = || {
            remove(&new_path)?;
            let mut file = open(&new_path, OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL)?;
            file.write_all(bytes)?;
            fs::rename(&new_path, self.path.join(FILE)).map(|()| file)
        };
        self.file = Some(write().inspect_err(|_| _ = remove(&new_path))?);
        Ok(())
    }

    /// Appends to the file that was last replaced.
    pub fn append(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.file.as_ref().ok_or(io::ErrorKind::NotFound)?.write_all(bytes)
    }
}

/// `--release`. Returns how many daemons had pins.
pub fn release(state: Option<&Path>, bpffs: Option<&Path>) -> Result<usize> {
    let bpffs = Pins::find_bpffs(bpffs)?;
    if let Some(Err(error)) = bpffs.as_ref().map(fs::read_dir) {
        return Err(Failure::system("look for pins", error).with_hint("run it with sudo"));
    }
    if let Some(state) = state
        && let Err(error) = Place::find(state)
        && error.kind() != io::ErrorKind::NotFound
    {
        return Err(Failure::system(format_args!("use {}", escape_os(state)), error)
            .with_hint("give --state the daemon's own directory"));
    }
    let state = state.map(canonical_path).transpose().during("find the directory of --state")?;
    let directories = match (&bpffs, &state) {
        (None, _) => Vec::new(),
        (Some(bpffs), None) => Pins::directories(bpffs),
        (Some(bpffs), Some(state)) => vec![Pins::directory_for(bpffs, state)],
    };
    let mut released = 0;
    for directory in
        directories.into_iter().filter(|directory| directory.try_exists().unwrap_or(true))
    {
        match (Pins::lock(directory)?, &state) {
            (None, Some(state)) => {
                return Err(Failure::new(format!("the daemon of {} still runs", escape_os(state)))
                    .with_hint("stop it first"));
            }
            (None, None) => continue,
            (Some(pins), _) => pins.remove()?,
        }
        released += 1;
        for path in
            state.iter().flat_map(|state| [FILE, NEW_FILE, LOCK_FILE].map(|name| state.join(name)))
        {
            remove(&path).during(format_args!("remove {}", escape_os(&path)))?;
        }
    }
    Ok(released)
}
