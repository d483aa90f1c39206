//! What `stat` is asked to do, once its flags have been checked.

use std::{ffi::OsString, fs::File, path::PathBuf, time::Duration};

use rustix::process::Pid;

use super::aggregate::Aggregation;
use crate::{CpuSet, labels::LabelSpec, runtime::perf_version::PerfVersion};

pub enum Scope {
    /// Everything that runs on the selected CPUs.
    Cpus,
    Processes(Vec<Pid>),
    Threads(Vec<Pid>),
    Workload,
}

/// One `-e` or one `-G`. perf pairs them by their order on the command line.
pub enum EventArgument {
    Events {
        list: String,
        /// From the `--filter` flags after it.
        filter: Option<String>,
    },
    Cgroups(OsString),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Start {
    Immediately,
    After(Duration),
    /// When `--control` sends `enable`.
    OnCommand,
}

pub enum Output {
    File {
        path: PathBuf,
        append: bool,
    },
    /// From `--log-fd`.
    Descriptor(File),
    StandardError,
}

pub struct Options {
    pub version: PerfVersion,
    pub scope: Scope,
    /// `None` is all of them. Set only with [`Scope::Cpus`].
    pub cpus: Option<CpuSet>,
    /// `-a` was given, which changes the heading.
    pub all_cpus: bool,
    pub aggregation: Aggregation,
    /// `--percore-show-thread`
    pub repeats_cores: bool,
    pub no_merge: bool,
    /// `--cputype`
    pub core_type: Option<String>,
    /// Threads and children that start later are counted too.
    pub inherit: bool,
    pub workload: Vec<OsString>,
    /// Shell commands for before and after each run.
    pub pre: Option<OsString>,
    pub post: Option<OsString>,
    /// The file systems are synced before each run.
    pub sync: bool,

    pub event_arguments: Vec<EventArgument>,
    /// `-n`
    pub has_no_default_events: bool,
    /// The lists of `-M`.
    pub metrics: Vec<String>,
    pub event_tables: Option<PathBuf>,
    /// How often `-d` was given.
    pub detail_level: usize,
    pub user_only: bool,
    pub kernel_only: bool,
    /// Multiplexed counts are scaled up to estimates.
    pub scale: bool,

    /// Some cgroup is selected, in whichever way.
    pub has_cgroups: bool,
    pub for_each_cgroup: Option<OsString>,
    pub labels: LabelSpec,
    /// In percent of each CPU.
    pub max_overhead: Option<f64>,

    pub start: Start,
    pub interval: Option<Duration>,
    /// Of each run.
    pub duration: Option<Duration>,
    /// The number of runs. `None` repeats until something stops it.
    pub runs: Option<u32>,

    /// Selects CSV. It is as the user typed it.
    pub field_separator: Option<String>,
    pub json: bool,
    pub group_digits: bool,
    pub metric_only: bool,
    /// The totals are printed after the intervals.
    pub summary: bool,
    /// CSV lines of totals start with `summary`.
    pub marks_summary: bool,
    /// Each run's time is printed.
    pub table: bool,
    pub verbose: bool,
    pub quiet: bool,
}

impl Options {
    /// Whether the output has means over runs.
    pub fn is_repeated(&self) -> bool {
        self.runs.is_some_and(|runs| runs > 1)
    }
}
