//! `--lifetimes FILE`: a row for each event of each cgroup that has ended, exactly once.

use std::{
    fs::File,
    io::{self, Seek as _, Write as _},
    os::unix::fs::{FileExt as _, MetadataExt as _},
    path::{Path, PathBuf},
};

use anyhow::{Result, anyhow, ensure};
use rustix::fs::OFlags;
use serde::{Deserialize, Serialize};

use super::log::{self, Part};
use crate::{
    Report,
    commands::Usage,
    error::failure,
    host::place::Place,
    output::{FIELDS, Format, Writer},
    text::escape_os,
};

/// What waits in memory for a disk that is full.
const MAX_UNWRITTEN: usize = 16 << 20;

/// It is saved before it is written, so the next daemon sees from the file's length what is left.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Unwritten {
    bytes: Vec<u8>,
    /// The file's inode, and its length before these.
    place: (u64, u64),
}

pub struct Lifetimes {
    pub path: PathBuf,
    file: File,
    format: Format,
    /// Empty for JSON Lines.
    header: Vec<u8>,
    pub unwritten: Unwritten,
}

impl Lifetimes {
    /// What can be told without opening it.
    pub fn check(path: &Path) -> Result<(), Usage> {
        let refuse =
            |mend| Err(Usage(format!("--lifetimes cannot append to {}; {mend}", escape_os(path))));
        match path.parent().filter(|folder| !folder.as_os_str().is_empty()) {
            _ if path.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("parquet")) => {
                refuse("name a .csv or .jsonl file")
            }
            Some(folder) if matches!(folder.try_exists(), Ok(false)) => {
                refuse("make its folder first")
            }
            _ => Ok(()),
        }
    }

    /// `labels` are the names of the fields that follow the usual ones.
    pub fn open(path: &Path, labels: &[String]) -> Result<Self> {
        let name = escape_os(path);
        let flags = OFlags::RDWR | OFlags::APPEND | OFlags::CREATE;
        let file = Place::find(path).and_then(|place| place.open(flags)).map_err(|error| {
            failure(
                format_args!("cannot append to {name}"),
                error,
                "give --lifetimes a writable file",
            )
        })?;
        ensure!(file.metadata()?.is_file(), "{name} is no plain file, which --lifetimes needs");
        let is_csv = path.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("csv"));
        let fields: Vec<_> = FIELDS.into_iter().chain(labels.iter().map(String::as_str)).collect();
        let header = if is_csv { (fields.join(",") + "\n").into_bytes() } else { Vec::new() };

        let expected = if is_csv { &header[..] } else { b"{" };
        let mut start = vec![0; expected.len()];
        let length = file.read_at(&mut start, 0)?;
        ensure!(
            start[..length] == expected[..length],
            "{name} holds other rows than those of these options; move it away, or name another file"
        );
        let format = if is_csv { Format::Csv } else { Format::Json };
        Ok(Self { path: path.into(), file, format, header, unwritten: Unwritten::default() })
    }

    fn place(&self) -> io::Result<(u64, u64)> {
        self.file.metadata().map(|file| (file.ino(), file.len()))
    }

    /// Takes over what an earlier daemon, or this one before a reload, had yet to write.
    pub fn resume(
        &mut self,
        Unwritten { mut bytes, place: (inode, before) }: Unwritten,
    ) -> Result<()> {
        let (same, length) = self.place()?;
        // In a file that has been replaced, it cannot be told whether they were written.
        let written = length.checked_sub(before).filter(|_| same == inode).unwrap_or(u64::MAX);
        bytes.drain(..bytes.len().min(written as usize));
        let mut last = [b'\n'];
        self.file.read_at(&mut last, length.saturating_sub(1))?;
        if bytes.is_empty() && last != *b"\n" {
            bytes.push(b'\n');
        }
        self.unwritten = Unwritten { bytes, place: (same, length) };
        Ok(())
    }

    pub fn add(&mut self, ended: &[Report]) {
        if ended.is_empty() {
            return;
        }
        let place = self.place().unwrap_or(self.unwritten.place);
        let bytes = &mut self.unwritten.bytes;
        if bytes.len() > MAX_UNWRITTEN {
            return log::failed(
                Part::Lifetimes,
                "16 MiB of lifetimes wait for the disk; newer ones are dropped",
            );
        }
        // A file that logrotate has emptied needs its header again.
        if place.1 == 0 && bytes.is_empty() {
            bytes.extend(&self.header);
        }
        self.unwritten.place = place;
        let mut writer = Writer::continuing(bytes, self.format);
        // A `Vec` takes any write.
        ended.iter().for_each(|report| _ = writer.write(report));
    }

    pub fn flush(&mut self) {
        while !self.unwritten.bytes.is_empty() {
            match self.file.write(&self.unwritten.bytes) {
                Ok(written) => {
                    self.unwritten.bytes.drain(..written);
                    self.unwritten.place.1 = self.file.stream_position().unwrap_or_default();
                }
                Err(error) => {
                    let name = escape_os(&self.path);
                    return log::failed(
                        Part::Lifetimes,
                        anyhow!("cannot write to {name}: {error}; trying again at each drain"),
                    );
                }
            }
        }
        self.unwritten.bytes.shrink_to_fit();
    }
}
