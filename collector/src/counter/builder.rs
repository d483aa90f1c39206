//! Choosing what to count.

use std::{
    ffi::OsString,
    path::{Path, PathBuf},
};

#[cfg(doc)]
use super::Collector;
use crate::{
    cgroups::{Depth, Request, Value, read_list},
    error::Result,
    events::{Catalog, cadvisor},
    host::cpus::CpuSet,
    labels::{By, Sources},
};

/// How many cgroups may run between two reports, unless [`Builder::max_cgroups`] says otherwise.
pub const DEFAULT_MAX_CGROUPS: u32 = 10_000;

/// What a [`Collector`] is to count. Each method is the option of the same name on the command
/// line, and those that add may be called more than once.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Builder {
    pub(crate) cgroups: Request,
    pub(super) wanted: Vec<(By, String)>,
    pub(super) names: bool,
    pub(crate) sources: Sources,
    pub(crate) events: Vec<String>,
    pub(super) has_uncore: bool,
    /// Events that are counted beside the default ones.
    pub(super) also_by_default: Option<String>,
    pub(super) takings: bool,
    pub(super) metrics: Vec<String>,
    pub(super) cpus: Option<CpuSet>,
    pub(super) per_cpu: bool,
    pub(super) max_cgroups: Option<u32>,
    pub(super) disabled: bool,
}

impl Builder {
    /// Adds cgroups: folders, paths from the root, lines of `/proc/PID/cgroup`, or globs.
    pub fn cgroups(mut self, values: impl IntoIterator<Item = impl Into<OsString>>) -> Self {
        self.cgroups.values.extend(values.into_iter().map(|value| Value::new(value.into())));
        self
    }

    /// Adds the cgroups in a file, one a line. `-` is standard input.
    pub fn cgroups_from(mut self, file: impl AsRef<Path>) -> Result<Self> {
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

    /// Adds systemd's units of this name. A service needs no `.service`.
    pub fn unit(self, name: impl Into<String>) -> Self {
        self.by(By::Unit, name)
    }

    /// Adds a Slurm job.
    pub fn job(self, id: impl Into<String>) -> Self {
        self.by(By::Job, id)
    }

    fn by(mut self, by: By, name: impl Into<String>) -> Self {
        self.wanted.push((by, name.into()));
        self
    }

    /// Gives each row its [`crate::Labels`], and has the formats write them.
    pub fn names(mut self, names: bool) -> Self {
        self.names = names;
        self
    }

    /// The folder that holds the kubelet's `pods` and `containers`, if it is not `/var/log`.
    pub fn kubelet_logs(mut self, folder: impl Into<PathBuf>) -> Self {
        self.sources.kubelet_logs = Some(folder.into());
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

    /// Gives rows to descendants too.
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
        self.events.push(list.into());
        self
    }

    /// Adds the core events of a file in cAdvisor's format.
    pub fn cadvisor_events(mut self, file: impl AsRef<Path>) -> Result<Self> {
        let events = cadvisor::read(file.as_ref(), &Catalog::of_this_machine())?;
        self.has_uncore |= events.has_uncore;
        Ok(self.events(events.list))
    }

    /// Adds a list of metrics, such as `ipc,faults-per-s=page-faults*1e9/duration_ns`.
    pub fn metrics(mut self, list: impl Into<String>) -> Self {
        self.metrics.push(list.into());
        self
    }

    /// Counts on these CPUs only, and never interrupts the others.
    pub fn cpus(mut self, cpus: CpuSet) -> Self {
        self.cpus = Some(cpus);
        self
    }

    /// Gives each CPU rows of its own.
    pub fn per_cpu(mut self, per_cpu: bool) -> Self {
        self.per_cpu = per_cpu;
        self
    }

    /// Sizes the kernel's tables for this many cgroups.
    pub fn max_cgroups(mut self, count: u32) -> Self {
        self.max_cgroups = Some(count);
        self
    }

    pub(crate) fn also_by_default(mut self, list: String) -> Self {
        self.also_by_default = Some(list);
        self
    }

    /// Notes which cgroup takes a CPU from which, if an event about waiting is counted.
    pub(crate) fn takings(mut self, takings: bool) -> Self {
        self.takings = takings;
        self
    }

    /// Counts nothing until [`Collector::set_enabled`] says so.
    pub fn disabled(mut self, disabled: bool) -> Self {
        self.disabled = disabled;
        self
    }
}
