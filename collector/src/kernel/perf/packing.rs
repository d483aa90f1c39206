//! Packing one PMU's events into groups that fit it. A group is read with one pair of times, and
//! its events are on the PMU at the same moments, so their ratios are exact.
//!
//! Events that all fit are one group. Otherwise the groups are as small as they may be. The kernel
//! rotates by one group at each tick, which is also when the scheduler alternates busy tasks: with
//! two full groups and two busy cgroups, each cgroup would always meet the same group. Small groups
//! stay on the PMU for several ticks in a row.

/// Events, by index, that should stay together.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Unit {
    pub events: Vec<usize>,
    /// It is pinned or exclusive, which would also apply to any event that joined its group.
    pub alone: bool,
}

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Packed {
    pub groups: Vec<Vec<usize>>,
    /// The units that did not fit whole.
    pub split: Vec<Vec<usize>>,
}

/// `ratios` are further sets to keep together where they fit, the most important first.
pub fn pack(
    units: Vec<Unit>,
    ratios: &[Vec<usize>],
    mut fits: impl FnMut(&[usize]) -> bool,
) -> Packed {
    let mut packed = Packed::default();
    let everything: Vec<_> = units.iter().flat_map(|unit| unit.events.clone()).collect();
    if everything.len() == 1 || (units.iter().all(|unit| !unit.alone) && fits(&everything)) {
        packed.groups.push(everything);
        return packed;
    }

    let mut whole = Vec::new();
    for unit in units {
        if unit.events.len() == 1 || fits(&unit.events) {
            whole.push(unit);
        } else {
            whole.extend(unit.events.iter().map(|&event| Unit { events: vec![event], ..unit }));
            packed.split.push(unit.events);
        }
    }
    let (alone, mut shared): (Vec<_>, Vec<_>) = whole.into_iter().partition(|unit| unit.alone);

    // If two groups always fit together, each stays on the PMU for at least two ticks.
    let capacity = (1..everything.len()).take_while(|&size| fits(&everything[..size])).count();
    let largest = (capacity / 2).max(2);
    for ratio in ratios {
        let is_side = |unit: &Unit| unit.events.iter().any(|event| ratio.contains(event));
        let sides: Vec<_> = shared.iter().filter(|unit| is_side(unit)).collect();
        let joined: Vec<_> = sides.iter().flat_map(|unit| unit.events.clone()).collect();
        if sides.len() > 1 && joined.len() <= largest && fits(&joined) {
            shared.retain(|unit| !is_side(unit));
            shared.insert(0, Unit { events: joined, alone: false });
        }
    }

    packed.groups.extend(shared.into_iter().chain(alone).map(|unit| unit.events));
    packed
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn singles(count: usize) -> Vec<Unit> {
        (0..count).map(|event| Unit { events: vec![event], alone: false }).collect()
    }

    #[test]
    fn the_sides_of_a_ratio_share_a_group() {
        let packed = pack(singles(6), &[vec![0, 5], vec![1, 4]], |group| group.len() <= 2);
        assert_eq!(packed.groups, [&[1, 4][..], &[0, 5], &[2], &[3]]);
        assert_eq!(pack(singles(3), &[], |_| true).groups, [[0, 1, 2]]);
    }

    #[test]
    fn a_large_formula_does_not_make_groups_that_exclude_each_other() {
        let ratios = [vec![0, 1], vec![0, 1, 2, 3, 4], vec![5, 6]];
        let packed = pack(singles(7), &ratios, |group| group.len() <= 5);
        assert_eq!(packed.groups, [&[5, 6][..], &[0, 1], &[2], &[3], &[4]]);
    }

    #[test]
    fn a_group_that_is_too_large_is_split_and_named() {
        let packed =
            pack(vec![Unit { events: vec![0, 1, 2], alone: false }], &[], |group| group.len() <= 2);
        assert_eq!(
            packed,
            Packed { groups: vec![vec![0], vec![1], vec![2]], split: vec![vec![0, 1, 2]] }
        );
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn every_event_is_in_one_group_that_fits(
            shapes in prop::collection::vec((1..5usize, prop::bool::weighted(0.2)), 1..12),
            ratios in prop::collection::vec(prop::collection::vec(0..20usize, 2), 0..4),
            counters in 1..7usize,
        ) {
            let mut next = 0..;
            let units: Vec<_> = shapes.iter().map(|&(size, alone)| Unit { events: next.by_ref().take(size).collect(), alone }).collect();
            let packed = pack(units.clone(), &ratios, |group| group.len() <= counters);

            let mut all = packed.groups.concat();
            all.sort_unstable();
            prop_assert_eq!(all, (0..next.start).collect::<Vec<_>>());
            prop_assert!(packed.groups.iter().all(|group| group.len() <= counters));
            for unit in units.iter().filter(|unit| unit.events.len() <= counters) {
                let group = packed.groups.iter().find(|group| group.contains(&unit.events[0])).unwrap();
                prop_assert!(unit.events.iter().all(|event| group.contains(event)));
                prop_assert!(!unit.alone || *group == unit.events);
            }
        }
    }
}
