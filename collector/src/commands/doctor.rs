//! The arguments of `collector doctor`.

use anyhow::Result;

use super::format::Answer;
use crate::{
    doctor::{self, Finding},
    runtime::destination::print,
};

#[derive(clap::Args)]
pub struct Args {
    /// The output format. json is JSON Lines, with one line for each check
    #[arg(long, ignore_case = true, default_value = "table")]
    format: Answer,
    /// Run as the test workload that doctor counts
    #[arg(long = "patient", hide = true)]
    is_test_workload: bool,
}

pub fn run(args: &Args) -> Result<u8> {
    if args.is_test_workload {
        doctor::run_test_workload()?;
        return Ok(0);
    }
    let findings = doctor::check_machine();
    let text = match args.format {
        Answer::Table => doctor::table(&findings),
        Answer::Json => doctor::json_lines(&findings),
    };
    print(&text)?;
    Ok(findings.iter().any(Finding::has_failed).into())
}
