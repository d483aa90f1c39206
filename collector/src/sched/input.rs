//! Opens the recording or the script that a command was given.

use std::{
    fs::File,
    io::{self, BufReader, Read},
    path::Path,
};

use anyhow::{Context as _, Result, ensure};
use tracing::info;

use super::{
    recording::{MAGIC_STEM, Reader, not_a_recording},
    script::Script,
    wording::counted,
};
use crate::{
    error::{Failure, FailureKind},
    host::text_file,
    runtime::logging::warn_all,
    stored,
    text::escape_os,
};

/// Enough for a script with the greatest number of lines that is allowed.
const MAX_SCRIPT_MIB: u64 = 256;
/// The first bytes of a file, by which its format is recognised.
const PREFIX_BYTES: u64 = 32;

struct Input {
    bytes: Box<dyn Read>,
    is_recording: bool,
}

pub fn cannot_read(file: &Path) -> String {
    format!("cannot read {}", escape_os(file))
}

/// `-` is standard input. A file of stored counts is refused.
fn open(file: &Path) -> Result<Input, Failure> {
    let unreadable = |error| Failure::usage(cannot_read(file)).with_cause(Failure::of_path(error));
    let mut bytes: Box<dyn Read> = if file == "-" {
        Box::new(io::stdin().lock())
    } else {
        Box::new(BufReader::with_capacity(64 << 10, File::open(file).map_err(unreadable)?))
    };
    let mut prefix = Vec::new();
    bytes.by_ref().take(PREFIX_BYTES).read_to_end(&mut prefix).map_err(unreadable)?;
    if stored::holds_counts(&prefix) {
        let what = format!("{} holds event counts, not scheduling data", escape_os(file));
        return Err(Failure::usage(what).with_hint("`collector report` reads those"));
    }
    let is_recording = prefix.starts_with(MAGIC_STEM);
    Ok(Input { bytes: Box::new(io::Cursor::new(prefix).chain(bytes)), is_recording })
}

pub fn open_recording(file: &Path) -> Result<Reader<Box<dyn Read>>> {
    let input = open(file)?;
    ensure!(input.is_recording, not_a_recording(FailureKind::Usage, &escape_os(file)));
    Reader::new(input.bytes).with_context(|| cannot_read(file))
}

/// A recording or a script, and which of its tasks to keep.
pub struct ScriptSource<'a> {
    pub file: &'a Path,
    /// Ids, names or cgroups. If there are none, every task is kept.
    pub select: &'a [String],
    /// A wait for a task that is not selected becomes a sleep, instead of being dropped.
    pub preserve_timing: bool,
}

impl ScriptSource<'_> {
    pub fn load(&self) -> Result<Script> {
        let mut script = self.load_all_tasks()?;
        let selected = script.select(self.select)?;
        let dropped = script.retain(&selected, self.preserve_timing);
        if dropped > 0 && !self.preserve_timing {
            info!(
                "{} dropped, because the task that was waited for is not selected; \
                 --preserve-timing keeps such waits as sleeps of the recorded length",
                counted(dropped, "wait was", "waits were")
            );
        }
        Ok(script)
    }

    fn load_all_tasks(&self) -> Result<Script> {
        let file = self.file;
        let input = open(file)?;
        if input.is_recording {
            let mut reader = Reader::new(input.bytes).with_context(|| cannot_read(file))?;
            let script = Script::from_recording(&mut reader).with_context(|| cannot_read(file))?;
            warn_all(reader.warnings());
            ensure!(
                !script.tasks.is_empty(),
                Failure::new(format!("{} holds no task", escape_os(file)))
                    .with_cause("none of the selected tasks ran while it was recorded")
                    .with_hint("record again")
            );
            return Ok(script);
        }
        let text = text_file::text_from(input.bytes, MAX_SCRIPT_MIB).map_err(|cause| {
            Failure::usage(format!("{} as a recording or a script", cannot_read(file)))
                .with_cause(cause)
        })?;
        Ok(Script::parse(&text).map_err(|error| error.in_file(file))?)
    }
}
