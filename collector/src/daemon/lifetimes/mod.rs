//! `--lifetimes FILE`: a row for each event of each removed cgroup, exactly once.

mod file;
mod pending;
mod queue;

pub use file::{LifetimesFile, check_path};
pub use pending::{FilePosition, PendingChanges, PendingRows};
pub use queue::Lifetimes;
