//! The arguments of `collector sched list`.

use std::path::PathBuf;

use anyhow::Result;

use crate::{commands::format, error::Failure, output, sched::output::write_list};

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Table,
    Csv,
    Json,
}

#[derive(clap::Args)]
pub struct Args {
    /// A recording, or - for standard input
    file: PathBuf,
    /// The output format. json is JSON Lines [default: from the extension of -o, otherwise table]
    #[arg(long, ignore_case = true)]
    format: Option<Format>,
    /// Write to FILE [default: standard output]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
}

pub fn run(args: &Args) -> Result<u8> {
    let format = match args.format {
        Some(Format::Table) => output::Format::Table,
        Some(Format::Csv) => output::Format::Csv,
        Some(Format::Json) => output::Format::Json,
        None => {
            format::Format::choose(None, args.output.as_deref())?.as_text().ok_or_else(|| {
                Failure::usage("the list of tasks cannot be written as Parquet")
                    .with_hint("name a .csv or .jsonl file")
            })?
        }
    };
    write_list(&args.file, format, args.output.as_deref())?;
    Ok(0)
}
