//! Resolves the addresses of drained samples to frames, while their processes' mappings are known.

use std::{collections::BTreeMap, rc::Rc};

use collector_common::profile as layout;

use super::{
    address_space::AddressSpace,
    files::{TaskIds, path_of},
    model::{KERNEL, REMAPPED, StackEnd, Thread, ThreadIds, UNKNOWN},
    modules::Modules,
    processes::{Process, Processes},
    totals::{Key, Total, Totals},
    unwind::{self, Code, Unwound, call_sites},
};
use crate::{
    error::Result,
    kernel::sampler::{Record, Stack, Sum},
    text::{escape, escape_os, until_nul},
};

/// How the callers in a user stack are found.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Unwind {
    Auto,
    Fp,
    Dwarf,
}

#[derive(Clone, Copy)]
pub struct Settings {
    pub unwind: Unwind,
    pub by_thread: bool,
    pub is_off_cpu: bool,
}

/// A sample's user addresses, resolved with the mappings that its process had at one time.
struct Located {
    /// The chain of frame pointers, up to the first address that is not code.
    chain: Vec<Code>,
    data: Option<String>,
}

/// A sum is resolved twice, at the times of its first and its last sample, in case its process
/// changed its mappings in between.
struct PendingSum {
    sum: Sum,
    cgroup: Rc<str>,
    at_first: Option<Located>,
}

pub struct Aggregator {
    pub processes: Processes,
    pub modules: Modules,
    pub totals: Totals,
    /// The processes, by their image, whose stacks the BPF program should start or stop copying.
    pub copying_changes: BTreeMap<u64, bool>,
    /// Ordered by the time at which each is to be resolved next, and then by order of arrival.
    pending: BTreeMap<(u64, u64), PendingSum>,
    sequence: u64,
    settings: Settings,
}

impl Aggregator {
    pub fn new(settings: Settings) -> Result<Self> {
        Ok(Self {
            processes: Processes::default(),
            modules: Modules::new(settings.unwind != Unwind::Fp)?,
            totals: Totals::default(),
            copying_changes: BTreeMap::new(),
            pending: BTreeMap::new(),
            sequence: 0,
            settings,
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
            let process = self.processes.get(process);
            let data = data_mapping(counts.page, &process.address_space);
            if let Some(user) = unwind_copy(&pending.sum.stack, process, &mut self.modules) {
                self.count(pending, user, data);
                continue;
            }
            let located =
                Located { chain: chain(&pending.sum.stack, process, &mut self.modules), data };
            let Located { chain, data } = match pending.at_first.take() {
                // The ends of waits may arrive at once, and need their stack.
                None if counts.last != at && !self.settings.is_off_cpu => {
                    pending.at_first = Some(located);
                    self.pending.insert((counts.last, sequence), pending);
                    continue;
                }
                None => located,
                Some(at_first) => self.merge(at_first, located),
            };
            let user = self.judge(&pending.sum, &chain);
            self.count(pending, user, data);
        }
        self.processes.apply_until(time);
    }

    /// Where the first and the last sample of a sum differ, the samples between them are unknown.
    fn merge(&mut self, mut first: Located, last: Located) -> Located {
        for (first, last) in first.chain.iter_mut().zip(last.chain) {
            if first.frame != last.frame {
                (first.frame, first.rule) = (self.modules.frame(REMAPPED, 0), None);
            }
        }
        if first.data != last.data {
            first.data = Some("[remapped]".into());
        }
        first
    }

    /// The user stack of samples that have no copy.
    fn judge(&mut self, Sum { stack, counts }: &Sum, chain: &[Code]) -> Unwound {
        if stack.user.is_empty() {
            return Unwound::of(&[], StackEnd::Complete);
        }
        if chain.is_empty() {
            return Unwound {
                frames: vec![self.modules.frame(UNKNOWN, 0)],
                end: StackEnd::Unmapped,
            };
        }
        if self.settings.unwind == Unwind::Fp {
            return unwind::unchecked(chain, stack.user.len());
        }
        let frame_pointers = &mut self.processes.get(stack.task.process).frame_pointers;
        let mut user = frame_pointers.checked(chain, stack.user.len());
        frame_pointers.count(&user, counts.samples);
        if user.end == StackEnd::NoFramePointer && stack.task.had_no_room != 0 {
            user.end = StackEnd::NoRoom;
        }
        user
    }

    fn count(
        &mut self,
        PendingSum { sum, cgroup, .. }: PendingSum,
        user: Unwound,
        data: Option<String>,
    ) {
        let Sum { stack, counts } = sum;
        let layout::Stack { process, thread, parent, event, image, precise_address, .. } =
            stack.task;
        let Unwound { frames: mut user, end } = user;
        let mut frames: Vec<_> =
            call_sites(&stack.kernel).map(|at| self.modules.frame(KERNEL, at)).collect();
        if (precise_address as i64) < 0 {
            replace_innermost(&mut frames, self.modules.frame(KERNEL, precise_address));
        } else if precise_address != 0
            && let Some(code) =
                code_at(precise_address, self.processes.get(process), &mut self.modules)
        {
            // The interrupt may have come only after a system call had begun.
            frames.clear();
            replace_innermost(&mut user, code.frame);
        }
        frames.extend(user);
        if frames.is_empty() {
            frames.push(self.modules.frame(UNKNOWN, 0));
        }

        if self.settings.unwind == Unwind::Auto && !stack.user.is_empty() {
            let is_wanted = self.processes.get(process).frame_pointers.needs_copies();
            if is_wanted != (stack.copy.is_some() || stack.task.had_no_room != 0) {
                self.copying_changes.insert(image, is_wanted);
            }
        }

        let thread = self.settings.by_thread.then(|| Thread {
            ids: Some(ThreadIds { process, thread, parent }),
            name: task_name(stack.task.thread_name),
        });
        let process = task_name(stack.task.process_name);
        let key = Key { event, cgroup, process, thread, data, state: None, end };
        if self.settings.is_off_cpu {
            self.totals.begin_waits(stack.task.hash, key, &frames, counts.samples);
        } else {
            self.totals.add(key, &frames, Total { samples: counts.samples, weight: counts.weight });
        }
    }
}

fn task_name(bytes: [u8; 16]) -> String {
    match until_nul(&bytes) {
        [] => "(unnamed)".into(),
        name => escape(name),
    }
}

/// A stack starts where the interrupt came, which is a little after a precise event.
fn replace_innermost(frames: &mut Vec<u32>, frame: u32) {
    frames.splice(..frames.len().min(1), [frame]);
}

fn code_at(address: u64, process: &mut Process, modules: &mut Modules) -> Option<Code> {
    let mapping = process.address_space.at(address).filter(|mapping| mapping.mapped.is_code)?;
    Some(modules.code_in(mapping, address, process.handles.as_ref()?, &mut process.jit_module))
}

/// After an address that is not code, the kernel was no longer following frame pointers.
fn chain(stack: &Stack, process: &mut Process, modules: &mut Modules) -> Vec<Code> {
    call_sites(&stack.user).map_while(|address| code_at(address, process, modules)).collect()
}

/// `None` if there is no copy, or it gives no frame.
fn unwind_copy(stack: &Stack, process: &mut Process, modules: &mut Modules) -> Option<Unwound> {
    let unwound =
        unwind::unwind(stack.copy.as_ref()?, |address| code_at(address, process, modules));
    let (codes, end) = unwound.filter(|(codes, _)| !codes.is_empty())?;
    process.frame_pointers.learn(&codes, end);
    let unwound = Unwound::of(&codes, end);
    if end == StackEnd::Complete || stack.user.len() <= codes.len() {
        return Some(unwound);
    }
    // Frame pointers can lead beyond the copy, and to another stack.
    let chain = chain(stack, process, modules);
    let followed = process.frame_pointers.checked(&chain, stack.user.len());
    let goes_further = followed.frames.starts_with(&unwound.frames[..codes.len()])
        && followed.end != StackEnd::NoFramePointer;
    Some(if goes_further { followed } else { unwound })
}

fn data_mapping(page: u64, address_space: &AddressSpace) -> Option<String> {
    Some(match page {
        0 => return None,
        layout::Sum::HEAP => "[heap]".into(),
        page if (page as i64) < 0 => "[kernel]".into(),
        page => match address_space.for_data_at(page).map(|mapping| &mapping.mapped.name[..]) {
            None => "[unknown]".into(),
            // The real heap is recognised by its bounds. The kernel also gives its name to
            // anonymous mappings next to it.
            Some(b"" | b"[heap]") => "[anon]".into(),
            Some(name) => escape_os(path_of(name)),
        },
    })
}

#[cfg(test)]
mod tests {
    use bytemuck::Zeroable as _;

    use super::*;
    use crate::kernel::sampler::Mapped;

    const IN_KERNEL: u64 = 0xffff_ffff_8100_0000;

    /// The addresses of a sample's frames, for a process with code at 0x1000.
    fn resolved(kernel: &[u64], user: &[u64], precise_address: u64) -> Vec<u64> {
        let settings = Settings { unwind: Unwind::Fp, by_thread: false, is_off_cpu: false };
        let mut aggregator = Aggregator::new(settings).unwrap();
        let process = layout::PIDS;
        let mapped = Mapped { start: 0x1000, end: 0x2000, is_code: true, ..Mapped::default() };
        let mut records =
            vec![(1, Record::Executed { process }), (2, Record::Mapped { process, mapped })];
        let task = layout::Stack { process, precise_address, ..layout::Stack::zeroed() };
        let stack = Rc::new(Stack { task, kernel: kernel.into(), user: user.into(), copy: None });
        let counts = layout::Sum { samples: 1, first: 3, last: 3, ..layout::Sum::zeroed() };
        aggregator.add(Sum { stack, counts }, "/".into());
        aggregator.resolve_until(4, || std::mem::take(&mut records));
        let (_, frames, _) = aggregator.totals.iter().next().unwrap();
        let locations = aggregator.modules.finish().locations;
        frames.iter().map(|&frame| locations[frame as usize].offset).collect()
    }

    #[test]
    fn a_precise_address_takes_the_place_of_the_interrupted_one() {
        let user = [0x1100, 0x1201, 0x1301];
        assert_eq!(resolved(&[], &user, 0), [0x1100, 0x1200, 0x1300]);
        assert_eq!(resolved(&[], &user, 0x10fc), [0x10fc, 0x1200, 0x1300]);
        assert_eq!(resolved(&[IN_KERNEL], &user, 0x10fc), [0x10fc, 0x1200, 0x1300]);
        for kernel in [&[][..], &[IN_KERNEL + 8]] {
            assert_eq!(resolved(kernel, &user, IN_KERNEL), [IN_KERNEL, 0x1100, 0x1200, 0x1300]);
        }
    }
}
