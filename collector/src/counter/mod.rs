//! Counting: the [`Engine`] joins the BPF programs to the ledger, and a [`Collector`] is its public
//! face. Processes are counted directly, with no BPF.

mod boundary;
mod builder;
mod collector;
#[cfg(feature = "cli")]
pub(crate) mod direct;
mod engine;
mod follower;
mod host_row;
mod options;
mod persistence;
mod plausibility;
mod start;
#[cfg(test)]
mod tests;
mod watcher;

pub(crate) use boundary::Boundary;
pub use builder::Builder;
pub use collector::{Collector, Stopped};
pub(crate) use engine::Engine;
pub(crate) use follower::CgroupFollower;
pub(crate) use options::CounterOptions;
pub use options::DEFAULT_MAX_CGROUPS;
pub(crate) use persistence::{AfterDrain, Checkpoint};
#[cfg(feature = "serve")]
pub(crate) use start::missing_events;
pub(crate) use start::{Earlier, Persistence, Resume};
pub(crate) use watcher::Wakeups;
