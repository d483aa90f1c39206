//! Reports as text: a table for people, CSV and JSON Lines for programs.

pub(crate) mod numbers;
mod records;
mod table;
#[cfg(test)]
mod tests;

use std::io::{self, Write};

pub(crate) use records::{FIELDS, quote};

use crate::ledger::Report;

/// How reports are written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Format {
    /// A line for each cgroup and a column for each event.
    Table,
    /// A header, then a row for each report, cgroup and event.
    Csv,
    /// The same rows, one JSON object a line.
    Json,
}

/// Writes reports one after another, each whole before the call returns.
#[derive(Debug)]
pub struct Writer<W> {
    out: W,
    format: Format,
    host: String,
    is_first: bool,
    buffer: Vec<u8>,
}

impl<W: Write> Writer<W> {
    /// `out` needs no buffer of its own.
    pub fn new(out: W, format: Format) -> Self {
        Self { out, format, host: crate::host::name(), is_first: true, buffer: Vec::new() }
    }

    /// For output that has its header already.
    pub(crate) fn continuing(out: W, format: Format) -> Self {
        Self { is_first: false, ..Self::new(out, format) }
    }

    /// Writes and flushes one report.
    pub fn write(&mut self, report: &Report) -> io::Result<()> {
        let is_first = std::mem::take(&mut self.is_first);
        let mut lines = Lines { out: &mut self.out, buffer: &mut self.buffer };
        lines.buffer.clear();
        match self.format {
            Format::Table => table::write(&mut lines, report, is_first)?,
            Format::Csv => {
                records::write::<records::Csv>(&mut lines, report, &self.host, is_first)?
            }
            Format::Json => {
                records::write::<records::Json>(&mut lines, report, &self.host, is_first)?
            }
        }
        self.out.write_all(&self.buffer)?;
        self.out.flush()
    }
}

/// Text on its way out. It is passed on between lines only, so a reader never waits in a row.
struct Lines<'a> {
    out: &'a mut dyn Write,
    buffer: &'a mut Vec<u8>,
}

impl Lines<'_> {
    /// Large enough that system calls do not matter, and small enough to stay in the cache.
    const CHUNK: usize = 256 << 10;

    fn pass_on_if_full(&mut self) -> io::Result<()> {
        if self.buffer.len() >= Self::CHUNK {
            self.out.write_all(self.buffer)?;
            self.buffer.clear();
        }
        Ok(())
    }
}

/// RFC 3339, in UTC, with this many decimals.
fn timestamp(report: &Report, decimals: usize) -> String {
    format!("{:.decimals$}", jiff::Timestamp::try_from(report.time()).unwrap_or_default())
}
