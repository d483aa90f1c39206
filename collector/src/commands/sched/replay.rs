//! The arguments of `collector sched replay`.

use std::path::PathBuf;

use anyhow::Result;

use super::script::Input;
use crate::{
    output::Format,
    sched::{
        output::{write_list, write_script},
        replay::{self, Quota},
    },
};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    input: Input,
    /// Check that the tasks can be replayed, but do not run them
    #[arg(short = 'n', long)]
    dry_run: bool,
    /// Recreate the tasks' cgroups under the cgroup directory DIR, and run the tasks in them
    #[arg(long, value_name = "DIR")]
    under: Option<PathBuf>,
    /// Run the tasks in copies of their cgroups, and limit CGROUP to this many CPUs, as in
    /// batch=0.5
    #[arg(long, value_name = "CGROUP=CPUS", value_delimiter = ',', conflicts_with_all = ["under", "list", "script"])]
    quota: Vec<Quota>,
    /// List the tasks instead of replaying them, as `sched list` does
    #[arg(short, long, conflicts_with_all = ["script", "select", "preserve_timing", "under"])]
    list: bool,
    /// Print the script instead of replaying it, as `sched script` does
    #[arg(short = 'g', long, conflicts_with = "under")]
    script: bool,
}

pub fn run(args: &Args) -> Result<u8> {
    if args.list {
        write_list(&args.input.file, Format::Table, None)?;
    } else if args.script {
        write_script(&args.input.source(), None)?;
    } else {
        replay::run(&replay::Request {
            source: args.input.source(),
            under: args.under.as_deref(),
            quotas: &args.quota,
            dry_run: args.dry_run,
        })?;
    }
    Ok(0)
}
