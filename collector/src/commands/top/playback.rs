//! A stored run, with the rows that were chosen.

use std::path::Path;

use anyhow::Result;

use crate::{Builder, Report, labels::Sieve, stored::Playback};

pub struct Archive {
    pub run: Playback,
    sieve: Sieve,
}

impl Archive {
    pub fn open(path: &Path, builder: &Builder) -> Result<Self> {
        let (selection, _) = builder.cgroups.among_stored()?;
        Ok(Self { sieve: builder.sieve(selection)?, run: Playback::open(path)? })
    }

    pub fn report(&mut self, index: usize) -> Result<Report> {
        let mut report = self.run.report(index)?;
        report.sift_by(|path, labels| self.sieve.shows_stored(path, labels));
        Ok(report)
    }
}
