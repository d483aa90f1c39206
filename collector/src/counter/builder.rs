//! Choosing what to count, and starting.

use std::{
    ffi::OsString,
    path::Path,
    sync::{Arc, Mutex},
};

use super::{Attendant, Collector, Engine, SharedEngine};
use crate::{
    cgroups::{Depth, Hierarchy, Request, Selection, Value, read_list},
    error::{Error, Result},
    events::{Catalog, EventSet},
    host::{cpus::CpuSet, privilege::Privilege},
    kernel::{Abilities, Offsets, Plan, Scope, Source, default_events},
    ledger::{Ledger, Outline},
    warning::Warning,
};

/// How many cgroups may run between two reports, unless [`Builder::max_cgroups`] says otherwise.
pub const DEFAULT_MAX_CGROUPS: u32 = 10_000;
const MOST_CGROUPS: u32 = 10_000_000;

/// What a [`Collector`] is to count. Each method is the option of the same name on the command
/// line, and those that add may be called more than once.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Builder {
    cgroups: Request,
    events: Vec<String>,
    metrics: Vec<String>,
    cpus: Option<CpuSet>,
    per_cpu: bool,
    max_cgroups: Option<u32>,
    disabled: bool,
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

    /// Counts nothing until [`Collector::set_enabled`] says so.
    pub fn disabled(mut self, disabled: bool) -> Self {
        self.disabled = disabled;
        self
    }

    /// Starts counting. It needs `CAP_BPF` and `CAP_PERFMON`, and raises this process's limits on
    /// open files and locked memory as far as it may.
    pub fn start(&self) -> Result<Collector> {
        let catalog = Catalog::of_this_machine();
        let events = self.event_set(&catalog)?;
        let (hierarchy, selection) = self.cgroups.resolve(&Hierarchy::all()?)?;
        self.start_with(&catalog, events, hierarchy, selection)
    }

    /// The events that were asked for; `None` for the default set.
    pub(crate) fn event_set(&self, catalog: &Catalog) -> Result<Option<EventSet>> {
        if self.events.is_empty() && self.metrics.is_empty() {
            return Ok(None);
        }
        let mut events = EventSet::default();
        self.events.iter().try_for_each(|list| events.add_events(catalog, list).map(drop))?;
        self.metrics.iter().try_for_each(|list| events.add_metrics(catalog, list))?;
        events.require_events().map(Some)
    }

    /// Starts with events and cgroups that have been worked out already.
    pub(crate) fn start_with(
        &self,
        catalog: &Catalog,
        events: Option<EventSet>,
        hierarchy: Hierarchy,
        selection: Selection,
    ) -> Result<Collector> {
        let max_cgroups = self.max_cgroups.unwrap_or(DEFAULT_MAX_CGROUPS);
        if !(1..=MOST_CGROUPS).contains(&max_cgroups) {
            return Err(Error::Setting(format!(
                "--max-cgroups must be between 1 and {MOST_CGROUPS}"
            )));
        }
        let mut warnings = Vec::new();
        let (cpus, trial_cpus) = self.choose_cpus(&mut warnings)?;

        // Only now, so that a wrong call is told as such to a user without the privilege too.
        if let Some(obstacle) = Privilege::of_this_process().obstacle() {
            return Err(Error::Permission(format!("no permission to count: {obstacle}")));
        }
        Source::raise_limits();
        let events =
            Arc::new(events.map_or_else(|| default_events(catalog, Some(&trial_cpus)), Ok)?);
        let offsets = Offsets::find(&hierarchy)?;
        let abilities = Abilities {
            reads_times: Abilities::reads_times(),
            sees_next_task: matches!(offsets, Offsets::Typed { .. }),
        };
        let plan = Plan::new(&events, &trial_cpus, abilities)?;

        let top = hierarchy.open()?;
        let by_cpu = self.per_cpu.then(|| cpus.clone());
        let outline = Outline { selection, top: (hierarchy.top, top.id), by_cpu, max_cgroups };
        let ledger =
            Ledger::new(outline, events.clone(), plan.columns.clone(), plan.shape.words() as usize);
        let scope = Scope {
            hierarchy: hierarchy.id,
            cpus,
            per_cpu: self.per_cpu,
            max_cgroups,
            counts_idle: ledger.shows_idle(),
            ignores: !ledger.shows_root(),
        };
        let mut source = Source::open(plan, &offsets, scope)?;
        source.warnings.append(&mut warnings);

        let engine = SharedEngine(Arc::new(Mutex::new(Engine::new(
            source,
            ledger,
            top,
            &offsets,
            max_cgroups,
        ))));
        // Held until counting has begun, so that the attendant waits for that.
        let mut starting = engine.lock();
        let attendant = Attendant::spawn(engine.clone(), &starting)?;
        let begun = starting.begin(!self.disabled);
        drop(starting);
        begun.map(|()| Collector { _attendant: attendant, engine, events })
    }

    /// The CPUs to count, and online ones to try the events on.
    fn choose_cpus(&self, warnings: &mut Vec<Warning>) -> Result<(CpuSet, CpuSet)> {
        let (possible, online) = (CpuSet::possible()?, CpuSet::online()?);
        let cpus = self.cpus.clone().unwrap_or_else(|| possible.clone());
        let absent = cpus.without(&possible);
        if !absent.is_empty() || cpus.is_empty() {
            return Err(Error::Setting(format!(
                "this machine has no CPU {absent}; choose among {possible}"
            )));
        }
        let offline = cpus.without(&online);
        if self.cpus.is_some() && !offline.is_empty() {
            warnings.push(Warning::CpusOffline(offline.clone()));
        }
        let isolated = cpus.and(&CpuSet::isolated());
        if self.cpus.is_none() && !isolated.is_empty() {
            warnings.push(Warning::CpusIsolated { others: cpus.without(&isolated), isolated });
        }
        let trial_cpus = if offline == cpus { online } else { cpus.and(&online) };
        Ok((cpus, trial_cpus))
    }
}
