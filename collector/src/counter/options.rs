//! How to count, whatever the events and the cgroups.

use crate::{
    error::{Failure, Result},
    host::cpus::CpuSet,
    warning::Warning,
};

/// How many cgroups may run between two reports, unless [`crate::Builder::max_cgroups`] is called.
pub const DEFAULT_MAX_CGROUPS: u32 = 10_000;
const LARGEST_MAX_CGROUPS: u32 = 10_000_000;
const LEAST_MAX_OVERHEAD: f64 = 0.01;

#[derive(Clone, Debug)]
pub struct CounterOptions {
    /// `None` is every CPU.
    pub cpus: Option<CpuSet>,
    pub per_cpu: bool,
    pub max_cgroups: u32,
    /// Tracks which cgroup takes a CPU from which, if a lost time event is counted.
    pub tracks_contention: bool,
    /// The most of each CPU that counting may take, in percent. `None` counts exactly.
    pub max_overhead: Option<f64>,
    /// Nothing is counted until counting is enabled.
    pub disabled: bool,
    /// What runs outside the visible cgroups goes to `(idle)`, which is in no cgroup, and not to
    /// `(unattributed)`, which is a part of `/`.
    pub outside_is_idle: bool,
}

impl Default for CounterOptions {
    fn default() -> Self {
        Self {
            cpus: None,
            per_cpu: false,
            max_cgroups: DEFAULT_MAX_CGROUPS,
            tracks_contention: false,
            max_overhead: None,
            disabled: false,
            outside_is_idle: false,
        }
    }
}

pub struct CheckedCpus {
    /// Online or not.
    pub counted: CpuSet,
    /// Online CPUs to try the events on.
    pub for_trials: CpuSet,
    pub warnings: Vec<Warning>,
}

impl CounterOptions {
    /// Refuses what is out of range. It needs no privilege.
    pub fn check(&self) -> Result<CheckedCpus> {
        if !(1..=LARGEST_MAX_CGROUPS).contains(&self.max_cgroups) {
            return Err(Failure::usage(format!(
                "--max-cgroups must be between 1 and {LARGEST_MAX_CGROUPS}"
            )));
        }
        if self.max_overhead.is_some_and(|percent| !(LEAST_MAX_OVERHEAD..=100.0).contains(&percent))
        {
            return Err(Failure::usage(format!(
                "--max-overhead must be between {LEAST_MAX_OVERHEAD}% and 100%"
            )));
        }
        let possible = CpuSet::possible()?;
        let online = CpuSet::online()?;
        let counted = self.cpus.clone().unwrap_or_else(|| possible.clone());
        let absent = counted.without(&possible);
        if !absent.is_empty() || counted.is_empty() {
            return Err(Failure::usage(format!("this machine has no CPU {absent}"))
                .with_hint(format!("choose among {possible}")));
        }
        let mut warnings = Vec::new();
        let offline = counted.without(&online);
        if self.cpus.is_some() && !offline.is_empty() {
            warnings.push(Warning::CpusOffline(offline.clone()));
        }
        let isolated = counted.and(&CpuSet::isolated());
        if self.cpus.is_none() && !isolated.is_empty() {
            warnings.push(Warning::CpusIsolated { others: counted.without(&isolated), isolated });
        }
        let for_trials = if offline == counted { online } else { counted.and(&online) };
        Ok(CheckedCpus { counted, for_trials, warnings })
    }
}
