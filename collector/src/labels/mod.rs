//! The names that people know cgroups by: pods, containers, units and jobs.
//!
//! `path` reads what a path says by itself, and `lookup` adds what the kubelet and the runtimes
//! know. The [`LabelCache`] joins the two, and remembers which cgroups a [`Filter`] shows.

mod cache;
mod conventions;
mod filter;
mod kubelet;
mod lookup;
mod matcher;
mod path;
mod rules;
#[cfg(feature = "runtimes")]
mod runtimes;
mod set;
mod source;
mod spec;
mod stored;

pub use cache::LabelCache;
pub use filter::Filter;
pub use lookup::RefreshTrigger;
pub use matcher::{By, Matcher};
pub use path::may_have_runtime_labels;
pub use rules::WorkloadRules;
pub use set::{FIELDS, KIND, Kind, Labels, MAX_FIELDS, UNIT};
pub use spec::{LabelSpec, Sources, field_of_pod_label};
pub use stored::{StoredFilter, is_label};
