//! `report --recover` and `--snapshot`: converting journals to Parquet.

use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, ensure};
use tracing::{error, info, warn};

use super::{
    console::Console,
    inputs::{check_files, find_files},
};
use crate::{
    error::Failure,
    runtime::destination::Destination,
    stored::{is_store_file, journal},
    text::escape_os,
};

/// Returns the exit code. A file that fails does not stop the others.
pub fn recover(paths: &[PathBuf]) -> Result<u8> {
    let mut code = 0;
    let mut has_journal = false;
    for file in find_files(paths, &mut Console::new())? {
        let Some(outcome) = journal::recover(&file).transpose() else { continue };
        has_journal = true;
        match outcome {
            Ok((path, 0)) => info!("{} is now Parquet", escape_os(path)),
            Ok((path, left_out)) => warn!(
                "{} is now Parquet, without its last {left_out} bytes, which were incomplete or \
                 damaged",
                escape_os(path)
            ),
            Err(failure) => {
                error!("{}", Failure::of_any(failure));
                code = 1;
            }
        }
    }
    if !has_journal {
        info!("there is no unfinished file to recover");
    }
    Ok(code)
}

/// Writes what the one journal among `paths` has so far.
pub fn snapshot(paths: &[PathBuf], output: Option<&Path>) -> Result<u8> {
    let files = find_files(paths, &mut Console::new())?;
    check_files(&files, output, false)?;
    let mut journals = Vec::new();
    for path in &files {
        journals.extend(journal::open(path)?.map(|file| (path, file)));
        ensure!(
            journals.len() < 2,
            Failure::usage("there is more than one journal")
                .with_hint("name one file or one store")
        );
    }
    let (path, file) = journals.pop().ok_or_else(|| {
        Failure::new("there is no journal to copy")
            .with_hint("other programs can read these files as they are")
    })?;
    let directory = |file: &Path| std::path::absolute(file).ok()?.parent()?.canonicalize().ok();
    let output_directory = output.filter(|output| *output != "-").and_then(directory);
    ensure!(
        !is_store_file(path) || output_directory != directory(path),
        Failure::usage("a copy inside the store would make its intervals count twice")
            .with_hint("give -o a file in another directory")
    );
    let destination = Destination::chosen(output)?;
    let bytes =
        journal::snapshot(file).with_context(|| format!("cannot read {}", escape_os(path)))?;
    destination.answer(|out| Ok(out.write_all(&bytes)?))?;
    Ok(0)
}
