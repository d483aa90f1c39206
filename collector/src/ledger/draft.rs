//! Reports that are put together from counts which are finished already: stored ones, and sums.

use std::{collections::BTreeMap, sync::Arc};

use super::{Count, Interval, Report, Row, Status, report::Line};
use crate::{events::EventSet, host::cpus::Cpu, labels::Labels};

/// Whom a row is for.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Whose {
    /// Empty for a process, and for a sum over cgroups.
    pub cgroup: Arc<str>,
    pub pid: Option<u32>,
    pub cpu: Option<Cpu>,
    pub labels: Option<Arc<Labels>>,
}

impl Whose {
    /// Its place in [`Report::rows`].
    pub fn order(&self) -> (bool, Arc<str>, Option<u32>, Option<Cpu>) {
        (!self.cgroup.starts_with('/'), self.cgroup.clone(), self.pid, self.cpu)
    }
}

impl Count {
    pub(crate) const ZERO: Self = Self {
        value: Some(0),
        self_value: Some(0),
        count: 0,
        enabled_ns: 0,
        running_ns: 0,
        status: Status::Counted,
    };
    pub(crate) const NOT_SUPPORTED: Self =
        Self { value: None, self_value: None, status: Status::NotSupported, ..Self::ZERO };

    /// Whether the cgroup did not run, as far as this event can tell.
    pub(crate) fn is_blank(self) -> bool {
        self == Self::ZERO || self.status == Status::NotSupported
    }

    /// The count of both intervals, unless it passes 2^64. Time for which there was no estimate is
    /// paid for in a later one, so the sum has a value if either has.
    pub(crate) fn plus(self, other: Self) -> Option<Self> {
        if other.is_blank() || self.is_blank() {
            let keeps = other.is_blank() && self.status != Status::NotSupported;
            return Some(if keeps { self } else { other });
        }
        let sum = |a: Option<u64>, b: Option<u64>| match (a, b) {
            (Some(a), Some(b)) => a.checked_add(b).map(Some),
            _ => Some(a.or(b)),
        };
        Some(Self {
            value: sum(self.value, other.value)?,
            self_value: sum(self.self_value, other.self_value)?,
            count: self.count.checked_add(other.count)?,
            enabled_ns: self.enabled_ns.checked_add(other.enabled_ns)?,
            running_ns: self.running_ns.checked_add(other.running_ns)?,
            status: if self.status == other.status { self.status } else { Status::Scaled },
        })
    }
}

impl Row<'_> {
    pub(crate) fn whose(self) -> Whose {
        let (cgroup, labels) = self.shared();
        Whose { cgroup: cgroup.clone(), pid: self.pid(), cpu: self.cpu(), labels: labels.cloned() }
    }
}

impl Report {
    /// Each of `rows` has a count for each event.
    pub(crate) fn of_rows(
        interval: Interval,
        events: Arc<EventSet>,
        fields: Arc<[String]>,
        rows: Vec<(Whose, Vec<Count>)>,
    ) -> Self {
        let width = events.events().len();
        let at_rest = |event: usize| {
            let lacks = rows.iter().all(|(_, counts)| counts[event].status == Status::NotSupported);
            if lacks && !rows.is_empty() { Count::NOT_SUPPORTED } else { Count::ZERO }
        };
        let mut counts: Vec<_> = (0..width).map(at_rest).collect();
        let line = |(Whose { cgroup, pid, cpu, labels }, own): (Whose, Vec<Count>)| {
            let start = if own == counts[..width] { 0 } else { counts.len() };
            counts.extend(own.into_iter().filter(|_| start > 0));
            Line { pid, labels, ..Line::new(cgroup, cpu, start..start + width) }
        };
        let lines = rows.into_iter().map(line).collect();
        Self { interval, events, lines, counts, fields, takings: None }
    }

    pub(crate) fn without_rows(events: Arc<EventSet>) -> Self {
        let (duration, skew, cpus) = Default::default();
        let interval = Interval { end: std::time::UNIX_EPOCH, duration, skew, cpus };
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

    /// Keeps the rows that `is_shown` accepts, as [`Self::sift`] does.
    pub(crate) fn keep(&mut self, is_shown: impl FnMut(Row<'_>) -> bool) {
        let shown: Vec<_> = self.rows().map(is_shown).collect();
        self.lines.iter_mut().zip(&shown).for_each(|(line, &is)| line.is_shown = is);
        if shown.contains(&false) {
            self.sift();
        }
    }

    /// One report for this interval and the next of the same run.
    pub(crate) fn followed_by(&self, later: &Self) -> Self {
        let mut rows = BTreeMap::<_, (Whose, Vec<Count>)>::new();
        for row in self.rows().chain(later.rows()) {
            let whose = row.whose();
            let (kept, sums) = rows.entry(whose.order()).or_default();
            sums.resize(row.counts().len(), Count::NOT_SUPPORTED);
            for (sum, &count) in sums.iter_mut().zip(row.counts()) {
                // One machine takes years to count to 2^64.
                *sum = sum.plus(count).unwrap_or(count);
            }
            *kept = whose;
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
        let rows = rows.into_values().collect();
        Self::of_rows(interval, later.events.clone(), later.fields.clone(), rows)
    }
}
