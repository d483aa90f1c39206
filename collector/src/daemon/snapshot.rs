//! What is exported at one moment. It is cheap to take, and a slow reader holds nothing else up.

use std::{sync::Arc, time::SystemTime};

use super::{
    self_metrics::Family,
    totals::{Key, Series, Totals},
};
use crate::{
    events::{Event, EventSet},
    model::Sum,
};

#[derive(Clone, Debug, Default)]
pub struct Style {
    /// Every series has the labels of `cgroup_info`.
    pub names: bool,
    pub cadvisor: bool,
    /// The keys of the pod labels, as Kubernetes spells them.
    pub pod_labels: Vec<String>,
}

/// A quantity that each cgroup has for some of the events.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Measure {
    Events,
    Seconds,
    Enabled,
    Running,
}

impl Measure {
    pub const ALL: [Self; 4] = [Self::Events, Self::Seconds, Self::Enabled, Self::Running];

    pub fn help(self) -> &'static str {
        match self {
            Self::Events => {
                "Count of a perf event in the cgroup and its descendants, scaled for multiplexing."
            }
            Self::Seconds => {
                "Seconds of a time-based perf event, such as cpu-clock, in the cgroup and its descendants."
            }
            Self::Enabled => {
                "Seconds that the cgroup ran on a CPU. Exported for events that have been multiplexed."
            }
            Self::Running => {
                "Seconds that the cgroup ran while the multiplexed event had a hardware counter."
            }
        }
    }

    /// A count, or nanoseconds.
    pub fn of(self, total: &Sum) -> Option<u64> {
        match self {
            Self::Events | Self::Seconds => total.known_value(),
            Self::Enabled => Some(total.enabled_ns),
            Self::Running => Some(total.running_ns),
        }
    }
}

pub struct Snapshot {
    pub time: SystemTime,
    pub series: Vec<(Key, Series)>,
    /// When this process began to count.
    pub started: SystemTime,
    /// The metrics that are not per event.
    pub families: Vec<Family>,
    pub style: Style,
    events: Arc<EventSet>,
    is_supported: Vec<bool>,
    was_multiplexed: Vec<bool>,
}

impl Snapshot {
    pub fn of(
        totals: &Totals,
        events: Arc<EventSet>,
        families: Vec<Family>,
        style: Style,
        started: SystemTime,
    ) -> Self {
        Self {
            time: SystemTime::now(),
            series: totals.export(),
            started,
            families,
            style,
            events,
            is_supported: totals.summary.is_supported.clone(),
            was_multiplexed: totals.summary.was_multiplexed.clone(),
        }
    }

    /// The events that this machine counts, each with its place among a series' totals.
    pub fn events(&self) -> impl Iterator<Item = (usize, &Event)> {
        self.events.events().iter().enumerate().filter(|&(index, _)| self.is_supported[index])
    }

    pub fn events_of(&self, measure: Measure) -> impl Iterator<Item = (usize, &Event)> {
        self.events().filter(move |&(index, event)| match measure {
            Measure::Events => !event.is_time(),
            Measure::Seconds => event.is_time(),
            Measure::Enabled | Measure::Running => self.was_multiplexed[index],
        })
    }
}
