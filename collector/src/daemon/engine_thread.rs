//! The one thread that owns the engine. It drains, adds up the totals, and publishes snapshots.

use std::{
    collections::HashMap,
    os::fd::AsFd as _,
    sync::{Arc, mpsc::Receiver},
    thread,
    time::{Duration, Instant},
};

use tracing::{info, warn};

use super::{
    disk::Waker,
    failures::Part,
    handle::{ExportSettings, Reply, Request, SnapshotResult, Stopped},
    neighbours::Neighbours,
    scrapers::{Scraper, Scrapers},
    self_metrics::{SelfMetrics, implausible_events},
    snapshot::Snapshot,
    storage::Storage,
    totals::{SeriesCounts, Totals},
};
use crate::{
    counter::{AfterDrain, Engine, Wakeups},
    error::{During as _, Failure, Result},
    host::monotonic_ns,
    runtime::logging::warn_all,
    warning::Warning,
};

/// A drain interrupts every CPU, so scrapes that come closer together than this share one.
const MIN_DRAIN_GAP: Duration = Duration::from_millis(100);

/// A daemon without this thread could only serve errors. If it exits, its supervisor restarts it.
struct ExitOnPanic;

impl Drop for ExitOnPanic {
    fn drop(&mut self) {
        if thread::panicking() {
            std::process::exit(1);
        }
    }
}

pub struct EngineThread {
    engine: Engine,
    wakeups: Wakeups,
    settings: ExportSettings,
    totals: Totals,
    neighbours: Neighbours,
    storage: Storage,
    self_metrics: SelfMetrics,
    /// When the last drain began, and why it failed.
    drained_at: Instant,
    drain_failure: Option<Arc<Failure>>,
    /// When the current interval of `-I` ends.
    interval_end: Instant,
    /// The scrapes that wait for a drain, each with the time at which it arrived.
    scrapes: Vec<(Instant, Scraper, Reply<SnapshotResult>)>,
    scrapers: Scrapers,
    /// How many requests to pause are in force.
    pauses: usize,
    /// Nothing has been counted since the last drain.
    is_in_a_gap: bool,
}

impl EngineThread {
    /// The engine has begun, and the label cache has been started. It saves a first state.
    pub fn new(
        mut engine: Engine,
        mut settings: ExportSettings,
        mut totals: Totals,
        storage: Storage,
    ) -> Result<Self> {
        totals.relabel(&mut settings.label_cache);
        engine.set_refresh_trigger(settings.label_cache.refresh_trigger());
        let mut this = Self {
            wakeups: engine.wakeups()?,
            self_metrics: SelfMetrics::new(),
            interval_end: Instant::now() + settings.interval,
            engine,
            settings,
            totals,
            storage,
            neighbours: Neighbours::default(),
            drained_at: Instant::now(),
            drain_failure: None,
            scrapes: Vec::new(),
            scrapers: Scrapers::default(),
            pauses: 0,
            is_in_a_gap: false,
        };
        // Twice, for both halves of tables that have been taken over.
        for _ in 0..2 {
            this.drain_and_save(AfterDrain::Continue, false)?;
        }
        this.self_metrics.reading_time = this.engine.time_a_reading();
        this.warn_of_unmatched();
        Ok(this)
    }

    /// `held` is dropped on the thread at the stop, since dropping it may touch a disk.
    pub fn spawn(
        mut self,
        inbox: Receiver<Request>,
        waker: Waker,
        held: impl Send + 'static,
    ) -> Result<()> {
        let run = move || {
            let _guard = ExitOnPanic;
            Wakeups::ask_for_prompt_wake_ups();
            let reply = self.run(&inbox, &waker);
            let stopped = self.stop(&waker);
            drop(held);
            let _ = reply.send(stopped);
        };
        thread::Builder::new()
            .name("engine".into())
            .spawn(run)
            .map(drop)
            .during("start the counting thread")
    }

    /// Returns where the answer to the request to stop goes.
    fn run(&mut self, inbox: &Receiver<Request>, waker: &Waker) -> Reply<Stopped> {
        loop {
            let deadline =
                self.storage.next_deadline().into_iter().fold(self.next_drain(), Instant::min);
            let woken = self.wakeups.wait(waker.as_fd(), deadline).unwrap_or_else(|error| {
                Part::Drain.failed(error);
                thread::sleep(Wakeups::RETRY_AFTER);
                Default::default()
            });
            if woken.by_caller {
                waker.reset();
            }
            self.engine.handle_events();
            for request in inbox.try_iter() {
                if let Some(reply) = self.handle(request) {
                    return reply;
                }
            }
            let now = Instant::now();
            if woken.cpus_changed || self.engine.needs_drain() || now >= self.next_drain() {
                let ends_interval = now >= self.interval_end;
                if ends_interval {
                    let late =
                        (now - self.interval_end).as_nanos() % self.settings.interval.as_nanos();
                    self.interval_end =
                        now + self.settings.interval - Duration::from_nanos(late as u64);
                }
                self.drain(AfterDrain::Continue, ends_interval);
                if self.drain_failure.is_some() {
                    self.answer_scrapes();
                    thread::sleep(Wakeups::RETRY_AFTER);
                }
            }
            self.answer_scrapes();
            self.storage.advance(&self.engine, Duration::ZERO);
        }
    }

    fn next_drain(&self) -> Instant {
        let scheduled = self.interval_end.min(self.engine.next_drain());
        if self.scrapes.is_empty() {
            scheduled
        } else {
            scheduled.min(self.drained_at + MIN_DRAIN_GAP)
        }
    }

    /// Returns the reply of a request to stop.
    fn handle(&mut self, request: Request) -> Option<Reply<Stopped>> {
        // A reply fails only if the caller has stopped waiting.
        match request {
            Request::Snapshot(asked, scraper, reply) => self.scrapes.push((asked, scraper, reply)),
            Request::Health(reply) => _ = reply.send(self.drain_failure.is_none()),
            Request::IsPaused(reply) => _ = reply.send(self.pauses > 0),
            Request::Reload(settings, reply) => {
                self.self_metrics.reload_succeeded = settings.is_some();
                if let Some(settings) = settings {
                    self.apply(*settings);
                }
                let _ = reply.send(());
            }
            Request::Pause(reply) => _ = reply.send(self.pause()),
            Request::Resume => self.resume(),
            Request::Stop(reply) => return Some(reply),
        }
        None
    }

    fn answer_scrapes(&mut self) {
        let mut snapshots = HashMap::new();
        for (asked, scraper, reply) in std::mem::take(&mut self.scrapes) {
            if asked > self.drained_at {
                self.scrapes.push((asked, scraper, reply));
            } else {
                let seen_drain = self.scrapers.advance(scraper, self.neighbours.drains);
                let snapshot =
                    snapshots.entry(seen_drain).or_insert_with(|| self.snapshot(seen_drain));
                let _ = reply.send(snapshot.clone());
            }
        }
    }

    fn series_counts(&self) -> SeriesCounts {
        let [events, neighbours] = [self.totals.series_counts(), self.neighbours.series_counts];
        SeriesCounts {
            exported: events.exported + neighbours.exported,
            over_limit: events.over_limit + neighbours.over_limit,
        }
    }

    /// `seen_drain` is as in [`Neighbours::families`].
    fn snapshot(&self, seen_drain: Option<u64>) -> SnapshotResult {
        if let Some(failure) = &self.drain_failure {
            return Err(failure.clone());
        }
        let events = self.engine.events().clone();
        let mut families = self.self_metrics.families(
            &self.engine.statistics(),
            &events,
            &self.totals,
            self.series_counts(),
            self.settings.limits.max_series,
            self.storage.lost_lifetime_rows(),
        );
        families.extend(implausible_events(self.engine.implausible_events()));
        families.extend(self.neighbours.families(seen_drain));
        let style = self.settings.style.clone();
        let mut snapshot =
            Snapshot::of(&self.totals, events, families, style, self.self_metrics.started);
        if snapshot.style.wait_histogram {
            snapshot.histograms = self.neighbours.histograms();
        }
        Ok(snapshot.into())
    }

    fn drain(&mut self, after: AfterDrain, ends_interval: bool) {
        self.drain_failure = self.drain_and_save(after, ends_interval).err().map(Arc::new);
        if let Some(failure) = &self.drain_failure {
            Part::Drain.failed(failure);
        }
    }

    fn drain_and_save(&mut self, after: AfterDrain, ends_interval: bool) -> Result<()> {
        // A drain clears the one before it from the kernel's tables.
        self.storage.wait_for_save(&self.engine);
        self.drained_at = Instant::now();
        let drained = self.engine.drain_and_report(&mut self.settings.label_cache, after);
        self.log_warnings();
        let mut drained = drained?;

        let limits = self.settings.limits;
        self.totals.add(&drained.report, Duration::from_nanos(monotonic_ns()), limits);
        let series_counts = self.totals.series_counts();
        if series_counts.over_limit > 0 {
            warn!(
                "some cgroups are not exported, so their counts show only in their ancestors; raise --max-series, which is {}",
                limits.max_series
            );
        }
        self.neighbours.add(&drained.report, &self.totals);
        let capacity = limits.max_series.saturating_sub(series_counts.exported);
        self.neighbours.apply_limit(capacity, self.settings.style.wait_histogram);
        if self.neighbours.series_counts.over_limit > 0 {
            warn!(
                "the neighbours of the cgroups that wait least are not exported; raise --max-series, which is {}",
                limits.max_series
            );
        }
        if self.storage.history.is_some() {
            drained.report.attribute_waits(&mut self.settings.label_cache);
        }

        self.storage.add_lifetimes(&drained.lifetimes);
        // A pause is a gap in the store, not a time in which nothing ran.
        if !std::mem::replace(&mut self.is_in_a_gap, self.pauses > 0) {
            self.storage.add_to_history(drained.report, ends_interval, after);
        }
        self.storage.save_drain(&mut self.engine, &mut self.totals);
        Ok(())
    }

    fn log_warnings(&mut self) {
        let warnings = self.engine.take_warnings().into_iter();
        for warning in warnings.chain(self.settings.label_cache.take_warnings()) {
            match warning {
                Warning::NoNames { .. } => Part::Names.failed(warning),
                Warning::Setback { .. } => Part::Drain.failed(warning),
                _ => warn!("{warning}"),
            }
        }
    }

    fn warn_of_unmatched(&mut self) {
        // With names that may be incomplete, the check has only warnings.
        warn_all(self.settings.label_cache.check(self.engine.paths(), false).unwrap_or_default());
    }

    fn apply(&mut self, mut settings: ExportSettings) {
        settings.label_cache.inherit_from(&mut self.settings.label_cache);
        self.engine.set_refresh_trigger(settings.label_cache.refresh_trigger());
        self.storage.set_lifetimes_file(&self.engine, settings.lifetimes.take());
        if settings.interval != self.settings.interval {
            self.interval_end = Instant::now() + settings.interval;
        }
        self.settings = settings;
        self.warn_of_unmatched();
    }

    fn pause(&mut self) -> Result<()> {
        self.pauses += 1;
        if self.pauses > 1 {
            return Ok(());
        }
        self.self_metrics.set_paused(true);
        info!("paused");
        self.drain_and_save(AfterDrain::Pause, true)
    }

    fn resume(&mut self) {
        self.pauses -= 1;
        if self.pauses == 0 {
            self.drain(AfterDrain::Continue, false);
            self.self_metrics.set_paused(false);
            info!("resumed");
            self.engine.set_enabled(true).unwrap_or_else(|error| Part::Drain.failed(error));
        }
    }

    fn stop(mut self, waker: &Waker) -> Stopped {
        // A pause ends here, so that counters that stay pinned go on counting.
        let drained = self
            .engine
            .set_enabled(true)
            .and_then(|()| self.drain_and_save(AfterDrain::Exit, true));
        self.drain_failure = None;
        let last_snapshot = self.snapshot(None).ok();
        let finished = self.storage.finish(&mut self.engine, &mut self.totals, waker);
        Stopped { last_snapshot, outcome: drained.and(finished) }
    }
}
