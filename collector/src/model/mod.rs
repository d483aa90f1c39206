//! Reports and their counts, whoever produced them, and the one way to add counts.

mod count;
mod filter;
mod histogram;
mod losses;
mod merge;
mod report;
mod sum;
mod waits;

pub use count::{Count, Status};
pub use histogram::Histogram;
pub use losses::{Cause, LossEvents, Losses, Verdict, total};
pub use merge::RowKey;
pub use report::{Interval, Line, Report, Row, RunNumber};
pub use sum::Sum;
pub use waits::{Blocker, ContentionPair, OTHERS, RawWaits, SELF, Waits, WaitsByCgroup};
