//! Handing over: the pins to the next daemon, or the PMU to another user.
//!
//! A pinned source leaves a drained epoch in the tables until the daemon has saved it. So wherever
//! a daemon is killed, its last saved epoch and the CPUs' own say what is still to be read.

use super::BpfSource;
use crate::{
    error::{During as _, Failure, Result},
    kernel::counting::{Plan, Sample, SaveMarks, counters::Counters},
};

/// How far a daemon has read.
#[derive(Clone, Copy, Debug, Default, serde::Serialize, serde::Deserialize)]
pub struct Position {
    /// The first epoch that has not been drained.
    pub epoch: u32,
    journal: u64,
}

impl BpfSource {
    pub fn plan(&self) -> &Plan {
        &self.plan
    }

    pub fn position(&self) -> Position {
        Position {
            epoch: self.epoch - u32::from(self.is_drain_unfinished),
            journal: self.events.journal.as_ref().map_or(0, |journal| journal.ring().end()),
        }
    }

    pub fn set_marks(&self, marks: SaveMarks) {
        if let Some(journal) = &self.events.journal {
            journal.set_marks(marks);
        }
    }

    /// Takes over from a daemon that had saved everything up to that position. A drain must come
    /// next, since some CPUs may be ahead already.
    pub(super) fn resume(&mut self, Position { epoch, journal }: Position) -> Result<()> {
        let states: Vec<_> =
            self.scope.cpus.iter().map(|cpu| (cpu, self.tables.state(cpu))).collect();
        let is_out_of_step = |state: &collector_common::CpuState| {
            state.epoch > epoch + 1 || (state.counting != 0 && state.epoch < epoch)
        };
        if states.iter().any(|(_, state)| is_out_of_step(state)) {
            return Err(Failure::state_mismatch("its file is out of step with its pins"));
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
                self.dropped_cpus.push((cpu, epoch + 1));
            }
        }
        self.events.replay_from(journal);
        self.epoch = epoch;
        self.is_counting = true;
        self.is_reopening = true;
        self.has_lost_a_cpu = true;
        self.statistics_reader.begin_at(&self.tables, &self.scope.cpus);
        Ok(())
    }

    /// Clears the epoch that was drained last. The next drain does that first, if nobody has.
    pub fn clear_unsaved(&mut self) -> Result<()> {
        let Some((epoch, cpus)) = &self.unsaved else { return Ok(()) };
        self.tables
            .read(*epoch, cpus, true, &mut Sample::default())
            .during("empty the spill map")?;
        self.unsaved = None;
        Ok(())
    }

    /// Closes the counters, which must have been ended. `begin` opens new ones.
    pub fn close_counters(&mut self) -> Result<()> {
        let open = std::mem::take(&mut self.counters);
        self.dropped_cpus.extend(open.into_keys().map(|cpu| (cpu, self.epoch)));
        self.has_lost_a_cpu = true;
        self.is_reopening = true;
        let map = &self.counters_map;
        (0..map.shape.entries).try_for_each(|place| map.vacate(place)).during("close the counters")
    }
}
