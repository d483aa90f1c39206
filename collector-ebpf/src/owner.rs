//! From a task to its cgroup, and from a cgroup to whoever is charged for it.

use aya_ebpf::helpers::{
    bpf_get_current_cgroup_id, bpf_get_current_pid_tgid, bpf_get_current_task,
};
use collector_common::Owner;
pub use collector_ebpf::{Address, Direct, Probed, Read};

pub use crate::cgroup::Cgroup;
use crate::{
    maps::{IGNORED, horizon},
    settings::setting,
};

/// For a cgroup that user space does not know: how many levels are searched for one that it does.
const ANCESTORS: u32 = 32;

/// A task, as far as counting cares.
#[derive(Clone, Copy)]
pub struct Running {
    pub process: u32,
    /// The cgroup's id, or `Owner::IDLE`.
    pub cgroup: Owner,
    address: Cgroup,
}

impl Running {
    #[inline(always)]
    pub fn task<R: Read>(task: Address) -> Self {
        let process = R::field(task, setting!(offsets.task_tgid));
        if process == 0 {
            return Self { process, cgroup: Owner::IDLE, address: Cgroup(core::ptr::null()) };
        }
        let address = Cgroup::of::<R>(task);
        Self { process, cgroup: Owner(address.id::<R>()), address }
    }

    #[inline(always)]
    pub fn current() -> Self {
        // SAFETY: the helper has no arguments.
        Self::task::<Probed>(unsafe { bpf_get_current_task() } as Address)
    }

    /// The owner of the current task, found without any offset. It follows cgroup v2 only.
    #[inline(always)]
    pub fn without_btf() -> Owner {
        if bpf_get_current_pid_tgid() == 0 {
            return Owner(setting!(idle));
        }
        // SAFETY: the helper has no arguments.
        Owner(unsafe { bpf_get_current_cgroup_id() })
    }

    /// Who is charged while this task runs.
    #[inline(always)]
    pub fn owner(self) -> Owner {
        if self.cgroup == Owner::IDLE {
            return Owner(setting!(idle));
        }
        // The subtraction also catches the id 0 of a failed read.
        if self.cgroup.0.wrapping_sub(1) >= horizon() - 1 {
            core::hint::cold_path();
            return announced_ancestor(self.address);
        }
        if is_ignored(self.cgroup) { Owner::OUTSIDE } else { self.cgroup }
    }
}

#[inline(always)]
fn is_ignored(cgroup: Owner) -> bool {
    let buckets = setting!(ignore_buckets);
    if buckets == 0 {
        return false;
    }
    let Some(bucket) = IGNORED.get((cgroup.scatter() & (buckets - 1)) as u32) else { return false };
    for &id in bucket {
        if id == Owner::NONE {
            return false;
        }
        if id == cgroup {
            return true;
        }
    }
    false
}

#[inline(never)]
fn announced_ancestor(mut cgroup: Cgroup) -> Owner {
    for _ in 0..ANCESTORS {
        cgroup = cgroup.parent();
        let id = cgroup.id::<Probed>();
        if id == 0 {
            break;
        }
        if id < horizon() {
            return Owner(id | Owner::FOR_UNKNOWN_DESCENDANTS);
        }
    }
    Owner::UNATTRIBUTED
}
