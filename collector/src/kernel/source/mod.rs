//! The running kernel side: counters on every CPU, the hooks, and the epochs.

mod handover;
mod vitals;

use std::collections::BTreeMap;

use aya_log::EbpfLogger;
use collector_common::{COUNTERS_ENDED, Order, Owner, Settings, TRY_AGAIN};
use rustix::process::Resource;
use vitals::Gauge;
pub use vitals::Vitals;

use super::{
    Keep, Offsets, Plan, Sample, Sizes,
    bpf::Map,
    counters::Counters,
    ignored::Ignored,
    notes::Notes,
    object::raise_limit,
    programs::{Programs, link},
    shared::Shared,
    tables::Tables,
};
use crate::{
    error::{During as _, Error, Result},
    host::{
        cpus::{Cpu, CpuSet},
        privilege::explain,
    },
    warning::{Warning, Warnings},
};

/// The kernel's own "not supported", which libc has no name for.
const ENOTSUPP: i32 = 524;

/// What is counted, and for whom.
#[derive(Clone, Debug)]
pub struct Scope {
    pub hierarchy: u32,
    /// Online or not.
    pub cpus: CpuSet,
    pub per_cpu: bool,
    pub max_cgroups: u32,
    pub counts_idle: bool,
    /// Some cgroups may be outside the selection.
    pub ignores: bool,
    pub notes_takings: bool,
}

pub struct Source {
    // First, so that the hooks are gone before their counters.
    programs: Programs,
    pub plan: Plan,
    scope: Scope,
    counters_map: Map,
    /// The CPUs that are being counted.
    counters: BTreeMap<Cpu, Counters>,
    /// The CPUs that were given up, each with the last epoch in which it may have rows.
    given_up: Vec<(Cpu, u32)>,
    tables: Tables,
    epoch: u32,
    keep: Option<Keep>,
    /// An epoch that has been read and not cleared, and its CPUs.
    unsaved: Option<(u32, Vec<Cpu>)>,
    is_counting: bool,
    /// The CPUs that have no counters are not new ones.
    is_reopening: bool,
    has_lost_a_cpu: bool,
    gauge: Gauge,
    logger: Option<EbpfLogger<&'static dyn log::Log>>,
    pub notes: Notes,
    pub ignored: Ignored,
    pub warnings: Warnings,
}

impl Source {
    /// Makes room for the descriptors of many CPUs, and for maps on kernels before 5.11.
    pub fn raise_limits() {
        raise_limit(Resource::Nofile);
        raise_limit(Resource::Memlock);
    }

    /// Opens the counters and attaches the hooks. From here on changes to the hierarchy are noted;
    /// nothing is counted before [`Source::begin`], unless another loader's work is resumed.
    pub fn open(
        mut plan: Plan,
        offsets: &Offsets,
        scope: Scope,
        keep: Option<Keep>,
    ) -> Result<Self> {
        let cpu_limit = CpuSet::possible()?.iter().next_back().map_or(1, |last| last.0 + 1);
        let ignores = scope.ignores && matches!(offsets, Offsets::Typed { .. });
        let mut sizes = Sizes::new(
            plan.shape,
            cpu_limit.into(),
            scope.max_cgroups.into(),
            scope.per_cpu,
            ignores,
        );
        sizes.notes_takings = scope.notes_takings;
        let settings = Settings {
            notes_takings: scope.notes_takings.into(),
            shape: plan.shape,
            slots: sizes.slots,
            per_cpu: scope.per_cpu.into(),
            ignore_buckets: sizes.ignore_buckets,
            idle: if scope.counts_idle { Owner::IDLE } else { Owner::OUTSIDE },
            hierarchy: scope.hierarchy.into(),
            ..Settings::default()
        };
        let mut object = link(settings, offsets, &sizes, keep.as_ref())?;
        let gauge = Gauge::new(object.map_bytes(), sizes.spill_rows);
        let resume_at = keep.as_ref().and_then(|keep| keep.resume_at);
        let counters_map = object.take_map("COUNTERS")?;

        // Before the hook is attached: a tracepoint's users run in the order of their arrival, and
        // a count of `sched:sched_switch` belongs to the task that leaves.
        let mut counters = BTreeMap::new();
        let online = CpuSet::online()?;
        for cpu in scope.cpus.and(&online).iter().filter(|_| resume_at.is_none()) {
            counters.extend(open_cpu(cpu, &plan, &counters_map)?.map(|opened| (cpu, opened)));
        }
        plan.trials = Default::default();

        let any_cpu = online.iter().next().unwrap_or(Cpu(0));
        let programs =
            Programs::attach(&object, offsets, scope.hierarchy != 0, any_cpu, keep.as_ref())?;
        let logger = log::log_enabled!(log::Level::Debug)
            .then(|| programs.settle.id())
            .flatten()
            .and_then(|id| {
                EbpfLogger::init_from_id(id)
                    .inspect_err(|error| log::warn!("cannot read the kernel side's log: {error}"))
                    .ok()
            });
        let mut warnings = Warnings::default();
        warnings.extend(plan.warnings.drain(..));
        let mut source = Self {
            tables: Tables::take(&mut object, &sizes, plan.shape)?,
            notes: Notes::take(&mut object, keep.as_ref().map(|keep| &keep.journal))?,
            ignored: Ignored {
                buckets: Shared::of(&object.take_map("IGNORED")?)
                    .during("map the kernel's tables")?,
                count: sizes.ignore_buckets,
            },
            warnings,
            has_lost_a_cpu: false,
            given_up: Vec::new(),
            epoch: 0,
            is_counting: false,
            is_reopening: false,
            unsaved: None,
            keep,
            gauge,
            programs,
            plan,
            scope,
            counters_map,
            counters,
            logger,
        };
        resume_at.map_or(Ok(()), |epoch| source.resume(epoch)).map(|()| source)
    }

    /// Starts counting on every CPU.
    pub fn begin(&mut self) -> Result<()> {
        self.is_counting = true;
        self.each_cpu(|source, cpu| source.begin_on(cpu))?;
        self.adopt_new_cpus()
    }

    fn begin_on(&mut self, cpu: Cpu) -> Result<bool> {
        let is_alive = self.order(cpu, Order::Begin)?;
        self.counters[&cpu].set_enabled(true).during("enable the counters")?;
        Ok(is_alive)
    }

    pub fn is_counting(&self) -> bool {
        self.is_counting
    }

    /// Settles every CPU into the next epoch, and replaces `sample` with the one that they left.
    /// With `and_end`, each CPU stops counting at that same moment.
    pub fn drain(&mut self, sample: &mut Sample, and_end: bool) -> Result<()> {
        self.clear_unsaved()?;
        let left = self.epoch;
        self.epoch += 1;
        self.is_counting &= !and_end;
        self.each_cpu(|source, cpu| {
            if and_end {
                source.counters[&cpu].set_enabled(false).during("disable the counters")?;
            }
            source.order(cpu, if and_end { Order::End } else { Order::Settle })
        })?;
        sample.clear();
        let cpus = self.counters.keys().copied().chain(self.given_up.iter().map(|&(cpu, _)| cpu));
        let mut cpus: Vec<_> = cpus.collect();
        cpus.sort_unstable();
        cpus.dedup();
        self.tables.read(left, &cpus, self.keep.is_none(), sample).during("read the spill map")?;
        self.unsaved = self.keep.is_some().then_some((left, cpus));
        self.given_up.retain(|&(_, last)| last > left);
        self.reconcile_clocks(sample);
        if self.notes.has_lost_waits() {
            self.warnings.push(Warning::WaitsMissed { max_cgroups: self.scope.max_cgroups });
        }
        self.gauge.vitals.rows = sample.len();
        if self.gauge.look(&self.tables, &self.scope.cpus) {
            self.warnings.push(Warning::ReadsFailed);
        }
        if self.counters.keys().any(|&cpu| self.tables.state(cpu).missed_a_switch != 0) {
            self.programs.watch_arrivals(self.keep.as_ref());
        }
        if let Some(logger) = &mut self.logger {
            logger.flush();
        }
        self.adopt_new_cpus()
    }

    /// Charges the CPUs that run `process` for the time up to now, and has them look at its cgroup
    /// again. `None` means every CPU.
    pub fn refresh(&mut self, process: Option<u32>) -> Result<()> {
        self.each_cpu(|source, cpu| {
            let state = source.tables.state(cpu);
            let is_concerned =
                state.counting != 0 && process.is_none_or(|process| state.process == process);
            if is_concerned { source.order(cpu, Order::Settle) } else { Ok(true) }
        })
    }

    /// When each CPU that is being counted was last settled, on the monotonic clock.
    pub fn settled_at(&self) -> impl Iterator<Item = (Cpu, u64)> {
        self.counters.keys().map(|&cpu| (cpu, self.tables.state(cpu).settled_at))
    }

    /// By event, what `read(2)` gives for its counters. `None` for an event that has none, and for
    /// all once a CPU has been given up, since going offline breaks its groups apart.
    pub fn totals(&self) -> Vec<Option<u64>> {
        let mut totals = vec![None; self.plan.columns.len()];
        for counters in self.counters.values().filter(|_| !self.has_lost_a_cpu) {
            for (index, group) in self.plan.groups.iter().enumerate() {
                let counts = counters.read(index).ok().flatten().unwrap_or_default().counts;
                for (event, count) in group
                    .members
                    .iter()
                    .zip(counts)
                    .filter_map(|(member, count)| Some((member.event?, count)))
                {
                    *totals[event].get_or_insert(0) += count;
                }
            }
        }
        totals
    }

    /// Runs `step` for each CPU, always in the same order, so that every CPU's interval has the
    /// same length. A CPU for which it returns false has lost its counters, and is given up.
    fn each_cpu(&mut self, mut step: impl FnMut(&mut Self, Cpu) -> Result<bool>) -> Result<()> {
        let mut next = self.counters.keys().next().copied();
        while let Some(cpu) = next {
            if !step(self, cpu)? {
                self.give_up(cpu)?;
            }
            next = self.counters.range(Cpu(cpu.0 + 1)..).next().map(|(&cpu, _)| cpu);
        }
        Ok(())
    }

    /// Returns whether the CPU is online and its counters are alive.
    fn order(&self, cpu: Cpu, order: Order) -> Result<bool> {
        let run = || self.programs.settle.run_on(cpu, &[order as u64, self.epoch.into()]);
        let mut answer = run();
        while matches!(answer, Ok(Some(TRY_AGAIN))) {
            answer = run();
        }
        let answer = answer.map_err(|cause| match cause.raw_os_error() {
            Some(libc::EINVAL | ENOTSUPP) => Error::Unsupported(
                "this kernel cannot run a BPF program on a chosen CPU; use Linux 5.10 or later"
                    .into(),
            ),
            _ => explain(format_args!("settle CPU {cpu}"), cause),
        })?;
        Ok(answer.is_some_and(|answer| answer != COUNTERS_ENDED))
    }

    /// Stops counting a CPU that has been offline. Its rows stay until their epochs are drained.
    fn give_up(&mut self, cpu: Cpu) -> Result<()> {
        self.tables.stop_counting(cpu);
        // If it has come back meanwhile, this waits for a hook that has not seen the store.
        self.order(cpu, Order::End)?;
        self.counters.remove(&cpu);
        self.has_lost_a_cpu = true;
        self.given_up.push((cpu, self.epoch));
        Ok(())
    }

    fn adopt_new_cpus(&mut self) -> Result<()> {
        if !self.is_counting {
            return Ok(());
        }
        let is_news = !std::mem::take(&mut self.is_reopening);
        if self.counters.len() == self.scope.cpus.len() {
            return Ok(());
        }
        let counted = self.counters.keys().copied().collect();
        for cpu in self.scope.cpus.and(&CpuSet::online()?).without(&counted).iter() {
            match open_cpu(cpu, &self.plan, &self.counters_map) {
                Ok(None) => {}
                Ok(Some(counters)) => {
                    self.tables.forget_readings(cpu);
                    self.counters.insert(cpu, counters);
                    self.warnings.extend(is_news.then_some(Warning::CpuCameOnline(cpu)));
                    if !self.begin_on(cpu)? {
                        self.give_up(cpu)?;
                    }
                }
                Err(error) => {
                    self.warnings.push(Warning::CpuNotCounted { cpu, reason: error.to_string() })
                }
            }
        }
        Ok(())
    }

    /// Where a group's times come from two clocks, `read(2)` says whether it really lost any.
    fn reconcile_clocks(&mut self, sample: &mut Sample) {
        for (index, group) in self.plan.groups.iter().enumerate() {
            let Some((enabled, running)) = group.clocked else { continue };
            let multiplexed = self
                .counters
                .values_mut()
                .fold(false, |any, counters| counters.was_multiplexed(index) | any);
            for row in sample.words_mut() {
                row[running] =
                    if multiplexed { row[running].min(row[enabled]) } else { row[enabled] };
            }
        }
    }
}

/// `None` if the CPU is offline after all.
fn open_cpu(cpu: Cpu, plan: &Plan, map: &Map) -> Result<Option<Counters>> {
    match Counters::open(cpu, &plan.groups, plan.shape, map) {
        Ok(counters) => Ok(Some(counters)),
        Err(cause) if cause.raw_os_error() == Some(libc::ENODEV) => Ok(None),
        Err(cause) => Err(explain(format_args!("open the counters of CPU {cpu}"), cause)),
    }
}
