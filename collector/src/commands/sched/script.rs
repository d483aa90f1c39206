//! The arguments of `collector sched script`.

use std::path::PathBuf;

use anyhow::Result;

use crate::sched::{input::ScriptSource, output};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    input: Input,
    /// Write to FILE [default: standard output]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
}

// Shared with `sched replay`.
#[derive(clap::Args)]
pub struct Input {
    /// A recording or a script, or - for standard input
    pub file: PathBuf,
    /// Keep only the tasks with this id or name, or in this cgroup. Globs are allowed
    #[arg(short, long, value_name = "TASK,...")]
    select: Vec<String>,
    /// When a selected task waits for one that is not selected, sleep for as long as the recorded
    /// wait took. Without this, such waits are dropped
    #[arg(short, long)]
    preserve_timing: bool,
}

impl Input {
    pub fn source(&self) -> ScriptSource<'_> {
        ScriptSource {
            file: &self.file,
            select: &self.select,
            preserve_timing: self.preserve_timing,
        }
    }
}

pub fn run(args: &Args) -> Result<u8> {
    output::write_script(&args.input.source(), args.output.as_deref())?;
    Ok(0)
}
