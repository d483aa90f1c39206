//! One interface to both ways of counting: by cgroup through BPF, and directly through perf events.

use rustix::process::Pid;

use crate::{
    Collector, Warning,
    counter::{
        CounterOptions,
        direct::{DirectCounter, Setup, Target},
    },
    error::Result,
    events::{Catalog, EventSet, EventSpec},
    host::processes::Targets,
    kernel::perf::default_events,
    model::Report,
};

pub enum Meter {
    Cgroups(Collector),
    Direct(DirectCounter),
}

impl Meter {
    /// Counts these processes and all their descendants.
    pub fn of_processes(
        pids: Vec<Pid>,
        events: EventSpec,
        options: &CounterOptions,
    ) -> Result<Self> {
        let EventSpec { explicit, mut warnings, .. } = events;
        let events = match explicit {
            Some(events) => events,
            None => default_events(&Catalog::of_this_machine(), None, &mut warnings)?,
        };
        let setup = Setup {
            target: Target::Processes { pids, whole_tree: true },
            cpus: options.cpus.clone(),
            per_cpu: options.per_cpu,
            per_thread: false,
            inherit: true,
            enabled: !options.disabled,
        };
        let mut counter = DirectCounter::start(events, &setup)?;
        counter.warnings.splice(..0, warnings);
        if !counter.can_count_any() {
            return Err(Warning::nothing_to_count(&counter.warnings));
        }
        Ok(Self::Direct(counter))
    }

    pub fn events(&self) -> &EventSet {
        match self {
            Self::Cgroups(collector) => collector.events(),
            Self::Direct(counter) => counter.events(),
        }
    }

    pub fn report(&mut self) -> Result<Report> {
        match self {
            Self::Cgroups(collector) => collector.take_report(),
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
            Self::Cgroups(collector) => collector.switch(enabled),
            Self::Direct(counter) => counter.set_enabled(enabled),
        }
    }

    /// The processes or threads whose end stops the run.
    pub fn targets(&self) -> Option<Targets> {
        match self {
            Self::Cgroups(_) => None,
            Self::Direct(counter) => Some(counter.targets().clone()),
        }
    }

    pub fn stop(mut self) -> Result<(Report, Vec<Warning>)> {
        match self {
            Self::Cgroups(collector) => {
                let stopped = collector.finish()?;
                Ok((stopped.report, stopped.warnings))
            }
            Self::Direct(_) => {
                self.set_enabled(false)?;
                Ok((self.report()?, self.take_warnings()))
            }
        }
    }
}
