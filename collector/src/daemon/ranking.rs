//! Choosing the few neighbours of one cgroup that get a series of their own.
//!
//! A series has only what came while it existed. What came earlier is in `(others)` already, and a
//! counter cannot give it back.

use std::{sync::Arc, time::Duration};

const NAMED: usize = 3;
/// With those that are named for a burst.
const MAX_NAMED: usize = 6;
/// More are followed, so that one which is steadily large rises among them.
const FOLLOWED: usize = 16;
const HALF_LIFE_SECONDS: f64 = 300.0;
/// To take another's place, a neighbour must be this many times as large. Otherwise equal
/// neighbours would replace each other's series all the time.
const LEAD: f64 = 2.0;
/// The largest of all needs only this lead.
const LEAD_OF_THE_LARGEST: f64 = 1.2;
/// A series that ends at a lower age leaves its amount to `(others)`. An older one's would make the
/// rate of that jump.
const YOUNG: Duration = Duration::from_secs(60);
/// A burst is at least this fraction of all that one drain has.
const BURST_FRACTION: u64 = 4;
/// How long a series stays after a burst, so that a query over five minutes finds it whole.
const STAY_AFTER_BURST: Duration = Duration::from_secs(300);

struct Neighbour {
    path: Arc<str>,
    /// Its amount with exponential decay.
    recent: f64,
    /// Its amount in the last drain.
    new: u64,
    series: Option<Series>,
}

#[derive(Default)]
pub struct Series {
    pub amount: u64,
    /// The number of the drain that began it.
    pub first_drain: u64,
    age: Duration,
    stays_until_age: Duration,
}

/// The number and the length of the drain that amounts come from.
#[derive(Clone, Copy)]
pub struct Drain {
    pub number: u64,
    pub length: Duration,
}

#[derive(Default)]
pub struct Ranking {
    /// The largest first.
    neighbours: Vec<Neighbour>,
    /// The amounts of the series that have ended, unless they were young.
    ended: u64,
}

impl Ranking {
    /// `new` has each neighbour's amount in this drain, in the order of their paths. One of
    /// `least_burst` or more may be named at once, however large the others have been.
    pub fn add(&mut self, new: &[(&Arc<str>, u64)], drain: Drain, least_burst: u64) {
        let decay = 0.5f64.powf(drain.length.as_secs_f64() / HALF_LIFE_SECONDS);
        let mut is_known = vec![false; new.len()];
        for neighbour in &mut self.neighbours {
            neighbour.new = 0;
            if let Ok(index) = new.binary_search_by_key(&&neighbour.path, |(path, _)| path) {
                neighbour.new = new[index].1;
                is_known[index] = true;
            }
            neighbour.recent = neighbour.recent * decay + neighbour.new as f64;
            if let Some(series) = &mut neighbour.series {
                series.age += drain.length;
            }
        }
        for (&(path, new), is_known) in new.iter().zip(is_known) {
            if new > 0 && !is_known {
                let recent = new as f64;
                self.neighbours.push(Neighbour { path: path.clone(), recent, new, series: None });
            }
        }
        self.neighbours
            .sort_by(|a, b| b.recent.total_cmp(&a.recent).then_with(|| a.path.cmp(&b.path)));

        let all: u64 = new.iter().map(|(_, amount)| amount).sum();
        self.name_bursts(least_burst.max(all / BURST_FRACTION), drain);
        self.name_the_largest(drain);
        self.end_the_smallest();

        let mut place = 0;
        self.neighbours.retain_mut(|neighbour| {
            if let Some(series) = &mut neighbour.series {
                series.amount += neighbour.new;
            }
            place += 1;
            place <= FOLLOWED || neighbour.series.is_some()
        });
        self.neighbours.shrink_to(2 * FOLLOWED);
    }

    fn name(&mut self, place: usize, drain: Drain) {
        if self.neighbours[place].series.is_none() && self.named().count() < MAX_NAMED {
            self.neighbours[place].series =
                Some(Series { first_drain: drain.number, ..Series::default() });
        }
    }

    fn name_bursts(&mut self, least: u64, drain: Drain) {
        for place in 0..self.neighbours.len() {
            if self.neighbours[place].new >= least {
                self.name(place, drain);
                if let Some(series) = &mut self.neighbours[place].series {
                    series.stays_until_age = series.age + STAY_AFTER_BURST;
                }
            }
        }
    }

    fn name_the_largest(&mut self, drain: Drain) {
        for place in 0..self.neighbours.len().min(NAMED) {
            let lead = if place == 0 { LEAD_OF_THE_LARGEST } else { LEAD };
            let mut named = self.neighbours.iter().filter(|own| own.series.is_some());
            let recent = self.neighbours[place].recent;
            if named.nth(NAMED - 1).is_none_or(|smallest| recent >= lead * smallest.recent) {
                self.name(place, drain);
            }
        }
    }

    fn end_the_smallest(&mut self) {
        for neighbour in self.neighbours.iter_mut().filter(|own| own.series.is_some()).skip(NAMED) {
            let ended = neighbour.series.take_if(|series| series.age >= series.stays_until_age);
            self.ended += ended.filter(|series| series.age >= YOUNG).map_or(0, |own| own.amount);
        }
    }

    pub fn named(&self) -> impl Iterator<Item = (&str, &Series)> {
        self.neighbours.iter().filter_map(|own| Some((&*own.path, own.series.as_ref()?)))
    }

    /// All that is not left for `(others)`.
    pub fn named_total(&self) -> u64 {
        self.ended + self.named().map(|(_, series)| series.amount).sum::<u64>()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LEAST_BURST: u64 = 1000;

    fn add(ranking: &mut Ranking, seconds: u64, amounts: &[(&str, u64)]) -> String {
        let paths = Vec::from_iter(amounts.iter().map(|&(path, _)| Arc::from(path)));
        let new = Vec::from_iter(paths.iter().zip(amounts.iter().map(|&(_, amount)| amount)));
        ranking.add(&new, Drain { number: 0, length: Duration::from_secs(seconds) }, LEAST_BURST);
        let text = |(path, series): (&str, &Series)| format!("{path}={}", series.amount);
        Vec::from_iter(ranking.named().map(text)).join(" ")
    }

    #[test]
    fn a_burst_is_named_whole_beside_larger_neighbours_and_for_five_minutes() {
        let ranking = &mut Ranking::default();
        add(ranking, 1, &[("a", 90_000), ("b", 80_000), ("c", 70_000)]);
        let steady = "a=90000 b=80000 c=70000";
        assert_eq!(add(ranking, 1, &[("cron", 2000)]), format!("{steady} cron=2000"));
        assert_eq!(add(ranking, 299, &[("cron", 5)]), format!("{steady} cron=2005"));
        assert_eq!(add(ranking, 1, &[]), steady);
    }

    #[test]
    fn only_a_clearly_larger_neighbour_takes_a_series_place() {
        let ranking = &mut Ranking::default();
        assert_eq!(add(ranking, 1, &[("a", 30), ("b", 20), ("c", 10), ("d", 9)]), "a=30 b=20 c=10");
        assert_eq!(add(ranking, 1, &[("d", 9)]), "a=30 b=20 c=10");
        assert_eq!(add(ranking, 1, &[("d", 100)]), "d=100 a=30 b=20");
        assert_eq!(ranking.named_total(), 150);

        let ranking = &mut Ranking::default();
        add(ranking, 1, &[("a", 30), ("b", 29), ("c", 28)]);
        assert_eq!(add(ranking, 1, &[("d", 40)]), "d=40 a=30 b=29");
    }

    #[test]
    fn an_old_series_that_ends_leaves_nothing_to_the_others() {
        let ranking = &mut Ranking::default();
        add(ranking, 1, &[("a", 30), ("b", 20), ("c", 10)]);
        assert_eq!(add(ranking, 600, &[("d", 100)]), "d=100 a=30 b=20");
        assert_eq!(ranking.named_total(), 160);
    }
}
