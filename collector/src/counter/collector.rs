//! The library's public handle on a running count.

use std::sync::{Arc, Mutex};

use super::{
    CounterOptions, Engine,
    watcher::{Watcher, lock},
};
use crate::{
    cgroups::{CgroupSpec, Selection},
    error::{PublicResult, Result},
    events::{EventSet, EventSpec},
    labels::{Filter, LabelCache, LabelSpec},
    model::Report,
    warning::Warning,
};

/// Counts events for cgroups, from [`crate::Builder::start`] until it is stopped or dropped.
///
/// A thread of its own follows the cgroups and the CPUs as they change, so reports may be taken as
/// seldom as one likes. Nothing stays in the kernel after it, however the process ends.
pub struct Collector {
    // First, so that the thread has ended before the engine is dropped.
    _watcher: Watcher,
    engine: Arc<Mutex<Engine>>,
    label_cache: Option<Box<Mutex<LabelCache>>>,
    has_label_fields: bool,
    events: Arc<EventSet>,
}

/// The end of a run.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Stopped {
    /// The counts since the previous report.
    pub report: Report,
    /// The warnings that had not been taken yet.
    pub warnings: Vec<Warning>,
    /// For each event, what `read(2)` gives for its counters over the whole run, independently of
    /// the hook. It equals the sum of the counts of `/` and `(idle)` over all reports, unless they
    /// were sampled. `None` for an event that has no counter, and if a CPU went offline.
    pub totals: Vec<Option<u64>>,
}

impl Collector {
    pub(crate) fn start(
        cgroups: CgroupSpec,
        events: EventSpec,
        labels: &LabelSpec,
        options: &CounterOptions,
    ) -> Result<Self> {
        if !labels.as_fields && labels.matchers.is_empty() && !options.tracks_contention {
            return Self::start_without_labels(cgroups, events, options);
        }
        // A name can arrive later than its cgroup. To select by name, every cgroup is counted, and
        // the rows are filtered afterwards.
        let CgroupSpec { hierarchy, selection: mut counted } = cgroups;
        let mut filtered = Selection::default();
        let mut timeout = LabelCache::LABEL_TIMEOUT;
        if !labels.matchers.is_empty() {
            filtered = std::mem::replace(&mut counted, Selection::everything());
            timeout = LabelCache::SELECTION_TIMEOUT;
        }
        let filter = Filter::new(filtered, labels.matchers.clone());
        let mut label_cache = LabelCache::new(&labels.sources, filter)?;
        label_cache.start()?;
        let cgroups = CgroupSpec { hierarchy, selection: counted };
        let collector = Self::start_without_labels(cgroups, events, options)?;

        lock(&collector.engine).set_refresh_trigger(label_cache.refresh_trigger());
        let paths: Vec<_> = lock(&collector.engine).paths().cloned().collect();
        let names_are_complete = label_cache.wait_for_sources(timeout);
        let warnings = label_cache.check(paths.iter(), names_are_complete)?;
        lock(&collector.engine).add_warnings(warnings);
        Ok(Self {
            label_cache: Some(Box::new(label_cache.into())),
            has_label_fields: labels.as_fields,
            ..collector
        })
    }

    pub(crate) fn start_without_labels(
        cgroups: CgroupSpec,
        events: EventSpec,
        options: &CounterOptions,
    ) -> Result<Self> {
        let engine = Arc::new(Mutex::new(Engine::open(cgroups, events, options, None)?));
        // Held until counting has begun, so that the watcher thread waits for that.
        let mut starting = lock(&engine);
        let watcher = Watcher::spawn(engine.clone(), starting.wakeups()?)?;
        let begun = starting.begin(!options.disabled);
        let events = starting.events().clone();
        drop(starting);
        begun?;
        Ok(Self { _watcher: watcher, engine, label_cache: None, has_label_fields: false, events })
    }

    /// For a caller that labels the reports itself: starts a cache that shows `selection`, and checks
    /// the names in `labels`.
    #[cfg(feature = "cli")]
    pub(crate) fn start_label_cache(
        &self,
        labels: &LabelSpec,
        selection: Selection,
    ) -> Result<LabelCache> {
        let paths: Vec<_> = lock(&self.engine).paths().cloned().collect();
        let (label_cache, warnings) = LabelCache::start_and_check(labels, selection, paths.iter())?;
        let mut engine = lock(&self.engine);
        engine.set_refresh_trigger(label_cache.refresh_trigger());
        engine.add_warnings(warnings);
        Ok(label_cache)
    }

    /// What is being counted.
    pub fn events(&self) -> &EventSet {
        &self.events
    }

    /// The counts since the last report, or since the start.
    pub fn report(&self) -> PublicResult<Report> {
        Ok(self.take_report()?)
    }

    pub(crate) fn take_report(&self) -> Result<Report> {
        let report = lock(&self.engine).report()?;
        Ok(self.labelled(report))
    }

    fn labelled(&self, mut report: Report) -> Report {
        if let Some(label_cache) = &self.label_cache {
            let label_cache = &mut lock(label_cache);
            report.label(label_cache, self.has_label_fields);
            report.attribute_waits(label_cache);
            report.drop_hidden_rows();
        }
        report
    }

    /// Stops or resumes counting. Reports continue, and their durations include the time between.
    pub fn set_enabled(&self, enabled: bool) -> PublicResult<()> {
        Ok(self.switch(enabled)?)
    }

    pub(crate) fn switch(&self, enabled: bool) -> Result<()> {
        lock(&self.engine).set_enabled(enabled)
    }

    /// The warnings since this was last called, each once.
    pub fn take_warnings(&self) -> Vec<Warning> {
        let mut warnings = lock(&self.engine).take_warnings();
        if let Some(label_cache) = &self.label_cache {
            warnings.extend(lock(label_cache).take_warnings());
        }
        warnings
    }

    /// Stops counting, and reports the rest.
    pub fn stop(self) -> PublicResult<Stopped> {
        Ok(self.finish()?)
    }

    pub(crate) fn finish(self) -> Result<Stopped> {
        let mut engine = lock(&self.engine);
        let report = engine.stop()?;
        let totals = engine.source.totals();
        drop(engine);
        Ok(Stopped { warnings: self.take_warnings(), report: self.labelled(report), totals })
    }
}
