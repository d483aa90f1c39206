//! From a task to its cgroup, and from a cgroup to whoever is charged for it.

use aya_ebpf::helpers::{
    bpf_get_current_cgroup_id, bpf_get_current_pid_tgid, bpf_get_current_task,
    bpf_probe_read_kernel,
};
use collector_common::Owner;

use crate::{
    maps::{IGNORED, horizon},
    settings::setting,
};

/// How far a cgroup that the loader has not heard of looks for an ancestor that it has.
const ANCESTORS: u32 = 32;

/// The address of a struct in the kernel.
pub type Address = *const u8;

/// A way to read the kernel's structs. A read that faults gives zero.
pub trait Read {
    fn field<T: Copy + Default>(of: Address, offset: u64) -> T;

    #[inline(always)]
    fn pointer(of: Address, offset: u64) -> Address {
        Self::field(of, offset)
    }
}

/// Plain loads, for pointers whose type the verifier knows.
pub struct Direct;

impl Read for Direct {
    #[inline(always)]
    fn field<T: Copy + Default>(of: Address, offset: u64) -> T {
        // SAFETY: the verifier checks the offset against the struct's BTF, and guards the load.
        unsafe { of.add(offset as usize).cast::<T>().read() }
    }
}

/// A helper call for each field, for any pointer.
pub struct Probed;

impl Read for Probed {
    #[inline(always)]
    fn field<T: Copy + Default>(of: Address, offset: u64) -> T {
        // SAFETY: the helper survives any address, and only integers and pointers are read.
        unsafe { bpf_probe_read_kernel(of.wrapping_add(offset as usize).cast()) }
            .unwrap_or_default()
    }
}

/// A `struct cgroup`.
#[derive(Clone, Copy)]
pub struct Cgroup(pub Address);

impl Cgroup {
    #[inline(always)]
    fn of<R: Read>(task: Address) -> Self {
        let set = R::pointer(task, setting!(offsets.task_cgroups));
        let member = R::pointer(set, setting!(offsets.set_member));
        if setting!(hierarchy) == 0 {
            Self(member)
        } else {
            Self(R::pointer(member, setting!(offsets.css_cgroup)))
        }
    }

    #[inline(always)]
    fn node<R: Read>(self) -> Address {
        R::pointer(self.0, setting!(offsets.cgroup_node))
    }

    #[inline(always)]
    pub fn id<R: Read>(self) -> u64 {
        R::field(self.node::<R>(), setting!(offsets.node_id))
    }

    #[inline(always)]
    pub fn name(self) -> Address {
        Probed::pointer(self.node::<Probed>(), setting!(offsets.node_name))
    }

    #[inline(always)]
    pub fn parent(self) -> Self {
        let state = Probed::pointer(self.0, setting!(offsets.cgroup_parent));
        Self(Probed::pointer(state, setting!(offsets.css_cgroup)))
    }

    /// The cgroup tracepoints fire for every hierarchy, and ids are unique only within one.
    #[inline(always)]
    pub fn is_in_our_hierarchy(self) -> bool {
        let root = Probed::pointer(self.0, setting!(offsets.cgroup_root));
        u64::from(Probed::field::<u32>(root, setting!(offsets.root_hierarchy)))
            == setting!(hierarchy)
    }
}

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
    pub fn blind() -> Owner {
        if bpf_get_current_pid_tgid() == 0 {
            return setting!(idle);
        }
        // SAFETY: the helper has no arguments.
        Owner(unsafe { bpf_get_current_cgroup_id() })
    }

    /// Who is charged while this task runs.
    #[inline(always)]
    pub fn owner(self) -> Owner {
        if self.cgroup == Owner::IDLE {
            return setting!(idle);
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
            return Owner(id | Owner::FOR_UNHEARD);
        }
    }
    Owner::UNATTRIBUTED
}
