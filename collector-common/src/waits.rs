//! The layouts of run-queue waits, and of the contention between cgroups.

use crate::Owner;

/// The buckets in a histogram of waits. Each bound is twice the one before, and the last bucket has
/// none.
pub const BUCKETS: u64 = 18;
/// The longest wait in the first bucket.
pub const FIRST_BOUND_NS: u64 = 1 << 14;

/// The bucket of a wait of this length.
#[inline(always)]
pub const fn bucket_of(waited_ns: u64) -> u64 {
    if waited_ns <= FIRST_BOUND_NS {
        return 0;
    }
    let bucket = (u64::BITS - ((waited_ns - 1) / FIRST_BOUND_NS).leading_zeros()) as u64;
    if bucket < BUCKETS { bucket } else { BUCKETS - 1 }
}

plain! {
    /// Offsets for the scheduler latency events. Without CPU quotas all but the first are 0.
    pub struct WaitOffsets {
        /// `task_struct.__state`
        pub task_state: u64,
        /// `task_struct.se.cfs_rq`
        pub task_queue: u64,
        /// `cfs_rq.throttle_count`
        pub throttle_count: u64,
        /// `cfs_rq.throttled_clock_self_time`, or its equivalent in older kernels.
        pub throttled_time: u64,
        /// `cfs_rq.throttled_clock_self`, or its equivalent in older kernels.
        pub throttled_since: u64,
        /// `cfs_rq.rq`
        pub queue_cpu: u64,
        /// In `rq`, the clock of the two times above.
        pub cpu_clock: u64,
        /// `rq.lost_idle_time` if that must be taken off the clock, else 0.
        pub cpu_clock_lost: u64,
        /// All 0 unless the scheduler keeps each task's waits.
        pub delays: DelayOffsets,
        /// 1 if hooks at each wake-up note when a wait begins.
        pub hooks_wakeups: u64,
    }
}

plain! {
    /// Where the scheduler keeps what `/proc/PID/schedstat` shows.
    pub struct DelayOffsets {
        /// `task_struct.sched_info.run_delay`
        pub run_delay: u64,
        /// `task_struct.sched_info.last_queued`
        pub last_queued: u64,
        /// `task_struct.sched_info.pcount`
        pub arrivals: u64,
        /// `task_struct.se.nr_migrations`
        pub migrations: u64,
        /// `task_struct.se.sched_delayed`, or 0 before Linux 6.12.
        pub is_dequeue_delayed: u64,
        /// `task_struct.prio`
        pub priority: u64,
        /// `rq.clock`
        pub clock: u64,
    }
}

plain! {
    /// How much one cgroup has delayed another.
    pub struct Contention {
        /// How often it took the other's CPU.
        pub times: u64,
        /// For how long it had a CPU that a task of the other was waiting for.
        pub waited_ns: u64,
    }
}

impl core::ops::AddAssign for Contention {
    fn add_assign(&mut self, other: Self) {
        self.times = self.times.saturating_add(other.times);
        self.waited_ns = self.waited_ns.saturating_add(other.waited_ns);
    }
}

plain! {
    /// An entry in a CPU's table of contention. The table has a half for each of two epochs.
    pub struct PairRow {
        /// The cgroup that was kept from the CPU, or [`Owner::NONE`] in a free entry.
        pub waiter: Owner,
        /// The one that had it, which may be the same, or [`Owner::IDLE`].
        pub blocker: Owner,
        /// In this epoch.
        pub sums: Contention,
    }
}

impl PairRow {
    /// The index of the first entry of the half of `cpu`'s table that `epoch` uses.
    #[inline(always)]
    pub const fn first(slots: u64, cpu: u64, epoch: u32) -> u64 {
        (cpu * 2 + (epoch & 1) as u64) * slots
    }
}
