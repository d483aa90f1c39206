//! `collector list`: the events that can be opened on this machine.

mod output;
mod search;

pub use output::{json_lines, table};
pub use search::find;
