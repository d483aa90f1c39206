//! Loads the BPF programs of `collector sched record`, and reads their records.

use std::{ffi::CString, mem::offset_of, os::fd::OwnedFd, sync::atomic::Ordering::SeqCst};

use aya::maps::{HashMap, Map, MapData, RingBuf};
use aya_obj::generated::BPF_F_MMAPABLE;
use collector_common::sched::{self, Introduction, Moment, Settings, TaskOffsets, VisitCommand};

use super::bpf::{
    MapShape, Offsets, Program, ProgramKind,
    btf::{Btf, VMLINUX},
    fdinfo_number,
    object::{Aligned, Linked, system_error},
    raise_limits,
    shared::Shared,
};
use crate::{
    cgroups::Hierarchy,
    error::{During as _, Failure, Result},
    host::{
        cpus::CpuSet,
        privilege::{Privilege, explain},
    },
};

static OBJECT: &Aligned<[u8]> = &Aligned(*include_bytes!("../recorder.o"));

/// The most selected tasks that can be alive at one time.
pub const MAX_TASKS: u32 = 65_536;
const MAX_LISTED: u32 = 65_536;
/// The tracepoints around interrupts, without `_entry` and `_exit`. Those after the first three are
/// for interrupts between CPUs, of which each architecture has its own.
const INTERRUPTS: [&str; 7] = [
    "softirq",
    "irq_handler",
    "hrtimer_expire",
    "ipi",
    "irq_work",
    "call_function",
    "call_function_single",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Chosen {
    /// All tasks but those in the cgroups that are listed.
    ByCgroup,
    /// The processes that are listed, and what they start.
    ByDescent,
    /// The processes that this one starts, and what they start.
    OurChildren,
}

#[derive(Clone, Copy, Debug)]
pub enum Record {
    Moment(Moment),
    Introduction(Introduction),
}

pub struct Recorder {
    hooks: Vec<(Program, OwnedFd)>,
    visit: Program,
    queue: RingBuf<MapData>,
    listed: HashMap<MapData, u64, u8>,
    shared: Shared,
}

fn task_offsets(btf: &Btf) -> Option<TaskOffsets> {
    let of = |member| btf.offset("task_struct", member);
    Some(TaskOffsets {
        thread: of("pid")?,
        parent: of("real_parent")?,
        name: of("comm")?,
        state: btf.task_state()?,
        runtime: of("se")? + btf.offset("sched_entity", "sum_exec_runtime")?,
        sleeps: of("nvcsw")?,
        exit_code: of("exit_code")?,
    })
}

impl Recorder {
    /// Nothing is recorded until it is switched on.
    pub fn open(hierarchy: &Hierarchy, chosen: Chosen, queue_bytes: u32) -> Result<Self> {
        Privilege::require()?;
        raise_limits();
        let needs_btf = || {
            Failure::unsupported(format!("recording needs the scheduler's types from {VMLINUX}"))
                .with_hint("use a kernel built with CONFIG_DEBUG_INFO_BTF")
        };
        let btf = Btf::of_this_kernel().map_err(|_| needs_btf())?;
        let Ok(Offsets::WithBtf { offsets, switch_type, .. }) =
            Offsets::typed(&btf, hierarchy, &[])
        else {
            return Err(needs_btf());
        };
        let settings = Settings {
            hierarchy: hierarchy.id.into(),
            offsets,
            task: task_offsets(&btf).ok_or_else(needs_btf)?,
            follows: (chosen != Chosen::ByCgroup).into(),
            follows_our_children: (chosen == Chosen::OurChildren).into(),
        };
        let resize = |name: &str, map: &mut MapShape| match name {
            "QUEUE" => map.entries = queue_bytes.max(rustix::param::page_size() as u32),
            "TASKS" => map.entries = MAX_TASKS,
            "LISTED" => map.entries = MAX_LISTED,
            ".data.shared" => map.flags |= BPF_F_MMAPABLE,
            _ => {}
        };
        let mut object = Linked::new(&OBJECT.0, &settings, resize, None)?;

        let raw =
            |program, tracepoint: String| (program, ProgramKind::RawTracepoint, Some(tracepoint));
        let typed = |program, id| (program, ProgramKind::TypedTracepoint(id), None);
        let waking = btf.tracepoint("sched_waking").ok_or_else(needs_btf)?;
        let mut hooks = vec![typed("switch", switch_type), typed("waking", waking)];
        let others = [
            ("forked", "sched_process_fork"),
            ("renamed", "task_rename"),
            ("raise", "softirq_raise"),
        ];
        hooks.extend(others.map(|(program, tracepoint)| raw(program, tracepoint.into())));
        // Each is loaded by itself, since the kernel skips a program that would interrupt itself.
        for name in
            INTERRUPTS.into_iter().filter(|name| btf.tracepoint(&format!("{name}_entry")).is_some())
        {
            let enter = if name == "softirq" { "enter_soft" } else { "enter" };
            hooks.extend([
                raw("leave", format!("{name}_exit")),
                raw(enter, format!("{name}_entry")),
            ]);
        }
        let attach = |(name, kind, tracepoint): (&str, _, Option<String>)| {
            let tracepoint = tracepoint.and_then(|name| CString::new(name).ok());
            object.hook(name, kind, tracepoint.as_deref())
        };
        let hooks = hooks.into_iter().map(attach).collect::<Result<_>>()?;
        let visit = object.load("visit", ProgramKind::RawTracepoint)?;

        // This program stores our process id, as the initial PID namespace has it.
        let greet = object.load("greet", ProgramKind::RawTracepoint)?;
        greet.run_here().map_err(|cause| explain("run a BPF program", cause))?;

        const ACTION: &str = "open the recorder's maps";
        let listed = MapData::from_fd(object.take_map("LISTED")?.into());
        Ok(Self {
            hooks,
            visit,
            queue: object.take_queue("QUEUE", ACTION)?,
            listed: listed
                .and_then(|map| Map::HashMap(map).try_into())
                .map_err(system_error)
                .during(ACTION)?,
            shared: object.take_shared(".data.shared")?,
        })
    }

    fn shared(&self) -> sched::Shared {
        self.shared.header::<_, 3>(0)
    }

    /// Whether we are in the initial PID namespace, whose process ids the BPF programs see.
    pub fn shares_our_pids(&self) -> bool {
        self.shared().collector_pid == u64::from(std::process::id())
    }

    /// The lost records, including each time that the kernel skipped a program because it was
    /// already running on that CPU.
    pub fn lost(&self) -> u64 {
        let skipped =
            self.hooks.iter().filter_map(|(program, _)| fdinfo_number(program, "recursion_misses"));
        self.shared().lost + skipped.sum::<u64>()
    }

    /// See [`Chosen`]. Returns false if the map is full.
    pub fn list(&mut self, id: u64, is_listed: bool) -> bool {
        if is_listed {
            self.listed.insert(id, 1, 0).is_ok()
        } else {
            self.listed.remove(&id).is_ok()
        }
    }

    pub fn switch(&self, is_on: bool) {
        self.shared.element(0)[offset_of!(sched::Shared, is_on) / 8].store(is_on.into(), SeqCst);
    }

    fn visit_each_cpu(&self, command: VisitCommand) -> Result<()> {
        for cpu in CpuSet::online()?.iter() {
            self.visit.run_on(cpu, &[command as u64]).map_err(|cause| {
                explain(format_args!("record the running task of CPU {cpu}"), cause)
            })?;
        }
        Ok(())
    }

    /// Records the task that is on each CPU. Call it after switching on, and after listing.
    pub fn begin(&self) -> Result<()> {
        self.visit_each_cpu(VisitCommand::Begin)
    }

    /// Records that the task on each CPU ran up to now. The programs stay switched on.
    pub fn end(&self) -> Result<()> {
        self.visit_each_cpu(VisitCommand::End)
    }

    pub fn next(&mut self) -> Option<Record> {
        use bytemuck::try_pod_read_unaligned as read;
        let record = self.queue.next()?;
        let moment = read(&record).map(Record::Moment);
        moment.or_else(|_| read(&record).map(Record::Introduction)).ok()
    }
}
