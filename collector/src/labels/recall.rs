//! Labels that were stored with their rows, and a choice by those alone.

use super::{FIELDS, KIND, Kind, Labels, Sieve, ancestors, field_of_pod_label, path::labels_of};
use crate::{
    cgroups::{Awaited, IDLE, UNATTRIBUTED},
    error::{Error, Result},
    text::{suggest, unescape},
    warning::Warning,
};

/// Whether a row's field of this name is a label.
pub fn is_label(field: &str) -> bool {
    FIELDS.contains(&field)
        || field.strip_prefix("label_").is_some_and(|key| field_of_pod_label(key) == field)
}

impl Labels {
    /// From fields as a row spells them. Where there are none, what the path says by itself.
    pub(crate) fn recalled<'a>(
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

impl Sieve {
    pub fn awaiting(mut self, awaited: Awaited) -> Self {
        self.awaited = awaited;
        self
    }

    /// Whether each plain name has matched a stored row.
    pub fn has_found_all(&self) -> bool {
        self.awaited.first_missing().is_none() && self.first_missing().is_none()
    }

    /// Whether a stored row is shown. Its ancestors need have no rows, as it has their names too.
    pub fn shows_stored(&mut self, path: &str, labels: &Labels) -> bool {
        self.awaited.see(path);
        match path {
            UNATTRIBUTED => return true,
            IDLE => {
                return self.chooses("/", &Labels::default()) && self.shows(&format!("/{IDLE}"), 0);
            }
            "" => return self.chooses("/", &Labels::default()),
            _ => {}
        }
        let levels = ancestors(path).position(|above| {
            if self.wanted.is_empty() {
                return self.chooses(above, labels);
            }
            let mut own = if above == path { labels.clone() } else { labels_of(above) };
            own.fill_from(labels);
            self.chooses(above, &own)
        });
        levels.is_some_and(|levels| self.shows(path, levels as u32))
    }

    /// What has matched no stored row. A plain name is an error.
    pub fn unmatched_stored(&self) -> Result<Vec<String>> {
        self.awaited.check()?;
        if let Some((missing, nearest)) = self.first_missing() {
            let mend =
                suggest(nearest, "a run has names if it was stored as Parquet or with --names");
            return Err(Error::Cgroup(format!("the stored rows have no {missing}{mend}")));
        }
        let texts = self.unmatched(false)?.into_iter().filter_map(|warning| match warning {
            Warning::NoMatch { glob } => Some(format!("{glob} matches no stored row")),
            _ => None,
        });
        Ok(texts.collect())
    }
}
