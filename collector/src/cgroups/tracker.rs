//! The one map from cgroup id to path. Cgroup events and walks of the mount keep it current.

use std::{collections::VecDeque, sync::Arc};

use rustc_hash::{FxHashMap, FxHashSet};

use super::{CgroupId, CgroupPath, Entry, NodeId, OpenMount, PathTree, Selector};
use crate::{error::Result, text::unescape};

/// A dying task's last switch can come after its cgroup's removal, so a removed id is kept for this
/// long, or until `GRACE_IDS` others have been removed.
const GRACE_NS: u64 = 60_000_000_000;
const GRACE_IDS: usize = 8192;

/// A change to the hierarchy, as the kernel reports it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum CgroupEvent {
    Created {
        id: CgroupId,
        parent: CgroupId,
        name: Vec<u8>,
    },
    /// Without BTF: the path from the hierarchy's true root, unless the kernel truncated it.
    CreatedAt {
        id: CgroupId,
        path: Option<CgroupPath>,
    },
    Removed(CgroupId),
    /// Only on cgroup v1.
    Renamed {
        id: CgroupId,
        name: Vec<u8>,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Location {
    At(NodeId),
    /// The mount does not show it.
    OutsideMount,
    Unknown,
}

/// What has happened to one id, for a caller that keeps something for each.
#[derive(Clone, Debug)]
pub struct Update {
    pub id: CgroupId,
    /// On the monotonic clock.
    pub at_ns: u64,
    pub kind: UpdateKind,
}

#[derive(Clone, Debug)]
pub enum UpdateKind {
    /// It is new, or has been renamed. The path is `None` outside the mount.
    Placed(Option<Arc<str>>),
    Removed,
    Forgotten,
}

/// One id, as the daemon's state stores it.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct SavedCgroup {
    pub id: CgroupId,
    pub parent: Option<CgroupId>,
    pub path: Option<Arc<str>>,
    pub is_live: bool,
}

/// What a walk of the mount did not find.
#[derive(Debug)]
#[must_use]
pub struct Walk {
    /// Children come before their parents, as their events would have.
    missing: Vec<CgroupId>,
    /// This user may not list some cgroups, so nothing is taken to be missing.
    pub was_denied: bool,
}

#[derive(Clone, Copy, Debug)]
struct Known {
    /// `None` outside the mount.
    node: Option<NodeId>,
    parent: Option<CgroupId>,
    is_live: bool,
}

#[derive(Debug)]
pub struct Tracker {
    pub tree: PathTree,
    ids: FxHashMap<CgroupId, Known>,
    mount_root: CgroupId,
    /// The last to be announced. The kernel announces a cgroup before a walk can see it.
    newest: CgroupId,
    /// Oldest first, each with the time of its removal.
    removed: VecDeque<(CgroupId, u64)>,
    pending_renames: Vec<(CgroupId, Vec<u8>)>,
    needs_walk: bool,
    ignore_changes: Vec<(CgroupId, bool)>,
    updates: Option<Vec<Update>>,
    now_ns: u64,
}

impl Tracker {
    /// The path and the id are those of the cgroup at the mount point.
    pub fn new(selector: Selector, root_path: &CgroupPath, root_id: CgroupId) -> Self {
        let mut tracker = Self {
            tree: PathTree::new(selector, root_path),
            ids: FxHashMap::default(),
            mount_root: root_id,
            newest: root_id,
            removed: VecDeque::new(),
            pending_renames: Vec::new(),
            needs_walk: false,
            ignore_changes: Vec::new(),
            updates: None,
            now_ns: 0,
        };
        tracker.place(root_id, None, Some(tracker.tree.mount_root));
        tracker
    }

    /// Sets the monotonic time at which the following changes happen.
    pub fn set_time(&mut self, now_ns: u64) {
        self.now_ns = now_ns;
    }

    /// Whether there can be cgroups that the mount does not show.
    pub fn is_partial(&self) -> bool {
        self.mount_root != CgroupId::ROOT
    }

    pub fn locate(&self, id: CgroupId) -> Location {
        match self.ids.get(&id) {
            Some(Known { node: Some(node), .. }) => Location::At(*node),
            Some(_) => Location::OutsideMount,
            None => Location::Unknown,
        }
    }

    pub fn path(&mut self, id: CgroupId) -> Option<Arc<str>> {
        let node = self.ids.get(&id)?.node?;
        Some(self.tree.path(node))
    }

    pub fn mount_root(&self) -> CgroupId {
        self.mount_root
    }

    /// Every id that is known, those removed a moment ago too.
    pub fn ids(&self) -> impl ExactSizeIterator<Item = CgroupId> {
        self.ids.keys().copied()
    }

    /// A walk may have seen a new cgroup before its event is applied, and then knows better.
    pub fn apply(&mut self, event: CgroupEvent) {
        match event {
            CgroupEvent::Created { id, parent, name } => {
                self.newest = id;
                match (self.locate(id), self.locate(parent)) {
                    (Location::Unknown, Location::At(_)) => {
                        self.found(Entry { id, parent, name: &name })
                    }
                    (Location::Unknown, _) if self.is_partial() => self.place_outside(id),
                    // If the parent is unknown, an event was lost, and a walk will follow.
                    _ => {}
                }
            }
            CgroupEvent::CreatedAt { id, path } => {
                self.newest = id;
                self.needs_walk |= path.and_then(|path| self.place_at(id, &path)).is_none();
            }
            CgroupEvent::Removed(id) => self.remove(id),
            CgroupEvent::Renamed { id, name } => self.pending_renames.push((id, name)),
        }
    }

    /// Returns `None` if only a walk can place it.
    fn place_at(&mut self, id: CgroupId, path: &CgroupPath) -> Option<()> {
        let parent = self.tree.find(&path.clone().join(b"..")?).filter(|_| !self.is_partial())?;
        if self.locate(id) == Location::Unknown {
            let node = self.tree.child(parent, path.names().next_back()?);
            self.place(id, None, Some(node));
        }
        Some(())
    }

    fn found(&mut self, entry: Entry<'_>) {
        if let Location::At(parent) = self.locate(entry.parent) {
            let node = self.tree.child(parent, entry.name);
            self.place(entry.id, Some(entry.parent), Some(node));
        }
    }

    pub fn place_outside(&mut self, id: CgroupId) {
        self.place(id, None, None);
    }

    fn place(&mut self, id: CgroupId, parent: Option<CgroupId>, node: Option<NodeId>) {
        let before = self.ids.insert(id, Known { node, parent, is_live: true });
        if before.is_some_and(|before| before.node == node && before.is_live) {
            return;
        }
        if let Some(node) = node {
            self.tree.retain(node);
            self.tree.add_cgroup(node);
        }
        if let Some(Known { node: Some(old), is_live, .. }) = before {
            if is_live {
                self.tree.remove_cgroup(old);
            }
            self.tree.release(old);
        }
        if self.updates.is_some() {
            let path = self.path(id);
            self.record(id, UpdateKind::Placed(path));
        }
        // A cgroup outside the mount is wanted only as a part of the root.
        let is_ignored = self.tree.row(node.unwrap_or(self.tree.root)).is_none();
        if is_ignored || before.is_some() {
            self.ignore_changes.push((id, is_ignored));
        }
    }

    fn remove(&mut self, id: CgroupId) {
        let Some(known) = self.ids.get_mut(&id).filter(|known| known.is_live) else { return };
        known.is_live = false;
        if let Some(node) = known.node {
            self.tree.remove_cgroup(node);
        }
        self.removed.push_back((id, self.now_ns));
        self.ignore_changes.push((id, false));
        self.record(id, UpdateKind::Removed);
    }

    pub fn has_pending_renames(&self) -> bool {
        !self.pending_renames.is_empty()
    }

    /// Renames wait for this call, so that what was counted under the old path stays there.
    pub fn apply_renames(&mut self) {
        for (id, name) in std::mem::take(&mut self.pending_renames) {
            self.rename(id, name);
        }
    }

    /// The descendants' paths change too.
    fn rename(&mut self, id: CgroupId, name: Vec<u8>) {
        let Some(&Known { parent: Some(parent), is_live, .. }) = self.ids.get(&id) else { return };
        let mut children: FxHashMap<CgroupId, Vec<(CgroupId, NodeId)>> = FxHashMap::default();
        for (&id, &known) in &self.ids {
            if let Known { node: Some(node), parent: Some(parent), is_live: true } = known {
                children.entry(parent).or_default().push((id, node));
            }
        }
        let mut to_move = vec![(id, parent, name)];
        while let Some((id, parent, name)) = to_move.pop() {
            for (child, node) in children.remove(&id).unwrap_or_default() {
                to_move.push((child, id, self.tree.own_name(node).to_vec()));
            }
            self.found(Entry { id, parent, name: &name });
        }
        if !is_live {
            self.remove(id);
        }
    }

    /// Whether an event could not be applied without a walk.
    pub fn needs_walk(&self) -> bool {
        self.needs_walk
    }

    /// Adds every cgroup in the mount. With `events_are_incomplete`, the cgroups outside the mount
    /// count as missing too, since their removal may have gone unreported.
    pub fn walk(&mut self, mount: &OpenMount, events_are_incomplete: bool) -> Result<Walk> {
        let mut seen = FxHashSet::from_iter([self.mount_root, self.newest]);
        let denied = mount.walk(|entry| {
            seen.insert(entry.id);
            self.found(entry);
        })?;
        self.needs_walk = false;
        let mut missing = Vec::new();
        for (id, known) in &self.ids {
            let could_be_missing = known.node.is_some() || events_are_incomplete;
            if denied == 0 && known.is_live && could_be_missing && !seen.contains(id) {
                missing.push(*id);
            }
        }
        missing.sort_unstable_by_key(|&id| std::cmp::Reverse(id));
        Ok(Walk { missing, was_denied: denied > 0 })
    }

    /// Apply the events that arrived during the walk first. A cgroup may have gained children,
    /// lost them and been removed meanwhile, and only its events tell of those.
    pub fn remove_missing(&mut self, walk: Walk) {
        for id in walk.missing {
            self.remove(id);
            if self.locate(id) == Location::OutsideMount {
                self.forget(id);
            }
        }
    }

    /// Forgets the next id whose grace period is over. The caller must release its node.
    pub fn expire(&mut self) -> Option<NodeId> {
        loop {
            let &(id, since) = self.removed.front()?;
            if self.removed.len() <= GRACE_IDS && self.now_ns < since + GRACE_NS {
                return None;
            }
            self.removed.pop_front();
            if self.ids.get(&id).is_some_and(|known| !known.is_live)
                && let Some(node) = self.forget(id)
            {
                return Some(node);
            }
        }
    }

    fn forget(&mut self, id: CgroupId) -> Option<NodeId> {
        self.record(id, UpdateKind::Forgotten);
        self.ids.remove(&id)?.node
    }

    /// The ids that the BPF programs may now ignore (true), or must stop ignoring (false).
    pub fn take_ignore_changes(&mut self) -> Vec<(CgroupId, bool)> {
        std::mem::take(&mut self.ignore_changes)
    }

    /// Records an [`Update`] for every change from here on.
    pub fn record_updates(&mut self) {
        self.updates.get_or_insert_default();
    }

    fn record(&mut self, id: CgroupId, kind: UpdateKind) {
        if let Some(updates) = &mut self.updates {
            updates.push(Update { id, at_ns: self.now_ns, kind });
        }
    }

    pub fn take_updates(&mut self) -> Vec<Update> {
        self.updates.as_mut().map(std::mem::take).unwrap_or_default()
    }

    /// `None` if the id has been forgotten.
    pub fn save(&mut self, id: CgroupId) -> Option<SavedCgroup> {
        let Known { parent, is_live, .. } = *self.ids.get(&id)?;
        Some(SavedCgroup { id, parent, path: self.path(id), is_live })
    }

    /// Parents must come before their children, as they do in the order of their ids.
    pub fn restore(&mut self, saved: impl IntoIterator<Item = SavedCgroup>) {
        for SavedCgroup { id, parent, path, is_live } in saved {
            let path = path.and_then(|path| CgroupPath::parse(&unescape(path.as_bytes())));
            let node = path.map(|path| self.tree.find_or_create(&path));
            self.place(id, parent, node);
            if !is_live {
                self.remove(id);
            }
        }
        // The earlier process has reported their last rows.
        self.tree.unlist_removed();
    }
}
