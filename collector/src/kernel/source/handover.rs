//! Handing the kernel side on: to the next loader, or its counters to another user of the PMU.
//!
//! A source that is kept leaves a drained epoch in the tables until the loader has saved it. So
//! wherever a loader is killed, its last saved epoch and the CPUs' own say what is still to be read.

use super::{Counters, Sample, Source};
use crate::error::{During as _, Error, Result};

impl Source {
    /// The first epoch that has not been drained.
    pub fn epoch(&self) -> u32 {
        self.epoch
    }

    /// Takes over from a loader that had saved every epoch before `epoch`. The next order must be a
    /// drain, since some CPUs may be ahead already.
    pub(super) fn resume(&mut self, epoch: u32) -> Result<()> {
        let states: Vec<_> =
            self.scope.cpus.iter().map(|cpu| (cpu, self.tables.state(cpu))).collect();
        let is_out_of_step = |state: &collector_common::CpuState| {
            state.epoch > epoch + 1 || (state.counting != 0 && state.epoch < epoch)
        };
        if states.iter().any(|(_, state)| is_out_of_step(state)) {
            return Err(Error::Misfit("its file is out of step with its pins"));
        }
        // If no CPU has gone on, the other half holds what is left of the last saved epoch.
        if states.iter().all(|(_, state)| state.epoch <= epoch) {
            self.unsaved = Some((epoch + 1, self.scope.cpus.iter().collect()));
            self.clear_unsaved()?;
        }
        for (cpu, state) in states {
            if state.counting != 0 {
                self.counters.insert(cpu, Counters::inherited());
            } else {
                self.given_up.push((cpu, epoch + 1));
            }
        }
        (self.epoch, self.is_counting, self.is_reopening) = (epoch, true, true);
        self.has_lost_a_cpu = true;
        self.gauge.begin_at(&self.tables, &self.scope.cpus);
        Ok(())
    }

    /// The last drain, and every note that has been read, have been saved.
    pub fn forget_the_saved(&mut self) -> Result<()> {
        self.clear_unsaved()?;
        self.notes.empty_the_journal().during("empty the journal of cgroup changes")
    }

    pub(super) fn clear_unsaved(&mut self) -> Result<()> {
        let Some((epoch, cpus)) = self.unsaved.take() else { return Ok(()) };
        self.tables.read(epoch, &cpus, true, &mut Sample::default()).during("empty the spill map")
    }

    /// Closes the counters, which must have been ended. [`Source::begin`] opens new ones.
    pub fn close_counters(&mut self) -> Result<()> {
        let open = std::mem::take(&mut self.counters);
        self.given_up.extend(open.into_keys().map(|cpu| (cpu, self.epoch)));
        (self.has_lost_a_cpu, self.is_reopening) = (true, true);
        let map = &self.counters_map;
        (0..map.shape.entries).try_for_each(|place| map.vacate(place)).during("close the counters")
    }
}
