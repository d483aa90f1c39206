//! A run's hardware events in groups: `packing` proposes them, and each is tried on its PMU.

use std::collections::{BTreeMap, HashMap};

use perf_event_open_sys::bindings::PERF_COUNT_SW_CPU_CLOCK;

use super::{
    Attr, Counter,
    fit::{Fit, fit, gets_a_turn},
    packing::{Unit, pack},
    trial::Countable,
};
use crate::{
    events::{Encoding, EventSet},
    host::cpus::CpuSet,
    warning::Warning,
};

/// Groups for each PMU. `with_clock` leaves a place in each for a clock.
pub fn pack_by_pmu<'a>(
    set: &EventSet,
    hardware: Vec<Countable<'a>>,
    with_clock: bool,
    warnings: &mut Vec<Warning>,
) -> Vec<Vec<Countable<'a>>> {
    let events = set.events();
    let ratios: Vec<Vec<_>> =
        set.all_metrics().iter().map(|metric| metric.expression.events().collect()).collect();
    let mut by_pmu: BTreeMap<&str, BTreeMap<usize, Countable<'a>>> = BTreeMap::new();
    for one in hardware {
        by_pmu.entry(&one.encoding.pmu).or_default().insert(one.event, one);
    }
    let mut groups = Vec::new();
    for countable in by_pmu.values() {
        let mut indices: Vec<_> = countable.keys().copied().collect();
        indices.sort_by_key(|&index| events[index].group);
        let written_together = |&a: &usize, &b: &usize| {
            events[a].group.is_some() && events[a].group == events[b].group
        };
        let unit = |members: &[usize]| {
            let leader = events[members[0]].modifiers;
            // `slots` must lead the events that follow it, so no other may come before it.
            let alone = leader.pinned
                || leader.exclusive
                || members.iter().any(|&member| events[member].follows_slots);
            Unit { events: members.to_vec(), alone }
        };
        let units: Vec<_> = indices.chunk_by(written_together).map(unit).collect();
        let mut trials = Trials { countable, with_clock, verdicts: HashMap::new() };
        let is_busy = trials.is_pmu_busy(&indices);
        if is_busy {
            let names = indices.iter().map(|&event| events[event].name.clone());
            warnings.push(Warning::PmuBusy { events: names.collect() });
        }
        let written: Vec<_> = units.iter().map(|unit| unit.events.clone()).collect();
        let packed = pack(units, &ratios, |group| match trials.fit(group) {
            Fit::Whole => true,
            // Nothing fits a busy PMU. Groups in braces and pairs are then worth a turn together.
            _ if is_busy && (written.iter().any(|own| own == group) || group.len() == 2) => {
                trials.gets_a_turn(group)
            }
            _ => false,
        });
        for split in packed.split.iter().filter(|split| !events[split[0]].modifiers.weak) {
            warnings.push(Warning::GroupSplit {
                events: split.iter().map(|&event| events[event].name.clone()).collect(),
            });
        }
        groups.extend(
            packed
                .groups
                .iter()
                .map(|group| group.iter().map(|event| countable[event].clone()).collect()),
        );
    }
    groups
}

/// Tries groups of one PMU's events, each once.
struct Trials<'a, 'b> {
    countable: &'b BTreeMap<usize, Countable<'a>>,
    with_clock: bool,
    verdicts: HashMap<Vec<usize>, Fit>,
}

impl Trials<'_, '_> {
    fn attrs(&self, group: &[usize]) -> Vec<Attr> {
        let clock = self.with_clock.then(|| Attr::software(PERF_COUNT_SW_CPU_CLOCK));
        group.iter().map(|event| self.countable[event].attr).chain(clock).collect()
    }

    fn fit(&mut self, group: &[usize]) -> Fit {
        if let Some(&verdict) = self.verdicts.get(group) {
            return verdict;
        }
        let attrs = self.attrs(group);
        let verdict = match self.countable[&group[0]] {
            // This thread may be on a core of another type, where the group would never run.
            Countable { trial_cpu: None, encoding, .. } if is_on_some_cpus_only(encoding) => {
                Counter::group(attrs, None).map_or(Fit::Absent, |_| Fit::Whole)
            }
            Countable { trial_cpu, .. } => fit(&attrs, trial_cpu),
        };
        self.verdicts.insert(group.into(), verdict);
        verdict
    }

    fn gets_a_turn(&self, group: &[usize]) -> bool {
        gets_a_turn(&self.attrs(group), self.countable[&group[0]].trial_cpu)
    }

    /// Whether others' groups are being rotated with ours. A pinned user, such as the NMI
    /// watchdog, only makes the PMU smaller: a group that is too large for the rest never runs.
    fn is_pmu_busy(&mut self, all: &[usize]) -> bool {
        match self.fit(all) {
            Fit::Whole => false,
            Fit::Shared => true,
            Fit::Absent => self.fit(&all[..1]) != Fit::Whole,
        }
    }
}

fn is_on_some_cpus_only(encoding: &Encoding) -> bool {
    encoding
        .cpus
        .as_ref()
        .zip(CpuSet::online().ok())
        .is_some_and(|(own, online)| !online.without(own).is_empty())
}

/// The hardware groups for counters without the hook, as pairs of an event and its PMU. They are
/// tried on this thread, which needs no privilege.
#[cfg(feature = "cli")]
pub fn groups_for_direct_counters(
    set: &EventSet,
    warnings: &mut Vec<Warning>,
) -> Vec<Vec<(usize, String)>> {
    let mut countable = Vec::new();
    for (index, event) in set.events().iter().enumerate() {
        if event.is_package_wide() || event.limitation.is_some() {
            continue;
        }
        for encoding in event.encodings.iter().filter(|encoding| !encoding.is_software()) {
            let opened = super::trial::try_alone(event, Attr::of(encoding, event.modifiers), None);
            countable.extend(opened.map(|(_, attr)| Countable {
                event: index,
                encoding,
                attr,
                trial_cpu: None,
            }));
        }
    }
    let names = |group: Vec<Countable<'_>>| {
        group.iter().map(|one| (one.event, one.encoding.pmu.clone())).collect()
    };
    pack_by_pmu(set, countable, false, warnings).into_iter().map(names).collect()
}
