//! The subcommands of `collector sched`, which records a workload's scheduling and replays it.

mod list;
mod record;
mod replay;
mod script;
mod timeline;

use anyhow::Result;

#[derive(clap::Args)]
#[command(subcommand_value_name = "SUBCOMMAND")]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Record when tasks run, sleep, wait for each other, fork and exit
    Record(Box<record::Args>),
    /// List a recording's tasks as a tree, with their CPU time (burn), sleep and run-queue wait
    List(list::Args),
    /// Convert a recording to a text script that you can edit and replay
    Script(script::Args),
    /// Replay a recording or a script with real threads and processes
    Replay(replay::Args),
    /// Convert a recording to a trace that Perfetto can open
    Timeline(timeline::Args),
}

pub fn run(args: Args) -> Result<u8> {
    match args.command {
        Command::Record(args) => record::run(*args),
        Command::List(args) => list::run(&args),
        Command::Script(args) => script::run(&args),
        Command::Replay(args) => replay::run(&args),
        Command::Timeline(args) => timeline::run(&args),
    }
}
