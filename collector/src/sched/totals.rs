//! Each task's total times, in the order of the process tree. Memory use grows with the number of
//! tasks, not with the number of events.

use std::{collections::BTreeMap, io::Read};

use anyhow::Result;
use rustc_hash::FxHashMap;

use super::{
    recording::{Identity, Reader},
    steps::{self, Step},
};

/// Times are in nanoseconds.
#[derive(Clone, Debug, Default)]
pub struct TaskTotals {
    pub identity: Identity,
    pub burn: u64,
    pub sleep: u64,
    pub runqueue: u64,
    /// The time for which its events were lost.
    pub lost: u64,
    pub start: u64,
    pub exit_code: Option<u8>,
    /// Its depth in the process tree.
    pub depth: usize,
}

/// The kernel reuses pids, so a process is identified by the index of its first recorded task.
type ProcessKey = usize;

/// Each process is followed by its threads, and then by its children.
pub fn read(reader: &mut Reader<impl Read>) -> Result<Vec<TaskTotals>> {
    let mut tasks = Vec::<TaskTotals>::new();
    let mut tasks_by_process = BTreeMap::<ProcessKey, Vec<usize>>::new();
    let mut latest_by_pid = FxHashMap::<u32, ProcessKey>::default();
    steps::read(reader, |_, task, step| match step {
        Step::Added(identity) => {
            let index = tasks.len();
            let process = latest_by_pid.entry(identity.pid).or_insert(index);
            // A second main thread with the same id means that the pid has been reused.
            if identity.is_main_thread()
                && tasks.get(*process).is_some_and(|first| first.identity.tid == identity.tid)
            {
                *process = index;
            }
            tasks_by_process.entry(*process).or_default().push(index);
            tasks.push(TaskTotals { identity: *identity, ..TaskTotals::default() });
        }
        step => tasks[task as usize].add(step),
    })?;
    Ok(in_tree_order(tasks, tasks_by_process))
}

impl TaskTotals {
    fn add(&mut self, step: Step) {
        match step {
            // The parent is kept: the process that adopts an orphan did not start it.
            Step::Changed(identity) => {
                self.identity.name = identity.name;
                self.identity.cgroup = identity.cgroup;
            }
            Step::Start(time) => self.start = time,
            Step::Burn(time) => self.burn = self.burn.saturating_add(time),
            Step::Runqueue(time) => self.runqueue = self.runqueue.saturating_add(time),
            Step::Sleep(time) | Step::Wait(_, time) | Step::SleepUntilEnd(time) => {
                self.sleep = self.sleep.saturating_add(time);
            }
            Step::Lost(time) => self.lost = self.lost.saturating_add(time),
            Step::Exit(code) => self.exit_code = Some(code),
            Step::Added(_) | Step::Wake(_) | Step::Fork(_) => {}
        }
    }
}

fn in_tree_order(
    mut tasks: Vec<TaskTotals>,
    mut tasks_by_process: BTreeMap<ProcessKey, Vec<usize>>,
) -> Vec<TaskTotals> {
    let processes: Vec<ProcessKey> = tasks_by_process.keys().copied().collect();
    let mut by_pid = FxHashMap::<u32, Vec<ProcessKey>>::default();
    for &process in &processes {
        by_pid.entry(tasks[process].identity.pid).or_default().push(process);
    }

    let mut roots = Vec::new();
    let mut children = FxHashMap::<ProcessKey, Vec<ProcessKey>>::default();
    for &process in &processes {
        let Some(candidates) = by_pid.get(&tasks[process].identity.ppid) else {
            roots.push(process);
            continue;
        };
        // The parent is the last process with that pid to appear before the child. If there is
        // none, it is the first, which was idle until after the child appeared.
        let earlier = candidates.partition_point(|&other| other < process);
        children.entry(candidates[earlier.saturating_sub(1)]).or_default().push(process);
    }

    // All processes follow the roots, in case a damaged file has parents that form a cycle.
    let starts = roots.into_iter().chain(processes);
    let mut to_visit: Vec<_> = starts.rev().map(|process| (process, 0)).collect();
    let mut tree = Vec::new();
    while let Some((process, depth)) = to_visit.pop() {
        let Some(mut threads) = tasks_by_process.remove(&process) else { continue };
        threads.sort_by_key(|&task| {
            let identity = &tasks[task].identity;
            (!identity.is_main_thread(), identity.tid)
        });
        for (position, task) in threads.into_iter().enumerate() {
            let depth = if position == 0 { depth } else { depth + 1 };
            tree.push(TaskTotals { depth, ..std::mem::take(&mut tasks[task]) });
        }
        for child in children.remove(&process).unwrap_or_default().into_iter().rev() {
            to_visit.push((child, depth + 1));
        }
    }
    tree
}
