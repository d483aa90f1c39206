//! Building reports from finished counts: stored rows, and sums of other reports.

use std::{collections::BTreeMap, sync::Arc};

use super::{Count, Interval, Line, Report, Row, Status, Sum};
use crate::{events::EventSet, host::cpus::Cpu, labels::Labels};

/// What a row is about.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct RowKey {
    /// Empty for a process, and for a sum over cgroups.
    pub cgroup: Arc<str>,
    pub pid: Option<u32>,
    pub cpu: Option<Cpu>,
    pub labels: Option<Arc<Labels>>,
}

impl RowKey {
    /// Its place in [`Report::rows`].
    pub fn order(&self) -> (bool, Arc<str>, Option<u32>, Option<Cpu>) {
        (!self.cgroup.starts_with('/'), self.cgroup.clone(), self.pid, self.cpu)
    }
}

impl Row<'_> {
    pub(crate) fn row_key(self) -> RowKey {
        let (cgroup, labels) = self.shared();
        RowKey { cgroup: cgroup.clone(), pid: self.pid(), cpu: self.cpu(), labels: labels.cloned() }
    }
}

impl Report {
    /// Each of `rows` has a count for each event.
    pub(crate) fn of_rows(
        interval: Interval,
        events: Arc<EventSet>,
        fields: Arc<[String]>,
        rows: Vec<(RowKey, Vec<Count>)>,
    ) -> Self {
        let width = events.events().len();
        let at_rest = |event: usize| {
            let lacks = rows.iter().all(|(_, counts)| counts[event].status == Status::NotSupported);
            if (lacks && !rows.is_empty()) || events.events()[event].is_package_wide() {
                Count::NOT_SUPPORTED
            } else {
                Count::ZERO
            }
        };
        let mut counts: Vec<_> = (0..width).map(at_rest).collect();
        let line = |(RowKey { cgroup, pid, cpu, labels }, own): (RowKey, Vec<Count>)| {
            let start = if own == counts[..width] { 0 } else { counts.len() };
            counts.extend(own.into_iter().filter(|_| start > 0));
            Line { pid, labels, ..Line::new(cgroup, cpu, start..start + width) }
        };
        let lines = rows.into_iter().map(line).collect();
        Self { interval, events, lines, counts, fields, raw_waits: None, waits: None, run: None }
    }

    pub(crate) fn without_rows(events: Arc<EventSet>) -> Self {
        let interval = Interval {
            end: std::time::UNIX_EPOCH,
            duration: Default::default(),
            skew: Default::default(),
            cpus: Vec::new(),
        };
        Self::of_rows(interval, events, Arc::default(), Vec::new())
    }

    /// With these labels as its fields, and one more label in every row.
    pub(crate) fn relabelled(mut self, fields: Arc<[String]>, (name, value): (&str, &str)) -> Self {
        for Line { labels, .. } in &mut self.lines {
            *labels = Some(
                Arc::unwrap_or_clone(labels.take().unwrap_or_default()).with(name, value).into(),
            );
        }
        Self { fields, ..self }
    }

    /// Keeps the rows that `is_shown` accepts, as [`Self::drop_hidden_rows`] does.
    pub(crate) fn keep(&mut self, is_shown: impl FnMut(Row<'_>) -> bool) {
        let shown: Vec<_> = self.rows().map(is_shown).collect();
        for (line, &is_shown) in self.lines.iter_mut().zip(&shown) {
            line.is_shown = is_shown;
        }
        if shown.contains(&false) {
            self.drop_hidden_rows();
        }
    }

    /// One report for this interval and the next of the same run.
    pub(crate) fn followed_by(&self, later: &Self) -> Self {
        let mut rows = BTreeMap::<_, (RowKey, Vec<Sum>)>::new();
        for row in self.rows().chain(later.rows()) {
            let row_key = row.row_key();
            let (kept, sums) = rows.entry(row_key.order()).or_default();
            sums.resize(row.counts().len(), Sum::default());
            for (sum, &count) in sums.iter_mut().zip(row.counts()) {
                sum.add(count);
            }
            *kept = row_key;
        }
        let mut cpus = BTreeMap::new();
        for &(cpu, duration) in self.interval.cpus.iter().chain(&later.interval.cpus) {
            *cpus.entry(cpu).or_default() += duration;
        }
        let interval = Interval {
            duration: self.duration() + later.duration(),
            cpus: cpus.into_iter().collect(),
            ..later.interval
        };
        let to_counts = |sums: Vec<Sum>| sums.into_iter().map(Sum::to_count).collect();
        let rows = rows.into_values().map(|(key, sums)| (key, to_counts(sums))).collect();
        let mut waits = self.waits.clone();
        for (path, more) in later.waits.iter().flatten() {
            waits.get_or_insert_default().entry(path.clone()).or_default().add(more);
        }
        Self { waits, ..Self::of_rows(interval, later.events.clone(), later.fields.clone(), rows) }
    }
}
