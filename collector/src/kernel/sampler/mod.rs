//! Sampling: the events, the program that sums their samples, and the kernel's records about
//! processes.

mod events;
mod followed;
mod off_cpu;
mod records;
mod tables;

use std::{
    os::fd::{AsFd as _, BorrowedFd, OwnedFd},
    sync::atomic::Ordering,
};

use aya::maps::{MapData, RingBuf};

use collector_common::{
    Owner,
    profile::{FRAMED, PIDS, PIDS_IN_A_ROW, Settings, TaskOffsets, UNCHOSEN, WAITING_THREADS},
};
use events::Opened;
pub use events::{Losses, Rate, Sampled, default_event};
use followed::FollowedProcesses;
use off_cpu::OffCpu;
use records::PerfBuffer;
pub use records::{Mapped, Record};
use rustix::process::Pid;
use tables::Tables;
pub use tables::{Drained, Stack, StackCopy, Sum, Waits};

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
    /// The time that threads spend off the CPU is measured. There must be no events then.
    pub is_off_cpu: bool,
    /// Samples have a [`StackCopy`], except as [`Sampler::set_copying`] says.
    pub copies: bool,
    /// All of them must be online.
    pub cpus: &'a CpuSet,
    pub with_data: bool,
    /// Only the processes that [`FollowedProcesses::set`] names, and their descendants, are
    /// sampled.
    pub follows: bool,
    /// A power of two.
    pub table_bytes: u64,
}

impl Setup<'_> {
    /// A bit for each event of which this is true.
    fn bits(&self, is_set: impl Fn(&Sampled) -> bool) -> u64 {
        (0..).zip(self.events).map(|(bit, one)| u64::from(is_set(one)) << bit).sum()
    }
}

pub struct Sampler {
    pub followed: FollowedProcesses,
    events: Vec<Opened>,
    buffers: Vec<PerfBuffer>,
    tables: Tables,
    ignored: Shared,
    framed_images: Shared,
    off_cpu: Option<OffCpu>,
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
            with_address: setup.bits(Sampled::has_address),
            precise: setup.bits(|one| one.event.modifiers.precise > 0),
            copies: setup.copies.into(),
            bpf_call: libc::SYS_bpf as u64,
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
            "WAITING" if setup.is_off_cpu => map.entries = WAITING_THREADS,
            "DOORBELL" => map.entries = page as u32,
            _ => {}
        };
        let mut object = Linked::new(&OBJECT.0, &settings, resize, None)?;
        let introduce = object.load("introduce", ProgramKind::RawTracepoint)?;
        let can_copy = introduce.run_here().during("start sampling")? != 0;
        if setup.copies && !can_copy {
            return Err(Failure::unsupported("cannot unwind stacks on this kernel")
                .with_cause("a task's registers are not where Linux usually keeps them")
                .with_hint("give --unwind fp, and report this as a bug"));
        }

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

        let off_cpu = setup.is_off_cpu.then(|| OffCpu::attach(&mut object)).transpose()?;

        Ok(Self {
            followed: processes,
            events,
            buffers,
            tables: Tables::new(object.take_shared("CPUS")?, object.take_shared("TABLES")?),
            ignored: object.take_shared("IGNORED")?,
            framed_images: object.take_shared("FRAMED_IMAGES")?,
            off_cpu,
            drain_requests: object.take_queue("DOORBELL", ACTION)?,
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

    /// Whether the samples of a process get a copy. They get one again when another process takes
    /// its place in the cache.
    pub fn set_copying(&self, image: u64, is_copied: bool) {
        let entry = &self.framed_images.element(((image >> 32) % FRAMED) as usize)[0];
        if !is_copied {
            entry.store(image, Ordering::Relaxed);
        } else if entry.load(Ordering::Relaxed) == image {
            entry.store(0, Ordering::Relaxed);
        }
    }

    /// Ends the waits that are still going on, and returns them. Sampling must be off.
    pub fn end_waits(&self) -> Result<Vec<Waits>> {
        self.off_cpu.as_ref().map_or(Ok(Vec::new()), OffCpu::end_waits)
    }

    /// One of these becomes readable when it is time to drain.
    pub fn wakeup_fds(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.buffers.iter().map(|buffer| buffer.event.as_fd()).chain([self.drain_requests.as_fd()])
    }

    /// The sums since the last call.
    pub fn drain(&mut self) -> Result<Drained> {
        while self.drain_requests.next().is_some() {}
        let mut drained = Drained::default();
        for buffer in &self.buffers {
            let interrupt = || buffer.event.read().map(drop).during("interrupt a CPU");
            self.tables.drain(buffer.cpu, interrupt, &mut drained)?;
        }
        Ok(drained)
    }

    /// The records since the last call, with their times. They are in order only within each CPU.
    pub fn records(&mut self) -> Vec<(u64, Record)> {
        self.buffers.iter_mut().flat_map(PerfBuffer::take).collect()
    }

    /// By event. Sampling must be off.
    pub fn losses(&self) -> Result<Vec<Losses>> {
        let state = |cpu| self.tables.state(cpu);
        let states = || self.buffers.iter().map(|buffer| state(buffer.cpu));
        let table_full = |number: usize| states().map(|state| state.lost[number]).sum();
        if self.off_cpu.is_some() {
            let unfollowed_waits = states().map(|state| state.unfollowed_waits).sum();
            return Ok(vec![Losses {
                table_full: table_full(0),
                unfollowed_waits,
                ..Losses::default()
            }]);
        }
        let of = |(number, event): (usize, &Opened)| {
            let losses = event.losses(|cpu| state(cpu).seen[number])?;
            Ok(Losses { table_full: table_full(number), ..losses })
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
    // On arm64 it is the first member of `uw`.
    let thread_pointer = if cfg!(target_arch = "aarch64") { "uw" } else { "fsbase" };
    Ok(TaskOffsets {
        name: offset("task_struct", "comm")?,
        leader: offset("task_struct", "group_leader")?,
        parent: offset("task_struct", "real_parent")?,
        started: offset("task_struct", "start_time")?,
        execs: offset("task_struct", "self_exec_id")?,
        memory: offset("task_struct", "mm")?,
        heap_start: offset("mm_struct", "start_brk")?,
        heap_end: offset("mm_struct", "brk")?,
        main_stack_end: offset("mm_struct", "start_stack")?,
        kernel_stack: offset("task_struct", "stack")?,
        thread_pointer: offset("task_struct", "thread")? + offset("thread_struct", thread_pointer)?,
        state: btf.task_state().map_or_else(|| offset("task_struct", "__state"), Ok)?,
        pid: offset("task_struct", "thread_pid")?,
        pid_level: offset("pid", "level")?,
        pid_numbers: offset("pid", "numbers")?,
    })
}
