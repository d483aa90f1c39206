//! The layout of a journal, and reading one.
//!
//! After `MAGIC` come frames: a length of 8 bytes and a CRC-32 of 4, both little-endian, then that
//! many bytes, which are a whole Parquet file of one report.

use std::{fs::File, os::unix::fs::FileExt as _};

use anyhow::{Result, ensure};
use bytes::Bytes;

use super::{
    columns::Columns,
    table::{Cell, Interest, Position, Table},
};
use crate::output::Origin;

/// It ends with the layout's version.
pub const MAGIC: &[u8] = b"collector journal 1\n";
const HEAD: u64 = 12;

pub fn frame(parquet: &[u8]) -> Vec<u8> {
    let length = (parquet.len() as u64).to_le_bytes();
    [&length[..], &crc32fast::hash(parquet).to_le_bytes(), parquet].concat()
}

pub struct Frames {
    file: File,
    interest: Interest,
    pub frame: Option<Columns<Bytes>>,
    /// Where this frame starts, and the next.
    start: u64,
    next: u64,
    /// Whether a writer is at work, whose last frame may be under way.
    pub is_live: bool,
    is_cut: bool,
}

impl Frames {
    /// `start` is the file's first bytes.
    pub fn new(file: File, start: &[u8], interest: Interest) -> Result<Self> {
        ensure!(
            start.starts_with(MAGIC),
            "it is a journal of another version; use the collector that wrote it"
        );
        let is_live = file
            .try_lock_shared()
            .and_then(|()| file.unlock().map_err(std::fs::TryLockError::Error))
            .is_err();
        let start = MAGIC.len() as u64;
        Ok(Self { file, interest, frame: None, start, next: start, is_live, is_cut: false })
    }

    /// Only the last frame can be cut short, or be left unwritten by a loss of power.
    fn read_frame(&mut self) -> Result<Option<Bytes>> {
        self.start = self.next;
        let left = self.file.metadata()?.len().saturating_sub(self.start);
        self.is_cut = left > 0;
        let (mut length, mut sum) = ([0; 8], [0; 4]);
        let Some(left) = left.checked_sub(HEAD) else { return Ok(None) };
        self.file.read_exact_at(&mut length, self.start)?;
        self.file.read_exact_at(&mut sum, self.start + 8)?;
        let length = u64::from_le_bytes(length);
        if !(1..=left).contains(&length) {
            return self.end(!self.has_frames_after()?);
        }
        let mut bytes = vec![0; length as usize];
        self.file.read_exact_at(&mut bytes, self.start + HEAD)?;
        if crc32fast::hash(&bytes) != u32::from_le_bytes(sum) {
            return self.end(length == left);
        }
        (self.next, self.is_cut) = (self.start + HEAD + length, false);
        Ok(Some(bytes.into()))
    }

    fn end(&self, is_last: bool) -> Result<Option<Bytes>> {
        ensure!(
            is_last,
            "it is damaged; to keep what comes before, run truncate --size {} on a copy",
            self.start
        );
        Ok(None)
    }

    /// Whether there is more than one frame from here. Each starts and ends with Parquet's mark.
    fn has_frames_after(&self) -> Result<bool> {
        const MARK: &[u8] = b"PAR1";
        let (mut piece, mut at, mut marks) = (vec![0; 1 << 20], self.start, 0);
        // A live writer may have added frames since the length was looked at.
        while let (read @ 4.., ..3, false) =
            (self.file.read_at(&mut piece, at)?, marks, self.is_live)
        {
            marks += memchr::memmem::find_iter(&piece[..read], MARK).count();
            at += (read + 1 - MARK.len()) as u64;
        }
        Ok(marks >= 3)
    }
}

impl Table for Frames {
    fn advance(&mut self) -> Result<bool> {
        while !self.frame.as_mut().map_or(Ok(false), Table::advance)? {
            let Some(bytes) = self.read_frame()? else { return Ok(false) };
            self.frame = Some(Columns::new(bytes, self.interest)?);
        }
        Ok(true)
    }

    fn cell(&self, field: usize) -> Cell<'_> {
        self.frame.as_ref().map_or(Cell::Null, |frame| frame.cell(field))
    }

    fn labels(&self) -> &[String] {
        self.frame.as_ref().map_or(&[], Table::labels)
    }

    fn position(&self) -> Position {
        Position(self.start, 0, 0)
    }

    fn seek(&mut self, Position(start, ..): Position) -> Result<()> {
        (self.frame, self.next) = (None, start);
        Ok(())
    }

    fn place(&self) -> String {
        format!("the interval at byte {}", self.start)
    }

    fn bytes_read(&self) -> u64 {
        self.next
    }

    fn origin(&self) -> Origin {
        self.frame.as_ref().map(Table::origin).unwrap_or_default()
    }

    fn warning(&self) -> Option<String> {
        let cut = if self.is_cut {
            format!(", and what follows byte {} is no whole interval and is left out", self.start)
        } else {
            String::new()
        };
        (!self.is_live).then(|| format!("its writer did not finish{cut}; `collector report --recover FILE` makes it Parquet for other programs"))
    }
}
