//! The map layouts and limits that the BPF programs and user space share.
//!
//! A **row** is an [`Owner`] followed by [`Shape::words`] words, each the sum of the deltas of one
//! quantity that only rises. No struct has padding, and nearly every field is a `u64`, so that the
//! BPF programs need no instruction to widen a value.

#![no_std]
#![warn(missing_docs)]

/// Declares a struct that passes between the kernel and user space as plain bytes.
macro_rules! plain {
    ($item:item) => {
        #[repr(C)]
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
        #[cfg_attr(feature = "bytemuck", derive(bytemuck::Pod, bytemuck::Zeroable))]
        $item
    };
}

pub mod budget;
pub mod profile;
pub mod sched;
pub mod stalls;
pub mod waits;

pub use stalls::StallOffsets;
pub use waits::{Contention, WaitOffsets};

/// The upper half of a 64-bit immediate that stands for a load-time constant. The lower half is the
/// constant's byte offset in its object's settings.
pub const SETTING_TAG: i32 = 0x5e77_1465;

plain! {
    /// Who is charged for what a CPU counts: a cgroup's id, or one of the constants, which no
    /// cgroup has.
    #[derive(Hash)]
    pub struct Owner(pub u64);
}

impl Owner {
    /// Marks a free row.
    pub const NONE: Self = Self(0);
    /// The root of a hierarchy.
    pub const ROOT: Self = Self(1);
    /// The CPU has no task.
    pub const IDLE: Self = Self(u64::MAX);
    /// Any owner whose counts nobody asked for.
    pub const OUTSIDE: Self = Self(u64::MAX - 1);
    /// The cgroup is not known, or the tables were full.
    pub const UNATTRIBUTED: Self = Self(u64::MAX - 2);

    /// Set in the id of a cgroup that is charged for descendants that user space does not know yet.
    pub const FOR_UNKNOWN_DESCENDANTS: u64 = 1 << 62;

    /// Spreads ids, which rise in even steps, over the low 32 bits.
    #[inline(always)]
    pub const fn scatter(self) -> u64 {
        self.0.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32
    }
}

plain! {
    /// Which counters a CPU has and which words a row has.
    ///
    /// A CPU's counters are the plain ones, the timed ones, and the canary. A row's words are the
    /// time, a count for each plain counter, (count, enabled, running) for each timed counter,
    /// the computed events, and the histogram of waits. Under the overhead cap, the words about
    /// sampling follow.
    #[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
    pub struct Shape {
        /// Counters of which only the count is read.
        pub plain: u64,
        /// Group leaders, whose times stand for their whole group.
        pub timed: u64,
        /// 1 if the time is the first plain counter's enabled time, 0 if it is the kernel's clock.
        pub clock_is_counter: u64,
        /// 1 if a word counts context switches.
        pub switches: u64,
        /// 1 if a word counts switches from one cgroup to another.
        pub crossings: u64,
        /// The words of lost time events: 0, [`Shape::WAITS`] or [`Shape::WAITS_AND_STALLS`].
        pub waits: u64,
        /// [`waits::BUCKETS`] if words hold a histogram of run-queue waits, else 0.
        pub buckets: u64,
        /// 1 if time slices may be sampled, to keep within an overhead cap.
        pub samples: u64,
    }
}

impl Shape {
    /// The word that holds how long the owner ran, in nanoseconds.
    pub const TIME: u64 = 0;

    /// Among the words of lost time: nanoseconds in which a task was runnable and not running.
    pub const WAITED: u64 = 0;
    /// The part of that in which a CPU quota held it back.
    pub const THROTTLED: u64 = 1;
    /// The times that a task lost its CPU to another cgroup's.
    pub const PREEMPTED: u64 = 2;
    /// How many words are about run-queue waits.
    pub const WAITS: u64 = 3;
    /// Nanoseconds in which a task was blocked on block I/O.
    pub const IO_WAIT: u64 = 3;
    /// Nanoseconds in which a task was reclaiming memory, or was blocked for lack of it.
    pub const MEMORY_STALL: u64 = 4;
    /// The bytes that tasks have read from block devices, or have caused to be written.
    pub const IO_BYTES: u64 = 5;
    /// The nanoseconds that are in both [`Shape::IO_WAIT`] and [`Shape::MEMORY_STALL`].
    pub const PAGING_WAIT: u64 = 6;
    /// The times that a task began to reclaim while its own cgroup was at its memory limit.
    pub const LIMIT_HITS: u64 = 7;
    /// Nanoseconds that the hypervisor took from the CPU.
    pub const STOLEN: u64 = 8;
    /// How many words of lost time there are in all.
    pub const WAITS_AND_STALLS: u64 = 9;

    /// Among the words about sampling: the slices that were measured, and have the weight 1.
    pub const EXACT_SLICES: u64 = 0;
    /// Those that were measured, and stand for others too.
    pub const PICKED_SLICES: u64 = 1;
    /// Those that were not measured.
    pub const SKIPPED_SLICES: u64 = 2;
    /// Long ones that were not picked, and were read together with the skipped slices before them.
    pub const MIXED_SLICES: u64 = 3;
    /// How many such words there are.
    pub const SLICE_KINDS: u64 = 4;
    /// The second word of a variance is in units of 2 to this power.
    pub const VARIANCE_BITS: u32 = 28;

    /// The word of plain counter `index`.
    #[inline(always)]
    pub const fn plain_word(index: u64) -> u64 {
        1 + index
    }

    /// The first of the three words of timed counter `index`.
    #[inline(always)]
    pub const fn timed_word(&self, index: u64) -> u64 {
        1 + self.plain + 3 * index
    }

    /// The word that counts context switches, if there is one.
    #[inline(always)]
    pub const fn switches_word(&self) -> u64 {
        self.timed_word(self.timed)
    }

    /// The word that counts switches between cgroups, if there is one.
    #[inline(always)]
    pub const fn crossings_word(&self) -> u64 {
        self.switches_word() + self.switches
    }

    /// One of the words of lost time, if the row has it.
    #[inline(always)]
    pub const fn wait_word(&self, which: u64) -> u64 {
        self.crossings_word() + self.crossings + which
    }

    /// One of the buckets of the histogram of waits, if there is one.
    #[inline(always)]
    pub const fn bucket_word(&self, bucket: u64) -> u64 {
        self.wait_word(self.waits) + bucket
    }

    /// One of the words that count slices, if there are any.
    #[inline(always)]
    pub const fn sampling_word(&self, which: u64) -> u64 {
        self.bucket_word(self.buckets) + which
    }

    /// The first of the two words that hold the variance of a counter's word, if slices are sampled.
    /// The variance is the first, plus the second shifted by [`Shape::VARIANCE_BITS`].
    #[inline(always)]
    pub const fn variance_word(&self, word: u64) -> u64 {
        self.sampling_word(Self::SLICE_KINDS) + 2 * (word - 1)
    }

    /// The words in a row.
    #[inline(always)]
    pub const fn words(&self) -> u64 {
        if self.samples == 0 {
            self.sampling_word(0)
        } else {
            self.variance_word(self.switches_word())
        }
    }

    /// The place of the canary among a CPU's counters. It is a pinned software event, and so fails
    /// to read once taking the CPU offline has ended that CPU's events.
    #[inline(always)]
    pub const fn canary(&self) -> u64 {
        self.plain + self.timed
    }

    /// The counters of one CPU.
    #[inline(always)]
    pub const fn counters(&self) -> u64 {
        self.canary() + 1
    }
}

plain! {
    /// Byte offsets into the running kernel's structs, from its BTF.
    pub struct Offsets {
        /// `task_struct.tgid`
        pub task_tgid: u64,
        /// `task_struct.signal`
        pub task_signal: u64,
        /// `signal_struct.nr_threads`
        pub signal_threads: u64,
        /// `task_struct.cgroups`
        pub task_cgroups: u64,
        /// `css_set.dfl_cgrp` on cgroup v2, the controller's element of `css_set.subsys` on v1.
        pub set_member: u64,
        /// `cgroup_subsys_state.cgroup`
        pub css_cgroup: u64,
        /// `cgroup.self.parent`
        pub cgroup_parent: u64,
        /// `cgroup.kn`
        pub cgroup_node: u64,
        /// `cgroup.root`
        pub cgroup_root: u64,
        /// `cgroup_root.hierarchy_id`
        pub root_hierarchy: u64,
        /// `kernfs_node.id`
        pub node_id: u64,
        /// `kernfs_node.name`
        pub node_name: u64,
    }
}

plain! {
    /// Byte offsets into the record of the `cgroup_mkdir` and `cgroup_rmdir` trace events, which
    /// stand in for [`Offsets`] on a kernel without BTF.
    pub struct RecordOffsets {
        /// The hierarchy's id, 4 bytes.
        pub root: u64,
        /// The cgroup's id.
        pub id: u64,
        /// The size of that id: 4 or 8 bytes.
        pub id_size: u64,
        /// The 4 bytes that locate the path.
        pub path: u64,
    }
}

plain! {
    /// The load-time constants. The verifier sees their values, and drops what they switch off.
    pub struct Settings {
        /// The counters and words.
        pub shape: Shape,
        /// The rows in one half of a CPU's table: a power of two.
        pub slots: u64,
        /// 1 if spilled rows keep their CPU.
        pub per_cpu: u64,
        /// The buckets in the set of ignored cgroups: a power of two, or 0 if all are counted.
        pub ignore_buckets: u64,
        /// Who owns an idle CPU: [`Owner::IDLE`], or [`Owner::OUTSIDE`] if nobody asked.
        pub idle: Owner,
        /// The id of the hierarchy that is counted; 0 is cgroup v2.
        pub hierarchy: u64,
        /// 1 if `offsets` is filled in, 0 if the kernel has no BTF.
        pub has_offsets: u64,
        /// Where the kernel keeps what we read.
        pub offsets: Offsets,
        /// The same, without BTF.
        pub record: RecordOffsets,
        /// The same, for [`Shape::waits`].
        pub waits: WaitOffsets,
        /// The same, for the words of lost time that follow those about run-queue waits.
        pub stalls: StallOffsets,
        /// The entries in one half of a CPU's table of contention: a power of two, or 0 if
        /// contention is not recorded.
        pub pair_slots: u64,
    }
}

impl Settings {
    /// The index of the first row of the half of `cpu`'s table that `epoch` uses. A half has
    /// `slots` rows and a reserve. The reserve is given to [`Owner::UNATTRIBUTED`] when the first
    /// row is evicted, which tells user space to look in the spill map. It also takes the counts
    /// that do not fit in that map.
    #[inline(always)]
    pub const fn first_row(slots: u64, cpu: u64, epoch: u32) -> u64 {
        (cpu * 2 + (epoch & 1) as u64) * (slots + 1)
    }
}

plain! {
    /// One CPU's state: a cache line, followed in the map by the last reading of every word.
    pub struct CpuState {
        /// 1 between [`FlushCommand::Begin`] and [`FlushCommand::End`].
        pub counting: u32,
        /// The process that is on the CPU, so that user space finds one that has been moved.
        pub process: u32,
        /// The cgroup of the task that is on the CPU, or [`Owner::IDLE`].
        pub cgroup: Owner,
        /// Who is charged for it.
        pub owner: Owner,
        /// Its lowest bit chooses the half of the table, and the spill map.
        pub epoch: u32,
        /// How often the counters have been read. It wraps.
        pub charges: u32,
        /// Context switches that are not yet in a row.
        pub switches: u32,
        /// Switches between cgroups that are not yet in a row.
        pub crossings: u32,
        /// When the CPU was last flushed, on the monotonic clock.
        pub flushed_at: u64,
        /// The owner from which process 1 last took the CPU.
        pub displaced_owner: Owner,
        /// That owner's process.
        pub displaced_process: u32,
        /// Reads of a counter that failed.
        pub failed_reads: u16,
        /// 1 while a program that a flush could interrupt is charging.
        pub busy: u8,
        /// 1 once process 1 has left this CPU without the hook seeing it.
        pub missed_a_switch: u8,
    }
}

plain! {
    /// The key of a row in a spill map.
    pub struct SpillKey {
        /// Whose row it is.
        pub owner: Owner,
        /// Its CPU with [`Settings::per_cpu`], else 0.
        pub cpu: u64,
    }
}

/// The ids in one bucket of the set of ignored cgroups: a cache line, filled from the front.
pub const BUCKET_IDS: usize = 8;

plain! {
    /// What could not be sent to user space. Hooks write it only when something is lost.
    pub struct Backlog {
        /// The lowest id whose [`CgroupRecord::MADE`] found the queue full, or `u64::MAX`. Ids only
        /// rise, so every cgroup below it has been announced; others count for their ancestors.
        pub horizon: u64,
        /// The cgroup events that were dropped because the queue was full.
        pub lost: u64,
        /// Rises when a wait is dropped because there is no memory to follow its task.
        pub lost_waits: u64,
    }
}

plain! {
    /// A change to the hierarchy. A name follows it in the queue.
    pub struct CgroupRecord {
        /// One of the constants.
        pub kind: u64,
        /// The cgroup's id; for [`CgroupRecord::MOVED`], the process's.
        pub id: u64,
        /// The id of the cgroup's parent.
        pub parent: u64,
        /// When it happened, on the monotonic clock.
        pub at: u64,
    }
}

impl CgroupRecord {
    /// A cgroup was made. Its own name follows.
    pub const MADE: u64 = 0;
    /// A cgroup was made, on a kernel without BTF. Its path follows, cut at
    /// [`CgroupRecord::PATH_CUT`].
    pub const MADE_AT: u64 = 1;
    /// A cgroup was removed.
    pub const REMOVED: u64 = 2;
    /// A v1 cgroup was renamed. Its new name follows.
    pub const RENAMED: u64 = 3;
    /// A process, or one of its threads, changed cgroup.
    pub const MOVED: u64 = 4;
    /// The switch hook has missed its first switch on some CPU. The other fields are 0.
    pub const MISSED_SWITCH: u64 = 5;

    /// The longest name, with its NUL: kernfs has no limit but that of a path in a system call.
    pub const NAME_BYTES: usize = 4096;
    /// The length at which the kernel cuts the path in a trace event.
    pub const PATH_CUT: usize = 1023;
}

/// The first argument of the flush program. The second is the CPU's epoch from then on.
#[repr(u64)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FlushCommand {
    /// Charge the owner for what has been counted, and look the owner up again.
    Flush,
    /// Start counting. The CPU's counters and their last readings agree.
    Begin,
    /// Charge the owner, and stop counting.
    End,
    /// Return at once: this measures the overhead of a flush.
    Nothing,
}

/// What the flush program returns when the CPU's counters have been ended by hotplug.
pub const COUNTERS_ENDED: u32 = 1;
/// What it returns, having done nothing, when it has interrupted a charge.
pub const TRY_AGAIN: u32 = 2;
