//! Which exported cgroups are the workloads that alerts and dashboards are about.
//!
//! Workloads nest: a pod has containers, a service may start one, and a container may run a whole
//! system. The distinct ones never overlap, so their counts can be added.

use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::{cgroups::ancestors, labels::Kind};

pub fn distinct_workloads<'a>(
    cgroups: impl Iterator<Item = (&'a Arc<str>, Kind)>,
) -> FxHashSet<Arc<str>> {
    let workloads: FxHashMap<&str, (&Arc<str>, Kind)> = cgroups
        .filter(|&(_, kind)| kind != Kind::Other)
        .map(|(path, kind)| (&**path, (path, kind)))
        .collect();
    let around = |path| ancestors(path).skip(1).filter_map(|above| workloads.get(&*above));
    // A pod stands for all that is in it. So does a container, job or VM, except for pods.
    let stands_for = |outer, inner| match outer {
        Kind::Pod => true,
        Kind::Service => false,
        _ => inner != Kind::Pod,
    };
    let mut distinct = FxHashSet::default();
    let mut holders = FxHashSet::default();
    for &(path, kind) in workloads.values() {
        if !around(path).any(|&(_, outer)| stands_for(outer, kind)) {
            distinct.insert(path.clone());
            holders.extend(around(path).map(|&(holder, _)| holder));
        }
    }
    distinct.retain(|path| !holders.contains(path));
    distinct
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use proptest::prelude::*;

    use super::*;
    use crate::cgroups::is_within;

    fn distinct(cgroups: &BTreeMap<Arc<str>, Kind>) -> Vec<String> {
        let found = distinct_workloads(cgroups.iter().map(|(path, &kind)| (path, kind)));
        Vec::from_iter(cgroups.keys().filter(|&path| found.contains(path)).map(ToString::to_string))
    }

    #[test]
    fn of_nested_workloads_the_one_that_people_deploy_is_chosen() {
        let cgroups = [
            ("/", Kind::Other),
            ("/db", Kind::Service),
            ("/node", Kind::Container),
            ("/node/kubelet", Kind::Service),
            ("/node/slice/pod", Kind::Pod),
            ("/node/slice/pod/app", Kind::Container),
            ("/quadlet", Kind::Service),
            ("/quadlet/payload", Kind::Container),
            ("/system", Kind::Container),
            ("/system/cron", Kind::Service),
            ("/user", Kind::Service),
            ("/user/editor", Kind::Service),
        ];
        assert_eq!(
            distinct(&cgroups.map(|(path, kind)| (path.into(), kind)).into()),
            ["/db", "/node/slice/pod", "/quadlet/payload", "/system", "/user/editor"]
        );
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn none_overlap_and_one_is_always_left(
            cgroups in prop::collection::btree_map(
                "(/[ab]){1,4}".prop_map(Arc::<str>::from),
                prop::sample::select(&Kind::ALL[1..]),
                1..12,
            )
        ) {
            let found = distinct(&cgroups);
            prop_assert!(!found.is_empty());
            for path in &found {
                prop_assert_eq!(found.iter().filter(|other| is_within(path, other)).count(), 1);
            }
        }
    }
}
