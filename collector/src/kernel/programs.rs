//! Loading and attaching the counter's programs, in the form that this kernel allows.

use std::{ffi::CStr, os::fd::OwnedFd};

use aya_obj::generated::BPF_F_PRESERVE_ELEMS;
use collector_common::{RecordOffsets, Settings};
use perf_event_open_sys::bindings::PERF_TYPE_TRACEPOINT;

use super::{
    Keep, Sizes,
    bpf::{MapShape, Program, ProgramKind},
    btf::{Btf, VMLINUX},
    object::Linked,
    perf::{Attr, Counter},
};
use crate::{
    cgroups::Hierarchy,
    error::{Error, Result},
    events::tracefs::Tracefs,
    host::{cpus::Cpu, privilege::explain},
};

const ARRIVALS: &str = "arrived";

/// How the kernel side finds a task's cgroup, and hears of new ones.
#[derive(Clone, Debug)]
pub enum Offsets {
    Typed {
        offsets: collector_common::Offsets,
        switch_type: u32,
        /// The kernel has a tracepoint at the end of a switch.
        has_arrivals: bool,
    },
    Blind {
        /// What is wrong with the kernel's BTF.
        reason: String,
        /// The record's layout and the ids of `cgroup_mkdir` and `cgroup_rmdir`, given tracefs.
        events: Option<(RecordOffsets, [u64; 2])>,
    },
}

impl Offsets {
    pub fn find(hierarchy: &Hierarchy) -> Result<Self> {
        let btf = Btf::of_this_kernel().map_err(|error| format!("cannot read {VMLINUX}: {error}"));
        match btf.and_then(|btf| Self::typed(&btf, hierarchy)) {
            Ok(typed) => Ok(typed),
            Err(reason) if hierarchy.is_v2() => {
                Ok(Self::Blind { reason, events: Self::trace_events() })
            }
            Err(reason) => Err(Error::Unsupported(format!(
                "counting cgroup v1 needs the kernel's BTF, and {reason}; use a kernel built with CONFIG_DEBUG_INFO_BTF, or count cgroup v2"
            ))),
        }
    }

    fn typed(btf: &Btf, hierarchy: &Hierarchy) -> Result<Self, String> {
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
        Ok(Self::Typed {
            offsets,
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

    /// Whether the loader is told of cgroups as they are made and removed.
    pub fn announces(&self) -> bool {
        !matches!(self, Self::Blind { events: None, .. })
    }
}

/// `include_bytes` alone gives no alignment, and the ELF reader wants it.
#[repr(C, align(8))]
struct Aligned<T: ?Sized>(T);

static OBJECT: &Aligned<[u8]> = &Aligned(*include_bytes!("counter.o"));

/// Differs between builds whose kernel sides do.
pub fn layout() -> u32 {
    crc32fast::hash(&OBJECT.0)
}

pub(super) fn link(
    mut settings: Settings,
    offsets: &Offsets,
    sizes: &Sizes,
    keep: Option<&Keep>,
) -> Result<Linked> {
    match *offsets {
        Offsets::Typed { offsets, .. } => (settings.has_offsets, settings.offsets) = (1, offsets),
        Offsets::Blind { events, .. } => settings.record = events.unwrap_or_default().0,
    }
    let level = if log::log_enabled!(log::Level::Debug) { log::Level::Debug as u8 } else { 0 };
    let constants = [("SETTINGS", bytemuck::bytes_of(&settings)), (aya_log::LEVEL, &[level])];
    let resize = |name: &str, map: &mut MapShape| {
        sizes.apply(name, map);
        // Or the counters would leave the map with the descriptor through which they came.
        if name == "COUNTERS" && keep.is_some() {
            map.flags |= BPF_F_PRESERVE_ELEMS;
        }
    };
    Linked::new(&OBJECT.0, &constants, resize, keep)
}

/// The attached programs. Dropping this detaches those that are not pinned.
#[derive(Debug)]
pub(super) struct Programs {
    pub settle: Program,
    pub switch: Program,
    /// Loaded, and not attached until it is needed.
    arrived: Option<Program>,
    links: Vec<OwnedFd>,
    _trace_events: Vec<Counter>,
}

impl Programs {
    /// `cpu` is any that is online.
    pub fn attach(
        object: &Linked,
        offsets: &Offsets,
        is_v1: bool,
        cpu: Cpu,
        keep: Option<&Keep>,
    ) -> Result<Self> {
        let (mut links, mut trace_events) = (Vec::new(), Vec::new());
        let mut hook = |name: &str, kind, tracepoint: Option<&CStr>| -> Result<Program> {
            let attach = || {
                let program = object.load(name, kind)?;
                let link = program.attach(tracepoint).map_err(|cause| {
                    explain(format_args!("attach the BPF program {name}"), cause)
                })?;
                Ok((program, link))
            };
            let (program, link) = keep.map_or_else(attach, |keep| keep.hook(name, attach))?;
            links.push(link);
            Ok(program)
        };
        let switch;
        match *offsets {
            Offsets::Typed { switch_type, .. } => {
                switch = hook("switch", ProgramKind::TypedTracepoint(switch_type), None)?;
                hook("moved", ProgramKind::RawTracepoint, Some(c"cgroup_attach_task"))?;
                // Removals first: a cgroup that was heard of is then sure to be forgotten.
                hook("removed", ProgramKind::RawTracepoint, Some(c"cgroup_rmdir"))?;
                hook("made", ProgramKind::RawTracepoint, Some(c"cgroup_mkdir"))?;
                if is_v1 {
                    hook("renamed", ProgramKind::RawTracepoint, Some(c"cgroup_rename"))?;
                }
            }
            Offsets::Blind { events, .. } => {
                switch = hook("switch_blind", ProgramKind::RawTracepoint, Some(c"sched_switch"))?;
                for (name, id) in events.iter().flat_map(|&(_, [made, removed])| {
                    [("removed_blind", removed), ("made_blind", made)]
                }) {
                    let program = object.load(name, ProgramKind::TraceEvent)?;
                    let attr = Attr {
                        kind: PERF_TYPE_TRACEPOINT,
                        configs: [id, 0, 0, 0],
                        ..Attr::default()
                    };
                    let event = Counter::on_cpu(&attr, cpu, None)
                        .and_then(|event| event.set_program(&program).map(|()| event));
                    trace_events.push(event.map_err(|cause| {
                        explain(format_args!("attach the BPF program {name}"), cause)
                    })?);
                }
            }
        }
        let has_arrivals = matches!(offsets, Offsets::Typed { has_arrivals: true, .. });
        let arrived = (has_arrivals && !keep.is_some_and(|keep| keep.pins.has(ARRIVALS)))
            .then(|| object.load("arrived", ProgramKind::RawTracepoint))
            .transpose()?;
        Ok(Self {
            switch,
            arrived,
            settle: object.load("settle", ProgramKind::RawTracepoint)?,
            links,
            _trace_events: trace_events,
        })
    }

    /// For a kernel that has been found not to trace every switch. If the attachment fails, the
    /// hook goes on making up for them less exactly.
    pub fn watch_arrivals(&mut self, keep: Option<&Keep>) {
        let attach = |program: Program| program.attach(Some(c"sched_exit_tp")).ok();
        let Some(link) = self.arrived.take().and_then(attach) else { return };
        let _ = keep.map(|keep| keep.pins.pin(ARRIVALS, &link));
        self.links.push(link);
    }
}
