//! `--neighbours`: for each exported cgroup, the few cgroups that have recently kept it off a CPU
//! most.

use std::{collections::BTreeMap, sync::Arc};

use collector_common::Contention;

use super::{
    self_metrics::{Family, Sample},
    totals::Totals,
};
use crate::{
    labels::ancestors,
    model::{ContentionPair, Report},
};

const EXPORTED: usize = 3;
/// More are followed, so that one which rises among them comes with its whole count.
const FOLLOWED: usize = 16;
const HALF_LIFE_SECONDS: f64 = 300.0;

struct Neighbour {
    path: Arc<str>,
    amount: u64,
    /// The amount with exponential decay, by which they are ranked.
    recent: f64,
}

#[derive(Default)]
pub struct Neighbours {
    by_times: Ranking,
    by_wait: Ranking,
}

impl Neighbours {
    /// `totals` includes the report already.
    pub fn add(&mut self, report: &Report, totals: &Totals) {
        self.by_times.add(report, totals, |sums| sums.times);
        self.by_wait.add(report, totals, |sums| sums.waited_ns);
    }

    pub fn families(&self) -> impl Iterator<Item = Family> {
        let times = Family {
            name: "cgroup_preempted_by_total",
            help: "Times that the cgroup was preempted by the cgroup in the label by. Only the three largest recent causes are exported.",
            samples: self.by_times.samples(1.0),
        };
        let wait = Family {
            name: "cgroup_waited_behind_seconds_total",
            help: "Seconds that the cgroup's tasks waited for a CPU on which the cgroup in the label by was running. Only the three largest recent causes are exported.",
            samples: self.by_wait.samples(1e9),
        };
        [times, wait].into_iter().filter(|family| !family.samples.is_empty())
    }
}

#[derive(Default)]
struct Ranking(BTreeMap<Arc<str>, Vec<Neighbour>>);

impl Ranking {
    fn add(&mut self, report: &Report, totals: &Totals, measure: fn(&Contention) -> u64) {
        let decay = 0.5f64.powf(report.duration().as_secs_f64() / HALF_LIFE_SECONDS);
        for taker in self.0.values_mut().flatten() {
            taker.recent *= decay;
        }
        let mut new: BTreeMap<(&str, &str), u64> = BTreeMap::new();
        let contention = report.contention().unwrap_or_default().iter();
        for ContentionPair { loser, taker, sums } in contention.filter(|one| measure(&one.sums) > 0)
        {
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
            let neighbours = self.0.entry(of_one[0].0.0.into()).or_default();
            let known = neighbours.len();
            for &((_, path), amount) in of_one {
                match neighbours[..known].iter_mut().find(|taker| &*taker.path == path) {
                    Some(taker) => {
                        taker.amount += amount;
                        taker.recent += amount as f64;
                    }
                    None => neighbours.push(Neighbour {
                        path: path.into(),
                        amount,
                        recent: amount as f64,
                    }),
                }
            }
            neighbours.sort_by(|a, b| b.recent.total_cmp(&a.recent));
            neighbours.truncate(FOLLOWED);
        }
        self.0.retain(|loser, _| totals.exports(loser));
    }

    fn samples(&self, per_unit: f64) -> Vec<Sample> {
        let samples = self.0.iter().flat_map(|(loser, neighbours)| {
            let sample = |taker: &Neighbour| {
                let labels = vec![("cgroup", loser.to_string()), ("by", taker.path.to_string())];
                (labels, taker.amount as f64 / per_unit)
            };
            neighbours.iter().take(EXPORTED).map(sample)
        });
        samples.collect()
    }
}
