//! Writing a run that becomes Parquet.
//!
//! A Parquet file is readable only once it has its footer, and compact only with large row groups.
//! So a run is first a journal, to which each interval is appended. Packing writes the Parquet file
//! beside it and renames that into place, so one of the two is complete at every moment.

use std::{
    fs::{self, File},
    io,
    os::unix::fs::FileExt as _,
    path::{Path, PathBuf},
};

use anyhow::{Context as _, Result, ensure};
use rustix::fs::OFlags;

use super::{
    files::is_journal,
    frames::{Frames, MAGIC, frame},
    packing,
    table::ReadOptions,
};
use crate::{
    error::Failure,
    host::{atomic_file::AtomicFile, place::Place},
    model::Report,
    output::{
        Origin,
        parquet::{Codec, Encoder},
    },
    text::escape_os,
};

pub struct Journal {
    pub file: File,
    /// The bytes that have been written completely.
    pub length: u64,
}

/// A file that holds one report.
fn parquet_of(report: &Report, host: &str, origin: &Origin) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let mut encoder = Encoder::new(&mut bytes, report, origin)?;
    encoder.write(report, host)?;
    encoder.finish().map(|()| bytes)
}

impl Journal {
    /// `file` is empty.
    pub fn new(file: File) -> Self {
        // The lock only tells others that the writer lives, and some file systems have none.
        let _ = file.try_lock();
        Self { file, length: 0 }
    }

    /// If it fails, the journal is as it was.
    pub fn append(&mut self, report: &Report, host: &str, origin: &Origin) -> io::Result<()> {
        let start = if self.length == 0 { MAGIC } else { b"" };
        let bytes = [start, &frame(&parquet_of(report, host, origin)?)].concat();
        let written = self.file.write_all_at(&bytes, self.length);
        written.inspect_err(|_| _ = self.file.set_len(self.length))?;
        self.length += bytes.len() as u64;
        Ok(())
    }

    /// Converts this journal, which is at `path`, to a Parquet file at `to`. Returns how many bytes
    /// at its end were not a whole interval.
    pub fn pack(self, path: &Path, to: &Path) -> Result<u64> {
        self.replace(path, to).map_err(|error| {
            let path = escape_os(path);
            let cause = Failure::of_any(error);
            let retry = format!("try again with `collector report --recover {path}`");
            let hint = match cause.hint() {
                Some(fix) => format!("{fix}, then {retry}"),
                None => retry,
            };
            Failure::new(format!("cannot convert {path} to Parquet (collector reads it as it is)"))
                .with_cause(cause.summary())
                .with_hint(hint)
                .into()
        })
    }

    fn replace(&self, path: &Path, to: &Path) -> Result<u64> {
        let from = Place::find(path)?;
        let place = Place::find(to)?;
        let old = self.file.metadata()?;
        let new_file = AtomicFile::new(&place, &self.file)?;
        let mut frames = Frames::new(from.open(OFlags::RDONLY)?, MAGIC, ReadOptions::ALL)?;
        // The lock is our own, so no frame is being written.
        frames.is_live = false;
        let codec = if is_journal(path) { Codec::Zstd } else { Codec::Snappy };
        let whole = packing::copy(frames, &new_file.file, codec)?;
        // A store takes a file's age from this.
        let _ = new_file.file.set_modified(old.modified()?);
        new_file.publish()?;
        if to != path {
            from.remove()?;
        }
        Ok(old.len().saturating_sub(whole))
    }
}

/// The file, unless it is something other than a journal.
pub fn open(path: &Path) -> Result<Option<File>> {
    let file = Place::find(path).and_then(|place| place.open(OFlags::RDONLY));
    let file = file.with_context(|| format!("cannot read {}", escape_os(path)))?;
    let mut start = [0; MAGIC.len()];
    let is_journal = file.read_exact_at(&mut start, 0).is_ok() && start == MAGIC;
    Ok(is_journal.then_some(file))
}

/// The intervals that a journal has so far, as Parquet. Its writer is not disturbed.
pub fn snapshot(journal: File) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    packing::copy(Frames::new(journal, MAGIC, ReadOptions::ALL)?, &mut bytes, Codec::Snappy)?;
    Ok(bytes)
}

/// Packs a journal whose writer has exited. Returns the path of the Parquet file and the number of
/// bytes that were left out, or `None` if the file is not a journal.
pub fn recover(path: &Path) -> Result<Option<(PathBuf, u64)>> {
    let name = escape_os(path);
    let Some(file) = open(path)? else { return Ok(None) };
    let path = path.canonicalize().with_context(|| format!("cannot read {name}"))?;
    let is_held = matches!(file.try_lock(), Err(fs::TryLockError::WouldBlock));
    ensure!(
        !is_held,
        Failure::new(format!("{name} is still being written")).with_hint(
            "its writer converts it to Parquet when it stops, and --snapshot makes a copy now"
        )
    );
    let to = if is_journal(&path) { path.with_extension("parquet") } else { path.clone() };
    let left_out = Journal { file, length: 0 }.pack(&path, &to)?;
    Ok(Some((to, left_out)))
}
