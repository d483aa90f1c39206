//! Feeds the selector with what the labels say.
//!
//! A pod's name can arrive later than its first counts, and a reload changes the daemon's
//! selection. In those cases every cgroup is counted, and the finished rows are filtered.

use super::{Kind, Labels, Matcher};
use crate::{
    cgroups::{Selection, Selector, Verdict},
    error::Result,
    warning::Warning,
};

#[derive(Clone, Debug)]
pub struct Filter {
    pub(super) selector: Selector,
    pub(super) matchers: Vec<Matcher>,
    selects_workloads: bool,
}

impl Filter {
    /// If nothing is selected, every cgroup is shown.
    pub fn new(selection: Selection, matchers: Vec<Matcher>) -> Self {
        let selector = if matchers.is_empty() {
            Selector::new(selection)
        } else {
            Selector::beside_labels(selection)
        };
        Self { selector, matchers: Matcher::combine(matchers), selects_workloads: false }
    }

    /// If nothing is selected, it shows the root, its children, and every container, pod, service,
    /// job and VM.
    pub fn defaulting_to_workloads(selection: Selection, matchers: Vec<Matcher>) -> Self {
        let selects_workloads = selection.is_empty() && matchers.is_empty();
        Self {
            selector: Selector::beside_labels(selection),
            matchers: Matcher::combine(matchers),
            selects_workloads,
        }
    }

    /// `parent` is `None` for the root.
    pub(super) fn judge(
        &mut self,
        path: &str,
        labels: &Labels,
        parent: Option<Verdict>,
    ) -> Verdict {
        let is_workload = labels.kind() != Kind::Other || path.rfind('/') == Some(0);
        let mut has_label = self.selects_workloads && is_workload;
        // Every matcher is asked, since each remembers whether it has ever matched.
        for matcher in &mut self.matchers {
            has_label |= matcher.matches(path, labels);
        }
        self.selector.judge(path, parent, has_label)
    }

    /// The first plain name that no cgroup has matched.
    pub(super) fn first_missing(&self) -> Option<&Matcher> {
        self.matchers.iter().find(|matcher| !matcher.has_matched() && !matcher.is_glob())
    }

    /// Warns of what no cgroup has matched so far. If `names_are_complete`, a plain name is an
    /// error.
    pub(super) fn unmatched(&self, names_are_complete: bool) -> Result<Vec<Warning>> {
        if let Some(missing) = self.first_missing().filter(|_| names_are_complete) {
            return Err(missing.not_found());
        }
        let unmatched = self.matchers.iter().filter(|matcher| !matcher.has_matched());
        let by_label = unmatched.map(|matcher| Warning::NoMatch { glob: format!("--{matcher}") });
        Ok(by_label.chain(Warning::no_matches(self.selector.unmatched_globs())).collect())
    }
}
