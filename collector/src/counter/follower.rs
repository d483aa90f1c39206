//! Following the cgroups without counting, for profiles and scheduler recordings.

use std::{
    os::fd::{AsFd, BorrowedFd},
    sync::Arc,
};

use rustc_hash::FxHashMap;

use crate::{
    cgroups::{CgroupId, Hierarchy, OpenMount, Selection, Selector, Tracker, Update},
    error::Result,
    host::monotonic_ns,
    kernel::counting::{CgroupListener, EventStream as _, KernelEvent},
};

pub struct CgroupFollower {
    pub listener: CgroupListener,
    mount: OpenMount,
    tracker: Tracker,
}

impl CgroupFollower {
    pub fn open(hierarchy: &Hierarchy) -> Result<Self> {
        // Before the walk, so that no cgroup falls between the two.
        let listener = CgroupListener::open(hierarchy)?;
        let mount = hierarchy.open()?;
        let selector = Selector::new(Selection::default());
        let tracker = Tracker::new(selector, &hierarchy.mount_root, mount.id);
        let mut follower = Self { listener, mount, tracker };
        follower.walk()?;
        follower.tracker.record_updates();
        Ok(follower)
    }

    /// The cgroups that exist now, except any whose path is too long for a system call.
    pub fn existing(&self) -> Result<FxHashMap<CgroupId, String>> {
        self.mount.paths()
    }

    pub fn path(&mut self, id: CgroupId) -> Option<Arc<str>> {
        self.tracker.path(id)
    }

    /// Whether there can be cgroups that the mount does not show.
    pub fn is_partial(&self) -> bool {
        self.tracker.is_partial()
    }

    /// Afterwards, every cgroup that has run so far has a path. Returns what has changed. A rename
    /// takes effect at the next call, so that the samples before it keep the old path.
    pub fn catch_up(&mut self) -> Result<Vec<Update>> {
        self.tracker.apply_renames();
        while let Some(node) = self.tracker.expire() {
            self.tracker.tree.release(node);
        }
        let lost = self.listener.events.lost_events();
        self.read_events();
        if lost > 0 {
            self.walk()?;
            self.listener.events.mark_recovered(lost);
        }
        // Nothing is counted, so the hook has nothing to ignore.
        self.tracker.take_ignore_changes();
        Ok(self.tracker.take_updates())
    }

    fn read_events(&mut self) {
        self.tracker.set_time(monotonic_ns());
        while let Some((event, _)) = self.listener.events.next_event() {
            if let KernelEvent::Cgroup(event) = event {
                self.tracker.apply(event);
            }
        }
    }

    fn walk(&mut self) -> Result<()> {
        let walk = self.tracker.walk(&self.mount, true)?;
        self.read_events();
        self.tracker.remove_missing(walk);
        Ok(())
    }
}

/// Readable while there is something to catch up with.
impl AsFd for CgroupFollower {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.listener.events.as_fd()
    }
}
