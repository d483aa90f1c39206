//! Stored runs: writing them so that a crash loses one interval at most, and reading them back.
//!
//! Each format is a `Table` of cells. A `Reader` turns any table into reports, one at a time, and a
//! `Playback` finds a report by its number.

mod assembly;
#[cfg(feature = "parquet")]
mod columns;
mod csv;
#[cfg(feature = "serve")]
mod downsample;
mod files;
#[cfg(feature = "parquet")]
mod frames;
mod gaps;
#[cfg(feature = "parquet")]
pub mod journal;
mod json;
#[cfg(feature = "parquet")]
mod packing;
#[cfg(feature = "parquet")]
mod panics;
mod playback;
mod reader;
mod record;
#[cfg(feature = "serve")]
pub mod store;
mod table;
#[cfg(all(test, feature = "parquet"))]
pub mod tests;
mod text;

pub use files::{expand, holds_counts, is_store_file};
pub use gaps::{CoveredTime, Gap};
pub use playback::Playback;
pub use reader::Reader;
pub use record::parse_time;
pub use table::{Period, check_events, check_labels};
