//! The engine's interface for the daemon, which makes a report of every drain and saves each.

use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use super::{Boundary, Engine};
use crate::{
    error::Result,
    host::monotonic_ns,
    kernel::counting::{BpfStatistics, Plan, Position, SaveMarks},
    labels::LabelCache,
    ledger::{LAST_SWITCH_NS, LedgerChanges},
    model::Report,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AfterDrain {
    Continue,
    /// The counters are closed, until [`Engine::set_enabled`] opens new ones.
    Pause,
    /// This process takes no further report, so no estimate is left for later.
    Exit,
}

pub struct Drained {
    /// The counts since the last drain, with labels.
    pub report: Report,
    /// One for each selected cgroup that has been removed.
    pub lifetimes: Vec<Report>,
}

/// What the next daemon needs in order to go on after a drain.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Checkpoint {
    pub position: Position,
    pub boundary: Option<Boundary>,
    pub ledger: LedgerChanges,
}

impl Engine {
    pub fn drain_and_report(
        &mut self,
        label_cache: &mut LabelCache,
        after: AfterDrain,
    ) -> Result<Drained> {
        if after == AfterDrain::Exit {
            // No later drain will close the lifetime of a cgroup that was removed a moment ago.
            std::thread::sleep(Duration::from_nanos(LAST_SWITCH_NS));
        }
        let began_ns = monotonic_ns();
        let began_at = SystemTime::now();
        let boundary = self.take_boundary(after == AfterDrain::Pause)?;
        let mut report = self.close_interval(boundary, after == AfterDrain::Exit);
        report.label(label_cache, true);
        if after == AfterDrain::Pause
            && let Err(error) = self.source.close_counters()
        {
            self.warn_of_transient_error(&error);
        }
        let lifetimes = self.ledger.close_lifetimes(label_cache, began_ns, began_at);
        self.ledger.set_behind(false);
        Ok(Drained { report, lifetimes })
    }

    /// Right after a drain: what has changed since the last checkpoint, or `everything`.
    pub fn checkpoint(&mut self, everything: bool) -> Checkpoint {
        Checkpoint {
            position: self.source.position(),
            boundary: self.boundary.clone(),
            ledger: self.ledger.take_changes(everything),
        }
    }

    pub fn plan(&self) -> &Plan {
        self.source.plan()
    }

    /// Records in the pins that every drain so far may have been exported, and whether the daemon
    /// has gone on without its state file.
    pub fn set_save_marks(&self, is_abandoned: bool) {
        self.source
            .set_marks(SaveMarks { is_abandoned, exported_epoch: self.source.position().epoch });
    }

    /// Each hardware event that is watched, and whether its counts are implausibly low now.
    #[cfg(feature = "serve")]
    pub fn implausible_events(&self) -> impl Iterator<Item = (&str, bool)> {
        self.plausibility.verdicts()
    }

    pub fn statistics(&self) -> BpfStatistics {
        self.source.statistics()
    }

    /// How long one reading of the counters takes.
    pub fn time_a_reading(&self) -> Duration {
        self.source.time_a_reading()
    }
}
