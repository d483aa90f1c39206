//! `--state DIR`: the totals and the ledger's memory, saved after every drain.
//!
//! The file is `MAGIC`, then [`Saved`] in postcard's encoding, then a CRC-32 of that. It is not
//! synced: whatever loses the page cache loses the pins too.

use std::{
    borrow::Cow,
    fs::{self, File},
    io::{self, Read as _, Write as _},
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context as _, Result, anyhow, bail};
use rustix::fs::OFlags;
use serde::{Deserialize, Serialize};

use super::{lifetimes::Unwritten, log, totals::Totals};
use crate::{
    counter::{Checkpoint, Keeping},
    error::failure,
    host::place::Place,
    kernel::Pins,
    text::escape_os,
};

const MAGIC: &[u8] = b"collector state 1\n";
const FILE: &str = "totals";
const DRAFT: &str = "totals.new";
const JOURNAL: &str = "changes";

#[derive(Serialize, Deserialize)]
pub struct Saved<'a> {
    pub checkpoint: Checkpoint,
    pub totals: Cow<'a, Totals>,
    pub lifetimes: Cow<'a, Unwritten>,
}

pub struct State {
    pub folder: PathBuf,
    pub pins: Arc<Pins>,
    journal: File,
}

/// The same for a folder that has been removed, so that its pins can still be found.
fn true_path(folder: &Path) -> io::Result<PathBuf> {
    let whole = std::path::absolute(folder)?;
    let from = |start: &Path| {
        Some(
            start.canonicalize().ok()?.join(whole.strip_prefix(start).ok()?).components().collect(),
        )
    };
    whole.ancestors().find_map(from).ok_or(io::ErrorKind::NotFound.into())
}

fn open(path: &Path, flags: OFlags) -> io::Result<File> {
    Place::find(path)?.open_with_mode(flags | OFlags::NONBLOCK, 0o600)
}

fn remove(path: &Path) -> io::Result<()> {
    fs::remove_file(path).or_else(|error| match error.kind() {
        io::ErrorKind::NotFound => Ok(()),
        _ => Err(error),
    })
}

impl State {
    pub fn open(folder: &Path, bpffs: Option<&Path>) -> Result<Self> {
        let name = escape_os(folder);
        let in_use =
            || anyhow!("another daemon is using {name}; stop it, or give each its own --state");
        let prepare = || {
            Place::make_folder(folder, 0o700)?;
            let journal =
                open(&folder.join(JOURNAL), OFlags::RDWR | OFlags::APPEND | OFlags::CREATE)?;
            Ok((true_path(folder)?, journal))
        };
        let (folder, journal) = prepare().map_err(|error| {
            let usual = "give --state an ordinary, writable folder";
            failure(format_args!("cannot keep the state in {name}"), error, usual)
        })?;
        journal.try_lock().map_err(|_| in_use())?;
        let bpffs = match Pins::find_bpffs(bpffs)? {
            Some(bpffs) => bpffs,
            None => Pins::mount_bpffs()
                .inspect(|at| log::info("mounted bpffs", &[("path", &escape_os(at))]))?,
        };
        let pins = Pins::lock(Pins::folder_for(&bpffs, &folder))?.ok_or_else(in_use)?;
        Ok(Self { folder, pins: pins.into(), journal })
    }

    pub fn exists(folder: &Path) -> bool {
        folder.join(FILE).exists()
    }

    /// `None` if nothing has been saved; else what was, or why it is of no use.
    pub fn load(&self) -> Result<Option<Result<Saved<'static>, &'static str>>> {
        let (path, mut bytes) = (self.folder.join(FILE), Vec::new());
        match open(&path, OFlags::RDONLY).and_then(|mut file| file.read_to_end(&mut bytes)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            Err(error) => {
                Err(failure(format_args!("cannot read {}", escape_os(path)), error, "remove it")
                    .into())
            }
            Ok(_) => Ok(Some(decode(&bytes))),
        }
    }

    /// Without a checkpoint, all that was saved and pinned is thrown away first.
    pub fn keeping(&self, checkpoint: Option<Checkpoint>) -> Result<Keeping> {
        if checkpoint.is_none() {
            remove(&self.folder.join(FILE))?;
            self.journal.set_len(0)?;
            self.pins.clear()?;
        }
        Ok(Keeping { pins: self.pins.clone(), journal: self.journal.try_clone()?, checkpoint })
    }

    pub fn save(&self, saved: &Saved<'_>) -> Result<()> {
        let [draft, file] = [DRAFT, FILE].map(|name| self.folder.join(name));
        let write = || -> Result<()> {
            remove(&draft)?;
            open(&draft, OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL)?
                .write_all(&encode(saved)?)?;
            Ok(fs::rename(&draft, &file)?)
        };
        // The tables move on, and totals that are older than they are would fall at a restart.
        write().inspect_err(|_| _ = [&draft, &file].map(|path| remove(path))).with_context(|| {
            format!("cannot save {}, so a restart would begin from zero", escape_os(&file))
        })
    }
}

fn encode(saved: &Saved<'_>) -> Result<Vec<u8>> {
    let mut bytes = postcard::to_extend(saved, MAGIC.to_vec())?;
    bytes.extend(crc32fast::hash(&bytes[MAGIC.len()..]).to_le_bytes());
    Ok(bytes)
}

fn decode(bytes: &[u8]) -> Result<Saved<'static>, &'static str> {
    let rest = bytes.strip_prefix(MAGIC).ok_or("its file is of another version, or damaged")?;
    rest.split_last_chunk()
        .filter(|(body, sum)| crc32fast::hash(body).to_le_bytes() == **sum)
        .and_then(|(body, _)| postcard::from_bytes(body).ok())
        .ok_or("its file is damaged")
}

/// `--release`. Returns how many daemons' pins there were.
pub fn release(state: Option<&Path>, bpffs: Option<&Path>) -> Result<usize> {
    let bpffs = Pins::find_bpffs(bpffs)?;
    if let Some(Err(error)) = bpffs.as_ref().map(fs::read_dir) {
        bail!("cannot look for pins: {error}; run it with sudo");
    }
    if let Some(state) = state
        && let Err(error) = Place::find(state)
        && error.kind() != io::ErrorKind::NotFound
    {
        bail!(failure(
            format_args!("cannot use {}", escape_os(state)),
            error,
            "give --state the daemon's own folder"
        ));
    }
    let state = state.map(true_path).transpose()?;
    let folders = match (&bpffs, &state) {
        (None, _) => Vec::new(),
        (Some(bpffs), None) => Pins::folders(bpffs),
        (Some(bpffs), Some(state)) => vec![Pins::folder_for(bpffs, state)],
    };
    let mut released = 0;
    for folder in folders.into_iter().filter(|folder| folder.try_exists().unwrap_or(true)) {
        match (Pins::lock(folder)?, &state) {
            (None, Some(state)) => {
                bail!("the daemon of {} still runs; stop it first", escape_os(state))
            }
            (None, None) => continue,
            (Some(pins), _) => pins.remove()?,
        }
        released += 1;
        for path in
            state.iter().flat_map(|state| [FILE, DRAFT, JOURNAL].map(|name| state.join(name)))
        {
            remove(&path).with_context(|| format!("cannot remove {}", escape_os(&path)))?;
        }
    }
    Ok(released)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Saved by a daemon that counted 1,234 calls in `/sample/a`.
    const VERSION_1: &[u8] = include_bytes!("../../../samples/state-1");

    #[test]
    fn a_file_of_version_1_opens_whole() {
        assert_eq!(decode(VERSION_1).unwrap().totals.of("/sample/a", 0).value, 1234);
    }

    #[test]
    fn a_file_that_is_cut_or_changed_anywhere_is_refused() {
        for at in 0..VERSION_1.len() {
            let mut changed = VERSION_1.to_vec();
            changed[at] ^= 1;
            assert!(decode(&changed).is_err() && decode(&VERSION_1[..at]).is_err(), "{at}");
        }
    }
}
