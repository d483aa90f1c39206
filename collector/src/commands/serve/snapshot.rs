//! What is exported at one moment. It is cheap to take, and a slow reader holds nothing else up.

use std::{sync::Arc, time::SystemTime};

use super::{
    own::Family,
    totals::{Key, Series, Total, Totals},
};
use crate::events::{Event, EventSet};

#[derive(Clone, Debug, Default)]
pub struct Style {
    /// Every series has the labels of `cgroup_info`.
    pub names: bool,
    pub cadvisor: bool,
    /// The keys of the pod labels, as Kubernetes spells them.
    pub pod_labels: Vec<String>,
}

/// A figure that each cgroup has for some of the events.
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
            Self::Events => "Events in a cgroup and its descendants, scaled for multiplexing.",
            Self::Seconds => "The same, for events that are times.",
            Self::Enabled => "How long the cgroup ran, for events that have been multiplexed.",
            Self::Running => "For how much of that time the event had a counter.",
        }
    }

    /// A count, or nanoseconds.
    pub fn of(self, total: &Total) -> Option<u64> {
        match self {
            Self::Events | Self::Seconds => total.known(),
            Self::Enabled => Some(total.enabled_ns),
            Self::Running => Some(total.running_ns),
        }
    }
}

pub struct Snapshot {
    pub time: SystemTime,
    pub series: Vec<(Key, Series)>,
    pub own: Vec<Family>,
    pub style: Style,
    events: Arc<EventSet>,
    is_supported: Vec<bool>,
    was_multiplexed: Vec<bool>,
}

impl Snapshot {
    pub fn of(totals: &Totals, events: Arc<EventSet>, own: Vec<Family>, style: Style) -> Self {
        Self {
            time: SystemTime::now(),
            series: totals.export(),
            own,
            style,
            events,
            is_supported: totals.is_supported.clone(),
            was_multiplexed: totals.was_multiplexed.clone(),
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
