//! The headings and the footer around the lines, in the format for people.

use std::fmt::{Result, Write as _};

use rustix::process::Pid;

use super::prefix::width_in_6_12;
use crate::{
    perf_stat::{
        aggregate::Aggregation,
        cpu_time::CpuTime,
        options::{Options, Scope},
        totals::Means,
    },
    runtime::perf_version::PerfVersion,
    text::escape_prose,
};

/// What was counted, for the heading.
fn title(options: &Options) -> String {
    let list = |pids: &[Pid]| pids.iter().map(ToString::to_string).collect::<Vec<_>>().join(",");
    match (&options.scope, &options.cpus) {
        (Scope::Processes(pids), _) => format!("process id '{}'", list(pids)),
        (Scope::Threads(tids), _) => format!("thread id '{}'", list(tids)),
        (Scope::Cpus, Some(cpus)) if !options.all_cpus => format!("'CPU(s) {cpus}'"),
        (Scope::Cpus, _) => "'system wide'".into(),
        (Scope::Workload, _) => {
            let words = options.workload.iter().map(escape_prose);
            format!("'{}'", words.collect::<Vec<_>>().join(" "))
        }
    }
}

pub fn heading(out: &mut String, options: &Options, runs: u32) -> Result {
    let runs = if options.is_repeated() { format!(" ({runs} runs)") } else { String::new() };
    writeln!(out, "\n Performance counter stats for {}{runs}:\n", title(options))
}

/// The headings of the columns before the count, in the output of `-I`.
pub fn interval_columns(options: &Options) -> String {
    let aggregation = options.aggregation;
    let name = aggregation.heading();
    let columns = match (options.version, aggregation) {
        (_, Aggregation::Global) => String::new(),
        (PerfVersion::V6_1, Aggregation::Cpu) => " CPU       ".into(),
        (PerfVersion::V6_1, Aggregation::Thread) => "             comm-pid     ".into(),
        (PerfVersion::V6_1, Aggregation::Core) => format!(" {name:15} cpus"),
        (PerfVersion::V6_1, Aggregation::Die) => format!(" {name:12} cpus"),
        (PerfVersion::V6_12, Aggregation::Cpu) => format!(" {name:6}"),
        (PerfVersion::V6_12, Aggregation::Thread) => format!(" {:>16}-{:7}", "comm", "pid"),
        _ => format!(" {name:0$} cpus", width_in_6_12(aggregation)),
    };
    format!("#           time{columns}")
}

/// `cpu_time` is the workload's.
pub fn footer(
    out: &mut String,
    options: &Options,
    means: &Means,
    cpu_time: Option<CpuTime>,
) -> Result {
    if !options.has_no_default_events {
        writeln!(out)?;
    }
    let seconds = means.elapsed_ns.get() / 1e9;
    if options.is_repeated() {
        let error = means.elapsed_ns.error() / 1e9;
        // Two digits more than the error makes uncertain.
        let decimals = (-error.log10()).ceil().clamp(0.0, 7.0) as usize + 2;
        if options.table {
            table_of_runs(out, means, decimals)?;
        }
        let percent = means.elapsed_ns.error_percent();
        write!(
            out,
            " {seconds:17.decimals$} +- {error:.decimals$} seconds time elapsed  ( +-{percent:6.2}% )"
        )?;
    } else {
        write!(out, " {seconds:17.9} seconds time elapsed")?;
        if let Some(CpuTime { user, system }) = cpu_time {
            let [user, system] = [user, system].map(|time| time.as_secs_f64());
            writeln!(out, "\n\n {user:17.9} seconds user\n {system:17.9} seconds sys")?;
        }
    }
    writeln!(out, "\n")
}

/// Each run's time, with a `#` for each 5% of it by which it differs from the mean.
fn table_of_runs(out: &mut String, means: &Means, decimals: usize) -> Result {
    /// Only a run that is 50 times as fast as the mean gets that many.
    const MAX_MARKS: f64 = 1000.0;
    let mean = means.elapsed_ns.get() / 1e9;
    let indent = " ".repeat(18usize.saturating_sub(format!("{mean:.decimals$}").len()));
    writeln!(out, "{indent}# Table of individual measurements:")?;
    for run in means.elapsed_by_run.iter().map(|time| time.as_secs_f64()) {
        let difference = run - mean;
        let marks = "#".repeat(1 + (20.0 * difference / run).abs().min(MAX_MARKS) as usize);
        writeln!(out, " {run:17.decimals$} ({difference:+.decimals$}) {marks}")?;
    }
    writeln!(out, "\n{indent}# Final result:")
}
