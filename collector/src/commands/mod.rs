//! The command line. Each command is a thin choice of source and sink.

mod count;
mod destination;
mod diagnostics;
mod doctor;
mod list;
mod options;
mod ready;
mod run;
mod signals;
mod workload;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

const EXAMPLES: &str = "\
Examples:
  collector                                  every cgroup that runs, until Ctrl-C
  collector --cgroups 'system.slice/*' -I 1s each service, every second
  collector -M ipc,mpki -d 10s -o run.csv    two ratios and their events, to a file";

/// Performance counters for every cgroup, all the time.
#[derive(Parser)]
#[command(name = "collector", version, args_conflicts_with_subcommands = true, after_help = EXAMPLES, max_term_width = 100)]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    count: count::Args,
}

#[derive(Subcommand)]
enum Command {
    /// The events that this machine can count
    List(list::Args),
    /// What works on this machine, what does not, and the mend
    Doctor(doctor::Args),
}

/// A wrong call, which exits with 2 like those that clap finds.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct Usage(String);

/// Runs the command that the process's arguments give.
pub fn main() -> ExitCode {
    let cli = Cli::parse();
    let outcome = match cli.command {
        None => count::run(cli.count),
        Some(Command::List(args)) => list::run(&args),
        Some(Command::Doctor(args)) => doctor::run(&args),
    };
    ExitCode::from(outcome.unwrap_or_else(|error| {
        diagnostics::say(format_args!("{error:#}"));
        let is_usage =
            error.is::<Usage>() || error.downcast_ref().is_some_and(crate::Error::is_usage);
        if is_usage { 2 } else { 1 }
    }))
}
