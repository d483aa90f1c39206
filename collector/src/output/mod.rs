//! Writing reports: a table for people; CSV, JSON Lines and Parquet for programs.

#[cfg(feature = "parquet")]
pub(crate) mod checksums;
mod fields;
pub(crate) mod layout;
mod line_buffer;
pub(crate) mod numbers;
mod origin;
#[cfg(feature = "parquet")]
pub(crate) mod parquet;
mod records;
pub(crate) mod table;
#[cfg(test)]
mod tests;
mod wait_fields;
mod writer;

pub(crate) use fields::{DERIVED, ERROR, FIELDS, FORMULA, RUN, nanoseconds};
pub(crate) use origin::Origin;
pub(crate) use records::{csv_text, quote};
pub(crate) use wait_fields::{WAIT_HISTOGRAM, WAITED_BEHIND, parse_wait_cells};
pub use writer::{Format, Writer};
