//! What to count: perf's event syntax, resolved against this machine, and metrics derived from it.

pub(crate) mod cadvisor;
mod catalog;
mod constants;
mod definition;
mod event;
mod expansion;
mod expression;
mod family;
pub(crate) mod generic;
#[cfg(feature = "cli")]
mod listing;
mod lookup;
mod metric_list;
#[cfg(feature = "cli")]
mod metric_listing;
mod metrics;
mod modifiers;
mod parse_error;
mod pfm;
pub(crate) mod pmu;
pub(crate) mod portable;
mod resolve;
mod set;
mod spec;
mod stored;
mod syntax;
mod tables;
#[cfg(test)]
mod tests;
pub(crate) mod tracefs;
mod vendor;
mod vendor_lookup;

pub(crate) use catalog::Coverage;
pub use catalog::{Catalog, MAX_EVENTS};
pub(crate) use event::{Computed, Frequency, Limitation, ToolTime};
pub use event::{Encoding, Event};
pub(crate) use generic::LOST_TIME;
#[cfg(feature = "cli")]
pub(crate) use listing::{Listed, Origin};
pub use metrics::Metric;
pub use modifiers::Modifiers;
use parse_error::ParseError;
pub use set::EventSet;
pub(crate) use spec::{EventRequest, EventSpec};
pub(crate) use stored::StoredMetric;
