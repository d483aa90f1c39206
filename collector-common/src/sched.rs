//! What the scheduler recorder's BPF programs and user space share. A task is identified by the
//! address of its struct, which an `exec` does not change, and which never reaches a file.

use crate::Offsets;

plain! {
    /// Byte offsets into `task_struct`.
    pub struct TaskOffsets {
        /// `pid`, which is the thread's.
        pub thread: u64,
        /// `real_parent`
        pub parent: u64,
        /// `comm`
        pub name: u64,
        /// `__state`
        pub state: u64,
        /// `se.sum_exec_runtime`
        pub runtime: u64,
        /// `nvcsw`
        pub sleeps: u64,
        /// `exit_code`
        pub exit_code: u64,
    }
}

plain! {
    /// The load-time constants.
    pub struct Settings {
        /// The id of the hierarchy; 0 is cgroup v2.
        pub hierarchy: u64,
        /// Those that the counter reads too.
        pub offsets: Offsets,
        /// The others.
        pub task: TaskOffsets,
        /// 1 if tasks are chosen by descent, 0 if by cgroup.
        pub follows: u64,
        /// 1 if the collector's own children are followed.
        pub follows_our_children: u64,
    }
}

plain! {
    /// The words that both the BPF programs and user space write during a recording.
    pub struct Shared {
        /// 1 while the hooks record.
        pub is_on: u64,
        /// The collector process, which is never recorded.
        pub collector_pid: u64,
        /// Records and tasks that were dropped because the queue or the map of tasks was full.
        pub lost: u64,
    }
}

plain! {
    /// A task at one moment.
    pub struct TaskSnapshot {
        /// 0 if there is none, or it is not chosen.
        pub task: u64,
        /// All its CPU time, in nanoseconds. For a task that is running it lags by up to a tick.
        pub runtime: u64,
        /// How often it has ever blocked.
        pub sleeps: u64,
    }
}

plain! {
    /// A switch, a wake-up or a fork. The three kinds of record differ in their size.
    pub struct Moment {
        /// One of the constants.
        pub kind: u16,
        /// For [`Moment::ENDED`], as `wait` gives it.
        pub status: u16,
        /// Where it happened.
        pub cpu: u32,
        /// When, on the monotonic clock.
        pub time: u64,
        /// [`Shared::lost`] by then.
        pub lost: u64,
        /// The task that leaves its CPU, wakes the other or forks it.
        pub first: TaskSnapshot,
        /// The one that arrives, is woken or is new.
        pub second: TaskSnapshot,
    }
}

impl Moment {
    /// A switch from a task that is still runnable.
    pub const PREEMPTED: u16 = 0;
    /// A switch from one that is not.
    pub const BLOCKED: u16 = 1;
    /// A task's last switch.
    pub const ENDED: u16 = 2;
    /// A wake-up. One from an interrupt has no first task.
    pub const WOKEN: u16 = 3;
    /// A new thread or process.
    pub const FORKED: u16 = 4;
}

plain! {
    /// Who a task is. It comes before the task's first moment, and after a change.
    pub struct Introduction {
        /// As in [`TaskSnapshot`].
        pub task: u64,
        /// Its cgroup's id.
        pub cgroup: u64,
        /// Its name, with NULs after it.
        pub name: [u64; 2],
        /// Its own number.
        pub thread: u32,
        /// Its process's.
        pub process: u32,
        /// That of its process's parent.
        pub parent: u32,
        /// 1 if whatever had this address before was another task.
        pub is_new: u32,
    }
}

/// What user space asks of the program that it runs on a CPU.
#[repr(u64)]
#[derive(Clone, Copy, Debug)]
pub enum VisitCommand {
    /// Record that the current task is on its CPU.
    Begin,
    /// Record the current task's final CPU time.
    End,
}
