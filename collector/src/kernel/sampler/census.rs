//! Hearing of cgroups as they come and go, through the counter's hooks and without its counting.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use collector_common::{Settings, Shape};

use super::needs_btf;
use crate::{
    cgroups::Hierarchy,
    error::{During as _, Result},
    kernel::{Offsets, Sizes, bpf::ProgramKind, notes::Notes, programs, raise_limits},
};

/// Sizes the queue as for this many cgroups. It is read as soon as it holds anything.
const QUEUE_CGROUPS: u64 = 5000;

pub struct Census {
    pub notes: Notes,
    pub(super) hierarchy: u32,
    pub(super) offsets: collector_common::Offsets,
    doorbell: OwnedFd,
    _links: Vec<OwnedFd>,
}

impl AsFd for Census {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.doorbell.as_fd()
    }
}

impl Census {
    pub fn open(hierarchy: &Hierarchy) -> Result<Self> {
        raise_limits();
        let found = Offsets::find(hierarchy, false)?;
        let offsets = match &found {
            Offsets::Typed { offsets, .. } => *offsets,
            Offsets::Blind { reason, .. } => return Err(needs_btf(reason)),
        };
        let settings = Settings { hierarchy: hierarchy.id.into(), ..Settings::default() };
        let sizes = Sizes::new(Shape::default(), 1, QUEUE_CGROUPS, false, false);
        let mut object = programs::link(settings, &found, &sizes, None)?;
        let hook = |(name, tracepoint)| {
            object.hook(name, ProgramKind::RawTracepoint, Some(tracepoint)).map(|(_, link)| link)
        };
        let hooks = [("removed", c"cgroup_rmdir"), ("made", c"cgroup_mkdir")];
        let _links = hooks.into_iter().map(hook).collect::<Result<_>>()?;
        let notes = Notes::take(&mut object, None)?;
        let doorbell = notes.doorbell().during("open the queue of cgroup changes")?;
        Ok(Self { notes, hierarchy: hierarchy.id, offsets, doorbell, _links })
    }
}
