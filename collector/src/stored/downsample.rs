//! Making one of a store's files smaller, by merging its intervals. Every total stays the same.

use std::{fs::File, path::Path, sync::Arc, time::Duration};

use anyhow::Result;
use parquet::file::metadata::KeyValue;
use rustix::fs::OFlags;

use super::{
    columns::Columns,
    reader::Reader,
    table::{Period, ReadOptions, Table as _},
};
use crate::{
    host::{atomic_file::AtomicFile, place::Place},
    model::Report,
    output::parquet::{Codec, Encoder},
};

/// A minute, at the default interval.
const INTERVALS: usize = 6;
/// A file has this key once it has been downsampled. Its value is `INTERVALS`.
const KEY: &str = "collector.merged_intervals";
/// Intervals that are further apart stay so, and a gap between them stays visible.
const LARGEST_BREAK: Duration = Duration::from_millis(2);

struct Merged {
    report: Report,
    host: Arc<str>,
    intervals: usize,
}

impl Merged {
    fn can_take(&self, next: &Report, host: &str) -> bool {
        let end = self.report.time() + next.duration();
        let distance = end.duration_since(next.time()).unwrap_or_else(|error| error.duration());
        let [ours, theirs] = [&self.report, next].map(|report| report.events().events().iter());
        self.intervals < INTERVALS
            && *self.host == *host
            && distance <= LARGEST_BREAK
            && ours.map(|event| &event.name).eq(theirs.map(|event| &event.name))
    }

    fn write_to(mut self, encoder: &mut Encoder<&File>) -> Result<()> {
        self.report.keep_main_blockers();
        Ok(encoder.write(&self.report, &self.host)?)
    }
}

/// Replaces the file, unless that has been done or would save nothing. Returns its size.
pub fn downsample(path: &Path) -> Result<u64> {
    let place = Place::find(path)?;
    let file = place.open(OFlags::RDONLY)?;
    let old = file.metadata()?;
    let columns = Columns::new(file.try_clone()?, ReadOptions::ALL)?;
    if columns.value_of(KEY).is_some() {
        return Ok(old.len());
    }
    let mut key_values = columns.key_values().to_vec();
    key_values.push(KeyValue::new(KEY.into(), INTERVALS.to_string()));
    let new = AtomicFile::new(&place, &file)?;
    let mut encoder = Encoder::with(&new.file, columns.labels().to_vec(), key_values, Codec::Zstd)?;
    for interval in columns.empty_intervals() {
        encoder.add_empty_interval(interval);
    }

    let mut reader = Reader::open(path, Period::ALL)?;
    let mut current: Option<Merged> = None;
    while let Some((report, host)) = reader.next()? {
        if let Some(merged) = current.as_mut().filter(|merged| merged.can_take(&report, &host)) {
            merged.report = merged.report.followed_by(&report);
            merged.intervals += 1;
        } else if let Some(full) = current.replace(Merged { report, host, intervals: 1 }) {
            full.write_to(&mut encoder)?;
        }
    }
    if let Some(last) = current {
        last.write_to(&mut encoder)?;
    }
    encoder.finish()?;

    let length = new.file.metadata()?.len();
    if length < old.len() {
        // A store takes a file's age from this.
        let _ = new.file.set_modified(old.modified()?);
        new.publish()?;
    }
    Ok(length.min(old.len()))
}
