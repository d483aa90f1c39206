//! One sample: write its stack at the table's end, keep it if it is new, and add to its sum.

use aya_ebpf::{
    bindings::{BPF_F_MMAPABLE, BPF_F_USER_STACK, BPF_RB_FORCE_WAKEUP},
    helpers::{bpf_get_smp_processor_id, bpf_get_stack, bpf_ktime_get_ns},
    macros::map,
    maps::{Array, RingBuf},
};
use collector_common::{
    Owner,
    profile::{Cpu, EVENTS, FRAMES, KNOWN, Stack, Sum, UNCHOSEN},
};
use collector_ebpf::{Probed, Read as _, setting};

use crate::{cgroup::Cgroup, entries::Context, table::Table, task::Task};

#[map]
static CPUS: Array<Cpu> = Array::with_max_entries(1, BPF_F_MMAPABLE);

/// By `Owner::scatter`: a cgroup whose samples user space would throw away.
#[map]
static IGNORED: Array<Owner> = Array::with_max_entries(UNCHOSEN as u32, BPF_F_MMAPABLE);

/// Wakes user space to read the tables. What it carries means nothing.
#[map]
static DOORBELL: RingBuf = RingBuf::with_byte_size(1, 0);

/// Takes one in `every` of the calls for this event.
#[inline(never)]
pub fn sample(context: Context, event: u64, period: u64, address: u64, every: u64) {
    // SAFETY: the helper has no arguments.
    let number = unsafe { bpf_get_smp_processor_id() };
    let Some(cpu) = CPUS.get_ptr_mut(number) else { return };
    let event = event as usize % EVENTS;
    // SAFETY: this CPU's own map value. What user space uses too is volatile.
    unsafe {
        let state = &raw mut (*cpu).state;
        if (&raw const (*state).sampling).read_volatile() == 0 {
            return;
        }
        (*state).seen[event] += 1;
        if (*state).seen[event].checked_rem(every) != Some(0) {
            return;
        }
        let cgroup = chosen_cgroup();
        if cgroup == 0 {
            return;
        }
        let busy = &raw mut (*state).busy;
        let mut was_taken = false;
        if busy.read_volatile() == 0 {
            busy.write_volatile(1);
            if let Some(table) = Table::of(number, (&raw const (*state).half).read_volatile()) {
                let taken = Sample { context, event: event as u32, cgroup, period, address };
                was_taken = taken.add_to(table, &mut (*cpu).known).is_some();
            }
            busy.write_volatile(0);
        }
        (*state).lost[event] += u64::from(!was_taken);
    }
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

struct Sample {
    context: Context,
    event: u32,
    cgroup: u64,
    period: u64,
    address: u64,
}

impl Sample {
    #[inline(always)]
    fn add_to(&self, table: Table, known: &mut [u64; KNOWN]) -> Option<()> {
        let (task, before) = (Task::current(), table.used());
        let image = mix(mix(task.leader().0 as u64, task.leader().started()), task.execs());
        let candidate = table.at::<Stack>(before);
        let words = self.write_stack(candidate, image);
        // SAFETY: the verifier checks that the slack holds a record at any place.
        let hash = unsafe { (*candidate).hash };
        let stack = table.find(hash).or_else(|| table.keep(hash, words))?;

        let page = match self.address & setting!(page_mask) {
            0 => 0,
            _ if task.has_in_its_heap(self.address) => Sum::HEAP,
            page => page,
        };
        // SAFETY: the helper has no arguments.
        let (hash, now) = (mix(hash, page) | 1, unsafe { bpf_ktime_get_ns() });
        if let Some(place) = table.find(hash) {
            // SAFETY: as above.
            let sum = unsafe { &mut *table.at::<Sum>(place) };
            (sum.samples, sum.weight, sum.last) = (sum.samples + 1, sum.weight + self.period, now);
            return Some(());
        }
        let sum = Sum { hash, stack, page, samples: 1, weight: self.period, first: now, last: now };
        // SAFETY: as above.
        unsafe { table.at::<Sum>(table.used()).write(sum) };
        table.keep(hash, Sum::WORDS)?;

        // A new process must be looked at while it lives, and a table emptied before it is full.
        let is_new = core::mem::replace(&mut known[(image >> 32) as usize % KNOWN], image) != image;
        let mark = setting!(capacity) / 4;
        if is_new || (before <= mark && table.used() > mark) {
            // If the queue is full, user space has been woken already.
            let _ = DOORBELL.output::<u64>(&image, BPF_RB_FORCE_WAKEUP.into());
        }
        Some(())
    }

    /// Returns the record's length.
    #[inline(always)]
    fn write_stack(&self, candidate: *mut Stack, image: u64) -> u64 {
        let task = Task::current();
        let frames = candidate.wrapping_add(1).cast::<u64>();
        // SAFETY: the verifier checks that the slack holds the longest record.
        let stack = unsafe { &mut *candidate };
        (stack.cgroup, stack.event) = (self.cgroup, self.event);
        stack.process = task.leader().number() as u32;
        stack.thread = task.number() as u32;
        stack.parent = task.leader().parent().number() as u32;
        stack.hash = mix(mix(mix(image, self.cgroup), self.event.into()), stack.thread.into());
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
        stack.hash &= !1;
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
fn mix(hash: u64, word: u64) -> u64 {
    let mixed = (hash ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    (mixed ^ mixed >> 32).wrapping_mul(0xd6e8_feb8_6659_fd93)
}
