//! The options that several commands share, so that each has one name and one meaning.

use std::{
    ffi::OsString,
    os::fd::RawFd,
    path::{Path, PathBuf},
};

use rustix::process::Pid;

use crate::{
    CpuSet, DEFAULT_MAX_CGROUPS, Depth,
    cgroups::{CgroupRequest, Value, read_list, split_globs},
    counter::CounterOptions,
    error::{Failure, Result},
    events::EventRequest,
    labels::{By, LabelSpec, Matcher, Sources, WorkloadRules},
    runtime::{
        supervision::{Control, Parent, Ready, Supervision},
        values,
    },
};

#[derive(clap::Args)]
#[group(args = ["cgroups", "cgroups_from", "cgroup_of", "depth", "exclude", "max_cgroups", "namespace", "pod", "container", "unit", "job"])]
#[command(next_help_heading = "Cgroups")]
pub struct Cgroups {
    /// Select cgroups. A value is a cgroup directory, a path from the cgroup root, a line of
    /// /proc/PID/cgroup, or a glob. Quote a glob, and it also matches cgroups that are created
    /// later [default: every cgroup that runs]
    #[arg(long, value_name = "VALUE", num_args = 1..)]
    cgroups: Vec<OsString>,
    /// Read values for --cgroups from FILE, one per line. Use - for standard input
    #[arg(long, value_name = "FILE")]
    pub cgroups_from: Vec<PathBuf>,
    /// Select the cgroup that contains this process
    #[arg(long, value_name = "PID")]
    cgroup_of: Vec<u32>,
    /// Also show child cgroups, down to this depth
    #[arg(long, value_name = "N|all")]
    depth: Option<Depth>,
    /// Leave out the cgroups that match GLOB. A glob without a slash matches at any depth
    #[arg(long, value_name = "GLOB")]
    exclude: Vec<OsString>,
    /// Size the kernel's BPF maps for this many cgroups
    #[arg(long, value_name = "N", default_value_t = DEFAULT_MAX_CGROUPS)]
    pub max_cgroups: u32,
    #[command(flatten)]
    pub names: Names,
}

/// The options about names that also work on stored data, without a runtime or a kubelet.
#[derive(clap::Args)]
pub struct Chosen {
    /// Select the pods in this Kubernetes namespace. With --pod or --container, look for those only
    /// in this namespace. Globs are allowed
    #[arg(long, value_name = "NAME")]
    namespace: Vec<String>,
    /// Select Kubernetes pods by name. Globs are allowed
    #[arg(long, value_name = "NAMESPACE/NAME")]
    pod: Vec<String>,
    /// Select containers and VMs by name, or by the first 12 digits of their ID. Globs are allowed
    /// in names
    #[arg(long, value_name = "NAME|ID")]
    container: Vec<String>,
    /// Select systemd units by name. Globs are allowed
    #[arg(long, value_name = "NAME")]
    unit: Vec<String>,
    /// Select batch jobs by ID. Globs are allowed
    #[arg(long, value_name = "ID")]
    job: Vec<String>,
    /// Add each cgroup's pod, container, unit and other names to its rows
    #[arg(long)]
    pub names: bool,
}

impl Chosen {
    pub fn is_empty(&self) -> bool {
        self.namespace.is_empty()
            && self.pod.is_empty()
            && self.container.is_empty()
            && self.unit.is_empty()
            && self.job.is_empty()
    }

    pub fn matchers(&self) -> Result<Vec<Matcher>> {
        let options = [
            (By::Namespace, &self.namespace),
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
    /// Read pod and container names from the kubelet's pods/ and containers/ log directories under
    /// DIR [default: /var/log]
    #[arg(long, value_name = "DIR")]
    kubelet_logs: Option<PathBuf>,
    /// Also get container names and images from this CRI socket, such as that of containerd or
    /// CRI-O
    #[arg(long, value_name = "SOCKET")]
    pub cri: Option<PathBuf>,
    /// Also get container names and images from this Docker or Podman socket
    #[arg(long, value_name = "SOCKET")]
    pub docker: Option<PathBuf>,
    /// Get these pod labels from the container runtime, and add each as label_KEY
    #[arg(long, value_name = "KEY,...", value_delimiter = ',')]
    pod_labels: Vec<String>,
    /// Treat the cgroups that match GLOB as workloads of this KIND: container, pod, service, job or
    /// vm. In NAME, {2} stands for the second name in the path [default NAME: the last one]
    #[arg(long = "workload", value_name = "GLOB=KIND[:NAME]")]
    workload_rules: Vec<String>,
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
            workloads: WorkloadRules::parse(&self.workload_rules)?,
        };
        Ok(LabelSpec { matchers: self.chosen.matchers()?, sources, as_fields: self.chosen.names })
    }
}

#[derive(clap::Args)]
#[command(next_help_heading = "Events")]
pub struct Events {
    /// Events to count, in perf's syntax. `collector list` shows those available [default: CPU
    /// time, context switches and page faults; with hardware counters, also cycles, instructions
    /// and cache events]
    #[arg(short, long, value_name = "LIST")]
    events: Vec<String>,
    /// Count the core events that are listed in FILE, a cAdvisor perf events configuration
    #[arg(long, value_name = "FILE")]
    cadvisor_events: Option<PathBuf>,
    /// Metrics to compute from the counts, such as ipc, topdown, cache, tlb or memory, or your own
    /// as NAME=EXPRESSION. `collector list metrics` shows them all
    #[arg(short = 'M', long, value_name = "LIST")]
    metrics: Vec<String>,
    #[command(flatten)]
    pub tables: EventTables,
    /// Count only on these CPUs, such as 0-3,8
    #[arg(short = 'C', long, value_name = "LIST")]
    pub cpus: Option<CpuSet>,
    /// Show a separate row for each CPU
    #[arg(long)]
    pub per_cpu: bool,
    #[command(flatten)]
    pub overhead: Overhead,
}

#[derive(clap::Args)]
pub struct Overhead {
    /// Keep the cost of counting within PERCENT of each CPU, such as 1%. Where exact counting would
    /// cost more, sample time slices, and give each estimate its error [default: count exactly]
    #[arg(long, value_name = "PERCENT", value_parser = values::percent)]
    pub max_overhead: Option<f64>,
}

#[derive(clap::Args)]
pub struct HostName {
    /// Call this machine NAME in the output, for example by its Kubernetes node name [default:
    /// $COLLECTOR_HOST_NAME, or the host name]
    #[arg(long, value_name = "NAME", value_parser = host_name)]
    host_name: Option<String>,
}

fn host_name(text: &str) -> Result<String, String> {
    /// As in DNS, and in Kubernetes.
    const MAX_BYTES: usize = 253;
    match text.trim() {
        name if (1..=MAX_BYTES).contains(&name.len()) => Ok(name.into()),
        _ => Err(format!("write a name of 1 to {MAX_BYTES} bytes")),
    }
}

impl HostName {
    /// Must be called before anything is written.
    pub fn apply(&self) -> Result<()> {
        const VARIABLE: &str = "COLLECTOR_HOST_NAME";
        let variable = std::env::var_os(VARIABLE).unwrap_or_default();
        if let Some(name) = &self.host_name {
            crate::host::set_name(name);
        } else if !variable.is_empty() {
            let name = host_name(&variable.to_string_lossy())
                .map_err(|hint| Failure::usage(format!("{VARIABLE} is invalid")).with_hint(hint))?;
            crate::host::set_name(&name);
        }
        Ok(())
    }
}

#[derive(clap::Args)]
pub struct EventTables {
    /// Read further event and metric names from the Linux kernel's JSON tables. DIR is a kernel
    /// source tree, or its tools/perf/pmu-events/arch [default: $COLLECTOR_EVENT_TABLES, or
    /// /usr/share/collector/pmu-events]
    #[arg(long, value_name = "DIR")]
    pub event_tables: Option<PathBuf>,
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
        Ok(CgroupRequest {
            values: cgroup_values(&self.cgroups, &self.cgroups_from)?,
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
            max_overhead: events.overhead.max_overhead,
            ..CounterOptions::default()
        }
    }
}

impl Events {
    /// Reads the file of `--cadvisor-events`, and so can wait on a pipe.
    pub fn request(&self) -> Result<EventRequest> {
        let mut request = EventRequest::default();
        request.lists.clone_from(&self.events);
        request.metrics.clone_from(&self.metrics);
        request.tables.clone_from(&self.tables.event_tables);
        if let Some(file) = &self.cadvisor_events {
            request.add_cadvisor_file(file)?;
        }
        Ok(request)
    }
}

#[derive(clap::Args)]
#[group(id = "Supervision")]
#[command(next_help_heading = "Supervision")]
pub struct Supervisor {
    /// Signal readiness: once measuring has started, write a newline to file descriptor N and
    /// close it
    #[arg(long, value_name = "N")]
    ready_fd: Option<RawFd>,
    /// Stop and write the results when the parent process exits. Give the parent's PID to be sure
    /// of noticing an exit that happened before collector started
    #[arg(long, value_name = "PID", num_args = 0..=1, require_equals = true, value_parser = values::pid)]
    exit_with_parent: Option<Option<Pid>>,
    /// Read the commands enable, disable, stop and ping from CTL, and answer each with "ack" on
    /// ACK. Both are named pipes (fifo:) or file descriptors (fd:)
    #[arg(long, value_name = "fifo:CTL[,ACK]|fd:CTL[,ACK]")]
    control: Option<String>,
}

impl Supervisor {
    /// Must be called before this process opens anything, or a descriptor that the user has named
    /// by mistake could be one of our own.
    pub fn open(&self) -> anyhow::Result<Supervision> {
        let ready = self.ready_fd.map(Ready::adopt).transpose()?;
        let control = self.control.as_deref().map(Control::open).transpose()?;
        let parent = self.exit_with_parent.map(Parent::watch).transpose()?;
        Ok(Supervision { ready, parent, control })
    }

    /// For a command that writes to standard output unless it has `-o`.
    pub fn refuse_to_close_output(&self, output: Option<&Path>) -> Result<()> {
        if self.ready_fd == Some(1) && output.is_none_or(|output| output == "-") {
            return Err(Failure::usage("--ready-fd 1 would close the output")
                .with_hint("use another descriptor, or write to a file with -o"));
        }
        Ok(())
    }
}

/// The values of `--cgroups`, followed by those in the files of `--cgroups-from`.
pub fn cgroup_values(given: &[OsString], files: &[PathBuf]) -> Result<Vec<Value>> {
    let mut values: Vec<_> = given.iter().cloned().map(Value::new).collect();
    for file in files {
        values.extend(read_list(file)?);
    }
    Ok(values)
}
