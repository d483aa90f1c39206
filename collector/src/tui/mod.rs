//! `collector top`: the live view, and stored runs played back through the same code.
//!
//! Each report becomes a `frame` on the `timeline`. The `view` holds a position on the timeline,
//! `rows` makes the table's lines for that position, and `screen` draws them.

mod bar;
mod columns;
mod detail;
mod frame;
mod rows;
mod run;
mod screen;
mod stored_run;
mod style;
mod terminal;
#[cfg(test)]
mod tests;
mod timeline;
mod view;

pub use run::{LiveSource, Options, Source, run};
pub use terminal::has_terminal;
