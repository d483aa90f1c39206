//! perf's flags.

use std::{ffi::OsString, os::fd::RawFd, path::PathBuf};

use clap::ArgAction;
use rustix::process::Pid;

use crate::{
    CpuSet,
    commands::options,
    runtime::{supervision, values},
};

/// Ten years.
const LONGEST_MS: i64 = 315_360_000_000;

#[derive(clap::Args)]
#[command(
    args_override_self = true,
    infer_long_args = true,
    after_help = "Any other flag of perf stat is refused."
)]
pub struct Args {
    /// Count on all CPUs [default: the workload if there is one]
    #[arg(short, long)]
    pub all_cpus: bool,
    /// Count on these CPUs
    #[arg(short = 'C', long = "cpu", value_name = "LIST")]
    pub cpus: Option<CpuSet>,
    /// Count these processes, and what they start from now on
    #[arg(short, long, value_name = "PID,...", value_delimiter = ',', value_parser = values::pid)]
    pub pid: Vec<Pid>,
    /// Count these threads, and what they start from now on
    #[arg(short, long, value_name = "TID,...", value_delimiter = ',', value_parser = values::pid, conflicts_with = "pid")]
    pub tid: Vec<Pid>,
    /// Leave out the threads and children that are started later
    #[arg(short = 'i', long)]
    pub no_inherit: bool,
    /// Count the events before it in these cgroups, paired in order
    #[arg(short = 'G', long, value_name = "NAME,...")]
    pub cgroup: Vec<OsString>,
    /// Count every event in each of these cgroups, or in those that match these expressions
    #[arg(long, value_name = "NAME,...", conflicts_with = "cgroup")]
    pub for_each_cgroup: Option<OsString>,
    /// Accepted: cgroups are always counted through BPF
    #[arg(long)]
    bpf_counters: bool,

    /// Events in perf's syntax [default: perf's]
    #[arg(short, long, value_name = "LIST", help_heading = "Events")]
    pub event: Vec<String>,
    /// Add cache events; up to three times
    #[arg(short, long, action = ArgAction::Count, help_heading = "Events")]
    pub detailed: u8,
    /// Count in user mode only
    #[arg(long, conflicts_with = "all_kernel", help_heading = "Events")]
    pub all_user: bool,
    /// Count in the kernel only
    #[arg(long, help_heading = "Events")]
    pub all_kernel: bool,
    /// Do not scale the counts of multiplexed events
    #[arg(long, overrides_with = "scale", help_heading = "Events")]
    pub no_scale: bool,
    #[arg(long, hide = true)]
    scale: bool,

    /// Print the counts of every MS milliseconds
    #[arg(short = 'I', long, value_name = "MS", value_parser = clap::value_parser!(u64).range(..LONGEST_MS as u64), help_heading = "Time")]
    pub interval_print: Option<u64>,
    /// Stop after N intervals
    #[arg(long, value_name = "N", requires = "interval_print", help_heading = "Time")]
    pub interval_count: Option<u32>,
    /// Stop after MS milliseconds
    #[arg(long, value_name = "MS", conflicts_with = "interval_print", value_parser = clap::value_parser!(u64).range(..LONGEST_MS as u64), help_heading = "Time")]
    pub timeout: Option<u64>,
    /// Begin after MS milliseconds; with -1, when --control says so
    #[arg(short = 'D', long, value_name = "MS", default_value_t = 0, allow_negative_numbers = true, value_parser = clap::value_parser!(i64).range(-1..LONGEST_MS), help_heading = "Time")]
    pub delay: i64,
    /// Run the workload N times and print means and spread; 0 is for ever
    #[arg(
        short,
        long,
        value_name = "N",
        default_value_t = 1,
        allow_negative_numbers = true,
        help_heading = "Time"
    )]
    pub repeat: u32,

    /// A line for each CPU
    #[arg(short = 'A', long, help_heading = "Output")]
    pub no_aggr: bool,
    /// Print CSV with this separator
    #[arg(
        short = 'x',
        long,
        value_name = "SEP",
        allow_hyphen_values = true,
        help_heading = "Output"
    )]
    pub field_separator: Option<String>,
    /// Print JSON, an object a line
    #[arg(short, long, conflicts_with = "field_separator", help_heading = "Output")]
    pub json_output: bool,
    /// Write to FILE [default: standard error]
    #[arg(short, long, value_name = "FILE", help_heading = "Output")]
    pub output: Option<PathBuf>,
    /// Add to FILE
    #[arg(long, help_heading = "Output")]
    pub append: bool,
    /// Write to descriptor N
    #[arg(long, value_name = "N", conflicts_with = "output", help_heading = "Output")]
    pub log_fd: Option<RawFd>,
    /// Do not group digits as the locale does
    #[arg(long, overrides_with = "big_num", help_heading = "Output")]
    pub no_big_num: bool,
    #[arg(short = 'B', long, hide = true, conflicts_with = "field_separator")]
    big_num: bool,

    #[command(flatten)]
    pub names: options::Names,
    #[command(flatten)]
    pub supervision: supervision::Args,

    #[arg(trailing_var_arg = true, id = "COMMAND", help = "The workload", help_heading = None)]
    pub workload: Vec<OsString>,
}

impl Args {
    pub fn has_cgroups(&self) -> bool {
        !self.cgroup.is_empty() || self.for_each_cgroup.is_some() || self.names.chooses()
    }

    pub fn has_task(&self) -> bool {
        !self.pid.is_empty() || !self.tid.is_empty()
    }

    /// Whole CPUs are counted. As in perf, a process or a thread overrides `-a` and `-C`.
    pub fn is_system_wide(&self) -> bool {
        !self.has_task() && (self.all_cpus || self.cpus.is_some() || self.workload.is_empty())
    }
}
