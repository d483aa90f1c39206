//! Labelling a finished report's rows, and dropping those that nobody chose.

use std::collections::HashMap;

use super::Report;
use crate::labels::{Labels, Namer, lineage};

impl Report {
    /// Gives each row its labels, and with `as_fields` has the formats write them.
    pub(crate) fn label(&mut self, namer: &mut Namer, as_fields: bool) {
        namer.begin_round();
        for line in &mut self.lines {
            let known = namer.look_up(&line.cgroup);
            (line.labels, line.is_shown) = (Some(known.labels.clone()), known.is_shown);
        }
        if as_fields {
            self.fields = namer.fields.clone();
        }
    }

    /// The same as [`Self::sift`], for a report that has its labels from elsewhere.
    pub(crate) fn sift_by(&mut self, mut is_shown: impl FnMut(&str, &Labels) -> bool) {
        for line in &mut self.lines {
            line.is_shown =
                is_shown(&line.cgroup, line.labels.as_deref().unwrap_or(&Labels::default()));
        }
        self.sift();
    }

    /// Keeps the rows that are shown. What was a dropped row's own becomes the next row's above it.
    pub(crate) fn sift(&mut self) {
        let (kept, dropped): (Vec<_>, Vec<_>) =
            self.lines.drain(..).partition(|line| line.is_shown);
        let busy = kept.iter().filter(|line| !line.is_at_rest());
        let heirs: HashMap<_, _> =
            busy.map(|line| ((&*line.cgroup, line.cpu), line.counts.start)).collect();
        for line in dropped.iter().filter(|line| !line.is_at_rest()) {
            let mut above = lineage(&line.cgroup);
            let Some(&heir) = above.find_map(|path| heirs.get(&(path, line.cpu))) else { continue };
            for (from, to) in line.counts.clone().zip(heir..) {
                let own = self.counts[from].self_value.unwrap_or(0);
                let sum = &mut self.counts[to].self_value;
                *sum = sum.map(|sum| sum.saturating_add(own));
            }
        }
        self.lines = kept;
    }
}
