//! `collector list`: the events that can be opened on this machine, and the metrics.

mod output;
pub mod perf_layout;
mod search;

pub use output::{json_lines, table};
pub use search::{Query, find};
