//! Each cgroup's totals from its making to its removal. Unlike a report's rows these go by id, so a
//! name that is used twice in one interval has two.

use std::{
    collections::{HashMap, VecDeque},
    sync::Arc,
    time::{Duration, SystemTime},
};

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::{
    Interval, Ledger, Report, parts,
    report::Line,
    scale::{Tally, scale},
};
use crate::{
    cgroups::CgroupId,
    labels::{Namer, ancestors},
};

/// A dying task's last switch can come a little after its cgroup's removal.
const LAST_SWITCH_NS: u64 = 20_000_000;

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Life {
    path: Arc<str>,
    parent: Option<CgroupId>,
    /// On the monotonic clock: when it was made, or counting began.
    born_ns: u64,
    /// Its own tasks' words. Empty until one has run.
    words: Vec<u64>,
    /// By event, its ended descendants'. Empty until one has ended.
    below: Vec<Tally>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Lives {
    open: FxHashMap<CgroupId, Life>,
    /// The last to bear each path.
    bearers: HashMap<Arc<str>, CgroupId>,
    /// In the order of their removal, which puts children first.
    removed: VecDeque<(CgroupId, u64)>,
}

impl Lives {
    pub(super) fn begin(&mut self, id: CgroupId, path: Arc<str>, now_ns: u64) {
        let parent = ancestors(&path).nth(1).and_then(|parent| self.bearers.get(parent).copied());
        let (words, below) = Default::default();
        let new = Life { path: path.clone(), parent, born_ns: now_ns, words, below };
        let life = self.open.entry(id).or_insert(new);
        // A cgroup of v1 can be renamed.
        if life.path != path {
            self.bearers.remove(&std::mem::replace(&mut life.path, path.clone()));
        }
        self.bearers.insert(path, id);
    }

    pub(super) fn end(&mut self, id: CgroupId, now_ns: u64) {
        self.removed.push_back((id, now_ns));
    }

    /// What comes after a life has been closed goes to the nearest ancestor of `path` that is open.
    pub(super) fn add(&mut self, id: CgroupId, path: impl FnOnce() -> Arc<str>, words: &[u64]) {
        let heir = || ancestors(&path()).skip(1).find_map(|above| self.bearers.get(above).copied());
        let id = Some(id).filter(|id| self.open.contains_key(id)).or_else(heir);
        let Some(life) = id.and_then(|id| self.open.get_mut(&id)) else { return };
        life.words.resize(words.len(), 0);
        life.words.iter_mut().zip(words).for_each(|(sum, &word)| *sum = sum.saturating_add(word));
    }

    fn close_next(&mut self, settled_ns: u64) -> Option<(Life, u64)> {
        loop {
            let (id, at) =
                self.removed.pop_front_if(|(_, at)| *at + LAST_SWITCH_NS <= settled_ns)?;
            let Some(life) = self.open.remove(&id) else { continue };
            if self.bearers.get(&life.path) == Some(&id) {
                self.bearers.remove(&life.path);
            }
            return Some((life, at));
        }
    }
}

impl Ledger {
    /// A report of one row for each cgroup that `namer` shows and that had ended by `settled`, a
    /// moment on the monotonic clock and the wall clock up to which everything has been posted.
    pub fn close_lives(&mut self, namer: &mut Namer, settled: (u64, SystemTime)) -> Vec<Report> {
        let mut reports = Vec::new();
        while !self.is_behind
            && let Some((life, ended_ns)) =
                self.register.lives.as_mut().and_then(|lives| lives.close_next(settled.0))
        {
            let mut tallies = self.sum_up(&life);
            let fields = namer.fields.clone();
            let known = namer.look_up(&life.path);
            if known.is_shown {
                let end = settled.1 - Duration::from_nanos(settled.0 - ended_ns);
                let duration = Duration::from_nanos(ended_ns.saturating_sub(life.born_ns));
                let (at_rest, width) = (vec![Tally::default(); tallies.len()], tallies.len());
                let all = at_rest.iter().chain(&tallies).zip(self.columns.iter().cycle());
                let labels = Some(known.labels.clone());
                reports.push(Report {
                    interval: Interval { end, duration, skew: Duration::ZERO, cpus: Vec::new() },
                    events: self.events.clone(),
                    lines: vec![Line {
                        labels,
                        ..Line::new(life.path.clone(), None, width..2 * width)
                    }],
                    counts: all.map(|(tally, parts)| tally.finish(!parts.is_empty())).collect(),
                    fields,
                    takings: None,
                });
                tallies.iter_mut().for_each(|tally| tally.own = 0);
            }
            let lives = self.register.lives.as_mut().zip(life.parent);
            if let Some(parent) = lives.and_then(|(lives, parent)| lives.open.get_mut(&parent)) {
                parent.below.resize(tallies.len(), Tally::default());
                for (sum, child) in parent.below.iter_mut().zip(&tallies) {
                    sum.add_child(child);
                    sum.own = sum.own.saturating_add(child.own);
                }
            }
        }
        reports
    }

    fn sum_up(&self, life: &Life) -> Vec<Tally> {
        let mut tallies = life.below.clone();
        tallies.resize(self.columns.len(), Tally::default());
        for (event, part) in parts(&self.columns).filter(|_| !life.words.is_empty()) {
            let (tally, mut owed) = (&mut tallies[event], 0);
            tally.add_leaf(part.of(&life.words), self.sliver, &mut owed);
            // Its own tasks never had a counter for long, but its descendants did.
            let late = if tally.has_rate { scale(tally.count, owed, tally.running) } else { 0 };
            (tally.value, tally.own) =
                (tally.value.saturating_add(late), tally.own.saturating_add(late));
        }
        tallies
    }
}
