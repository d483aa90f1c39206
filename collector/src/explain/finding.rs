//! What has been found out about one cgroup.

use std::sync::Arc;

use super::{
    episodes::Stretch,
    speed::{Slowdown, Speeds},
};
use crate::{
    labels::Labels,
    model::{Verdict, Waits},
};

/// Of the time behind other cgroups. A smaller share is mostly the kernel's housekeeping.
const LEAST_MEASURED_SHARE: f64 = 0.02;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Certainty {
    Measured,
    Suspected,
}

impl Certainty {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Measured => "measured",
            Self::Suspected => "suspected",
        }
    }
}

#[derive(Clone, Debug)]
pub struct Culprit {
    pub cgroup: Arc<str>,
    pub labels: Arc<Labels>,
    /// From 0 to 1.
    pub share: f64,
    pub certainty: Certainty,
}

impl Culprit {
    /// The cgroups that had the CPU, the largest first.
    pub fn all_measured(waits: &Waits) -> Vec<Self> {
        let mut culprits = Vec::new();
        for (cgroup, blocker) in waits.ranked() {
            let share = blocker.waited_ns as f64 / waits.neighbours_ns() as f64;
            if share >= LEAST_MEASURED_SHARE || (culprits.is_empty() && share > 0.0) {
                let (cgroup, labels) = (cgroup.clone(), blocker.labels.clone());
                culprits.push(Self { cgroup, labels, share, certainty: Certainty::Measured });
            }
        }
        culprits
    }

    pub fn name(&self) -> String {
        self.labels.name_or_path(&self.cgroup)
    }
}

pub struct Finding {
    pub host: Arc<str>,
    pub cgroup: Arc<str>,
    pub labels: Arc<Labels>,
    pub verdict: Verdict,
    /// All the time that was asked about.
    pub whole: Stretch,
    /// The part of it that the verdict is about. `None` if little was lost.
    pub trouble: Option<Stretch>,
    /// The separate periods in which much was lost.
    pub episodes: usize,
    pub culprits: Vec<Culprit>,
    pub slowdown: Option<Slowdown>,
    pub usual_speed: Speeds,
}

impl Finding {
    /// The trouble, or else the whole time.
    pub fn explained(&self) -> &Stretch {
        self.trouble.as_ref().unwrap_or(&self.whole)
    }

    pub fn name(&self) -> String {
        self.labels.name_or_path(&self.cgroup)
    }
}
