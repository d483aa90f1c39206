//! What to count: perf's event syntax, resolved against this machine, and metrics derived from it.

pub(crate) mod cadvisor;
mod catalog;
mod event;
mod expression;
pub(crate) mod generic;
#[cfg(feature = "cli")]
mod listing;
mod lookup;
mod metrics;
mod modifiers;
mod parse_error;
mod pfm;
pub(crate) mod pmu;
mod resolve;
mod set;
mod spec;
mod stored;
mod syntax;
#[cfg(test)]
mod tests;
pub(crate) mod tracefs;

pub use catalog::Catalog;
pub(crate) use event::Computed;
pub use event::{Encoding, Event};
pub(crate) use generic::WAITS;
#[cfg(feature = "cli")]
pub(crate) use listing::{Listed, Origin};
pub use metrics::Metric;
pub use modifiers::Modifiers;
use parse_error::ParseError;
pub use set::{EventSet, MAX_EVENTS};
pub(crate) use spec::{EventRequest, EventSpec};
