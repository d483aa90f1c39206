//! The options that choose events: as the user typed them, and resolved.

use std::path::Path;

use super::{Catalog, EventSet, cadvisor};
use crate::{error::Result, warning::Warning};

/// The options as they were typed.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct EventRequest {
    /// Each is a list in perf's syntax.
    pub lists: Vec<String>,
    pub metrics: Vec<String>,
    has_uncore_events: bool,
}

/// The options, resolved against this machine's PMUs.
#[derive(Clone, Debug, Default)]
pub struct EventSpec {
    /// `None` for the default events, which are found by trying the PMU.
    pub explicit: Option<EventSet>,
    /// Events that are counted beside the default ones.
    pub added_to_defaults: &'static [&'static str],
    pub warnings: Vec<Warning>,
}

impl EventRequest {
    /// Adds the core events of a file in cAdvisor's format.
    pub fn add_cadvisor_file(&mut self, file: &Path) -> Result<()> {
        let events = cadvisor::read(file, &Catalog::of_this_machine())?;
        self.has_uncore_events |= events.has_uncore;
        self.lists.push(events.list);
        Ok(())
    }

    pub fn resolve(&self) -> Result<EventSpec> {
        let mut spec = EventSpec::default();
        if self.has_uncore_events {
            spec.warnings.push(Warning::UncoreSkipped);
        }
        if self.lists.is_empty() && self.metrics.is_empty() {
            return Ok(spec);
        }
        let catalog = Catalog::of_this_machine();
        let mut events = EventSet::default();
        for list in &self.lists {
            events.parse_events(&catalog, list)?;
        }
        for list in &self.metrics {
            events.parse_metrics(&catalog, list)?;
        }
        spec.explicit = Some(events.require_events()?);
        Ok(spec)
    }
}

impl From<EventSet> for EventSpec {
    fn from(events: EventSet) -> Self {
        Self { explicit: Some(events), ..Self::default() }
    }
}
