//! The file of `--lifetimes`. It only ever ends in a whole row. Everything here may wait for a
//! disk.

use std::{
    fs::File,
    io::{self, Write as _},
    os::unix::fs::{FileExt as _, MetadataExt as _},
    path::Path,
};

use rustix::fs::OFlags;
use tracing::warn;

use super::pending::{FilePosition, PendingRows, whole_rows};
use crate::{
    error::{During as _, Failure, Result},
    host::place::Place,
    output::{FIELDS, Format},
    text::{escape, escape_os},
};

/// A row is far shorter, even with the longest path and labels.
const MAX_ROW_BYTES: u64 = 1 << 20;

pub struct LifetimesFile {
    /// Safe to print.
    pub name: String,
    file: File,
    pub format: Format,
    /// Empty for JSON Lines.
    pub header: Vec<u8>,
    pub device: u64,
    /// Its end when it was opened.
    pub opened_at: FilePosition,
}

pub struct Appended {
    /// How many bytes of the rows are in the file.
    pub written: usize,
    pub end: Option<FilePosition>,
    pub outcome: io::Result<()>,
}

fn has_extension(path: &Path, extension: &str) -> bool {
    path.extension().is_some_and(|own| own.eq_ignore_ascii_case(extension))
}

/// What can be checked without opening it.
pub fn check_path(path: &Path) -> Result<()> {
    let refusal = Failure::usage(format!("--lifetimes cannot append to {}", escape_os(path)));
    let directory = path.parent().filter(|directory| !directory.as_os_str().is_empty());
    if has_extension(path, "parquet") {
        Err(refusal.with_hint("name a .csv or .jsonl file"))
    } else if directory.is_some_and(|directory| matches!(directory.try_exists(), Ok(false))) {
        Err(refusal.with_hint("create its directory first"))
    } else {
        Ok(())
    }
}

fn end_of(file: &File) -> io::Result<FilePosition> {
    let metadata = file.metadata()?;
    Ok(FilePosition { inode: metadata.ino(), length: metadata.len() })
}

/// A row starts with its time.
fn starts_with_a_row(bytes: &[u8]) -> bool {
    let first_field = bytes.split(|&byte| byte == b',').next().unwrap_or_default();
    let is_time =
        str::from_utf8(first_field).is_ok_and(|text| text.parse::<jiff::Timestamp>().is_ok());
    is_time || first_field.starts_with(br#"{"time":"#)
}

impl LifetimesFile {
    /// `labels` are the names of the fields that follow the usual ones.
    pub fn open(path: &Path, labels: &[String]) -> Result<Self> {
        let name = escape_os(path);
        let cannot_append = |error: io::Error| {
            Failure::system(format_args!("append to {name}"), error)
                .with_hint("give --lifetimes a writable file")
        };
        let flags = OFlags::RDWR | OFlags::APPEND | OFlags::CREATE;
        let file = Place::find(path).and_then(|place| place.open(flags)).map_err(cannot_append)?;
        if !file.metadata().map_err(cannot_append)?.is_file() {
            return Err(Failure::new(format!(
                "{name} is not a regular file, which --lifetimes needs"
            )));
        }
        let is_csv = has_extension(path, "csv");
        let fields: Vec<_> = FIELDS.into_iter().chain(labels.iter().map(String::as_str)).collect();
        let header = if is_csv { (fields.join(",") + "\n").into_bytes() } else { Vec::new() };

        let expected = if is_csv { &header[..] } else { b"{" };
        let mut start = vec![0; expected.len()];
        let length = file.read_at(&mut start, 0).map_err(cannot_append)?;
        if start[..length] != expected[..length] {
            return Err(Failure::new(format!(
                "{name} holds other rows than these options would write"
            ))
            .with_hint("move it away, or name another file"));
        }
        let opened_at = end_of(&file).map_err(cannot_append)?;
        let device = file.metadata().map_err(cannot_append)?.dev();
        Ok(Self {
            name,
            file,
            format: if is_csv { Format::Csv } else { Format::Json },
            header,
            device,
            opened_at,
        })
    }

    fn read(&self, from: u64, to: u64) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; to.saturating_sub(from) as usize];
        self.file.read_exact_at(&mut bytes, from)?;
        Ok(bytes)
    }

    /// What must come before a row at this offset: the rest of the header, or the end of a line.
    fn preamble(&self, offset: u64) -> io::Result<Vec<u8>> {
        if offset == 0 || offset < self.header.len() as u64 {
            return Ok(self.header[offset as usize..].to_vec());
        }
        Ok(if self.read(offset - 1, offset)? == b"\n" { Vec::new() } else { b"\n".to_vec() })
    }

    /// Appends as many whole rows as the disk takes.
    pub fn append(&self, rows: &[u8]) -> Appended {
        let mut written = 0;
        let outcome = self.write_rows(rows, &mut written);
        Appended { written, end: end_of(&self.file).ok(), outcome }
    }

    fn write_rows(&self, rows: &[u8], written: &mut usize) -> io::Result<()> {
        // Asked each time, since logrotate may have emptied the file.
        (&self.file).write_all(&self.preamble(end_of(&self.file)?.length)?)?;
        while *written < rows.len() {
            match (&self.file).write(&rows[*written..]) {
                Ok(bytes) => *written += bytes,
                Err(error) => {
                    let whole = whole_rows(&rows[..*written]);
                    let partial = &rows[whole..std::mem::replace(written, whole)];
                    self.remove_ending(partial)?;
                    return Err(error);
                }
            }
        }
        Ok(())
    }

    /// Takes back a part of a row, unless somebody else has appended to the file since.
    fn remove_ending(&self, ending: &[u8]) -> io::Result<()> {
        let end = end_of(&self.file)?.length;
        let start = end.saturating_sub(ending.len() as u64);
        if !ending.is_empty() && self.read(start, end)? == ending {
            self.file.set_len(start)
        } else {
            Ok(())
        }
    }

    /// Removes from an earlier daemon's pending rows those that it did write.
    pub fn skip_written(&mut self, pending: &mut PendingRows) -> Result<()> {
        let action = format!("read {}", self.name);
        if pending.header.is_none() {
            self.convert_version_1(pending).during(&action)?;
        }
        if pending.header.as_ref() == Some(&self.header) {
            self.compare(pending).during(&action)?;
        }
        self.opened_at = end_of(&self.file).during(action)?;
        Ok(())
    }

    fn compare(&self, pending: &mut PendingRows) -> io::Result<()> {
        let FilePosition { inode, length } = self.opened_at;
        // In a file that has been rotated or emptied since, they can only be at the start.
        let is_same_file = inode == pending.position.inode && length >= pending.position.length;
        let offset = if is_same_file { pending.position.length } else { 0 };
        let start = offset + self.preamble(offset)?.len() as u64;
        let found = self.read(start, length.min(start + pending.bytes.len() as u64))?;
        let common = found.iter().zip(&pending.bytes).take_while(|(a, b)| a == b).count();
        let whole = whole_rows(&found[..common]);
        if start + common as u64 == length {
            self.remove_ending(&found[whole..common])?;
        }
        pending.bytes.drain(..whole);
        Ok(())
    }

    fn convert_version_1(&self, pending: &mut PendingRows) -> io::Result<()> {
        pending.header = Some(self.header.clone());
        let FilePosition { inode, length } = pending.position;
        if pending.bytes.is_empty() {
            return Ok(());
        }
        if inode != self.opened_at.inode || length > self.opened_at.length {
            // That version saved its rows just before it wrote them, and not again afterwards.
            warn!(
                "{} has been replaced, so the earlier daemon's last rows may be in both files",
                self.name
            );
            if !starts_with_a_row(&pending.bytes) {
                let first_line = pending.bytes.split_inclusive(|&byte| byte == b'\n').next();
                let first_line: Vec<_> =
                    pending.bytes.drain(..first_line.map_or(0, <[u8]>::len)).collect();
                if first_line != self.header {
                    warn!(
                        "the old file ends in a part of a row, whose rest is {}",
                        escape(&first_line)
                    );
                }
            }
            return Ok(());
        }
        // Back to the start of the line that was being written.
        let before = self.read(length.saturating_sub(MAX_ROW_BYTES), length)?;
        let partial = &before[whole_rows(&before)..];
        pending.position.length -= partial.len() as u64;
        pending.bytes.splice(..0, partial.iter().copied());
        if pending.position.length == 0 && pending.bytes.starts_with(&self.header) {
            pending.bytes.drain(..self.header.len());
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    const ROWS: &[u8] = b"t1,a\nt2,b\nt3,c\n";

    /// Kills a daemon after each byte that it was to write, and lets the next one finish.
    fn recovers(existing: &str, is_version_1: bool) {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("l.csv");
        let header = LifetimesFile::open(&path, &[]).unwrap().header;
        let before =
            if existing.is_empty() { Vec::new() } else { [&header, existing.as_bytes()].concat() };
        let whole = [&header, existing.as_bytes(), ROWS].concat();
        for saved_at in before.len()..=if is_version_1 { whole.len() } else { before.len() } {
            for killed_at in saved_at..=whole.len() {
                fs::write(&path, &whole[..killed_at]).unwrap();
                let mut file = LifetimesFile::open(&path, &[]).unwrap();
                let position = FilePosition { length: saved_at as u64, ..file.opened_at };
                let mut pending = if is_version_1 {
                    PendingRows { bytes: whole[saved_at..].to_vec(), header: None, position }
                } else {
                    PendingRows { bytes: ROWS.to_vec(), header: Some(header.clone()), position }
                };
                file.skip_written(&mut pending).unwrap();
                file.append(&pending.bytes).outcome.unwrap();
                assert_eq!(fs::read(&path).unwrap(), whole, "{saved_at}, {killed_at}");
            }
        }
    }

    #[test]
    fn a_kill_at_any_byte_loses_no_row_and_doubles_none() {
        for existing in ["", "t0,x\n"] {
            recovers(existing, false);
            recovers(existing, true);
        }
    }

    #[test]
    fn pending_rows_go_to_the_file_that_has_replaced_theirs() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("l.jsonl");
        let mut file = LifetimesFile::open(&path, &[]).unwrap();
        let position = FilePosition { inode: file.opened_at.inode + 1, length: 99 };
        let mut pending = PendingRows { bytes: ROWS.to_vec(), header: Some(Vec::new()), position };
        file.skip_written(&mut pending).unwrap();
        assert_eq!(pending.bytes, ROWS);
    }
}
