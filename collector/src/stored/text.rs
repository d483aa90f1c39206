//! A text file as a table of lines of UTF-8. No row of ours has a line break within it.

use std::{
    fs::File,
    io::{self, BufRead as _, BufReader, Read, Seek as _, SeekFrom},
};

use anyhow::{Result, ensure};
use flate2::read::MultiGzDecoder;

use super::{
    record::Record,
    table::{Cell, Position, Table},
};
use crate::{
    error::Failure,
    host::encoding::{Encoding, decoder},
};

/// Far more than a row with the longest paths takes.
const MAX_LINE_MIB: usize = 1;

const FIRST_LINE: Position = Position { offset: 0, row: 1, header_offset: 0 };

const GZIP_MAGIC: &[u8] = b"\x1f\x8b";

/// Names gzip in the errors of its decoder.
struct Gunzip<R>(MultiGzDecoder<R>);

impl<R: Read> Read for Gunzip<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).map_err(|error| {
            Failure::new("its gzip data is damaged or cut short")
                .with_cause(error)
                .with_hint("copy the file again")
                .into()
        })
    }
}

fn gunzip_if(is_gzip: bool, input: impl Read + Send + 'static) -> Box<dyn Read + Send> {
    if is_gzip { Box::new(Gunzip(MultiGzDecoder::new(input))) } else { Box::new(input) }
}

pub struct Lines {
    file: File,
    is_gzip: bool,
    encoding: Encoding,
    input: BufReader<Box<dyn Read + Send>>,
    pub line: Vec<u8>,
    /// Whether the file may end in the middle of this line.
    pub is_truncated: bool,
    pub position: Position,
    next: Position,
    /// The next [`Self::advance`] stays at this line.
    is_put_back: bool,
}

impl Lines {
    /// `start` has been read from the file, which may be a pipe.
    pub fn new(file: File, start: Vec<u8>) -> Result<Self> {
        let is_gzip = start.starts_with(GZIP_MAGIC);
        let mut input = gunzip_if(is_gzip, io::Cursor::new(start).chain(file.try_clone()?));
        let mut start = Vec::new();
        input.by_ref().take(32).read_to_end(&mut start)?;
        Ok(Self {
            encoding: Encoding::detect(&start),
            input: BufReader::with_capacity(
                1 << 16,
                Box::new(decoder(io::Cursor::new(start).chain(input))),
            ),
            is_gzip,
            file,
            line: Vec::new(),
            is_truncated: false,
            position: FIRST_LINE,
            next: FIRST_LINE,
            is_put_back: false,
        })
    }

    /// Goes to the next line that is not blank. One ends with LF, CRLF or CR.
    pub fn advance(&mut self) -> Result<bool> {
        if std::mem::take(&mut self.is_put_back) {
            return Ok(true);
        }
        loop {
            self.line.clear();
            self.position = self.next;
            self.is_truncated = false;
            let mut has_ended = false;
            while !has_ended {
                let buffer = self.input.fill_buf()?;
                if buffer.is_empty() {
                    self.is_truncated = true;
                    break;
                }
                let end = memchr::memchr2(b'\n', b'\r', buffer);
                let ending = end.map(|end| buffer[end]);
                self.line.extend_from_slice(&buffer[..end.unwrap_or(buffer.len())]);
                let taken = end.map_or(buffer.len(), |end| end + 1);
                self.pass(taken);
                if ending == Some(b'\r') && self.input.fill_buf()?.starts_with(b"\n") {
                    self.pass(1);
                }
                has_ended = end.is_some();
                ensure!(
                    self.line.len() <= MAX_LINE_MIB << 20,
                    Failure::new(format!("the line is longer than {MAX_LINE_MIB} MiB"))
                        .with_hint("give a file that collector wrote, with one row per line")
                );
            }
            self.next.row += 1;
            self.encoding.check(&self.line)?;
            // DOS ends a file with Ctrl-Z.
            let is_blank = matches!(self.line.trim_ascii(), b"" | b"\x1a");
            if !is_blank || self.is_truncated {
                return Ok(!is_blank);
            }
        }
    }

    /// The lines that follow have this one for their header.
    pub fn note_header(&mut self) {
        self.next.header_offset = self.position.offset;
    }

    pub fn put_back(&mut self) {
        self.is_put_back = true;
    }

    fn pass(&mut self, bytes: usize) {
        self.input.consume(bytes);
        self.next.offset += bytes as u64;
    }

    fn seek(&mut self, position: Position) -> Result<()> {
        let mut file = self.file.try_clone()?;
        if let Some(offset) = self.encoding.file_offset(position.offset).filter(|_| !self.is_gzip) {
            file.seek(SeekFrom::Start(offset))?;
            self.input = BufReader::new(Box::new(file));
        } else {
            if position.offset < self.next.offset {
                file.rewind()?;
                self.input = BufReader::new(Box::new(decoder(gunzip_if(self.is_gzip, file))));
                self.next.offset = 0;
            }
            let distance = position.offset - self.next.offset;
            io::copy(&mut self.input.by_ref().take(distance), &mut io::sink())?;
        }
        self.next = position;
        self.is_put_back = false;
        Ok(())
    }
}

/// How a format makes rows of lines. Each method is as in [`Table`].
pub trait Dialect: Send {
    fn advance(&mut self, lines: &mut Lines) -> Result<bool>;
    fn cell(&self, field: usize) -> Cell<'_>;
    fn labels(&self) -> &[String];

    fn warning(&self) -> Option<String> {
        None
    }
}

pub struct Text<D> {
    pub dialect: D,
    pub lines: Lines,
}

impl<D: Dialect> Table for Text<D> {
    fn advance(&mut self) -> Result<bool> {
        let has_row = self.dialect.advance(&mut self.lines)?;
        // A row that has its cells up to the status lacks only its line break.
        self.lines.is_truncated =
            self.lines.is_truncated && !(has_row && Record(self).status().is_ok());
        Ok(has_row)
    }

    fn cell(&self, field: usize) -> Cell<'_> {
        self.dialect.cell(field)
    }

    fn labels(&self) -> &[String] {
        self.dialect.labels()
    }

    fn position(&self) -> Position {
        self.lines.position
    }

    fn seek(&mut self, position: Position) -> Result<()> {
        // In files that were joined, the columns may differ from one header to the next.
        if position.header_offset != self.lines.next.header_offset {
            self.lines.seek(Position { offset: position.header_offset, row: 0, ..position })?;
            self.dialect.advance(&mut self.lines)?;
        }
        self.lines.seek(position)
    }

    fn place(&self) -> String {
        format!("line {}", self.lines.position.row)
    }

    fn bytes_read(&self) -> u64 {
        if self.lines.is_gzip {
            return (&self.lines.file).stream_position().unwrap_or(0);
        }
        let bytes_per_character = if self.lines.encoding == Encoding::Utf16 { 2 } else { 1 };
        self.lines.next.offset * bytes_per_character
    }

    fn is_truncated(&self) -> bool {
        self.lines.is_truncated
    }

    fn warning(&self) -> Option<String> {
        self.dialect.warning()
    }
}
