//! A stored run, with the rows that were chosen.

use std::path::Path;

use anyhow::Result;

use crate::{
    cgroups::CgroupRequest,
    labels::{LabelSpec, StoredFilter},
    model::Report,
    stored::Playback,
};

pub struct Archive {
    pub run: Playback,
    filter: StoredFilter,
}

impl Archive {
    pub fn open(path: &Path, cgroups: &CgroupRequest, labels: &LabelSpec) -> Result<Self> {
        let filter = StoredFilter::new(cgroups.resolve_for_stored_rows()?, labels.matchers.clone());
        let mut this = Self { filter, run: Playback::open(path)? };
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
        report.filter_rows(|path, labels| self.filter.shows(path, labels));
        Ok(report)
    }
}
