//! The sums of a profile, stored so that memory use grows with the amount of code that runs, not
//! with the length of the profile.

use std::{
    collections::{HashMap, HashSet},
    rc::Rc,
};

use collector_common::profile::wait_state;
use rustc_hash::FxHashMap;

use super::model::{StackEnd, Thread, ThreadIds, WaitState};
use crate::kernel::sampler::Waits;

/// Once this many sampled threads have ended, their ids are dropped.
pub const MAX_ENDED_THREADS: usize = 1000;

/// Everything about a sample but its frames.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Key {
    pub event: u32,
    pub cgroup: Rc<str>,
    pub process: String,
    pub thread: Option<Thread>,
    pub data: Option<String>,
    pub state: Option<WaitState>,
    pub end: StackEnd,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Total {
    pub samples: u64,
    /// The sum of their periods.
    pub weight: u64,
}

impl Total {
    fn add(&mut self, other: Self) {
        self.samples += other.samples;
        self.weight = self.weight.saturating_add(other.weight);
    }
}

/// Gives each stack a number. Stacks share their common callers.
#[derive(Default)]
struct CallTree {
    /// For each stack, the stack without its innermost frame, and that frame. 0 is the empty stack,
    /// and has no entry.
    calls: Vec<(u32, u32)>,
    numbers: FxHashMap<(u32, u32), u32>,
}

impl CallTree {
    fn number(&mut self, frames: &[u32]) -> u32 {
        frames.iter().rev().fold(0, |callers, &frame| {
            *self.numbers.entry((callers, frame)).or_insert_with(|| {
                self.calls.push((callers, frame));
                self.calls.len() as u32
            })
        })
    }

    fn frames(&self, mut stack: u32) -> Vec<u32> {
        let mut frames = Vec::new();
        while let Some(&(callers, frame)) = self.calls.get((stack as usize).wrapping_sub(1)) {
            frames.push(frame);
            stack = callers;
        }
        frames
    }
}

/// A stack with which a thread has left the CPU.
struct Departure {
    key: Key,
    stack: u32,
    /// How many more times it has left than come back. CPUs are drained one after the other, so
    /// this can be below 0 until the next drain.
    open_waits: i64,
}

#[derive(Default)]
pub struct Totals {
    tree: CallTree,
    sums: HashMap<Key, FxHashMap<u32, Total>>,
    /// By the kernel's hash of the stack.
    departures: FxHashMap<u64, Departure>,
    /// Waits whose departure may come with the next drain.
    early_waits: Vec<Waits>,
    keys_at_last_check: usize,
    /// The threads whose ids have been dropped.
    pub merged_threads: usize,
}

impl Totals {
    /// `frames` are innermost first.
    pub fn add(&mut self, key: Key, frames: &[u32], total: Total) {
        let stack = self.tree.number(frames);
        self.sums.entry(key).or_default().entry(stack).or_default().add(total);
    }

    /// Notes that a thread has left the CPU this many times, with the stack that has this hash.
    pub fn begin_waits(&mut self, hash: u64, key: Key, frames: &[u32], count: u64) {
        let stack = self.tree.number(frames);
        let departure =
            self.departures.entry(hash).or_insert(Departure { key, stack, open_waits: 0 });
        departure.open_waits += count as i64;
    }

    /// Takes all the waits of one drain. Those of a cgroup that is not selected have no departure.
    pub fn end_waits(&mut self, new: Vec<Waits>) {
        for waits in std::mem::take(&mut self.early_waits) {
            self.add_waits(waits);
        }
        self.early_waits = new.into_iter().filter(|&waits| !self.add_waits(waits)).collect();
        self.departures.retain(|_, departure| departure.open_waits != 0);
    }

    /// Returns whether their departure is known.
    fn add_waits(&mut self, waits: Waits) -> bool {
        let Some(departure) = self.departures.get_mut(&waits.stack) else { return false };
        let state = match waits.state {
            wait_state::SLEEPING => WaitState::Sleeping,
            wait_state::UNINTERRUPTIBLE => WaitState::Uninterruptible,
            _ => {
                departure.open_waits -= waits.count as i64;
                WaitState::Runnable
            }
        };
        if waits.nanoseconds > 0 {
            let stacks = self.sums.entry(Key { state: Some(state), ..departure.key.clone() });
            let total = Total { samples: waits.count, weight: waits.nanoseconds };
            stacks.or_default().entry(departure.stack).or_default().add(total);
        }
        true
    }

    /// If too many threads have ended, drops their ids, so that their sums merge.
    pub fn merge_ended_threads(&mut self, has_ended: impl Fn(u32) -> bool) {
        if self.sums.len() < self.keys_at_last_check + MAX_ENDED_THREADS / 4 {
            return;
        }
        let ids = |key: &Key| -> Option<ThreadIds> { key.thread.as_ref()?.ids };
        let mut ended: HashSet<_> = self.sums.keys().filter_map(ids).collect();
        ended.retain(|ids| has_ended(ids.thread));
        if ended.len() >= MAX_ENDED_THREADS {
            self.merged_threads += ended.len();
            let is_ended = |key: &Key, _: &mut _| ids(key).is_some_and(|ids| ended.contains(&ids));
            for (mut key, stacks) in self.sums.extract_if(is_ended).collect::<Vec<_>>() {
                key.thread = key.thread.map(|thread| Thread { ids: None, ..thread });
                let merged = self.sums.entry(key).or_default();
                for (stack, total) in stacks {
                    merged.entry(stack).or_default().add(total);
                }
            }
        }
        self.keys_at_last_check = self.sums.len();
    }

    /// Each sum, with its frames.
    pub fn iter(&self) -> impl Iterator<Item = (&Key, Vec<u32>, Total)> {
        self.sums.iter().flat_map(move |(key, stacks)| {
            stacks.iter().map(move |(&stack, &total)| (key, self.tree.frames(stack), total))
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn key(thread: u32) -> Key {
        let ids = Some(ThreadIds { process: thread, thread, parent: 1 });
        Key {
            event: 0,
            cgroup: "/".into(),
            process: "job".into(),
            thread: Some(Thread { ids, name: "job".into() }),
            data: None,
            state: None,
            end: StackEnd::Complete,
        }
    }

    #[test]
    fn ended_threads_are_merged_and_lose_no_weight() {
        let mut totals = Totals::default();
        for thread in 1..=10_000 {
            totals.add(key(thread), &[3, 4], Total { samples: 1, weight: 7 });
            totals.merge_ended_threads(|other| other != 5 && other < thread);
            assert!(totals.sums.len() < 1300, "{thread}");
        }
        assert_eq!(totals.iter().map(|(_, _, total)| total.weight).sum::<u64>(), 70_000);
        assert!(totals.sums.contains_key(&key(5)) && !totals.sums.contains_key(&key(6)));
        assert_eq!(totals.merged_threads + totals.sums.len() - 1, 10_000);
    }

    #[test]
    fn a_wait_finds_its_stack_one_drain_later_and_then_the_stack_is_forgotten() {
        let waits = |stack, state, nanoseconds| Waits { stack, state, count: 1, nanoseconds };
        let mut totals = Totals::default();
        totals.end_waits(vec![
            waits(2, wait_state::SLEEPING, 900),
            waits(2, wait_state::RUNNABLE, 50),
            waits(4, wait_state::RUNNABLE, 1),
        ]);
        totals.begin_waits(2, key(9), &[1], 1);
        totals.end_waits(Vec::new());
        let mut found: Vec<_> =
            totals.iter().map(|(key, _, total)| (key.state, total.weight)).collect();
        found.sort_by_key(|&(_, weight)| weight);
        assert_eq!(found, [(Some(WaitState::Runnable), 50), (Some(WaitState::Sleeping), 900)]);
        assert!(totals.departures.is_empty() && totals.early_waits.is_empty());
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn every_stack_reads_back(stacks in prop::collection::vec(prop::collection::vec(0..3u32, 0..5), 0..20)) {
            let mut tree = CallTree::default();
            let numbers: Vec<_> = stacks.iter().map(|frames| tree.number(frames)).collect();
            prop_assert_eq!(Vec::from_iter(numbers.into_iter().map(|stack| tree.frames(stack))), stacks);
        }
    }
}
