//! The library's way to say what to count.

use std::{
    ffi::OsString,
    path::{Path, PathBuf},
};

use super::{Collector, CounterOptions};
use crate::{
    cgroups::{CgroupRequest, Depth, Value, read_list},
    error::{PublicResult, Result},
    events::{Coverage, EventRequest},
    host::cpus::CpuSet,
    labels::{By, LabelSpec, Matcher, Sources},
};

/// What a [`Collector`] is to count. Each method is the option of the same name on the command
/// line, and those that add something may be called more than once.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Builder {
    cgroups: CgroupRequest,
    events: EventRequest,
    matchers: Vec<(By, String)>,
    names: bool,
    sources: Sources,
    options: CounterOptions,
}

impl Collector {
    /// With nothing set: the default events, for every cgroup that runs.
    pub fn builder() -> Builder {
        Builder::default()
    }
}

impl Builder {
    /// Starts counting. It needs `CAP_BPF` and `CAP_PERFMON`, and raises this process's limits on
    /// open files and locked memory as far as it may.
    pub fn start(&self) -> PublicResult<Collector> {
        let events = self.events.resolve(Coverage::of(
            self.cgroups.values.is_empty()
                && self.cgroups.processes.is_empty()
                && self.matchers.is_empty(),
        ))?;
        let cgroups = self.cgroups.resolve()?;
        let matchers = self.matchers.iter().map(|(by, text)| Matcher::new(*by, text));
        let labels = LabelSpec {
            matchers: matchers.collect::<Result<_>>()?,
            sources: self.sources.clone(),
            as_fields: self.names,
        };
        Ok(Collector::start(cgroups, events, &labels, &self.options)?)
    }

    /// Adds cgroups: directories, paths from the root, lines of `/proc/PID/cgroup`, or globs.
    pub fn cgroups(mut self, values: impl IntoIterator<Item = impl Into<OsString>>) -> Self {
        self.cgroups.values.extend(values.into_iter().map(|value| Value::new(value.into())));
        self
    }

    /// Adds the cgroups in a file, one per line. `-` is standard input.
    pub fn cgroups_from(mut self, file: impl AsRef<Path>) -> PublicResult<Self> {
        self.cgroups.values.extend(read_list(file.as_ref())?);
        Ok(self)
    }

    /// Adds the cgroup that a process is in now.
    pub fn cgroup_of(mut self, pid: u32) -> Self {
        self.cgroups.processes.push(pid);
        self
    }

    /// Adds the pods that match `NAMESPACE/NAME`, or `NAME` in any namespace. It takes globs, as
    /// do the next three.
    pub fn pod(self, name: impl Into<String>) -> Self {
        self.by(By::Pod, name)
    }

    /// Adds the containers and VMs of this name, or whose id starts with these 12 or more digits.
    pub fn container(self, name: impl Into<String>) -> Self {
        self.by(By::Container, name)
    }

    /// Adds the pods of a Kubernetes namespace. With [`Self::pod`] or [`Self::container`], it narrows
    /// those to the namespace instead.
    pub fn namespace(self, name: impl Into<String>) -> Self {
        self.by(By::Namespace, name)
    }

    /// Adds systemd's units of this name. A service needs no `.service`.
    pub fn unit(self, name: impl Into<String>) -> Self {
        self.by(By::Unit, name)
    }

    /// Adds a Slurm job.
    pub fn job(self, id: impl Into<String>) -> Self {
        self.by(By::Job, id)
    }

    fn by(mut self, by: By, name: impl Into<String>) -> Self {
        self.matchers.push((by, name.into()));
        self
    }

    /// Gives each row its [`crate::Labels`], and has the formats write them.
    pub fn names(mut self, names: bool) -> Self {
        self.names = names;
        self
    }

    /// The directory that holds the kubelet's `pods` and `containers`, if it is not `/var/log`.
    pub fn kubelet_logs(mut self, directory: impl Into<PathBuf>) -> Self {
        self.sources.kubelet_logs = Some(directory.into());
        self
    }

    /// Asks the runtime at this CRI socket for names too.
    pub fn cri(mut self, socket: impl Into<PathBuf>) -> Self {
        self.sources.cri = Some(socket.into());
        self
    }

    /// Asks Docker or Podman at this socket for names too.
    pub fn docker(mut self, socket: impl Into<PathBuf>) -> Self {
        self.sources.docker = Some(socket.into());
        self
    }

    /// Takes the pod label with this key from the runtime.
    pub fn pod_label(mut self, key: impl Into<String>) -> Self {
        self.sources.pod_labels.push(key.into());
        self
    }

    /// Also reports child cgroups, down to this depth.
    pub fn depth(mut self, depth: Depth) -> Self {
        self.cgroups.depth = Some(depth);
        self
    }

    /// Drops the rows that match a glob. Their counts stay in their ancestors'.
    pub fn exclude(mut self, glob: impl Into<OsString>) -> Self {
        self.cgroups.excluded.push(glob.into());
        self
    }

    /// Adds a list of events in perf's syntax.
    pub fn events(mut self, list: impl Into<String>) -> Self {
        self.events.lists.push(list.into());
        self
    }

    /// Adds the core events of a file in cAdvisor's format.
    pub fn cadvisor_events(mut self, file: impl AsRef<Path>) -> PublicResult<Self> {
        self.events.add_cadvisor_file(file.as_ref())?;
        Ok(self)
    }

    /// Adds a list of metrics, such as `ipc,faults-per-s=page-faults*1e9/duration_ns`.
    pub fn metrics(mut self, list: impl Into<String>) -> Self {
        self.events.metrics.push(list.into());
        self
    }

    /// Takes further events and metrics from the Linux kernel's JSON tables in this directory.
    pub fn event_tables(mut self, directory: impl Into<PathBuf>) -> Self {
        self.events.tables = Some(directory.into());
        self
    }

    /// Counts on these CPUs only, and never interrupts the others.
    pub fn cpus(mut self, cpus: CpuSet) -> Self {
        self.options.cpus = Some(cpus);
        self
    }

    /// Gives each CPU rows of its own.
    pub fn per_cpu(mut self, per_cpu: bool) -> Self {
        self.options.per_cpu = per_cpu;
        self
    }

    /// Sizes the kernel's tables for this many cgroups.
    pub fn max_cgroups(mut self, count: u32) -> Self {
        self.options.max_cgroups = count;
        self
    }

    /// Keeps the cost of counting within this percentage of each CPU, such as `1.0`. Where exact
    /// counting would cost more, time slices are sampled, and [`crate::Count::error`] says how far
    /// off a value may be.
    pub fn max_overhead(mut self, percent: f64) -> Self {
        self.options.max_overhead = Some(percent);
        self
    }

    /// Counts nothing until [`Collector::set_enabled`] says so.
    pub fn disabled(mut self, disabled: bool) -> Self {
        self.options.disabled = disabled;
        self
    }
}
