use std::time::Duration;

use collector_common::Owner;
use proptest::{prelude::*, sample::Index};

use super::{
    Limits, SavedTotals, Totals,
    series::{SeriesCounts, is_permanent},
};
use crate::{
    cgroups::Selection,
    ledger::{
        RowLayout,
        fixture::{Fixture, layout},
    },
};

struct Daemon {
    fixture: Fixture,
    totals: Totals,
    limits: Limits,
}

impl Daemon {
    /// The fixture counts two events.
    fn with_capacity(cgroups: usize) -> Self {
        let limits = Limits { max_series: 2 * cgroups, keep_dead: Duration::from_secs(10) };
        Self { fixture: Fixture::new(Selection::everything()), totals: Totals::default(), limits }
    }

    fn drain(&mut self, second: u64) {
        self.totals.add(&self.fixture.report(false), Duration::from_secs(second), self.limits);
    }

    /// Each exported cgroup but the root, with its cycles.
    fn scrape(&mut self, second: u64) -> String {
        self.drain(second);
        let all = self.totals.export().into_iter().filter(|(key, _)| !is_permanent(key));
        all.map(|((path, _), one)| format!("{path}={:?} ", one.totals[0].known_value())).collect()
    }
}

#[test]
fn a_name_keeps_its_total_while_it_is_dead_for_a_time_and_then_goes() {
    let mut daemon = Daemon::with_capacity(10);
    for (second, expected) in [(1, "/a=Some(5) "), (9, "/a=Some(10) ")] {
        let a = daemon.fixture.make(Fixture::TOP, "a");
        daemon.fixture.run(a, 5);
        daemon.fixture.remove(a);
        assert_eq!([second, second + 1].map(|at| daemon.scrape(at)), [expected; 2]);
    }
    assert_eq!([18, 19].map(|at| daemon.scrape(at)), ["/a=Some(10) ", ""]);
}

#[test]
fn past_the_limit_ancestors_come_first_and_the_dead_give_way_but_keep_their_totals() {
    let mut daemon = Daemon::with_capacity(2);
    daemon.limits.keep_dead = Duration::MAX;
    let [a, z] = ["a", "z"].map(|name| daemon.fixture.make(Fixture::TOP, name));
    let [b, brief] = ["b", "brief"].map(|name| daemon.fixture.make(a, name));
    daemon.fixture.run(b, 7);
    daemon.fixture.run(z, 3);
    [z, brief].into_iter().for_each(|id| daemon.fixture.remove(id));
    assert_eq!([1, 120].map(|at| daemon.scrape(at)), ["/a=Some(7) /z=Some(3) "; 2]);
    assert_eq!(daemon.totals.series_counts(), SeriesCounts { exported: 4, over_limit: 2 });
    assert_eq!(daemon.totals.summary.dropped, 2);
    assert_eq!(daemon.scrape(121), "/a=Some(7) /a/b=Some(7) ");

    daemon.limits.max_series = 6;
    daemon.fixture.make(Fixture::TOP, "z");
    assert_eq!(daemon.scrape(122), "/a=Some(7) /a/b=Some(7) /z=Some(3) ");
}

#[test]
fn a_cgroup_is_exported_with_all_its_cpus_or_not_at_all() {
    let mut daemon = Daemon::with_capacity(3);
    daemon.fixture = Fixture::of(
        RowLayout { by_cpu: "0-1".parse().ok(), ..layout(Selection::everything()) },
        "",
    );
    ["a", "b"].into_iter().for_each(|name| _ = daemon.fixture.make(Fixture::TOP, name));
    assert_eq!(daemon.scrape(1), "/a=Some(0) /a=Some(0) ");
}

#[test]
fn a_counter_that_never_ran_has_no_value_rather_than_zero() {
    let mut daemon = Daemon::with_capacity(1);
    let a = Owner(daemon.fixture.make(Fixture::TOP, "a").0);
    let mut after = |second, words| {
        daemon.fixture.run_on(0, a, words);
        daemon.scrape(second)
    };
    assert_eq!(after(1, [100, 0, 0]), "/a=None ");
    assert_eq!(after(2, [100, 50, 100]), "/a=Some(100) ");
    assert_eq!(after(3, [100, 0, 0]), "/a=Some(100) ");
    assert_eq!(daemon.totals.summary.was_multiplexed, [true, false, false]);
}

#[test]
fn a_drain_in_which_nothing_ran_has_no_series_to_save() {
    let mut daemon = Daemon::with_capacity(10);
    let ids = ["a", "b", "c"].map(|name| daemon.fixture.make(Fixture::TOP, name));
    daemon.drain(1);
    daemon.totals.take_changes(true);
    daemon.fixture.run(ids[0], 1);
    daemon.drain(2);
    // That cgroup and the root. The idle row is in every report.
    assert_eq!(daemon.totals.take_changes(false).series.len(), 3);
    daemon.drain(3);
    assert_eq!(daemon.totals.take_changes(false).series.len(), 1);
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn saved_changes_add_up_to_the_whole_state(steps in prop::collection::vec((0..5u8, any::<Index>(), 1..6u64), 0..60)) {
        let mut daemon = Daemon::with_capacity(3);
        let mut saved = SavedTotals::default();
        let mut ids = vec![Fixture::TOP];
        for (second, (kind, index, number)) in (1..).zip(steps) {
            let id = *index.get(&ids);
            match kind {
                0 => ids.push(daemon.fixture.make(Fixture::TOP, number.to_string())),
                1 => daemon.fixture.run(id, number),
                2 if id != Fixture::TOP => daemon.fixture.remove(id),
                3 => daemon.drain(second),
                _ => saved.apply(daemon.totals.take_changes(false)),
            }
        }
        saved.apply(daemon.totals.take_changes(false));
        let mut whole = SavedTotals::default();
        whole.apply(daemon.totals.take_changes(true));
        prop_assert_eq!(&saved, &whole);

        let mut restored = SavedTotals::default();
        restored.apply(Totals::restore(saved).take_changes(true));
        prop_assert_eq!(restored, whole);
    }
}
