//! Counting processes, threads and whole CPUs with the kernel's own counters, which needs no BPF,
//! and for one's own processes no privilege.

use std::{sync::Arc, thread::sleep, time::Duration};

use rustc_hash::FxHashSet;
use rustix::process::Pid;

use super::boundary::Boundary;
use crate::{
    error::{During as _, Failure, Result},
    events::EventSet,
    host::{
        cpus::{Cpu, CpuSet},
        processes::{self, Targets},
    },
    kernel::{
        bpf::raise_limits,
        perf::{Direct, Inheritance, Place, groups_for_direct_counters},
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
    /// One of our children, which is waiting to call `exec`.
    Child(Pid),
}

#[derive(Clone, Debug)]
pub struct Setup {
    pub target: Target,
    /// For a task, `None` is wherever it runs.
    pub cpus: Option<CpuSet>,
    pub per_cpu: bool,
    /// New threads and children are counted too.
    pub inherit: bool,
    pub enabled: bool,
}

struct Leaf {
    counters: Direct,
    subject: usize,
    /// By event.
    owed: Vec<u64>,
}

pub struct DirectCounter {
    events: Arc<EventSet>,
    subjects: Vec<Subject>,
    leaves: Vec<Leaf>,
    unsupported: Vec<bool>,
    targets: Targets,
    boundary: Boundary,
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
            Target::Cpus => (&[][..], false),
            Target::Processes { pids, .. } => (&pids[..], false),
            Target::Threads(tids) => (&tids[..], true),
            Target::Child(pid) => (std::slice::from_ref(pid), true),
        };
        let mut pids = pids.to_vec();
        pids.sort_by_key(|pid| pid.as_raw_pid());
        pids.dedup();
        let awaited = if matches!(setup.target, Target::Child(_)) { &[][..] } else { &pids };
        let targets = Targets::of(awaited, is_thread).map_err(Failure::usage)?;

        let online = CpuSet::online()?;
        let cpus: Vec<_> = match (&setup.cpus, setup.per_cpu || pids.is_empty()) {
            (None, false) => vec![None],
            (cpus, _) => cpus
                .as_ref()
                .map_or(online.clone(), |cpus| cpus.and(&online))
                .iter()
                .map(Some)
                .collect(),
        };
        if let Some(offline) = setup
            .cpus
            .as_ref()
            .map(|cpus| cpus.without(&online))
            .filter(|offline| !offline.is_empty())
        {
            return Err(Failure::usage(format!(
                "CPU {offline} is not online; choose among {online}"
            )));
        }
        let unsupported = vec![false; events.events().len()];
        let mut counter = Self {
            events: events.into(),
            subjects: Vec::new(),
            leaves: Vec::new(),
            unsupported,
            targets,
            boundary: Boundary::default(),
            warnings,
        };
        counter.attach(setup, &pids, &cpus)?;
        if setup.enabled && !matches!(setup.target, Target::Child(_)) {
            counter.set_enabled(true)?;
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
        let lanes = if setup.per_cpu { cpus } else { &[None] };
        let owners: Vec<_> =
            if pids.is_empty() { vec![None] } else { pids.iter().copied().map(Some).collect() };
        let groups = groups_for_direct_counters(&self.events, &mut self.warnings);
        for attempt in 1.. {
            self.leaves.clear();
            let threads = threads_of(&setup.target, pids);
            for (owner, threads) in threads.iter().enumerate() {
                for (&thread, (lane, &cpu)) in threads
                    .iter()
                    .flat_map(|thread| cpus.iter().enumerate().map(move |cpu| (thread, cpu)))
                {
                    let opened = Direct::open(
                        self.events.events(),
                        &groups,
                        Place { thread, cpu },
                        inheritance,
                        &mut self.unsupported,
                        &mut self.warnings,
                    )?;
                    let (subject, owed) =
                        (owner * lanes.len() + lane % lanes.len(), vec![0; self.unsupported.len()]);
                    self.leaves.extend(opened.map(|counters| Leaf { counters, subject, owed }));
                }
            }
            let attached: FxHashSet<_> = threads.into_iter().flatten().collect();
            let strays = || {
                threads_of(&setup.target, pids)
                    .into_iter()
                    .flatten()
                    .filter(|thread| !attached.contains(thread))
                    .collect::<FxHashSet<_>>()
            };
            let first = strays();
            if first.is_empty() {
                break;
            }
            sleep(Duration::from_millis(2));
            if first.is_disjoint(&strays()) {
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
            for (lane, &cpu) in lanes.iter().enumerate() {
                let includes = (0..pids.len())
                    .filter(|&other| below.contains(&pids[other]))
                    .map(|other| other * lanes.len() + lane)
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

    pub fn can_count_any(&self) -> bool {
        self.unsupported.contains(&false)
    }

    pub fn set_enabled(&self, enabled: bool) -> Result<()> {
        self.leaves
            .iter()
            .try_for_each(|leaf| leaf.counters.set_enabled(enabled))
            .during("switch the counters")
    }

    /// `None` if there is no target that could end.
    pub fn has_ended(&self) -> Option<bool> {
        self.targets.have_ended()
    }

    /// The counts since the last report.
    pub fn report(&mut self) -> Result<Report> {
        let mut sums = DirectSums::new(self.subjects.len(), self.unsupported.len());
        let boundary = Boundary::now();
        for Leaf { counters, subject, owed } in &mut self.leaves {
            let add = |event, delta| sums.add(*subject, event, delta, &mut owed[event]);
            counters.advance(add).during("read the counters")?;
        }
        let interval = boundary.since(&std::mem::replace(&mut self.boundary, boundary.clone()));
        let report = sums.report(&self.subjects, &self.unsupported, self.events.clone(), interval);
        self.warnings.extend(report.never_counted().map(|event| Warning::not_counted(&event.name)));
        Ok(report)
    }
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
    if pids.is_empty() { vec![vec![None]] } else { pids.iter().map(of).collect() }
}
