//! Labelling a finished report's rows, and dropping those that nobody selected.

use std::collections::HashMap;

use super::{Report, Sum};
use crate::labels::{LabelCache, Labels, lineage};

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

    /// The same as [`Self::drop_hidden_rows`], for a report that has its labels from elsewhere.
    pub(crate) fn filter_rows(&mut self, mut is_shown: impl FnMut(&str, &Labels) -> bool) {
        for line in &mut self.lines {
            line.is_shown =
                is_shown(&line.cgroup, line.labels.as_deref().unwrap_or(&Labels::default()));
        }
        self.drop_hidden_rows();
    }

    /// A dropped row's `self_value` moves to its nearest ancestor that is shown.
    pub(crate) fn drop_hidden_rows(&mut self) {
        let (kept, dropped): (Vec<_>, Vec<_>) =
            self.lines.drain(..).partition(|line| line.is_shown);
        let busy = kept.iter().filter(|line| !line.is_at_rest());
        let heirs: HashMap<_, _> =
            busy.map(|line| ((&*line.cgroup, line.cpu), line.counts.start)).collect();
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
