//! The options that choose events: as the user typed them, and resolved.

use std::path::{Path, PathBuf};

use super::{Catalog, Coverage, EventSet, LOST_TIME, Metric, cadvisor};
use crate::{error::Result, warning::Warning};

/// The options as they were typed.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct EventRequest {
    /// Each is a list in perf's syntax.
    pub lists: Vec<String>,
    pub metrics: Vec<String>,
    /// The directory of the kernel's event tables.
    pub tables: Option<PathBuf>,
    has_uncore_events: bool,
}

/// The options, resolved against this machine's PMUs.
#[derive(Clone, Debug, Default)]
pub struct EventSpec {
    /// `None` for the default events, which are found by trying the PMU.
    pub explicit: Option<EventSet>,
    /// The lost time events are counted too, although nobody has named them.
    pub adds_lost_time: bool,
    pub warnings: Vec<Warning>,
}

impl EventRequest {
    /// Adds the core events of a file in cAdvisor's format.
    pub fn add_cadvisor_file(&mut self, file: &Path) -> Result<()> {
        let events = cadvisor::read(file, &self.catalog()?)?;
        self.has_uncore_events |= events.has_uncore;
        self.lists.push(events.list);
        Ok(())
    }

    pub fn catalog(&self) -> Result<Catalog> {
        Catalog::of_this_machine().with_tables(self.tables.as_deref())
    }

    pub fn resolve(&self, coverage: Coverage) -> Result<EventSpec> {
        let mut spec = EventSpec::default();
        if self.has_uncore_events {
            spec.warnings.push(Warning::UncoreSkipped);
        }
        if self.lists.is_empty() && self.metrics.is_empty() && self.tables.is_none() {
            return Ok(spec);
        }
        let mut catalog = self.catalog()?;
        catalog.coverage = coverage;
        if self.lists.is_empty() && self.metrics.is_empty() {
            return Ok(spec);
        }
        let mut events = self.events(&catalog, &self.lists)?;
        // A share of slots says little without the CPU time, and a CPU may have none of its events.
        if self.lists.is_empty() && events.metrics().iter().any(Metric::depends_on_cpu) {
            events = self.events(&catalog, &["cpu-clock".into()])?;
        }
        spec.warnings.extend(events.warnings());
        spec.explicit = Some(events.require_events()?);
        Ok(spec)
    }

    fn events(&self, catalog: &Catalog, lists: &[String]) -> Result<EventSet> {
        let mut events = EventSet::default();
        for list in lists {
            events.parse_events(catalog, list)?;
        }
        for list in &self.metrics {
            events.parse_metrics(catalog, list)?;
        }
        Ok(events)
    }
}

impl EventSpec {
    pub fn with_lost_time(mut self) -> Result<Self> {
        self.adds_lost_time = true;
        if let Some(events) = &mut self.explicit {
            events.parse_events(&Catalog::of_this_machine(), &LOST_TIME.join(","))?;
        }
        Ok(self)
    }
}

impl From<EventSet> for EventSpec {
    fn from(events: EventSet) -> Self {
        Self { explicit: Some(events), ..Self::default() }
    }
}
