//! CSV, as we write it and as spreadsheets save it.

use anyhow::{Result, bail, ensure};
use csv_core::{ReadRecordResult, ReaderBuilder};

use super::{
    record::Field,
    table::{Cell, Layout},
    text::{Dialect, Lines},
};

/// How many lines of titles may stand above the header.
const TITLES: usize = 20;
/// What a spreadsheet keeps of a number.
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
    /// The cells that a row has: at least, and at most if it is not to have empty ones.
    width: (usize, usize),
    /// The first value that is too long for a spreadsheet, and whether one such kept its digits.
    long_values: (Option<u64>, bool),
}

impl Csv {
    /// `lines` stands at its first.
    pub fn new(lines: &mut Lines) -> Result<Self> {
        let is_array = lines.line.trim_ascii().starts_with(b"[");
        for _ in 0..=TITLES {
            let mut dialects = b",;\t|".iter().map(|&delimiter| Cells::new(delimiter));
            if let Some(cells) = dialects.find_map(|mut cells| {
                (cells.split(&lines.line) && cells.is_header()).then_some(cells)
            }) {
                let (layout, width, long_values) = Default::default();
                let mut csv = Self { cells, layout, width, long_values };
                return csv.take_header(lines).map(|()| csv);
            }
            ensure!(
                !lines.line.contains(&0),
                "it is neither Parquet nor text; unpack it, or save it as CSV in UTF-8"
            );
            if !lines.advance()? {
                break;
            }
        }
        ensure!(!is_array, "it is a JSON array; make JSON Lines of it with `jq -c '.[]'`");
        bail!(
            "it has no header such as time,duration_ns,host,... below at most {TITLES} lines of titles; give a Parquet, CSV or JSON Lines file that collector wrote"
        )
    }

    fn take_header(&mut self, lines: &mut Lines) -> Result<()> {
        lines.note_header();
        let names =
            self.cells.all().map(|name| String::from_utf8_lossy(name).replace('\u{feff}', ""));
        let names: Vec<_> = names.collect();
        self.layout = Layout::of(&names)?;
        let last = self.layout.columns.iter().flatten().max();
        self.width = (last.map_or(0, |last| last + 1), names.len());
        Ok(())
    }

    fn note_long_value(&mut self, line: u64) {
        let Cell::Text(value) = self.cell(Field::Value as usize) else { return };
        if value.len() > SPREADSHEET_DIGITS {
            self.long_values.1 |= value[SPREADSHEET_DIGITS..].iter().any(|&digit| digit != b'0');
            self.long_values.0.get_or_insert(line);
        }
    }
}

impl Dialect for Csv {
    fn advance(&mut self, lines: &mut Lines) -> Result<bool> {
        while lines.advance()? {
            let is_closed = self.cells.split(&lines.line);
            ensure!(is_closed, "a quote is not closed; mend the line, or use the original file");
            let is_empty = |cell: &[u8]| cell.trim_ascii().is_empty();
            if self.cells.all().all(is_empty) {
                continue;
            }
            // Files that were joined have one each.
            if self.cells.is_header() {
                self.take_header(lines)?;
                continue;
            }
            let (has, (least, most)) = (self.cells.ends.len(), self.width);
            lines.is_cut &= has <= most;
            ensure!(
                has >= least && self.cells.all().skip(most).all(is_empty),
                "it has {has} cells, and the header {most}; mend the line, or use the original file"
            );
            self.note_long_value(lines.position.1);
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
        let line = self.long_values.0.filter(|_| !self.long_values.1)?;
        Some(format!(
            "line {line}: each value of over {SPREADSHEET_DIGITS} digits ends in zeros, as if a spreadsheet had rounded it; for exact totals, use the original file"
        ))
    }
}
