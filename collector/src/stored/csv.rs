//! CSV, as we write it and as spreadsheets save it.

use anyhow::{Result, bail, ensure};
use csv_core::{ReadRecordResult, ReaderBuilder};

use super::{
    record::Field,
    table::{Cell, Layout},
    text::{Dialect, Lines},
};
use crate::error::Failure;

/// How many lines of titles may stand above the header.
const TITLES: usize = 20;
/// How many digits of a number a spreadsheet keeps.
const SPREADSHEET_DIGITS: usize = 15;

struct Cells {
    parser: csv_core::Reader,
    bytes: Vec<u8>,
    ends: Vec<usize>,
}

impl Cells {
    fn new(delimiter: u8) -> Self {
        Self {
            parser: ReaderBuilder::new().delimiter(delimiter).build(),
            bytes: Vec::new(),
            ends: Vec::new(),
        }
    }

    /// Returns whether every quote was closed.
    fn split(&mut self, line: &[u8]) -> bool {
        self.bytes.resize(line.len() + 1, 0);
        self.ends.resize(line.len() + 2, 0);
        self.parser.reset();
        let (_, _, bytes, ends) = self.parser.read_record(line, &mut self.bytes, &mut self.ends);
        let (result, _, _, last) =
            self.parser.read_record(b"\n", &mut self.bytes[bytes..], &mut self.ends[ends..]);
        self.ends.truncate(ends + last);
        result == ReadRecordResult::Record
    }

    fn get(&self, index: usize) -> Option<&[u8]> {
        let start = index.checked_sub(1).and_then(|before| self.ends.get(before));
        self.bytes.get(start.copied().unwrap_or(0)..*self.ends.get(index)?)
    }

    fn all(&self) -> impl Iterator<Item = &[u8]> {
        (0..).map_while(|index| self.get(index))
    }

    fn is_header(&self) -> bool {
        let has = |name: &[u8]| self.all().any(|cell| cell.trim_ascii().eq_ignore_ascii_case(name));
        has(b"event") && (has(b"duration_ns") || has(b"cgroup"))
    }
}

pub struct Csv {
    cells: Cells,
    layout: Layout,
    /// A row has at least this many cells.
    min_cells: usize,
    /// Any cells beyond the header's must be empty.
    header_cells: usize,
    /// The line of the first value that has more digits than a spreadsheet keeps.
    first_long_value: Option<u64>,
    /// Whether any such value has kept its last digits.
    has_exact_long_value: bool,
}

impl Csv {
    /// `lines` is at the first line of the file.
    pub fn new(lines: &mut Lines) -> Result<Self> {
        let is_array = lines.line.trim_ascii().starts_with(b"[");
        for _ in 0..=TITLES {
            let mut dialects = b",;\t|".iter().map(|&delimiter| Cells::new(delimiter));
            if let Some(cells) = dialects.find_map(|mut cells| {
                (cells.split(&lines.line) && cells.is_header()).then_some(cells)
            }) {
                let mut csv = Self {
                    cells,
                    layout: Layout::default(),
                    min_cells: 0,
                    header_cells: 0,
                    first_long_value: None,
                    has_exact_long_value: false,
                };
                return csv.take_header(lines).map(|()| csv);
            }
            ensure!(
                !lines.line.contains(&0),
                Failure::new("it is neither Parquet nor text")
                    .with_hint("save it as CSV in UTF-8, uncompressed or with gzip")
            );
            if !lines.advance()? {
                break;
            }
        }
        ensure!(
            !is_array,
            Failure::new("it is a JSON array")
                .with_hint("convert it to JSON Lines with `jq -c '.[]'`")
        );
        bail!(
            Failure::new(format!(
                "it has no header such as time,duration_ns,host,... (at most {TITLES} \
                 lines of titles may come before it)"
            ))
            .with_hint("give a Parquet, CSV or JSON Lines file that collector wrote")
        )
    }

    fn take_header(&mut self, lines: &mut Lines) -> Result<()> {
        lines.note_header();
        let names =
            self.cells.all().map(|name| String::from_utf8_lossy(name).replace('\u{feff}', ""));
        let names: Vec<_> = names.collect();
        self.layout = Layout::of(&names)?;
        let last = self.layout.columns.iter().flatten().max();
        self.min_cells = last.map_or(0, |last| last + 1);
        self.header_cells = names.len();
        Ok(())
    }

    fn note_long_value(&mut self, line: u64) {
        let Cell::Text(value) = self.cell(Field::Value as usize) else { return };
        if value.len() > SPREADSHEET_DIGITS {
            self.has_exact_long_value |=
                value[SPREADSHEET_DIGITS..].iter().any(|&digit| digit != b'0');
            self.first_long_value.get_or_insert(line);
        }
    }
}

impl Dialect for Csv {
    fn advance(&mut self, lines: &mut Lines) -> Result<bool> {
        while lines.advance()? {
            let is_closed = self.cells.split(&lines.line);
            ensure!(
                is_closed,
                Failure::new("a quote is not closed")
                    .with_hint("correct the line, or use the original file")
            );
            let is_empty = |cell: &[u8]| cell.trim_ascii().is_empty();
            if self.cells.all().all(is_empty) {
                continue;
            }
            // Files that were concatenated have a header each.
            if self.cells.is_header() {
                self.take_header(lines)?;
                continue;
            }
            let found = self.cells.ends.len();
            let expected = self.header_cells;
            lines.is_truncated &= found <= expected;
            ensure!(
                found >= self.min_cells && self.cells.all().skip(expected).all(is_empty),
                Failure::new(format!("it has {found} cells, but the header has {expected}"))
                    .with_hint("correct the line, or use the original file")
            );
            self.note_long_value(lines.position.row);
            return Ok(true);
        }
        Ok(false)
    }

    fn cell(&self, field: usize) -> Cell<'_> {
        let text = self.layout.columns[field].and_then(|column| self.cells.get(column));
        text.map(<[u8]>::trim_ascii_start)
            .filter(|text| !text.is_empty())
            .map_or(Cell::Null, Cell::Text)
    }

    fn labels(&self) -> &[String] {
        &self.layout.labels
    }

    fn warning(&self) -> Option<String> {
        let line = self.first_long_value.filter(|_| !self.has_exact_long_value)?;
        Some(format!(
            "line {line}: every value with more than {SPREADSHEET_DIGITS} digits ends \
             in zeros, as if a spreadsheet had rounded it; for exact totals, use the \
             original file"
        ))
    }
}
