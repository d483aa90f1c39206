//! Each task's sums, as a tree by parent. Memory follows the tasks, not the events.

use std::io::Read;

use anyhow::Result;
use rustc_hash::FxHashMap;

use super::{
    intentions::{self, Step},
    recording::{Identity, Reader},
};

/// In nanoseconds.
#[derive(Clone, Debug, Default)]
pub struct Total {
    pub identity: Identity,
    pub burn: u64,
    pub sleep: u64,
    pub runqueue: u64,
    /// Where events were lost.
    pub unknown: u64,
    pub start: u64,
    pub exit_code: Option<u8>,
    /// Its depth in the tree.
    pub level: usize,
}

/// Each process, then its threads, then its children.
pub fn of(reader: &mut Reader<impl Read>) -> Result<Vec<Total>> {
    let (mut all, mut parents) = (Vec::<Total>::new(), Vec::new());
    // For each process's number, the first task of the last process to have it.
    let mut leaders = FxHashMap::default();
    intentions::read(reader, |_, task, step| {
        if let Step::Appear(identity) = step {
            let is_first = identity.tid == identity.pid;
            let is_over = |&leader: &usize| is_first && all[leader].identity.tid == identity.tid;
            let own = leaders.get(&identity.pid).copied().filter(|leader| !is_over(leader));
            parents.push(own);
            leaders.insert(identity.pid, own.unwrap_or(all.len()));
            return all.push(Total { identity: *identity, ..Total::default() });
        }
        let total = &mut all[task as usize];
        let add = |sum: &mut u64, time: u64| *sum = sum.saturating_add(time);
        match step {
            // The parent stays, since an orphan's new one has not started it.
            Step::Become(identity) => {
                (total.identity.name, total.identity.cgroup) = (identity.name, identity.cgroup)
            }
            Step::Start(time) => total.start = time,
            Step::Burn(time) => add(&mut total.burn, time),
            Step::Runqueue(time) => add(&mut total.runqueue, time),
            Step::Sleep(time) | Step::Wait(_, time) | Step::Rest(time) => {
                add(&mut total.sleep, time)
            }
            Step::Unknown(time) => add(&mut total.unknown, time),
            Step::Exit(code) => total.exit_code = Some(code),
            Step::Appear(_) | Step::Offer(_) | Step::Fork(_) => {}
        }
    })?;
    Ok(as_a_tree(all, &parents))
}

/// `siblings` has for each task an earlier one of its process, unless it is the first.
fn as_a_tree(mut all: Vec<Total>, siblings: &[Option<usize>]) -> Vec<Total> {
    let mut processes: FxHashMap<usize, Vec<usize>> = FxHashMap::default();
    siblings
        .iter()
        .enumerate()
        .for_each(|(task, first)| processes.entry(first.unwrap_or(task)).or_default().push(task));
    let mut firsts: Vec<_> = processes.keys().copied().collect();
    firsts.sort_unstable();
    let mut by_pid: FxHashMap<u32, Vec<usize>> = FxHashMap::default();
    firsts.iter().for_each(|&first| by_pid.entry(all[first].identity.pid).or_default().push(first));

    let mut children: FxHashMap<Option<usize>, Vec<usize>> = FxHashMap::default();
    for &first in &firsts {
        // The last of that number before it, or else one that did something only later.
        let namesakes = by_pid.get(&all[first].identity.ppid).map_or(&[][..], Vec::as_slice);
        let parent =
            namesakes.get(namesakes.partition_point(|&other| other < first).saturating_sub(1));
        children.entry(parent.copied()).or_default().push(first);
    }
    let roots = children.remove(&None).unwrap_or_default();
    // The others come last in case their parents form a ring, which no kernel would record.
    let mut to_visit: Vec<_> =
        roots.into_iter().chain(firsts).rev().map(|first| (first, 0)).collect();
    let mut tree = Vec::new();
    while let Some((first, level)) = to_visit.pop() {
        let Some(mut tasks) = processes.remove(&first) else { continue };
        tasks.sort_by_key(|&task| {
            (all[task].identity.tid != all[task].identity.pid, all[task].identity.tid)
        });
        for (place, task) in tasks.into_iter().enumerate() {
            tree.push(Total { level: level + place.min(1), ..std::mem::take(&mut all[task]) });
        }
        to_visit.extend(
            children
                .remove(&Some(first))
                .into_iter()
                .flatten()
                .rev()
                .map(|child| (child, level + 1)),
        );
    }
    tree
}
