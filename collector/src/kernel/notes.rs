//! The queue through which the kernel side reports changes to the hierarchy.

use std::{
    collections::VecDeque,
    fs::File,
    io::{self, Read as _, Seek as _, Write as _},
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
    lost_waits: u64,
    /// Holds each note from when it leaves the queue until its effect has been saved.
    journal: Option<File>,
    /// What a loader that was killed had in its journal.
    replayed: VecDeque<(Change, u64)>,
}

impl Notes {
    pub(super) fn take(object: &mut Linked, journal: Option<&File>) -> Result<Self> {
        const ACTION: &str = "open the queue of cgroup changes";
        let queue = object.take_queue("NOTES", ACTION)?;
        let backlog = Shared::of(&object.take_map(".data.backlog")?).during(ACTION)?;
        let Backlog { horizon, lost, lost_waits } = backlog.header::<_, 3>(0);
        Ok(Self {
            queue,
            backlog,
            lost_waits,
            made_up_for: if horizon == u64::MAX { lost } else { 0 },
            replayed: journal.map(replay).transpose().during(ACTION)?.unwrap_or_default(),
            journal: journal.map(File::try_clone).transpose().during(ACTION)?,
        })
    }

    /// A descriptor that is readable while there are changes.
    pub fn doorbell(&self) -> io::Result<OwnedFd> {
        self.queue.as_fd().try_clone_to_owned()
    }

    /// The next change, and when it happened on the monotonic clock.
    pub fn next(&mut self) -> Option<(Change, u64)> {
        self.replayed.pop_front().or_else(|| {
            let record = self.queue.next()?;
            if let Some(journal) = &mut self.journal {
                // A full disk fails the next save too, which says so.
                let _ =
                    journal.write_all(&[&(record.len() as u16).to_le_bytes(), &*record].concat());
            }
            parse(&record)
        })
    }

    pub(super) fn empty_the_journal(&self) -> io::Result<()> {
        self.journal.as_ref().map_or(Ok(()), |journal| journal.set_len(0))
    }

    pub(super) fn lost_ever(&self) -> u64 {
        self.backlog.header::<Backlog, 3>(0).lost
    }

    /// Since this was last asked.
    pub(super) fn has_lost_waits(&mut self) -> bool {
        let now = self.backlog.header::<Backlog, 3>(0).lost_waits;
        std::mem::replace(&mut self.lost_waits, now) != now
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

fn parse(record: &[u8]) -> Option<(Change, u64)> {
    let (note, name) = record.split_at_checked(size_of::<Note>())?;
    let note: Note = bytemuck::pod_read_unaligned(note);
    let id = CgroupId(note.id);
    let change = match note.kind {
        Note::MADE => Change::Made { id, parent: CgroupId(note.parent), name: name.to_vec() },
        Note::MADE_AT => Change::MadeAt {
            id,
            path: CgroupPath::parse(name).filter(|_| name.len() < Note::PATH_CUT),
        },
        Note::RENAMED => Change::Renamed { id, name: name.to_vec() },
        Note::MOVED => Change::Moved { process: note.id as u32 },
        _ => Change::Removed(id),
    };
    Some((change, note.at))
}

fn replay(mut journal: &File) -> io::Result<VecDeque<(Change, u64)>> {
    let mut bytes = Vec::new();
    journal.rewind().and_then(|()| journal.read_to_end(&mut bytes))?;
    let mut rest = &bytes[..];
    let next = || {
        let (length, after) = rest.split_first_chunk()?;
        let record;
        (record, rest) = after.split_at_checked(u16::from_le_bytes(*length).into())?;
        parse(record)
    };
    Ok(std::iter::from_fn(next).collect())
}
