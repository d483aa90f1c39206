//! The totals as the daemon's state stores them. A series is named once, and by number afterwards.

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, SystemTime},
};

use serde::{Deserialize, Serialize};

use crate::{host::cpus::Cpu, model::Sum};

/// The path, and the CPU if each has its own series.
pub type Key = (Arc<str>, Option<Cpu>);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct SeriesState {
    /// For a cgroup that is gone: when a report last had its row, on the monotonic clock.
    pub last_seen: Option<Duration>,
    pub is_selected: bool,
    pub is_exported: bool,
    pub was_exported: bool,
}

/// What holds for all series. Both versions of the state store it, with the fields in this order.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Summary {
    /// By event.
    pub is_supported: Vec<bool>,
    pub was_multiplexed: Vec<bool>,
    /// Series that were selected, and were gone before the limit let them in.
    pub dropped: usize,
    /// The time of the last report, on the monotonic clock.
    pub now: Duration,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SavedSeries {
    pub key: Key,
    pub start: SystemTime,
    pub state: SeriesState,
    /// `None` if the cgroup has never run.
    pub sums: Option<Arc<[Sum]>>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) enum SeriesChange {
    Added(SavedSeries),
    /// The sums are `None` unless they have changed.
    Changed(SeriesState, Option<Arc<[Sum]>>),
    Removed,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TotalsChanges {
    pub(super) series: Vec<(u64, SeriesChange)>,
    pub(super) summary: Summary,
}

/// The result of applying all changes in order.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct SavedTotals {
    pub series: BTreeMap<u64, SavedSeries>,
    pub summary: Summary,
}

impl SavedTotals {
    pub fn apply(&mut self, changes: TotalsChanges) {
        self.summary = changes.summary;
        for (id, change) in changes.series {
            match change {
                SeriesChange::Added(series) => _ = self.series.insert(id, series),
                SeriesChange::Removed => _ = self.series.remove(&id),
                SeriesChange::Changed(state, sums) => {
                    if let Some(series) = self.series.get_mut(&id) {
                        series.state = state;
                        series.sums = sums.or(series.sums.take());
                    }
                }
            }
        }
    }
}
