//! Counting per cgroup. A [`Plan`] decides which counters to open, and a [`Source`] runs them and
//! yields [`Sample`]s.

mod budgets;
mod counters;
mod estimates;
mod event_queue;
#[cfg(test)]
pub mod fake;
mod hotplug;
mod ignored;
mod journal;
mod listener;
mod pairs;
mod plan;
mod programs;
mod sample;
mod scope;
mod seam;
mod sizes;
mod source;
mod stalls;
mod tables;

pub use estimates::Z_SQUARED;
pub use hotplug::Hotplug;
pub use journal::SaveMarks;
pub use listener::CgroupListener;
pub use plan::{Column, KernelFeatures, Part, Plan};
pub use programs::programs_checksum;
pub use sample::Sample;
pub use scope::Scope;
pub use seam::{EventStream, KernelEvent, Source};
pub use sizes::Sizes;
pub use source::{BpfSource, BpfStatistics, Position};
