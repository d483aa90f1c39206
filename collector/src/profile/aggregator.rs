//! Resolves drained samples to frames and sums them, so that memory use grows with the amount of
//! code that runs, not with the length of the profile.

use std::{
    collections::{BTreeMap, HashMap},
    rc::Rc,
};

use collector_common::profile::{self as layout, FRAMES};

use super::{
    files::{TaskIds, path_of},
    model::Thread,
    modules::{KERNEL, Modules, REMAPPED, UNKNOWN},
    processes::{Process, Processes},
};
use crate::{
    error::Result,
    kernel::sampler::{Record, Sum},
    text::{escape, escape_os, until_nul},
};

/// How a user stack ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum StackEnd {
    /// It looks complete, or there is no user stack.
    Complete,
    /// It ends after one frame, or at an address that is not code.
    Broken,
    /// It was cut off at the kernel's limit.
    TooDeep,
    /// It has no frames, because the process's mappings are not known.
    Unmapped,
}

/// A sample's addresses, resolved with the mappings that its process had at one time.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ResolvedStack {
    /// Innermost first.
    pub frames: Vec<u32>,
    pub data: Option<String>,
    pub end: StackEnd,
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Key {
    pub event: u32,
    pub cgroup: Rc<str>,
    pub process: String,
    pub thread: Option<Thread>,
    pub stack: ResolvedStack,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Total {
    pub samples: u64,
    /// The sum of their periods.
    pub weight: u64,
}

/// A sum is resolved twice, at the times of its first and its last sample, in case its process
/// changed its mappings in between.
struct PendingSum {
    sum: Sum,
    cgroup: Rc<str>,
    at_first: Option<ResolvedStack>,
}

pub struct Aggregator {
    pub processes: Processes,
    pub modules: Modules,
    pub totals: HashMap<Key, Total>,
    /// Ordered by the time at which each is to be resolved next, and then by order of arrival.
    pending: BTreeMap<(u64, u64), PendingSum>,
    sequence: u64,
    by_thread: bool,
}

impl Aggregator {
    pub fn new(by_thread: bool) -> Result<Self> {
        Ok(Self {
            processes: Processes::default(),
            modules: Modules::new()?,
            totals: HashMap::new(),
            pending: BTreeMap::new(),
            sequence: 0,
            by_thread,
        })
    }

    pub fn add(&mut self, sum: Sum, cgroup: Rc<str>) {
        self.sequence += 1;
        self.pending
            .insert((sum.counts.first, self.sequence), PendingSum { sum, cgroup, at_first: None });
    }

    /// Every sample from before `time` must have been added. `records` returns the kernel's new
    /// records of forks, execs and mappings.
    pub fn resolve_until(&mut self, time: u64, mut records: impl FnMut() -> Vec<(u64, Record)>) {
        self.processes.enqueue(records());
        while let Some(next) = self.pending.first_entry().filter(|next| next.key().0 <= time) {
            let ((at, sequence), mut pending) = next.remove_entry();
            self.processes.apply_until(at);
            let counts = pending.sum.counts;
            let layout::Stack { process, thread, parent, .. } = pending.sum.stack.task;
            if !pending.sum.stack.user.is_empty() || counts.page != 0 {
                self.processes.inspect(TaskIds { process, thread, parent }, &mut records);
            }
            let stack = resolve(&pending.sum, self.processes.get(process), &mut self.modules);
            match pending.at_first.take() {
                None if counts.last != at => {
                    pending.at_first = Some(stack);
                    self.pending.insert((counts.last, sequence), pending);
                }
                None => self.count(pending, stack),
                Some(at_first) => {
                    let merged = self.merge(at_first, stack);
                    self.count(pending, merged);
                }
            }
        }
        self.processes.apply_until(time);
    }

    /// Where the first and the last sample of a sum differ, the samples between them are unknown.
    fn merge(&mut self, mut first: ResolvedStack, last: ResolvedStack) -> ResolvedStack {
        for (first, last) in first.frames.iter_mut().zip(last.frames) {
            if *first != last {
                *first = self.modules.frame(REMAPPED, 0);
            }
        }
        if first.data != last.data {
            first.data = Some("[remapped]".into());
        }
        first
    }

    fn count(&mut self, PendingSum { sum, cgroup, .. }: PendingSum, stack: ResolvedStack) {
        let layout::Stack { process, thread, parent, event, .. } = sum.stack.task;
        let thread = (self.by_thread).then(|| Thread {
            process,
            thread,
            parent,
            name: task_name(sum.stack.task.thread_name),
        });
        let key =
            Key { event, cgroup, process: task_name(sum.stack.task.process_name), thread, stack };
        let Total { samples, weight } = self.totals.entry(key).or_default();
        *samples += sum.counts.samples;
        *weight = weight.saturating_add(sum.counts.weight);
    }
}

fn task_name(bytes: [u8; 16]) -> String {
    match until_nul(&bytes) {
        [] => "(unnamed)".into(),
        name => escape(name),
    }
}

/// A return address is that of the instruction after the call, which may be another function's.
fn call_sites(addresses: &[u64]) -> impl Iterator<Item = u64> {
    addresses.iter().enumerate().map(|(depth, address)| address - u64::from(depth > 0))
}

fn resolve(sum: &Sum, process: &mut Process, modules: &mut Modules) -> ResolvedStack {
    let stack = &sum.stack;
    let Process { address_space, handles, jit_module, .. } = process;
    let mut frames: Vec<_> =
        call_sites(&stack.kernel).map(|at| modules.frame(KERNEL, at)).collect();
    // After an address that is not code, the unwinder was no longer following frame pointers.
    frames.extend(call_sites(&stack.user).map_while(|address| {
        let mapping = address_space.at(address).filter(|mapping| mapping.mapped.is_code)?;
        Some(modules.frame_in(mapping, address, handles.as_ref()?, jit_module))
    }));
    let end = match frames.len() - stack.kernel.len() {
        _ if stack.user.is_empty() => StackEnd::Complete,
        0 => StackEnd::Unmapped,
        // The C library that calls `main` may have no frame pointers, and then the rest is noise.
        1 => StackEnd::Broken,
        2 if stack.user.len() > 2 => StackEnd::Broken,
        found if found as u64 == FRAMES => StackEnd::TooDeep,
        _ => StackEnd::Complete,
    };
    if end == StackEnd::Unmapped || frames.is_empty() {
        frames.push(modules.frame(UNKNOWN, 0));
    }
    let data = match sum.counts.page {
        0 => None,
        layout::Sum::HEAP => Some("[heap]".into()),
        page if (page as i64) < 0 => Some("[kernel]".into()),
        page => {
            Some(match address_space.for_data_at(page).map(|mapping| &mapping.mapped.name[..]) {
                None => "[unknown]".into(),
                // The real heap is recognised by its bounds. The kernel also gives its name to
                // anonymous mappings next to it.
                Some(b"" | b"[heap]") => "[anon]".into(),
                Some(name) => escape_os(path_of(name)),
            })
        }
    };
    ResolvedStack { frames, data, end }
}
