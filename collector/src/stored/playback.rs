//! A stored run's reports by their number.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, SystemTime},
};

use anyhow::{Context as _, Result, ensure};

use super::{
    Period, Reader, expand,
    reader::Mark,
    table::{Interest, Position},
};
use crate::{model::Report, text::escape_os};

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
    open: Option<(usize, Reader)>,
    pub warnings: Vec<String>,
}

/// The reports of `host`, which is the first one met if it is none. Returns the warnings.
fn skim(
    path: &Path,
    file: usize,
    host: &mut Option<Arc<str>>,
    entries: &mut Vec<Entry>,
) -> Result<Vec<String>> {
    let mut reader = Reader::with(path, Interest { period: Period::ALL, is_skimming: true })?;
    let mut has_others = false;
    while let Some((mark, position)) = reader.skim()? {
        let is_ours = *host.get_or_insert(mark.host.clone()) == mark.host;
        entries.extend(is_ours.then_some(Entry { time: mark.time, file, position }));
        has_others |= !is_ours;
    }
    let others = host
        .as_ref()
        .filter(|_| has_others)
        .map(|host| format!("only the host {host} is played; for another, name its own files"));
    Ok(reader.take_warnings().into_iter().chain(others).collect())
}

impl Playback {
    /// `path` is a file or a directory. It has at least one report: those that are stored by now.
    pub fn open(path: &Path) -> Result<Self> {
        let (mut host, mut entries, mut warnings) = (None, Vec::new(), BTreeSet::new());
        let files = expand(path, |warning| _ = warnings.insert(warning))?;
        for (index, file) in files.iter().enumerate() {
            ensure!(
                file.is_file() || !file.exists(),
                "{} cannot be played, as it is no plain file; save it as one",
                escape_os(file)
            );
            warnings.extend(skim(file, index, &mut host, &mut entries)?);
        }
        let host = host.with_context(|| format!("{} holds no interval yet", escape_os(path)))?;
        entries.sort_by_key(|entry| entry.time);
        entries.dedup_by_key(|entry| entry.time);
        let mut this =
            Self { files, entries, host, open: None, warnings: warnings.into_iter().collect() };
        // A file that is cut may end with too little of a report to show.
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
        let mut moved = Vec::new();
        skim(&self.files[file], file, &mut Some(self.host.clone()), &mut moved)?;
        for Entry { time, position, .. } in moved {
            let found = self.entries.binary_search_by_key(&time, |entry| entry.time).ok();
            found.into_iter().for_each(|at| self.entries[at] = Entry { time, file, position });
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
        // Those of the same time are lifetimes, or else are refused as rounded.
        let mark = Mark { time, host: self.host.clone() };
        if reader.is_at(&mark) {
            while reader.is_at(&mark) && reader.next()?.is_some() {}
            let name = &reader.name;
            let warning = format!(
                "{name} has intervals that end at one time, of which the first is played; `collector report` has all"
            );
            self.warnings.extend((!self.warnings.contains(&warning)).then_some(warning));
        }
        self.open = Some((file, reader));
        Ok(report.filter(|report| report.time() == self.time(index)))
    }
}
