//! Labelling a finished report's rows, and dropping those that nobody selected.

use std::{borrow::Cow, collections::HashMap};

use super::{Report, Row, Sum};
use crate::{
    cgroups::lineage,
    labels::{Kind, LabelCache, Labels},
};

/// For one row, in one interval.
const BLOCKERS: usize = 8;

impl Report {
    /// Gives each row its labels, and with `as_fields` has the formats write them.
    pub(crate) fn label(&mut self, label_cache: &mut LabelCache, as_fields: bool) {
        label_cache.begin_round();
        for line in &mut self.lines {
            let known = label_cache.look_up(&line.cgroup);
            line.labels = Some(known.labels.clone());
            line.is_shown = known.is_shown();
        }
        if as_fields {
            self.fields = label_cache.fields.clone();
        }
    }

    /// Works out what each row that is shown has waited behind, if contention is tracked. People know
    /// a container or a service, not the cgroups that it makes for itself, so blockers go by those.
    pub(crate) fn attribute_waits(&mut self, label_cache: &mut LabelCache) {
        /// A blocker must have taken more than this fraction of the interval.
        const LEAST_FRACTION: u64 = 10_000;
        let Some(raw) = self.raw_waits.take() else { return };
        let mut all = raw.by_cgroup(
            |path| self.find(path).is_some_and(Row::is_shown),
            |path| label_cache.look_up(path).labels.kind() != Kind::Other,
        );
        for waits in all.values_mut() {
            waits.keep_largest(BLOCKERS, self.duration().as_nanos() as u64 / LEAST_FRACTION);
        }
        self.waits = Some(all);
        self.label_blockers(label_cache);
    }

    /// For a store, most of whose space blockers would otherwise take. Each row keeps its largest,
    /// and those that could matter to a verdict.
    pub(crate) fn keep_main_blockers(&mut self) {
        const LEAST_FRACTION: u64 = 1000;
        let least_ns = self.duration().as_nanos() as u64 / LEAST_FRACTION;
        for waits in self.waits.iter_mut().flat_map(|all| all.values_mut()) {
            let large = waits.blockers.values().filter(|blocker| blocker.waited_ns > least_ns);
            waits.keep_largest(large.count().clamp(1, BLOCKERS), 0);
        }
    }

    pub(crate) fn label_blockers(&mut self, label_cache: &mut LabelCache) {
        for waits in self.waits.iter_mut().flat_map(|all| all.values_mut()) {
            for (path, blocker) in &mut waits.blockers {
                blocker.labels.clone_from(&label_cache.look_up(path).labels);
            }
        }
    }

    /// Says which rows are shown, in a report that has its labels from elsewhere.
    pub(crate) fn select_rows(&mut self, mut is_shown: impl FnMut(&str, &Labels) -> bool) {
        let nothing = Labels::default();
        for line in &mut self.lines {
            line.is_shown = is_shown(&line.cgroup, line.labels.as_deref().unwrap_or(&nothing));
        }
    }

    /// A dropped row's `self_value` moves to its nearest ancestor that is shown.
    pub(crate) fn drop_hidden_rows(&mut self) {
        let (kept, dropped): (Vec<_>, Vec<_>) =
            self.lines.drain(..).partition(|line| line.is_shown);
        let busy = kept.iter().filter(|line| !line.is_at_rest());
        let heirs: HashMap<_, _> =
            busy.map(|line| ((Cow::from(&*line.cgroup), line.cpu), line.counts.start)).collect();
        for line in dropped.iter().filter(|line| !line.is_at_rest()) {
            let mut above = lineage(&line.cgroup);
            let Some(&heir) = above.find_map(|path| heirs.get(&(path, line.cpu))) else { continue };
            for (from, to) in line.counts.clone().zip(heir..) {
                let mut sum = Sum::from(self.counts[to]);
                sum.add(Sum {
                    self_value: self.counts[from].self_value.unwrap_or(0),
                    ..Sum::default()
                });
                self.counts[to] = sum.to_count();
            }
        }
        self.lines = kept;
    }
}
