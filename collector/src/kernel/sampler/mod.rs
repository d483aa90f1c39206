//! Sampling: the events, the program that sums their samples, and what the kernel tells of
//! processes and cgroups meanwhile.

mod events;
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
pub use events::{Rate, Sampled, default_event};
use records::Ring;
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
    /// They are online.
    pub cpus: &'a CpuSet,
    pub with_data: bool,
    /// Only the processes that [`Kin::set`] names, and their descendants, are sampled.
    pub follows: bool,
    /// A power of two.
    pub table_bytes: u64,
}

/// What became of one event's samples, over the whole run.
#[derive(Clone, Copy, Debug, Default)]
pub struct Losses {
    /// They found a table full.
    pub no_room: u64,
    /// The kernel did not run the program. Known only at a fixed period.
    pub skipped: u64,
    pub enabled_ns: u64,
    pub running_ns: u64,
}

/// The processes that are followed.
pub struct Kin(Shared);

impl Kin {
    /// `kin` is one of `collector_common::profile::kin`.
    pub fn set(&self, pid: Pid, kin: u8) {
        let pid = pid.as_raw_pid() as usize;
        let (word, shift) = (pid % PIDS_IN_A_ROW / 8, 8 * (pid % 8));
        let with_it = |word: u64| Some(word & !(0xff << shift) | u64::from(kin) << shift);
        let word = &self.0.element(pid / PIDS_IN_A_ROW)[word];
        let _ = word.fetch_update(Ordering::SeqCst, Ordering::SeqCst, with_it);
    }
}

pub struct Sampler {
    pub kin: Kin,
    events: Vec<Opened>,
    rings: Vec<Ring>,
    tables: Tables,
    ignored: Shared,
    doorbell: RingBuf<MapData>,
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
            room: setup.table_bytes / 8 - 1,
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
            "TABLES" => (map.entries, map.value_size) = (2 * cpus, tables::bytes(settings.room)),
            "KIN" if setup.follows => map.entries = PIDS / PIDS_IN_A_ROW as u32,
            "DOORBELL" => map.entries = page as u32,
            _ => {}
        };
        let constants = [("SETTINGS", bytemuck::bytes_of(&settings))];
        let mut object = Linked::new(&OBJECT.0, &constants, resize, None)?;
        object
            .load("introduce", ProgramKind::RawTracepoint)?
            .run_here()
            .during("start sampling")?;

        let rings = setup.cpus.iter().map(|cpu| Ring::open(cpu, setup.with_data));
        let rings = rings.collect::<Result<Vec<_>>>()?;
        // Before the hook, which would take a child for a stranger's.
        let kin_map = object.take_map("KIN")?;
        let kin = Kin(Shared::of(&kin_map).during(ACTION)?);
        followed.iter().for_each(|&pid| kin.set(pid, collector_common::profile::kin::FOLLOWED));
        let hook =
            || object.hook("forked", ProgramKind::RawTracepoint, Some(c"sched_process_fork"));
        let _fork_hook = setup.follows.then(hook).transpose()?.map(|(_, link)| link);
        let events = setup.events.iter().enumerate();
        let events = events
            .map(|(number, event)| Opened::new(event, number, &object, &rings, setup.with_data))
            .collect::<Result<_>>()?;

        let doorbell = object.take_queue("DOORBELL", ACTION)?;
        let mut shared = |name| Shared::of(&object.take_map(name)?).during(ACTION);
        Ok(Self {
            kin,
            events,
            rings,
            tables: Tables::new(shared("CPUS")?, shared("TABLES")?),
            ignored: shared("IGNORED")?,
            doorbell,
            _fork_hook,
        })
    }

    pub fn set_enabled(&self, enabled: bool) -> Result<()> {
        let gate =
            || self.rings.iter().for_each(|ring| self.tables.set_sampling(ring.cpu, enabled));
        // The gate is open whenever a counter runs, so that every overflow is seen.
        enabled.then(gate);
        self.events.iter().try_for_each(|event| event.set_enabled(enabled))?;
        gate();
        Ok(())
    }

    /// Spares the cost of a cgroup's samples, until another takes its place in the cache.
    pub fn ignore(&self, cgroup: Owner) {
        let place = (cgroup.scatter() % UNCHOSEN) as usize;
        self.ignored.element(place)[0].store(cgroup.0, Ordering::Relaxed);
    }

    /// One is readable when it is time to drain.
    pub fn doorbells(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.rings.iter().map(|ring| ring.event.as_fd()).chain([self.doorbell.as_fd()])
    }

    /// The sums since the last call.
    pub fn drain(&mut self) -> Result<Vec<Sum>> {
        while self.doorbell.next().is_some() {}
        let mut sums = Vec::new();
        for ring in &self.rings {
            let interrupt = || ring.event.read().map(drop).during("interrupt a CPU");
            self.tables.drain(ring.cpu, interrupt, &mut sums)?;
        }
        Ok(sums)
    }

    /// The records since the last call, with their times. Only each CPU's are in order.
    pub fn records(&mut self) -> Vec<(u64, Record)> {
        self.rings.iter_mut().flat_map(Ring::take).collect()
    }

    /// By event. Sampling must be off.
    pub fn losses(&self) -> Result<Vec<Losses>> {
        let state = |cpu| self.tables.state(cpu);
        let of = |(number, event): (usize, &Opened)| {
            let no_room = self.rings.iter().map(|ring| state(ring.cpu).lost[number]).sum();
            Ok(Losses { no_room, ..event.losses(|cpu| state(cpu).seen[number])? })
        };
        self.events.iter().enumerate().map(of).collect()
    }
}

fn needs_btf(reason: impl std::fmt::Display) -> Failure {
    Failure::unsupported(format!(
        "a profile needs the kernel's BTF, and {reason}; use a kernel built with CONFIG_DEBUG_INFO_BTF"
    ))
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
