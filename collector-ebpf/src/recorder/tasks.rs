//! Which tasks are chosen, and telling user space who they are. Nobody has to list the tasks that
//! exist: each is introduced when it first does something.

use aya_ebpf::{helpers::bpf_get_current_pid_tgid, macros::map, maps::HashMap};
use collector_common::sched::{Introduction, TaskSnapshot};
use collector_ebpf::{Address, Probed, Read, setting};

use crate::{cgroup::Cgroup, queue};

/// In place of a cgroup's id: the task, or its new name, has not been sent to user space.
const NOT_SENT: u64 = 0;
const RENAMED: u64 = u64::MAX;
/// Not an `Option`, whose unset half the compiler would read and the verifier refuse.
const ABSENT: u64 = u64::MAX - 1;

/// Each chosen task, with the cgroup that was last sent to user space for it.
#[map]
static TASKS: HashMap<u64, u64> = HashMap::with_max_entries(1, 0);

/// Written by user space: the processes that are followed, or else the cgroups that are not chosen.
#[map]
static LISTED: HashMap<u64, u8> = HashMap::with_max_entries(1, 0);

#[inline(always)]
pub fn snapshot<R: Read>(task: Address) -> TaskSnapshot {
    let none = TaskSnapshot { task: 0, runtime: 0, sleeps: 0 };
    let process = u64::from(R::field::<u32>(task, setting!(offsets.task_tgid)));
    if process == 0 || process == queue::collector_pid() || !queue::is_on() {
        return none;
    }
    let cgroup = Cgroup::of::<R>(task).id::<R>();
    // All typed loads come first: once the address has been a map's key, Linux 5.10 takes it for
    // a plain number.
    let (runtime, sleeps) =
        (R::field(task, setting!(task.runtime)), R::field(task, setting!(task.sleeps)));
    // SAFETY: the word is copied at once.
    let last_sent = unsafe { TASKS.get(task as u64) }.map_or(ABSENT, |&last_sent| last_sent);
    if last_sent != cgroup {
        let follows = setting!(follows) != 0;
        let is_chosen = last_sent != ABSENT
            || LISTED.get_ptr(if follows { process } else { cgroup }).is_some() == follows;
        if !is_chosen || !introduce(task, cgroup, last_sent == ABSENT || last_sent == NOT_SENT) {
            return none;
        }
    }
    // A copy that a helper has made is a plain number to every verifier, and may be compared.
    TaskSnapshot { task: Probed::field((&raw const task).cast(), 0), runtime, sleeps }
}

/// Returns whether the introduction was sent.
#[inline(never)]
fn introduce(task: Address, cgroup: u64, is_new: bool) -> bool {
    let process = |task| Probed::field(task, setting!(offsets.task_tgid));
    let introduction = Introduction {
        task: task as u64,
        cgroup,
        name: Probed::field(task, setting!(task.name)),
        thread: Probed::field(task, setting!(task.thread)),
        process: process(task),
        parent: process(Probed::pointer(task, setting!(task.parent))),
        is_new: is_new.into(),
    };
    remember(task, if is_new { NOT_SENT } else { RENAMED })
        && queue::send(&introduction)
        && remember(task, cgroup)
}

#[inline(always)]
fn remember(task: Address, last_sent: u64) -> bool {
    TASKS.insert(task as u64, last_sent, 0).inspect_err(|_| queue::lose()).is_ok()
}

#[inline(always)]
pub fn if_known(task: Address) -> u64 {
    TASKS.get_ptr(task as u64).map_or(0, |_| task as u64)
}

/// Called for each new task, by the one that forks it.
#[inline(always)]
pub fn inherit(child: Address, parent_is_chosen: bool) {
    let is_ours = setting!(follows_our_children) != 0
        && bpf_get_current_pid_tgid() >> 32 == queue::collector_pid()
        && u64::from(Probed::field::<u32>(child, setting!(offsets.task_tgid)))
            != queue::collector_pid();
    if setting!(follows) != 0 && (parent_is_chosen || is_ours) {
        remember(child, NOT_SENT);
    } else {
        let _ = TASKS.remove(child as u64);
    }
}

#[inline(always)]
pub fn introduce_again(task: Address) {
    // SAFETY: the word is copied at once.
    if unsafe { TASKS.get(task as u64) }.is_some_and(|&last_sent| last_sent != NOT_SENT) {
        remember(task, RENAMED);
    }
}

#[inline(always)]
pub fn forget(task: Address) {
    let _ = TASKS.remove(task as u64);
    // Another process may get its number.
    if setting!(follows) != 0 {
        let _ = LISTED.remove(u64::from(Probed::field::<u32>(task, setting!(task.thread))));
    }
}
