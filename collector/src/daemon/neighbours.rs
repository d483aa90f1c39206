//! `--neighbours`: for each exported cgroup, the few cgroups that have recently kept it off a CPU
//! most, and the rest of its waits.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use rustc_hash::FxHashMap;

use super::{
    ranking::Ranking,
    self_metrics::{Family, Sample},
    totals::Totals,
};
use crate::{
    events::WAITS,
    labels::ancestors,
    model::{ContentionPair, Report},
};

const SELF: &str = "(self)";
const OTHERS: &str = "(others)";

#[derive(Default)]
pub struct Neighbours(BTreeMap<Arc<str>, Causes>);

/// What has kept one cgroup off the CPUs.
#[derive(Default)]
struct Causes {
    preemptions: Ranking,
    waits: Ranking,
    /// Its run-queue wait, less its throttled time.
    waited_ns: u64,
    self_ns: u64,
    others_ns: u64,
}

/// The same, in one report.
#[derive(Default)]
struct NewCauses<'a> {
    preemptions: FxHashMap<&'a str, u64>,
    waits: FxHashMap<&'a str, u64>,
    waited_ns: u64,
    self_ns: u64,
}

impl Causes {
    fn add(&mut self, new: &NewCauses<'_>, elapsed: Duration) {
        self.preemptions.add(&new.preemptions, elapsed);
        self.waits.add(&new.waits, elapsed);
        self.waited_ns += new.waited_ns;
        self.self_ns += new.self_ns;
        let rest = self.waited_ns.saturating_sub(self.self_ns + self.waits.named_total());
        self.others_ns = self.others_ns.max(rest);
    }
}

impl Neighbours {
    /// `totals` includes the report already.
    pub fn add(&mut self, report: &Report, totals: &Totals) {
        let Some(pairs) = report.contention() else { return };
        let mut new = waits_of(report, totals);
        let mut verdicts = FxHashMap::default();
        let mut exports = |path| *verdicts.entry(path).or_insert_with(|| totals.exports(path));
        for ContentionPair { loser, taker, sums } in pairs {
            let contains = |above: &str, path| ancestors(path).any(|own| own == above);
            let mut apart = ancestors(taker).take_while(|path| !contains(path, loser));
            let name = apart.find(|&path| exports(path)).unwrap_or(taker);
            for path in ancestors(loser).filter(|&path| exports(path)) {
                let causes = new.entry(path).or_default();
                // Seen from an ancestor of both, the CPU has not changed hands.
                if contains(path, taker) {
                    causes.self_ns += sums.waited_ns;
                } else {
                    *causes.preemptions.entry(name).or_default() += sums.times;
                    *causes.waits.entry(name).or_default() += sums.waited_ns;
                }
            }
        }
        for &path in new.keys() {
            if !self.0.contains_key(path) {
                self.0.insert(path.into(), Causes::default());
            }
        }
        self.0.retain(|path, _| totals.exports(path));
        let nothing = NewCauses::default();
        for (path, causes) in &mut self.0 {
            causes.add(new.get(&**path).unwrap_or(&nothing), report.duration());
        }
    }

    pub fn families(&self) -> impl Iterator<Item = Family> {
        let mut times = Family {
            name: "cgroup_preempted_by_total",
            help: "Times that the cgroup was preempted by the cgroup in the label by. Only the three largest recent causes are exported.",
            samples: Vec::new(),
        };
        let mut wait = Family {
            name: "cgroup_waited_behind_seconds_total",
            help: "Seconds that the cgroup's tasks waited for a CPU, by what they waited behind: one of the three largest recent causes, (self) for its own tasks, or (others). Throttled time is not included.",
            samples: Vec::new(),
        };
        for (path, causes) in &self.0 {
            let sample = |by: &str, value| -> Sample {
                (vec![("cgroup", path.to_string()), ("by", by.into())], value)
            };
            for (by, count) in causes.preemptions.named() {
                times.samples.push(sample(by, count as f64));
            }
            let rest = [(SELF, causes.self_ns), (OTHERS, causes.others_ns)];
            for (by, ns) in causes.waits.named().chain(rest) {
                wait.samples.push(sample(by, ns as f64 / 1e9));
            }
        }
        [times, wait].into_iter().filter(|family| !family.samples.is_empty())
    }
}

/// The exported cgroups that have waited in this report, with only `waited_ns` filled in.
fn waits_of<'a>(report: &'a Report, totals: &Totals) -> FxHashMap<&'a str, NewCauses<'a>> {
    let events = report.events().events();
    let [waited, throttled, _] = WAITS.map(|name| events.iter().position(|own| own.name == name));
    let mut all = FxHashMap::<_, NewCauses<'_>>::default();
    for row in report.rows() {
        let value = |event: Option<usize>| event.and_then(|at| row.counts()[at].value).unwrap_or(0);
        let waited_ns = value(waited).saturating_sub(value(throttled));
        if waited_ns > 0 && totals.exports(row.cgroup()) {
            all.entry(row.cgroup()).or_default().waited_ns += waited_ns;
        }
    }
    all
}
