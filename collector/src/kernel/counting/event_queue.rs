//! The queue through which the BPF programs report cgroup events.

use std::{
    collections::VecDeque,
    mem::offset_of,
    os::fd::{AsFd, BorrowedFd},
    sync::atomic::Ordering,
};

use aya::maps::{MapData, RingBuf};
use collector_common::{Backlog, CgroupRecord};

use super::{EventStream, KernelEvent, journal::Journal};
use crate::{
    cgroups::{CgroupEvent, CgroupId, CgroupPath},
    error::Result,
    kernel::bpf::{object::Linked, shared::Shared},
};

const LONGEST_RECORD: usize = size_of::<CgroupRecord>() + CgroupRecord::NAME_BYTES;

pub struct EventQueue {
    queue: RingBuf<MapData>,
    backlog: Shared,
    recovered: u64,
    lost_waits: u64,
    pub(super) journal: Option<Journal>,
    /// What an earlier daemon had read and not saved.
    replayed: VecDeque<(KernelEvent, u64)>,
    /// That was more than its journal holds.
    is_replay_incomplete: bool,
}

impl EventQueue {
    pub(super) fn take(object: &mut Linked, journal: Option<Journal>) -> Result<Self> {
        let queue = object.take_queue("CGROUP_EVENTS", "open the queue of cgroup events")?;
        let backlog = object.take_shared(".data.backlog")?;
        let Backlog { horizon, lost, lost_waits } = backlog.header::<_, 3>(0);
        Ok(Self {
            queue,
            backlog,
            lost_waits,
            recovered: if horizon == u64::MAX { lost } else { 0 },
            journal,
            replayed: VecDeque::new(),
            is_replay_incomplete: false,
        })
    }

    /// Delivers the journal's events from `position` on, before any new ones.
    pub(super) fn replay_from(&mut self, position: u64) {
        let Some(journal) = &self.journal else { return };
        match journal.ring().read_from(position, LONGEST_RECORD) {
            Some(records) => {
                self.replayed.extend(records.iter().filter_map(|record| parse(record)))
            }
            None => self.is_replay_incomplete = true,
        }
    }

    pub(super) fn lost_ever(&self) -> u64 {
        self.backlog.header::<Backlog, 3>(0).lost + u64::from(self.is_replay_incomplete)
    }

    /// Since this was last asked.
    pub(super) fn has_lost_waits(&mut self) -> bool {
        let now = self.backlog.header::<Backlog, 3>(0).lost_waits;
        std::mem::replace(&mut self.lost_waits, now) != now
    }
}

impl EventStream for EventQueue {
    fn next_event(&mut self) -> Option<(KernelEvent, u64)> {
        if let Some(replayed) = self.replayed.pop_front() {
            return Some(replayed);
        }
        // The record leaves the queue when it is dropped, which is after it is in the journal.
        let record = self.queue.next()?;
        let event = parse(&record)?;
        if let (Some(journal), (KernelEvent::Cgroup(_), _)) = (&self.journal, &event) {
            journal.ring().append(&record);
        }
        Some(event)
    }

    fn lost_events(&self) -> u64 {
        self.lost_ever() - self.recovered
    }

    /// Once all are made up for, new cgroups are counted under their own ids again.
    fn mark_recovered(&mut self, lost: u64) {
        self.recovered += lost;
        if self.lost_events() == 0 {
            // A loss right between the check and this store is still in the count, so the next
            // walk finds that cgroup; until then it is merely unknown.
            self.backlog.element(0)[offset_of!(Backlog, horizon) / 8]
                .store(u64::MAX, Ordering::Release);
        }
    }
}

/// Readable while events are waiting.
impl AsFd for EventQueue {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.queue.as_fd()
    }
}

fn parse(bytes: &[u8]) -> Option<(KernelEvent, u64)> {
    let (record, name) = bytes.split_at_checked(size_of::<CgroupRecord>())?;
    let record: CgroupRecord = bytemuck::pod_read_unaligned(record);
    let id = CgroupId(record.id);
    let event = match record.kind {
        CgroupRecord::MOVED => KernelEvent::TaskMoved { process: record.id as u32 },
        CgroupRecord::MISSED_SWITCH => KernelEvent::MissedSwitch,
        CgroupRecord::MADE => KernelEvent::Cgroup(CgroupEvent::Created {
            id,
            parent: CgroupId(record.parent),
            name: name.to_vec(),
        }),
        CgroupRecord::MADE_AT => {
            let path = CgroupPath::parse(name).filter(|_| name.len() < CgroupRecord::PATH_CUT);
            KernelEvent::Cgroup(CgroupEvent::CreatedAt { id, path })
        }
        CgroupRecord::RENAMED => {
            KernelEvent::Cgroup(CgroupEvent::Renamed { id, name: name.to_vec() })
        }
        _ => KernelEvent::Cgroup(CgroupEvent::Removed(id)),
    };
    Some((event, record.at))
}
