//! `collector report`: totals, comparisons and charts from stored runs.
//!
//! `inputs` streams the reports, `groups` decides which group each row belongs to, and `totals`
//! adds them up. `sheet`, `page` and `export` show the totals. `compare` also uses `samples`.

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
#[cfg(feature = "parquet")]
mod journals;
mod options;
mod page;
mod run;
mod samples;
mod sheet;
#[cfg(all(test, feature = "parquet"))]
mod tests;
mod totals;

pub use console::Console;
pub use coverage::{Coverage, Span};
#[cfg(feature = "parquet")]
pub use journals::{recover, snapshot};
pub use options::{Basis, Input, Limit, Options, OutputFormat, SortKey};
pub use run::{no_interval, run};
