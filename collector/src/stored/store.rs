//! A directory of history: Parquet files named for their host and time, and one journal that grows.

use std::{
    collections::HashSet,
    fs::{self, File},
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, Instant, SystemTime},
};

use anyhow::{Context as _, Result};
use rustix::fs::OFlags;

use super::{
    downsample::downsample,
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
/// The newest files are never downsampled, up to this fraction of the size limit.
const FULL_DETAIL_FRACTION: u64 = 4;
/// After `--store-size` has been lowered, the work is spread over several intervals.
const DOWNSAMPLING_TIME: Duration = Duration::from_secs(2);
/// With the rest of a file's name, this fits every file system.
const LONGEST_HOST: usize = 100;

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
    /// The files that have been downsampled, or cannot be.
    downsampled: HashSet<PathBuf>,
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
        Ok(Self {
            directory: directory.into(),
            _lock: lock,
            limits,
            host,
            origin,
            current: None,
            downsampled: HashSet::new(),
        })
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
        failures.extend(appended.err());
        if let Err(error) = self.prune(report.time(), &mut failures) {
            failures.push(error);
        }
        failures
    }

    fn append(&mut self, report: &Report) -> Result<()> {
        let Current { journal, .. } = match &mut self.current {
            Some(current) => current,
            None => {
                let mut host = self.host.replace(|c: char| !c.is_ascii_alphanumeric(), "-");
                host.truncate(LONGEST_HOST);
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

    /// Applies the limits. A file that cannot be downsampled is added to `failures`.
    fn prune(&mut self, now: SystemTime, failures: &mut Vec<anyhow::Error>) -> Result<()> {
        let mut bytes = 0;
        let mut closed = Vec::new();
        for (path, file) in self.files()? {
            let is_current = self.current.as_ref().is_some_and(|current| current.path == path);
            let age = now.duration_since(file.modified()?).unwrap_or_default();
            if age > self.limits.age && !is_current {
                self.remove(&path)?;
                continue;
            }
            bytes += file.len();
            if !is_current {
                closed.push((path, file.len()));
            }
        }

        let began = Instant::now();
        let mut newer_bytes = bytes;
        for (path, length) in &mut closed {
            newer_bytes -= *length;
            if bytes <= self.limits.bytes || newer_bytes < self.limits.bytes / FULL_DETAIL_FRACTION
            {
                break;
            }
            if began.elapsed() > DOWNSAMPLING_TIME {
                return Ok(());
            }
            if is_journal(path) || !self.downsampled.insert(path.clone()) {
                continue;
            }
            match downsample(path) {
                Ok(shorter) => {
                    bytes -= length.saturating_sub(shorter);
                    *length = shorter.min(*length);
                }
                Err(error) => failures.push(error.context(format!(
                    "cannot merge the intervals of {}, so it stays as it is",
                    escape_os(&*path)
                ))),
            }
        }

        for (path, length) in closed {
            if bytes > self.limits.bytes {
                self.remove(&path)?;
                bytes -= length;
            }
        }
        Ok(())
    }

    fn remove(&mut self, path: &Path) -> Result<()> {
        self.downsampled.remove(path);
        fs::remove_file(path).with_context(|| format!("cannot remove {}", escape_os(path)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        model::Count,
        stored::{
            expand,
            tests::{assert_same, counted, read, report},
        },
    };

    const LIMITS: Limits = Limits { bytes: 400_000, age: Duration::from_secs(3600) };

    /// Its counts are random, so that they take most of a file.
    fn busy(second: u64) -> Report {
        let mut random = fastrand::Rng::with_seed(second);
        let paths = Vec::from_iter((0..50).map(|index| format!("/{index:02}")));
        let mut counts = || [(); 2].map(|()| random.u64(..1 << 40)).map(|n| counted(n, n));
        report(second, &Vec::from_iter(paths.iter().map(|path| (&**path, counts()))))
    }

    fn files(directory: &Path) -> Vec<PathBuf> {
        expand(directory, drop).unwrap()
    }

    /// Returns what is kept.
    fn fill(store: &mut Store, reports: &[Report]) -> Vec<Report> {
        for report in reports {
            assert!(store.add(report).is_empty());
            let sizes =
                files(&store.directory).into_iter().map(|file| file.metadata().unwrap().len());
            assert!(sizes.sum::<u64>() <= store.limits.bytes);
        }
        files(&store.directory).iter().flat_map(|file| read(file).unwrap().0).collect()
    }

    fn totals(reports: &[Report]) -> (Duration, Vec<Count>) {
        let all = reports[1..].iter().fold(reports[0].clone(), |all, next| all.followed_by(next));
        (all.duration(), all.rows().flat_map(|row| row.counts().to_vec()).collect())
    }

    #[test]
    fn a_full_store_merges_its_oldest_intervals_before_it_removes_any() {
        let directory = tempfile::tempdir().unwrap();
        let mut store = Store::open(directory.path(), LIMITS).unwrap();
        let reports = Vec::from_iter((1..=500).filter(|&second| second != 3).map(busy));

        let kept = fill(&mut store, &reports[..100]);
        assert_eq!(totals(&kept), totals(&reports[..100]));
        // The gap at the third second is not merged over.
        assert_eq!(kept[0].duration(), Duration::from_secs(2));
        assert!(kept[1].duration() > Duration::from_secs(1));

        // A restart merges nothing twice.
        drop(store);
        let kept = fill(&mut Store::open(directory.path(), LIMITS).unwrap(), &reports[100..]);
        let seconds = totals(&kept).0.as_secs() as usize;
        assert!(seconds < reports.len() && seconds > 2 * kept.len());
        assert_eq!(totals(&kept), totals(&reports[reports.len() - seconds..]));
        assert!(kept.iter().all(|report| report.duration() <= Duration::from_secs(6)));
        assert_same(&kept[kept.len() - 10..], &reports[reports.len() - 10..]);
    }

    #[test]
    fn a_store_removes_what_is_too_old_and_touches_no_other_file() {
        let directory = tempfile::tempdir().unwrap();
        let notes = directory.path().join("notes_1.txt");
        fs::write(&notes, "").unwrap();
        let mut store = Store::open(directory.path(), LIMITS).unwrap();
        assert!(Store::open(directory.path(), LIMITS).is_err());
        fill(&mut store, &Vec::from_iter((1..=20).map(busy)));
        assert!(store.pack().is_empty());

        let before = files(directory.path());
        File::open(&before[0]).unwrap().set_modified(busy(1).time() - LIMITS.age).unwrap();
        assert!(store.add(&report(21, &[])).is_empty());
        assert!(!before[0].exists() && notes.exists());
        assert_eq!(files(directory.path()).len(), before.len());
    }
}
