//! The ledger itself: posting samples, and closing an interval.

use std::{collections::HashMap, sync::Arc, time::SystemTime};

use collector_common::{Contention, Owner};
use rustc_hash::{FxHashMap, FxHashSet};

use super::{
    accounts::{Accounts, Key, add_words},
    lifetimes::Lifetimes,
    rollup::Rollup,
    saved::{LedgerChanges, SavedLedger},
    scale::{Sliver, finish, parts, scale_part, sliver_for},
};
use crate::{
    cgroups::{
        CgroupId, CgroupPath, IDLE, Location, NodeId, Selection, Selector, Tracker, UNATTRIBUTED,
    },
    events::EventSet,
    host::cpus::{Cpu, CpuSet},
    kernel::counting::{Column, Sample},
    labels::LabelCache,
    model::{ContentionPair, Histogram, Interval, RawWaits, Report, RowKey},
    warning::{Warning, Warnings},
};

/// For each of `max_cgroups`, how many removed cgroups may wait for a report.
const WAITING_ROWS: usize = 10;

/// Which rows the reports have.
#[derive(Debug)]
pub struct RowLayout {
    pub selection: Selection,
    /// The cgroup at the mount point.
    pub root_path: CgroupPath,
    pub root_id: CgroupId,
    /// The CPUs, if each has rows of its own.
    pub by_cpu: Option<CpuSet>,
    pub max_cgroups: u32,
    /// If contention is tracked, where a sample's rows have the histogram of waits.
    pub histogram_word: Option<usize>,
}

#[derive(Debug)]
pub struct Ledger {
    pub tracker: Tracker,
    /// What runs outside the visible cgroups goes to `(idle)`, and so is no part of `/`.
    pub outside_is_idle: bool,
    warnings: Warnings,
    /// The kernel may still hold counts of removed cgroups, however long ago they were removed.
    is_behind: bool,
    /// Since the last report: by the cgroup that waited and the one that ran.
    contention: HashMap<[Arc<str>; 2], Contention>,
    histogram_word: Option<usize>,
    lifetimes: Option<Lifetimes>,
    /// The ids whose path or existence has changed since the last save, once there has been one.
    unsaved_cgroups: Option<FxHashSet<CgroupId>>,
    events: Arc<EventSet>,
    columns: Vec<Column>,
    words: usize,
    sliver: Sliver,
    by_cpu: Option<CpuSet>,
    max_cgroups: u32,
    /// Since the last report: a sample's words, then for each part of each event the time owed.
    accounts: Accounts<u64>,
    rollup: Rollup,
}

impl Ledger {
    /// A sample's rows have `words` words, in which `columns` finds the events.
    pub fn new(
        layout: RowLayout,
        events: Arc<EventSet>,
        columns: Vec<Column>,
        words: usize,
    ) -> Self {
        let RowLayout { selection, root_path, root_id, by_cpu, max_cgroups, histogram_word } =
            layout;
        Self {
            tracker: Tracker::new(Selector::new(selection), &root_path, root_id),
            outside_is_idle: false,
            warnings: Warnings::default(),
            is_behind: false,
            contention: HashMap::new(),
            histogram_word,
            lifetimes: None,
            unsaved_cgroups: None,
            accounts: Accounts::new(words + columns.iter().map(Vec::len).sum::<usize>()),
            rollup: Rollup::new(columns.len()),
            sliver: sliver_for(&columns),
            events,
            columns,
            words,
            by_cpu,
            max_cgroups,
        }
    }

    pub fn events(&self) -> &Arc<EventSet> {
        &self.events
    }

    pub fn take_warnings(&mut self) -> Vec<Warning> {
        self.warnings.take()
    }

    /// While it is set, no removed cgroup is forgotten and no lifetime is closed.
    pub fn set_behind(&mut self, is_behind: bool) {
        self.is_behind = is_behind;
    }

    pub fn shows_idle(&self) -> bool {
        self.tracker.tree.is_shown(self.tracker.tree.idle)
    }

    pub fn shows_root(&self) -> bool {
        self.tracker.tree.is_shown(self.tracker.tree.root)
    }

    pub fn warn_of_unmatched_globs(&mut self) {
        self.warnings.extend(Warning::no_matches(self.tracker.tree.selector().unmatched_globs()));
    }

    /// Whether a cgroup ran whose id the tracker does not know.
    pub fn has_unknown_cgroups(&self, sample: &Sample) -> bool {
        sample.rows().any(|(owner, ..)| {
            cgroup_of(owner).is_some_and(|id| self.tracker.locate(id) == Location::Unknown)
        })
    }

    /// Adds a sample. If `events_are_complete`, a cgroup that is still unknown lies outside the
    /// view.
    pub fn post(&mut self, sample: &Sample, events_are_complete: bool) {
        self.apply_updates();
        for (owner, cpu, words) in sample.rows() {
            if words.iter().all(|&word| word == 0) {
                continue;
            }
            let Some(node) = self.node_of(owner, events_are_complete) else { continue };
            if self.tracker.tree.row(node).is_none() {
                continue;
            }
            self.add((node, self.by_cpu.as_ref().map(|_| cpu)), 0, words);
            if let (Some(lifetimes), Some(id)) = (&mut self.lifetimes, cgroup_of(owner)) {
                lifetimes.add(id, || self.tracker.tree.path(node), words);
            }
        }
        let mut known = FxHashMap::default();
        for &(pair, sums) in &sample.contention {
            let paths = pair.map(|owner| {
                let find = || match owner {
                    Owner::IDLE => IDLE.into(),
                    _ => {
                        self.tracker.path(CgroupId(owner.0)).unwrap_or_else(|| UNATTRIBUTED.into())
                    }
                };
                known.entry(owner).or_insert_with(find).clone()
            });
            *self.contention.entry(paths).or_default() += sums;
        }
        while !self.is_behind
            && let Some(node) = self.tracker.expire()
        {
            self.retire(node);
            self.tracker.tree.release(node);
        }
    }

    fn node_of(&mut self, owner: Owner, events_are_complete: bool) -> Option<NodeId> {
        let warning = match (owner, cgroup_of(owner)) {
            (Owner::IDLE, _) => return Some(self.tracker.tree.idle),
            (Owner::UNATTRIBUTED, _) => Warning::TableFull { max_cgroups: self.max_cgroups },
            (_, None) => return None,
            (_, Some(id)) => {
                if events_are_complete
                    && self.tracker.is_partial()
                    && self.tracker.locate(id) == Location::Unknown
                {
                    self.tracker.place_outside(id);
                }
                match self.tracker.locate(id) {
                    // The cgroup that really ran may be a selected one.
                    Location::At(node)
                        if owner.0 != id.0 && self.tracker.tree.row(node).is_none() =>
                    {
                        Warning::QueueFull { max_cgroups: self.max_cgroups }
                    }
                    Location::At(node) => return Some(node),
                    Location::OutsideMount if owner.0 == id.0 && !self.shows_root() => return None,
                    Location::OutsideMount if owner.0 == id.0 && self.outside_is_idle => {
                        return Some(self.tracker.tree.idle);
                    }
                    _ if self.tracker.is_partial() => Warning::OutsideView,
                    _ => Warning::Nameless,
                }
            }
        };
        self.warnings.push(warning);
        Some(self.tracker.tree.unattributed)
    }

    fn add(&mut self, key: Key, from: usize, words: &[u64]) {
        let (index, is_new) = self.accounts.open(key);
        if is_new {
            self.tracker.tree.retain(key.0);
        }
        let sums = &mut self.accounts.get_mut(index)[from..];
        add_words(sums, words);
    }

    /// Gives a removed cgroup's counts to its parent, so that memory does not grow while no report
    /// is taken. One that is due a row keeps them, up to a limit.
    fn retire(&mut self, node: NodeId) {
        let cpus: Vec<_> =
            self.by_cpu.as_ref().map_or(vec![None], |cpus| cpus.iter().map(Some).collect());
        let capacity = WAITING_ROWS * self.max_cgroups as usize + self.tracker.ids().len();
        let tree = &mut self.tracker.tree;
        // Rows of zeros have a limit of their own, so that they do not crowd out those with counts.
        let has_counts = cpus.iter().any(|&cpu| self.accounts.find((node, cpu)).is_some());
        let waiting =
            if has_counts { self.accounts.len() / cpus.len() } else { tree.always_listed().len() };
        let is_due_a_row = tree.is_shown(node);
        if tree.is_live(node) || (is_due_a_row && waiting <= capacity) {
            return;
        }
        let ancestor = tree
            .parent(node)
            .filter(|&parent| tree.row(parent).is_some())
            .unwrap_or(tree.unattributed);
        tree.unlist(node);
        if is_due_a_row {
            self.warnings.push(Warning::RowsMerged { max_cgroups: self.max_cgroups });
        }
        for cpu in cpus {
            if let Some(words) = self.accounts.close((node, cpu)) {
                self.add((ancestor, cpu), 0, &words);
                self.tracker.tree.release(node);
            }
        }
    }

    /// Everything posted since the last report. In the last of a run, no time is left owed.
    pub fn report(&mut self, interval: Interval, is_last: bool) -> Report {
        let cpus: Vec<Option<Cpu>> = match self.by_cpu {
            Some(_) => interval.cpus.iter().map(|&(cpu, _)| Some(cpu)).collect(),
            None => vec![None],
        };
        let raw_waits = self.take_raw_waits();
        self.scale_leaves();
        let tree = &self.tracker.tree;
        if self.shows_idle() {
            for &cpu in &cpus {
                self.rollup.row(tree, (tree.idle, cpu));
            }
        }
        self.rollup.sum_upwards(tree);
        let debts = self.estimate_for_removed(is_last);
        let (lines, counts) = self.rollup.list(&mut self.tracker.tree, &self.columns, &cpus);

        let closed = self.accounts.keys().to_vec();
        self.accounts.clear();
        for (key, owed) in debts {
            self.add(key, self.words, &owed);
        }
        for (node, _) in closed {
            self.tracker.tree.release(node);
        }
        self.tracker.tree.unlist_removed();
        Report {
            interval,
            events: self.events.clone(),
            lines,
            counts,
            fields: Arc::default(),
            raw_waits,
            waits: None,
            run: None,
        }
    }

    fn take_raw_waits(&mut self) -> Option<RawWaits> {
        let first_word = self.histogram_word?;
        let mut raw = RawWaits::default();
        for ([waiter, blocker], sums) in std::mem::take(&mut self.contention) {
            raw.pairs.push(ContentionPair { waiter, blocker, sums });
        }
        let tree = &mut self.tracker.tree;
        for (index, &(node, _)) in self.accounts.keys().iter().enumerate() {
            let histogram = Histogram::of(&self.accounts.get(index)[first_word..]);
            if let Some(row) = tree.row(node).filter(|_| !histogram.counts().is_empty()) {
                raw.histograms.push((tree.path(row), histogram));
            }
        }
        Some(raw)
    }

    fn scale_leaves(&mut self) {
        let tree = &self.tracker.tree;
        for index in 0..self.accounts.len() {
            let (node, cpu) = self.accounts.keys()[index];
            let (words, owed) = self.accounts.get_mut(index).split_at_mut(self.words);
            let Some(row) = tree.row(node).filter(|_| words.iter().any(|&word| word != 0)) else {
                continue;
            };
            let sums = self.rollup.row(tree, (row, cpu));
            for ((event, part), owed) in parts(&self.columns).zip(owed) {
                sums[event].add(scale_part(*part, words, self.sliver, owed));
            }
        }
    }

    /// Estimates the uncounted time of cgroups that will not run again. Returns the time still
    /// owed.
    fn estimate_for_removed(&mut self, is_last: bool) -> Vec<(Key, Vec<u64>)> {
        let tree = &self.tracker.tree;
        let mut debts = Vec::new();
        for (index, &(node, cpu)) in self.accounts.keys().iter().enumerate() {
            let owed = &self.accounts.get(index)[self.words..];
            if owed.iter().all(|&time| time == 0) {
                continue;
            }
            let mut owed = owed.to_vec();
            if is_last || !tree.is_live(node) {
                for ((event, _), time) in
                    parts(&self.columns).zip(&mut owed).filter(|(_, time)| **time > 0)
                {
                    if self.rollup.pay(tree, (node, cpu), event, *time) {
                        *time = 0;
                    }
                }
            }
            let mut lineage = std::iter::successors(Some(node), |&node| tree.parent(node));
            let ancestor = lineage
                .find(|&node| tree.is_live(node))
                .filter(|&ancestor| tree.row(ancestor).is_some());
            debts.extend(ancestor.map(|ancestor| ((ancestor, cpu), owed)));
        }
        debts
    }
}

/// Lifetime totals, and the state that the daemon saves.
impl Ledger {
    /// Keeps a lifetime total for every cgroup. It must come before the first walk.
    pub fn keep_lifetimes(&mut self, saved: Option<SavedLedger>, now_ns: u64) {
        self.tracker.set_time(now_ns);
        let SavedLedger { cgroups, lifetimes } = saved.unwrap_or_default();
        self.tracker.restore(cgroups.into_values());
        self.tracker.record_updates();
        let lifetimes = self.lifetimes.insert(Lifetimes::restore(lifetimes));
        let root = self.tracker.mount_root();
        if let Some(path) = self.tracker.path(root) {
            lifetimes.begin(root, path, now_ns);
        }
    }

    fn apply_updates(&mut self) {
        for update in self.tracker.take_updates() {
            if let Some(unsaved) = &mut self.unsaved_cgroups {
                unsaved.insert(update.id);
            }
            if let Some(lifetimes) = &mut self.lifetimes {
                lifetimes.apply(update);
            }
        }
    }

    /// A report of one row for each removed cgroup that `label_cache` shows. Everything has been
    /// posted up to `posted_ns` on the monotonic clock, which is `posted_at` on the wall clock.
    pub fn close_lifetimes(
        &mut self,
        label_cache: &mut LabelCache,
        posted_ns: u64,
        posted_at: SystemTime,
    ) -> Vec<Report> {
        self.apply_updates();
        let mut reports = Vec::new();
        let Some(lifetimes) = self.lifetimes.as_mut().filter(|_| !self.is_behind) else {
            return reports;
        };
        while let Some(lifetime) = lifetimes.close_next(posted_ns) {
            let mut sums = lifetime.sums(&self.columns);
            let fields = label_cache.fields.clone();
            let known = label_cache.look_up(&lifetime.path);
            if known.is_shown() {
                let mut counts = Vec::new();
                for (sum, parts) in sums.iter_mut().zip(&self.columns) {
                    counts.push(finish(*sum, !parts.is_empty()));
                    // Its own share is in this row now, and no longer its parent's.
                    sum.self_value = 0;
                }
                let key = RowKey {
                    cgroup: lifetime.path.clone(),
                    labels: Some(known.labels.clone()),
                    ..RowKey::default()
                };
                let interval = lifetime.interval(posted_ns, posted_at);
                reports.push(Report::of_rows(
                    interval,
                    self.events.clone(),
                    fields,
                    vec![(key, counts)],
                ));
            }
            lifetimes.add_to_parent(&lifetime, &sums);
        }
        reports
    }

    /// What has changed since the last call, or with `everything` the whole state.
    pub fn take_changes(&mut self, everything: bool) -> LedgerChanges {
        self.apply_updates();
        let ids: Vec<_> = match self.unsaved_cgroups.replace(FxHashSet::default()) {
            Some(unsaved) if !everything => unsaved.into_iter().collect(),
            _ => self.tracker.ids().collect(),
        };
        LedgerChanges {
            cgroups: ids.into_iter().map(|id| (id, self.tracker.save(id))).collect(),
            lifetimes: self
                .lifetimes
                .as_mut()
                .map(|all| all.take_changes(everything))
                .unwrap_or_default(),
        }
    }

    #[cfg(test)]
    pub(super) fn open_accounts(&self) -> usize {
        self.accounts.len()
    }
}

fn cgroup_of(owner: Owner) -> Option<CgroupId> {
    (![Owner::IDLE, Owner::OUTSIDE, Owner::UNATTRIBUTED].contains(&owner))
        .then_some(CgroupId(owner.0 & !Owner::FOR_UNKNOWN_DESCENDANTS))
}
