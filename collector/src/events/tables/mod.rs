//! The Linux kernel's JSON tables of events and metrics, `tools/perf/pmu-events/arch`.

mod entry;
mod files;
mod loaded;
#[cfg(test)]
mod tests;

pub use entry::TableMetric;
pub use files::{DEFAULT_DIRECTORY, Location};
pub use loaded::Tables;
