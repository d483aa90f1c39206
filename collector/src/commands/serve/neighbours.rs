//! `--neighbours`: for each exported cgroup, the few that have lately taken its CPUs most.

use std::{collections::BTreeMap, sync::Arc};

use super::{own::Family, totals::Totals};
use crate::{Report, labels::ancestors, ledger::Taking};

const EXPORTED: usize = 3;
/// More are followed, so that one which rises among them comes with its whole count.
const FOLLOWED: usize = 16;
const HALF_LIFE_SECONDS: f64 = 300.0;

struct Taker {
    path: Arc<str>,
    times: u64,
    /// The same, with what is older worth less.
    lately: f64,
}

#[derive(Default)]
pub struct Neighbours(BTreeMap<Arc<str>, Vec<Taker>>);

impl Neighbours {
    /// `totals` has absorbed the report already.
    pub fn absorb(&mut self, report: &Report, totals: &Totals) {
        let fading = 0.5f64.powf(report.duration().as_secs_f64() / HALF_LIFE_SECONDS);
        self.0.values_mut().flatten().for_each(|taker| taker.lately *= fading);
        let mut new: BTreeMap<(&str, &str), u64> = BTreeMap::new();
        for Taking { loser, taker, times } in report.takings().unwrap_or_default() {
            // Seen from an ancestor of both, the CPU has not changed hands.
            let apart = |own, other| {
                ancestors(own).take_while(move |&path| ancestors(other).all(|above| above != path))
            };
            let name = apart(taker, loser).find(|path| totals.exports(path)).unwrap_or(taker);
            for loser in apart(loser, taker).filter(|path| totals.exports(path)) {
                *new.entry((loser, name)).or_default() += times;
            }
        }
        let new = Vec::from_iter(new);
        for of_one in new.chunk_by(|a, b| a.0.0 == b.0.0) {
            let takers = self.0.entry(of_one[0].0.0.into()).or_default();
            let known = takers.len();
            for &((_, path), times) in of_one {
                match takers[..known].iter_mut().find(|taker| &*taker.path == path) {
                    Some(taker) => {
                        (taker.times, taker.lately) =
                            (taker.times + times, taker.lately + times as f64)
                    }
                    None => takers.push(Taker { path: path.into(), times, lately: times as f64 }),
                }
            }
            takers.sort_by(|a, b| b.lately.total_cmp(&a.lately));
            takers.truncate(FOLLOWED);
        }
        self.0.retain(|loser, _| totals.exports(loser));
    }

    pub fn family(&self) -> Option<Family> {
        let samples = self.0.iter().flat_map(|(loser, takers)| {
            let sample = |taker: &Taker| {
                (
                    vec![("cgroup", loser.to_string()), ("by", taker.path.to_string())],
                    taker.times as f64,
                )
            };
            takers.iter().take(EXPORTED).map(sample)
        });
        (!self.0.is_empty()).then(|| Family {
            name: "cgroup_preempted_by_total",
            help: "Times that a cgroup lost a CPU to another, for the three that have lately taken most.",
            samples: samples.collect(),
        })
    }
}
