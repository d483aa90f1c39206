//! A task's names and numbers, and whether it descends from the process that is followed.

use aya_ebpf::{
    bindings::BPF_F_MMAPABLE,
    helpers::bpf_get_current_task,
    macros::{map, raw_tracepoint},
    maps::Array,
    programs::RawTracePointContext,
};
use collector_common::profile::{ANCESTORS, PIDS_IN_A_ROW, follow_state};
use collector_ebpf::{Address, Probed, Read as _, setting};

/// The size of a `struct upid`: a number, then its namespace.
const NUMBER_BYTES: u64 = 16;

/// By process id: one of `follow_state`.
#[map]
static KIN: Array<[u8; PIDS_IN_A_ROW]> = Array::with_max_entries(1, BPF_F_MMAPABLE);

/// The level of the collector's PID namespace, and its address.
#[unsafe(no_mangle)]
#[unsafe(link_section = ".data.home")]
static mut HOME: [u64; 2] = [0; 2];

/// User space runs this once, before anything is attached. Returns 1 if stacks can be copied.
/// aya's macro would discard that result.
#[unsafe(no_mangle)]
#[unsafe(link_section = "raw_tp")]
fn introduce(_: *mut core::ffi::c_void) -> u32 {
    let pid = Probed::pointer(Task::current().0, setting!(task.pid));
    let level = u64::from(Probed::field::<u32>(pid, setting!(task.pid_level)));
    let namespace = Probed::field(pid, setting!(task.pid_numbers) + level * NUMBER_BYTES + 8);
    // SAFETY: nothing else runs yet.
    unsafe { (&raw mut HOME).write_volatile([level, namespace]) };
    crate::copy::find_registers().into()
}

/// Decides at birth, so that an orphan stays followed and a number that is used again does not.
#[raw_tracepoint(tracepoint = "sched_process_fork")]
fn forked(ctx: RawTracePointContext) -> u32 {
    let (parent, child) = (Task(ctx.arg(0)), Task(ctx.arg(1)));
    if child.leader().0 == child.0 {
        child.set_follow_state(if parent.leader().is_followed() {
            follow_state::FOLLOWED
        } else {
            follow_state::NOT_FOLLOWED
        });
    }
    0
}

/// A `struct task_struct`.
#[derive(Clone, Copy)]
pub struct Task(pub Address);

impl Task {
    #[inline(always)]
    pub fn current() -> Self {
        // SAFETY: the helper has no arguments.
        Self(unsafe { bpf_get_current_task() } as Address)
    }

    #[inline(always)]
    pub fn leader(self) -> Self {
        Self(Probed::pointer(self.0, setting!(task.leader)))
    }

    /// The first thread of the parent process.
    #[inline(always)]
    pub fn parent(self) -> Self {
        Self(Probed::pointer(self.0, setting!(task.parent))).leader()
    }

    #[inline(always)]
    pub fn name(self) -> [u64; 2] {
        Probed::field(self.0, setting!(task.name))
    }

    #[inline(always)]
    pub fn started(self) -> u64 {
        Probed::field(self.0, setting!(task.started))
    }

    /// Rises at each `exec`, from the parent's value.
    #[inline(always)]
    pub fn execs(self) -> u64 {
        Probed::field(self.0, setting!(task.execs))
    }

    #[inline(always)]
    pub fn has_in_its_heap(self, address: u64) -> bool {
        let memory = Probed::pointer(self.0, setting!(task.memory));
        let start: u64 = Probed::field(memory, setting!(task.heap_start));
        (start..Probed::field(memory, setting!(task.heap_end))).contains(&address)
    }

    /// Its number in the collector's PID namespace; 0 if it has none there.
    #[inline(never)]
    pub fn number(self) -> u64 {
        // SAFETY: see `introduce`.
        let [level, namespace] = unsafe { (&raw const HOME).read_volatile() };
        let pid = Probed::pointer(self.0, setting!(task.pid));
        if u64::from(Probed::field::<u32>(pid, setting!(task.pid_level))) < level {
            return 0;
        }
        let [number, own]: [u64; 2] =
            Probed::field(pid, setting!(task.pid_numbers) + level * NUMBER_BYTES);
        if own == namespace { number & u64::from(u32::MAX) } else { 0 }
    }

    #[inline(always)]
    fn follow_state(self) -> Option<*mut u8> {
        let number = self.number() as usize;
        let row = KIN.get_ptr_mut((number / PIDS_IN_A_ROW) as u32).filter(|_| number != 0)?;
        Some(row.cast::<u8>().wrapping_add(number % PIDS_IN_A_ROW))
    }

    #[inline(always)]
    fn set_follow_state(self, value: u8) {
        if let Some(state) = self.follow_state() {
            // SAFETY: a byte of a map value.
            unsafe { state.write_volatile(value) };
        }
    }

    /// For a process's first thread. One that is older than the profile asks its ancestors, once.
    #[inline(always)]
    pub fn is_followed(self) -> bool {
        let (mut task, mut found) = (self, follow_state::NOT_FOLLOWED);
        for generation in 0..ANCESTORS {
            let Some(state) = task.follow_state() else { break };
            // SAFETY: a byte of a map value.
            match unsafe { state.read_volatile() } {
                0 => task = task.parent(),
                follow_state::FROM_EXEC if task.execs() == task.parent().execs() => return false,
                follow_state::NOT_FOLLOWED if generation == 0 => return false,
                follow_state::FOLLOWED if generation == 0 => return true,
                follow_state::NOT_FOLLOWED => break,
                _ => {
                    found = follow_state::FOLLOWED;
                    break;
                }
            }
        }
        self.set_follow_state(found);
        found == follow_state::FOLLOWED
    }
}
