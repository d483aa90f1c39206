//! The writer of the text formats.

use std::io::{self, Write};

use super::{
    fields::OptionalFields,
    line_buffer::LineBuffer,
    records::{self, Csv, Json},
    table,
};
use crate::model::Report;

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
    /// The first report decides them, since all rows of a CSV file have the same fields.
    optional: Option<OptionalFields>,
    buffer: Vec<u8>,
}

impl<W: Write> Writer<W> {
    /// `out` needs no buffer of its own.
    pub fn new(out: W, format: Format) -> Self {
        Self {
            out,
            format,
            host: crate::host::name(),
            is_first: true,
            optional: None,
            buffer: Vec::new(),
        }
    }

    /// For output that has its header already. In CSV, that header has no field for formulas.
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
        let optional = *self.optional.get_or_insert_with(|| {
            let mut fields = OptionalFields::of(report);
            fields.formula &= is_first || self.format != Format::Csv;
            fields
        });
        let host = &self.host;
        let mut lines = LineBuffer { out: &mut self.out, buffer: &mut self.buffer };
        lines.buffer.clear();
        match self.format {
            Format::Table => table::write(&mut lines, report, is_first)?,
            Format::Csv => records::write::<Csv>(&mut lines, report, host, is_first, optional)?,
            Format::Json => records::write::<Json>(&mut lines, report, host, is_first, optional)?,
        }
        self.out.write_all(&self.buffer)?;
        self.out.flush()
    }
}
