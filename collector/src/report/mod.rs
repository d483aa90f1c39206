//! `collector report`: totals, comparisons and charts from stored runs.
//!
//! `inputs` streams the reports, `groups` decides which group each row belongs to, and `totals`
//! adds them up. `sheet`, `compare`, `page` and `export` show the totals.

mod charts;
mod compare;
mod console;
mod coverage;
mod export;
#[cfg(all(test, feature = "parquet"))]
pub mod fixture;
mod formulas;
mod groups;
pub mod inputs;
mod options;
mod page;
#[cfg(feature = "parquet")]
mod recover;
mod run;
mod sheet;
#[cfg(all(test, feature = "parquet"))]
mod tests;
mod totals;

pub use console::Console;
pub use coverage::{Coverage, Span};
pub use options::{Input, Options, OutputFormat};
#[cfg(feature = "parquet")]
pub use recover::recover;
pub use run::{no_interval, run};
