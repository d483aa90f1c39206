//! The kernel's `struct cfs_rq`: one cgroup's tasks on one CPU.

use crate::{
    owner::{Address, Direct, Probed, Read},
    settings::setting,
};

/// Null on a kernel without CPU quotas.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Queue(pub u64);

impl Queue {
    /// A field of the queue of a task whose type the verifier knows. Every task has a queue on its
    /// CPU, whatever its scheduling class.
    #[inline(always)]
    pub fn field_of<T: Copy + Default>(task: Address, offset: u64) -> T {
        Direct::field(Direct::pointer(task, setting!(waits.task_queue)), offset)
    }

    /// The scheduler's clock on the task's CPU.
    #[inline(always)]
    pub fn clock_of(task: Address) -> u64 {
        let queue = Direct::pointer(task, setting!(waits.task_queue));
        let cpu = Direct::pointer(queue, setting!(waits.queue_cpu));
        Direct::field(cpu, setting!(waits.delays.clock))
    }

    /// By its own quota or an ancestor's.
    #[inline(always)]
    pub fn is_task_throttled(task: Address) -> bool {
        setting!(waits.task_queue) != 0
            && Self::field_of::<u32>(task, setting!(waits.throttle_count)) != 0
    }

    #[inline(always)]
    pub fn of(task: Address) -> Self {
        let offset = setting!(waits.task_queue);
        Self(if offset == 0 { 0 } else { Probed::field(task, offset) })
    }

    #[inline(always)]
    fn field<T: Copy + Default>(self, offset: u64) -> T {
        if self.0 == 0 { T::default() } else { Probed::field(self.0 as Address, offset) }
    }

    /// All the time that it has been throttled. The kernel adds a stretch only when it ends.
    #[inline(always)]
    pub fn throttled(self) -> u64 {
        let ended: u64 = self.field(setting!(waits.throttled_time));
        let is_throttled = self.field::<u32>(setting!(waits.throttle_count)) != 0;
        let since: u64 = if is_throttled { self.field(setting!(waits.throttled_since)) } else { 0 };
        if since == 0 {
            return ended;
        }
        let cpu = self.field::<u64>(setting!(waits.queue_cpu)) as Address;
        let lost = setting!(waits.cpu_clock_lost);
        let lost: u64 = if lost == 0 { 0 } else { Probed::field(cpu, lost) };
        let now = Probed::field::<u64>(cpu, setting!(waits.cpu_clock)).wrapping_sub(lost);
        ended.wrapping_add(now.saturating_sub(since))
    }
}
