//! Finding the files, and telling their formats by their content.

use std::{
    fs::{self, File},
    io::Read as _,
    path::{Path, PathBuf},
};

use anyhow::{Context as _, Result, ensure};

use super::{
    csv::Csv,
    json::Json,
    table::{Interest, Table},
    text::{Lines, Text},
};
use crate::{error::Failure, text::escape_os};

/// What a store calls a file that is not yet Parquet.
pub const JOURNAL: &str = "journal";
const EXTENSIONS: [&str; 7] = ["parquet", JOURNAL, "csv", "tsv", "json", "jsonl", "ndjson"];

/// A file itself, or the stored runs in a directory and below it, by name. `-` is standard input.
pub fn expand(path: &Path, warn: impl FnOnce(String)) -> Result<Vec<PathBuf>> {
    if path == "-" {
        return Ok(vec!["/dev/stdin".into()]);
    }
    let name = escape_os(path);
    let found = fs::metadata(path).map_err(|error| {
        Failure::usage(format!(
            "cannot read {name}: {error}; name a stored run, or a directory of them"
        ))
    })?;
    if !found.is_dir() {
        return Ok(vec![path.into()]);
    }
    let mut all = Vec::new();
    gather(path, &mut all)?;
    all.sort();
    let (files, others): (Vec<_>, Vec<_>) = all.into_iter().partition(|file| {
        let ending = file.extension().unwrap_or_default();
        EXTENSIONS.iter().any(|known| ending.eq_ignore_ascii_case(known))
    });
    if let [first, rest @ ..] = &others[..] {
        let more = if rest.is_empty() { "".into() } else { format!(", like {} more,", rest.len()) };
        warn(format!(
            "{}{more} is left out, as its name has no stored run's ending; if it is one, unpack it or name it itself",
            escape_os(first)
        ));
    }
    ensure!(
        !files.is_empty(),
        "{name} holds no Parquet, CSV or JSON Lines file; a new store has one after its first interval"
    );
    // A crash while a journal was packed leaves both.
    let is_packed = |file: &PathBuf| {
        is_journal(file) && files.binary_search(&file.with_extension("parquet")).is_ok()
    };
    Ok(files.iter().filter(|file| !is_packed(file)).cloned().collect())
}

pub fn is_journal(path: &Path) -> bool {
    path.extension().is_some_and(|ending| ending == JOURNAL)
}

fn gather(directory: &Path, files: &mut Vec<PathBuf>) -> Result<()> {
    let entries = fs::read_dir(directory).and_then(Iterator::collect::<Result<Vec<_>, _>>);
    for entry in entries.with_context(|| format!("cannot read {}", escape_os(directory)))? {
        let path = entry.path();
        if entry.file_name().as_encoded_bytes().starts_with(b".") {
            continue;
        }
        // A link to a directory is not followed, since it could lead in a circle.
        if entry.file_type()?.is_dir() {
            gather(&path, files)?;
        } else {
            files.push(path);
        }
    }
    Ok(())
}

fn is_parquet(start: &[u8]) -> bool {
    start.starts_with(b"PAR1") || start.starts_with(b"collector journal ")
}

/// Whether a file that starts so is one of our stored runs.
pub fn holds_counts(start: &[u8]) -> bool {
    is_parquet(start) || start.starts_with(b"time,duration_ns,") || start.starts_with(b"{\"time\":")
}

/// `None` for a file that is empty.
pub fn open(path: &Path, interest: Interest) -> Result<Option<Box<dyn Table>>> {
    // A store may have packed its journal since it was listed.
    let packed = |error| {
        if is_journal(path) { File::open(path.with_extension("parquet")) } else { Err(error) }
    };
    let (file, mut start) = (File::open(path).or_else(packed)?, Vec::new());
    (&file).take(32).read_to_end(&mut start)?;
    ensure!(
        !start.starts_with(b"collector sched"),
        Failure::usage("it is a recording; `collector sched list` reads those")
    );
    if is_parquet(&start) {
        ensure!(
            file.metadata()?.is_file(),
            "Parquet cannot be read from a pipe; save it as a file"
        );
        return open_parquet(file, &start, interest).map(Some);
    }
    let mut lines = Lines::new(file, start)?;
    if !lines.advance()? {
        return Ok(None);
    }
    Ok(Some(if lines.line.trim_ascii().starts_with(b"{") {
        // Unlike a CSV file's, its first line is a row.
        lines.put_back();
        Box::new(Text { dialect: Json::default(), lines })
    } else {
        Box::new(Text { dialect: Csv::new(&mut lines)?, lines })
    }))
}

#[cfg(feature = "parquet")]
fn open_parquet(file: File, start: &[u8], interest: Interest) -> Result<Box<dyn Table>> {
    Ok(match start.starts_with(b"PAR1") {
        true => Box::new(super::columns::Columns::new(file, interest)?),
        false => Box::new(super::frames::Frames::new(file, start, interest)?),
    })
}

#[cfg(not(feature = "parquet"))]
fn open_parquet(_: File, _: &[u8], _: Interest) -> Result<Box<dyn Table>> {
    anyhow::bail!("this build reads no Parquet; build it with the feature parquet")
}
