//! The seam to the kernel: everything that opens a counter or touches a BPF object is in here.
//!
//! [`Plan`] decides which counters to open, and [`Source`] runs them and yields [`Sample`]s.

mod bpf;
pub mod btf;
mod counters;
mod defaults;
#[cfg(feature = "cli")]
mod direct;
mod grouping;
mod hotplug;
mod ignored;
mod limits;
mod notes;
mod object;
mod offsets;
mod packing;
pub mod perf;
mod pins;
mod plan;
mod programs;
#[cfg(feature = "sched")]
pub mod recorder;
mod sample;
#[cfg(feature = "profile")]
pub mod sampler;
mod shared;
mod sizes;
mod source;
mod tables;
mod trial;
mod unsupported;

pub use defaults::default_events;
#[cfg(feature = "cli")]
pub use direct::Direct;
#[cfg(feature = "cli")]
pub use grouping::groups_for_direct_counters;
pub use hotplug::Hotplug;
pub use limits::raise_limits;
pub use notes::Change;
pub use offsets::Offsets;
pub use perf::Attr;
pub use pins::{Keep, Pins};
pub use plan::{Abilities, Column, Part, Plan};
pub use programs::layout;
pub use sample::{Delta, Sample};
pub use sizes::Sizes;
pub use source::{Scope, Source, Vitals};
#[cfg(feature = "cli")]
pub use trial::opens;
