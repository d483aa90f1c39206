//! The kernel's `struct cgroup`. Any object whose settings have `offsets` and `hierarchy` may
//! include this file.

use collector_ebpf::{Address, Probed, Read, setting};

/// A `struct cgroup`.
#[derive(Clone, Copy)]
pub struct Cgroup(pub Address);

impl Cgroup {
    #[inline(always)]
    pub fn of<R: Read>(task: Address) -> Self {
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
