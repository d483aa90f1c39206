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
        let (selection, awaited) = builder.cgroups.among_stored()?;
        let sieve = builder.sieve(selection)?.awaiting(awaited);
        let mut this = Self { sieve, run: Playback::open(path)? };
        for index in 0..this.run.len() {
            if this.sieve.has_found_all() {
                break;
            }
            this.report(index)?;
        }
        this.sieve.unmatched_stored()?;
        Ok(this)
    }

    pub fn report(&mut self, index: usize) -> Result<Report> {
        let mut report = self.run.report(index)?;
        report.sift_by(|path, labels| self.sieve.shows_stored(path, labels));
        Ok(report)
    }
}
