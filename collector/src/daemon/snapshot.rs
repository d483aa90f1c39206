//! What is exported at one moment. It is cheap to take, and a slow reader holds nothing else up.

use std::{sync::Arc, time::SystemTime};

use rustc_hash::FxHashSet;

use super::{
    amounts::amounts,
    distinct::distinct_workloads,
    self_metrics::Family,
    totals::{Key, Series, Totals},
};
use crate::{
    HOST,
    events::{Event, EventSet},
    labels::Kind,
    model::{Histogram, Sum},
};

#[derive(Clone, Debug, Default)]
pub struct Style {
    /// Every series has the labels of `cgroup_info`.
    pub names: bool,
    pub cadvisor: bool,
    pub wait_histogram: bool,
    /// The keys of the pod labels, as Kubernetes spells them.
    pub pod_labels: Vec<String>,
}

/// A quantity that each cgroup has, for some of the events or for some categories.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Measure {
    Events,
    Seconds,
    Enabled,
    Running,
    SquaredError,
    TopdownSlots,
    DramReadBytes,
}

/// One series of a measure, in each cgroup that has it.
#[derive(Clone, Debug)]
pub struct Member {
    /// Its place among a cgroup's totals.
    pub index: usize,
    /// The label that tells it from the measure's other series, and its value.
    pub label: Option<(&'static str, String)>,
    is_for_the_host: bool,
}

impl Measure {
    pub const ALL: [Self; 7] = [
        Self::Events,
        Self::Seconds,
        Self::Enabled,
        Self::Running,
        Self::SquaredError,
        Self::TopdownSlots,
        Self::DramReadBytes,
    ];

    pub fn help(self) -> &'static str {
        match self {
            Self::Events => {
                "Count of a perf event in the cgroup and its descendants, scaled for multiplexing and sampling."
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
            Self::SquaredError => {
                "Square of the error of an event's estimated count under --max-overhead. The square root of its increase is the half-width of the 95% confidence interval of the count's increase. Exported once the count is no longer exact."
            }
            Self::TopdownSlots => {
                "Pipeline slots of the cgroup and its descendants, by top-down category."
            }
            Self::DramReadBytes => {
                "Estimated bytes that the cgroup and its descendants read from DRAM, without DMA."
            }
        }
    }

    pub fn of(self, total: &Sum) -> Option<Value> {
        match self {
            Self::Enabled => Some(Value::Nanoseconds(total.enabled_ns)),
            Self::Running => Some(Value::Nanoseconds(total.running_ns)),
            Self::Seconds => total.known_value().map(Value::Nanoseconds),
            Self::SquaredError if total.squared_error == 0 => None,
            Self::SquaredError => Some(Value::Float(total.squared_error as f64)),
            _ => total.known_value().map(Value::Count),
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Value {
    Count(u64),
    /// It is exported in seconds.
    Nanoseconds(u64),
    Float(f64),
}

/// One cgroup's run-queue waits since the daemon's start.
pub struct WaitHistogram {
    pub cgroup: Arc<str>,
    pub kind: Kind,
    pub counts: Histogram,
    pub sum_ns: u64,
}

pub struct Snapshot {
    pub time: SystemTime,
    pub series: Vec<(Key, Series)>,
    /// The paths of the workloads that do not overlap.
    pub distinct: FxHashSet<Arc<str>>,
    /// When this process began to count.
    pub started: SystemTime,
    /// The metrics that are not per event.
    pub families: Vec<Family>,
    /// Empty unless the style asks for them.
    pub histograms: Vec<WaitHistogram>,
    pub style: Style,
    events: Arc<EventSet>,
    is_supported: Vec<bool>,
    /// By measure.
    members: [Vec<Member>; Measure::ALL.len()],
}

impl Snapshot {
    pub fn of(
        totals: &Totals,
        events: Arc<EventSet>,
        families: Vec<Family>,
        style: Style,
        started: SystemTime,
    ) -> Self {
        let series = totals.export();
        let kinds = series.iter().map(|((path, _), series)| (path, series.labels.kind()));
        Self {
            time: SystemTime::now(),
            distinct: distinct_workloads(kinds),
            series,
            started,
            families,
            histograms: Vec::new(),
            style,
            members: Measure::ALL.map(|measure| members(measure, &events, totals)),
            events,
            is_supported: totals.summary.is_supported.clone(),
        }
    }

    /// The events that this machine counts for cgroups, each with its place among their totals.
    pub fn events(&self) -> impl Iterator<Item = (usize, &Event)> {
        let all = self.events.events().iter().enumerate();
        all.filter(|&(index, event)| self.is_supported[index] && !event.is_package_wide())
    }

    pub fn has(&self, measure: Measure) -> bool {
        !self.members[measure as usize].is_empty()
    }

    /// The series of a measure that the row `path` has.
    pub fn members(&self, measure: Measure, path: &str) -> impl Iterator<Item = &Member> {
        let is_host = path == HOST;
        self.members[measure as usize].iter().filter(move |own| own.is_for_the_host == is_host)
    }
}

fn members(measure: Measure, events: &EventSet, totals: &Totals) -> Vec<Member> {
    let summary = &totals.summary;
    let mut members = Vec::new();
    for (index, event) in events.events().iter().enumerate() {
        let has_it = match measure {
            Measure::Events => !event.is_time(),
            Measure::Seconds => event.is_time(),
            Measure::Enabled | Measure::Running => summary.was_multiplexed[index],
            Measure::SquaredError => events.has_errors() && event.computed().is_none(),
            Measure::TopdownSlots | Measure::DramReadBytes => false,
        };
        if has_it && summary.is_supported[index] {
            let label = Some(("event", event.name.clone()));
            members.push(Member { index, label, is_for_the_host: event.is_package_wide() });
        }
    }
    for amount in amounts(events, &summary.is_supported) {
        let label = match (measure, amount.is_slots()) {
            (Measure::TopdownSlots, true) => Some(("category", amount.metric.name.clone())),
            (Measure::DramReadBytes, false) => None,
            _ => continue,
        };
        members.push(Member { index: amount.index, label, is_for_the_host: false });
    }
    members
}
