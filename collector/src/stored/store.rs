//! A directory of history: Parquet files named for their host and time, and one journal that grows.

use std::{
    fs::{self, File},
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, SystemTime},
};

use anyhow::{Context as _, Result};
use rustix::fs::OFlags;

use super::{
    files::{JOURNAL, STORE_STAMP, is_journal},
    journal::{self, Journal},
    reader::Reader,
    table::Period,
};
use crate::{error::Failure, host::place::Place, model::Report, output::Origin, text::escape_os};

/// A journal of this size is packed in a second or two, which a stop can wait for.
const LARGEST_JOURNAL: u64 = 16 << 20;
const LONGEST_JOURNAL: Duration = Duration::from_secs(3600);
/// Files are removed whole, so each is at most this fraction of a limit.
const PARTS: u32 = 8;

#[derive(Clone, Copy)]
pub struct Limits {
    pub bytes: u64,
    pub age: Duration,
}

struct Current {
    journal: Journal,
    path: PathBuf,
    since: SystemTime,
    labels: Arc<[String]>,
}

pub struct Store {
    directory: PathBuf,
    _lock: File,
    limits: Limits,
    host: String,
    origin: Origin,
    current: Option<Current>,
}

impl Store {
    pub fn open(directory: &Path, limits: Limits) -> Result<Self> {
        let name = escape_os(directory);
        let lock =
            Place::make_directory(directory, 0o777).and_then(|place| place.open(OFlags::RDONLY));
        let lock = lock.map_err(|error| {
            Failure::new(format_args!("cannot use {name}"))
                .with_cause(error)
                .with_hint("give --store a directory that is writable")
        })?;
        let is_held = matches!(lock.try_lock(), Err(fs::TryLockError::WouldBlock));
        if is_held {
            return Err(Failure::new(format!("another daemon stores in {name}"))
                .with_hint("give each a --store of its own")
                .into());
        }
        let host = crate::host::name();
        let origin = Origin::here();
        Ok(Self { directory: directory.into(), _lock: lock, limits, host, origin, current: None })
    }

    /// The end of the latest stored interval, unless that is before `time`.
    pub fn latest_end_since(&self, time: SystemTime) -> Result<Option<SystemTime>> {
        let after = i64::try_from(jiff::Timestamp::try_from(time)?.as_nanosecond())? - 1;
        for (path, _) in self.files()?.iter().rev().filter(|(_, file)| file.len() > 0) {
            let mut reader = Reader::open(path, Period { after, ..Period::ALL })?;
            let mut latest = None;
            while let Some((report, _)) = reader.next()? {
                latest = Some(report.time());
            }
            // A kill during a journal's first write leaves no interval in it.
            if latest.is_some() || !is_journal(path) {
                return Ok(latest);
            }
        }
        Ok(None)
    }

    /// Stores one interval. It goes on after a failure, and returns them all.
    pub fn add(&mut self, report: &Report) -> Vec<anyhow::Error> {
        let is_due = |Current { journal, since, labels, .. }: &mut Current| {
            let age = report.time().duration_since(*since).unwrap_or(Duration::MAX);
            journal.length >= LARGEST_JOURNAL.min(self.limits.bytes / u64::from(PARTS))
                || (journal.length > 0 && age >= LONGEST_JOURNAL.min(self.limits.age / PARTS))
                || **labels != *report.label_names()
        };
        let mut failures =
            if self.current.take_if(is_due).is_some() { self.pack() } else { Vec::new() };
        let appended = self.append(report).map_err(|error| {
            let directory = escape_os(&self.directory);
            Failure::new(format!("an interval is lost, as it cannot be stored in {directory}"))
                .with_cause(error)
                .with_hint("free some disk space, or lower --store-size")
                .into()
        });
        failures.extend([appended, self.prune(report.time())].into_iter().filter_map(Result::err));
        failures
    }

    fn append(&mut self, report: &Report) -> Result<()> {
        let Current { journal, .. } = match &mut self.current {
            Some(current) => current,
            None => {
                let host = self.host.replace(|c: char| !c.is_ascii_alphanumeric(), "-");
                let stamp = jiff::Timestamp::try_from(report.time())?.strftime(STORE_STAMP);
                let path = self.directory.join(format!("{host}_{stamp}.{JOURNAL}"));
                let (journal, labels) =
                    (Journal::new(File::create_new(&path)?), report.label_names().into());
                self.current.insert(Current { journal, path, since: report.time(), labels })
            }
        };
        journal.append(report, &self.host, &self.origin)?;
        Ok(journal.file.sync_data()?)
    }

    /// Closes the journal, and converts it to Parquet, with any that a crash or a full disk has
    /// left.
    pub fn pack(&mut self) -> Vec<anyhow::Error> {
        self.current = None;
        let pack = |(path, file): (PathBuf, fs::Metadata)| match file.len() {
            0 => Ok(fs::remove_file(path)?),
            _ => journal::recover(&path).map(drop),
        };
        match self.files() {
            Ok(files) => files
                .into_iter()
                .filter(|(path, _)| is_journal(path))
                .filter_map(|file| pack(file).err())
                .collect(),
            Err(error) => vec![error],
        }
    }

    /// The files that a store has named, the oldest first. No others are ever touched.
    fn files(&self) -> Result<Vec<(PathBuf, fs::Metadata)>> {
        let ours = |entry: fs::DirEntry| {
            let name =
                entry.file_name().into_string().ok().filter(|name| !name.starts_with('.'))?;
            let (stamp, ending) = name.rsplit_once('_')?.1.rsplit_once('.')?;
            let time = jiff::civil::DateTime::strptime(STORE_STAMP, stamp).ok()?;
            let file = entry.metadata().ok().filter(fs::Metadata::is_file)?;
            [JOURNAL, "parquet"].contains(&ending).then(|| (time, (entry.path(), file)))
        };
        let entries = fs::read_dir(&self.directory)
            .with_context(|| format!("cannot list {}", escape_os(&self.directory)))?;
        let mut files: Vec<_> = entries.flatten().filter_map(ours).collect();
        files.sort_by_key(|&(time, _)| time);
        Ok(files.into_iter().map(|(_, file)| file).collect())
    }

    fn prune(&self, now: SystemTime) -> Result<()> {
        let files = self.files()?;
        let mut bytes: u64 = files.iter().map(|(_, file)| file.len()).sum();
        for (path, file) in files {
            let is_old =
                now.duration_since(file.modified()?).is_ok_and(|age| age > self.limits.age);
            if (is_old || bytes > self.limits.bytes)
                && self.current.as_ref().is_none_or(|current| current.path != path)
            {
                fs::remove_file(&path)
                    .with_context(|| format!("cannot remove {}", escape_os(&path)))?;
                bytes -= file.len();
            }
        }
        Ok(())
    }
}
