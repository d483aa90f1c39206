//! Draining the tables, and the rest of the [`Source`] interface.

use std::{
    os::fd::{AsFd, BorrowedFd},
    time::{Duration, Instant},
};

use collector_common::FlushCommand;

use super::{BpfSource, BpfStatistics};
use crate::{
    cgroups::CgroupId,
    error::{During as _, Result},
    host::cpus::{Cpu, CpuSet},
    kernel::{
        bpf::fdinfo_number,
        counting::{EventStream, KernelEvent, Sample, SaveMarks, Source, estimates::rebase_times},
    },
    warning::Warning,
};

impl EventStream for BpfSource {
    fn next_event(&mut self) -> Option<(KernelEvent, u64)> {
        self.events.next_event()
    }

    fn lost_events(&self) -> u64 {
        self.events.lost_events()
    }

    fn mark_recovered(&mut self, lost: u64) {
        self.events.mark_recovered(lost);
    }
}

/// Readable while events are waiting.
impl AsFd for BpfSource {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.events.as_fd()
    }
}

impl Source for BpfSource {
    fn begin(&mut self) -> Result<()> {
        self.is_counting = true;
        self.each_cpu(|source, cpu| source.begin_on(cpu))?;
        self.open_new_cpus()?;
        if let Some(stalls) = &self.stalls {
            stalls.skip_to(self.last_flush_time());
        }
        Ok(())
    }

    fn is_counting(&self) -> bool {
        self.is_counting
    }

    fn drain(&mut self, sample: &mut Sample, and_stop: bool) -> Result<()> {
        let was_counting = self.is_counting;
        let mut outcome = Ok(());
        if self.is_drain_unfinished {
            outcome = self.drain_one_epoch(sample, false);
            if outcome.is_ok() {
                // That epoch is about to be cleared unsaved, so a kill just then must not go
                // unnoticed.
                self.set_marks(SaveMarks { is_abandoned: true, exported_epoch: self.epoch });
            }
        }
        let outcome = outcome.and_then(|()| self.drain_one_epoch(sample, and_stop));
        if let Some(budgets) = &self.budgets {
            self.estimator.finish(sample, &self.plan, budgets.unmeasured());
        }
        if self.plan.shape.timed > 0 {
            for (_, _, row) in sample.rows_mut() {
                self.plan.correct_enabled_times(row);
            }
        }
        self.reconcile_clocks(sample);
        if self.budgets.is_some() {
            rebase_times(sample, &self.plan);
        }
        self.check_health(sample);
        outcome?;
        match self.stalls.as_ref().filter(|_| was_counting) {
            Some(stalls) => {
                stalls.count_until(self.last_flush_time(), sample).during("read the stalled tasks")
            }
            None => Ok(()),
        }
    }

    fn add_new_cpus(&mut self) -> Result<()> {
        self.open_new_cpus()
    }

    fn flush_cpus_of(&mut self, process: Option<u32>) -> Result<()> {
        self.each_cpu(|source, cpu| {
            let state = source.tables.state(cpu);
            let is_concerned =
                state.counting != 0 && process.is_none_or(|process| state.process == process);
            if is_concerned { source.command(cpu, FlushCommand::Flush) } else { Ok(true) }
        })
    }

    fn flush_times(&self) -> Vec<(Cpu, u64)> {
        self.counters.keys().map(|&cpu| (cpu, self.tables.state(cpu).flushed_at)).collect()
    }

    fn set_ignored(&mut self, id: CgroupId, is_ignored: bool) {
        self.ignored.set(id, is_ignored);
    }

    fn correct_missed_switches(&mut self) {
        self.programs.watch_arrivals(self.pinning.as_ref());
    }

    fn take_warnings(&mut self) -> Vec<Warning> {
        self.warnings.take()
    }
}

impl BpfSource {
    fn last_flush_time(&self) -> u64 {
        self.flush_times().into_iter().map(|(_, time)| time).max().unwrap_or(0)
    }

    fn drain_one_epoch(&mut self, sample: &mut Sample, and_stop: bool) -> Result<()> {
        self.clear_unsaved()?;
        if !self.is_drain_unfinished {
            self.epoch += 1;
            self.is_drain_unfinished = true;
        }
        let drained = self.epoch - 1;
        self.is_counting &= !and_stop;
        self.each_cpu(|source, cpu| {
            if and_stop {
                source.counters[&cpu].switch(false, || source.command(cpu, FlushCommand::End))
            } else {
                source.command(cpu, FlushCommand::Flush)
            }
        })?;

        let dropped = self.dropped_cpus.iter().map(|&(cpu, _)| cpu);
        let mut cpus: Vec<_> = self.counters.keys().copied().chain(dropped).collect();
        cpus.sort_unstable();
        cpus.dedup();
        // Pinned tables are cleared later, so a failed read of those has taken nothing from them.
        let is_pinned = self.pinning.is_some();
        let before = sample.length();
        if let Err(error) = self.tables.read(drained, &cpus, !is_pinned, sample) {
            if is_pinned {
                sample.truncate(before);
            }
            return Err(error).during("read the spill map");
        }
        self.is_drain_unfinished = false;
        self.unsaved = is_pinned.then_some((drained, cpus));
        self.dropped_cpus.retain(|&(_, last)| last > drained);
        Ok(())
    }

    fn check_health(&mut self, sample: &Sample) {
        if self.events.has_lost_waits() {
            self.warnings.push(Warning::WaitsMissed { max_cgroups: self.scope.max_cgroups });
        }
        self.statistics_reader.statistics.rows = sample.length().rows;
        if self.statistics_reader.update(&self.tables, &self.scope.cpus) {
            self.warnings.push(Warning::ReadsFailed);
        }
        if let (Some(budgets), Some(percent)) = (&self.budgets, self.scope.max_overhead)
            && self.statistics_reader.update_overhead(budgets.totals())
        {
            self.warnings.push(Warning::OverheadExceeded { limit: format!("{percent}%") });
        }
        // The event that says so may have found the queue full, or gone to an earlier daemon.
        if self.counters.keys().any(|&cpu| self.tables.state(cpu).missed_a_switch != 0) {
            self.correct_missed_switches();
        }
        if let Some(logger) = &mut self.logger {
            logger.flush();
        }
    }

    /// By event, what `read(2)` gives for its counters. `None` for an event that has none, and for
    /// all once a CPU has been dropped, since going offline breaks its groups apart.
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
            for (_, _, row) in sample.rows_mut() {
                row[running] =
                    if multiplexed { row[running].min(row[enabled]) } else { row[enabled] };
            }
        }
    }

    pub fn statistics(&self) -> BpfStatistics {
        let [runs, ns] =
            ["run_cnt", "run_time_ns"].map(|key| fdinfo_number(&self.programs.switch, key));
        BpfStatistics {
            cpus: self.scope.cpus.and(&CpuSet::online().unwrap_or_default()).len(),
            lost_events: self.events.lost_ever(),
            folded_ns: self
                .tables
                .pairs
                .as_ref()
                .map(|pairs| self.scope.cpus.iter().map(|cpu| pairs.folded_ns(cpu)).sum()),
            max_overhead: self.scope.max_overhead,
            hook: runs.filter(|&runs| runs > 0).zip(ns),
            ..self.statistics_reader.statistics
        }
    }

    /// How much longer a flush that reads the counters takes than one that does nothing: the median
    /// of a few.
    pub fn time_a_reading(&self) -> Duration {
        let here = Cpu(rustix::thread::sched_getcpu() as u32);
        let mut cpus = self.counters.keys().copied();
        let Some(cpu) = cpus.clone().find(|&cpu| cpu == here).or(cpus.next()) else {
            return Duration::ZERO;
        };
        let time = |command| {
            let began = Instant::now();
            let _ = self.command(cpu, command);
            began.elapsed()
        };
        let mut differences = [(); 31]
            .map(|()| time(FlushCommand::Flush).saturating_sub(time(FlushCommand::Nothing)));
        differences.sort_unstable();
        differences[differences.len() / 2]
    }
}
