//! Counting processes, threads and whole CPUs with the kernel's own counters, which needs no BPF,
//! and for one's own processes no privilege.

use std::{sync::Arc, thread::sleep, time::Duration};

use rustc_hash::FxHashSet;
use rustix::process::Pid;

use super::{boundary::Boundary, host_row::HostRow, plausibility::Plausibility};
use crate::{
    error::{During as _, Failure, Result},
    events::EventSet,
    host::{
        cpus::{Cpu, CpuSet},
        processes::{self, Targets},
    },
    kernel::{
        bpf::raise_limits,
        perf::{Delta, Direct, Inheritance, Place, groups_for_direct_counters},
    },
    ledger::{DirectSums, Subject},
    model::Report,
    warning::Warning,
};

/// How often attaching starts again because a thread began meanwhile.
const ATTACH_ATTEMPTS: u32 = 8;

#[derive(Clone, Debug)]
pub enum Target {
    Cpus,
    /// With their threads, and with the descendants that they have already if `whole_tree`.
    Processes {
        pids: Vec<Pid>,
        whole_tree: bool,
    },
    Threads(Vec<Pid>),
    /// Every thread that exists at the start.
    AllThreads,
    /// One of our children, which is waiting to call `exec`.
    Child(Pid),
}

#[derive(Clone, Debug)]
pub struct Setup {
    pub target: Target,
    /// For a task, `None` is wherever it runs.
    pub cpus: Option<CpuSet>,
    pub per_cpu: bool,
    /// Each thread that exists at the start has a row, with its id for the process's.
    pub per_thread: bool,
    /// New threads and children are counted too.
    pub inherit: bool,
    pub enabled: bool,
}

/// The counters of one thread or one CPU.
struct OpenCounters {
    counters: Direct,
    /// The index of the report row that they add to.
    subject: usize,
    /// For each event, the nanoseconds that ran uncounted, and have yet to be estimated.
    owed: Vec<u64>,
}

pub struct DirectCounter {
    events: Arc<EventSet>,
    subjects: Vec<Subject>,
    open: Vec<OpenCounters>,
    unsupported: Vec<bool>,
    targets: Targets,
    boundary: Boundary,
    host_row: HostRow,
    plausibility: Plausibility,
    pub warnings: Vec<Warning>,
}

impl DirectCounter {
    pub fn start(mut events: EventSet, setup: &Setup) -> Result<Self> {
        raise_limits();
        let mut warnings = Vec::new();
        if !matches!(setup.target, Target::Cpus)
            && !Direct::may_count_the_kernel()
            && events.keep_to_user_mode()
        {
            warnings.push(Warning::UserModeOnly);
        }
        let (pids, is_thread) = match &setup.target {
            Target::Cpus | Target::AllThreads => (&[][..], false),
            Target::Processes { pids, .. } => (&pids[..], false),
            Target::Threads(tids) => (&tids[..], true),
            Target::Child(pid) => (std::slice::from_ref(pid), true),
        };
        let mut pids = pids.to_vec();
        pids.sort_by_key(|pid| pid.as_raw_pid());
        pids.dedup();
        let awaited = if matches!(setup.target, Target::Child(_)) { &[][..] } else { &pids };
        let targets = Targets::of(awaited, is_thread)?;

        let cpus = cpus_to_open(setup)?;
        let unsupported = vec![false; events.events().len()];
        let mut counter = Self {
            host_row: HostRow::open(&events, setup.per_cpu, &mut warnings)?,
            plausibility: Plausibility::default(),
            events: events.into(),
            subjects: Vec::new(),
            open: Vec::new(),
            unsupported,
            targets,
            boundary: Boundary::default(),
            warnings,
        };
        counter.attach(setup, &pids, &cpus)?;
        if setup.enabled && !matches!(setup.target, Target::Child(_)) {
            counter.set_enabled(true)?;
        }
        counter.host_row.set_enabled(setup.enabled)?;
        // A whole CPU's counters also run while it is idle, so their time says nothing.
        if !matches!(setup.target, Target::Cpus) {
            let is_counted = |event: usize| !counter.unsupported[event];
            counter.plausibility = Plausibility::new(counter.events.events(), is_counted);
        }
        counter.boundary = Boundary::now();
        Ok(counter)
    }

    /// A thread that begins while we attach may have inherited counters or not, and nothing tells
    /// which. So attaching starts again until no such thread is left alive.
    fn attach(&mut self, setup: &Setup, pids: &[Pid], cpus: &[Option<Cpu>]) -> Result<()> {
        let inheritance = Inheritance {
            inherit: setup.inherit,
            enable_on_exec: setup.enabled && matches!(setup.target, Target::Child(_)),
        };
        let row_cpus = if setup.per_cpu { cpus } else { &[None] };
        let mut owners: Vec<_> =
            if pids.is_empty() { vec![None] } else { pids.iter().copied().map(Some).collect() };
        let groups = groups_for_direct_counters(&self.events, &mut self.warnings);
        for attempt in 1.. {
            self.open.clear();
            let mut threads = threads_of(&setup.target, pids);
            if setup.per_thread {
                owners = threads.concat();
                threads = owners.iter().map(|&thread| vec![thread]).collect();
            }
            for (owner, threads) in threads.iter().enumerate() {
                for &thread in threads {
                    for (cpu_index, &cpu) in cpus.iter().enumerate() {
                        let opened = Direct::open(
                            self.events.events(),
                            &groups,
                            Place { thread, cpu },
                            inheritance,
                            &mut self.unsupported,
                            &mut self.warnings,
                        )?;
                        if let Some(counters) = opened {
                            let subject = owner * row_cpus.len() + cpu_index % row_cpus.len();
                            let owed = vec![0; self.unsupported.len()];
                            self.open.push(OpenCounters { counters, subject, owed });
                        }
                    }
                }
            }
            // Somewhere on a machine, a thread is always starting.
            if matches!(setup.target, Target::AllThreads) {
                break;
            }
            let attached: FxHashSet<_> = threads.into_iter().flatten().collect();
            let unattached = || {
                threads_of(&setup.target, pids)
                    .into_iter()
                    .flatten()
                    .filter(|thread| !attached.contains(thread))
                    .collect::<FxHashSet<_>>()
            };
            let first = unattached();
            if first.is_empty() {
                break;
            }
            sleep(Duration::from_millis(2));
            if first.is_disjoint(&unattached()) {
                break;
            }
            if attempt == ATTACH_ATTEMPTS {
                self.warnings.push(Warning::ThreadsMissed);
                break;
            }
        }

        for &owner in &owners {
            let is_tree = matches!(setup.target, Target::Processes { whole_tree: true, .. })
                && owners.len() > 1;
            let below = owner
                .filter(|_| is_tree)
                .map_or(Vec::new(), |pid| processes::descendants(pid, &[]));
            for (cpu_index, &cpu) in row_cpus.iter().enumerate() {
                let includes = (0..pids.len())
                    .filter(|&other| below.contains(&pids[other]))
                    .map(|other| other * row_cpus.len() + cpu_index)
                    .collect();
                self.subjects.push(Subject {
                    pid: owner.map(|pid| pid.as_raw_pid() as u32),
                    cpu,
                    includes,
                });
            }
        }
        Ok(())
    }

    pub fn events(&self) -> &EventSet {
        &self.events
    }

    /// The processes or threads that have rows.
    pub fn tasks(&self) -> Vec<Pid> {
        self.subjects.iter().filter_map(|subject| Pid::from_raw(subject.pid? as i32)).collect()
    }

    pub fn can_count_any(&self) -> bool {
        self.unsupported.contains(&false) || !self.host_row.is_empty()
    }

    pub fn set_enabled(&self, enabled: bool) -> Result<()> {
        self.host_row.set_enabled(enabled)?;
        self.open
            .iter()
            .try_for_each(|open| open.counters.set_enabled(enabled))
            .during("enable or disable the counters")
    }

    /// The processes or threads whose end stops the run.
    pub fn targets(&self) -> &Targets {
        &self.targets
    }

    /// The counts since the last report.
    pub fn report(&mut self) -> Result<Report> {
        let mut sums = DirectSums::new(self.subjects.len(), self.unsupported.len());
        let boundary = Boundary::now();
        let mut totals = vec![Delta::default(); self.unsupported.len()];
        for OpenCounters { counters, subject, owed } in &mut self.open {
            let add = |event: usize, delta| {
                totals[event].add(delta);
                sums.add(*subject, event, delta, &mut owed[event]);
            };
            counters.advance(add).during("read the counters")?;
        }
        let interval = boundary.since(&std::mem::replace(&mut self.boundary, boundary.clone()));
        let mut report =
            sums.report(&self.subjects, &self.unsupported, self.events.clone(), interval);
        self.host_row.add_to(&mut report);
        self.warnings.extend(self.plausibility.observe(|event| totals[event]));
        self.warnings.extend(report.never_counted().map(|event| Warning::not_counted(&event.name)));
        Ok(report)
    }
}

/// The CPUs to open counters on. A single `None` follows a task wherever it runs.
fn cpus_to_open(setup: &Setup) -> Result<Vec<Option<Cpu>>> {
    let online = CpuSet::online()?;
    let cpus = match &setup.cpus {
        Some(cpus) => cpus,
        None if setup.per_cpu || matches!(setup.target, Target::Cpus) => &online,
        None => return Ok(vec![None]),
    };
    let offline = cpus.without(&online);
    if !offline.is_empty() {
        return Err(Failure::usage(format!("CPU {offline} is not online"))
            .with_hint(format!("choose among {online}")));
    }
    Ok(cpus.iter().map(Some).collect())
}

/// For each of `pids`, the threads to attach to now. Whole CPUs are one owner, with no thread.
fn threads_of(target: &Target, pids: &[Pid]) -> Vec<Vec<Option<Pid>>> {
    let of = |&pid: &Pid| match target {
        Target::Processes { whole_tree, .. } => {
            // Without ourselves, whom a shell that is being counted has for a child.
            let except = [pids, &[rustix::process::getpid()]].concat();
            let below = if *whole_tree { processes::descendants(pid, &except) } else { Vec::new() };
            [pid].into_iter().chain(below).flat_map(processes::threads).map(Some).collect()
        }
        _ => vec![Some(pid)],
    };
    match target {
        Target::Cpus => vec![vec![None]],
        Target::AllThreads => {
            vec![processes::all().into_iter().flat_map(processes::threads).map(Some).collect()]
        }
        _ => pids.iter().map(of).collect(),
    }
}
