//! The layouts of the sampling object.
//!
//! Each CPU has two **tables**, and writes to one while the other is read. A table is a [`Table`]
//! followed by records, each a [`Stack`] with its frames or a [`Sum`]. Places and lengths are in
//! words, from the first record. A stack that user space is to unwind also has a **copy**: the
//! task's user registers, and the top of its stack memory.

use crate::Offsets;

/// The most events in one profile. Each has an entry point of its own.
pub const EVENTS: usize = 8;
/// The most frames of a kernel stack, and of a user stack: the kernel's default limit.
pub const FRAMES: u64 = 127;
/// The most bytes of stack memory in a copy.
pub const COPY_BYTES: u64 = 64 << 10;
/// A copy starts this far below the stack pointer. On x86-64, a function's unwind information
/// can point there.
pub const RED_ZONE: u64 = 128;
/// A copy is read in pieces of this size, so that a page which is not in memory spoils no other.
pub const PIECE_BYTES: u64 = 4096;
/// The entries in the cache of processes whose stacks are not copied.
pub const FRAMED: u64 = 1 << 12;
/// The most threads that an off-CPU profile can follow while they wait.
pub const WAITING_THREADS: u32 = 1 << 16;
/// The entries in a table's index. It is a cache: a record that falls out is written again.
pub const INDEX: usize = 8192;
/// The entries in a CPU's cache of the processes for which it has woken user space.
pub const KNOWN: usize = 256;
/// The entries in the cache of cgroups that are not selected.
pub const UNCHOSEN: u64 = 1 << 14;
/// One more than the highest process id that Linux can give.
pub const PIDS: u32 = 1 << 22;
/// The process ids in one element of the map of [`follow_state`].
pub const PIDS_IN_A_ROW: usize = 4096;
/// How many ancestors of an older process are searched for the one that is followed.
pub const ANCESTORS: u32 = 64;

/// Where things are in the kernel's `struct pt_regs`, in words.
pub struct RegisterLayout {
    /// The words that the kernel's interface fixes.
    pub words: u64,
    /// The instruction pointer.
    pub instruction: u64,
    /// The stack pointer.
    pub stack: u64,
    /// In a system call, its number.
    pub call: u64,
    /// In a system call, its first argument.
    pub argument: u64,
}

impl RegisterLayout {
    /// On x86-64.
    pub const X86_64: Self = Self { words: 21, instruction: 16, stack: 19, call: 15, argument: 14 };
    /// On arm64.
    pub const ARM64: Self = Self { words: 34, instruction: 32, stack: 31, call: 8, argument: 0 };
    /// A copy starts with this many words for the registers, on either architecture.
    pub const MAX_WORDS: u64 = Self::ARM64.words;
}

/// The address of the first word of stack memory in a copy.
pub const fn copy_start(stack_pointer: u64) -> u64 {
    (stack_pointer & !7).wrapping_sub(RED_ZONE)
}

/// What a thread does while it is off the CPU.
pub mod wait_state {
    /// It is runnable. Every wait ends in this state.
    pub const RUNNABLE: u64 = 0;
    /// It sleeps until an event or a signal.
    pub const SLEEPING: u64 = 1;
    /// It is in state D, usually for a disk or a lock in the kernel.
    pub const UNINTERRUPTIBLE: u64 = 2;
}

/// Whether a process is followed: one byte for each process id, where 0 is not known yet.
pub mod follow_state {
    /// It is the process that is followed, or descends from it.
    pub const FOLLOWED: u8 = 1;
    /// It is not followed.
    pub const NOT_FOLLOWED: u8 = 2;
    /// It is followed once it has called `exec`.
    pub const FROM_EXEC: u8 = 3;
}

plain! {
    /// Byte offsets into the running kernel's structs, from its BTF.
    pub struct TaskOffsets {
        /// `task_struct.comm`
        pub name: u64,
        /// `task_struct.group_leader`
        pub leader: u64,
        /// `task_struct.real_parent`
        pub parent: u64,
        /// `task_struct.start_time`
        pub started: u64,
        /// `task_struct.self_exec_id`
        pub execs: u64,
        /// `task_struct.mm`
        pub memory: u64,
        /// `mm_struct.start_brk`
        pub heap_start: u64,
        /// `mm_struct.brk`
        pub heap_end: u64,
        /// `mm_struct.start_stack`
        pub main_stack_end: u64,
        /// `task_struct.stack`
        pub kernel_stack: u64,
        /// The member of `task_struct.thread` that points to the thread's local storage.
        pub thread_pointer: u64,
        /// `task_struct.__state`
        pub state: u64,
        /// `task_struct.thread_pid`
        pub pid: u64,
        /// `pid.level`
        pub pid_level: u64,
        /// `pid.numbers`, an array of a number and a namespace, in two words.
        pub pid_numbers: u64,
    }
}

plain! {
    /// The load-time constants.
    pub struct Settings {
        /// The id of the hierarchy; 0 is cgroup v2.
        pub hierarchy: u64,
        /// The way from a task to its cgroup.
        pub offsets: Offsets,
        /// The rest of what is read of a task.
        pub task: TaskOffsets,
        /// 1 on arm64, whose registers put the sample's other fields further back.
        pub is_arm64: u64,
        /// The words that a table's records may take: a power of two, less one. [`SLACK`] follows.
        pub capacity: u64,
        /// Clears the bits of a data address that lie within a page; 0 if addresses are not wanted.
        pub page_mask: u64,
        /// A bit for each event that has a data address.
        pub with_address: u64,
        /// A bit for each precise event.
        pub precise: u64,
        /// 1 if stacks are copied.
        pub copies: u64,
        /// The number of the `bpf` system call.
        pub bpf_call: u64,
        /// 1 if only one process and its descendants are sampled.
        pub follows: u64,
        /// A trace event is sampled once in this many hits.
        pub trace_period: u64,
    }
}

plain! {
    /// One CPU's state. User space writes the first two fields, and the BPF program the rest.
    pub struct CpuState {
        /// 1 while samples are wanted. A trace event runs its program even when it is disabled.
        pub sampling: u64,
        /// The table that is written: 0 or 1.
        pub half: u64,
        /// 1 while a sample is being taken.
        pub busy: u64,
        /// By event: how often its program has run, whoever's sample it was.
        pub seen: [u64; EVENTS],
        /// By event: the samples that were dropped because the table was full.
        pub lost: [u64; EVENTS],
        /// The waits that were not followed because too many threads were waiting.
        pub unfollowed_waits: u64,
    }
}

/// A [`CpuState`] and what follows it in the map.
#[repr(C)]
pub struct Cpu {
    /// The part that user space uses too.
    pub state: CpuState,
    /// The hashes of processes whose first sample has woken user space.
    pub known: [u64; KNOWN],
}

/// The start of a table.
#[repr(C)]
pub struct Table {
    /// The words that its records take.
    pub used: u64,
    /// By hash: where a record with that hash may be.
    pub index: [u32; INDEX],
}

plain! {
    /// Who was running. Its kernel frames follow, then its user frames, innermost first, as
    /// the frame pointers give them. Its copy comes last.
    pub struct Stack {
        /// A hash of everything that tells two stacks apart. It is even, and never 0.
        pub hash: u64,
        /// The cgroup's id, or `Owner::IDLE`.
        pub cgroup: u64,
        /// A hash of the process and the program that it runs.
        pub image: u64,
        /// For a precise event, the instruction that caused it. Otherwise 0.
        pub precise_address: u64,
        /// In the collector's PID namespace, as the next two are; 0 outside it.
        pub process: u32,
        /// The thread.
        pub thread: u32,
        /// The process's parent.
        pub parent: u32,
        /// The event's number.
        pub event: u32,
        /// How many kernel frames follow.
        pub kernel_frames: u32,
        /// How many user frames follow those.
        pub user_frames: u32,
        /// The length of its copy, or 0 without one.
        pub copy_words: u32,
        /// 1 if it has no copy only because the table had no room for one.
        pub had_no_room: u32,
        /// The name of the process's first thread.
        pub process_name: [u8; 16],
        /// The name of this one.
        pub thread_name: [u8; 16],
    }
}

plain! {
    /// The samples of one stack and one page of data, or the waits of one stack in one state.
    pub struct Sum {
        /// A hash of the stack and the page. It is odd.
        pub hash: u64,
        /// The place of its [`Stack`]. For waits, [`Sum::WAITS`] plus their [`wait_state`].
        pub stack: u64,
        /// The page's address, [`Sum::HEAP`], or 0 for none. For waits, the hash of their stack,
        /// which may be in another table.
        pub page: u64,
        /// How many there were.
        pub samples: u64,
        /// The sum of their periods.
        pub weight: u64,
        /// When the first was taken, on the monotonic clock.
        pub first: u64,
        /// When the last was.
        pub last: u64,
    }
}

plain! {
    /// A thread that is off the CPU. Times are on the monotonic clock.
    pub struct Wait {
        /// The hash of the [`Stack`] with which it left the CPU.
        pub stack: u64,
        /// Its [`wait_state`] at that time.
        pub state: u64,
        /// When it left.
        pub since: u64,
        /// When it became runnable, or 0 if it is not runnable yet.
        pub runnable_since: u64,
    }
}

impl Wait {
    /// The time that it has spent blocked by `now`, and the time that it has spent runnable.
    pub fn split(&self, now: u64) -> [u64; 2] {
        let woke = if self.runnable_since == 0 { now } else { self.runnable_since };
        [woke.saturating_sub(self.since), now.saturating_sub(woke)]
    }
}

impl Stack {
    /// Its length, without the frames.
    pub const WORDS: u64 = size_of::<Self>() as u64 / 8;
}

impl Sum {
    /// Its length.
    pub const WORDS: u64 = size_of::<Self>() as u64 / 8;
    /// Any page of the heap. The kernel's own records call a young heap anonymous.
    pub const HEAP: u64 = 1;
    /// Beyond any place in a table.
    pub const WAITS: u64 = 1 << 32;
}

/// Extra words after a table's capacity, in which a sample can be assembled even if it is full.
/// The verifier also wants room there for a piece of a copy.
pub const SLACK: u64 = PIECE_BYTES / 8;
const _: () = assert!(SLACK >= Stack::WORDS + 2 * FRAMES + Sum::WORDS);
