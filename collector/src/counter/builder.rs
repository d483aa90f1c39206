//! Choosing what to count, and starting.

use std::{
    ffi::OsString,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use super::{
    Attendant, Collector, Engine, Naming, Shared,
    checkpoint::{Fit, Keeping},
};
use crate::{
    cgroups::{Depth, Hierarchy, Request, Selection, Value, read_list},
    error::{Error, Result},
    events::{Catalog, Event, EventSet, cadvisor},
    host::{cpus::CpuSet, monotonic_ns, privilege::Privilege},
    kernel::{Abilities, Offsets, Plan, Scope, Source, default_events, raise_limits},
    labels::{By, Namer, Sieve, Sources, Wanted},
    ledger::{Ledger, Outline},
    warning::Warning,
};

/// How many cgroups may run between two reports, unless [`Builder::max_cgroups`] says otherwise.
pub const DEFAULT_MAX_CGROUPS: u32 = 10_000;
const MOST_CGROUPS: u32 = 10_000_000;
/// How long a start, which is counting by then, waits for a runtime's first answer.
const PATIENCE_FOR_LABELS: Duration = Duration::from_millis(250);
const PATIENCE_FOR_CHOICE: Duration = Duration::from_secs(1);

/// What a [`Collector`] is to count. Each method is the option of the same name on the command
/// line, and those that add may be called more than once.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Builder {
    pub(crate) cgroups: Request,
    wanted: Vec<(By, String)>,
    names: bool,
    pub(crate) sources: Sources,
    pub(crate) events: Vec<String>,
    has_uncore: bool,
    /// Events that are counted beside the default ones.
    also_by_default: Option<String>,
    takings: bool,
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

    /// Starts counting. It needs `CAP_BPF` and `CAP_PERFMON`, and raises this process's limits on
    /// open files and locked memory as far as it may.
    pub fn start(&self) -> Result<Collector> {
        let catalog = Catalog::of_this_machine();
        let events = self.event_set(&catalog)?;
        let (hierarchy, selection) = self.resolve()?;
        if !self.names && self.wanted.is_empty() {
            return self.start_with(&catalog, events, hierarchy, selection);
        }
        // A name can come later than its cgroup, so then all are counted, and sifted afterwards.
        let (counted, sifted, patience) = match self.wanted.is_empty() {
            true => (selection, Selection::default(), PATIENCE_FOR_LABELS),
            false => (Selection::everything(), selection, PATIENCE_FOR_CHOICE),
        };
        let mut namer = Namer::new(&self.sources, self.sieve(sifted)?)?;
        let doorbell = namer.start()?;
        let mut collector = self.start_with(&catalog, events, hierarchy, counted)?;
        collector.engine.lock().names = doorbell;
        let paths: Vec<_> = collector.engine.lock().paths().cloned().collect();
        let is_sure = namer.await_answers(patience);
        let warnings = namer.check(paths.iter(), is_sure)?;
        collector.engine.lock().warnings.extend(warnings);
        collector.naming = Some(Shared::new(Naming { namer, as_fields: self.names }));
        Ok(collector)
    }

    pub(crate) fn resolve(&self) -> Result<(Hierarchy, Selection)> {
        // Cgroups are mounted under sysfs, so its absence is the thing to mend first.
        let all = Hierarchy::all()?;
        CpuSet::online().and_then(|_| self.cgroups.resolve(&all))
    }

    /// A namer that has heard its sources, and has found each plain name among `paths`.
    pub(crate) fn namer_for<'a>(
        &self,
        selection: Selection,
        paths: impl Iterator<Item = &'a String>,
    ) -> Result<(Namer, Vec<Warning>)> {
        let mut namer = Namer::new(&self.sources, self.sieve(selection)?)?;
        namer.start()?;
        let is_sure = namer.await_answers(PATIENCE_FOR_CHOICE);
        let mut warnings = namer.check(paths, is_sure)?;
        warnings.extend(namer.take_warnings());
        Ok((namer, warnings))
    }

    pub(crate) fn sieve(&self, selection: Selection) -> Result<Sieve> {
        let wanted = self.wanted.iter().map(|(by, text)| Wanted::new(*by, text));
        Ok(Sieve::new(selection, wanted.collect::<Result<_>>()?))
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
        let engine = self.engine(catalog, events, hierarchy, selection, None)?;
        let (events, engine) = (engine.ledger.events.clone(), Shared::new(engine));
        // Held until counting has begun, so that the attendant waits for that.
        let mut starting = engine.lock();
        let attendant = Attendant::spawn(engine.clone(), &starting)?;
        let begun = starting.begin(!self.disabled);
        drop(starting);
        begun.map(|()| Collector { _attendant: attendant, engine, naming: None, events })
    }

    /// Refuses what is wrong whoever calls. Returns the CPUs, and online ones to try events on.
    pub(crate) fn check(&self, warnings: &mut Vec<Warning>) -> Result<(CpuSet, CpuSet)> {
        if self.max_cgroups.is_some_and(|count| !(1..=MOST_CGROUPS).contains(&count)) {
            return Err(Error::Setting(format!(
                "--max-cgroups must be between 1 and {MOST_CGROUPS}"
            )));
        }
        warnings.extend(self.has_uncore.then_some(Warning::UncoreSkipped));
        self.choose_cpus(warnings)
    }

    /// An engine that has yet to begin, with no thread.
    pub(crate) fn engine(
        &self,
        catalog: &Catalog,
        events: Option<EventSet>,
        hierarchy: Hierarchy,
        selection: Selection,
        keeping: Option<Keeping>,
    ) -> Result<Engine> {
        let (max_cgroups, mut warnings) =
            (self.max_cgroups.unwrap_or(DEFAULT_MAX_CGROUPS), Vec::new());
        let (cpus, trial_cpus) = self.check(&mut warnings)?;
        // Only now, so that a wrong call is told as such to a user without the privilege too.
        Privilege::require()?;
        raise_limits();

        let top = hierarchy.open()?;
        let setup = (cpus.clone(), self.per_cpu, max_cgroups);
        let fit = keeping
            .is_some()
            .then(|| Fit::new(events.as_ref(), &hierarchy, top.id, setup, self.takings));
        let (keep, saved) = keeping.map(Keeping::split).unzip();
        let saved = saved.flatten();
        if let Some(reason) = saved.as_ref().and_then(|saved| saved.fit.misfit(fit.as_ref()?)) {
            return Err(Error::Misfit(reason));
        }

        let events = Arc::new(match (events, &saved) {
            (Some(events), _) => events,
            (None, Some(saved)) => EventSet::of(catalog, &saved.event_names.join(","))?,
            (None, None) => {
                let mut events = default_events(catalog, Some(&trial_cpus))?;
                self.also_by_default
                    .iter()
                    .try_for_each(|list| events.add_events(catalog, list).map(drop))?;
                events
            }
        });
        let offsets = Offsets::find(&hierarchy, events.events().iter().any(Event::is_a_wait))?;
        let abilities = Abilities {
            reads_times: Abilities::reads_times(),
            sees_next_task: matches!(offsets, Offsets::Typed { .. }),
            sees_waits: matches!(offsets, Offsets::Typed { waits: Some(_), .. }),
        };
        let plan = match &saved {
            Some(saved) => saved.plan.clone(),
            None => Plan::new(&events, &trial_cpus, abilities)?,
        };

        let by_cpu = self.per_cpu.then(|| cpus.clone());
        let outline = Outline { selection, top: (hierarchy.top, top.id), by_cpu, max_cgroups };
        let mut ledger =
            Ledger::new(outline, events, plan.columns.clone(), plan.shape.words() as usize);
        if let Some(saved) = saved {
            ledger.register.now_ns = monotonic_ns();
            ledger.register.recall(saved.cgroups);
            ledger.register.lives = saved.lives;
        }
        let notes_takings = self.takings && abilities.sees_waits;
        ledger.takings = notes_takings.then(Default::default);
        let scope = Scope {
            notes_takings,
            hierarchy: hierarchy.id,
            cpus,
            per_cpu: self.per_cpu,
            max_cgroups,
            counts_idle: ledger.shows_idle(),
            ignores: !ledger.shows_root(),
        };
        let mut source = Source::open(plan, &offsets, scope, keep)?;
        source.warnings.extend(warnings);
        let mut engine = Engine::new(source, ledger, top, &offsets, max_cgroups);
        engine.fit = fit;
        Ok(engine)
    }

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
