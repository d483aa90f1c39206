//! `collector stat`: counts as `perf stat` does, and prints in its formats.
//!
//! `lines` decides which event and cgroup each line of output is for. `session` counts, `totals`
//! adds the reports up, and `print` lays them out when `sink` says so.

mod aggregate;
mod comments;
mod cpu_time;
mod expression;
mod finder;
mod lines;
mod options;
mod per_pmu;
mod print;
mod session;
mod sink;
mod totals;

pub use aggregate::Aggregation;
pub use options::{EventArgument, Options, Output, Scope, Start};
pub use session::run;
