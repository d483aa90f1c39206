//! Sampling: the events, the program that sums their samples, and the kernel's records about
//! processes.

mod events;
mod followed;
mod records;
mod tables;

use std::{
    os::fd::{AsFd as _, BorrowedFd, OwnedFd},
    sync::atomic::Ordering,
};

use aya::maps::{MapData, RingBuf};

use collector_common::{
    Owner,
    profile::{PIDS, PIDS_IN_A_ROW, Settings, TaskOffsets, UNCHOSEN},
};
use events::Opened;
pub use events::{Losses, Rate, Sampled, default_event};
use followed::FollowedProcesses;
use records::PerfBuffer;
pub use records::{Mapped, Record};
use rustix::process::Pid;
pub use tables::Sum;
use tables::Tables;

use super::{
    bpf::{
        MapShape, ProgramKind,
        btf::{Btf, VMLINUX},
        object::{Aligned, Linked},
        shared::Shared,
    },
    counting::CgroupListener,
};
use crate::{
    error::{During as _, Failure, Result},
    host::cpus::CpuSet,
};

static OBJECT: &Aligned<[u8]> = &Aligned(*include_bytes!("../sampler.o"));

pub struct Setup<'a> {
    pub events: &'a [Sampled],
    /// All of them must be online.
    pub cpus: &'a CpuSet,
    pub with_data: bool,
    /// Only the processes that [`FollowedProcesses::set`] names, and their descendants, are
    /// sampled.
    pub follows: bool,
    /// A power of two.
    pub table_bytes: u64,
}

pub struct Sampler {
    pub followed: FollowedProcesses,
    events: Vec<Opened>,
    buffers: Vec<PerfBuffer>,
    tables: Tables,
    ignored: Shared,
    drain_requests: RingBuf<MapData>,
    _fork_hook: Option<OwnedFd>,
}

impl Sampler {
    /// Records flow from here on, and samples once [`Self::set_enabled`] says so.
    pub fn open(listener: &CgroupListener, setup: &Setup<'_>, followed: &[Pid]) -> Result<Self> {
        const ACTION: &str = "map the tables of samples";
        let page = rustix::param::page_size() as u64;
        let settings = Settings {
            hierarchy: listener.hierarchy.into(),
            offsets: listener.offsets,
            task: task_offsets()?,
            is_arm64: cfg!(target_arch = "aarch64").into(),
            capacity: setup.table_bytes / 8 - 1,
            page_mask: if setup.with_data { !(page - 1) } else { 0 },
            with_address: (0..)
                .zip(setup.events)
                .map(|(bit, one)| u64::from(one.has_address()) << bit)
                .sum(),
            follows: setup.follows.into(),
            trace_period: setup.events.iter().find_map(Sampled::trace_period).unwrap_or(1),
        };
        let cpus = CpuSet::limit()?;
        let resize = |name: &str, map: &mut MapShape| match name {
            "CPUS" => map.entries = cpus,
            "TABLES" => {
                map.entries = 2 * cpus;
                map.value_size = tables::bytes(settings.capacity);
            }
            "KIN" if setup.follows => map.entries = PIDS / PIDS_IN_A_ROW as u32,
            "DOORBELL" => map.entries = page as u32,
            _ => {}
        };
        let mut object = Linked::new(&OBJECT.0, &settings, resize, None)?;
        object
            .load("introduce", ProgramKind::RawTracepoint)?
            .run_here()
            .during("start sampling")?;

        let buffers = setup.cpus.iter().map(|cpu| PerfBuffer::open(cpu, setup.with_data));
        let buffers = buffers.collect::<Result<Vec<_>>>()?;
        // The map is filled before the fork hook is attached, or that hook would mark the children
        // of these processes as not followed.
        let followed_map = object.take_map("KIN")?;
        let processes = FollowedProcesses(Shared::of(&followed_map).during(ACTION)?);
        for &pid in followed {
            processes.set(pid, collector_common::profile::follow_state::FOLLOWED);
        }
        let mut _fork_hook = None;
        if setup.follows {
            let (_, link) =
                object.hook("forked", ProgramKind::RawTracepoint, Some(c"sched_process_fork"))?;
            _fork_hook = Some(link);
        }
        let events = setup.events.iter().enumerate();
        let events = events
            .map(|(number, event)| Opened::new(event, number, &object, &buffers, setup.with_data))
            .collect::<Result<_>>()?;

        let drain_requests = object.take_queue("DOORBELL", ACTION)?;
        let mut shared = |name| Shared::of(&object.take_map(name)?).during(ACTION);
        Ok(Self {
            followed: processes,
            events,
            buffers,
            tables: Tables::new(shared("CPUS")?, shared("TABLES")?),
            ignored: shared("IGNORED")?,
            drain_requests,
            _fork_hook,
        })
    }

    pub fn set_enabled(&self, enabled: bool) -> Result<()> {
        let set_sampling = || {
            for buffer in &self.buffers {
                self.tables.set_sampling(buffer.cpu, enabled);
            }
        };
        // The program samples for as long as any counter runs, so that it sees every overflow.
        if enabled {
            set_sampling();
        }
        for event in &self.events {
            event.set_enabled(enabled)?;
        }
        if !enabled {
            set_sampling();
        }
        Ok(())
    }

    /// Stops the program from recording a cgroup's samples, until another takes its place in the
    /// cache.
    pub fn ignore(&self, cgroup: Owner) {
        let place = (cgroup.scatter() % UNCHOSEN) as usize;
        self.ignored.element(place)[0].store(cgroup.0, Ordering::Relaxed);
    }

    /// One of these becomes readable when it is time to drain.
    pub fn wakeup_fds(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.buffers.iter().map(|buffer| buffer.event.as_fd()).chain([self.drain_requests.as_fd()])
    }

    /// The sums since the last call.
    pub fn drain(&mut self) -> Result<Vec<Sum>> {
        while self.drain_requests.next().is_some() {}
        let mut sums = Vec::new();
        for buffer in &self.buffers {
            let interrupt = || buffer.event.read().map(drop).during("interrupt a CPU");
            self.tables.drain(buffer.cpu, interrupt, &mut sums)?;
        }
        Ok(sums)
    }

    /// The records since the last call, with their times. They are in order only within each CPU.
    pub fn records(&mut self) -> Vec<(u64, Record)> {
        self.buffers.iter_mut().flat_map(PerfBuffer::take).collect()
    }

    /// By event. Sampling must be off.
    pub fn losses(&self) -> Result<Vec<Losses>> {
        let state = |cpu| self.tables.state(cpu);
        let of = |(number, event): (usize, &Opened)| {
            let table_full = self.buffers.iter().map(|buffer| state(buffer.cpu).lost[number]).sum();
            Ok(Losses { table_full, ..event.losses(|cpu| state(cpu).seen[number])? })
        };
        self.events.iter().enumerate().map(of).collect()
    }
}

fn needs_btf(reason: impl std::fmt::Display) -> Failure {
    Failure::unsupported("a profile needs the kernel's BTF")
        .with_cause(reason.to_string())
        .with_hint("use a kernel built with CONFIG_DEBUG_INFO_BTF")
}

fn task_offsets() -> Result<TaskOffsets> {
    let btf = Btf::of_this_kernel().map_err(needs_btf)?;
    let offset = |name, member| {
        let lacks = || needs_btf(format_args!("{VMLINUX} does not describe {name}.{member}"));
        btf.offset(name, member).ok_or_else(lacks)
    };
    Ok(TaskOffsets {
        name: offset("task_struct", "comm")?,
        leader: offset("task_struct", "group_leader")?,
        parent: offset("task_struct", "real_parent")?,
        started: offset("task_struct", "start_time")?,
        execs: offset("task_struct", "self_exec_id")?,
        memory: offset("task_struct", "mm")?,
        heap_start: offset("mm_struct", "start_brk")?,
        heap_end: offset("mm_struct", "brk")?,
        pid: offset("task_struct", "thread_pid")?,
        pid_level: offset("pid", "level")?,
        pid_numbers: offset("pid", "numbers")?,
    })
}
