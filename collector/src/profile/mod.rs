//! Which code causes an event.
//!
//! The kernel side sums samples by task and stack. The [`Profiler`] drains those sums a few times
//! a second, and turns each address into a place in a file while its process's memory is still
//! known. At the stop the places get their names, and the [`Profile`] is written in some format.

// In the order of a sample's way: a module imports only from those above it.

mod model;

mod files;
mod space;
mod symbols;

mod modules;
mod processes;
mod rows;

mod tally;

mod formats;

mod caveats;

mod profiler;

pub use formats::Format;
pub use profiler::{Profiler, Request};
