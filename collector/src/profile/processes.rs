//! Every process's memory mappings as they were at the time of a sample.
//!
//! The kernel's records are applied in time order, up to the sample that is being resolved. What a
//! process mapped before the profile began is read from `/proc` at its first sample.

use std::{collections::BTreeMap, fs};

use rustc_hash::FxHashMap;
use rustix::{
    io::Errno,
    process::{Pid, test_kill_process},
};

use super::{
    address_space::{AddressSpace, parse_line},
    files::{ProcessHandles, TaskIds, proc_directory},
    unwind::FramePointers,
};
use crate::{host::monotonic_ns, kernel::sampler::Record};

#[derive(Debug, Default)]
pub struct Process {
    pub address_space: AddressSpace,
    /// If `address_space` lacks mappings from before the profile began, the process that made
    /// them: this one, or an ancestor that it was forked from.
    preexisting_pid: Option<u32>,
    pub handles: Option<ProcessHandles>,
    /// The module for the code that it has compiled at run time.
    pub jit_module: Option<u32>,
    pub frame_pointers: FramePointers,
    /// When one of its threads last ended.
    exited: Option<u64>,

    has_read_maps: bool,
}

/// Lost records and throttling, as the kernel reported them.
#[derive(Debug, Default)]
pub struct RecordLosses {
    pub lost_records: u64,
    pub throttlings: u64,
    pub throttled_ns: u64,
    throttled_since: FxHashMap<u64, u64>,
}

#[derive(Default)]
pub struct Processes {
    known: FxHashMap<u32, Process>,
    /// Records that have not been applied yet, ordered by time and then by arrival.
    queue: BTreeMap<(u64, u64), Record>,
    sequence: u64,
    pub losses: RecordLosses,
}

impl Processes {
    pub fn enqueue(&mut self, records: Vec<(u64, Record)>) {
        for (at, record) in records {
            self.sequence += 1;
            self.queue.insert((at, self.sequence), record);
        }
    }

    pub fn get(&mut self, pid: u32) -> &mut Process {
        self.known
            .entry(pid)
            .or_insert_with(|| Process { preexisting_pid: Some(pid), ..Process::default() })
    }

    pub fn apply_until(&mut self, time: u64) {
        while let Some(next) = self.queue.first_entry().filter(|next| next.key().0 <= time) {
            let ((at, _), record) = next.remove_entry();
            self.apply(at, record);
        }
    }

    fn apply(&mut self, at: u64, record: Record) {
        let losses = &mut self.losses;
        match record {
            Record::Forked { process, parent } => {
                let Process { address_space, preexisting_pid, has_read_maps, .. } =
                    self.get(parent);
                let address_space = address_space.clone();
                let preexisting_pid = preexisting_pid.filter(|_| !*has_read_maps);
                self.known.insert(
                    process,
                    Process { address_space, preexisting_pid, ..Process::default() },
                );
            }
            Record::Executed { process } => _ = self.known.insert(process, Process::default()),
            Record::Mapped { process, mapped } => self.get(process).address_space.map(mapped, at),
            Record::Exited { process } => self.get(process).exited = Some(at),
            Record::Lost(count) => {
                losses.lost_records += count;
                // The lost records may have changed any process's mappings.
                self.known.clear();
            }
            Record::Throttled { event, is_stopped: true } => {
                losses.throttlings += 1;
                losses.throttled_since.insert(event, at);
            }
            Record::Throttled { event, is_stopped: false } => {
                let since = losses.throttled_since.remove(&event);
                losses.throttled_ns += since.map_or(0, |since| at - since);
            }
        }
    }

    /// At a process's first sample, opens its handles and reads its older mappings from `/proc`.
    /// `records` returns the kernel's records that have not been enqueued yet.
    pub fn inspect(&mut self, ids: TaskIds, mut records: impl FnMut() -> Vec<(u64, Record)>) {
        let pid = ids.process;
        let process = self.get(pid);
        if process.handles.is_some() {
            return;
        }
        process.handles = Some(ProcessHandles::of(ids));
        let Some(preexisting_pid) = process.preexisting_pid else { return };
        // If its main thread has exited, `/proc` shows its mappings only under the other threads.
        for (shown_as, owner) in [(pid, pid), (ids.thread, pid), (preexisting_pid, preexisting_pid)]
        {
            let maps = proc_directory(shown_as).and_then(|at| fs::read(format!("{at}/maps")).ok());
            self.enqueue(records());
            let has_same_origin = self.get(owner).preexisting_pid == Some(preexisting_pid);
            if let Some(address_space) = maps
                .filter(|_| has_same_origin)
                .and_then(|maps| self.mappings_at_sample(owner, &maps))
            {
                let process = self.get(pid);
                process.address_space.fill_gaps_from(address_space);
                process.has_read_maps = true;
                return;
            }
        }
    }

    /// The mappings in `maps`, without those that queued records show to be newer than the sample.
    fn mappings_at_sample(&self, pid: u32, maps: &[u8]) -> Option<AddressSpace> {
        if maps.is_empty() {
            return None;
        }
        let mut address_space = AddressSpace::default();
        let now = monotonic_ns();
        for mapped in maps.split(|&byte| byte == b'\n').filter_map(parse_line) {
            address_space.map(mapped, now);
        }
        for record in self.queue.values() {
            match *record {
                Record::Forked { process, .. } | Record::Executed { process } if process == pid => {
                    return None;
                }
                Record::Mapped { process, ref mapped }
                    if process == pid && mapped.name != b"[stack]" =>
                {
                    address_space.unmap(mapped.start, mapped.end);
                }
                _ => {}
            }
        }
        Some(address_space)
    }

    /// Forgets the processes that are gone, and whose last thread ended before `time`.
    pub fn forget_before(&mut self, time: u64) {
        self.known.retain(|&pid, process| {
            !(process.exited.is_some_and(|exited| exited < time) && is_gone(pid))
        });
    }
}

/// For a process or a thread.
pub fn is_gone(id: u32) -> bool {
    Pid::from_raw(id as i32).map(test_kill_process) == Some(Err(Errno::SRCH))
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
        processes.enqueue(vec![(40, Record::Executed { process: 2 }), (50, mapped(2, 9))]);
        processes.enqueue(vec![(10, mapped(1, 7)), (20, Record::Forked { process: 2, parent: 1 })]);
        processes.enqueue(vec![(30, mapped(1, 8)), (60, Record::Lost(3))]);
        let inodes = [35, 45, 55, 65].map(|time| {
            processes.apply_until(time);
            processes.get(2).address_space.at(20).map(|mapping| mapping.mapped.inode)
        });
        assert_eq!(inodes, [Some(7), None, Some(9), None]);
        assert_eq!(processes.losses.lost_records, 3);
    }

    #[test]
    fn mappings_in_proc_that_are_newer_than_the_sample_are_ignored() {
        let mut processes = Processes::default();
        let maps = b"10-20 r-xp 0 00:01 5 /new\n20-30 r-xp 0 00:01 6 /old\n";
        processes.enqueue(vec![(10, mapped(1, 5))]);
        let address_space = processes.mappings_at_sample(1, maps).unwrap();
        assert_eq!([0x18, 0x28].map(|address| address_space.at(address).is_some()), [false, true]);
        processes.enqueue(vec![(20, Record::Executed { process: 1 })]);
        assert!(processes.mappings_at_sample(1, maps).is_none());
    }

    #[test]
    fn throttling_is_counted_and_timed() {
        let mut processes = Processes::default();
        let throttled = |at, event, is_stopped| (at, Record::Throttled { event, is_stopped });
        processes.enqueue(vec![
            throttled(10, 1, true),
            throttled(12, 2, true),
            throttled(17, 1, false),
        ]);
        processes.apply_until(20);
        assert_eq!((processes.losses.throttlings, processes.losses.throttled_ns), (2, 7));
    }
}
