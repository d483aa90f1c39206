//! The order in which samples, cgroup events and walks reach the ledger.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use collector_common::Owner;

use super::{Boundary, host_row::HostRow, plausibility::Plausibility};
use crate::{
    cgroups::{CgroupEvent, OpenMount},
    error::{Failure, Result},
    events::EventSet,
    host::monotonic_ns,
    kernel::{
        counting::{BpfSource, Column, KernelEvent, Sample, Source},
        perf::Delta,
    },
    labels::{RefreshTrigger, may_have_runtime_labels},
    ledger::Ledger,
    model::Report,
    warning::{Warning, Warnings},
};

/// A boundary whose CPUs are this close together is never taken again.
const GOOD_SKEW: Duration = Duration::from_millis(1);
const BOUNDARY_ATTEMPTS: u32 = 3;
const FIRST_VERDICT: Duration = Duration::from_secs(2);
const WALK_RETRY: Duration = Duration::from_millis(250);

/// How the kernel reports new cgroups.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CgroupEvents {
    /// With their parents' ids, which needs BTF.
    Exact,
    /// By a path that may be truncated.
    ByPath,
    None,
}

pub struct Engine<S = BpfSource> {
    pub(super) source: S,
    pub(super) ledger: Ledger,
    /// Where the current interval began.
    pub(super) boundary: Option<Boundary>,
    pub(super) host_row: HostRow,
    pub(super) plausibility: Plausibility,
    /// Where a sample has each event.
    pub(super) columns: Vec<Column>,
    opened_at: Instant,
    mount: OpenMount,
    cgroup_events: CgroupEvents,
    max_cgroups: u32,
    warnings: Warnings,
    refresh_trigger: RefreshTrigger,
    sample: Sample,
    least_skew: Duration,
    drained_at: Instant,
    /// Since the last drain. Each may take a row of the kernel's table.
    created_cgroups: u32,
    needs_walk: bool,
    /// The last drain could not catch up with the cgroups.
    has_failed_to_catch_up: bool,
}

impl<S: Source> Engine<S> {
    pub(super) fn new(
        source: S,
        ledger: Ledger,
        mount: OpenMount,
        cgroup_events: CgroupEvents,
        max_cgroups: u32,
    ) -> Self {
        Self {
            source,
            ledger,
            boundary: None,
            host_row: HostRow::default(),
            plausibility: Plausibility::default(),
            columns: Vec::new(),
            opened_at: Instant::now(),
            mount,
            cgroup_events,
            max_cgroups,
            warnings: Warnings::default(),
            refresh_trigger: RefreshTrigger::default(),
            sample: Sample::default(),
            least_skew: Duration::MAX,
            drained_at: Instant::now(),
            created_cgroups: 0,
            needs_walk: false,
            has_failed_to_catch_up: false,
        }
    }

    /// The hooks are attached by now, so every cgroup is either found by the walk or announced.
    pub fn begin(&mut self, enabled: bool) -> Result<()> {
        self.ledger.tracker.set_time(monotonic_ns());
        if self.source.is_counting() {
            // Taken over from an earlier daemon. The first drain reads its events, and then walks.
            // It may only finish the drain in which that daemon was killed, so a second must
            // follow.
            self.needs_walk = true;
            self.ledger.set_behind(true);
            return self.host_row.set_enabled(true);
        }
        self.walk(false)?;
        self.ledger.warn_of_unmatched_globs();
        self.update_ignored();
        if enabled {
            self.set_enabled(true)?
        } else {
            self.drain()?
        }
        let boundary = self.boundary.insert(Boundary::new(self.source.flush_times()));
        self.least_skew = boundary.skew();
        Ok(())
    }

    pub fn events(&self) -> &Arc<EventSet> {
        self.ledger.events()
    }

    /// The paths of the cgroups that have a row whether they run or not.
    pub fn paths(&self) -> impl Iterator<Item = &Arc<str>> {
        self.ledger.tracker.tree.always_listed().map(|(path, _)| path)
    }

    /// It is fired when a cgroup is created that may be a container or a pod.
    pub fn set_refresh_trigger(&mut self, trigger: RefreshTrigger) {
        self.refresh_trigger = trigger;
    }

    /// When the tables must be drained even if nothing happens.
    pub fn next_drain(&self) -> Instant {
        if self.has_failed_to_catch_up {
            return self.drained_at + WALK_RETRY;
        }
        let seconds = if self.cgroup_events == CgroupEvents::Exact { 15 } else { 1 };
        let mut pause = Duration::from_secs(seconds);
        if self.plausibility.awaits_a_verdict() {
            // Soon at first, and ever more seldom on a machine that stays idle.
            pause = pause.min((self.drained_at - self.opened_at).max(FIRST_VERDICT));
        }
        self.drained_at + pause
    }

    /// Handles the events that are waiting.
    pub fn handle_events(&mut self) {
        self.read_events();
        self.update_ignored();
    }

    /// Whether the events, or the time, call for a drain.
    pub fn needs_drain(&self) -> bool {
        let table_may_fill = self.created_cgroups > self.max_cgroups / 4;
        let needs_walk = self.ledger.tracker.needs_walk() || self.source.lost_events() > 0;
        table_may_fill
            || (needs_walk && !self.has_failed_to_catch_up)
            || self.ledger.tracker.has_pending_renames()
            || Instant::now() >= self.next_drain()
    }

    /// Moves everything that has been counted into the ledger.
    pub fn drain(&mut self) -> Result<()> {
        self.take_boundary(false).map(drop)
    }

    pub fn set_enabled(&mut self, enabled: bool) -> Result<()> {
        match (self.source.is_counting(), enabled) {
            (false, true) => self.host_row.set_enabled(true).and_then(|()| self.source.begin()),
            (true, false) => self.take_boundary(true).map(drop),
            _ => Ok(()),
        }
    }

    pub fn report(&mut self) -> Result<Report> {
        // If this thread lost its CPU halfway through the flushes, the CPUs' intervals end far
        // apart. What has been drained is safe in the ledger, so it can simply drain again.
        let mut attempts = 1..BOUNDARY_ATTEMPTS;
        loop {
            let boundary = self.take_boundary(false)?;
            self.least_skew = self.least_skew.min(boundary.skew());
            if boundary.skew() <= GOOD_SKEW.max(2 * self.least_skew) || attempts.next().is_none() {
                return Ok(self.close_interval(boundary, false));
            }
        }
    }

    pub fn stop(&mut self) -> Result<Report> {
        let boundary = self.take_boundary(true)?;
        Ok(self.close_interval(boundary, true))
    }

    /// Drains. Whatever has left the kernel's tables reaches the ledger, whatever else fails.
    pub(super) fn take_boundary(&mut self, and_stop: bool) -> Result<Boundary> {
        self.drained_at = Instant::now();
        self.sample.clear();
        let drained = self.source.drain(&mut self.sample, and_stop);
        if let Err(error) = self.source.add_new_cpus() {
            self.warn_of_transient_error(
                &error.within("a CPU that has come online is not counted yet"),
            );
        }
        // Before the events are read, since a task's move flushes its CPU again.
        let boundary = Boundary::new(self.source.flush_times());
        let caught_up = self.catch_up();
        self.has_failed_to_catch_up = caught_up.is_err();
        let events_are_complete = caught_up.unwrap_or_else(|error| {
            self.warn_of_transient_error(&error);
            false
        });
        self.ledger.post(&self.sample, events_are_complete);
        self.ledger.tracker.apply_renames();
        self.update_ignored();
        self.check_plausibility();
        let stopped = if and_stop { self.host_row.set_enabled(false) } else { Ok(()) };
        drained.and(stopped).map(|()| boundary)
    }

    fn check_plausibility(&mut self) {
        let busy = |event: usize| {
            let mut sum = Delta::default();
            // Where idle has no row, it is counted with the cgroups that nobody selected.
            let is_idle = |owner| owner == Owner::IDLE || owner == Owner::OUTSIDE;
            for (_, _, row) in self.sample.rows().filter(|(owner, ..)| !is_idle(*owner)) {
                for part in &self.columns[event] {
                    sum.add(part.of(row));
                }
            }
            sum
        };
        self.warnings.extend(self.plausibility.observe(busy));
    }

    /// Learns the paths of the sample's ids. Returns whether every cgroup in the mount is sure to
    /// be known.
    fn catch_up(&mut self) -> Result<bool> {
        self.created_cgroups = 0;
        // After the sample was taken: a cgroup is announced before it runs, so now all are known.
        let lost = self.source.lost_events();
        self.read_events();
        let events_are_complete =
            self.cgroup_events == CgroupEvents::Exact && self.source.lost_events() == 0;
        if lost > 0
            || self.needs_walk
            || self.ledger.tracker.needs_walk()
            || self.cgroup_events == CgroupEvents::None
            || self.ledger.has_unknown_cgroups(&self.sample)
        {
            self.walk(!events_are_complete)?;
        }
        if lost > 0 {
            self.warnings.push(Warning::QueueFull { max_cgroups: self.max_cgroups });
            self.source.mark_recovered(lost);
            // A task's move may be among the lost events.
            self.source.flush_cpus_of(None)?;
        }
        Ok(events_are_complete)
    }

    /// Reads to the end of the queue, whatever fails on the way.
    fn read_events(&mut self) {
        while let Some((event, at_ns)) = self.source.next_event() {
            match event {
                KernelEvent::Cgroup(event) => self.apply(event, at_ns),
                KernelEvent::MissedSwitch => self.source.correct_missed_switches(),
                KernelEvent::TaskMoved { process } => {
                    if let Err(error) = self.source.flush_cpus_of(Some(process)) {
                        self.warn_of_transient_error(&error);
                    }
                }
            }
        }
        self.ledger.tracker.set_time(monotonic_ns());
    }

    fn apply(&mut self, event: CgroupEvent, at_ns: u64) {
        let may_have_labels = match &event {
            CgroupEvent::Created { name, .. } => may_have_runtime_labels(name),
            CgroupEvent::CreatedAt { .. } => true,
            _ => false,
        };
        if may_have_labels {
            self.refresh_trigger.fire();
        }
        if matches!(event, CgroupEvent::Created { .. } | CgroupEvent::CreatedAt { .. }) {
            self.created_cgroups += 1;
        }
        self.ledger.tracker.set_time(at_ns);
        self.ledger.tracker.apply(event);
    }

    fn walk(&mut self, events_are_incomplete: bool) -> Result<()> {
        let walk = self.ledger.tracker.walk(&self.mount, events_are_incomplete)?;
        self.needs_walk = false;
        if walk.was_denied {
            self.warnings.push(Warning::ClosedCgroups);
        }
        self.read_events();
        self.ledger.tracker.remove_missing(walk);
        Ok(())
    }

    fn update_ignored(&mut self) {
        for (id, is_ignored) in self.ledger.tracker.take_ignore_changes() {
            self.source.set_ignored(id, is_ignored);
        }
    }

    pub(super) fn close_interval(&mut self, end: Boundary, is_last: bool) -> Report {
        let interval = end.since(self.boundary.as_ref().unwrap_or(&end));
        self.boundary = Some(end);
        let mut report = self.ledger.report(interval, is_last);
        self.host_row.add_to(&mut report);
        self.warnings.extend(report.never_counted().map(|event| Warning::not_counted(&event.name)));
        report
    }

    pub fn warn_of_transient_error(&mut self, error: &Failure) {
        self.warnings.push(Warning::Setback { reason: error.to_string() });
    }

    pub(super) fn add_warnings(&mut self, warnings: Vec<Warning>) {
        self.warnings.extend(warnings);
    }

    pub fn take_warnings(&mut self) -> Vec<Warning> {
        self.warnings.extend(self.source.take_warnings());
        self.warnings.extend(self.ledger.take_warnings());
        self.warnings.take()
    }
}
