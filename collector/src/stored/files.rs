//! Finding stored files, and detecting their formats by their content.

use std::{
    fs::{self, File},
    io::Read as _,
    path::{Path, PathBuf},
};

use anyhow::{Context as _, Result, ensure};

use super::{
    csv::Csv,
    json::Json,
    table::{ReadOptions, Table},
    text::{Lines, Text},
};
use crate::{error::Failure, text::escape_os};

/// What a store calls a file that is not yet Parquet.
pub const JOURNAL: &str = "journal";
/// The time in the name of a store's file, as in `node_20260131T143000.000Z.parquet`.
pub const STORE_STAMP: &str = "%Y%m%dT%H%M%S%.3fZ";
const EXTENSIONS: [&str; 7] = ["parquet", JOURNAL, "csv", "tsv", "json", "jsonl", "ndjson"];

/// A file itself, or the stored runs in a directory and below it, by name. `-` is standard input.
pub fn expand(path: &Path, warn: impl FnOnce(String)) -> Result<Vec<PathBuf>> {
    if path == "-" {
        return Ok(vec!["/dev/stdin".into()]);
    }
    let name = escape_os(path);
    let found = fs::metadata(path).map_err(|error| {
        Failure::usage(format!("cannot read {name}"))
            .with_cause(error)
            .with_hint("name a stored run, or a directory of them")
    })?;
    if !found.is_dir() {
        return Ok(vec![path.into()]);
    }
    let mut all = Vec::new();
    list_files(path, &mut all)?;
    all.sort();
    let (files, others): (Vec<_>, Vec<_>) = all.into_iter().partition(|file| {
        let is_gzip = file.extension().is_some_and(|last| last.eq_ignore_ascii_case("gz"));
        let plain = if is_gzip { file.with_extension("") } else { file.clone() };
        let extension = plain.extension().unwrap_or_default();
        EXTENSIONS.iter().any(|known| extension.eq_ignore_ascii_case(known))
    });
    if let [first, rest @ ..] = &others[..] {
        let first = escape_os(first);
        let files = match rest.len() {
            0 => first,
            more => format!("{first} and {more} more"),
        };
        warn(format!(
            "skipped {files}: not the extension of a stored run; to read such a file, name it \
             directly"
        ));
    }
    ensure!(
        !files.is_empty(),
        Failure::new(format!("{name} holds no Parquet, CSV or JSON Lines file"))
            .with_hint("if it is a new store, wait for its first interval")
    );
    // A crash while a journal was packed leaves both.
    let is_packed = |file: &PathBuf| {
        is_journal(file) && files.binary_search(&file.with_extension("parquet")).is_ok()
    };
    Ok(files.iter().filter(|file| !is_packed(file)).cloned().collect())
}

pub fn is_journal(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == JOURNAL)
}

/// Whether the file is named as `serve --store` names its files.
pub fn is_store_file(path: &Path) -> bool {
    let stem = path.file_stem().and_then(|stem| stem.to_str());
    stem.and_then(|stem| stem.rsplit_once('_'))
        .is_some_and(|(_, stamp)| jiff::civil::DateTime::strptime(STORE_STAMP, stamp).is_ok())
}

fn list_files(directory: &Path, files: &mut Vec<PathBuf>) -> Result<()> {
    let entries = fs::read_dir(directory).and_then(Iterator::collect::<Result<Vec<_>, _>>);
    for entry in entries.with_context(|| format!("cannot read {}", escape_os(directory)))? {
        let path = entry.path();
        if entry.file_name().as_encoded_bytes().starts_with(b".") {
            continue;
        }
        // A link to a directory is not followed, since it could form a loop.
        if entry.file_type()?.is_dir() {
            list_files(&path, files)?;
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
pub fn open(path: &Path, options: ReadOptions) -> Result<Option<Box<dyn Table>>> {
    // A store may have packed its journal since it was listed.
    let packed = |error| {
        if is_journal(path) { File::open(path.with_extension("parquet")) } else { Err(error) }
    };
    let file = File::open(path).or_else(packed)?;
    let mut start = Vec::new();
    (&file).take(32).read_to_end(&mut start)?;
    ensure!(
        !start.starts_with(b"collector sched"),
        Failure::usage("it is a scheduler recording")
            .with_hint("`collector sched list` reads those")
    );
    if is_parquet(&start) {
        ensure!(
            file.metadata()?.is_file(),
            Failure::new("Parquet cannot be read from a pipe").with_hint("save it as a file")
        );
        return open_parquet(file, &start, options).map(Some);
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
fn open_parquet(file: File, start: &[u8], options: ReadOptions) -> Result<Box<dyn Table>> {
    Ok(match start.starts_with(b"PAR1") {
        true => Box::new(super::columns::Columns::new(file, options)?),
        false => Box::new(super::frames::Frames::new(file, start, options)?),
    })
}

#[cfg(not(feature = "parquet"))]
fn open_parquet(_: File, _: &[u8], _: ReadOptions) -> Result<Box<dyn Table>> {
    anyhow::bail!(
        Failure::new("this build cannot read Parquet")
            .with_hint("build it with the Cargo feature parquet")
    )
}
