//! Sums of reports that only rise, and which of them are exported.
//!
//! Every cgroup that exists has its totals, exported or not. So one that a reload chooses, whose
//! name comes late, or for which room is found under the limit, appears with all that it has done.

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, SystemTime},
};

use serde::{Deserialize, Serialize};

use crate::{Cpu, Labels, Report, Status, labels::Namer};

/// A removed cgroup keeps its place for this long even if others wait for one: two of the slowest
/// usual scrapes.
const LEAST_STAY: Duration = Duration::from_secs(120);

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Total {
    pub value: u64,
    pub enabled_ns: u64,
    pub running_ns: u64,
    /// It has run, and has never had a counter for long enough to estimate by.
    is_unknown: bool,
}

impl Total {
    pub fn known(&self) -> Option<u64> {
        (!self.is_unknown).then_some(self.value)
    }
}

/// The path, and the CPU if each has its own.
pub type Key = (Arc<str>, Option<Cpu>);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Series {
    #[serde(skip)]
    pub labels: Arc<Labels>,
    /// When its totals were zero.
    pub start: SystemTime,
    /// By event. Shared with the snapshots that are being sent.
    pub totals: Arc<[Total]>,
    /// The last time that a report had its row, on the monotonic clock.
    seen: Duration,
    is_chosen: bool,
    is_exported: bool,
    was_exported: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub max_series: usize,
    pub keep_dead: Duration,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Totals {
    series: BTreeMap<Key, Series>,
    /// By event.
    pub is_supported: Vec<bool>,
    pub was_multiplexed: Vec<bool>,
    /// Series that were chosen, and went without ever having had room.
    pub dropped: usize,
    now: Duration,
}

/// `/`, `(idle)` and `(unattributed)`, which never go and are under no limit.
fn is_permanent((path, _): &Key) -> bool {
    &**path == "/" || !path.starts_with('/')
}

fn depth((path, _): &Key) -> usize {
    path.matches('/').count()
}

impl Totals {
    /// `report` has a row for every cgroup that existed. `now` is on the monotonic clock.
    pub fn absorb(&mut self, report: &Report, now: Duration, limits: Limits) {
        let at_rest = report.counts_at_rest();
        self.is_supported =
            at_rest.iter().map(|count| count.status != Status::NotSupported).collect();
        self.was_multiplexed.resize(at_rest.len(), false);
        // Rows by CPU, while no CPU is counted, say nothing of which cgroups exist.
        if report.rows().len() == 0 {
            return;
        }
        for row in report.rows() {
            let (path, labels) = row.shared();
            let series = self.series.entry((path.clone(), row.cpu())).or_insert_with(|| Series {
                labels: Arc::default(),
                start: report.time() - report.duration(),
                totals: vec![Total::default(); at_rest.len()].into(),
                seen: now,
                is_chosen: false,
                is_exported: false,
                was_exported: false,
            });
            labels.into_iter().for_each(|labels| series.labels.clone_from(labels));
            (series.seen, series.is_chosen) = (now, row.is_shown());
            series.is_exported &= series.is_chosen;
            if row.is_at_rest() {
                continue;
            }
            let totals = Arc::make_mut(&mut series.totals).iter_mut();
            for ((total, count), multiplexed) in
                totals.zip(row.counts()).zip(&mut self.was_multiplexed)
            {
                let is_new = total.enabled_ns == 0;
                if count.enabled_ns > 0 || count.value > Some(0) {
                    total.is_unknown = count.value.is_none() && (total.is_unknown || is_new);
                }
                total.value = total.value.saturating_add(count.value.unwrap_or(0));
                total.enabled_ns = total.enabled_ns.saturating_add(count.enabled_ns);
                total.running_ns = total.running_ns.saturating_add(count.running_ns);
                *multiplexed |= count.running_ns < count.enabled_ns;
            }
        }
        self.now = now;
        self.keep_within(limits);
    }

    fn keep_within(&mut self, limits: Limits) {
        let (now, width) = (self.now, self.width());
        self.series.retain(|key, one| {
            let stays = one.seen == now
                || is_permanent(key)
                || (one.was_exported && now - one.seen < limits.keep_dead);
            self.dropped += if !stays && one.is_chosen && !one.was_exported { width } else { 0 };
            stays
        });

        // A cgroup has all its CPUs' series or none, or their sum would be wrong.
        let mut chosen: Vec<_> = self.series.iter_mut().filter(|(_, one)| one.is_chosen).collect();
        let (mut room, wanted) = (limits.max_series / width, chosen.len());
        let mut cgroups: Vec<_> = chosen.chunk_by_mut(|a, b| a.0.0 == b.0.0).collect();
        if wanted > room {
            cgroups.sort_by_cached_key(|cpus| {
                let may_go = cpus.iter().all(|(_, one)| now - one.seen >= LEAST_STAY);
                (may_go, !cpus[0].1.is_exported, depth(cpus[0].0))
            });
        }
        for cpus in cgroups {
            let left = room.checked_sub(if is_permanent(cpus[0].0) { 0 } else { cpus.len() });
            room = left.unwrap_or(room);
            for (_, one) in cpus {
                one.is_exported = left.is_some();
                one.was_exported |= one.is_exported;
            }
        }
    }

    /// The series that one row makes.
    fn width(&self) -> usize {
        self.is_supported.iter().filter(|&&is_supported| is_supported).count().max(1)
    }

    /// Labels are not saved.
    pub fn relabel(&mut self, namer: &mut Namer) {
        for ((path, _), series) in &mut self.series {
            series.labels = namer.look_up(path).labels.clone();
        }
    }

    /// By path.
    pub fn export(&self) -> Vec<(Key, Series)> {
        let exported = self.series.iter().filter(|(_, one)| one.is_exported);
        exported.map(|(key, one)| (key.clone(), one.clone())).collect()
    }

    /// The series that are exported, and those that the limit keeps back.
    pub fn census(&self) -> [usize; 2] {
        let counts = |one: &Series| one.is_chosen && (one.is_exported || one.seen == self.now);
        let chosen = || self.series.iter().filter(|(key, one)| counts(one) && !is_permanent(key));
        [true, false]
            .map(|is| chosen().filter(|(_, one)| one.is_exported == is).count() * self.width())
    }

    pub fn live_cgroups(&self) -> usize {
        let live = self
            .series
            .iter()
            .filter(|((path, _), one)| one.seen == self.now && path.starts_with('/'));
        let mut paths: Vec<_> = live.map(|((path, _), _)| path).collect();
        paths.dedup();
        paths.len()
    }

    fn on_each_cpu(&self, path: &str) -> impl Iterator<Item = &Series> {
        let path = Arc::<str>::from(path);
        self.series.range((path.clone(), None)..=(path, Some(Cpu(u32::MAX)))).map(|(_, one)| one)
    }

    pub fn exports(&self, path: &str) -> bool {
        self.on_each_cpu(path).any(|one| one.is_exported)
    }

    /// One path's totals, summed over the CPUs.
    pub fn of(&self, path: &str, event: usize) -> Total {
        self.on_each_cpu(path).fold(Total::default(), |sum, one| Total {
            value: sum.value.saturating_add(one.totals[event].value),
            enabled_ns: sum.enabled_ns.saturating_add(one.totals[event].enabled_ns),
            running_ns: sum.running_ns.saturating_add(one.totals[event].running_ns),
            is_unknown: sum.is_unknown || one.totals[event].is_unknown,
        })
    }
}

#[cfg(test)]
mod tests {
    use collector_common::Owner;

    use super::*;
    use crate::{
        cgroups::Selection,
        ledger::{Outline, fixture::Fixture},
    };

    struct Daemon {
        books: Fixture,
        totals: Totals,
        limits: Limits,
    }

    impl Daemon {
        /// The fixture counts two events.
        fn with_room_for(cgroups: usize) -> Self {
            let limits = Limits { max_series: 2 * cgroups, keep_dead: Duration::from_secs(10) };
            Self { books: Fixture::new(Selection::everything()), totals: Totals::default(), limits }
        }

        fn drain(&mut self, second: u64) {
            self.totals.absorb(&self.books.report(false), Duration::from_secs(second), self.limits);
        }

        /// Each exported cgroup but the root, with its cycles.
        fn scrape(&mut self, second: u64) -> String {
            self.drain(second);
            let all = self.totals.export().into_iter().filter(|(key, _)| !is_permanent(key));
            all.map(|((path, _), one)| format!("{path}={:?} ", one.totals[0].known())).collect()
        }
    }

    #[test]
    fn a_name_keeps_its_total_while_it_is_dead_for_a_time_and_then_goes() {
        let mut daemon = Daemon::with_room_for(10);
        for (second, expected) in [(1, "/a=Some(5) "), (9, "/a=Some(10) ")] {
            let a = daemon.books.make(Fixture::TOP, "a");
            daemon.books.run(a, 5);
            daemon.books.ledger.register.removed(a);
            assert_eq!([second, second + 1].map(|at| daemon.scrape(at)), [expected; 2]);
        }
        assert_eq!([18, 19].map(|at| daemon.scrape(at)), ["/a=Some(10) ", ""]);
    }

    #[test]
    fn past_the_limit_ancestors_come_first_and_the_dead_give_way_but_keep_their_totals() {
        let mut daemon = Daemon::with_room_for(2);
        daemon.limits.keep_dead = Duration::MAX;
        let [a, z] = ["a", "z"].map(|name| daemon.books.make(Fixture::TOP, name));
        let [b, brief] = ["b", "brief"].map(|name| daemon.books.make(a, name));
        daemon.books.run(b, 7);
        daemon.books.run(z, 3);
        [z, brief].into_iter().for_each(|id| daemon.books.ledger.register.removed(id));
        assert_eq!([1, 120].map(|at| daemon.scrape(at)), ["/a=Some(7) /z=Some(3) "; 2]);
        assert_eq!((daemon.totals.census(), daemon.totals.dropped), ([4, 2], 2));
        assert_eq!(daemon.scrape(121), "/a=Some(7) /a/b=Some(7) ");

        daemon.limits.max_series = 6;
        daemon.books.make(Fixture::TOP, "z");
        assert_eq!(daemon.scrape(122), "/a=Some(7) /a/b=Some(7) /z=Some(3) ");
    }

    #[test]
    fn a_cgroup_is_exported_with_all_its_cpus_or_not_at_all() {
        let mut daemon = Daemon::with_room_for(3);
        let (selection, top) = (Selection::everything(), (Default::default(), Fixture::TOP));
        daemon.books =
            Fixture::of(Outline { selection, top, by_cpu: "0-1".parse().ok(), max_cgroups: 9 }, "");
        ["a", "b"].into_iter().for_each(|name| _ = daemon.books.make(Fixture::TOP, name));
        assert_eq!(daemon.scrape(1), "/a=Some(0) /a=Some(0) ");
    }

    #[test]
    fn a_counter_that_never_ran_has_no_value_rather_than_zero() {
        let mut daemon = Daemon::with_room_for(1);
        let a = Owner(daemon.books.make(Fixture::TOP, "a").0);
        let mut after = |second, words| {
            daemon.books.run_on(0, a, words);
            daemon.scrape(second)
        };
        assert_eq!(after(1, [100, 0, 0]), "/a=None ");
        assert_eq!(after(2, [100, 50, 100]), "/a=Some(100) ");
        assert_eq!(after(3, [100, 0, 0]), "/a=Some(100) ");
        assert_eq!(daemon.totals.was_multiplexed, [true, false, false]);
    }
}
