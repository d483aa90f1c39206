//! The arguments of `collector sched timeline`.

use std::path::PathBuf;

use anyhow::{Result, bail};

use crate::{error::Failure, sched::output};

#[derive(clap::Args)]
pub struct Args {
    /// A recording, or - for standard input
    file: PathBuf,
    /// Write to FILE, such as run.pftrace
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
}

pub fn run(args: &Args) -> Result<u8> {
    output::refuse_a_terminal(&args.output)?;
    if args.output.extension().is_some_and(|extension| extension == "json") {
        bail!(
            Failure::usage("a timeline is written in Perfetto's protobuf format, not as JSON")
                .with_hint("give -o a name that ends in .pftrace")
        );
    }
    output::write_timeline(&args.file, &args.output)?;
    Ok(0)
}
