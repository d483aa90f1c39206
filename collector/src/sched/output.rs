//! Converts a recording to a list, a script or a timeline, and writes that out.

use std::{
    io::{self, IsTerminal as _, Write},
    path::Path,
};

use anyhow::{Context as _, Result};

use super::{
    input::{ScriptSource, cannot_read, open_recording},
    list, timeline, totals,
};
use crate::{
    error::Failure,
    output::Format,
    runtime::{
        destination::{Destination, refuse_to_overwrite},
        logging::warn_all,
    },
    text::escape_os,
};

/// For binary output: fails if `output` is standard output, and that is a terminal.
pub fn refuse_a_terminal(output: &Path) -> Result<(), Failure> {
    if output == "-" && io::stdout().is_terminal() {
        return Err(Failure::usage("the output is not text, so it cannot go to a terminal")
            .with_hint("give -o a file, or use a pipe"));
    }
    Ok(())
}

pub fn write_list(file: &Path, format: Format, output: Option<&Path>) -> Result<()> {
    let mut reader = open_recording(file)?;
    let tasks = totals::read(&mut reader).with_context(|| cannot_read(file))?;
    warn_all(reader.warnings());
    write_to(output, file, |out| Ok(list::write(out, format, &tasks, reader.time)?))
}

pub fn write_script(source: &ScriptSource<'_>, output: Option<&Path>) -> Result<()> {
    let script = source.load()?;
    write_to(output, source.file, |out| Ok(write!(out, "{script}")?))
}

pub fn write_timeline(file: &Path, output: &Path) -> Result<()> {
    let mut reader = open_recording(file)?;
    write_to(Some(output), file, |mut out| timeline::write(&mut reader, &mut out))?;
    let name = escape_os(file);
    warn_all(reader.warnings().iter().map(|warning| format!("{name}: {warning}")));
    Ok(())
}

fn write_to(
    output: Option<&Path>,
    input: &Path,
    write: impl FnMut(&mut dyn Write) -> Result<()>,
) -> Result<()> {
    refuse_to_overwrite(output, input)?;
    Destination::chosen(output)?.answer(write)
}
