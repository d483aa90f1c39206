//! What each cgroup's tasks waited behind on the run queues.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
};

use collector_common::Contention;
use rustc_hash::{FxHashMap, FxHashSet};
use serde::{Deserialize, Serialize};

use super::Histogram;
use crate::{
    cgroups::{IDLE, ancestors},
    labels::Labels,
};

/// What stands for a cgroup's own tasks, where its blockers are listed.
pub const SELF: &str = "(self)";
/// The same, for the cgroups that are not named.
pub const OTHERS: &str = "(others)";

/// How one cgroup's tasks were kept off a CPU by another's. Descendants are not included.
#[derive(Clone, Debug)]
pub struct ContentionPair {
    pub waiter: Arc<str>,
    pub blocker: Arc<str>,
    pub sums: Contention,
}

/// What the kernel has recorded of waits in one interval, before anything is summed up the tree.
#[derive(Clone, Debug, Default)]
pub struct RawWaits {
    pub pairs: Vec<ContentionPair>,
    pub histograms: Vec<(Arc<str>, Histogram)>,
}

/// Another cgroup that had the CPU.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Blocker {
    pub waited_ns: u64,
    /// These two are not in the daemon's state.
    #[serde(skip)]
    pub preemptions: u64,
    #[serde(skip)]
    pub labels: Arc<Labels>,
}

/// The waits of a cgroup and its descendants. Throttled time is only in the histogram.
///
/// The times can add up to a little less than the whole wait: the kernel's table keeps only the
/// largest pairs, and a task that has moved twice while it waited is not followed.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Waits {
    pub self_ns: u64,
    /// For an idle CPU to wake.
    pub idle_ns: u64,
    /// Behind blockers that have been left out.
    pub others_ns: u64,
    pub blockers: BTreeMap<Arc<str>, Blocker>,
    pub histogram: Histogram,
}

pub type WaitsByCgroup = HashMap<Arc<str>, Waits>;

impl Waits {
    /// A sum over a long time keeps this many blockers, since cgroups come and go.
    const MAX_BLOCKERS: usize = 64;

    pub fn add(&mut self, other: &Self) {
        self.self_ns = self.self_ns.saturating_add(other.self_ns);
        self.idle_ns = self.idle_ns.saturating_add(other.idle_ns);
        self.others_ns = self.others_ns.saturating_add(other.others_ns);
        self.histogram.add(&other.histogram);
        for (path, blocker) in &other.blockers {
            let own = self.blockers.entry(path.clone()).or_default();
            own.waited_ns = own.waited_ns.saturating_add(blocker.waited_ns);
            own.labels.clone_from(&blocker.labels);
        }
        if self.blockers.len() > 2 * Self::MAX_BLOCKERS {
            self.keep_largest(Self::MAX_BLOCKERS, 0);
        }
    }

    /// The time behind all other cgroups, named or not.
    pub fn neighbours_ns(&self) -> u64 {
        self.blockers.values().map(|own| own.waited_ns).fold(self.others_ns, u64::saturating_add)
    }

    /// The largest first.
    pub fn ranked(&self) -> Vec<(&Arc<str>, &Blocker)> {
        let mut all = Vec::from_iter(&self.blockers);
        all.sort_by_key(|(_, blocker)| Reverse(blocker.waited_ns));
        all
    }

    /// Moves the time of all but the `count` largest blockers, and of those with `least_ns` or less,
    /// to the others.
    pub fn keep_largest(&mut self, count: usize, least_ns: u64) {
        let mut all = Vec::from_iter(std::mem::take(&mut self.blockers));
        all.sort_by_key(|(_, blocker)| Reverse(blocker.waited_ns));
        for (path, blocker) in all {
            if self.blockers.len() < count && blocker.waited_ns > least_ns {
                self.blockers.insert(path, blocker);
            } else {
                self.others_ns = self.others_ns.saturating_add(blocker.waited_ns);
            }
        }
    }
}

/// A path and its ancestors, the nearest first, each as its place among the sorted paths. There can
/// be tens of thousands of pairs, and comparing their paths as text would take most of a drain.
type Lineage = Vec<usize>;

impl RawWaits {
    /// Sums up the tree, for the cgroups that are `wanted`. A blocker goes by its nearest ancestor
    /// that `can_be_named` and does not contain the waiter, or else by its own path.
    pub fn by_cgroup(
        &self,
        wanted: impl FnMut(&str) -> bool,
        can_be_named: impl FnMut(&str) -> bool,
    ) -> WaitsByCgroup {
        let in_pairs = self.pairs.iter().flat_map(|pair| [&*pair.waiter, &*pair.blocker]);
        let own_paths = in_pairs.chain(self.histograms.iter().map(|(path, _)| &**path));
        let own_paths = FxHashSet::from_iter(own_paths);
        let paths = BTreeSet::from_iter(own_paths.iter().flat_map(|path| ancestors(path)));
        let paths = Vec::from_iter(paths);
        let lineage = |path| ancestors(path).flat_map(|own| paths.binary_search(&own)).collect();
        let lineages: FxHashMap<&str, Lineage> =
            own_paths.iter().map(|&path| (path, lineage(path))).collect();
        let is_wanted = Vec::from_iter(paths.iter().map(|path| &**path).map(wanted));
        let is_name = Vec::from_iter(paths.iter().map(|path| &**path).map(can_be_named));

        let mut all = FxHashMap::<usize, (Waits, FxHashMap<usize, Contention>)>::default();
        for (path, histogram) in &self.histograms {
            for &waiter in lineages[&**path].iter().filter(|&&own| is_wanted[own]) {
                all.entry(waiter).or_default().0.histogram.add(histogram);
            }
        }
        for ContentionPair { waiter, blocker, sums } in &self.pairs {
            let is_idle = **blocker == *IDLE;
            let [waiter, blocker] = [waiter, blocker].map(|path| &lineages[&**path]);
            let name = blocker.iter().find(|&&own| is_name[own]);
            let name = *name.filter(|name| !waiter.contains(name)).unwrap_or(&blocker[0]);
            for waiter in waiter.iter().filter(|&&own| is_wanted[own]) {
                let (waits, blockers) = all.entry(*waiter).or_default();
                if is_idle {
                    waits.idle_ns += sums.waited_ns;
                } else if blocker.contains(waiter) {
                    waits.self_ns += sums.waited_ns;
                } else {
                    let own = blockers.entry(name).or_insert(Contention { times: 0, waited_ns: 0 });
                    own.waited_ns += sums.waited_ns;
                    own.times += sums.times;
                }
            }
        }

        let paths = Vec::from_iter(paths.into_iter().map(Arc::<str>::from));
        let nothing = Arc::<Labels>::default();
        let with_paths = |(waiter, (waits, blockers)): (usize, (Waits, FxHashMap<_, _>))| {
            let mut blockers: Vec<(usize, Contention)> = Vec::from_iter(blockers);
            blockers.sort_unstable_by_key(|&(name, _)| name);
            let blockers = blockers.into_iter().map(|(name, Contention { times, waited_ns })| {
                (
                    paths[name].clone(),
                    Blocker { waited_ns, preemptions: times, labels: nothing.clone() },
                )
            });
            (paths[waiter].clone(), Waits { blockers: blockers.collect(), ..waits })
        };
        all.into_iter().map(with_paths).collect()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn raw(pairs: &[(&str, &str, u64)]) -> RawWaits {
        let pair = |&(waiter, blocker, waited_ns): &(&str, &str, u64)| ContentionPair {
            waiter: waiter.into(),
            blocker: blocker.into(),
            sums: Contention { times: 0, waited_ns },
        };
        RawWaits { pairs: pairs.iter().map(pair).collect(), histograms: Vec::new() }
    }

    #[test]
    fn a_blocker_goes_by_its_workload_unless_the_waiter_is_in_that_too() {
        let all = raw(&[
            ("/pod/a", "/pod/b", 1),
            ("/pod/a", "/pod2/c/inner", 10),
            ("/pod/a", "/pod/a", 100),
            ("/pod/a", IDLE, 1000),
        ])
        .by_cgroup(|_| true, |path| ["/pod", "/pod2/c"].contains(&path));
        let summary = |path: &str| {
            let waits = &all[path];
            let named = waits.ranked().into_iter().map(|(by, own)| (&**by, own.waited_ns));
            (waits.self_ns, waits.idle_ns, Vec::from_iter(named))
        };
        assert_eq!(summary("/pod/a"), (100, 1000, vec![("/pod2/c", 10), ("/pod/b", 1)]));
        assert_eq!(summary("/pod"), (101, 1000, vec![("/pod2/c", 10)]));
        assert_eq!(summary("/"), (111, 1000, vec![]));
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_long_sum_is_bounded_and_loses_no_time(times in prop::collection::vec(0..1000u64, 0..400)) {
            let mut sum = Waits::default();
            for (number, &time) in times.iter().enumerate() {
                sum.add(&raw(&[("/a", &format!("/{number}"), time)]).by_cgroup(|_| true, |_| false)["/a"]);
            }
            prop_assert!(sum.blockers.len() <= 2 * Waits::MAX_BLOCKERS);
            prop_assert_eq!(sum.neighbours_ns(), times.iter().sum::<u64>());
            prop_assert_eq!(sum.ranked().first().map(|(_, own)| own.waited_ns), times.into_iter().max());
        }
    }
}
