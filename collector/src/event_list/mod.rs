//! `collector list`: the events that can be opened on this machine, and the metrics.

mod output;
mod search;

pub use output::{json_lines, table};
pub use search::{Query, find};
