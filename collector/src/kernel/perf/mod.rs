//! Opening perf events: trying them, grouping them, and reading them directly.

mod counter;
mod defaults;
#[cfg(feature = "cli")]
mod direct;
mod fit;
pub(super) mod grouping;
mod package;
mod packing;
pub(super) mod trial;
pub(super) mod unsupported;

pub use counter::*;
pub use defaults::default_events;
#[cfg(feature = "cli")]
pub use direct::Direct;
#[cfg(feature = "cli")]
pub use fit::{Fit, fit};
#[cfg(feature = "cli")]
pub use grouping::groups_for_direct_counters;
pub use package::PackageCounter;
#[cfg(feature = "cli")]
pub use trial::opens;
