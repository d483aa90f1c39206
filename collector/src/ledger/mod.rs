//! The ledger turns samples of raw deltas by cgroup id into reports by path. It never touches the
//! kernel.
//!
//! Every count that is posted ends up in exactly one row's `self_value`, unless nobody selected it.

mod accounts;
mod core;
#[cfg(feature = "cli")]
mod direct;
#[cfg(test)]
pub mod fixture;
mod lifetimes;
mod rollup;
mod saved;
mod scale;
#[cfg(test)]
mod tests;

#[cfg(feature = "cli")]
pub use direct::{DirectSums, Subject};
pub use lifetimes::{LAST_SWITCH_NS, Lifetime};
pub use saved::{LedgerChanges, SavedLedger};
pub use scale::{Sliver, scale_leaf};

pub use self::core::{Ledger, RowLayout};
