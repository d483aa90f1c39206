//! The layouts of the time that is lost elsewhere than on a run queue.

use crate::Owner;

plain! {
    /// Where the kernel keeps what these events need. A field is 0 if no event that is counted needs
    /// it, or if the kernel lacks it.
    pub struct StallOffsets {
        /// `task_struct.in_iowait`, in bits.
        pub in_iowait: u64,
        /// `task_struct.in_memstall`, in bits.
        pub in_memstall: u64,
        /// `task_struct.ioac.read_bytes`
        pub read_bytes: u64,
        /// `task_struct.ioac.write_bytes`
        pub write_bytes: u64,
        /// `rq.prev_steal_time`
        pub steal_time: u64,
        /// The memory controller's element of `css_set.subsys`.
        pub memory_cgroup: u64,
        /// `mem_cgroup.memory.usage`
        pub memory_usage: u64,
        /// `mem_cgroup.memory.max`
        pub memory_max: u64,
        /// `mem_cgroup.memory.high`
        pub memory_high: u64,
    }
}

plain! {
    /// A task that has left its CPU while it waited for I/O or memory.
    pub struct Stall {
        /// When it left, on the monotonic clock.
        pub since: u64,
        /// Who was charged for it then.
        pub owner: Owner,
        /// The CPU that it left.
        pub cpu: u64,
        /// 1 if it is blocked on block I/O.
        pub is_io: u64,
        /// 1 if it is blocked for lack of memory.
        pub is_memory: u64,
        /// 1 if it goes on reclaiming memory when it is back.
        pub is_reclaiming: u64,
    }
}

impl Stall {
    /// What the time from `from` to `until` adds to the words of lost time.
    #[inline(always)]
    pub fn amounts(&self, from: u64, until: u64) -> [(u64, u64); 3] {
        let blocked = until.saturating_sub(from.max(self.since));
        [
            (crate::Shape::IO_WAIT, blocked * self.is_io),
            (crate::Shape::MEMORY_STALL, blocked * self.is_memory),
            (crate::Shape::PAGING_WAIT, blocked * self.is_io * self.is_memory),
        ]
    }
}
