//! Arithmetic over events: `1000 * cache-misses / instructions`.

mod formula;
mod operator;
mod parser;
mod render;
#[cfg(test)]
mod tests;

pub use formula::Expression;
pub(super) use formula::Formula;
pub(super) use parser::{Dialect, Name, Role, parse};
