//! Labels that were stored with their rows, and filtering rows by those alone.

use std::collections::HashMap;

use super::{FIELDS, Filter, KIND, Kind, Labels, Matcher, field_of_pod_label, path::labels_of};
use crate::{
    cgroups::{ExpectedPaths, HOST, IDLE, StoredCgroupSpec, UNATTRIBUTED, Verdict, ancestors},
    error::Result,
    text::unescape,
    warning::Warning,
};

/// Whether a row's field of this name is a label.
pub fn is_label(field: &str) -> bool {
    FIELDS.contains(&field)
        || field.strip_prefix("label_").is_some_and(|key| field_of_pod_label(key) == field)
}

impl Labels {
    /// From fields as a row spells them. Where there are none, what the path says by itself.
    pub(crate) fn from_stored<'a>(
        path: &str,
        fields: impl IntoIterator<Item = (&'a str, &'a str)>,
    ) -> Self {
        let mut labels = labels_of(path);
        let mut fields = fields.into_iter().peekable();
        if fields.peek().is_some() {
            labels.pairs.clear();
        }
        let mut labels = fields.fold(labels, |labels, (name, value)| labels.with(name, value));
        labels.pairs.sort();
        labels
    }

    /// The same, with one label more. `value` is as a row spells it.
    pub(crate) fn with(mut self, name: &str, value: &str) -> Self {
        match name {
            KIND => {
                self.kind =
                    Kind::ALL.into_iter().find(|kind| kind.as_str() == value).unwrap_or(self.kind)
            }
            _ => self.set(name.to_owned(), unescape(value.as_bytes())),
        }
        self
    }
}

/// A filter for stored rows, which also checks that every plain name occurs among them.
#[derive(Clone)]
pub struct StoredFilter {
    filter: Filter,
    expected: ExpectedPaths,
    /// The rows whose kind is from `--workload`, so that their descendants' paths do not tell it.
    stored_kinds: HashMap<String, Kind>,
}

impl StoredFilter {
    pub fn new(cgroups: StoredCgroupSpec, matchers: Vec<Matcher>) -> Self {
        Self {
            filter: Filter::new(cgroups.selection, matchers),
            expected: cgroups.expected,
            stored_kinds: HashMap::new(),
        }
    }

    /// Whether each plain name has matched a stored row.
    pub fn has_found_all(&self) -> bool {
        self.expected.first_missing().is_none() && self.filter.first_missing().is_none()
    }

    /// Whether a stored row is shown. Its ancestors need no rows, since it has their labels too.
    pub fn shows(&mut self, path: &str, labels: &Labels) -> bool {
        self.expected.see(path);
        let root = self.filter.judge("/", &Labels::default(), None);
        match path {
            HOST | UNATTRIBUTED => return true,
            IDLE => return self.filter.selector.judge_idle(root).is_shown,
            // A process, or a sum over cgroups.
            "" => return root.is_covered(),
            _ => {}
        }
        if !self.filter.matchers.is_empty()
            && labels.kind != Kind::Other
            && labels.kind != labels_of(path).kind
        {
            self.stored_kinds.insert(path.into(), labels.kind);
        }
        // The nearest selected ancestor decides, so the search goes upwards and stops there.
        for (levels, ancestor) in (0..).zip(ancestors(path)) {
            let ancestor = &*ancestor;
            let unselected = Some(Verdict::default());
            let verdict = if ancestor == "/" {
                root
            } else if levels == 0 || self.filter.matchers.is_empty() {
                self.filter.judge(ancestor, labels, unselected)
            } else {
                let mut own = labels_of(ancestor);
                own.kind = self.stored_kinds.get(ancestor).copied().unwrap_or(own.kind);
                own.fill_from(labels);
                self.filter.judge(ancestor, &own, unselected)
            };
            if verdict.is_covered() {
                return self.filter.selector.judge_below(path, verdict, levels).is_shown;
            }
        }
        false
    }

    /// Warnings about the globs that have matched no stored row. A plain name is an error.
    pub fn unmatched(&self) -> Result<Vec<String>> {
        self.expected.check()?;
        if let Some(missing) = self.filter.first_missing() {
            return Err(missing.not_stored());
        }
        let mut warnings = Vec::new();
        for warning in self.filter.unmatched(false)? {
            if let Warning::NoMatch { glob } = warning {
                warnings.push(format!("{glob} matches no stored row"));
            }
        }
        Ok(warnings)
    }
}
