//! The real [`super::Source`]: counters on every CPU, the hooks, and the epochs.

mod cpus;
mod drain;
mod handover;
mod opening;
mod state;
mod statistics;

pub use handover::Position;
pub use state::BpfSource;
pub use statistics::BpfStatistics;
