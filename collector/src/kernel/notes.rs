//! The queue through which the kernel side reports changes to the hierarchy.

use std::{
    io,
    mem::offset_of,
    os::fd::{AsFd as _, OwnedFd},
    sync::atomic::Ordering,
};

use aya::maps::{MapData, RingBuf};
use collector_common::{Backlog, Note};

use super::{object::Linked, shared::Shared};
use crate::{
    cgroups::{CgroupId, CgroupPath},
    error::{During as _, Result},
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Change {
    Made {
        id: CgroupId,
        parent: CgroupId,
        name: Vec<u8>,
    },
    /// Without BTF: the path from the hierarchy's true root, unless the kernel cut it.
    MadeAt {
        id: CgroupId,
        path: Option<CgroupPath>,
    },
    Removed(CgroupId),
    Renamed {
        id: CgroupId,
        name: Vec<u8>,
    },
    /// By its id in the first PID namespace, which is what the CPUs' states hold too.
    Moved {
        process: u32,
    },
}

pub struct Notes {
    queue: RingBuf<MapData>,
    backlog: Shared,
    made_up_for: u64,
}

impl Notes {
    pub(super) fn take(object: &mut Linked) -> Result<Self> {
        const ACTION: &str = "open the queue of cgroup changes";
        let queue = MapData::from_fd(object.take_map("NOTES")?.into())
            .and_then(|map| aya::maps::Map::RingBuf(map).try_into());
        let backlog = Shared::of(&object.take_map(".data.backlog")?).during(ACTION)?;
        Ok(Self { queue: queue.map_err(io::Error::other).during(ACTION)?, backlog, made_up_for: 0 })
    }

    /// A descriptor that is readable while there are changes.
    pub fn doorbell(&self) -> io::Result<OwnedFd> {
        self.queue.as_fd().try_clone_to_owned()
    }

    pub fn next(&mut self) -> Option<Change> {
        let record = self.queue.next()?;
        let (note, name) = record.split_at_checked(size_of::<Note>())?;
        let note: Note = bytemuck::pod_read_unaligned(note);
        let id = CgroupId(note.id);
        Some(match note.kind {
            Note::MADE => Change::Made { id, parent: CgroupId(note.parent), name: name.to_vec() },
            Note::MADE_AT => Change::MadeAt {
                id,
                path: CgroupPath::parse(name).filter(|_| name.len() < Note::PATH_CUT),
            },
            Note::RENAMED => Change::Renamed { id, name: name.to_vec() },
            Note::MOVED => Change::Moved { process: note.id as u32 },
            _ => Change::Removed(id),
        })
    }

    fn lost_ever(&self) -> u64 {
        self.backlog.header::<Backlog, 2>(0).lost
    }

    /// The changes that found the queue full, and that no walk of the tree has made up for.
    pub fn lost(&self) -> u64 {
        self.lost_ever() - self.made_up_for
    }

    /// A walk has made up for `lost` changes. If that is all, cgroups count as themselves again.
    pub fn make_up_for(&mut self, lost: u64) {
        self.made_up_for += lost;
        if self.lost() == 0 {
            // A loss right between the check and this store is still in the count, so the next
            // walk finds that cgroup; until then it is merely unknown.
            self.backlog.element(0)[offset_of!(Backlog, horizon) / 8]
                .store(u64::MAX, Ordering::Release);
        }
    }
}
