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
    /// When they were last handed out, on the monotonic clock.
    exported: Duration,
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
        let (now, room) = (self.now, limits.max_series / self.width());
        let chosen = |series: &BTreeMap<Key, Series>| {
            series.iter().filter(|(key, one)| one.is_chosen && !is_permanent(key)).count()
        };
        let mut excess = chosen(&self.series).saturating_sub(room);
        // Where room is short, the dead whose last values have been handed out go at once.
        self.series.retain(|key, one| {
            let has_been_read = self.exported >= one.seen;
            let stays = one.seen == now
                || is_permanent(key)
                || (one.is_chosen
                    && now - one.seen < limits.keep_dead
                    && !(excess > 0 && has_been_read));
            excess = excess.saturating_sub((!stays && one.is_chosen).into());
            stays
        });

        let mut ranked: Vec<_> = self.series.iter_mut().filter(|(_, one)| one.is_chosen).collect();
        if excess > 0 {
            // Those that are exported stay so. Of the others, ancestors come first.
            ranked.sort_by_cached_key(|(key, one)| {
                (!is_permanent(key), !one.is_exported, depth(key))
            });
        }
        let admitted = ranked.len() - excess;
        ranked.into_iter().zip(0..).for_each(|((_, one), rank)| one.is_exported = rank < admitted);
        if excess > 0 {
            self.series.retain(|key, one| one.is_exported || one.seen == now || is_permanent(key));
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
    pub fn export(&mut self) -> Vec<(Key, Series)> {
        self.exported = self.now;
        let exported = self.series.iter().filter(|(_, one)| one.is_exported);
        exported.map(|(key, one)| (key.clone(), one.clone())).collect()
    }

    /// The series that are exported, and those that the limit keeps back.
    pub fn census(&self) -> [usize; 2] {
        let chosen = || self.series.iter().filter(|(key, one)| one.is_chosen && !is_permanent(key));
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
    use crate::{cgroups::Selection, ledger::fixture::Fixture};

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
    fn past_the_limit_ancestors_come_first_and_the_dead_give_way_once_scraped() {
        let mut daemon = Daemon::with_room_for(2);
        let [a, z] = ["a", "z"].map(|name| daemon.books.make(Fixture::TOP, name));
        let b = daemon.books.make(a, "b");
        daemon.books.run(b, 7);
        assert_eq!(daemon.scrape(1), "/a=Some(7) /z=Some(0) ");
        assert_eq!(daemon.totals.census(), [4, 2]);
        daemon.books.run(z, 3);
        daemon.books.ledger.register.removed(z);
        daemon.drain(2);
        assert_eq!(daemon.scrape(3), "/a=Some(7) /z=Some(3) ");
        assert_eq!(daemon.scrape(4), "/a=Some(7) /a/b=Some(7) ");
        assert_eq!(daemon.totals.census(), [4, 0]);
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
