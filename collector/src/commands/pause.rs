//! `collector pause`.

use std::{ffi::OsString, time::Duration};

use anyhow::Result;

use super::serve::RunDir;
use crate::{
    daemon::{self, PauseRequest},
    error::Failure,
    runtime::{supervision::CommandSpec, values},
};

const DEFAULT_TIME: Duration = Duration::from_secs(5 * 60);
const LONGEST_TIME: Duration = Duration::from_secs(24 * 3600);

#[derive(clap::Args)]
pub struct Args {
    /// Resume counting after TIME [default: when COMMAND ends but at most 24h, or 5m if there is no
    /// COMMAND]
    #[arg(long = "for", value_name = "TIME", value_parser = time)]
    time: Option<Duration>,
    /// End the pause now
    #[arg(long, conflicts_with_all = ["time", "COMMAND"])]
    end: bool,
    #[command(flatten)]
    run_dir: RunDir,
    /// Run this command once the counters are free, and resume counting when it ends
    #[arg(last = true, id = "COMMAND")]
    workload: Vec<OsString>,
}

fn time(text: &str) -> Result<Duration, Failure> {
    let time = values::time(text).map_err(Failure::usage)?;
    if time > LONGEST_TIME {
        return Err(
            Failure::usage("a pause lasts at most 24h").with_hint("for longer, stop the daemon")
        );
    }
    Ok(time)
}

pub fn run(args: Args) -> Result<u8> {
    let command_spec = CommandSpec::new(args.workload);
    let request = if args.end {
        PauseRequest::End
    } else if command_spec.is_some() {
        PauseRequest::Hold(args.time.unwrap_or(LONGEST_TIME))
    } else {
        PauseRequest::Pause(args.time.unwrap_or(DEFAULT_TIME))
    };
    daemon::pause(&args.run_dir.run_dir, request, command_spec)
}
