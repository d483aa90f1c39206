//! Who may be to blame for I/O waits, memory stalls and a fallen IPC.
//!
//! Nothing measures that. These are the cgroups that used most of the same resource at the time,
//! and above all those whose use began or rose with the trouble.

use std::{cmp::Reverse, collections::BTreeMap, sync::Arc};

use collector_common::Shape;

use super::finding::{Certainty, Culprit};
use crate::{
    cgroups::{ancestors, is_within},
    events::EventSet,
    labels::{Kind, Labels},
    model::{LossEvents, Report, Row},
    report::Span,
};

/// For each resource, in each interval.
const USERS: usize = 8;
/// How far back a cgroup's usual use is taken from.
pub const HISTORY_NS: i64 = 600_000_000_000;
/// A write is counted when it dirties its page, which the kernel writes back within this time.
const WRITEBACK_DELAY_NS: i64 = 30_000_000_000;
const LEAST_RISE: f64 = 2.0;
const LEAST_SHARE: f64 = 0.15;
/// A page fault takes at least this much memory.
const PAGE_BYTES: u64 = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Resource {
    Disk,
    Memory,
    Cache,
}

impl Resource {
    const ALL: [Self; 3] = [Self::Disk, Self::Memory, Self::Cache];

    /// A second. Less hurts nobody.
    fn least_rate(self) -> f64 {
        match self {
            Self::Disk => 500e3,
            Self::Memory | Self::Cache => 1e6,
        }
    }
}

/// Where a set of events has those that show the use of each resource.
pub struct UseEvents {
    lost_time: LossEvents,
    faults: Option<usize>,
    cache_misses: Option<usize>,
}

impl UseEvents {
    pub fn of(events: &EventSet) -> Self {
        let find = |name| events.events().iter().position(|event| event.generic == Some(name));
        Self {
            lost_time: LossEvents::of(events),
            faults: find("page-faults"),
            cache_misses: find("cache-misses"),
        }
    }

    /// Bytes, or cache misses. `value` gives the cgroup's value of an event.
    pub fn amount(&self, resource: Resource, value: impl Fn(Option<usize>) -> u64) -> u64 {
        let io_bytes = value(self.lost_time.index(Shape::IO_BYTES));
        match resource {
            Resource::Disk => io_bytes,
            Resource::Memory => {
                value(self.faults).saturating_mul(PAGE_BYTES).saturating_add(io_bytes)
            }
            Resource::Cache => value(self.cache_misses),
        }
    }

    /// Without its descendants that have rows.
    fn own_amount(&self, resource: Resource, rows: &[Row<'_>]) -> u64 {
        let own = |event: Option<usize>| {
            let values = rows.iter().filter_map(|row| row.counts()[event?].self_value);
            values.fold(0, u64::saturating_add)
        };
        // A cgroup that never stalls does not share the shortage, and one that is at its own limit
        // takes memory from nobody else.
        let shares_memory = own(self.lost_time.index(Shape::MEMORY_STALL)) > 0
            && own(self.lost_time.index(Shape::LIMIT_HITS)) == 0;
        if resource == Resource::Memory && !shares_memory { 0 } else { self.amount(resource, own) }
    }
}

struct Use {
    resource: Resource,
    span: Span,
    cgroup: Arc<str>,
    labels: Arc<Labels>,
    amount: u64,
}

/// The heavy users of each resource on one host, in each interval.
#[derive(Default)]
pub struct Activity {
    intervals: Vec<Span>,
    uses: Vec<Use>,
}

impl Activity {
    /// `cgroups` has the rows of each cgroup that ran.
    pub fn add(&mut self, report: &Report, cgroups: &[&[Row<'_>]], events: &UseEvents) {
        let span = Span::of(report);
        self.intervals.push(span);
        for resource in Resource::ALL {
            let least = resource.least_rate() * span.duration().as_secs_f64();
            let mut users: Vec<_> = cgroups
                .iter()
                .map(|rows| (rows[0], events.own_amount(resource, rows)))
                .filter(|&(_, amount)| amount as f64 > least)
                .collect();
            users.sort_by_key(|&(_, amount)| Reverse(amount));
            for (row, amount) in users.into_iter().take(USERS) {
                let mut above = ancestors(row.cgroup()).filter_map(|path| report.find(&path));
                let is_workload =
                    |row: &Row<'_>| row.labels().is_some_and(|own| own.kind() != Kind::Other);
                let (cgroup, labels) = above.find(is_workload).unwrap_or(row).shared();
                let labels = labels.cloned().unwrap_or_default();
                self.uses.push(Use { resource, span, cgroup: cgroup.clone(), labels, amount });
            }
        }
    }

    /// Each cgroup's use a second, in the intervals whose middle lies between two times.
    fn rates(&self, resource: Resource, from: i64, to: i64) -> BTreeMap<&str, (&Use, f64)> {
        let is_inside = |span: &Span| (from..to).contains(&span.start.midpoint(span.end));
        let inside = self.intervals.iter().filter(|span| is_inside(span));
        let seconds: f64 = inside.map(|span| span.duration().as_secs_f64()).sum();
        let mut rates = BTreeMap::new();
        for one in self.uses.iter().filter(|one| one.resource == resource && is_inside(&one.span)) {
            rates.entry(&*one.cgroup).or_insert((one, 0.0)).1 += one.amount as f64 / seconds;
        }
        rates
    }

    /// The largest first. The victim's own use counts against the others' shares.
    pub fn suspects(&self, resource: Resource, victim: &str, trouble: Span) -> Vec<Culprit> {
        let Span { start, end, .. } = trouble;
        let usual = self.rates(resource, start.saturating_sub(HISTORY_NS), start);
        let is_victim = |path: &str| is_within(path, victim);
        let mut rises = self.rates(resource, start, end);
        rises.retain(|path, (_, rate)| {
            let usual = usual.get(path).filter(|_| !is_victim(path)).map_or(0.0, |own| own.1);
            let has_risen = *rate >= LEAST_RISE * usual;
            *rate -= usual;
            has_risen && *rate >= resource.least_rate()
        });
        // Being busy at the same time is no evidence about caches.
        if rises.keys().all(|path| is_victim(path)) && resource != Resource::Cache {
            rises = self.rates(resource, start.saturating_sub(WRITEBACK_DELAY_NS), end);
            rises.retain(|_, (_, rate)| *rate >= resource.least_rate());
        }
        if resource == Resource::Cache {
            rises.retain(|path, _| !is_victim(path));
        }

        let all: f64 = rises.values().map(|(_, rate)| rate).sum();
        let mut suspects = Vec::new();
        for (one, rate) in rises.into_values() {
            // A victim that is a part of a workload goes by that workload's name here.
            let holds_victim = one.labels.kind() != Kind::Other && is_within(victim, &one.cgroup);
            if rate >= LEAST_SHARE * all && !is_victim(&one.cgroup) && !holds_victim {
                suspects.push(Culprit {
                    cgroup: one.cgroup.clone(),
                    labels: one.labels.clone(),
                    share: rate / all,
                    certainty: Certainty::Suspected,
                });
            }
        }
        suspects.sort_by(|a, b| b.share.total_cmp(&a.share));
        suspects
    }
}
