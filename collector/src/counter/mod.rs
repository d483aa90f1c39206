//! The library's front: a [`Collector`] joins the kernel side to the ledger.

mod attendant;
mod builder;
#[cfg(feature = "cli")]
pub(crate) mod direct;
mod edge;
mod engine;

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use attendant::Attendant;
pub use builder::{Builder, DEFAULT_MAX_CGROUPS};
use engine::Engine;

use crate::{error::Result, events::EventSet, ledger::Report, warning::Warning};

/// Counts events for cgroups, from [`Builder::start`] until it is stopped or dropped.
///
/// A thread of its own follows the cgroups and the CPUs as they change, so reports may be taken as
/// seldom as one likes. Nothing stays in the kernel after it, however the process ends.
pub struct Collector {
    // First, so that the thread has ended before the engine is dropped.
    _attendant: Attendant,
    engine: SharedEngine,
    events: Arc<EventSet>,
}

#[derive(Clone)]
struct SharedEngine(Arc<Mutex<Engine>>);

impl SharedEngine {
    fn lock(&self) -> MutexGuard<'_, Engine> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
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
        self.engine.lock().report()
    }

    /// Stops or resumes counting. Reports go on, and their durations include the time between.
    pub fn set_enabled(&self, enabled: bool) -> Result<()> {
        self.engine.lock().set_enabled(enabled)
    }

    /// The warnings since this was last called, each once.
    pub fn take_warnings(&self) -> Vec<Warning> {
        self.engine.lock().take_warnings()
    }

    /// Stops counting, and reports the rest.
    pub fn stop(self) -> Result<Stopped> {
        self.engine.lock().stop()
    }
}
