//! From samples of raw deltas by cgroup id to reports by name. Nothing here touches the kernel.
//!
//! Every word that is posted ends up in exactly one row's `self_value`, unless nobody asked for it.

mod accounts;
#[cfg(feature = "cli")]
mod direct;
mod draft;
#[cfg(test)]
pub mod fixture;
mod lives;
mod names;
mod register;
mod report;
mod rollup;
mod scale;
mod sift;
#[cfg(test)]
mod tests;

use std::{collections::HashMap, sync::Arc};

use accounts::{Accounts, Key};
use collector_common::{Hindrance, Owner};
#[cfg(feature = "cli")]
pub use direct::{Subject, Tallies};
pub use draft::Whose;
pub use lives::Lives;
use names::{Name, Names};
pub use register::Remembered;
use register::{Bearer, Register};
pub use report::{Count, Interval, Report, Row, Status, Taking};
use rollup::Rollup;
use rustc_hash::FxHashSet;
use scale::Sliver;

use crate::{
    cgroups::{CgroupId, CgroupPath, Selection, UNATTRIBUTED},
    events::EventSet,
    host::cpus::{Cpu, CpuSet},
    kernel::{Column, Sample},
    warning::{Warning, Warnings},
};

/// For each of `max_cgroups`, how many removed cgroups may wait for a report.
const WAITING_ROWS: usize = 10;

/// Which rows the reports have.
#[derive(Debug)]
pub struct Outline {
    pub selection: Selection,
    /// The cgroup at the mount point.
    pub top: (CgroupPath, CgroupId),
    /// The CPUs, if each has rows of its own.
    pub by_cpu: Option<CpuSet>,
    pub max_cgroups: u32,
}

#[derive(Debug)]
pub struct Ledger {
    pub register: Register,
    pub warnings: Warnings,
    /// The kernel may hold more counts of removed cgroups, however long ago they went.
    pub is_behind: bool,
    /// Since the last report, if they are being noted.
    pub takings: Option<HashMap<[Arc<str>; 2], Hindrance>>,
    pub events: Arc<EventSet>,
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
        outline: Outline,
        events: Arc<EventSet>,
        columns: Vec<Column>,
        words: usize,
    ) -> Self {
        let Outline { selection, top: (top, top_id), by_cpu, max_cgroups } = outline;
        let groups: FxHashSet<_> = parts(&columns)
            .filter(|(_, part)| part.running != part.enabled)
            .map(|(_, part)| part.running)
            .collect();
        Self {
            register: Register::new(Names::new(selection, &top), top_id),
            warnings: Warnings::default(),
            is_behind: false,
            takings: None,
            accounts: Accounts::new(words + columns.iter().map(Vec::len).sum::<usize>()),
            rollup: Rollup::new(columns.len()),
            sliver: Sliver::among(groups.len()),
            events,
            columns,
            words,
            by_cpu,
            max_cgroups,
        }
    }

    pub fn shows_idle(&self) -> bool {
        self.register.names.is_shown(self.register.names.idle)
    }

    pub fn shows_root(&self) -> bool {
        self.register.names.is_shown(self.register.names.root)
    }

    pub fn warn_of_unmatched_globs(&mut self) {
        self.warnings.extend(Warning::no_matches(self.register.names.unmatched_globs()));
    }

    /// Whether a cgroup ran that has not been heard of.
    pub fn has_strangers(&self, sample: &Sample) -> bool {
        sample.rows().any(|(owner, ..)| {
            cgroup_of(owner).is_some_and(|id| self.register.bearer(id) == Bearer::Unknown)
        })
    }

    /// Adds a sample. If `heard_of_all`, a cgroup that is still unknown lies outside the view.
    pub fn post(&mut self, sample: &Sample, heard_of_all: bool) {
        for (owner, cpu, words) in
            sample.rows().filter(|(.., words)| words.iter().any(|&word| word != 0))
        {
            if let Some(name) = self
                .name_of(owner, heard_of_all)
                .filter(|&name| self.register.names.row(name).is_some())
            {
                self.add((name, self.by_cpu.as_ref().map(|_| cpu)), 0, words);
                if let (Some(lives), Some(id)) = (&mut self.register.lives, cgroup_of(owner)) {
                    lives.add(id, || self.register.names.path(name), words);
                }
            }
        }
        for &(pair, sums) in &sample.takings {
            let paths = pair.map(|owner| match self.register.bearer(CgroupId(owner.0)) {
                Bearer::Named(name) => self.register.names.path(name),
                _ => UNATTRIBUTED.into(),
            });
            *self.takings.get_or_insert_default().entry(paths).or_default() += sums;
        }
        while !self.is_behind
            && let Some(name) = self.register.expire()
        {
            self.retire(name);
            self.register.names.release(name);
        }
    }

    fn name_of(&mut self, owner: Owner, heard_of_all: bool) -> Option<Name> {
        let warning = match (owner, cgroup_of(owner)) {
            (Owner::IDLE, _) => return Some(self.register.names.idle),
            (Owner::UNATTRIBUTED, _) => Warning::TableFull { max_cgroups: self.max_cgroups },
            (_, None) => return None,
            (_, Some(id)) => {
                if heard_of_all
                    && self.register.is_partial()
                    && self.register.bearer(id) == Bearer::Unknown
                {
                    self.register.foreign(id);
                }
                match self.register.bearer(id) {
                    // The cgroup that really ran may be a chosen one.
                    Bearer::Named(name)
                        if owner.0 != id.0 && self.register.names.row(name).is_none() =>
                    {
                        Warning::QueueFull { max_cgroups: self.max_cgroups }
                    }
                    Bearer::Named(name) => return Some(name),
                    Bearer::Foreign if owner.0 == id.0 && !self.shows_root() => return None,
                    _ if self.register.is_partial() => Warning::OutsideView,
                    _ => Warning::Nameless,
                }
            }
        };
        self.warnings.push(warning);
        Some(self.register.names.unattributed)
    }

    fn add(&mut self, key: Key, from: usize, words: &[u64]) {
        let (index, is_new) = self.accounts.open(key);
        if is_new {
            self.register.names.hold(key.0);
        }
        let sums = &mut self.accounts.get_mut(index)[from..];
        sums.iter_mut().zip(words).for_each(|(sum, &word)| *sum = sum.saturating_add(word));
    }

    /// Gives a removed cgroup's counts to its parent, so that memory does not grow while no report
    /// is taken. One that is due a row keeps them, up to a limit.
    fn retire(&mut self, name: Name) {
        let cpus: Vec<_> =
            self.by_cpu.as_ref().map_or(vec![None], |cpus| cpus.iter().map(Some).collect());
        let room = WAITING_ROWS * self.max_cgroups as usize + self.register.len();
        let names = &mut self.register.names;
        // Rows of zeros have room of their own, so that they do not crowd out those with counts.
        let has_counts = cpus.iter().any(|&cpu| self.accounts.find((name, cpu)).is_some());
        let waiting =
            if has_counts { self.accounts.len() / cpus.len() } else { names.standing().len() };
        let is_due_a_row = names.is_shown(name);
        if names.is_live(name) || (is_due_a_row && waiting <= room) {
            return;
        }
        let heir = names
            .parent(name)
            .filter(|&parent| names.row(parent).is_some())
            .unwrap_or(names.unattributed);
        names.unseat(name);
        if is_due_a_row {
            self.warnings.push(Warning::RowsMerged { max_cgroups: self.max_cgroups });
        }
        for cpu in cpus {
            if let Some(words) = self.accounts.close((name, cpu)) {
                self.add((heir, cpu), 0, &words);
                self.register.names.release(name);
            }
        }
    }

    /// Everything posted since the last report. In the last of a run, no time is left owed.
    pub fn report(&mut self, interval: Interval, is_last: bool) -> Report {
        let cpus: Vec<Option<Cpu>> = match self.by_cpu {
            Some(_) => interval.cpus.iter().map(|&(cpu, _)| Some(cpu)).collect(),
            None => vec![None],
        };
        self.scale_leaves();
        let names = &self.register.names;
        if self.shows_idle() {
            cpus.iter().for_each(|&cpu| _ = self.rollup.row(names, (names.idle, cpu)));
        }
        self.rollup.sum_upwards(names);
        let debts = self.pay_the_departed(is_last);
        let (lines, counts) = self.rollup.list(&mut self.register.names, &self.columns, &cpus);

        let closed = self.accounts.keys().to_vec();
        self.accounts.clear();
        for (key, owed) in debts {
            self.add(key, self.words, &owed);
        }
        closed.into_iter().for_each(|(name, _)| self.register.names.release(name));
        self.register.names.unseat_the_departed();
        let taking = |([loser, taker], sums): ([Arc<str>; 2], _)| Taking { loser, taker, sums };
        let takings =
            self.takings.as_mut().map(|all| std::mem::take(all).into_iter().map(taking).collect());
        Report {
            interval,
            events: self.events.clone(),
            lines,
            counts,
            fields: Arc::default(),
            takings,
        }
    }

    fn scale_leaves(&mut self) {
        let names = &self.register.names;
        for index in 0..self.accounts.len() {
            let (name, cpu) = self.accounts.keys()[index];
            let (words, owed) = self.accounts.get_mut(index).split_at_mut(self.words);
            let Some(row) = names.row(name).filter(|_| words.iter().any(|&word| word != 0)) else {
                continue;
            };
            let tallies = self.rollup.row(names, (row, cpu));
            for ((event, part), owed) in parts(&self.columns).zip(owed) {
                tallies[event].add_leaf(part.of(words), self.sliver, owed);
            }
        }
    }

    /// Settles what cgroups that will not run again are owed. Returns the debts that carry on.
    fn pay_the_departed(&mut self, is_last: bool) -> Vec<(Key, Vec<u64>)> {
        let names = &self.register.names;
        let mut debts = Vec::new();
        for (index, &(name, cpu)) in self.accounts.keys().iter().enumerate() {
            let owed = &self.accounts.get(index)[self.words..];
            if owed.iter().all(|&time| time == 0) {
                continue;
            }
            let mut owed = owed.to_vec();
            if is_last || !names.is_live(name) {
                for ((event, _), time) in
                    parts(&self.columns).zip(&mut owed).filter(|(_, time)| **time > 0)
                {
                    if self.rollup.pay(names, (name, cpu), event, *time) {
                        *time = 0;
                    }
                }
            }
            let mut lineage = std::iter::successors(Some(name), |&name| names.parent(name));
            let heir =
                lineage.find(|&name| names.is_live(name)).filter(|&heir| names.row(heir).is_some());
            debts.extend(heir.map(|heir| ((heir, cpu), owed)));
        }
        debts
    }
}

fn parts(columns: &[Column]) -> impl Iterator<Item = (usize, &crate::kernel::Part)> {
    columns
        .iter()
        .enumerate()
        .flat_map(|(event, parts)| parts.iter().map(move |part| (event, part)))
}

fn cgroup_of(owner: Owner) -> Option<CgroupId> {
    (![Owner::IDLE, Owner::OUTSIDE, Owner::UNATTRIBUTED].contains(&owner))
        .then_some(CgroupId(owner.0 & !Owner::FOR_UNHEARD))
}
