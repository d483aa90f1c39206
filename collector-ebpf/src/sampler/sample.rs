//! One sample: write its stack at the table's end, keep it if it is new, and add to its sum.

use core::ffi::c_void;

use aya_ebpf::{
    bindings::{BPF_F_MMAPABLE, BPF_F_USER_STACK, BPF_RB_FORCE_WAKEUP},
    helpers::{bpf_get_smp_processor_id, bpf_get_stack},
    macros::map,
    maps::{Array, RingBuf},
};
use collector_common::{
    Owner,
    profile::{Cpu, EVENTS, FRAMES, KNOWN, Stack, Sum, UNCHOSEN},
};
use collector_ebpf::{Probed, Read as _, monotonic_ns, setting};

use crate::{cgroup::Cgroup, copy, table::Table, task::Task};

pub type Context = *mut c_void;

#[map]
static CPUS: Array<Cpu> = Array::with_max_entries(1, BPF_F_MMAPABLE);

/// By `Owner::scatter`: a cgroup whose samples user space would throw away.
#[map]
static IGNORED: Array<Owner> = Array::with_max_entries(UNCHOSEN as u32, BPF_F_MMAPABLE);

/// Wakes user space to read the tables. What it carries means nothing.
#[map]
static DOORBELL: RingBuf = RingBuf::with_byte_size(1, 0);

/// The state of this CPU, while samples are wanted.
pub struct Writer {
    number: u32,
    cpu: *mut Cpu,
}

impl Writer {
    #[inline(always)]
    pub fn here() -> Option<Self> {
        // SAFETY: the helper has no arguments.
        let number = unsafe { bpf_get_smp_processor_id() };
        let cpu = CPUS.get_ptr_mut(number)?;
        // SAFETY: this CPU's own map value, here and below. What user space uses too is volatile.
        let sampling = unsafe { (&raw const (*cpu).state.sampling).read_volatile() };
        (sampling != 0).then_some(Self { number, cpu })
    }

    /// Lets `add` write to the CPU's table. It returns 0 if it found no room, and so does this.
    #[inline(always)]
    pub fn write(&self, event: usize, add: impl FnOnce(Table) -> u64) -> u64 {
        let mut result = 0;
        // SAFETY: see `here`.
        unsafe {
            let state = &raw mut (*self.cpu).state;
            let busy = &raw mut (*state).busy;
            if busy.read_volatile() == 0 {
                busy.write_volatile(1);
                let half = (&raw const (*state).half).read_volatile();
                if let Some(table) = Table::of(self.number, half) {
                    let before = table.used();
                    result = add(table);
                    // A table must be emptied before it is full.
                    let mark = setting!(capacity) / 4;
                    if before <= mark && table.used() > mark {
                        ask_for_a_drain();
                    }
                }
                busy.write_volatile(0);
            }
            (*state).lost[event] += u64::from(result == 0);
        }
        result
    }

    #[inline(always)]
    pub fn count_unfollowed_wait(&self) {
        // SAFETY: see `here`.
        unsafe { (*self.cpu).state.unfollowed_waits += 1 };
    }
}

#[inline(always)]
fn ask_for_a_drain() {
    // If the queue is full, user space has been woken already.
    let _ = DOORBELL.output::<u64>(&0, BPF_RB_FORCE_WAKEUP.into());
}

/// The current task's cgroup, or 0 if nobody wants its samples.
#[inline(never)]
fn chosen_cgroup() -> u64 {
    let task = Task::current();
    if setting!(follows) != 0 && !task.leader().is_followed() {
        return 0;
    }
    let cgroup = match Probed::field::<u32>(task.0, setting!(offsets.task_tgid)) {
        0 => Owner::IDLE,
        _ => match Cgroup::of::<Probed>(task.0).id::<Probed>() {
            0 => Owner::UNATTRIBUTED,
            id => Owner(id),
        },
    };
    if IGNORED.get((cgroup.scatter() % UNCHOSEN) as u32) == Some(&cgroup) { 0 } else { cgroup.0 }
}

pub struct Sample {
    pub context: Context,
    pub event: u64,
    pub period: u64,
    pub address: u64,
    pub precise_address: u64,
}

impl Sample {
    /// Takes one in `every` of the calls for this event. Returns the hash of the stack, or 0 if no
    /// sample was taken.
    #[inline(never)]
    pub fn take(&self, every: u64) -> u64 {
        let Some(writer) = Writer::here() else { return 0 };
        let event = self.event as usize % EVENTS;
        // SAFETY: see `Writer::here`.
        let (seen, known) =
            unsafe { (&mut (*writer.cpu).state.seen[event], &mut (*writer.cpu).known) };
        *seen += 1;
        if seen.checked_rem(every) != Some(0) {
            return 0;
        }
        match chosen_cgroup() {
            0 => 0,
            cgroup => writer.write(event, |table| self.add_to(table, cgroup, known)),
        }
    }

    #[inline(always)]
    fn add_to(&self, table: Table, cgroup: u64, known: &mut [u64; KNOWN]) -> u64 {
        let (task, now) = (Task::current(), monotonic_ns());
        let image = mix(mix(task.leader().0 as u64, task.leader().started()), task.execs());
        let candidate = table.at::<Stack>(table.used());
        let mut words = self.write_stack(candidate, cgroup, image);
        // SAFETY: the verifier checks that the slack holds a record at any place.
        let stack = unsafe { &mut *candidate };
        if stack.user_frames != 0 && copy::is_wanted(image) {
            let copy_words = copy::write(table, table.used() + words);
            stack.copy_words = copy_words as u32;
            stack.had_no_room = (copy_words == 0).into();
            // No two copies are alike.
            stack.hash = mix(stack.hash, if copy_words == 0 { 0 } else { now });
            words += copy_words;
        }
        stack.hash = stack.hash & !1 | 2;
        let stack_hash = stack.hash;
        let Some(stack) = table.find(stack_hash).or_else(|| table.keep(stack_hash, words)) else {
            return 0;
        };

        let page = match self.address & setting!(page_mask) {
            0 => 0,
            _ if task.has_in_its_heap(self.address) => Sum::HEAP,
            page => page,
        };
        let hash = mix(stack_hash, page) | 1;
        let sum = Sum { hash, stack, page, samples: 1, weight: self.period, first: now, last: now };
        if !table.add(&sum) {
            return 0;
        }
        // A new process must be looked at while it lives.
        if core::mem::replace(&mut known[(image >> 32) as usize % KNOWN], image) != image {
            ask_for_a_drain();
        }
        stack_hash
    }

    /// Returns the record's length, without a copy.
    #[inline(always)]
    fn write_stack(&self, candidate: *mut Stack, cgroup: u64, image: u64) -> u64 {
        let task = Task::current();
        let frames = candidate.wrapping_add(1).cast::<u64>();
        // SAFETY: the verifier checks that the slack holds the longest record.
        let stack = unsafe { &mut *candidate };
        (stack.cgroup, stack.event, stack.image) = (cgroup, self.event as u32, image);
        (stack.precise_address, stack.copy_words, stack.had_no_room) = (self.precise_address, 0, 0);
        stack.process = task.leader().number() as u32;
        stack.thread = task.number() as u32;
        stack.parent = task.leader().parent().number() as u32;
        stack.hash = mix(mix(mix(image, cgroup), self.event), task.0 as u64);
        stack.hash = mix(mix(stack.hash, stack.thread.into()), self.precise_address);
        for (name, task) in
            [(&mut stack.process_name, task.leader()), (&mut stack.thread_name, task)]
        {
            let words = task.name();
            stack.hash = mix(mix(stack.hash, words[0]), words[1]);
            // SAFETY: sixteen bytes that start at a word boundary.
            unsafe { name.as_mut_ptr().cast::<[u64; 2]>().write(words) };
        }

        let kernel = walk(self.context, frames, 0, &mut stack.hash) % (FRAMES + 1);
        let after = frames.wrapping_add(kernel as usize);
        let user = walk(self.context, after, BPF_F_USER_STACK.into(), &mut stack.hash);
        (stack.kernel_frames, stack.user_frames) = (kernel as u32, user as u32);
        Stack::WORDS + kernel + user
    }
}

/// Writes one stack to `frames`, mixes it into `hash`, and returns its length.
#[inline(never)]
fn walk(context: Context, frames: *mut u64, flags: u64, hash: &mut u64) -> u64 {
    // SAFETY: the verifier checks the buffer. The helper fills what it does not use with zeros.
    let bytes = unsafe { bpf_get_stack(context, frames.cast(), FRAMES as u32 * 8, flags) };
    // The length does not end the loop, or the verifier would follow the rest once for each.
    for place in 0..FRAMES {
        // SAFETY: within that buffer.
        match unsafe { frames.add(place as usize).read_volatile() } {
            0 => break,
            frame => *hash = mix(*hash, frame),
        }
    }
    *hash = mix(*hash, bytes as u64);
    bytes.max(0) as u64 / 8
}

#[inline(always)]
pub fn mix(hash: u64, word: u64) -> u64 {
    let mixed = (hash ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    (mixed ^ mixed >> 32).wrapping_mul(0xd6e8_feb8_6659_fd93)
}
