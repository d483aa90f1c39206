//! A stored run, filtered to the selected rows.

use std::path::Path;

use anyhow::Result;

use crate::{
    cgroups::CgroupRequest,
    labels::{LabelSpec, StoredFilter},
    model::Report,
    stored::Playback,
};

pub struct StoredRun {
    pub run: Playback,
    filter: StoredFilter,
}

impl StoredRun {
    pub fn open(path: &Path, cgroups: &CgroupRequest, labels: &LabelSpec) -> Result<Self> {
        let filter = StoredFilter::new(cgroups.resolve_for_stored_rows()?, labels.matchers.clone());
        let mut this = Self { filter, run: Playback::open(path)? };
        // Read ahead until every plain name has been seen, so that a typo is refused at once.
        for index in 0..this.run.len() {
            if this.filter.has_found_all() {
                break;
            }
            this.report(index)?;
        }
        this.filter.unmatched()?;
        Ok(this)
    }

    pub fn report(&mut self, index: usize) -> Result<Report> {
        let mut report = self.run.report(index)?;
        report.select_rows(|path, labels| self.filter.shows(path, labels));
        report.drop_hidden_rows();
        Ok(report)
    }
}
