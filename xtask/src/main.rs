//! The project's own commands: `cargo xtask --help`.

mod arch;
mod audit;
mod chart;
mod conda;
mod dist;
mod ebpf;
mod fuzz;
mod installs;
mod kernel_source;
mod peers;
mod perf_releases;
mod shell;
mod stack_size;
mod suites;
mod test_list;
mod toolchain;
mod vm;

use std::{ffi::OsString, path::PathBuf, process::ExitCode};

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
    /// Run the unit tests, then the black-box tests, which run as root
    Test {
        /// Run only the unit and black-box tests whose names contain NAME
        #[arg(value_name = "NAME")]
        filter: Option<String>,
    },
    /// Run the black-box tests in QEMU guests
    Vm(vm::Args),
    /// Run the randomized stress test (the storm) for longer, or with another seed
    Storm {
        #[arg(long, default_value_t = 1)]
        seed: u64,
        #[arg(long, default_value_t = 200_000)]
        steps: u64,
    },
    /// Compare the estimates of --max-overhead with known counts, in many runs of four workloads
    Sampling {
        /// Of each workload
        #[arg(long, default_value_t = 100)]
        runs: u64,
        /// Of each run
        #[arg(long, default_value_t = 10)]
        seconds: u64,
    },
    /// Plant causes of slowness in real programs, and score `collector explain` on them. It needs
    /// Debian's postgresql, redis-server and stress-ng
    Scenes {
        #[arg(long, default_value_t = 1)]
        seed: u64,
        #[arg(long, default_value_t = 52)]
        count: u64,
    },
    /// Count how often `report --compare` reports a change between runs of the same work, and how
    /// often it finds 10% more work
    Comparisons {
        #[arg(long, default_value_t = 100)]
        count: u64,
    },
    /// Measure the overhead and compare it with perf's; `cargo xtask bench --help` has the options
    #[command(disable_help_flag = true)]
    Bench {
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        arguments: Vec<OsString>,
    },
    /// Compare every event of six CPUs with perf's, and our own tables with the kernel's
    CheckEvents,
    /// Fuzz the parser of events and metrics, the reader of event tables, or the readers of
    /// recordings and scripts
    Fuzz {
        #[arg(value_parser = ["events", "tables", "sched"])]
        target: String,
        #[arg(long, default_value_t = 600)]
        seconds: u32,
    },
    /// Make the archives and packages, in target/dist
    Dist(dist::Args),
    /// Put the kernel's event tables and their licence in DIR/usr/share, for a container image
    EventTables {
        #[arg(value_name = "DIR")]
        directory: PathBuf,
    },
    /// Generate the plain Kubernetes manifest from the Helm chart
    Manifest(chart::Args),
    /// Check the workflow, the licences and the dependencies, and that the crates can be published
    Audit(audit::Args),
    /// Rebuild the BPF objects from collector-ebpf
    BuildEbpf(ebpf::Args),
}

fn main() -> ExitCode {
    let outcome = match Task::parse() {
        Task::Run { arguments } => suites::run_in_release("collector", &arguments),
        Task::Test { filter: None } => suites::test_all(),
        Task::Test { filter: Some(name) } => suites::test_matching(&name),
        Task::Vm(args) => vm::run(&args),
        Task::Storm { seed, steps } => suites::storm(seed, steps),
        Task::Sampling { runs, seconds } => suites::sampling(runs, seconds),
        Task::Scenes { seed, count } => suites::scenes(seed, count),
        Task::Comparisons { count } => suites::comparisons(count),
        Task::Bench { arguments } => suites::run_in_release("bench", &arguments),
        Task::CheckEvents => suites::check_events(),
        Task::Fuzz { target, seconds } => fuzz::run(&target, seconds),
        Task::Dist(args) => dist::run(&args),
        Task::EventTables { directory } => dist::lay_out_event_tables(&directory),
        Task::Manifest(args) => chart::write_manifest(&args),
        Task::Audit(args) => audit::run(&args),
        Task::BuildEbpf(args) => ebpf::run(&args),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("xtask: {error:#}");
            ExitCode::FAILURE
        }
    }
}
