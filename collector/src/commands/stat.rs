//! `collector stat`: the flags of `perf stat`.

use std::{env, ffi::OsString, os::fd::RawFd, path::PathBuf, time::Duration};

use anyhow::Result;
use clap::{ArgAction, ArgMatches, parser::ValueSource};
use rustix::process::Pid;
use tracing::warn;

use super::options;
use crate::{
    CpuSet,
    error::Failure,
    perf_stat::{self, Aggregation, EventArgument, Options, Output, Scope, Start},
    runtime::{
        logging,
        perf_version::PerfVersion,
        supervision::{Access, copy_descriptor},
        values,
    },
};

/// Ten years.
const LONGEST_MS: i64 = 315_360_000_000;

#[derive(clap::Args)]
#[command(
    args_override_self = true,
    // Short aliases keep the abbreviations that a later flag would make ambiguous.
    infer_long_args = true,
    mut_arg("pod", |pod| pod.alias("po")),
    after_help = "Other flags of perf stat are not supported, and are rejected with an error. The \
        output is that of perf 6.1, or with COLLECTOR_PERF_VERSION=6.12 that of perf 6.12."
)]
pub struct Args {
    /// Count everything that runs on all CPUs, and not only COMMAND
    #[arg(short, long)]
    all_cpus: bool,
    /// Count everything that runs on these CPUs, such as 0-3,8
    #[arg(short = 'C', long = "cpu", alias = "cp", value_name = "LIST")]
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
    #[arg(short, long, aliases = ["ev", "eve", "even", "pfm-events"], value_name = "LIST", help_heading = "Events")]
    event: Vec<String>,
    /// Count the tracepoints of the preceding -e only if this holds, such as 'fd == 1'
    #[arg(long, value_name = "CONDITION", help_heading = "Events")]
    filter: Vec<String>,
    /// Count no default events, and so only measure the time
    #[arg(short, long, help_heading = "Events")]
    null: bool,
    /// On a hybrid CPU, count hardware events only on this type of core, such as core or atom
    #[arg(long, value_name = "TYPE", help_heading = "Events")]
    cputype: Option<String>,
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
    /// Scale the counts of multiplexed events up to estimates. This is the default
    #[arg(long, alias = "s", help_heading = "Events")]
    scale: bool,

    /// Print the counts at this interval: milliseconds, or a time with its unit such as 1s
    #[arg(short = 'I', long, value_name = "MS", value_parser = milliseconds_or_time, help_heading = "Time")]
    interval_print: Option<Duration>,
    /// Stop after N intervals
    #[arg(long, value_name = "N", requires = "interval_print", help_heading = "Time")]
    interval_count: Option<u32>,
    /// Stop after this time: milliseconds, or a time with its unit such as 1s
    #[arg(long, value_name = "MS", conflicts_with = "interval_print", value_parser = milliseconds_or_time, help_heading = "Time")]
    timeout: Option<Duration>,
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
    /// Run this shell command before each run, without counting it
    #[arg(long, value_name = "SCRIPT", help_heading = "Time")]
    pre: Option<OsString>,
    /// Run this shell command after each run that succeeds, without counting it
    #[arg(long, value_name = "SCRIPT", help_heading = "Time")]
    post: Option<OsString>,
    /// Sync the file systems before each run
    #[arg(short = 'S', long, help_heading = "Time")]
    sync: bool,

    /// Print a separate line for each CPU
    #[arg(short = 'A', long, help_heading = "Aggregation")]
    no_aggr: bool,
    /// Print a line for each core
    #[arg(long, help_heading = "Aggregation")]
    per_core: bool,
    /// Print a line for each cluster of cores
    #[arg(long, help_heading = "Aggregation")]
    per_cluster: bool,
    /// Print a line for each cache of this level, such as L2 [default: the last level]
    #[arg(long, value_name = "LEVEL", require_equals = true, value_parser = cache_level, help_heading = "Aggregation")]
    per_cache: Option<Option<u32>>,
    /// Print a line for each die
    #[arg(long, help_heading = "Aggregation")]
    per_die: bool,
    /// Print a line for each socket
    #[arg(long, help_heading = "Aggregation")]
    per_socket: bool,
    /// Print a line for each NUMA node
    #[arg(long, help_heading = "Aggregation")]
    per_node: bool,
    /// Print a line for each thread of -p, -t or -a that exists at the start
    #[arg(long, help_heading = "Aggregation")]
    per_thread: bool,
    /// With -A, print the core's sum of an event with the term percore for each of its CPUs
    #[arg(long, help_heading = "Aggregation")]
    percore_show_thread: bool,
    /// Print a line for each PMU that counts an event, such as each memory controller
    #[arg(long, help_heading = "Aggregation")]
    no_merge: bool,

    /// Print only ratios and metrics, with a column for each
    #[arg(long, help_heading = "Output")]
    metric_only: bool,
    /// With -I, also print the totals at the end
    #[arg(long, help_heading = "Output")]
    summary: bool,
    /// Do not start the CSV lines of --summary with the word summary
    #[arg(long, help_heading = "Output")]
    no_csv_summary: bool,
    /// With -r, also print each run's time
    #[arg(long, help_heading = "Output")]
    table: bool,
    /// Also print the raw counts with their enabled and running times, and why an event is not
    /// supported
    #[arg(short, long, action = ArgAction::Count, help_heading = "Output")]
    verbose: u8,
    /// Print nothing but errors
    #[arg(long, help_heading = "Output")]
    quiet: bool,
    /// Print CSV, with SEP between the fields
    #[arg(
        short = 'x',
        long,
        alias = "fi",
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
    /// Print the locale's thousands separators. This is the default
    #[arg(short = 'B', long, conflicts_with = "field_separator", help_heading = "Output")]
    big_num: bool,

    #[command(flatten)]
    names: options::Names,
    #[command(flatten)]
    supervisor: options::Supervisor,

    #[arg(trailing_var_arg = true, id = "COMMAND", help = "A command to run. Counting stops when it exits", help_heading = None)]
    workload: Vec<OsString>,
}

fn milliseconds_or_time(text: &str) -> Result<Duration, String> {
    match text.parse::<i64>() {
        Ok(ms @ 0..LONGEST_MS) => Ok(Duration::from_millis(ms as u64)),
        Ok(_) => Err(format!("expected between 0 and {LONGEST_MS} milliseconds")),
        Err(_) => values::time(text),
    }
}

fn cache_level(text: &str) -> Result<u32, String> {
    let level = text.strip_prefix(['L', 'l']).and_then(|digit| digit.parse().ok());
    level.filter(|level| (1..=4).contains(level)).ok_or_else(|| "expected L1, L2, L3 or L4".into())
}

pub fn run(args: &Args, matches: &ArgMatches) -> Result<u8> {
    if args.quiet {
        logging::set_quiet();
    }
    let log_fd = args.log_fd.filter(|&fd| fd > 0);
    let log = log_fd.map(|fd| copy_descriptor("--log-fd", fd, Access::Write)).transpose()?;
    let supervision = args.supervisor.open()?;
    args.check_workload()?;
    args.check_combinations(supervision.control.is_some())?;
    let options = args.resolve(matches)?;
    check_layout(&options)?;
    let output = match (&args.output, log) {
        _ if args.quiet => Output::StandardError,
        (Some(path), _) if path.as_os_str() != "-" => {
            Output::File { path: path.clone(), append: args.append }
        }
        (_, Some(log)) => Output::Descriptor(log),
        (_, None) => Output::StandardError,
    };
    perf_stat::run(options, output, supervision)
}

/// Refuses the lines and columns that cannot be given for what is counted.
fn check_layout(options: &Options) -> Result<(), Failure> {
    let refuse = |what: &str, hint: &str| Err(Failure::usage(what).with_hint(hint));
    let is_per_thread = options.aggregation == Aggregation::Thread;
    if options.aggregation.needs_rows_by_cpu() && !matches!(options.scope, Scope::Cpus) {
        let what = "-A, --per-core and the like only work when whole CPUs are counted";
        return refuse(what, "add -a, and remove any -p or -t");
    }
    if is_per_thread && (matches!(options.scope, Scope::Workload) || options.cpus.is_some()) {
        let what = "--per-thread needs threads that exist at the start";
        return refuse(what, "use it with -p, -t or -a, and without -C");
    }
    if is_per_thread && options.has_cgroups {
        return refuse("--per-thread cannot be used with cgroups", "name their processes with -p");
    }
    if options.metric_only && (is_per_thread || options.is_repeated()) {
        return refuse(
            "--metric-only cannot be used with --per-thread or -r",
            "remove one of them",
        );
    }
    if options.table && !options.is_repeated() {
        return refuse("--table needs several runs", "add -r N, with an N of 2 or more");
    }
    Ok(())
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
        let is_after_dashes =
            env::args_os().rev().nth(self.workload.len()).is_some_and(|word| word == "--");
        let Some(first) = first.filter(|_| !is_after_dashes) else { return Ok(()) };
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
        if !counts_cpus && self.has_cgroups() {
            return Err(Failure::usage("cgroups only work when whole CPUs are counted")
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

    /// Each `-e`, with its filters, and each `-G`, in the order of the command line.
    fn event_arguments(&self, matches: &ArgMatches) -> Result<Vec<EventArgument>, Failure> {
        let positions = |id| matches.indices_of(id).into_iter().flatten();
        let event_positions = Vec::from_iter(positions("event"));
        let mut filters = vec![None::<String>; self.event.len()];
        for (position, more) in positions("filter").zip(&self.filter) {
            let earlier_events = event_positions.partition_point(|&own| own < position);
            let filter = filters[..earlier_events].last_mut().ok_or_else(|| {
                Failure::usage("--filter has no event before it")
                    .with_hint("put it after the -e of a tracepoint")
            })?;
            *filter = Some(match filter.take() {
                Some(first) => format!("({first}) && ({more})"),
                None => more.clone(),
            });
        }
        let events = self.event.iter().cloned().zip(filters);
        let events = events.map(|(list, filter)| EventArgument::Events { list, filter });
        let cgroups = self.cgroup.iter().cloned().map(EventArgument::Cgroups);
        let mut arguments: Vec<_> = event_positions.into_iter().zip(events).collect();
        arguments.extend(positions("cgroup").zip(cgroups));
        arguments.sort_by_key(|&(position, _)| position);
        Ok(arguments.into_iter().map(|(_, argument)| argument).collect())
    }

    /// The last of the flags holds.
    fn aggregation(&self, matches: &ArgMatches, version: PerfVersion) -> Aggregation {
        let mut flags = vec![
            ("no_aggr", Aggregation::Cpu),
            ("per_core", Aggregation::Core),
            ("per_cluster", Aggregation::Cluster),
            ("per_cache", Aggregation::Cache(self.per_cache.flatten())),
            ("per_die", Aggregation::Die),
            ("per_socket", Aggregation::Socket),
            ("per_node", Aggregation::Node),
            ("per_thread", Aggregation::Thread),
        ];
        if version == PerfVersion::V6_12 && matches!(self.scope(), Scope::Cpus) {
            flags.push(("no_merge", Aggregation::Cpu));
        }
        flags.retain(|&(id, _)| matches.value_source(id) == Some(ValueSource::CommandLine));
        let last = flags.into_iter().max_by_key(|&(id, _)| matches.index_of(id));
        last.map_or(Aggregation::Global, |(_, aggregation)| aggregation)
    }

    fn resolve(&self, matches: &ArgMatches) -> Result<Options, Failure> {
        let version = PerfVersion::from_environment()?;
        // To perf, a time or a count of 0 is the same as leaving the flag out.
        let time = |time: Option<Duration>| time.filter(|time| !time.is_zero());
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
            version,
            aggregation: self.aggregation(matches, version),
            repeats_cores: self.percore_show_thread,
            no_merge: self.no_merge,
            core_type: self.cputype.clone(),
            pre: self.pre.clone(),
            post: self.post.clone(),
            sync: self.sync,
            has_no_default_events: self.null,
            inherit: !self.no_inherit,
            workload: self.workload.clone(),
            event_arguments: self.event_arguments(matches)?,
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
            metric_only: self.metric_only,
            summary: self.summary,
            marks_summary: self.summary && !self.no_csv_summary,
            table: self.table,
            verbose: self.verbose > 0,
            quiet: self.quiet,
        })
    }
}
