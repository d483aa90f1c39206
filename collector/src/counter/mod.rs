//! The library's front: a [`Collector`] joins the kernel side to the ledger.

mod attendant;
mod builder;
mod checkpoint;
#[cfg(feature = "cli")]
pub(crate) mod direct;
mod edge;
mod engine;
mod keeper;
mod start;

use std::sync::Arc;

pub(crate) use attendant::{Attendant, Attended, Shared};
pub use builder::{Builder, DEFAULT_MAX_CGROUPS};
pub(crate) use checkpoint::{Checkpoint, Keeping};
pub(crate) use engine::Engine;
pub(crate) use keeper::Then;

use crate::{error::Result, events::EventSet, labels::Namer, ledger::Report, warning::Warning};

/// Counts events for cgroups, from [`Builder::start`] until it is stopped or dropped.
///
/// A thread of its own follows the cgroups and the CPUs as they change, so reports may be taken as
/// seldom as one likes. Nothing stays in the kernel after it, however the process ends.
pub struct Collector {
    // First, so that the thread has ended before the engine is dropped.
    _attendant: Attendant,
    engine: Shared<Engine>,
    naming: Option<Shared<Naming>>,
    events: Arc<EventSet>,
}

struct Naming {
    namer: Namer,
    as_fields: bool,
}

/// The end of a run.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Stopped {
    /// The counts since the report before.
    pub report: Report,
    /// Those that had not been taken yet.
    pub warnings: Vec<Warning>,
    /// For each event, what `read(2)` gives for its counters over the whole run, apart from the
    /// hook. It equals the sum of the counts of `/` and `(idle)` over all reports. `None` for an
    /// event that has no counter, and if a CPU went offline.
    pub totals: Vec<Option<u64>>,
}

impl Collector {
    /// With nothing set: the default events, for every cgroup that runs.
    pub fn builder() -> Builder {
        Builder::default()
    }

    /// What is being counted.
    pub fn events(&self) -> &EventSet {
        &self.events
    }

    /// The counts since the last report, or since the start.
    pub fn report(&self) -> Result<Report> {
        let report = self.engine.lock().report()?;
        Ok(self.named(report))
    }

    fn named(&self, mut report: Report) -> Report {
        if let Some(naming) = &self.naming {
            let Naming { namer, as_fields } = &mut *naming.lock();
            report.label(namer, *as_fields);
            report.sift();
        }
        report
    }

    /// Stops or resumes counting. Reports go on, and their durations include the time between.
    pub fn set_enabled(&self, enabled: bool) -> Result<()> {
        self.engine.lock().set_enabled(enabled)
    }

    /// The warnings since this was last called, each once.
    pub fn take_warnings(&self) -> Vec<Warning> {
        let mut warnings = self.engine.lock().take_warnings();
        self.naming.iter().for_each(|naming| warnings.extend(naming.lock().namer.take_warnings()));
        warnings
    }

    /// Stops counting, and reports the rest.
    pub fn stop(self) -> Result<Stopped> {
        let Stopped { report, mut warnings, totals } = self.engine.lock().stop()?;
        warnings.extend(self.take_warnings());
        Ok(Stopped { report: self.named(report), warnings, totals })
    }
}
