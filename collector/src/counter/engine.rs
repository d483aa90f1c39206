//! The order in which samples, notes and walks reach the ledger.

use std::{
    io,
    os::fd::OwnedFd,
    sync::Arc,
    time::{Duration, Instant},
};

use rustc_hash::FxHashSet;

use super::{Attended, Stopped, checkpoint::Fit, edge::Edge};
use crate::{
    cgroups::{CgroupId, Entry, Top},
    error::{Error, Result},
    host::monotonic_ns,
    kernel::{Change, Offsets, Sample, Source},
    labels::{Doorbell, may_be_in_a_directory},
    ledger::{Ledger, Report},
    warning::{Warning, Warnings},
};

/// An edge that is this sharp is never taken again.
const GOOD_SKEW: Duration = Duration::from_millis(1);
const EDGE_ATTEMPTS: u32 = 3;

pub struct Engine {
    pub(super) source: Source,
    pub(super) ledger: Ledger,
    pub(super) fit: Option<Fit>,
    pub warnings: Warnings,
    /// Rung when a cgroup is made that may be a container or a pod.
    pub names: Doorbell,
    top: Top,
    sample: Sample,
    /// Where the interval began.
    edge: Edge,
    least_skew: Duration,
    max_cgroups: u32,
    /// The kernel side announces cgroups at all, and does so with their parents' ids.
    announces: bool,
    announces_exactly: bool,
    drained_at: Instant,
    /// Cgroups made since the last drain. Each may take a row of the kernel's table.
    births: u32,
    /// They wait for a drain, so that what was counted under a name stays under it.
    renames: Vec<(CgroupId, Vec<u8>)>,
    needs_walk: bool,
}

impl Engine {
    pub(super) fn new(
        source: Source,
        ledger: Ledger,
        top: Top,
        offsets: &Offsets,
        max_cgroups: u32,
    ) -> Self {
        let (announces, mut warnings) = (offsets.announces(), Warnings::default());
        if let Offsets::Blind { reason, .. } = offsets {
            warnings.push(Warning::NoBtf { reason: reason.clone(), announces });
        }
        Self {
            source,
            ledger,
            fit: None,
            warnings,
            names: Doorbell::default(),
            top,
            sample: Sample::default(),
            edge: Edge::default(),
            least_skew: Duration::MAX,
            max_cgroups,
            announces,
            announces_exactly: matches!(offsets, Offsets::Typed { .. }),
            drained_at: Instant::now(),
            births: 0,
            renames: Vec::new(),
            needs_walk: false,
        }
    }

    /// The hooks are attached by now, so a cgroup is either found by the walk or announced.
    pub fn begin(&mut self, enabled: bool) -> Result<()> {
        self.ledger.register.now_ns = monotonic_ns();
        if self.source.is_counting() {
            // Taken over from another loader: the first drain reads its notes, and then walks.
            // It only ends the one in which that loader was killed, so a second must follow.
            (self.needs_walk, self.ledger.is_behind) = (true, true);
        } else {
            self.walk(false)?;
            self.ledger.warn_of_unmatched_globs();
            self.update_ignored();
            if enabled { self.source.begin()? } else { self.drain()? }
        }
        self.edge = Edge::new(self.source.settled_at());
        self.least_skew = self.edge.skew();
        Ok(())
    }

    pub fn doorbell(&self) -> io::Result<OwnedFd> {
        self.source.notes.doorbell()
    }

    /// The paths of the cgroups that have a row whether they run or not.
    pub fn paths(&self) -> impl Iterator<Item = &Arc<str>> {
        self.ledger.register.names.standing().map(|(path, _)| path)
    }

    /// When the kernel side must be drained even if nothing rings.
    pub fn due(&self) -> Instant {
        self.drained_at + Duration::from_secs(if self.announces_exactly { 15 } else { 1 })
    }

    /// Takes in the changes that are waiting. Returns whether they, or the time, call for a drain.
    pub fn listen(&mut self) -> Result<bool> {
        self.read_notes()?;
        self.update_ignored();
        let table_may_fill = self.births > self.max_cgroups / 4;
        Ok(table_may_fill
            || self.needs_walk
            || !self.renames.is_empty()
            || self.source.notes.lost() > 0
            || Instant::now() >= self.due())
    }

    /// Moves everything that has been counted into the ledger.
    pub fn drain(&mut self) -> Result<()> {
        self.take_edge(false).map(drop)
    }

    pub fn set_enabled(&mut self, enabled: bool) -> Result<()> {
        match (self.source.is_counting(), enabled) {
            (false, true) => self.source.begin(),
            (true, false) => self.take_edge(true).map(drop),
            _ => Ok(()),
        }
    }

    /// The sample reaches the ledger whatever else fails.
    fn post(&mut self) {
        let heard_of_all = self.catch_up().unwrap_or_else(|error| {
            self.setback(&error);
            false
        });
        self.ledger.post(&self.sample, heard_of_all);
        for (id, name) in self.renames.drain(..) {
            self.ledger.register.renamed(id, &name);
        }
        self.update_ignored();
    }

    pub fn setback(&mut self, error: &Error) {
        self.warnings.push(Warning::Setback { reason: error.to_string() });
    }

    /// Learns the names in the sample. Returns whether every cgroup in view is sure to be known.
    fn catch_up(&mut self) -> Result<bool> {
        self.births = 0;
        // After the sample was taken: a cgroup is announced before it runs, so now all are known.
        let lost = self.source.notes.lost();
        self.read_notes()?;
        let heard_of_all = self.announces_exactly && self.source.notes.lost() == 0;
        if lost > 0 || self.needs_walk || !self.announces || self.ledger.has_strangers(&self.sample)
        {
            self.walk(!heard_of_all)?;
        }
        if lost > 0 {
            self.warnings.push(Warning::QueueFull { max_cgroups: self.max_cgroups });
            self.source.notes.make_up_for(lost);
            // A move may be among the lost.
            self.source.refresh(None)?;
        }
        Ok(heard_of_all)
    }

    fn read_notes(&mut self) -> Result<()> {
        let register = &mut self.ledger.register;
        while let Some((change, at)) = self.source.notes.next() {
            register.now_ns = at;
            self.births += u32::from(matches!(change, Change::Made { .. } | Change::MadeAt { .. }));
            match change {
                Change::Made { id, parent, name } => {
                    if may_be_in_a_directory(&name) {
                        self.names.ring();
                    }
                    register.made(Entry { id, parent, name: &name })
                }
                Change::MadeAt { id, path } => {
                    self.names.ring();
                    self.needs_walk |= !path.is_some_and(|path| register.made_at(id, &path))
                }
                Change::Removed(id) => register.removed(id),
                Change::Renamed { id, name } => self.renames.push((id, name)),
                Change::Moved { process } => self.source.refresh(Some(process))?,
            }
        }
        register.now_ns = monotonic_ns();
        Ok(())
    }

    fn walk(&mut self, distrust_foreign: bool) -> Result<()> {
        self.needs_walk = false;
        let mut seen = FxHashSet::default();
        let closed = self.top.walk(|entry| {
            seen.insert(entry.id);
            self.ledger.register.found(entry);
        })?;
        if closed > 0 {
            // What was announced below a closed cgroup is not gone just because it was not seen.
            self.warnings.push(Warning::ClosedCgroups);
        } else {
            self.ledger.register.sweep(&seen, distrust_foreign);
        }
        Ok(())
    }

    fn update_ignored(&mut self) {
        for (id, ignored) in std::mem::take(&mut self.ledger.register.ignore) {
            self.source.ignored.set(id, ignored);
        }
    }

    pub fn report(&mut self) -> Result<Report> {
        // If this thread lost its CPU halfway through the settles, the edge is ragged; what has
        // been drained is safe in the ledger, so the edge can simply be taken again.
        let mut attempts = 1..EDGE_ATTEMPTS;
        loop {
            let edge = self.take_edge(false)?;
            self.least_skew = self.least_skew.min(edge.skew());
            if edge.skew() <= GOOD_SKEW.max(2 * self.least_skew) || attempts.next().is_none() {
                return Ok(self.close_interval(edge, false));
            }
        }
    }

    pub fn stop(&mut self) -> Result<Stopped> {
        let edge = self.take_edge(true)?;
        let report = self.close_interval(edge, true);
        Ok(Stopped { report, warnings: self.take_warnings(), totals: self.source.totals() })
    }

    pub(super) fn take_edge(&mut self, and_end: bool) -> Result<Edge> {
        self.drained_at = Instant::now();
        self.source.drain(&mut self.sample, and_end)?;
        // Before the notes are read, since a move settles a CPU again.
        let edge = Edge::new(self.source.settled_at());
        self.post();
        Ok(edge)
    }

    pub(super) fn close_interval(&mut self, edge: Edge, is_last: bool) -> Report {
        let report = self.ledger.report(edge.since(&self.edge), is_last);
        self.edge = edge;
        self.warnings.extend(report.never_counted().map(|event| Warning::not_counted(&event.name)));
        report
    }

    pub fn take_warnings(&mut self) -> Vec<Warning> {
        self.warnings.extend(self.source.warnings.take());
        self.warnings.extend(self.ledger.warnings.take());
        self.warnings.take()
    }
}

impl Attended for Engine {
    fn engine(&mut self) -> &mut Self {
        self
    }

    fn drain(&mut self) -> Result<()> {
        Self::drain(self)
    }
}
