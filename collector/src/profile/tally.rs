//! Summing drained samples by what they mean, so that memory follows the code and not the time.

use std::{
    collections::{BTreeMap, HashMap},
    rc::Rc,
};

use collector_common::profile::{self as layout, FRAMES};

use super::{
    files::path_of,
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
pub enum Ending {
    /// As far as can be told; or there is none.
    Whole,
    /// After one frame, or at an address that is no code.
    Broken,
    /// At the kernel's limit.
    TooDeep,
    /// At once, because the process's memory is not known.
    Unmapped,
}

/// What a sample's addresses meant at one time.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Meaning {
    /// Innermost first.
    pub frames: Vec<u32>,
    pub data: Option<String>,
    pub ending: Ending,
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Key {
    pub event: u32,
    pub cgroup: Rc<str>,
    pub process: String,
    pub thread: Option<Thread>,
    pub meaning: Meaning,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Total {
    pub samples: u64,
    /// The sum of their periods.
    pub weight: u64,
}

/// A sum, and what it meant at its first sample if that has been looked at.
struct Waiting {
    sum: Sum,
    cgroup: Rc<str>,
    at_first: Option<Meaning>,
}

pub struct Tally {
    pub processes: Processes,
    pub modules: Modules,
    pub totals: HashMap<Key, Total>,
    /// By the time at which each is to be looked at, and its arrival.
    waiting: BTreeMap<(u64, u64), Waiting>,
    arrivals: u64,
    by_thread: bool,
}

impl Tally {
    pub fn new(by_thread: bool) -> Result<Self> {
        Ok(Self {
            processes: Processes::default(),
            modules: Modules::new()?,
            totals: HashMap::new(),
            waiting: BTreeMap::new(),
            arrivals: 0,
            by_thread,
        })
    }

    pub fn add(&mut self, sum: Sum, cgroup: Rc<str>) {
        self.arrivals += 1;
        self.waiting
            .insert((sum.counts.first, self.arrivals), Waiting { sum, cgroup, at_first: None });
    }

    /// Every sample from before `time` must have been added. `records` gives the kernel's news.
    pub fn work_until(&mut self, time: u64, mut records: impl FnMut() -> Vec<(u64, Record)>) {
        self.processes.hear(records());
        while let Some(next) = self.waiting.first_entry().filter(|next| next.key().0 <= time) {
            let ((at, arrival), mut waiting) = next.remove_entry();
            self.processes.play_until(at);
            let (stack, counts) = (&waiting.sum.stack, waiting.sum.counts);
            if !stack.user.is_empty() || counts.page != 0 {
                let task = stack.task;
                self.processes.meet([task.process, task.thread, task.parent], &mut records);
            }
            let process = self.processes.get(stack.task.process);
            let meaning = interpret(&waiting.sum, process, &mut self.modules);
            match waiting.at_first.take() {
                None if counts.last != at => {
                    let waiting = Waiting { at_first: Some(meaning), ..waiting };
                    self.waiting.insert((counts.last, arrival), waiting);
                }
                None => self.count(waiting, meaning),
                Some(at_first) => {
                    let agreed = self.agree(at_first, meaning);
                    self.count(waiting, agreed);
                }
            }
        }
        self.processes.play_until(time);
    }

    /// What the first and the last sample of a sum differ in cannot be told for those between.
    fn agree(&mut self, mut first: Meaning, last: Meaning) -> Meaning {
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

    fn count(&mut self, Waiting { sum, cgroup, .. }: Waiting, meaning: Meaning) {
        let layout::Stack { process, thread, parent, event, .. } = sum.stack.task;
        let thread = (self.by_thread).then(|| Thread {
            process,
            thread,
            parent,
            name: name(sum.stack.task.thread_name),
        });
        let key =
            Key { event, cgroup, process: name(sum.stack.task.process_name), thread, meaning };
        let Total { samples, weight } = self.totals.entry(key).or_default();
        *samples += sum.counts.samples;
        *weight = weight.saturating_add(sum.counts.weight);
    }
}

fn name(bytes: [u8; 16]) -> String {
    match until_nul(&bytes) {
        [] => "(unnamed)".into(),
        name => escape(name),
    }
}

/// A return address is that of the instruction after the call, which may be another function's.
fn calls(addresses: &[u64]) -> impl Iterator<Item = u64> {
    addresses.iter().enumerate().map(|(depth, address)| address - u64::from(depth > 0))
}

fn interpret(sum: &Sum, process: &mut Process, modules: &mut Modules) -> Meaning {
    let (stack, Process { space, hold, compiled, .. }) = (&sum.stack, process);
    let mut frames: Vec<_> = calls(&stack.kernel).map(|at| modules.frame(KERNEL, at)).collect();
    // What follows an address that is no code was not found through a frame pointer.
    frames.extend(calls(&stack.user).map_while(|address| {
        let mapping = space.at(address).filter(|mapping| mapping.mapped.is_code)?;
        Some(modules.frame_in(mapping, address, hold.as_ref()?, compiled))
    }));
    let ending = match frames.len() - stack.kernel.len() {
        _ if stack.user.is_empty() => Ending::Whole,
        0 => Ending::Unmapped,
        // The C library that calls `main` may have no frame pointers, and then the rest is noise.
        1 => Ending::Broken,
        2 if stack.user.len() > 2 => Ending::Broken,
        found if found as u64 == FRAMES => Ending::TooDeep,
        _ => Ending::Whole,
    };
    if ending == Ending::Unmapped || frames.is_empty() {
        frames.push(modules.frame(UNKNOWN, 0));
    }
    let data = match sum.counts.page {
        0 => None,
        layout::Sum::HEAP => Some("[heap]".into()),
        page if (page as i64) < 0 => Some("[kernel]".into()),
        page => Some(match space.around(page).map(|mapping| &mapping.mapped.name[..]) {
            None => "[unknown]".into(),
            // The heap itself is known by its bounds. The kernel lends its name to its neighbours.
            Some(b"" | b"[heap]") => "[anon]".into(),
            Some(name) => escape_os(path_of(name)),
        }),
    };
    Meaning { frames, data, ending }
}
