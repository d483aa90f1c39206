//! The layout of a journal, and reading one.
//!
//! After `MAGIC` come frames: a length of 8 bytes and a CRC-32 of 4, both little-endian, then that
//! many bytes, which are a whole Parquet file of one report.

use std::{fs::File, ops::Range, os::unix::fs::FileExt as _};

use anyhow::{Result, ensure};
use bytes::Bytes;

use super::{
    columns::{Columns, cover_empty_intervals},
    gaps::CoveredTime,
    table::{Cell, Period, Position, ReadOptions, Table},
};
use crate::{
    error::Failure,
    output::{Origin, parquet::EmptyInterval},
};

/// It ends with the layout's version.
pub const MAGIC: &[u8] = b"collector journal 1\n";
const HEADER_BYTES: u64 = 12;

pub fn frame(parquet: &[u8]) -> Vec<u8> {
    let length = (parquet.len() as u64).to_le_bytes();
    [&length[..], &crc32fast::hash(parquet).to_le_bytes(), parquet].concat()
}

pub struct Frames {
    pub file: File,
    options: ReadOptions,
    pub frame: Option<Columns<Bytes>>,
    /// Where this frame starts, and the next.
    start: u64,
    next: u64,
    /// Whether a writer still has the file open. Its last frame may then be incomplete.
    pub is_live: bool,
    is_truncated: bool,
    /// Those of the frames that have been read since the last seek.
    pub empty_intervals: Vec<EmptyInterval>,
}

impl Frames {
    /// `start` is the file's first bytes.
    pub fn new(file: File, start: &[u8], options: ReadOptions) -> Result<Self> {
        ensure!(
            start.starts_with(MAGIC),
            Failure::new("it is a journal of another version")
                .with_hint("use the version of collector that wrote it")
        );
        let is_live = file
            .try_lock_shared()
            .and_then(|()| file.unlock().map_err(std::fs::TryLockError::Error))
            .is_err();
        let start = MAGIC.len() as u64;
        Ok(Self {
            file,
            options,
            frame: None,
            start,
            next: start,
            is_live,
            is_truncated: false,
            empty_intervals: Vec::new(),
        })
    }

    /// Returns whether there was one.
    pub fn next_frame(&mut self) -> Result<bool> {
        let Some(bytes) = self.read_frame()? else { return Ok(false) };
        let frame = Columns::new(bytes, self.options)?;
        self.empty_intervals.extend(frame.empty_intervals());
        self.frame = Some(frame);
        Ok(true)
    }

    /// Where this frame's Parquet file is.
    pub fn parquet_place(&self) -> Range<u64> {
        self.start + HEADER_BYTES..self.next
    }

    /// Only the last frame can be cut short, or be left unwritten by a loss of power.
    fn read_frame(&mut self) -> Result<Option<Bytes>> {
        self.start = self.next;
        let left = self.file.metadata()?.len().saturating_sub(self.start);
        self.is_truncated = left > 0;
        let mut length = [0; 8];
        let mut sum = [0; 4];
        let Some(left) = left.checked_sub(HEADER_BYTES) else { return Ok(None) };
        self.file.read_exact_at(&mut length, self.start)?;
        self.file.read_exact_at(&mut sum, self.start + 8)?;
        let length = u64::from_le_bytes(length);
        if !(1..=left).contains(&length) {
            return self.end(!self.has_frames_after()?);
        }
        let mut bytes = vec![0; length as usize];
        self.file.read_exact_at(&mut bytes, self.start + HEADER_BYTES)?;
        if crc32fast::hash(&bytes) != u32::from_le_bytes(sum) {
            return self.end(length == left);
        }
        self.next = self.start + HEADER_BYTES + length;
        self.is_truncated = false;
        Ok(Some(bytes.into()))
    }

    fn end(&self, is_last: bool) -> Result<Option<Bytes>> {
        ensure!(
            is_last,
            Failure::new("it is damaged").with_hint(format!(
                "to keep the intervals before the damage, run `truncate --size {}` on a copy",
                self.start
            ))
        );
        Ok(None)
    }

    /// Whether there is more than one frame from here. Each starts and ends with Parquet's magic.
    fn has_frames_after(&self) -> Result<bool> {
        const PARQUET_MAGIC: &[u8] = b"PAR1";
        // A live writer may have added frames since the file's length was read.
        if self.is_live {
            return Ok(false);
        }
        let mut piece = vec![0; 1 << 20];
        let mut at = self.start;
        let mut found = 0;
        while found < 3 {
            let read = self.file.read_at(&mut piece, at)?;
            if read < PARQUET_MAGIC.len() {
                return Ok(false);
            }
            found += memchr::memmem::find_iter(&piece[..read], PARQUET_MAGIC).count();
            at += (read + 1 - PARQUET_MAGIC.len()) as u64;
        }
        Ok(true)
    }
}

impl Table for Frames {
    fn advance(&mut self) -> Result<bool> {
        while !self.frame.as_mut().map_or(Ok(false), Table::advance)? {
            if !self.next_frame()? {
                return Ok(false);
            }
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
        Position { offset: self.start, ..Position::default() }
    }

    fn seek(&mut self, position: Position) -> Result<()> {
        self.frame = None;
        self.next = position.offset;
        self.empty_intervals.clear();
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

    fn add_empty_intervals(&self, period: Period, covered: &mut CoveredTime) {
        cover_empty_intervals(&self.empty_intervals, period, covered);
    }

    fn warning(&self) -> Option<String> {
        if self.is_live {
            return None;
        }
        let cut = if self.is_truncated {
            format!(", and the incomplete interval after byte {} is left out", self.start)
        } else {
            String::new()
        };
        Some(format!(
            "its writer did not finish{cut}; `collector report --recover FILE` converts it to \
             Parquet for other programs"
        ))
    }
}
