//! The command line: each command's arguments, and the dispatch to the module that does its work.

mod count;
mod doctor;
mod explain;
mod format;
mod generate;
mod list;
mod options;
#[cfg(feature = "serve")]
mod pause;
#[cfg(feature = "profile")]
mod profile;
mod report;
#[cfg(feature = "sched")]
mod sched;
#[cfg(feature = "serve")]
mod serve;
mod stat;
#[cfg(feature = "top")]
mod top;
mod when;

use std::{
    env,
    ffi::{OsStr, OsString},
    path::Path,
    process::ExitCode,
};

use anyhow::Result;
use clap::{
    CommandFactory as _, FromArgMatches as _, Parser, Subcommand,
    error::{ContextKind, ErrorKind},
};

use tracing::error;

pub use crate::runtime::memory::Allocator;
use crate::{
    cgroups::{CgroupRequest, Value, scratch},
    error::{Failure, FailureKind},
    events::Catalog,
    runtime::{destination, logging, memory, perf_version::PerfVersion, supervision::NotStarted},
    text::{escape_os, escape_prose, nearest, suggest},
};

const VERSION: &str = concat!(env!("CARGO_PKG_VERSION"), " (", env!("COLLECTOR_COMMIT"), ")");

const EXAMPLES: &str = "\
Examples:
  collector explain                            Say which cgroups lose time, and why
  collector                                    Count every cgroup that runs, until Ctrl-C
  collector --cgroups 'system.slice/*' -I 1s   Report on each service, every second
  collector -M ipc,mpki -d 10s -o run.csv      Write two metrics and their events to a file";

const PERF_HINT: &str =
    "this perf is collector, which only replaces perf stat, perf list and perf --version";

/// Performance counters for every cgroup, all the time.
#[derive(Parser)]
#[command(name = "collector", version = VERSION, args_conflicts_with_subcommands = true, subcommand_value_name = "SUBCOMMAND", after_help = EXAMPLES, max_term_width = 100)]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    count: count::Args,
}

#[derive(Subcommand)]
enum Command {
    /// Say why cgroups are slow, and who is to blame
    Explain(Box<explain::Args>),
    /// List the events that this machine can count
    List(list::Args),
    /// Check this machine and suggest fixes
    Doctor(doctor::Args),
    /// Count events with the flags and output of perf stat
    Stat(Box<stat::Args>),
    /// Run as a daemon that exports counts to Prometheus and OpenTelemetry
    #[cfg(feature = "serve")]
    Serve(Box<serve::Args>),
    /// Pause the running daemons, so that another tool can use the hardware counters
    #[cfg(feature = "serve")]
    Pause(pause::Args),
    /// Sample stack traces to find which code causes an event
    #[cfg(feature = "profile")]
    Profile(Box<profile::Args>),
    /// Watch cgroups live in the terminal, or play back a stored run
    #[cfg(feature = "top")]
    Top(Box<top::Args>),
    /// Show totals, comparisons and charts from stored runs
    Report(Box<report::Args>),
    /// Record how a workload is scheduled, and replay it
    #[cfg(feature = "sched")]
    Sched(sched::Args),
    /// Write the man pages and shell completions
    Generate(generate::Args),
}

/// Runs the command that the process's arguments give.
pub fn main() -> ExitCode {
    memory::explain_crashes();
    logging::init();
    let code = dispatch(env::args_os().collect()).unwrap_or_else(|error| {
        let code = error.downcast_ref::<NotStarted>().map(|failure| failure.code);
        let failure = Failure::of_any(error);
        // The error that ends a command reads the same in all of them, whatever the daemon's log
        // format.
        logging::set_format(logging::Format::Plain);
        error!("{failure}");
        code.unwrap_or(if failure.is_usage() { 2 } else { 1 })
    });
    logging::finish();
    ExitCode::from(code)
}

fn dispatch(words: Vec<OsString>) -> Result<u8> {
    let word = |index: usize| words.get(index).map(escape_os).unwrap_or_default();
    if word(1) == scratch::SWEEP {
        return Ok(scratch::sweep().map(|()| 0)?);
    }
    let is_called_as_perf = Path::new(&word(0)).ends_with("perf");
    if is_called_as_perf {
        match word(1).as_str() {
            "stat" | "list" => {}
            "--version" | "-v" | "version" => {
                return print_perf_version(word(2) == "--build-options");
            }
            "-vv" => return print_perf_version(true),
            "" => {
                return Err(Failure::usage("no subcommand was given").with_hint(PERF_HINT).into());
            }
            other => {
                return Err(Failure::usage(format!("perf {other} is not supported"))
                    .with_hint(PERF_HINT)
                    .into());
            }
        }
    }
    let matches = match Cli::command().try_get_matches_from(&words) {
        Ok(matches) => matches,
        Err(error) => match error.get(ContextKind::InvalidArg) {
            Some(flag) if error.kind() == ErrorKind::UnknownArgument && word(1) == "stat" => {
                let flag = escape_os(flag.to_string());
                return Err(Failure::usage(format!("stat does not support {flag}"))
                    .with_hint("`collector stat --help` lists the supported flags")
                    .into());
            }
            Some(_) if is_unknown_subcommand(&error, &word(1)) => {
                let cli = Cli::command();
                let names = cli.get_subcommands().map(clap::Command::get_name);
                let fallback =
                    "`collector --help` lists the subcommands. To run a program, put -- before it";
                let hint = suggest(nearest(&word(1), names), fallback);
                return Err(Failure::usage(format!("there is no subcommand {}", word(1)))
                    .with_hint(hint)
                    .into());
            }
            _ => return handle_clap_error(error),
        },
    };
    crate::host::keep_spare_descriptors()?;
    let cli = Cli::from_arg_matches(&matches)?;
    let outcome = match (cli.command, matches.subcommand()) {
        (Some(Command::Explain(args)), _) => explain::run(&args),
        (Some(Command::List(args)), _) => list::run(&args, is_called_as_perf),
        (Some(Command::Doctor(args)), _) => doctor::run(&args),
        (Some(Command::Stat(args)), Some((_, matches))) => stat::run(&args, matches),
        #[cfg(feature = "serve")]
        (Some(Command::Serve(args)), _) => serve::run(&args, &words[2..]),
        #[cfg(feature = "serve")]
        (Some(Command::Pause(args)), _) => pause::run(args),
        #[cfg(feature = "top")]
        (Some(Command::Top(args)), _) => top::run(&args),
        (Some(Command::Report(args)), _) => report::run(&args),
        #[cfg(feature = "sched")]
        (Some(Command::Sched(args)), _) => sched::run(args),
        #[cfg(feature = "profile")]
        (Some(Command::Profile(args)), _) => profile::run(*args),
        (Some(Command::Generate(args)), _) => generate::run(&args, &Cli::command()),
        _ => count::run(cli.count),
    };
    outcome.map_err(|error| match swallowed_subcommand(&error, &matches) {
        Some(name) => Failure::usage(format!("--cgroups read the subcommand {name} as a cgroup"))
            .with_hint(format!("a subcommand comes first: collector {name} ..."))
            .into(),
        None => error,
    })
}

/// Of perf's build options, only one concerns `stat` and `list`.
fn print_perf_version(with_build_options: bool) -> Result<u8> {
    let mut text = PerfVersion::from_environment()?.line().to_owned();
    if with_build_options {
        let state = if Catalog::has_libpfm() { "on " } else { "OFF" };
        text += &format!("{:>22}: [ {state} ]  # HAVE_LIBPFM\n", "libpfm4");
    }
    destination::print(&text).map(|()| 0)
}

/// A value of `--cgroups` that names no cgroup, because it was meant as a subcommand.
fn swallowed_subcommand(error: &anyhow::Error, matches: &clap::ArgMatches) -> Option<String> {
    error.downcast_ref().filter(|failure: &&Failure| failure.kind == FailureKind::Cgroup)?;
    let cli = Cli::command();
    let mut values = matches.try_get_raw("cgroups").ok()??;
    let is_not_a_cgroup = |value: &OsStr| {
        let values = vec![Value::new(value.into())];
        CgroupRequest { values, ..CgroupRequest::default() }.resolve().is_err()
    };
    values
        .find(|value| cli.find_subcommand(value).is_some() && is_not_a_cgroup(value))
        .map(escape_os)
}

fn is_unknown_subcommand(error: &clap::Error, first: &str) -> bool {
    let unknown =
        error.get(ContextKind::InvalidArg).filter(|_| error.kind() == ErrorKind::UnknownArgument);
    !first.starts_with('-') && unknown.is_some_and(|unknown| unknown.to_string() == first)
}

/// Prints the help or the version, or turns clap's error into one of ours.
fn handle_clap_error(mut error: clap::Error) -> Result<u8> {
    if !error.use_stderr() || error.kind() == ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand {
        error.exit();
    }
    if error.kind() == ErrorKind::UnknownArgument {
        // clap would suggest passing it after `--`, but what follows that is a command to run.
        error.remove(ContextKind::Suggested);
    }
    let message = error.render().to_string();
    let lines: Vec<_> =
        message.trim_start_matches("error: ").trim_end().lines().map(escape_prose).collect();
    Err(Failure::usage(lines.join("\n")).into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_help_texts_match_their_snapshots() {
        let mut cli = Cli::command().term_width(100);
        cli.build();
        insta::assert_snapshot!("collector", cli.render_long_help());
        for command in cli.get_subcommands_mut().filter(|command| command.get_name() != "help") {
            insta::assert_snapshot!(command.get_name().to_owned(), command.render_long_help());
        }
    }
}
