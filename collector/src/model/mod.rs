//! Reports and their counts, whoever produced them, and the one way to add counts.

mod count;
mod filter;
mod merge;
mod report;
mod sum;

pub use count::{Count, Status};
pub use merge::RowKey;
pub use report::{ContentionPair, Interval, Line, Report, Row};
pub use sum::Sum;
