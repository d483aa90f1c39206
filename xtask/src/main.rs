//! The project's own commands: `cargo xtask --help`.

mod arch;
mod audit;
mod conda;
mod dist;
mod ebpf;
mod fuzz;
mod installs;
mod peers;
mod shell;
mod suites;
mod toolchain;
mod vm;

use std::{ffi::OsString, process::ExitCode};

use clap::Parser;

#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Build collector and run it as root, with these arguments
    #[command(disable_help_flag = true)]
    Run {
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        arguments: Vec<OsString>,
    },
    /// Run all the tests; those against the kernel run as root
    Test {
        /// Run only the tests against the kernel whose names hold this
        filter: Option<String>,
    },
    /// Run the tests against the kernel in QEMU guests
    Vm(vm::Args),
    /// Run the seeded storm for longer
    Storm {
        #[arg(long, default_value_t = 1)]
        seed: u64,
        #[arg(long, default_value_t = 200_000)]
        steps: u64,
    },
    /// Measure the cost beside perf; `cargo xtask bench --help` has the options
    #[command(disable_help_flag = true)]
    Bench {
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        arguments: Vec<OsString>,
    },
    /// Fuzz the parser of events and metrics, or the readers of recordings and scripts
    Fuzz {
        #[arg(value_parser = ["events", "sched"])]
        target: String,
        #[arg(long, default_value_t = 600)]
        seconds: u32,
    },
    /// Make the archives and packages, in target/dist
    Dist(dist::Args),
    /// Check the workflow, the licences and the dependencies, and that the crates can be published
    Audit(audit::Args),
    /// Rebuild the kernel object from collector-ebpf
    BuildEbpf(ebpf::Args),
}

fn main() -> ExitCode {
    let outcome = match Task::parse() {
        Task::Run { arguments } => suites::run_in_release("collector", &arguments),
        Task::Test { filter } => suites::test(filter.as_deref()),
        Task::Vm(args) => vm::run(&args),
        Task::Storm { seed, steps } => suites::storm(seed, steps),
        Task::Bench { arguments } => suites::run_in_release("bench", &arguments),
        Task::Fuzz { target, seconds } => fuzz::run(&target, seconds),
        Task::Dist(args) => dist::run(&args),
        Task::Audit(args) => audit::run(&args),
        Task::BuildEbpf(args) => ebpf::run(&args),
    };
    outcome
        .inspect_err(|error| eprintln!("xtask: {error:#}"))
        .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}
