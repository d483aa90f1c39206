//! Reading many files as one stream of reports, in which no count occurs twice.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Result, ensure};

use super::{
    console::Console,
    coverage::{Span, format_time},
};
use crate::{
    cgroups::ancestors,
    error::Failure,
    model::{Report, Row},
    output::Origin,
    runtime::destination::refuse_to_overwrite,
    stored::{self, CoveredTime, Period, Reader, is_store_file},
    text::escape_os,
};

/// Other programs keep times to the microsecond or the millisecond.
const SAME_TIME: i64 = 1_000_000;

/// What one file holds of one host.
struct FileExtent {
    file: String,
    /// The ends of its first and last intervals, which identify a copy of the same run.
    first_end: i64,
    /// `None` while all its intervals have been repeats.
    last_end: Option<i64>,
    start: i64,
    end: i64,
    events: BTreeSet<String>,
    subtree_roots: HashSet<Arc<str>>,
    most_rows: usize,
    /// The sum of its intervals, and the longest.
    counted: i64,
    longest: i64,
}

/// The cgroups and processes under which all of a report's counts lie.
fn subtree_roots(report: &Report) -> impl Iterator<Item = Arc<str>> {
    let has_root = report.rows().next().is_some_and(|row| row.cgroup() == "/");
    let name = |row: Row<'_>| {
        row.pid().map_or_else(|| row.shared().0.clone(), |pid| pid.to_string().into())
    };
    report
        .rows()
        .take(if has_root { 1 } else { usize::MAX })
        .map(name)
        .filter(|name| !name.starts_with('('))
}

impl FileExtent {
    fn new(file: &str, first_end: i64) -> Self {
        Self {
            file: file.into(),
            first_end,
            last_end: None,
            start: i64::MAX,
            end: 0,
            events: BTreeSet::new(),
            subtree_roots: HashSet::new(),
            most_rows: 0,
            counted: 0,
            longest: 0,
        }
    }

    /// Whether a file whose first interval ends at `first_end` is a copy or a part of this run.
    fn is_same_run(&self, first_end: i64) -> bool {
        let is_same = |time: i64| (time - first_end).abs() < SAME_TIME;
        is_same(self.first_end) || self.last_end.is_some_and(is_same)
    }

    fn add(&mut self, report: &Report, interval: Span) {
        self.counted = self.counted.saturating_add(interval.length);
        self.longest = self.longest.max(interval.length);
        self.most_rows = self.most_rows.max(report.rows().len());
        self.start = self.start.min(interval.start);
        self.end = self.end.max(interval.end);
        self.events.extend(report.events().events().iter().map(|event| event.name.clone()));
        self.subtree_roots.extend(subtree_roots(report));
        self.last_end = Some(interval.end);
    }

    fn holds_all_of(&self, report: &Report, interval: Span) -> bool {
        let has_gaps = (self.end - self.start).saturating_sub(self.counted) > self.longest / 2;
        !has_gaps
            && interval.end <= self.end + SAME_TIME
            && report.rows().len() <= self.most_rows
            && report.events().events().iter().all(|event| self.events.contains(&event.name))
            && subtree_roots(report).all(|root| self.subtree_roots.contains(&root))
    }

    /// Files that adjoin are of one run, and differ only because cgroups come and go.
    fn selects_other_cgroups_than(&self, other: &Self) -> bool {
        let adjoin = |a: &Self, b: &Self| (a.end - b.start).abs() < SAME_TIME;
        self.last_end.is_some()
            && other.last_end.is_some()
            && self.subtree_roots != other.subtree_roots
            && !adjoin(self, other)
            && !adjoin(other, self)
    }

    fn overlaps(&self, report: &Report, interval: Span) -> bool {
        let is_under = |lower: &HashSet<Arc<str>>, upper: &HashSet<Arc<str>>| {
            lower.iter().any(|path| ancestors(path).any(|above| upper.contains(&*above)))
        };
        (self.start..self.end).contains(&interval.start.midpoint(interval.end))
            && report.events().events().iter().any(|event| self.events.contains(&event.name))
            && Some(subtree_roots(report).collect()).is_some_and(|subtree_roots| {
                is_under(&subtree_roots, &self.subtree_roots)
                    || is_under(&self.subtree_roots, &subtree_roots)
            })
    }
}

/// Replaces each directory with the stored files in it.
pub fn find_files(paths: &[PathBuf], console: &mut Console) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for path in paths {
        files.extend(stored::expand(path, |warning| console.warn(warning))?);
    }
    Ok(files)
}

/// Refuses an output that is one of the files, and a pipe that would have to be read twice.
pub fn check_files(files: &[PathBuf], output: Option<&Path>, is_read_twice: bool) -> Result<()> {
    for file in files {
        refuse_to_overwrite(output, file)?;
        ensure!(
            !is_read_twice || file.is_file() || !file.exists(),
            Failure::usage(format!(
                "{} is not a regular file, and would have to be read twice",
                escape_os(file)
            ))
            .with_hint("save it as a file first")
        );
    }
    Ok(())
}

/// What is known about the files once they have all been read.
#[derive(Default)]
pub struct Findings {
    /// The user-defined metrics, whose formulas are not stored.
    pub custom_metrics: BTreeSet<String>,
    pub covered: CoveredTime,
}

/// Gives each report of the period to `take`, with its host and its file.
pub fn read(
    files: &[PathBuf],
    period: Period,
    console: &mut Console,
    take: impl FnMut(Report, &Arc<str>, &Origin, &Path) -> Result<()>,
) -> Result<Findings> {
    let findings = read_with_progress(files, period, console, take);
    console.clear();
    findings
}

fn read_with_progress(
    files: &[PathBuf],
    period: Period,
    console: &mut Console,
    mut take: impl FnMut(Report, &Arc<str>, &Origin, &Path) -> Result<()>,
) -> Result<Findings> {
    let size = |file: &PathBuf| file.metadata().map_or(0, |file| file.len());
    let total_bytes = files.iter().map(size).sum();
    let mut done_bytes = 0;
    let mut earlier = HashMap::<Arc<str>, Vec<FileExtent>>::new();
    let mut findings = Findings::default();
    for file in files {
        let mut reader = Reader::open(file, period)?;
        let mut extents = HashMap::new();
        while let Some((report, host)) = reader.next()? {
            console.progress(done_bytes + reader.bytes_read(), total_bytes);
            let interval = Span::of(&report);
            let name = &reader.name;
            let extent =
                extents.entry(host.clone()).or_insert_with(|| FileExtent::new(name, interval.end));
            let mut others = earlier.get(&host).into_iter().flatten();
            if let Some(other) = others.find(|other| other.overlaps(&report, interval)) {
                let other_name = &other.file;
                ensure!(
                    other.is_same_run(extent.first_end) && other.holds_all_of(&report, interval),
                    Failure::new(format!(
                        "{other_name} and {name} both hold counts of {host} at {}, which would be \
                         added twice",
                        format_time(interval.end)
                    ))
                    .with_hint("give only one of them, or use --compare")
                );
                console.warn(format!(
                    "{name} repeats the run in {other_name}; what is in both is counted once"
                ));
                continue;
            }
            extent.add(&report, interval);
            take(report, &host, &reader.origin, file)?;
        }
        for (host, extent) in extents {
            let others = earlier.entry(host.clone()).or_default();
            // In a store, cgroups simply come and go.
            if !is_store_file(file)
                && others.last().is_some_and(|other| other.selects_other_cgroups_than(&extent))
            {
                console.warn(format!(
                    "the runs of {host} have different cgroups, but rates are computed over the \
                     time of all runs; for one cgroup's true rate, give only the runs that have it"
                ));
            }
            others.push(extent);
        }
        console.warn_all(reader.take_warnings());
        findings.custom_metrics.extend(reader.custom_metrics().iter().cloned());
        findings.covered.merge(reader.take_covered_time());
        done_bytes += size(file);
    }
    Ok(findings)
}
