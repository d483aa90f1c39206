//! `collector serve`: its options, and the configuration file that can hold them.

mod args;
mod config_file;
mod resolve;

pub use args::{Args, RunDir};
pub use resolve::run;
