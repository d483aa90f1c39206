//! `collector stat`: the flags of `perf stat`.

use std::{env, ffi::OsString, os::fd::RawFd, path::PathBuf, time::Duration};

use anyhow::Result;
use clap::{ArgAction, ArgMatches};
use rustix::process::Pid;
use tracing::warn;

use super::options;
use crate::{
    CpuSet,
    error::Failure,
    perf_stat::{self, EventArgument, Options, Output, Scope, Start},
    runtime::{
        supervision::{Access, copy_descriptor},
        values,
    },
};

/// Ten years.
const LONGEST_MS: i64 = 315_360_000_000;

#[derive(clap::Args)]
#[command(
    args_override_self = true,
    infer_long_args = true,
    after_help = "Other flags of perf stat are not supported, and are rejected with an error."
)]
pub struct Args {
    /// Count everything that runs on all CPUs, and not only COMMAND
    #[arg(short, long)]
    all_cpus: bool,
    /// Count everything that runs on these CPUs, such as 0-3,8
    #[arg(short = 'C', long = "cpu", value_name = "LIST")]
    cpus: Option<CpuSet>,
    /// Count these processes, and the threads and children that they start from now on
    #[arg(short, long, value_name = "PID,...", value_delimiter = ',', value_parser = values::pid)]
    pid: Vec<Pid>,
    /// Count these threads, and the threads and children that they start from now on
    #[arg(short, long, value_name = "TID,...", value_delimiter = ',', value_parser = values::pid, conflicts_with = "pid")]
    tid: Vec<Pid>,
    /// Do not count threads and children that start later
    #[arg(short = 'i', long)]
    no_inherit: bool,
    /// Count the preceding -e events in these cgroups: the first event in the first cgroup, and so
    /// on. A single cgroup applies to all of them
    #[arg(short = 'G', long, value_name = "NAME,...")]
    cgroup: Vec<OsString>,
    /// Count every event in each of these cgroups. Each is a name or a basic regular expression
    #[arg(long, value_name = "NAME,...", conflicts_with = "cgroup")]
    for_each_cgroup: Option<OsString>,
    /// Accepted for compatibility with perf. Cgroups are always counted through BPF
    #[arg(long)]
    bpf_counters: bool,
    #[command(flatten)]
    overhead: options::Overhead,

    /// Events to count, in perf's syntax [default: the same as perf stat]
    // Without the aliases, these abbreviations would also match --event-tables.
    #[arg(short, long, aliases = ["ev", "eve", "even"], value_name = "LIST", help_heading = "Events")]
    event: Vec<String>,
    /// Metrics and metric groups to compute, such as topdown or ipc. Their events are counted in
    /// place of the default ones
    #[arg(short = 'M', long, value_name = "LIST", help_heading = "Events")]
    metrics: Vec<String>,
    /// The same as -M topdown
    #[arg(long, help_heading = "Events")]
    topdown: bool,
    #[command(flatten, next_help_heading = "Events")]
    tables: options::EventTables,
    /// Also count cache events. Repeat it for more of them, up to -ddd
    #[arg(short, long, action = ArgAction::Count, help_heading = "Events")]
    detailed: u8,
    /// Count only in user mode
    #[arg(long, conflicts_with = "all_kernel", help_heading = "Events")]
    all_user: bool,
    /// Count only in kernel mode
    #[arg(long, help_heading = "Events")]
    all_kernel: bool,
    /// Print the raw counts of multiplexed events, instead of scaled estimates
    #[arg(long, overrides_with = "scale", help_heading = "Events")]
    no_scale: bool,
    #[arg(long, hide = true)]
    scale: bool,

    /// Print the counts every MS milliseconds
    #[arg(short = 'I', long, value_name = "MS", value_parser = clap::value_parser!(u64).range(..LONGEST_MS as u64), help_heading = "Time")]
    interval_print: Option<u64>,
    /// Stop after N intervals
    #[arg(long, value_name = "N", requires = "interval_print", help_heading = "Time")]
    interval_count: Option<u32>,
    /// Stop after MS milliseconds
    #[arg(long, value_name = "MS", conflicts_with = "interval_print", value_parser = clap::value_parser!(u64).range(..LONGEST_MS as u64), help_heading = "Time")]
    timeout: Option<u64>,
    /// Start counting after MS milliseconds. With -1, wait until --control sends enable
    #[arg(short = 'D', long, value_name = "MS", default_value_t = 0, allow_negative_numbers = true, value_parser = clap::value_parser!(i64).range(-1..LONGEST_MS), help_heading = "Time")]
    delay: i64,
    /// Run COMMAND N times, and print the mean and its standard error. 0 repeats until Ctrl-C
    #[arg(
        short,
        long,
        value_name = "N",
        default_value_t = 1,
        allow_negative_numbers = true,
        help_heading = "Time"
    )]
    repeat: u32,

    /// Print a separate line for each CPU
    #[arg(short = 'A', long, help_heading = "Output")]
    no_aggr: bool,
    /// Print CSV, with SEP between the fields
    #[arg(
        short = 'x',
        long,
        value_name = "SEP",
        allow_hyphen_values = true,
        help_heading = "Output"
    )]
    field_separator: Option<String>,
    /// Print JSON, one object per line
    #[arg(short, long, conflicts_with = "field_separator", help_heading = "Output")]
    json_output: bool,
    /// Write to FILE [default: standard error]
    #[arg(short, long, value_name = "FILE", help_heading = "Output")]
    output: Option<PathBuf>,
    /// Append to the file of -o, instead of overwriting it
    #[arg(long, help_heading = "Output")]
    append: bool,
    /// Write to file descriptor N
    #[arg(long, value_name = "N", conflicts_with = "output", help_heading = "Output")]
    log_fd: Option<RawFd>,
    /// Do not print the locale's thousands separators
    #[arg(long, overrides_with = "big_num", help_heading = "Output")]
    no_big_num: bool,
    #[arg(short = 'B', long, hide = true, conflicts_with = "field_separator")]
    big_num: bool,

    #[command(flatten)]
    names: options::Names,
    #[command(flatten)]
    supervisor: options::Supervisor,

    #[arg(trailing_var_arg = true, id = "COMMAND", help = "A command to run. Counting stops when it exits", help_heading = None)]
    workload: Vec<OsString>,
}

pub fn run(args: &Args, matches: &ArgMatches) -> Result<u8> {
    let log_fd = args.log_fd.filter(|&fd| fd > 0);
    let log = log_fd.map(|fd| copy_descriptor("--log-fd", fd, Access::Write)).transpose()?;
    let supervision = args.supervisor.open()?;
    args.check_workload()?;
    args.check_combinations(supervision.control.is_some())?;
    let output = match (&args.output, log) {
        (Some(path), _) if path.as_os_str() != "-" => {
            Output::File { path: path.clone(), append: args.append }
        }
        (_, Some(log)) => Output::Descriptor(log),
        (_, None) => Output::StandardError,
    };
    perf_stat::run(&args.resolve(matches)?, output, supervision)
}

impl Args {
    fn has_cgroups(&self) -> bool {
        !self.cgroup.is_empty() || self.for_each_cgroup.is_some() || self.names.chooses()
    }

    /// As in perf, a process or a thread overrides `-a` and `-C`.
    fn scope(&self) -> Scope {
        if !self.pid.is_empty() {
            Scope::Processes(self.pid.clone())
        } else if !self.tid.is_empty() {
            Scope::Threads(self.tid.clone())
        } else if self.all_cpus || self.cpus.is_some() || self.workload.is_empty() {
            Scope::Cpus
        } else {
            Scope::Workload
        }
    }

    /// Refuses a first word of COMMAND that was probably meant as something else.
    fn check_workload(&self) -> Result<(), Failure> {
        let was_given = |word: &str| env::args_os().any(|given| given == word);
        let first = self.workload.first().and_then(|word| word.to_str());
        let Some(first) = first.filter(|_| !was_given("--")) else { return Ok(()) };
        if first.len() >= 3 && ["record", "report"].iter().any(|name| name.starts_with(first)) {
            return Err(Failure::usage(format!("perf stat {first} is not supported"))
                .with_hint("to run a program of that name, put -- before it"));
        }
        if first.parse::<u32>().is_ok() && was_given("--exit-with-parent") {
            return Err(Failure::usage("the PID of --exit-with-parent needs an equals sign")
                .with_hint("write --exit-with-parent=PID"));
        }
        Ok(())
    }

    fn check_combinations(&self, has_control: bool) -> Result<(), Failure> {
        let counts_cpus = matches!(self.scope(), Scope::Cpus);
        if !counts_cpus && (self.no_aggr || self.has_cgroups()) {
            return Err(Failure::usage("cgroups and -A only work when whole CPUs are counted")
                .with_hint("add -a, and remove any -p or -t"));
        }
        if self.overhead.max_overhead.is_some() && !self.has_cgroups() {
            return Err(Failure::usage("--max-overhead only works when cgroups are counted")
                .with_hint("remove it, or select cgroups with -G or --for-each-cgroup"));
        }
        if self.names.chooses() && !self.cgroup.is_empty() {
            return Err(Failure::usage(
                "-G cannot be used with --pod, --container, --unit or --job",
            )
            .with_cause("it pairs each cgroup with one event")
            .with_hint("use --for-each-cgroup instead"));
        }
        if (self.topdown || !self.metrics.is_empty()) && !self.cgroup.is_empty() {
            return Err(Failure::usage("-G cannot be used with -M or --topdown")
                .with_cause("it pairs each cgroup with one event")
                .with_hint("use --for-each-cgroup instead"));
        }
        if self.delay < 0 && !has_control {
            return Err(Failure::usage(
                "with -D -1, nothing is counted until --control sends enable",
            )
            .with_hint("add --control"));
        }
        if !counts_cpus && self.cpus.is_some() {
            warn!("ignoring -C, because -p and -t override it, as in perf");
        }
        Ok(())
    }

    /// Each `-e` and `-G`, in the order of the command line.
    fn event_arguments(&self, matches: &ArgMatches) -> Vec<EventArgument> {
        let positions = |id| matches.indices_of(id).into_iter().flatten();
        let events = self.event.iter().cloned().map(EventArgument::Events);
        let cgroups = self.cgroup.iter().cloned().map(EventArgument::Cgroups);
        let mut arguments: Vec<_> = positions("event").zip(events).collect();
        arguments.extend(positions("cgroup").zip(cgroups));
        arguments.sort_by_key(|&(position, _)| position);
        arguments.into_iter().map(|(_, argument)| argument).collect()
    }

    fn resolve(&self, matches: &ArgMatches) -> Result<Options, Failure> {
        // To perf, a time or a count of 0 is the same as leaving the flag out.
        let time = |ms: Option<u64>| ms.filter(|&ms| ms > 0).map(Duration::from_millis);
        let interval = time(self.interval_print);
        let duration = match (interval, self.interval_count) {
            (Some(interval), Some(count @ 1..)) => Some(interval.saturating_mul(count)),
            _ => time(self.timeout),
        };
        let start = match self.delay {
            ..0 => Start::OnCommand,
            0 => Start::Immediately,
            ms => Start::After(Duration::from_millis(ms as u64)),
        };
        let scope = self.scope();
        Ok(Options {
            cpus: self.cpus.clone().filter(|_| matches!(scope, Scope::Cpus)),
            scope,
            all_cpus: self.all_cpus,
            per_cpu: self.no_aggr,
            inherit: !self.no_inherit,
            workload: self.workload.clone(),
            event_arguments: self.event_arguments(matches),
            metrics: self
                .metrics
                .iter()
                .cloned()
                .chain(self.topdown.then(|| "topdown".into()))
                .collect(),
            event_tables: self.tables.event_tables.clone(),
            detail_level: self.detailed.into(),
            user_only: self.all_user,
            kernel_only: self.all_kernel,
            scale: !self.no_scale,
            has_cgroups: self.has_cgroups(),
            for_each_cgroup: self.for_each_cgroup.clone(),
            labels: self.names.resolve()?,
            max_overhead: self.overhead.max_overhead,
            start,
            interval,
            // A longer one would overflow the clock.
            duration: duration.filter(|duration| duration.as_secs() < u32::MAX.into()),
            runs: (self.repeat > 0).then_some(self.repeat),
            field_separator: self.field_separator.clone(),
            json: self.json_output,
            group_digits: !self.no_big_num,
        })
    }
}
