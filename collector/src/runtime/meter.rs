//! Either way of counting, as the commands drive it.

use crate::{
    Collector, Warning, counter::direct::DirectCounter, error::Result, events::EventSet,
    model::Report,
};

pub enum Meter {
    Cgroups(Collector),
    Direct(DirectCounter),
}

impl Meter {
    pub fn events(&self) -> &EventSet {
        match self {
            Self::Cgroups(collector) => collector.events(),
            Self::Direct(counter) => counter.events(),
        }
    }

    pub fn report(&mut self) -> Result<Report> {
        match self {
            Self::Cgroups(collector) => Ok(collector.report()?),
            Self::Direct(counter) => counter.report(),
        }
    }

    pub fn take_warnings(&mut self) -> Vec<Warning> {
        match self {
            Self::Cgroups(collector) => collector.take_warnings(),
            Self::Direct(counter) => std::mem::take(&mut counter.warnings),
        }
    }

    pub fn set_enabled(&self, enabled: bool) -> Result<()> {
        match self {
            Self::Cgroups(collector) => Ok(collector.set_enabled(enabled)?),
            Self::Direct(counter) => counter.set_enabled(enabled),
        }
    }

    /// Whether the processes that are counted have all ended; `None` if there are none.
    pub fn has_ended(&self) -> Option<bool> {
        match self {
            Self::Cgroups(_) => None,
            Self::Direct(counter) => counter.has_ended(),
        }
    }

    pub fn stop(mut self) -> Result<(Report, Vec<Warning>)> {
        match self {
            Self::Cgroups(collector) => {
                let stopped = collector.stop()?;
                Ok((stopped.report, stopped.warnings))
            }
            Self::Direct(_) => {
                self.set_enabled(false)?;
                Ok((self.report()?, self.take_warnings()))
            }
        }
    }
}
