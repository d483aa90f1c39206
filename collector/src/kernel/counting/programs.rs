//! Loading and attaching the counter's programs, in the form that this kernel allows.

use std::{ffi::CStr, os::fd::OwnedFd};

use aya_obj::generated::{BPF_F_NO_PREALLOC, BPF_F_PRESERVE_ELEMS, bpf_map_type};
use collector_common::Settings;
use perf_event_open_sys::bindings::PERF_TYPE_TRACEPOINT;

use super::Sizes;
use crate::{
    error::Result,
    host::cpus::Cpu,
    kernel::{
        bpf::{
            MapShape, Offsets, Pinning, Program, ProgramKind,
            object::{Aligned, Linked, not_attached},
        },
        perf::{Attr, Counter},
    },
};

const ARRIVALS: &str = "arrived";

static OBJECT: &Aligned<[u8]> = &Aligned(*include_bytes!("../counter.o"));

/// Differs between builds whose BPF programs differ.
pub fn programs_checksum() -> u32 {
    crc32fast::hash(&OBJECT.0)
}

pub(super) fn link(
    mut settings: Settings,
    offsets: &Offsets,
    sizes: &Sizes,
    pinning: Option<&Pinning>,
) -> Result<Linked> {
    match *offsets {
        Offsets::WithBtf { offsets, waits, stalls, .. } => {
            settings.has_offsets = 1;
            settings.stalls = stalls;
            settings.offsets = offsets;
            settings.waits = waits.unwrap_or_default();
        }
        Offsets::WithoutBtf { events, .. } => settings.record = events.unwrap_or_default().0,
    }
    let resize = |name: &str, map: &mut MapShape| {
        sizes.apply(name, map);
        // Otherwise the kernel removes the counters from the map when we close its descriptor.
        if name == "COUNTERS" && pinning.is_some() {
            map.flags |= BPF_F_PRESERVE_ELEMS;
        }
        // Where it is not used it stays a hash map, since older kernels have no task storage.
        if name == "ARRIVALS" && settings.shape.waits != 0 && settings.waits.hooks_wakeups == 0 {
            map.kind = bpf_map_type::BPF_MAP_TYPE_TASK_STORAGE as u32;
            map.entries = 0;
            map.flags = BPF_F_NO_PREALLOC;
        }
    };
    Linked::new(&OBJECT.0, &settings, resize, pinning)
}

/// The attached programs. Dropping this detaches those that are not pinned.
#[derive(Debug)]
pub(super) struct Programs {
    pub flush: Program,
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
        settings: &Settings,
        cpu: Cpu,
        pinning: Option<&Pinning>,
    ) -> Result<Self> {
        let mut links = Vec::new();
        let mut trace_events = Vec::new();
        let mut hook = |name: &str, kind, tracepoint: Option<&CStr>| -> Result<Program> {
            let attach = || object.hook(name, kind, tracepoint);
            let (program, link) = pinning.map_or_else(attach, |pinning| {
                pinning.hook(&format!("{name}_{}", links.len()), attach)
            })?;
            links.push(link);
            Ok(program)
        };
        let switch;
        match *offsets {
            Offsets::WithBtf { switch_type, waits, migrate_type, ref memory_hooks, .. } => {
                let waits = waits.filter(|_| settings.shape.waits != 0);
                let is_plain = waits.is_none() && settings.shape.samples == 0;
                let name = if is_plain { "switch" } else { "switch_full" };
                switch = hook(name, ProgramKind::TypedTracepoint(switch_type), None)?;
                // After the switch hook, which ends the waits that these begin.
                match (waits, migrate_type) {
                    (Some(waits), _) if waits.hooks_wakeups != 0 => {
                        hook("woken", ProgramKind::RawTracepoint, Some(c"sched_wakeup"))?;
                        hook("woken", ProgramKind::RawTracepoint, Some(c"sched_wakeup_new"))?;
                    }
                    (Some(waits), Some(id)) if waits.delays.is_dequeue_delayed != 0 => {
                        hook("migrated", ProgramKind::TypedTracepoint(id), None)?;
                    }
                    _ => {}
                }
                for &(name, tracepoint) in memory_hooks.iter().filter(|_| waits.is_some()) {
                    hook(name, ProgramKind::RawTracepoint, Some(tracepoint))?;
                }
                hook("moved", ProgramKind::RawTracepoint, Some(c"cgroup_attach_task"))?;
                // Removals first, so that every cgroup whose creation is seen has its removal seen.
                hook("removed", ProgramKind::RawTracepoint, Some(c"cgroup_rmdir"))?;
                hook("made", ProgramKind::RawTracepoint, Some(c"cgroup_mkdir"))?;
                if settings.hierarchy != 0 {
                    hook("renamed", ProgramKind::RawTracepoint, Some(c"cgroup_rename"))?;
                }
            }
            Offsets::WithoutBtf { events, .. } => {
                switch = hook("switch_no_btf", ProgramKind::RawTracepoint, Some(c"sched_switch"))?;
                for (name, id) in events.iter().flat_map(|&(_, [made, removed])| {
                    [("removed_no_btf", removed), ("made_no_btf", made)]
                }) {
                    let program = object.load(name, ProgramKind::TraceEvent)?;
                    let attr = Attr {
                        kind: PERF_TYPE_TRACEPOINT,
                        configs: [id, 0, 0, 0],
                        ..Attr::default()
                    };
                    let event = Counter::on_cpu(&attr, cpu, None)
                        .and_then(|event| event.set_program(&program).map(|()| event));
                    trace_events.push(event.map_err(|cause| not_attached(name, cause))?);
                }
            }
        }
        let has_arrivals = matches!(offsets, Offsets::WithBtf { has_arrivals: true, .. });
        let arrived = (has_arrivals && !pinning.is_some_and(|pinning| pinning.pins.has(ARRIVALS)))
            .then(|| object.load("arrived", ProgramKind::RawTracepoint))
            .transpose()?;
        Ok(Self {
            switch,
            arrived,
            flush: object.load("flush", ProgramKind::RawTracepoint)?,
            links,
            _trace_events: trace_events,
        })
    }

    /// Attaches the program that detects missed switches, once this kernel has been seen to miss
    /// one. If that fails, the switch hook keeps correcting for them, less exactly.
    pub fn watch_arrivals(&mut self, pinning: Option<&Pinning>) {
        let attach = |program: Program| program.attach(Some(c"sched_exit_tp")).ok();
        let Some(link) = self.arrived.take().and_then(attach) else { return };
        if let Some(pinning) = pinning {
            let _ = pinning.pins.pin(ARRIVALS, &link);
        }
        self.links.push(link);
    }
}
