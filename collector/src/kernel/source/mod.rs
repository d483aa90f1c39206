//! The running kernel side: counters on every CPU, the hooks, and the epochs.

mod cpus;
mod handover;
mod opening;
mod vitals;

use std::collections::BTreeMap;

use aya_log::EbpfLogger;
use collector_common::Order;
pub use opening::Scope;
use vitals::Gauge;
pub use vitals::Vitals;

use super::{
    Keep, Plan, Sample, bpf::Map, counters::Counters, ignored::Ignored, notes::Notes,
    programs::Programs, tables::Tables,
};
use crate::{
    error::{During as _, Result},
    host::cpus::Cpu,
    warning::{Warning, Warnings},
};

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
    /// Starts counting on every CPU.
    pub fn begin(&mut self) -> Result<()> {
        self.is_counting = true;
        self.each_cpu(|source, cpu| source.begin_on(cpu))?;
        self.adopt_new_cpus()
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
        self.each_cpu(|source, cpu| match and_end {
            true => source.counters[&cpu].switch(false, || source.order(cpu, Order::End)),
            false => source.order(cpu, Order::Settle),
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
