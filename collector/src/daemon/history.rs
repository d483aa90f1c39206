//! `--store`: the drains of each interval are merged, and handed to a thread that stores them.
//!
//! While that thread is busy the drains go on being merged. So a slow disk makes stored intervals
//! longer, and costs neither counts nor waiting.

use std::{
    collections::VecDeque,
    sync::Arc,
    time::{Duration, SystemTime},
};

use serde::{Deserialize, Serialize};
use tracing::warn;

use super::{
    disk::{DiskThread, Waker},
    failures::Part,
};
use crate::{
    error::{Failure, Result},
    events::EventSet,
    host::cpus::Cpu,
    labels::LabelCache,
    model::{Interval, Report, RowKey, Sum, WaitsByCgroup},
    stored::store::Store,
};

/// Counts that are not in the store yet, as the daemon's state keeps them: without labels, and
/// without the rows of cgroups that did not run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Unstored {
    end: SystemTime,
    duration: Duration,
    cpus: Vec<(Cpu, Duration)>,
    rows: Vec<(Arc<str>, Option<Cpu>, Vec<Sum>)>,
    waits: Option<WaitsByCgroup>,
    ends_interval: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct HistoryChanges {
    added: Vec<Unstored>,
    /// How many of the intervals that were saved before have been stored since.
    stored_intervals: usize,
}

impl HistoryChanges {
    pub fn apply_to(self, unstored: &mut Vec<Unstored>) {
        for _ in 0..self.stored_intervals {
            let last = unstored.iter().position(|part| part.ends_interval);
            unstored.drain(..last.map_or(0, |last| last + 1));
        }
        unstored.extend(self.added);
    }
}

impl Unstored {
    fn of(report: &Report, ends_interval: bool) -> Self {
        let mut rows = Vec::new();
        for row in report.rows() {
            // One row is needed for the interval to be stored at all.
            if !row.is_at_rest() || rows.is_empty() {
                let sums = row.counts().iter().map(|&count| Sum::from(count)).collect();
                rows.push((row.shared().0.clone(), row.cpu(), sums));
            }
        }
        let Interval { end, duration, cpus, .. } = report.interval.clone();
        Self { end, duration, cpus, rows, waits: report.waits.clone(), ends_interval }
    }

    fn into_report(self, events: &Arc<EventSet>, label_cache: &mut LabelCache) -> Report {
        let mut rows = Vec::new();
        for (cgroup, cpu, sums) in self.rows {
            let labels = Some(label_cache.look_up(&cgroup).labels.clone());
            rows.push((
                RowKey { cgroup, pid: None, cpu, labels },
                sums.into_iter().map(Sum::to_count).collect(),
            ));
        }
        let interval = Interval {
            end: self.end,
            duration: self.duration,
            skew: Duration::ZERO,
            cpus: self.cpus,
        };
        let mut report =
            Report::of_rows(interval, events.clone(), label_cache.fields.clone(), rows);
        report.waits = self.waits;
        report.label_blockers(label_cache);
        report
    }
}

enum Job {
    Add(Arc<Report>),
    /// Converts the journals to Parquet.
    Pack,
}

pub struct History {
    thread: DiskThread<Job, ()>,
    /// The finished intervals that are not stored yet. The first may be being stored.
    finished: VecDeque<Arc<Report>>,
    is_storing: bool,
    current: Option<Report>,
    /// `None` until the first save.
    unsaved: Option<HistoryChanges>,
    is_closing: bool,
}

impl History {
    /// `unstored` is what an earlier daemon has left, with these events.
    pub fn start(
        mut store: Store,
        mut unstored: Vec<Unstored>,
        events: &Arc<EventSet>,
        label_cache: &mut LabelCache,
        waker: Waker,
    ) -> Result<Self> {
        if let Some(first) = unstored.first() {
            // That daemon may have stored some of it after its last save.
            match store.latest_end_since(first.end) {
                Ok(latest) => unstored.retain(|part| latest.is_none_or(|latest| part.end > latest)),
                Err(error) => {
                    unstored.clear();
                    Part::Store.failed(Failure::new("the earlier daemon's last interval is lost, as it cannot be compared with the store").with_cause(error));
                }
            }
        }
        let work = move |job| {
            let failures = match job {
                Job::Add(report) => store.add(&report),
                Job::Pack => store.pack(),
            };
            for failure in failures {
                Part::Store.failed(failure);
            }
        };
        let mut history = Self::new(DiskThread::spawn("store", waker, work)?);
        history.thread.submit(Job::Pack);
        for part in unstored {
            let ends_interval = part.ends_interval;
            history.merge(part.into_report(events, label_cache), ends_interval);
        }
        history.end_interval();
        Ok(history)
    }

    fn new(thread: DiskThread<Job, ()>) -> Self {
        Self {
            thread,
            finished: VecDeque::new(),
            is_storing: false,
            current: None,
            unsaved: None,
            is_closing: false,
        }
    }

    pub fn is_busy(&self) -> bool {
        self.thread.is_busy()
    }

    /// Adds a drain. The interval ends with it if it `is_due` and the disk keeps up, or if it
    /// `must_end`.
    pub fn add(&mut self, mut drain: Report, is_due: bool, must_end: bool) {
        drain.drop_hidden_rows();
        let ends_interval = must_end || (is_due && self.finished.len() < 2);
        if is_due && !ends_interval {
            warn!(
                "the disk of --store is not keeping up, so some stored intervals are longer than asked; no count is lost"
            );
        }
        if let Some(unsaved) = &mut self.unsaved {
            unsaved.added.push(Unstored::of(&drain, ends_interval));
        }
        self.merge(drain, ends_interval);
    }

    fn merge(&mut self, report: Report, ends_interval: bool) {
        let merged = match self.current.take() {
            Some(current) => current.followed_by(&report),
            None => report,
        };
        self.current = Some(merged);
        if ends_interval {
            self.end_interval();
        }
    }

    fn end_interval(&mut self) {
        if let Some(mut report) = self.current.take() {
            report.keep_main_blockers();
            self.finished.push_back(report.into());
        }
    }

    /// Collects a write that has finished, and if `may_write` starts the next.
    pub fn advance(&mut self, may_write: bool) {
        if self.thread.collect(Duration::ZERO).is_some() && std::mem::take(&mut self.is_storing) {
            self.finished.pop_front();
            if let Some(unsaved) = &mut self.unsaved {
                unsaved.stored_intervals += 1;
            }
        }
        if self.thread.is_busy() || !may_write {
            return;
        }
        if let Some(report) = self.finished.front() {
            self.is_storing = true;
            self.thread.submit(Job::Add(report.clone()));
        } else if std::mem::take(&mut self.is_closing) {
            self.thread.submit(Job::Pack);
        }
    }

    pub fn take_changes(&mut self, everything: bool) -> HistoryChanges {
        match self.unsaved.replace(HistoryChanges::default()) {
            Some(unsaved) if !everything => unsaved,
            _ => {
                let finished = self.finished.iter().map(|report| Unstored::of(report, true));
                let current = self.current.iter().map(|report| Unstored::of(report, false));
                HistoryChanges { added: finished.chain(current).collect(), stored_intervals: 0 }
            }
        }
    }

    /// For while the state cannot be saved. The next save must then be of everything.
    pub fn forget_changes(&mut self) {
        self.unsaved = None;
    }

    /// No further drain comes. The journal is converted once everything is stored.
    pub fn close(&mut self) {
        self.end_interval();
        self.is_closing = true;
    }

    /// With `is_saved`, the next daemon stores what is left.
    pub fn finish(self, is_saved: bool) {
        if !self.finished.is_empty() {
            let outcome = if is_saved {
                "the next daemon with this --state stores them"
            } else {
                "they are lost"
            };
            Part::Store
                .failed(format_args!("the last intervals were not stored in time; {outcome}"));
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use super::*;
    use crate::{cgroups::Selection, ledger::fixture::Fixture};

    #[test]
    fn a_disk_that_takes_nothing_makes_one_long_interval_and_loses_no_count() {
        let (sender, disk) = mpsc::sync_channel(0);
        let work = move |job| {
            if let Job::Add(report) = job {
                let _ = sender.send(report);
            }
        };
        let mut history =
            History::new(DiskThread::spawn("store", Waker::new().unwrap(), work).unwrap());
        let mut saved = Vec::new();
        history.take_changes(true).apply_to(&mut saved);
        let mut fixture = Fixture::new(Selection::default());
        let id = fixture.make(Fixture::TOP, "a");
        let mut interval = |history: &mut History, cycles| {
            fixture.run(id, cycles);
            history.add(fixture.report(false), true, false);
            history.take_changes(false).apply_to(&mut saved);
            history.advance(true);
        };
        let stored = |history: &mut History| {
            let report = disk.recv().unwrap();
            while history.finished.front().is_some_and(|first| Arc::ptr_eq(first, &report)) {
                history.advance(true);
            }
            (report.duration().as_secs(), report.rows().nth(1).unwrap().counts()[0].value)
        };
        for cycles in [1, 2, 10, 100] {
            interval(&mut history, cycles);
        }
        assert_eq!(stored(&mut history), (2, Some(1)));
        interval(&mut history, 1000);
        assert_eq!(stored(&mut history), (2, Some(2)));
        assert_eq!(stored(&mut history), (6, Some(1110)));
        // The state holds all but the first, which was known to be stored at the last save.
        let saved: Vec<_> = saved.iter().map(|part| part.rows[1].2[0].value).collect();
        assert_eq!(saved, [2, 10, 100, 1000]);
    }
}
