//! From a builder's choices to a running collector.

use std::{sync::Arc, time::Duration};

use super::{
    Attendant, Builder, Collector, DEFAULT_MAX_CGROUPS, Engine, Naming, Shared,
    checkpoint::{Fit, Keeping},
};
use crate::{
    cgroups::{Hierarchy, Selection},
    error::{Error, Result},
    events::{Catalog, Event, EventSet},
    host::{cpus::CpuSet, monotonic_ns, privilege::Privilege},
    kernel::{Abilities, Offsets, Plan, Scope, Source, default_events, raise_limits},
    labels::{Namer, Sieve, Wanted},
    ledger::{Ledger, Outline},
    warning::Warning,
};

const MOST_CGROUPS: u32 = 10_000_000;
/// How long a start, which is counting by then, waits for a runtime's first answer.
const PATIENCE_FOR_LABELS: Duration = Duration::from_millis(250);
const PATIENCE_FOR_CHOICE: Duration = Duration::from_secs(1);

impl Builder {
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
        crate::host::keep_spare_descriptors()?;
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
