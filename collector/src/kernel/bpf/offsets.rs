//! The offsets, in the running kernel, of the struct members that the BPF programs read.

use std::ffi::CStr;

use collector_common::{RecordOffsets, StallOffsets, WaitOffsets, waits::DelayOffsets};

use super::{
    btf::{Btf, VMLINUX},
    stall_offsets::{memory_hooks, stall_offsets},
};
use crate::{
    cgroups::Hierarchy,
    error::{Failure, Result},
    events::tracefs::Tracefs,
    host::read_line,
};

/// How the BPF programs find a task's cgroup, and detect new cgroups.
#[derive(Clone, Debug)]
#[expect(clippy::large_enum_variant, reason = "there is one in a run")]
pub enum Offsets {
    WithBtf {
        offsets: collector_common::Offsets,
        switch_type: u32,
        /// The kernel has a tracepoint at the end of a switch.
        has_arrivals: bool,
        /// Set if lost time events were asked for, and we know this scheduler's structs.
        waits: Option<WaitOffsets>,
        stalls: StallOffsets,
        /// The programs that memory stalls need, and their tracepoints.
        memory_hooks: Vec<(&'static str, &'static CStr)>,
        /// The type of the tracepoint at which a task changes CPU.
        migrate_type: Option<u32>,
    },
    WithoutBtf {
        /// What is wrong with the kernel's BTF.
        reason: String,
        /// The record's layout and the ids of `cgroup_mkdir` and `cgroup_rmdir`, if tracefs is
        /// available.
        events: Option<(RecordOffsets, [u64; 2])>,
    },
}

impl Offsets {
    /// `lost_time` has the lost time events that are to be counted, by their places in a row.
    pub fn find(hierarchy: &Hierarchy, lost_time: &[u64]) -> Result<Self> {
        let btf = Btf::of_this_kernel().map_err(|error| format!("cannot read {VMLINUX}: {error}"));
        match btf.and_then(|btf| Self::typed(&btf, hierarchy, lost_time)) {
            Ok(typed) => Ok(typed),
            Err(reason) if hierarchy.is_v2() => {
                Ok(Self::WithoutBtf { reason, events: Self::trace_events() })
            }
            Err(reason) => Err(Failure::unsupported("counting cgroup v1 needs the kernel's BTF")
                .with_cause(reason)
                .with_hint("use a kernel built with CONFIG_DEBUG_INFO_BTF, or count cgroup v2")),
        }
    }

    pub(in crate::kernel) fn typed(
        btf: &Btf,
        hierarchy: &Hierarchy,
        lost_time: &[u64],
    ) -> Result<Self, String> {
        let with_waits = !lost_time.is_empty();
        let lacks = |what: &dyn std::fmt::Display| format!("{VMLINUX} does not describe {what}");
        let offset = |name, member| {
            btf.offset(name, member).ok_or_else(|| lacks(&format_args!("{name}.{member}")))
        };
        let set_member = match hierarchy.controller() {
            None => offset("css_set", "dfl_cgrp")?,
            Some(controller) => {
                let name =
                    format!("{}_cgrp_id", if controller == "blkio" { "io" } else { controller });
                let index =
                    btf.enum_value("cgroup_subsys_id", &name).ok_or_else(|| lacks(&name))?;
                offset("css_set", "subsys")? + u64::from(index) * size_of::<usize>() as u64
            }
        };
        let offsets = collector_common::Offsets {
            task_tgid: offset("task_struct", "tgid")?,
            task_signal: offset("task_struct", "signal")?,
            signal_threads: offset("signal_struct", "nr_threads")?,
            task_cgroups: offset("task_struct", "cgroups")?,
            set_member,
            css_cgroup: offset("cgroup_subsys_state", "cgroup")?,
            cgroup_parent: offset("cgroup", "self")? + offset("cgroup_subsys_state", "parent")?,
            cgroup_node: offset("cgroup", "kn")?,
            cgroup_root: offset("cgroup", "root")?,
            root_hierarchy: offset("cgroup_root", "hierarchy_id")?,
            node_id: offset("kernfs_node", "id")?,
            node_name: offset("kernfs_node", "name")?,
        };
        let stalls = stall_offsets(btf, lost_time);
        Ok(Self::WithBtf {
            offsets,
            waits: with_waits.then(|| wait_offsets(btf)).flatten(),
            stalls,
            memory_hooks: memory_hooks(btf, &stalls),
            migrate_type: with_waits.then(|| btf.tracepoint("sched_migrate_task")).flatten(),
            has_arrivals: btf.tracepoint("sched_exit_tp").is_some(),
            switch_type: btf.tracepoint("sched_switch").ok_or_else(|| lacks(&"sched_switch"))?,
        })
    }

    fn trace_events() -> Option<(RecordOffsets, [u64; 2])> {
        let tracefs = Tracefs::open().ok()?;
        // The two events are of one class, and so have one layout.
        let field = |name| tracefs.field("cgroup", "cgroup_mkdir", name);
        let (id, id_size) = field("id")?;
        let record = RecordOffsets { root: field("root")?.0, id, id_size, path: field("path")?.0 };
        Some((
            record,
            [tracefs.id("cgroup", "cgroup_mkdir")?, tracefs.id("cgroup", "cgroup_rmdir")?],
        ))
    }

    /// Whether user space gets an event when a cgroup is created or removed.
    pub fn announces(&self) -> bool {
        !matches!(self, Self::WithoutBtf { events: None, .. })
    }
}

fn wait_offsets(btf: &Btf) -> Option<WaitOffsets> {
    let task_state = btf.task_state()?;
    let Some(throttle_count) = btf.offset("cfs_rq", "throttle_count") else {
        return Some(WaitOffsets { task_state, hooks_wakeups: 1, ..WaitOffsets::default() });
    };
    let delays = delay_offsets(btf);
    // The newest first. The clock for load tracking runs slow on a busy CPU at a low frequency.
    let clocks = [
        ("self", "clock", None),
        ("pelt", "clock_pelt", Some("lost_idle_time")),
        ("task", "clock_task", None),
    ];
    clocks.into_iter().find_map(|(name, clock, lost)| {
        Some(WaitOffsets {
            task_state,
            task_queue: btf.offset("task_struct", "se")? + btf.offset("sched_entity", "cfs_rq")?,
            throttle_count,
            throttled_time: btf.offset("cfs_rq", &format!("throttled_clock_{name}_time"))?,
            throttled_since: btf.offset("cfs_rq", &format!("throttled_clock_{name}"))?,
            queue_cpu: btf.offset("cfs_rq", "rq")?,
            cpu_clock: btf.offset("rq", clock)?,
            cpu_clock_lost: lost.map_or(Some(0), |lost| btf.offset("rq", lost))?,
            delays: delays.unwrap_or_default(),
            hooks_wakeups: (delays.is_none() || name != "self").into(),
        })
    })
}

/// `None` unless the scheduler keeps each task's waits.
fn delay_offsets(btf: &Btf) -> Option<DelayOffsets> {
    // Before Linux 5.14 the fields stay 0 unless schedstats or delay accounting is on.
    read_line("/proc/thread-self/schedstat").filter(|line| line != "0 0 0")?;
    let info =
        |member| Some(btf.offset("task_struct", "sched_info")? + btf.offset("sched_info", member)?);
    let entity =
        |member| Some(btf.offset("task_struct", "se")? + btf.offset("sched_entity", member)?);
    Some(DelayOffsets {
        run_delay: info("run_delay")?,
        last_queued: info("last_queued")?,
        arrivals: info("pcount")?,
        migrations: entity("nr_migrations")?,
        is_dequeue_delayed: entity("sched_delayed").unwrap_or(0),
        priority: btf.offset("task_struct", "prio")?,
        clock: btf.offset("rq", "clock")?,
    })
}
