//! `report --recover`: converting unfinished journals to Parquet.

use std::path::PathBuf;

use anyhow::Result;
use tracing::{error, info, warn};

use super::{console::Console, inputs::find_files};
use crate::{error::Failure, stored::journal, text::escape_os};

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
