//! Reading many files as one stream of reports, in which nothing comes twice.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    path::PathBuf,
    sync::Arc,
};

use anyhow::{Result, bail};

use super::{
    console::Console,
    coverage::{Stretch, moment},
};
use crate::{
    labels::ancestors,
    model::{Report, Row},
    output::Origin,
    stored::{Period, Reader},
};

/// Other programs keep times to the microsecond or the millisecond.
const SAME_TIME: i64 = 1_000_000;

/// What one file holds of one host.
struct Extent {
    file: String,
    /// The ends of its first and last intervals, by which a copy of the same run is known.
    first: i64,
    last: i64,
    start: i64,
    end: i64,
    events: BTreeSet<String>,
    tops: HashSet<Arc<str>>,
    most_rows: usize,
    /// The sum of its intervals, and the longest.
    counted: i64,
    longest: i64,
}

/// The cgroups and processes under which all of a report's counts lie.
fn tops(report: &Report) -> impl Iterator<Item = Arc<str>> {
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

impl Extent {
    fn add(&mut self, report: &Report, interval: Stretch) {
        (self.counted, self.longest) =
            (self.counted.saturating_add(interval.length), self.longest.max(interval.length));
        self.most_rows = self.most_rows.max(report.rows().len());
        (self.start, self.end) = (self.start.min(interval.start), self.end.max(interval.end));
        self.events.extend(report.events().events().iter().map(|event| event.name.clone()));
        self.tops.extend(tops(report));
        self.last = interval.end;
    }

    fn holds_all_of(&self, report: &Report, interval: Stretch) -> bool {
        let has_gaps = (self.end - self.start).saturating_sub(self.counted) > self.longest / 2;
        !has_gaps
            && interval.end <= self.end + SAME_TIME
            && report.rows().len() <= self.most_rows
            && report.events().events().iter().all(|event| self.events.contains(&event.name))
            && tops(report).all(|top| self.tops.contains(&top))
    }

    /// Files of one run follow each other, and differ as cgroups come and go.
    fn is_another_choice_than(&self, other: &Self) -> bool {
        let adjoin = |a: &Self, b: &Self| (a.end - b.start).abs() < SAME_TIME;
        self.last != 0
            && other.last != 0
            && self.tops != other.tops
            && !adjoin(self, other)
            && !adjoin(other, self)
    }

    fn holds_some_of(&self, report: &Report, interval: Stretch) -> bool {
        let is_under = |lower: &HashSet<Arc<str>>, upper: &HashSet<Arc<str>>| {
            lower.iter().any(|path| ancestors(path).any(|above| upper.contains(above)))
        };
        (self.start..self.end).contains(&interval.start.midpoint(interval.end))
            && report.events().events().iter().any(|event| self.events.contains(&event.name))
            && Some(tops(report).collect())
                .is_some_and(|tops| is_under(&tops, &self.tops) || is_under(&self.tops, &tops))
    }
}

/// Gives each report of the period to `take`, with its host. Returns the stored figures whose
/// formulas are not known.
pub fn read(
    files: &[PathBuf],
    period: Period,
    console: &mut Console,
    mut take: impl FnMut(Report, &Arc<str>, &Origin) -> Result<()>,
) -> Result<BTreeSet<String>> {
    let size = |file: &PathBuf| file.metadata().map_or(0, |file| file.len());
    let (total, mut done) = (files.iter().map(size).sum(), 0);
    let (mut earlier, mut underived) = (HashMap::<_, Vec<Extent>>::new(), BTreeSet::new());
    let outcome = files.iter().try_for_each(|file| {
        let (mut reader, mut extents) = (Reader::open(file, period)?, HashMap::new());
        while let Some((report, host)) = reader.next()? {
            console.progress(done + reader.bytes_read(), total);
            let (interval, name) = (Stretch::of(&report), &reader.name);
            let extent = extents.entry(host.clone()).or_insert_with(|| {
                let (events, tops) = Default::default();
                Extent { file: name.clone(), first: interval.end, last: 0, start: i64::MAX, end: 0, events, tops, most_rows: 0, counted: 0, longest: 0 }
            });
            match earlier.get(&host).into_iter().flatten().find(|other| other.holds_some_of(&report, interval)) {
                Some(other @ Extent { file, first, last, .. })
                    if [first, last].iter().any(|&time| (time - extent.first).abs() < SAME_TIME) && other.holds_all_of(&report, interval) =>
                {
                    console.warn(format!("{name} repeats the run in {file}; what is in both is counted once"));
                }
                Some(Extent { file, .. }) => bail!(
                    "{file} and {name} both hold counts of {host} at {}, which would be added twice; give only one, or use --compare",
                    moment(interval.end)
                ),
                None => {
                    extent.add(&report, interval);
                    take(report, &host, &reader.origin)?;
                }
            }
        }
        for (host, extent) in extents {
            let others = earlier.entry(host.clone()).or_default();
            if others.last().is_some_and(|other| other.is_another_choice_than(&extent)) {
                console.warn(format!("the runs of {host} have different cgroups, and a rate is over the time of all of them; for one cgroup's true rate, give only its runs"));
            }
            others.push(extent);
        }
        reader.take_warnings().into_iter().for_each(|warning| console.warn(warning));
        underived.extend(reader.underived().iter().cloned());
        done += size(file);
        Ok(())
    });
    console.clear();
    outcome.map(|()| underived)
}
