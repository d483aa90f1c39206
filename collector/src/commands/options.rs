//! The options that several commands share, so that each has one name and one meaning.

use std::{
    ffi::OsString,
    path::{Path, PathBuf},
};

use crate::{
    CpuSet, DEFAULT_MAX_CGROUPS, Depth,
    cgroups::{CgroupRequest, Value, read_list, split_globs},
    counter::CounterOptions,
    error::{Failure, Result},
    events::EventRequest,
    labels::{By, LabelSpec, Matcher, Sources},
    text::escape_os,
};

#[derive(clap::Args)]
#[group(args = ["cgroups", "cgroups_from", "cgroup_of", "depth", "exclude", "max_cgroups", "pod", "container", "unit", "job"])]
#[command(next_help_heading = "Cgroups")]
pub struct Cgroups {
    /// The cgroups to choose: directories, paths from the root, lines of /proc/PID/cgroup, or quoted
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
    #[arg(long, value_name = "NAMESPACE/NAME")]
    pod: Vec<String>,
    /// Choose the containers and VMs of this name, or whose id starts with these 12 digits
    #[arg(long, value_name = "NAME|ID")]
    container: Vec<String>,
    /// Choose this systemd unit
    #[arg(long, value_name = "NAME")]
    unit: Vec<String>,
    /// Choose this Slurm job
    #[arg(long, value_name = "ID")]
    job: Vec<String>,
    /// Add each cgroup's pod, container, unit and other names to its rows
    #[arg(long)]
    pub names: bool,
}

impl Chosen {
    pub fn is_empty(&self) -> bool {
        self.pod.is_empty()
            && self.container.is_empty()
            && self.unit.is_empty()
            && self.job.is_empty()
    }

    pub fn matchers(&self) -> Result<Vec<Matcher>> {
        let options = [
            (By::Pod, &self.pod),
            (By::Container, &self.container),
            (By::Unit, &self.unit),
            (By::Job, &self.job),
        ];
        let mut matchers = Vec::new();
        for (by, lists) in options {
            for name in lists.iter().flat_map(|list| split_globs(list)) {
                matchers.push(Matcher::new(by, name)?);
            }
        }
        Ok(matchers)
    }
}

#[derive(clap::Args)]
#[command(next_help_heading = "Names")]
pub struct Names {
    #[command(flatten)]
    pub chosen: Chosen,
    /// The directory that holds the kubelet's pods and containers [default: /var/log]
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
        !self.chosen.is_empty()
    }

    pub fn resolve(&self) -> Result<LabelSpec> {
        let sources = Sources {
            kubelet_logs: self.kubelet_logs.clone(),
            cri: self.cri.clone(),
            docker: self.docker.clone(),
            pod_labels: self.pod_labels.iter().map(|key| key.trim().into()).collect(),
        };
        Ok(LabelSpec { matchers: self.chosen.matchers()?, sources, as_fields: self.chosen.names })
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

    /// Reads the files of `--cgroups-from`, and so can wait on a pipe.
    pub fn request(&self) -> Result<CgroupRequest> {
        let mut values: Vec<_> = self.cgroups.iter().cloned().map(Value::new).collect();
        for file in &self.cgroups_from {
            values.extend(read_list(file)?);
        }
        Ok(CgroupRequest {
            values,
            processes: self.cgroup_of.clone(),
            excluded: self.exclude.clone(),
            depth: self.depth,
            may_be_missing: false,
        })
    }

    pub fn counter_options(&self, events: &Events) -> CounterOptions {
        CounterOptions {
            cpus: events.cpus.clone(),
            per_cpu: events.per_cpu,
            max_cgroups: self.max_cgroups,
            ..CounterOptions::default()
        }
    }

    pub fn refuse_a_file(&self) -> Result<(), Failure> {
        refuse_a_file(&self.cgroups)
    }
}

impl Events {
    /// Reads the file of `--cadvisor-events`, and so can wait on a pipe.
    pub fn request(&self) -> Result<EventRequest> {
        let mut request = EventRequest::default();
        request.lists.clone_from(&self.events);
        request.metrics.clone_from(&self.metrics);
        if let Some(file) = &self.cadvisor_events {
            request.add_cadvisor_file(file)?;
        }
        Ok(request)
    }
}

/// For a command that reads files, one of which `--cgroups` may have swallowed.
pub fn refuse_a_file(cgroups: &[OsString]) -> Result<(), Failure> {
    let is_run = |path: &&Path| {
        let is_in_a_cgroup =
            path.ancestors().take(2).any(|directory| directory.join("cgroup.procs").exists());
        !is_in_a_cgroup && (path.is_file() || (path.is_relative() && path.is_dir()))
    };
    match cgroups.iter().skip(1).map(Path::new).find(is_run).map(escape_os) {
        Some(name) => Err(Failure::usage(format!(
            "--cgroups took {name} for a cgroup; files come before --cgroups"
        ))),
        None => Ok(()),
    }
}
