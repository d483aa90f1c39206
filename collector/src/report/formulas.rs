//! The stored metrics of all runs. One name can have several formulas, as `retiring` has on Intel
//! and on AMD, so each group gets those of its own runs.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use crate::events::{EventSet, StoredMetric};

/// Indices into [`Formulas::all`].
pub type Used = BTreeSet<usize>;

#[derive(Default)]
pub struct Formulas {
    pub all: Vec<StoredMetric>,
    /// The last report's events, and its metrics.
    last: Option<(Arc<EventSet>, Used)>,
    sets: HashMap<Used, Arc<EventSet>>,
    /// The metrics that some group has no one formula for.
    ambiguous: BTreeSet<String>,
}

impl Formulas {
    /// Notes the metrics of a report, and returns them.
    pub fn add(&mut self, events: &Arc<EventSet>) -> Used {
        if let Some((_, used)) = self.last.as_ref().filter(|(last, _)| Arc::ptr_eq(last, events)) {
            return used.clone();
        }
        let mut used = Used::new();
        for metric in events.metrics().iter().map(|metric| events.to_stored(metric)) {
            used.insert(self.all.iter().position(|own| *own == metric).unwrap_or_else(|| {
                self.all.push(metric);
                self.all.len() - 1
            }));
        }
        self.last = Some((events.clone(), used.clone()));
        used
    }

    /// `events`, with the formulas that a group's runs have used.
    pub fn for_group(&mut self, events: &Arc<EventSet>, used: Used) -> Arc<EventSet> {
        let Self { all, sets, ambiguous, .. } = self;
        let make = |used: &Used| {
            let own = Vec::from_iter(used.iter().map(|&index| &all[index]));
            let (set, conflicts) = events.with_stored_formulas(&own);
            let set = set.with_errors(events.has_errors());
            ambiguous.extend(conflicts);
            if set == **events { events.clone() } else { Arc::new(set) }
        };
        sets.entry(used).or_insert_with_key(make).clone()
    }

    pub fn warnings(&self) -> impl Iterator<Item = String> {
        self.ambiguous.iter().map(|name| {
            format!(
                "some rows have no value for {name}, because their hosts or runs compute it with \
                 different formulas; add host or cpu_model to --group-by, or give fewer runs"
            )
        })
    }
}
