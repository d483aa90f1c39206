//! Which name each cgroup id bears.

use std::{collections::VecDeque, sync::Arc};

use rustc_hash::{FxHashMap, FxHashSet};

use super::{
    Lives,
    names::{Name, Names},
};
use crate::{
    cgroups::{CgroupId, CgroupPath, Entry},
    text::unescape,
};

/// A dying task's last switch can come after its cgroup's removal, so an id is kept this long,
const GRACE_NS: u64 = 60_000_000_000;
/// or until this many others have been removed.
const GRACE_IDS: usize = 8192;

#[derive(Clone, Copy, Debug)]
struct Known {
    /// `None` for a cgroup that the mount does not show.
    name: Option<Name>,
    parent: CgroupId,
    is_live: bool,
}

/// What the register knows of an id.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Bearer {
    Named(Name),
    Foreign,
    Unknown,
}

/// An id, as it is saved for the next loader.
#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
pub struct Remembered {
    id: CgroupId,
    parent: CgroupId,
    path: Option<Arc<str>>,
    is_live: bool,
}

#[derive(Debug)]
pub struct Register {
    pub names: Names,
    /// If they are being kept.
    pub lives: Option<Lives>,
    ids: FxHashMap<CgroupId, Known>,
    top: CgroupId,
    /// The last to be announced. The kernel does that before it lets a walk see the folder.
    newest: CgroupId,
    /// The removed, oldest first, each with the time at which that was heard.
    removed: VecDeque<(CgroupId, u64)>,
    /// Ids that the kernel side may now ignore (true), or must ignore no more (false).
    pub ignore: Vec<(CgroupId, bool)>,
    /// The monotonic time.
    pub now_ns: u64,
}

impl Register {
    pub fn new(names: Names, top: CgroupId) -> Self {
        let (ids, removed, ignore, now_ns) = Default::default();
        let mut register =
            Self { names, lives: None, ids, top, newest: top, removed, ignore, now_ns };
        register.bind(top, CgroupId(0), Some(register.names.top));
        register
    }

    /// Whether there can be cgroups that the mount does not show.
    pub fn is_partial(&self) -> bool {
        self.top != CgroupId::ROOT
    }

    pub fn bearer(&self, id: CgroupId) -> Bearer {
        self.ids
            .get(&id)
            .map_or(Bearer::Unknown, |known| known.name.map_or(Bearer::Foreign, Bearer::Named))
    }

    /// The kernel's word that a cgroup was made. A walk may have seen it first, and more lately.
    pub fn made(&mut self, entry: Entry<'_>) {
        self.newest = entry.id;
        match (self.bearer(entry.id), self.bearer(entry.parent)) {
            (Bearer::Unknown, Bearer::Named(_)) => self.found(entry),
            (Bearer::Unknown, _) if self.is_partial() => self.foreign(entry.id),
            // With an unknown parent, a note was lost, and a walk will follow.
            _ => {}
        }
    }

    /// The same, by its path from the true root. Returns false if only a walk can place it.
    pub fn made_at(&mut self, id: CgroupId, path: &CgroupPath) -> bool {
        self.newest = id;
        let parent = path.clone().join(b"..").and_then(|parent| self.names.find(&parent));
        let (Some(parent), Some(name), false) =
            (parent, path.names().next_back(), self.is_partial())
        else {
            return false;
        };
        if self.bearer(id) == Bearer::Unknown {
            let name = self.names.child(parent, name);
            self.bind(id, CgroupId(0), Some(name));
        }
        true
    }

    /// A cgroup is there now, under this name.
    pub fn found(&mut self, entry: Entry<'_>) {
        if let Bearer::Named(parent) = self.bearer(entry.parent) {
            let name = self.names.child(parent, entry.name);
            self.bind(entry.id, entry.parent, Some(name));
        }
    }

    pub fn foreign(&mut self, id: CgroupId) {
        self.bind(id, CgroupId(0), None);
    }

    fn bind(&mut self, id: CgroupId, parent: CgroupId, name: Option<Name>) {
        let before = self.ids.insert(id, Known { name, parent, is_live: true });
        if before.is_some_and(|before| before.name == name && before.is_live) {
            return;
        }
        if let Some(name) = name {
            self.names.hold(name);
            self.names.arrive(name);
            if let Some(lives) = &mut self.lives {
                lives.begin(id, self.names.path(name), self.now_ns);
            }
        }
        if let Some(Known { name: Some(old), is_live, .. }) = before {
            if is_live {
                self.names.depart(old);
            }
            self.names.release(old);
        }
        // What is foreign is wanted only as a part of the root.
        let is_ignored = self.names.row(name.unwrap_or(self.names.root)).is_none();
        if is_ignored || before.is_some() {
            self.ignore.push((id, is_ignored));
        }
    }

    pub fn removed(&mut self, id: CgroupId) {
        let Some(known) = self.ids.get_mut(&id).filter(|known| known.is_live) else { return };
        known.is_live = false;
        if let Some(name) = known.name {
            self.names.depart(name);
        }
        self.lives.iter_mut().for_each(|lives| lives.end(id, self.now_ns));
        self.removed.push_back((id, self.now_ns));
        self.ignore.push((id, false));
    }

    /// On cgroup v1. The descendants' paths change with it.
    pub fn renamed(&mut self, id: CgroupId, name: &[u8]) {
        let Some(known) = self.ids.get(&id).copied().filter(|_| id != self.top) else { return };
        let mut children: FxHashMap<_, Vec<_>> = FxHashMap::default();
        for (&id, known) in self.ids.iter().filter(|(_, known)| known.is_live) {
            children.entry(known.parent).or_default().extend(known.name.map(|name| (id, name)));
        }
        let mut to_move = vec![(id, known.parent, name.to_vec())];
        while let Some((id, parent, name)) = to_move.pop() {
            let own = children.remove(&id).unwrap_or_default();
            to_move.extend(
                own.into_iter()
                    .map(|(child, name)| (child, id, self.names.own_name(name).to_vec())),
            );
            self.found(Entry { id, parent, name: &name });
        }
        if !known.is_live {
            self.removed(id);
        }
    }

    /// After a walk: every cgroup that it did not see is gone. `distrust_foreign` also drops those
    /// that no walk can see, for when their removal may have gone unheard.
    pub fn sweep(&mut self, seen: &FxHashSet<CgroupId>, distrust_foreign: bool) {
        let is_gone = |(id, known): &(&CgroupId, &Known)| {
            known.is_live
                && ![self.top, self.newest].contains(id)
                && !seen.contains(id)
                && (known.name.is_some() || distrust_foreign)
        };
        let mut gone: Vec<_> =
            self.ids.iter().filter(is_gone).map(|(&id, known)| (id, known.name)).collect();
        // Children before their parents, as the kernel would have said.
        gone.sort_unstable_by_key(|&(id, _)| std::cmp::Reverse(id));
        for (id, name) in gone {
            self.removed(id);
            if name.is_none() {
                self.ids.remove(&id);
            }
        }
    }

    /// Forgets the next id whose grace is over. The caller must release the name that it bore.
    pub fn expire(&mut self) -> Option<Name> {
        loop {
            let &(id, since) = self.removed.front()?;
            if self.removed.len() <= GRACE_IDS && self.now_ns < since + GRACE_NS {
                return None;
            }
            self.removed.pop_front();
            if self.ids.get(&id).is_some_and(|known| !known.is_live)
                && let Some(name) = self.ids.remove(&id).and_then(|known| known.name)
            {
                return Some(name);
            }
        }
    }

    /// Every id that may still run.
    pub fn remember(&mut self) -> Vec<Remembered> {
        let one = |(&id, &Known { name, parent, is_live })| Remembered {
            id,
            parent,
            path: name.map(|name| self.names.path(name)),
            is_live,
        };
        self.ids.iter().map(one).collect()
    }

    pub fn recall(&mut self, mut all: Vec<Remembered>) {
        all.sort_unstable_by_key(|one| one.id);
        for Remembered { id, parent, path, is_live } in all {
            let path = path.and_then(|path| CgroupPath::parse(&unescape(path.as_bytes())));
            let root = self.names.root;
            let name =
                path.map(|path| path.names().fold(root, |at, name| self.names.child(at, name)));
            self.bind(id, parent, name);
            if !is_live {
                self.removed(id);
            }
        }
        // The earlier loader has given them their last rows.
        self.names.unseat_the_departed();
    }

    /// Begins a life for every cgroup, now and as each is made.
    pub fn keep_lives(&mut self) {
        let lives = self.lives.insert(Lives::default());
        let mut live: Vec<_> = self.ids.iter().filter(|(_, known)| known.is_live).collect();
        live.sort_unstable_by_key(|&(&id, _)| id);
        for (&id, name) in live.into_iter().filter_map(|(id, known)| Some((id, known.name?))) {
            lives.begin(id, self.names.path(name), self.now_ns);
        }
    }

    pub fn len(&self) -> usize {
        self.ids.len()
    }
}
