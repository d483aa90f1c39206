//! Decides which cgroups have a row. Live counting, the daemon, profiles, recordings and stored
//! runs all ask this one selector.

use std::collections::HashSet;

use super::{Depth, IDLE, Patterns, Selection};

/// The selector's answer for one cgroup. A child's is worked out from its parent's.
#[derive(Clone, Copy, Debug, Default)]
pub struct Verdict {
    /// The distance to the nearest selected cgroup at or above it, if there is one.
    levels_below_selected: Option<u32>,
    pub is_shown: bool,
}

#[derive(Clone, Debug)]
pub struct Selector {
    /// As the output spells them.
    named: HashSet<String>,
    deepest_named: Option<u32>,
    globs: Patterns,
    glob_has_matched: Vec<bool>,
    excluded: Patterns,
    depth: Depth,
    is_explicit: bool,
    pub(super) follows_directories: bool,
}

impl Selector {
    /// An empty selection stands for the root and all its descendants.
    pub fn new(selection: Selection) -> Self {
        let is_explicit = !selection.is_empty();
        Self::build(selection, is_explicit)
    }

    /// For a caller that also selects by label: an empty selection then adds nothing.
    pub fn beside_labels(selection: Selection) -> Self {
        Self::build(selection, true)
    }

    fn build(selection: Selection, is_explicit: bool) -> Self {
        let Selection { named, globs, excluded, depth, follows_directories } = selection;
        Self {
            deepest_named: named.iter().map(|path| path.names().count() as u32).max(),
            named: named.iter().map(ToString::to_string).collect(),
            glob_has_matched: vec![false; globs.texts.len()],
            globs,
            excluded,
            depth: depth.unwrap_or(if is_explicit { Depth(0) } else { Depth::ALL }),
            is_explicit,
            follows_directories,
        }
    }

    /// Whether cgroups were asked for. Those have a row even if they do not run.
    pub fn is_explicit(&self) -> bool {
        self.is_explicit
    }

    /// `parent` is `None` for the root.
    pub fn judge(&mut self, path: &str, parent: Option<Verdict>, has_label: bool) -> Verdict {
        let globs = self.globs.matches(path);
        for &index in &globs {
            self.glob_has_matched[index] = true;
        }
        let is_selected = has_label
            || !globs.is_empty()
            || self.named.contains(path)
            || (parent.is_none() && !self.is_explicit);
        if is_selected {
            self.judge_below(path, Verdict { levels_below_selected: Some(0), is_shown: true }, 0)
        } else {
            self.judge_below(path, parent.unwrap_or_default(), 1)
        }
    }

    /// For a path this many levels below `ancestor`, with no selected cgroup between them.
    pub fn judge_below(&self, path: &str, ancestor: Verdict, levels: u32) -> Verdict {
        let mut verdict = self.inherit(ancestor, levels);
        verdict.is_shown &= self.excluded.matches(path).is_empty();
        verdict
    }

    /// The verdict at this level of the tree, if it cannot depend on the path. Building every path
    /// of a very deep tree would take quadratic time.
    pub fn judge_without_path(&self, level: u32, parent: Verdict) -> Option<Verdict> {
        let may_be_named = self.deepest_named.is_some_and(|deepest| level <= deepest);
        let needs_path = may_be_named || !self.globs.is_empty() || !self.excluded.is_empty();
        (!needs_path).then(|| self.inherit(parent, 1))
    }

    fn inherit(&self, ancestor: Verdict, distance: u32) -> Verdict {
        let levels = ancestor.levels_below_selected.map(|levels| levels + distance);
        let is_shown = levels.is_some_and(|levels| levels <= self.depth.0);
        Verdict { levels_below_selected: levels, is_shown }
    }

    /// `(idle)` has a row if the root is selected, unless it is excluded by name.
    pub fn judge_idle(&self, root: Verdict) -> Verdict {
        let is_excluded = !self.excluded.matches(&format!("/{IDLE}")).is_empty();
        Verdict { levels_below_selected: None, is_shown: root.is_covered() && !is_excluded }
    }

    pub fn unmatched_globs(&self) -> impl Iterator<Item = &String> {
        let globs = self.globs.texts.iter().zip(&self.glob_has_matched);
        globs.filter(|(_, has_matched)| !**has_matched).map(|(text, _)| text)
    }
}

impl Verdict {
    /// For `(unattributed)`, which is never hidden.
    pub const ALWAYS_SHOWN: Self = Self { levels_below_selected: None, is_shown: true };

    /// Whether the cgroup or one of its ancestors is selected.
    pub fn is_covered(self) -> bool {
        self.levels_below_selected.is_some()
    }
}
