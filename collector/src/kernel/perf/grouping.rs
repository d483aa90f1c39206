//! A run's hardware events in groups: `packing` proposes them, and each is tried on its PMU.

use std::collections::BTreeMap;

use perf_event_open_sys::bindings::PERF_COUNT_SW_CPU_CLOCK;

use super::{
    Attr, Counter, gets_scheduled,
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
            Unit { events: members.to_vec(), alone: leader.pinned || leader.exclusive }
        };
        let packed =
            pack(indices.chunk_by(written_together).map(unit).collect(), &ratios, |group| {
                let clock = with_clock.then(|| Attr::software(PERF_COUNT_SW_CPU_CLOCK));
                let attrs: Vec<_> =
                    group.iter().map(|event| countable[event].attr).chain(clock).collect();
                match countable[&group[0]] {
                    // This thread may be on a core of another type, where the group would never
                    // run.
                    Countable { trial_cpu: None, encoding, .. }
                        if is_on_some_cpus_only(encoding) =>
                    {
                        Counter::group(attrs, None).is_ok()
                    }
                    Countable { trial_cpu, .. } => gets_scheduled(&attrs, trial_cpu),
                }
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
        for encoding in event.encodings.iter().filter(|encoding| !encoding.is_software()) {
            let opened = super::unsupported::with_fallbacks(
                Attr::of(encoding, event.modifiers),
                None,
                Counter::on_this_thread,
            );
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
