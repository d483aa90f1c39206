//! Receiving cgroup events through the counter's hooks, without counting anything.

use std::os::fd::OwnedFd;

use collector_common::Settings;

use super::{Sizes, event_queue::EventQueue, programs};
use crate::{
    cgroups::Hierarchy,
    error::{Failure, Result},
    kernel::bpf::{Offsets, ProgramKind, raise_limits},
};

/// Sizes the queue as for this many cgroups. It is read as soon as it holds anything.
const QUEUE_CGROUPS: u32 = 5000;

pub struct CgroupListener {
    pub events: EventQueue,
    pub(in crate::kernel) hierarchy: u32,
    pub(in crate::kernel) offsets: collector_common::Offsets,
    _links: Vec<OwnedFd>,
}

impl CgroupListener {
    pub fn open(hierarchy: &Hierarchy) -> Result<Self> {
        raise_limits();
        let found = Offsets::find(hierarchy, &[])?;
        let offsets = match &found {
            Offsets::WithBtf { offsets, .. } => *offsets,
            Offsets::WithoutBtf { reason, .. } => {
                return Err(Failure::unsupported("this command needs the kernel's BTF")
                    .with_cause(reason.as_str())
                    .with_hint("use a kernel built with CONFIG_DEBUG_INFO_BTF"));
            }
        };
        let settings = Settings { hierarchy: hierarchy.id.into(), ..Settings::default() };
        let sizes = Sizes::without_counters(QUEUE_CGROUPS, &found);
        let mut object = programs::link(settings, &found, &sizes, None)?;
        let hook = |(name, tracepoint)| {
            object.hook(name, ProgramKind::RawTracepoint, Some(tracepoint)).map(|(_, link)| link)
        };
        let mut hooks = vec![("removed", c"cgroup_rmdir"), ("made", c"cgroup_mkdir")];
        if !hierarchy.is_v2() {
            hooks.push(("renamed", c"cgroup_rename"));
        }
        let _links = hooks.into_iter().map(hook).collect::<Result<_>>()?;
        let events = EventQueue::take(&mut object, None)?;
        Ok(Self { events, hierarchy: hierarchy.id, offsets, _links })
    }
}
