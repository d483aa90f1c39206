//! The two fields that store what a cgroup waited behind, and for how long each time. Both hold JSON,
//! and only in the cgroup's first row of `runqueue-wait`.

use std::{collections::BTreeMap, sync::Arc};

use collector_common::Shape;
use serde::{Deserialize, Serialize};

use crate::{
    cgroups::IDLE,
    labels::{KIND, Labels, is_label},
    model::{Blocker, Histogram, LossEvents, OTHERS, Report, Row, SELF, Waits},
    text::respell,
};

pub const WAITED_BEHIND: &str = "waited_behind";
pub const WAIT_HISTOGRAM: &str = "wait_histogram";

#[derive(Serialize, Deserialize)]
struct Entry {
    by: String,
    ns: u64,
    /// Only for a cgroup that has no row in this report.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    names: BTreeMap<String, String>,
}

/// Gives the rows of one report their cells, in the rows' order.
pub struct WaitCells<'a> {
    event: Option<usize>,
    last_cgroup: Option<&'a str>,
}

impl<'a> WaitCells<'a> {
    pub fn of(report: &Report) -> Self {
        let event =
            report.has_waits().then(|| LossEvents::of(report.events()).index(Shape::WAITED));
        Self { event: event.flatten(), last_cgroup: None }
    }

    /// The cells of [`WAITED_BEHIND`] and [`WAIT_HISTOGRAM`].
    pub fn take(&mut self, row: Row<'a>, event: usize) -> Option<[String; 2]> {
        if self.event != Some(event) || self.last_cgroup.replace(row.cgroup()) == Some(row.cgroup())
        {
            return None;
        }
        let waits = row.waits()?;
        let report = row.report();
        let mut entries = Vec::new();
        for (path, Blocker { waited_ns, labels, .. }) in waits.ranked() {
            let mut names = BTreeMap::new();
            if !report.label_names().is_empty() && report.find(path).is_none() {
                let all = labels.iter().chain([(KIND, labels.kind().as_str())]);
                names.extend(all.map(|(name, value)| (name.into(), value.into())));
            }
            entries.push(Entry { by: path.to_string(), ns: *waited_ns, names });
        }
        for (by, ns) in [(OTHERS, waits.others_ns), (SELF, waits.self_ns), (IDLE, waits.idle_ns)] {
            if ns > 0 {
                entries.push(Entry { by: by.into(), ns, names: BTreeMap::new() });
            }
        }
        let behind = serde_json::to_string(&entries).ok()?;
        Some([behind, serde_json::to_string(waits.histogram.counts()).ok()?])
    }
}

/// The reverse. A blocker has only the names that were stored with it.
pub fn parse_wait_cells(behind: &str, histogram: &str) -> serde_json::Result<Waits> {
    let mut waits = Waits::default();
    if !histogram.trim().is_empty() {
        waits.histogram = Histogram::of(&serde_json::from_str::<Vec<u64>>(histogram)?);
    }
    for Entry { by, ns, names } in serde_json::from_str::<Vec<Entry>>(behind)? {
        let sum = match by.as_str() {
            SELF => &mut waits.self_ns,
            IDLE => &mut waits.idle_ns,
            OTHERS => &mut waits.others_ns,
            _ => {
                let path: Arc<str> = respell(&by).into();
                let pairs = names.iter().map(|(name, value)| (&**name, &**value));
                let labels = match names.is_empty() {
                    true => Labels::default(),
                    false => Labels::from_stored(&path, pairs.filter(|(name, _)| is_label(name))),
                };
                let blocker = Blocker { waited_ns: 0, preemptions: 0, labels: labels.into() };
                &mut waits.blockers.entry(path).or_insert(blocker).waited_ns
            }
        };
        *sum = sum.saturating_add(ns);
    }
    Ok(waits)
}
