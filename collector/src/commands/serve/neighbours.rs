//! `--neighbours`: for each exported cgroup, the few that have lately been most in its way.

use std::{collections::BTreeMap, sync::Arc};

use collector_common::Hindrance;

use super::{
    own::{Family, Sample},
    totals::Totals,
};
use crate::{Report, labels::ancestors, ledger::Taking};

const EXPORTED: usize = 3;
/// More are followed, so that one which rises among them comes with its whole count.
const FOLLOWED: usize = 16;
const HALF_LIFE_SECONDS: f64 = 300.0;

struct Taker {
    path: Arc<str>,
    amount: u64,
    /// The same, with what is older worth less.
    lately: f64,
}

#[derive(Default)]
pub struct Neighbours {
    by_times: Ranking,
    by_wait: Ranking,
}

impl Neighbours {
    /// `totals` has absorbed the report already.
    pub fn absorb(&mut self, report: &Report, totals: &Totals) {
        self.by_times.absorb(report, totals, |sums| sums.times);
        self.by_wait.absorb(report, totals, |sums| sums.waited_ns);
    }

    pub fn families(&self) -> impl Iterator<Item = Family> {
        let times = Family {
            name: "cgroup_preempted_by_total",
            help: "Times that a cgroup lost a CPU to another, for the three that have lately taken most.",
            samples: self.by_times.samples(1.0),
        };
        let wait = Family {
            name: "cgroup_waited_behind_seconds_total",
            help: "Time that a cgroup's tasks waited for a CPU that another had, for the three that have lately caused most.",
            samples: self.by_wait.samples(1e9),
        };
        [times, wait].into_iter().filter(|family| !family.samples.is_empty())
    }
}

#[derive(Default)]
struct Ranking(BTreeMap<Arc<str>, Vec<Taker>>);

impl Ranking {
    fn absorb(&mut self, report: &Report, totals: &Totals, measure: fn(&Hindrance) -> u64) {
        let fading = 0.5f64.powf(report.duration().as_secs_f64() / HALF_LIFE_SECONDS);
        self.0.values_mut().flatten().for_each(|taker| taker.lately *= fading);
        let mut new: BTreeMap<(&str, &str), u64> = BTreeMap::new();
        let takings = report.takings().unwrap_or_default().iter();
        for Taking { loser, taker, sums } in takings.filter(|one| measure(&one.sums) > 0) {
            // Seen from an ancestor of both, the CPU has not changed hands.
            let apart = |own, other| {
                ancestors(own).take_while(move |&path| ancestors(other).all(|above| above != path))
            };
            let name = apart(taker, loser).find(|path| totals.exports(path)).unwrap_or(taker);
            for loser in apart(loser, taker).filter(|path| totals.exports(path)) {
                *new.entry((loser, name)).or_default() += measure(sums);
            }
        }
        let new = Vec::from_iter(new);
        for of_one in new.chunk_by(|a, b| a.0.0 == b.0.0) {
            let takers = self.0.entry(of_one[0].0.0.into()).or_default();
            let known = takers.len();
            for &((_, path), amount) in of_one {
                match takers[..known].iter_mut().find(|taker| &*taker.path == path) {
                    Some(taker) => {
                        (taker.amount, taker.lately) =
                            (taker.amount + amount, taker.lately + amount as f64)
                    }
                    None => takers.push(Taker { path: path.into(), amount, lately: amount as f64 }),
                }
            }
            takers.sort_by(|a, b| b.lately.total_cmp(&a.lately));
            takers.truncate(FOLLOWED);
        }
        self.0.retain(|loser, _| totals.exports(loser));
    }

    fn samples(&self, in_a_unit: f64) -> Vec<Sample> {
        let samples = self.0.iter().flat_map(|(loser, takers)| {
            let sample = |taker: &Taker| {
                let labels = vec![("cgroup", loser.to_string()), ("by", taker.path.to_string())];
                (labels, taker.amount as f64 / in_a_unit)
            };
            takers.iter().take(EXPORTED).map(sample)
        });
        samples.collect()
    }
}
