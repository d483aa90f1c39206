//! Each cgroup's totals from its creation to its removal. Unlike a report's rows these go by id, so
//! a path that is used twice in one interval has two.

use std::{
    collections::{BTreeMap, HashMap, VecDeque},
    sync::Arc,
    time::{Duration, SystemTime},
};

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::{
    accounts::add_words,
    scale::{estimate_at_rate_of, parts, scale_part, sliver_for},
};
use crate::{
    cgroups::{CgroupId, Update, UpdateKind, ancestors},
    kernel::counting::Column,
    model::{Interval, Sum},
};

/// A dying task's last switch can come a little after its cgroup's removal.
pub const LAST_SWITCH_NS: u64 = 20_000_000;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Lifetime {
    pub path: Arc<str>,
    pub parent: Option<CgroupId>,
    /// On the monotonic clock: when it was created, or counting began.
    pub created_ns: u64,
    pub removed_ns: Option<u64>,
    /// The raw words of its own tasks. Empty until one has run.
    pub words: Vec<u64>,
    /// By event, what has been scaled already: mainly its removed descendants' totals. May be
    /// empty.
    pub scaled: Vec<Sum>,
}

/// What has happened to a lifetime since the last save.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum LifetimeChange {
    /// Only its words have changed.
    Ran(Vec<u64>),
    Replaced(Lifetime),
    Closed,
}

#[derive(Debug)]
struct Open {
    lifetime: Lifetime,
    open_children: u32,
    /// It is due to be closed, and waits for its children.
    is_waiting: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Unsaved {
    Words,
    Everything,
}

#[derive(Debug, Default)]
pub struct Lifetimes {
    open: FxHashMap<CgroupId, Open>,
    /// The newest cgroup at each path.
    by_path: HashMap<Arc<str>, CgroupId>,
    /// In the order of their removal, each with its time.
    removed: VecDeque<(CgroupId, u64)>,
    /// `None` until the first save.
    unsaved: Option<FxHashMap<CgroupId, Unsaved>>,
}

impl Lifetime {
    /// By event: its own counts, scaled, and its descendants'.
    pub(super) fn sums(&self, columns: &[Column]) -> Vec<Sum> {
        let mut sums = self.scaled.clone();
        sums.resize(columns.len(), Sum::default());
        if self.words.is_empty() {
            return sums;
        }
        let sliver = sliver_for(columns);
        for (event, part) in parts(columns) {
            let sum = &mut sums[event];
            let mut owed = 0;
            sum.add(scale_part(*part, &self.words, sliver, &mut owed));
            // Its own tasks never had a counter for long enough, but its descendants may have.
            if owed > 0 {
                sum.add(estimate_at_rate_of(sum, owed).unwrap_or_default());
            }
        }
        sums
    }

    /// `now_ns` and `now` are one moment, on the monotonic clock and on the wall clock.
    pub(super) fn interval(&self, now_ns: u64, now: SystemTime) -> Interval {
        let removed_ns = self.removed_ns.unwrap_or(now_ns);
        Interval {
            end: now - Duration::from_nanos(now_ns.saturating_sub(removed_ns)),
            duration: Duration::from_nanos(removed_ns.saturating_sub(self.created_ns)),
            skew: Duration::ZERO,
            cpus: Vec::new(),
        }
    }
}

impl Lifetimes {
    pub fn restore(saved: BTreeMap<CgroupId, Lifetime>) -> Self {
        let mut lifetimes = Self::default();
        // A parent has a lower id than its children.
        for (id, lifetime) in saved {
            if let Some(removed_ns) = lifetime.removed_ns {
                lifetimes.removed.push_back((id, removed_ns));
            }
            lifetimes.insert(id, lifetime);
        }
        lifetimes.removed.make_contiguous().sort_by_key(|&(_, removed_ns)| removed_ns);
        lifetimes
    }

    fn insert(&mut self, id: CgroupId, lifetime: Lifetime) {
        if let Some(parent) = lifetime.parent.and_then(|parent| self.open.get_mut(&parent)) {
            parent.open_children += 1;
        }
        self.by_path.insert(lifetime.path.clone(), id);
        self.open.insert(id, Open { lifetime, open_children: 0, is_waiting: false });
    }

    pub fn apply(&mut self, Update { id, at_ns, kind }: Update) {
        match kind {
            UpdateKind::Placed(Some(path)) => self.begin(id, path, at_ns),
            UpdateKind::Placed(None) => {}
            UpdateKind::Removed => {
                let Some(open) = self.open.get_mut(&id) else { return };
                if open.lifetime.removed_ns.is_none() {
                    open.lifetime.removed_ns = Some(at_ns);
                    self.removed.push_back((id, at_ns));
                    self.mark(id, Unsaved::Everything);
                }
            }
            // If a child's removal has not been noticed by now, it never will be.
            UpdateKind::Forgotten => self.set_open_children(id, |_| 0),
        }
    }

    /// Begins a lifetime, or renames one.
    pub fn begin(&mut self, id: CgroupId, path: Arc<str>, now_ns: u64) {
        if let Some(open) = self.open.get_mut(&id) {
            // A newer cgroup may have taken the old path already.
            if self.by_path.get(&open.lifetime.path) == Some(&id) {
                self.by_path.remove(&open.lifetime.path);
            }
            self.by_path.insert(path.clone(), id);
            open.lifetime.path = path;
        } else {
            let parent = ancestors(&path).nth(1).and_then(|path| self.by_path.get(&*path).copied());
            let lifetime = Lifetime {
                path,
                parent,
                created_ns: now_ns,
                removed_ns: None,
                words: Vec::new(),
                scaled: Vec::new(),
            };
            self.insert(id, lifetime);
        }
        self.mark(id, Unsaved::Everything);
    }

    /// What arrives after a lifetime has been closed goes to the nearest open ancestor of `path`.
    pub fn add(&mut self, id: CgroupId, path: impl FnOnce() -> Arc<str>, words: &[u64]) {
        let ancestor = || self.nearest_open_above(&path());
        let Some(id) = self.open.contains_key(&id).then_some(id).or_else(ancestor) else { return };
        let Some(Open { lifetime, .. }) = self.open.get_mut(&id) else { return };
        lifetime.words.resize(words.len(), 0);
        add_words(&mut lifetime.words, words);
        self.mark(id, Unsaved::Words);
    }

    fn nearest_open_above(&self, path: &str) -> Option<CgroupId> {
        ancestors(path).skip(1).find_map(|path| self.by_path.get(&*path).copied())
    }

    /// The next lifetime that had ended by `posted_ns`. Children come before their parent, also if
    /// their removal was noticed later. Pass it to [`Self::add_to_parent`] before the next call.
    pub fn close_next(&mut self, posted_ns: u64) -> Option<Lifetime> {
        loop {
            let (id, _) = self.removed.pop_front_if(|(_, at)| *at + LAST_SWITCH_NS <= posted_ns)?;
            let Some(open) = self.open.get_mut(&id) else { continue };
            if open.open_children > 0 {
                open.is_waiting = true;
                continue;
            }
            let lifetime = self.open.remove(&id)?.lifetime;
            if self.by_path.get(&lifetime.path) == Some(&id) {
                self.by_path.remove(&lifetime.path);
            }
            self.mark(id, Unsaved::Everything);
            return Some(lifetime);
        }
    }

    pub fn add_to_parent(&mut self, child: &Lifetime, sums: &[Sum]) {
        // A walk can find a container that lies outside its pod before it finds the pod.
        let Some(id) = child.parent.or_else(|| self.nearest_open_above(&child.path)) else {
            return;
        };
        let Some(Open { lifetime: parent, .. }) = self.open.get_mut(&id) else { return };
        parent.scaled.resize(sums.len(), Sum::default());
        for (total, &sum) in parent.scaled.iter_mut().zip(sums) {
            total.add(sum);
        }
        self.mark(id, Unsaved::Everything);
        if child.parent.is_some() {
            self.set_open_children(id, |count| count.saturating_sub(1));
        }
    }

    fn set_open_children(&mut self, id: CgroupId, change: fn(u32) -> u32) {
        let Some(open) = self.open.get_mut(&id) else { return };
        open.open_children = change(open.open_children);
        if open.open_children == 0 && std::mem::take(&mut open.is_waiting) {
            self.removed.push_front((id, open.lifetime.removed_ns.unwrap_or(0)));
        }
    }

    fn mark(&mut self, id: CgroupId, what: Unsaved) {
        if let Some(unsaved) = &mut self.unsaved {
            let marked = unsaved.entry(id).or_insert(what);
            *marked = what.max(*marked);
        }
    }

    /// What has changed since the last call, or with `everything` every open lifetime.
    pub fn take_changes(&mut self, everything: bool) -> Vec<(CgroupId, LifetimeChange)> {
        let unsaved = match self.unsaved.replace(FxHashMap::default()) {
            Some(unsaved) if !everything => unsaved,
            _ => self.open.keys().map(|&id| (id, Unsaved::Everything)).collect(),
        };
        let change = |id, what| match (self.open.get(&id), what) {
            (None, _) => LifetimeChange::Closed,
            (Some(open), Unsaved::Words) => LifetimeChange::Ran(open.lifetime.words.clone()),
            (Some(open), Unsaved::Everything) => LifetimeChange::Replaced(open.lifetime.clone()),
        };
        unsaved.into_iter().map(|(id, what)| (id, change(id, what))).collect()
    }
}
