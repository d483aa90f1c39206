//! `--neighbours`: for each exported cgroup, the few cgroups that have recently kept it off a CPU
//! most, the rest of its waits, and their histogram.

use std::{cmp::Reverse, collections::BTreeMap, sync::Arc};

use collector_common::{Shape, waits::BUCKETS};

use super::{
    ranking::{Drain, Ranking, Series},
    self_metrics::{Family, Sample},
    snapshot::WaitHistogram,
    totals::{SeriesCounts, Totals},
};
use crate::{
    labels::Kind,
    model::{Blocker, Histogram, LossEvents, OTHERS, Report, SELF, Waits, total},
};

/// A neighbour that causes this much wait in one drain may be a short job that does not come back.
const LEAST_BURST_NS: u64 = 20_000_000;

#[derive(Default)]
pub struct Neighbours {
    cgroups: BTreeMap<Arc<str>, Causes>,
    /// The number of the last drain.
    pub drains: u64,
    pub series_counts: SeriesCounts,
}

/// What has kept one cgroup off the CPUs.
#[derive(Default)]
struct Causes {
    kind: Kind,
    preemptions: Ranking,
    waits: Ranking,
    waited_ns: u64,
    throttled_ns: u64,
    self_ns: u64,
    others_ns: u64,
    histogram: Histogram,
    is_over_limit: bool,
}

impl Causes {
    /// `waited_ns` and `throttled_ns` include the drain already.
    fn add(&mut self, new: &Waits, drain: Drain) {
        let amounts = |amount: fn(&Blocker) -> u64| {
            Vec::from_iter(new.blockers.iter().map(|(path, blocker)| (path, amount(blocker))))
        };
        self.preemptions.add(&amounts(|blocker| blocker.preemptions), drain, u64::MAX);
        self.waits.add(&amounts(|blocker| blocker.waited_ns), drain, LEAST_BURST_NS);
        self.histogram.add(&new.histogram);
        self.self_ns += new.self_ns;
        let explained = self.throttled_ns + self.self_ns + self.waits.named_total();
        self.others_ns = self.others_ns.max(self.waited_ns.saturating_sub(explained));
    }

    fn series(&self, with_histogram: bool) -> usize {
        let named = self.preemptions.named().count() + self.waits.named().count();
        let histogram = BUCKETS as usize + ["sum", "count"].len();
        named + [SELF, OTHERS].len() + if with_histogram { histogram } else { 0 }
    }
}

impl Neighbours {
    /// `totals` includes the report already.
    pub fn add(&mut self, report: &Report, totals: &Totals) {
        let Some(raw) = &report.raw_waits else { return };
        self.drains += 1;
        let events = LossEvents::of(report.events());
        let rows = Vec::from_iter(report.rows().filter(|row| row.cgroup().starts_with('/')));
        for rows in rows.chunk_by(|a, b| a.cgroup() == b.cgroup()) {
            let (path, labels) = rows[0].shared();
            if rows[0].is_shown() {
                let causes = self.cgroups.entry(path.clone()).or_default();
                causes.kind = labels.map(|labels| labels.kind()).unwrap_or_default();
                causes.waited_ns += total(rows, events.index(Shape::WAITED)).unwrap_or(0);
                causes.throttled_ns += total(rows, events.index(Shape::THROTTLED)).unwrap_or(0);
            }
        }
        self.cgroups.retain(|path, _| totals.exports(path));

        let is_exported = |path: &str| self.cgroups.contains_key(path);
        let new = raw.by_cgroup(is_exported, is_exported);
        let drain = Drain { number: self.drains, length: report.duration() };
        let nothing = Waits::default();
        for (path, causes) in &mut self.cgroups {
            causes.add(new.get(path).unwrap_or(&nothing), drain);
        }
    }

    /// A cgroup has all its series or none, or their sum would be wrong. Those that have waited
    /// longest come first.
    pub fn apply_limit(&mut self, mut capacity: usize, with_histograms: bool) {
        let mut all = Vec::from_iter(self.cgroups.values_mut());
        all.sort_by_key(|causes| Reverse(causes.waited_ns));
        self.series_counts = SeriesCounts::default();
        for causes in all {
            let needed = causes.series(with_histograms);
            causes.is_over_limit = needed > capacity;
            if causes.is_over_limit {
                self.series_counts.over_limit += needed;
            } else {
                self.series_counts.exported += needed;
                capacity -= needed;
            }
        }
    }

    fn exported(&self) -> impl Iterator<Item = (&Arc<str>, &Causes)> {
        self.cgroups.iter().filter(|(_, causes)| !causes.is_over_limit)
    }

    /// For a scraper that has last had the drain of that number. It gets 0 for a series that is new
    /// to it, because `increase()` cannot see what a series starts with.
    pub fn families(&self, seen_drain: Option<u64>) -> impl Iterator<Item = Family> {
        let mut times = Family {
            name: "cgroup_preempted_by_total",
            help: "Times that the cgroup was preempted by the cgroup in the label by. Only the three largest recent causes are exported.",
            samples: Vec::new(),
        };
        let mut wait = Family {
            name: "cgroup_waited_behind_seconds_total",
            help: "Seconds that the cgroup's tasks waited for a CPU, by what they waited behind: one of the largest recent causes, (self) for its own tasks, or (others). Throttled time is not included.",
            samples: Vec::new(),
        };
        let amount = |series: &Series| {
            let is_new = seen_drain.is_some_and(|seen| seen < series.first_drain);
            if is_new { 0 } else { series.amount }
        };
        for (path, causes) in self.exported() {
            let sample = |by: &str, value| -> Sample {
                let kind = causes.kind.as_str().into();
                (vec![("cgroup", path.to_string()), ("kind", kind), ("by", by.into())], value)
            };
            for (by, series) in causes.preemptions.named() {
                times.samples.push(sample(by, amount(series) as f64));
            }
            let named = causes.waits.named().map(|(by, series)| (by, amount(series)));
            for (by, ns) in named.chain([(SELF, causes.self_ns), (OTHERS, causes.others_ns)]) {
                wait.samples.push(sample(by, ns as f64 / 1e9));
            }
        }
        [times, wait].into_iter().filter(|family| !family.samples.is_empty())
    }

    pub fn histograms(&self) -> Vec<WaitHistogram> {
        let histogram = |(path, causes): (&Arc<str>, &Causes)| WaitHistogram {
            cgroup: path.clone(),
            kind: causes.kind,
            counts: causes.histogram,
            sum_ns: causes.waited_ns,
        };
        self.exported().map(histogram).collect()
    }
}
