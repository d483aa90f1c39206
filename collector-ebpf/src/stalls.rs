//! Time that is lost to block I/O, to memory and to the hypervisor, and the bytes of block I/O.
//!
//! The kernel marks a task that waits for I/O or memory, and the mark is still there when the task
//! comes back. So the usual switch only tests bits, and only a marked task is looked up in a map.
//! Reclaim also burns time on the CPU, and so does asking a disk for a page. Hooks at their
//! tracepoints measure that.

use core::hint::cold_path;

use aya_ebpf::{
    bindings::BPF_F_MMAPABLE,
    helpers::bpf_get_current_task,
    macros::{map, raw_tracepoint},
    maps::{Array, HashMap},
    programs::RawTracePointContext,
};
use collector_common::{Shape, stalls::Stall};
use collector_ebpf::monotonic_ns;

use crate::{
    cpu::Cpu,
    maps::count_lost_wait,
    owner::{Address, Direct, Probed, Read, Running},
    settings::{setting, shape},
};

/// A charge fails a little below the limit: the largest is a huge page, of this many pages.
const LARGEST_CHARGE: u64 = 512;

/// No tracepoint says when a request for a page has been made. If its task has not blocked after
/// this long, it has gone on without waiting.
const LONGEST_REQUEST_NS: u64 = 1_000_000;

/// By the address of the task.
#[map]
static STALLED: HashMap<u64, Stall> = HashMap::with_max_entries(1, 0);

/// At each drain, user space counts the stalls that have not ended, and puts the time here.
#[map]
static STALLS_READ: Array<u64> = Array::with_max_entries(1, BPF_F_MMAPABLE);

/// By CPU.
#[map]
static MARKS: Array<Marks> = Array::with_max_entries(1, 0);

/// What the kernel's totals were when a task came to the CPU, or at the last flush.
#[repr(C, align(128))]
pub struct Marks {
    task: u64,
    io_bytes: u64,
    stolen: u64,
    /// Since when that task has been reclaiming memory, or 0.
    reclaiming_since: u64,
    /// When a task last began to ask a disk for a page that it lacks.
    requested_at: u64,
}

#[inline(always)]
fn has_bit<R: Read>(task: Address, bit: u64) -> bool {
    bit != 0 && R::field::<u8>(task, bit / 8) & 1 << (bit % 8) != 0
}

#[inline(always)]
fn is_marked(task: Address) -> bool {
    has_bit::<Direct>(task, setting!(stalls.in_iowait))
        | has_bit::<Direct>(task, setting!(stalls.in_memstall))
}

#[inline(always)]
fn io_bytes<R: Read>(task: Address) -> u64 {
    if setting!(stalls.read_bytes) == 0 {
        return 0;
    }
    R::field::<u64>(task, setting!(stalls.read_bytes))
        + R::field::<u64>(task, setting!(stalls.write_bytes))
}

/// On the task's CPU. The kernel updates it at each tick.
#[inline(always)]
fn stolen<R: Read>(task: Address) -> u64 {
    if setting!(stalls.steal_time) == 0 {
        return 0;
    }
    let cpu = R::pointer(R::pointer(task, setting!(waits.task_queue)), setting!(waits.queue_cpu));
    R::field(cpu, setting!(stalls.steal_time))
}

#[inline(always)]
fn current_task() -> Address {
    // SAFETY: the helper has no arguments.
    unsafe { bpf_get_current_task() as Address }
}

impl Marks {
    /// `None` unless one of these events is counted.
    #[inline(always)]
    pub fn of(cpu: &Cpu) -> Option<&'static mut Self> {
        if setting!(shape.waits) != Shape::WAITS_AND_STALLS {
            return None;
        }
        // SAFETY: only this CPU uses its element. The hooks outside the switch can be interrupted,
        // and each writes only one word of it.
        MARKS.get_ptr_mut(cpu.number as u32).map(|marks| unsafe { &mut *marks })
    }

    /// Gives the CPU's owner what has been added to the totals while `task` ran.
    #[inline(always)]
    fn advance<R: Read>(&mut self, cpu: &mut Cpu, task: Address) {
        let stolen = stolen::<R>(task);
        if self.task != task as u64 {
            // It has arrived unseen, so a stall of its would seem to go on for ever.
            cold_path();
            let _ = STALLED.remove(task as u64);
            self.reclaiming_since = 0;
        } else if cpu.state.counting != 0 {
            let bytes = io_bytes::<R>(task);
            if bytes != self.io_bytes || stolen != self.stolen {
                cold_path();
                cpu.add_pending(Shape::IO_BYTES, bytes.saturating_sub(self.io_bytes));
                cpu.add_pending(Shape::STOLEN, stolen.saturating_sub(self.stolen));
            }
        }
        self.stolen = stolen;
    }

    #[inline(always)]
    fn follow<R: Read>(&mut self, task: Address) {
        self.task = task as u64;
        self.io_bytes = io_bytes::<R>(task);
    }

    /// Comes before a charge that is not at a switch, and before counting begins.
    #[inline(always)]
    pub fn catch_up(cpu: &mut Cpu) {
        if let Some(marks) = Self::of(cpu) {
            let task = current_task();
            marks.advance::<Probed>(cpu, task);
            marks.follow::<Probed>(task);
        }
    }

    /// Comes before the switch is charged.
    #[inline(always)]
    pub fn depart(&mut self, cpu: &mut Cpu, task: Address, is_runnable: bool) {
        self.advance::<Direct>(cpu, task);
        if is_marked(task) {
            cold_path();
            let stall = Stall {
                since: monotonic_ns(),
                owner: Running::task::<Direct>(task).owner(),
                cpu: cpu.number,
                is_io: (has_bit::<Direct>(task, setting!(stalls.in_iowait)) & !is_runnable).into(),
                is_memory: (has_bit::<Direct>(task, setting!(stalls.in_memstall)) & !is_runnable)
                    .into(),
                is_reclaiming: (self.reclaiming_since != 0).into(),
            };
            let requesting = stall.since.wrapping_sub(core::mem::take(&mut self.requested_at));
            if stall.is_memory != 0 && stall.is_reclaiming == 0 && requesting < LONGEST_REQUEST_NS {
                add_interruptibly(cpu, Shape::MEMORY_STALL, requesting);
            }
            self.end_reclaim(cpu, stall.since);
            if cpu.state.counting != 0 && STALLED.insert(task as u64, stall, 0).is_err() {
                count_lost_wait();
            }
        }
    }

    /// Comes after that. The task has been runnable for the last `waited` nanoseconds.
    #[inline(always)]
    pub fn arrive(&mut self, cpu: &mut Cpu, task: Address, waited: u64) {
        self.follow::<Direct>(task);
        if !is_marked(task) {
            return;
        }
        cold_path();
        // SAFETY: only the hook on the task's own CPU changes its entry.
        let Some(stall) = (unsafe { STALLED.get(task as u64) }) else { return };
        let now = monotonic_ns();
        if cpu.state.counting != 0 {
            let counted_until = STALLS_READ.get(0).copied().unwrap_or(0);
            for (which, amount) in stall.amounts(counted_until, now.saturating_sub(waited)) {
                cpu.add_pending(which, amount);
            }
        }
        self.reclaiming_since = now * stall.is_reclaiming;
        let _ = STALLED.remove(task as u64);
    }

    #[inline(always)]
    fn end_reclaim(&mut self, cpu: &Cpu, now: u64) {
        let since = core::mem::take(&mut self.reclaiming_since);
        if since != 0 {
            add_interruptibly(cpu, Shape::MEMORY_STALL, now.saturating_sub(since));
        }
    }
}

/// One instruction, because a flush or a switch may come in the middle of the hooks on reclaim.
#[inline(always)]
fn add_interruptibly(cpu: &Cpu, which: u64, amount: u64) {
    if cpu.state.counting != 0 {
        cpu.last.add_shared(shape().wait_word(which), amount);
    }
}

/// For the beginning of direct reclaim, of a cgroup's reclaim, and of compaction. Reclaim that has
/// been asked for, as by `memory.reclaim`, does not mark its task, and is no stall.
#[raw_tracepoint(tracepoint = "mm_vmscan_direct_reclaim_begin")]
fn reclaim_begun(_: RawTracePointContext) -> u32 {
    let task = current_task();
    let Some(cpu) = Cpu::this() else { return 0 };
    if has_bit::<Probed>(task, setting!(stalls.in_memstall))
        && let Some(marks) = Marks::of(&cpu)
    {
        marks.reclaiming_since = monotonic_ns();
        if is_at_its_limit(task) {
            add_interruptibly(&cpu, Shape::LIMIT_HITS, 1);
        }
    }
    0
}

/// For their ends.
#[raw_tracepoint(tracepoint = "mm_vmscan_direct_reclaim_end")]
fn reclaim_ended(_: RawTracePointContext) -> u32 {
    if let Some(cpu) = Cpu::this()
        && let Some(marks) = Marks::of(&cpu)
    {
        marks.end_reclaim(&cpu, monotonic_ns());
    }
    0
}

/// In a virtual machine, handing a request to the disk can take as long as the disk does.
#[raw_tracepoint(tracepoint = "block_bio_queue")]
fn io_requested(_: RawTracePointContext) -> u32 {
    if has_bit::<Probed>(current_task(), setting!(stalls.in_memstall))
        && let Some(cpu) = Cpu::this()
        && let Some(marks) = Marks::of(&cpu)
        && marks.reclaiming_since == 0
    {
        marks.requested_at = monotonic_ns();
    }
    0
}

#[inline(always)]
fn is_at_its_limit(task: Address) -> bool {
    if setting!(stalls.memory_cgroup) == 0 {
        return false;
    }
    let cgroups = Probed::pointer(task, setting!(offsets.task_cgroups));
    let cgroup = Probed::pointer(cgroups, setting!(stalls.memory_cgroup));
    let pages = |offset| Probed::field::<u64>(cgroup, offset);
    let limit = pages(setting!(stalls.memory_max)).min(pages(setting!(stalls.memory_high)));
    limit != 0 && pages(setting!(stalls.memory_usage)) + LARGEST_CHARGE >= limit
}
