//! The row `(host)`: package-wide events, which are read directly and belong to no cgroup.

use std::collections::BTreeMap;

use crate::{
    error::{During as _, Result},
    events::EventSet,
    kernel::perf::PackageCounter,
    ledger::{Sliver, scale_leaf},
    model::{Count, Report, Sum},
    warning::Warning,
};

#[derive(Debug, Default)]
pub struct HostRow {
    /// Each with the nanoseconds that it has missed, and that have yet to be estimated.
    counters: Vec<(PackageCounter, u64)>,
    /// Each CPU that reads a package has a row of its own.
    per_cpu: bool,
}

impl HostRow {
    pub fn open(events: &EventSet, per_cpu: bool, warnings: &mut Vec<Warning>) -> Result<Self> {
        let counters = PackageCounter::open_all(events.events(), warnings)?;
        Ok(Self { counters: counters.into_iter().map(|counter| (counter, 0)).collect(), per_cpu })
    }

    pub fn is_empty(&self) -> bool {
        self.counters.is_empty()
    }

    pub fn set_enabled(&self, enabled: bool) -> Result<()> {
        self.counters
            .iter()
            .try_for_each(|(counter, _)| counter.set_enabled(enabled))
            .during("enable or disable the package-wide counters")
    }

    /// Adds the counts since the last report.
    pub fn add_to(&mut self, report: &mut Report) {
        let events = report.events().events();
        if !events.iter().any(|event| event.is_package_wide()) {
            return;
        }
        let blank = vec![Sum::from(Count::NOT_SUPPORTED); events.len()];
        let mut rows = BTreeMap::new();
        for (counter, owed) in &mut self.counters {
            let row = rows.entry(self.per_cpu.then_some(counter.cpu)).or_insert(blank.clone());
            let sum = &mut row[counter.event];
            sum.has_supported_part = true;
            match counter.advance() {
                Some(delta) => sum.add(scale_leaf(delta, Sliver::among(events.len()), owed)),
                None => sum.has_uncounted_part = true,
            }
        }
        if rows.is_empty() {
            rows.insert(
                report.interval.cpus.first().filter(|_| self.per_cpu).map(|own| own.0),
                blank,
            );
        }
        for (cpu, sums) in rows {
            report.add_host_row(cpu, sums.into_iter().map(Sum::to_count));
        }
    }
}
