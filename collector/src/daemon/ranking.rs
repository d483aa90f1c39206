//! Choosing the few neighbours of one cgroup that get a series of their own.
//!
//! A series has only what came while it existed. What came earlier is in `(others)` already, and a
//! counter cannot give it back.

use std::time::Duration;

use rustc_hash::FxHashMap;

const NAMED: usize = 3;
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

struct Neighbour {
    path: Box<str>,
    /// Its amount with exponential decay.
    recent: f64,
    series: Option<Series>,
}

#[derive(Default)]
struct Series {
    amount: u64,
    age: Duration,
}

#[derive(Default)]
pub struct Ranking {
    /// The largest first.
    neighbours: Vec<Neighbour>,
    /// The amounts of the series that have ended, unless they were young.
    ended: u64,
}

impl Ranking {
    /// `new` has the amounts of the last `elapsed`.
    pub fn add(&mut self, new: &FxHashMap<&str, u64>, elapsed: Duration) {
        let decay = 0.5f64.powf(elapsed.as_secs_f64() / HALF_LIFE_SECONDS);
        let amount_of = |neighbour: &Neighbour| new.get(&*neighbour.path).copied().unwrap_or(0);
        for neighbour in &mut self.neighbours {
            neighbour.recent = neighbour.recent * decay + amount_of(neighbour) as f64;
            if let Some(series) = &mut neighbour.series {
                series.age += elapsed;
            }
        }
        let known = self.neighbours.len();
        for (&path, &amount) in new {
            if amount > 0 && self.neighbours[..known].iter().all(|own| &*own.path != path) {
                let recent = amount as f64;
                self.neighbours.push(Neighbour { path: path.into(), recent, series: None });
            }
        }
        self.neighbours.sort_by(|a, b| b.recent.total_cmp(&a.recent).then(a.path.cmp(&b.path)));
        self.name_the_largest();

        let mut place = 0;
        self.neighbours.retain_mut(|neighbour| {
            let amount = amount_of(neighbour);
            if let Some(series) = &mut neighbour.series {
                series.amount += amount;
            }
            place += 1;
            place <= FOLLOWED || neighbour.series.is_some()
        });
        self.neighbours.shrink_to(2 * FOLLOWED);
    }

    fn name_the_largest(&mut self) {
        for place in 0..self.neighbours.len().min(NAMED) {
            if self.neighbours[place].series.is_some() {
                continue;
            }
            let recent = self.neighbours[place].recent;
            let mut named = self.neighbours.iter_mut().filter(|own| own.series.is_some());
            if let Some(smallest) = named.nth(NAMED - 1) {
                let lead = if place == 0 { LEAD_OF_THE_LARGEST } else { LEAD };
                if recent < lead * smallest.recent {
                    return;
                }
                let ended = smallest.series.take().filter(|series| series.age >= YOUNG);
                self.ended += ended.map_or(0, |series| series.amount);
            }
            self.neighbours[place].series = Some(Series::default());
        }
    }

    /// Each series' path and amount.
    pub fn named(&self) -> impl Iterator<Item = (&str, u64)> {
        self.neighbours.iter().filter_map(|own| Some((&*own.path, own.series.as_ref()?.amount)))
    }

    /// All that is not left for `(others)`.
    pub fn named_total(&self) -> u64 {
        self.ended + self.named().map(|(_, amount)| amount).sum::<u64>()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn add(ranking: &mut Ranking, seconds: u64, amounts: &[(&'static str, u64)]) -> String {
        ranking.add(&amounts.iter().copied().collect(), Duration::from_secs(seconds));
        Vec::from_iter(ranking.named().map(|(path, amount)| format!("{path}={amount}"))).join(" ")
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
