//! What the daemon saves of a ledger: the cgroups that it knows, and their open lifetimes.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::lifetimes::{Lifetime, LifetimeChange};
use crate::{
    cgroups::{CgroupId, SavedCgroup},
    kernel::counting::Column,
    model::Sum,
};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct LedgerChanges {
    /// `None` for an id that has been forgotten.
    pub(super) cgroups: Vec<(CgroupId, Option<SavedCgroup>)>,
    pub(super) lifetimes: Vec<(CgroupId, LifetimeChange)>,
}

/// The result of applying all changes in order.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct SavedLedger {
    pub cgroups: BTreeMap<CgroupId, SavedCgroup>,
    pub lifetimes: BTreeMap<CgroupId, Lifetime>,
}

impl SavedLedger {
    pub fn apply(&mut self, changes: LedgerChanges) {
        for (id, cgroup) in changes.cgroups {
            match cgroup {
                Some(cgroup) => self.cgroups.insert(id, cgroup),
                None => self.cgroups.remove(&id),
            };
        }
        for (id, change) in changes.lifetimes {
            match change {
                LifetimeChange::Ran(words) => {
                    self.lifetimes.entry(id).and_modify(|lifetime| lifetime.words = words);
                }
                LifetimeChange::Replaced(lifetime) => {
                    self.lifetimes.insert(id, lifetime);
                }
                LifetimeChange::Closed => {
                    self.lifetimes.remove(&id);
                }
            }
        }
    }

    /// Scales the raw words, which are laid out by `columns`. New BPF programs may lay theirs out
    /// differently.
    pub fn scale_words(&mut self, columns: &[Column]) {
        for lifetime in self.lifetimes.values_mut().filter(|lifetime| !lifetime.words.is_empty()) {
            lifetime.scaled = lifetime.sums(columns);
            lifetime.words.clear();
        }
    }

    /// Call [`Self::scale_words`] first. Events that are counted from now on have missed a part of
    /// each open lifetime, so they get no value in it.
    pub fn add_events(&mut self, before: usize, now: usize) {
        let unknown = Sum { has_overflowed: true, ..Sum::default() };
        for lifetime in self.lifetimes.values_mut() {
            lifetime.scaled.resize(before, Sum::default());
            lifetime.scaled.resize(now, unknown);
        }
    }
}
