//! The options that several commands share, so that each has one name and one meaning.

use std::{
    ffi::OsString,
    path::{Path, PathBuf},
};

use anyhow::Result;
use clap::CommandFactory as _;

use super::{Cli, Usage};
use crate::{
    Builder, Collector, CpuSet, DEFAULT_MAX_CGROUPS, Depth, Error, labels::By, text::escape_os,
};

#[derive(clap::Args)]
#[group(args = ["cgroups", "cgroups_from", "cgroup_of", "depth", "exclude", "max_cgroups", "pod", "container", "unit", "job"])]
#[command(next_help_heading = "Cgroups")]
pub struct Cgroups {
    /// The cgroups to choose: folders, paths from the root, lines of /proc/PID/cgroup, or quoted
    /// globs, which also match cgroups made later [default: every cgroup that runs]
    #[arg(long, value_name = "VALUE", num_args = 1..)]
    cgroups: Vec<OsString>,
    /// Read such values from a file, one a line; - is standard input
    #[arg(long, value_name = "FILE")]
    pub cgroups_from: Vec<PathBuf>,
    /// Choose the cgroup that this process is in
    #[arg(long, value_name = "PID")]
    cgroup_of: Vec<u32>,
    /// Keep this many levels of descendants apart
    #[arg(long, value_name = "N|all")]
    depth: Option<Depth>,
    /// Leave out the cgroups that match; a glob without a slash matches at any depth
    #[arg(long, value_name = "GLOB")]
    exclude: Vec<OsString>,
    /// Size the kernel's tables for this many cgroups
    #[arg(long, value_name = "N", default_value_t = DEFAULT_MAX_CGROUPS)]
    max_cgroups: u32,
    #[command(flatten)]
    pub names: Names,
}

/// The names that need no runtime or kubelet at hand.
#[derive(clap::Args)]
pub struct Chosen {
    /// Choose the pods of this name; this and the next three take globs
    #[arg(long, value_name = "NAMESPACE/NAME", value_parser = names)]
    pod: Vec<List>,
    /// Choose the containers and VMs of this name, or whose id starts with these 12 digits
    #[arg(long, value_name = "NAME|ID", value_parser = names)]
    container: Vec<List>,
    /// Choose this systemd unit
    #[arg(long, value_name = "NAME", value_parser = names)]
    unit: Vec<List>,
    /// Choose this Slurm job
    #[arg(long, value_name = "ID", value_parser = names)]
    job: Vec<List>,
    /// Add each cgroup's pod, container, unit and other names to its rows
    #[arg(long)]
    pub names: bool,
}

impl Chosen {
    pub fn wanted(&self) -> impl Iterator<Item = (By, &String)> {
        let all = [
            (By::Pod, &self.pod),
            (By::Container, &self.container),
            (By::Unit, &self.unit),
            (By::Job, &self.job),
        ];
        all.into_iter().flat_map(|(by, names)| names.iter().flatten().map(move |name| (by, name)))
    }
}

#[derive(clap::Args)]
#[command(next_help_heading = "Names")]
pub struct Names {
    #[command(flatten)]
    pub chosen: Chosen,
    /// The folder that holds the kubelet's pods and containers [default: /var/log]
    #[arg(long, value_name = "DIR")]
    kubelet_logs: Option<PathBuf>,
    /// Ask this CRI socket for names and images too
    #[arg(long, value_name = "SOCKET")]
    pub cri: Option<PathBuf>,
    /// Ask this socket of Docker's or Podman's for names and images too
    #[arg(long, value_name = "SOCKET")]
    pub docker: Option<PathBuf>,
    /// Take these pod labels from the runtime, as label_KEY
    #[arg(long, value_name = "KEY,...", value_delimiter = ',')]
    pod_labels: Vec<String>,
}

impl Names {
    pub fn chooses(&self) -> bool {
        self.chosen.wanted().next().is_some()
    }

    pub fn apply(&self, mut builder: Builder) -> Builder {
        builder = self.chosen.pod.iter().flatten().fold(builder, Builder::pod);
        builder = self.chosen.container.iter().flatten().fold(builder, Builder::container);
        builder = self.chosen.unit.iter().flatten().fold(builder, Builder::unit);
        builder = self.chosen.job.iter().flatten().fold(builder, Builder::job);
        builder = self.kubelet_logs.iter().fold(builder, Builder::kubelet_logs);
        builder = self.cri.iter().fold(builder, Builder::cri);
        builder = self.docker.iter().fold(builder, Builder::docker);
        self.pod_labels
            .iter()
            .map(|key| key.trim())
            .fold(builder, Builder::pod_label)
            .names(self.chosen.names)
    }
}

#[derive(clap::Args)]
#[command(next_help_heading = "Events")]
pub struct Events {
    /// Events in perf's syntax; see `collector list` [default: CPU time, switches, page faults,
    /// and with a PMU cycles, instructions and the cache]
    #[arg(short, long, value_name = "LIST")]
    events: Vec<String>,
    /// Count the core events of this file in cAdvisor's format
    #[arg(long, value_name = "FILE")]
    cadvisor_events: Option<PathBuf>,
    /// Figures to derive: cpus-used, ipc, ghz, cache-miss-rate, branch-miss-rate, mpki, or
    /// NAME=EXPRESSION
    #[arg(short = 'M', long, value_name = "LIST")]
    metrics: Vec<String>,
    /// Count on these CPUs only, such as 0-3,8
    #[arg(short = 'C', long, value_name = "LIST")]
    pub cpus: Option<CpuSet>,
    /// A row for each CPU
    #[arg(long)]
    pub per_cpu: bool,
}

impl Cgroups {
    pub fn is_empty(&self) -> bool {
        self.cgroups.is_empty()
            && self.cgroups_from.is_empty()
            && self.cgroup_of.is_empty()
            && !self.names.chooses()
    }

    pub fn apply(&self, mut builder: Builder) -> crate::Result<Builder> {
        builder = self.names.apply(builder).cgroups(&self.cgroups).max_cgroups(self.max_cgroups);
        builder = self.cgroup_of.iter().copied().fold(builder, Builder::cgroup_of);
        builder = self.exclude.iter().fold(builder, Builder::exclude);
        builder = self.depth.into_iter().fold(builder, Builder::depth);
        self.cgroups_from.iter().try_fold(builder, Builder::cgroups_from)
    }

    pub fn start(&self, builder: &Builder) -> Result<Collector> {
        builder.start().map_err(|error| self.explain(error))
    }

    pub fn refuse_a_file(&self) -> Result<(), Usage> {
        refuse_a_file(&self.cgroups)
    }

    /// A value that is unknown because it is a subcommand is called so.
    pub fn explain(&self, error: Error) -> anyhow::Error {
        let cli = Cli::command();
        let swallowed = self.cgroups.iter().find(|value| cli.find_subcommand(value).is_some());
        match (&error, swallowed.map(escape_os)) {
                (Error::Cgroup(why), Some(name)) if why.contains(&format!("cgroup {name} ")) => {
                    Usage(format!("--cgroups took the subcommand {name} for a cgroup; a subcommand comes first: collector {name} ...")).into()
                }
                _ => error.into(),
            }
    }
}

impl Events {
    pub fn apply(&self, mut builder: Builder) -> crate::Result<Builder> {
        builder = self.events.iter().fold(builder, Builder::events);
        builder = self.cadvisor_events.iter().try_fold(builder, Builder::cadvisor_events)?;
        builder = self.metrics.iter().fold(builder, Builder::metrics);
        Ok(self.cpus.iter().cloned().fold(builder, Builder::cpus).per_cpu(self.per_cpu))
    }
}

/// For a command that reads files, one of which `--cgroups` may have swallowed.
pub fn refuse_a_file(cgroups: &[OsString]) -> Result<(), Usage> {
    let is_run = |path: &&Path| {
        let is_in_a_cgroup =
            path.ancestors().take(2).any(|folder| folder.join("cgroup.procs").exists());
        !is_in_a_cgroup && (path.is_file() || (path.is_relative() && path.is_dir()))
    };
    match cgroups.iter().skip(1).map(Path::new).find(is_run).map(escape_os) {
        Some(name) => {
            Err(Usage(format!("--cgroups took {name} for a cgroup; files come before --cgroups")))
        }
        None => Ok(()),
    }
}

/// Under this name, clap takes it for one value.
type List = Vec<String>;

/// Splits a list at its commas. A glob with braces has commas of its own, and stays whole.
fn names(text: &str) -> Result<List, std::convert::Infallible> {
    Ok(text.split(|mark| mark == ',' && !text.contains('{')).map(String::from).collect())
}
