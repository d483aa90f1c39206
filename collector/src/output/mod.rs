//! Reports written out: a table for people; CSV, JSON Lines and Parquet for programs.

#[cfg(feature = "parquet")]
pub(crate) mod checksums;
pub(crate) mod layout;
pub(crate) mod numbers;
#[cfg(feature = "parquet")]
pub(crate) mod parquet;
mod records;
pub(crate) mod table;
#[cfg(test)]
mod tests;

use std::io::{self, Write};

pub(crate) use records::{FIELDS, csv_text, quote};

use crate::{
    events::Event,
    host::machine::Machine,
    model::{Count, Report},
};

/// The `status` of a row for a figure.
pub(crate) const DERIVED: &str = "derived";

/// The machine that rows were counted on, as far as it is known.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Origin {
    pub kernel: Option<String>,
    pub cpu_model: Option<String>,
}

impl Origin {
    pub fn here() -> Self {
        let Machine { kernel, cpu_model, .. } = Machine::this();
        Self { kernel: Some(kernel), cpu_model: Some(cpu_model) }
    }
}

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

    /// Names another host in the rows that follow. An empty one is null.
    pub(crate) fn set_host(&mut self, host: &str) {
        host.clone_into(&mut self.host);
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

/// The `metric` of an event's row.
fn scaled(event: &Event, count: &Count) -> Option<f64> {
    count.value.zip(event.scale).map(|(value, scale)| value as f64 * scale)
}

/// Since 1970.
pub(crate) fn nanoseconds(time: std::time::SystemTime) -> i64 {
    let since = time.duration_since(std::time::UNIX_EPOCH).unwrap_or_default();
    since.as_nanos().try_into().unwrap_or(i64::MAX)
}

/// RFC 3339, in UTC, with this many decimals.
fn timestamp(report: &Report, decimals: usize) -> String {
    format!("{:.decimals$}", jiff::Timestamp::try_from(report.time()).unwrap_or_default())
}
