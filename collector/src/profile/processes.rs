//! Every process's memory as it was at the time of a sample.
//!
//! The kernel's records are played in the order of their times, no further than the sample that is
//! being looked at. What a process mapped before the profile began is read from `/proc`, at its
//! first sample.

use std::{collections::BTreeMap, fs};

use rustc_hash::FxHashMap;
use rustix::{
    io::Errno,
    process::{Pid, test_kill_process},
};

use super::{
    files::{Hold, proc_directory},
    space::{Space, parse_line},
};
use crate::{host::monotonic_ns, kernel::sampler::Record};

#[derive(Debug, Default)]
pub struct Process {
    pub space: Space,
    /// The process, older than the profile, whose mappings are missing from `space`: itself, or
    /// the one that it was forked from.
    elder: Option<u32>,
    pub hold: Option<Hold>,
    /// The module of the code that it has made itself.
    pub compiled: Option<u32>,
    /// When one of its threads last ended.
    exited: Option<u64>,
    /// `/proc` has been read for it.
    was_read: bool,
}

/// What the records say has gone wrong.
#[derive(Debug, Default)]
pub struct Troubles {
    pub lost_records: u64,
    pub throttlings: u64,
    pub throttled_ns: u64,
    throttled_since: FxHashMap<u64, u64>,
}

#[derive(Default)]
pub struct Processes {
    known: FxHashMap<u32, Process>,
    /// By time and arrival.
    unplayed: BTreeMap<(u64, u64), Record>,
    heard: u64,
    pub troubles: Troubles,
}

impl Processes {
    pub fn hear(&mut self, records: Vec<(u64, Record)>) {
        for (at, record) in records {
            self.heard += 1;
            self.unplayed.insert((at, self.heard), record);
        }
    }

    pub fn get(&mut self, pid: u32) -> &mut Process {
        self.known.entry(pid).or_insert_with(|| Process { elder: Some(pid), ..Process::default() })
    }

    pub fn play_until(&mut self, time: u64) {
        while let Some(next) = self.unplayed.first_entry().filter(|next| next.key().0 <= time) {
            let ((at, _), record) = next.remove_entry();
            self.play(at, record);
        }
    }

    fn play(&mut self, at: u64, record: Record) {
        let troubles = &mut self.troubles;
        match record {
            Record::Forked { process, parent } => {
                let Process { space, elder, was_read, .. } = self.get(parent);
                let (space, elder) = (space.clone(), elder.filter(|_| !*was_read));
                self.known.insert(process, Process { space, elder, ..Process::default() });
            }
            Record::Executed { process } => _ = self.known.insert(process, Process::default()),
            Record::Mapped { process, mapped } => self.get(process).space.map(mapped, at),
            Record::Exited { process } => self.get(process).exited = Some(at),
            Record::Lost(count) => {
                troubles.lost_records += count;
                // Any of them may have changed unseen.
                self.known.clear();
            }
            Record::Throttled { event, is_stopped: true } => {
                troubles.throttlings += 1;
                troubles.throttled_since.insert(event, at);
            }
            Record::Throttled { event, is_stopped: false } => {
                let since = troubles.throttled_since.remove(&event);
                troubles.throttled_ns += since.map_or(0, |since| at - since);
            }
        }
    }

    /// Learns what is missing of a process, once. `records` gives those that have not been heard.
    pub fn meet(
        &mut self,
        [pid, thread, parent]: [u32; 3],
        mut records: impl FnMut() -> Vec<(u64, Record)>,
    ) {
        let process = self.get(pid);
        if process.hold.is_some() {
            return;
        }
        process.hold = Some(Hold::of(pid, thread, parent));
        let Some(elder) = process.elder else { return };
        // A process whose first thread has ended shows its memory only under the others.
        for (shown_as, owner) in [(pid, pid), (thread, pid), (elder, elder)] {
            let maps = proc_directory(shown_as).and_then(|at| fs::read(format!("{at}/maps")).ok());
            self.hear(records());
            let is_kin = self.get(owner).elder == Some(elder);
            if let Some(space) =
                maps.filter(|_| is_kin).and_then(|maps| self.as_it_was(owner, &maps))
            {
                let process = self.get(pid);
                process.space.fill_from(space);
                process.was_read = true;
                return;
            }
        }
    }

    /// What `maps` says of a process, less what the records say has come since the sample.
    fn as_it_was(&self, pid: u32, maps: &[u8]) -> Option<Space> {
        let (mut space, now) = (Space::default(), monotonic_ns());
        maps.first()?;
        maps.split(|&byte| byte == b'\n')
            .filter_map(parse_line)
            .for_each(|one| space.map(one, now));
        for record in self.unplayed.values() {
            match *record {
                Record::Forked { process, .. } | Record::Executed { process } if process == pid => {
                    return None;
                }
                Record::Mapped { process, ref mapped }
                    if process == pid && mapped.name != b"[stack]" =>
                {
                    space.unmap(mapped.start, mapped.end);
                }
                _ => {}
            }
        }
        Some(space)
    }

    /// Forgets the processes that are gone, and whose last thread ended before `time`.
    pub fn forget_before(&mut self, time: u64) {
        let is_gone = |pid| Pid::from_raw(pid).map(test_kill_process) == Some(Err(Errno::SRCH));
        self.known.retain(|&pid, process| {
            !(process.exited.is_some_and(|exited| exited < time) && is_gone(pid as i32))
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kernel::sampler::Mapped;

    fn mapped(process: u32, inode: u64) -> Record {
        Record::Mapped {
            process,
            mapped: Mapped { start: 16, end: 32, inode, ..Mapped::default() },
        }
    }

    #[test]
    fn memory_follows_forks_execs_and_losses_in_the_order_of_time() {
        let mut processes = Processes::default();
        processes.hear(vec![(40, Record::Executed { process: 2 }), (50, mapped(2, 9))]);
        processes.hear(vec![(10, mapped(1, 7)), (20, Record::Forked { process: 2, parent: 1 })]);
        processes.hear(vec![(30, mapped(1, 8)), (60, Record::Lost(3))]);
        let inodes = [35, 45, 55, 65].map(|time| {
            processes.play_until(time);
            processes.get(2).space.at(20).map(|mapping| mapping.mapped.inode)
        });
        assert_eq!(inodes, [Some(7), None, Some(9), None]);
        assert_eq!(processes.troubles.lost_records, 3);
    }

    #[test]
    fn what_proc_shows_is_not_believed_where_it_is_younger_than_the_sample() {
        let mut processes = Processes::default();
        let maps = b"10-20 r-xp 0 00:01 5 /new\n20-30 r-xp 0 00:01 6 /old\n";
        processes.hear(vec![(10, mapped(1, 5))]);
        let space = processes.as_it_was(1, maps).unwrap();
        assert_eq!([0x18, 0x28].map(|address| space.at(address).is_some()), [false, true]);
        processes.hear(vec![(20, Record::Executed { process: 1 })]);
        assert!(processes.as_it_was(1, maps).is_none());
    }

    #[test]
    fn throttling_is_counted_and_timed() {
        let mut processes = Processes::default();
        let throttled = |at, event, is_stopped| (at, Record::Throttled { event, is_stopped });
        processes.hear(vec![
            throttled(10, 1, true),
            throttled(12, 2, true),
            throttled(17, 1, false),
        ]);
        processes.play_until(20);
        assert_eq!((processes.troubles.throttlings, processes.troubles.throttled_ns), (2, 7));
    }
}
