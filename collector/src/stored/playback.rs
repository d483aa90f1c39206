//! A stored run's reports by their number.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, SystemTime},
};

use anyhow::{Context as _, Result, ensure};

use super::{
    files::expand,
    gaps::{CoveredTime, Gap},
    reader::Reader,
    table::{Period, Position, ReadOptions, ReportKey},
};
use crate::{error::Failure, model::Report, text::escape_os};

struct Entry {
    time: i64,
    file: usize,
    position: Position,
}

/// It keeps 40 bytes for each report, and one file open.
pub struct Playback {
    files: Vec<PathBuf>,
    /// By time.
    entries: Vec<Entry>,
    host: Arc<str>,
    /// The earliest first.
    gaps: Vec<Gap>,
    open: Option<(usize, Reader)>,
    pub warnings: Vec<String>,
}

/// The reports of one host, found by scanning files.
#[derive(Default)]
struct Index {
    /// Unless it is set beforehand, the first host that a file has.
    host: Option<Arc<str>>,
    entries: Vec<Entry>,
    covered: CoveredTime,
    warnings: BTreeSet<String>,
}

impl Index {
    fn add_file(&mut self, path: &Path, file: usize) -> Result<()> {
        let mut reader =
            Reader::with(path, ReadOptions { period: Period::ALL, is_scanning: true })?;
        while let Some((report_key, position)) = reader.scan()? {
            let host = self.host.get_or_insert(report_key.host.clone());
            if *host == report_key.host {
                self.entries.push(Entry { time: report_key.time, file, position });
            } else {
                self.warnings.insert(format!(
                    "only the host {host} is played; to play another host, give only its files"
                ));
            }
        }
        self.covered.merge(reader.take_covered_time());
        self.warnings.extend(reader.take_warnings());
        Ok(())
    }
}

impl Playback {
    /// `path` is a file or a directory with at least one report. Reports stored later are not seen.
    pub fn open(path: &Path) -> Result<Self> {
        let mut index = Index::default();
        let files = expand(path, |warning| _ = index.warnings.insert(warning))?;
        for (number, file) in files.iter().enumerate() {
            ensure!(
                file.is_file() || !file.exists(),
                Failure::new(format!("cannot play {}: it is not a regular file", escape_os(file)))
                    .with_hint("save it as a file first")
            );
            index.add_file(file, number)?;
        }
        let Index { host, mut entries, covered, mut warnings } = index;
        let host = host.with_context(|| format!("{} holds no interval yet", escape_os(path)))?;
        let gaps = covered.gaps(&host);
        warnings.extend(covered.gap_warning(&host));
        entries.sort_by_key(|entry| entry.time);
        entries.dedup_by_key(|entry| entry.time);
        let mut this = Self {
            files,
            entries,
            host,
            gaps,
            open: None,
            warnings: warnings.into_iter().collect(),
        };
        // A truncated file may end with too little of a report to show.
        let last = this.entries.len() - 1;
        if this.read(last)?.is_none() {
            this.entries.pop();
        }
        ensure!(!this.entries.is_empty(), "{} holds no whole interval", escape_os(path));
        Ok(this)
    }

    pub fn len(&self) -> usize {
        self.entries.len()
    }

    /// The end of a report's interval. `index` is below [`Self::len`].
    pub fn time(&self, index: usize) -> SystemTime {
        SystemTime::UNIX_EPOCH + Duration::from_nanos(self.entries[index].time.cast_unsigned())
    }

    /// The number of the first report that ends after `time`, in nanoseconds since 1970.
    pub fn first_after(&self, time: i64) -> Result<usize> {
        let index = self.entries.partition_point(|entry| entry.time <= time);
        let end = jiff::Timestamp::try_from(self.time(self.len() - 1))?;
        ensure!(
            index < self.len(),
            Failure::new(format!("the stored run ends at {end:.0}, which is before --from"))
                .with_hint("give an earlier time")
        );
        Ok(index)
    }

    /// The gaps between the previous report and this one. `index` is below [`Self::len`].
    pub fn gaps_before(&self, index: usize) -> &[Gap] {
        let count_before =
            |index: usize| self.gaps.partition_point(|gap| gap.end <= self.entries[index].time);
        &self.gaps[index.checked_sub(1).map_or(0, count_before)..count_before(index)]
    }

    pub fn host(&self) -> &str {
        &self.host
    }

    pub fn take_warnings(&mut self) -> Vec<String> {
        std::mem::take(&mut self.warnings)
    }

    pub fn report(&mut self, index: usize) -> Result<Report> {
        let entry = self.entries.get(index).context("there is no such report")?;
        let (file, time) = (entry.file, entry.time);
        if let Ok(Some(report)) = self.read(index) {
            return Ok(report);
        }
        // A journal may have been packed since, which moves its reports.
        let mut moved = Index { host: Some(self.host.clone()), ..Index::default() };
        moved.add_file(&self.files[file], file)?;
        for entry in moved.entries {
            if let Ok(at) = self.entries.binary_search_by_key(&entry.time, |entry| entry.time) {
                self.entries[at] = entry;
            }
        }
        self.open = None;
        self.read(index)?.with_context(|| {
            let time = jiff::Timestamp::from_nanosecond(time.into()).unwrap_or_default();
            format!("{} has no whole interval at {time}", escape_os(&self.files[file]))
        })
    }

    fn read(&mut self, index: usize) -> Result<Option<Report>> {
        let Entry { time, file, position } = self.entries[index];
        let mut reader = match self.open.take().filter(|(open, _)| *open == file) {
            Some((_, reader)) => reader,
            None => Reader::open(&self.files[file], Period::ALL)?,
        };
        reader.seek(position)?;
        let report = reader.next()?.map(|(report, _)| report);
        // Reports with the same end are lifetime rows, or else are refused as having rounded times.
        let report_key = ReportKey { time, host: self.host.clone() };
        if reader.is_at(&report_key) {
            while reader.is_at(&report_key) && reader.next()?.is_some() {}
            let name = &reader.name;
            let warning = format!(
                "{name} has several intervals that end at the same time, and only the \
                 first is played; `collector report` includes them all"
            );
            if !self.warnings.contains(&warning) {
                self.warnings.push(warning);
            }
        }
        self.open = Some((file, reader));
        Ok(report.filter(|report| report.time() == self.time(index)))
    }
}
