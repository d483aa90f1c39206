//! Each cgroup's totals, which only rise, and which of them are exported.
//!
//! Every cgroup that exists has its totals, exported or not. So it appears with all that it has
//! done when a reload selects it, when its name arrives late, or when the series limit lets it in.

mod saved;
mod series;
#[cfg(test)]
mod tests;

pub use saved::{Key, SavedSeries, SavedTotals, SeriesState, Summary, TotalsChanges};
pub use series::{Limits, Series, SeriesCounts, Totals};
