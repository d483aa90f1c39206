//! Finding out what this machine can count, by trying.

use std::{collections::BTreeMap, io};

use perf_event_open_sys::bindings::{
    PERF_COUNT_SW_CPU_CLOCK, PERF_TYPE_HARDWARE, PERF_TYPE_HW_CACHE,
};

use super::{
    packing::{Unit, pack},
    perf::{Attr, Counter, gets_scheduled},
};
use crate::{
    error::Result,
    events::{Catalog, Encoding, Event, EventSet},
    host::{
        cpus::{Cpu, CpuSet},
        privilege::explain,
    },
    warning::Warning,
};

/// One event on one PMU, which has been seen to open.
#[derive(Clone, Debug)]
pub struct Wanted<'a> {
    pub event: usize,
    pub encoding: &'a Encoding,
    pub attr: Attr,
    /// `None` is this thread.
    pub trial_cpu: Option<Cpu>,
}

/// The answers with which a PMU says that it has no such event, or cannot count it so.
pub fn is_unsupported(error: &io::Error) -> bool {
    use libc::{E2BIG, EBUSY, EINVAL, ENODEV, ENOENT, ENXIO, EOPNOTSUPP};
    matches!(
        error.raw_os_error(),
        Some(ENOENT | ENODEV | ENXIO | EOPNOTSUPP | EINVAL | E2BIG | EBUSY)
    )
}

fn try_open(attr: Attr, cpu: Cpu) -> io::Result<(Counter, Attr)> {
    with_fallbacks(attr, |attr| Counter::on_cpu(attr, cpu, None))
}

/// Opens one counter, and returns it with the attribute that worked.
pub fn with_fallbacks(
    mut attr: Attr,
    open: impl Fn(&Attr) -> io::Result<Counter>,
) -> io::Result<(Counter, Attr)> {
    loop {
        match open(&attr) {
            Ok(counter) => return Ok((counter, attr)),
            Err(error) if !is_unsupported(&error) => return Err(error),
            // Precision is about where a sample lands, and x86 refuses it for a plain count.
            Err(_) if attr.modifiers.precise > 0 => attr.modifiers.precise = 0,
            // Before Linux 6.6, arm64 takes the core type from the CPU, not from `config`.
            Err(_)
                if cfg!(target_arch = "aarch64")
                    && matches!(attr.kind, PERF_TYPE_HARDWARE | PERF_TYPE_HW_CACHE)
                    && attr.configs[0] >> 32 != 0 =>
            {
                attr.configs[0] &= u64::from(u32::MAX);
            }
            Err(error) => return Err(error),
        }
    }
}

/// The clock, what fits the PMU without multiplexing, and what costs next to nothing. `cpus` are
/// those to try the PMU on; without them, it is enough that an event opens for this thread.
pub fn default_events(catalog: &Catalog, cpus: Option<&CpuSet>) -> Result<EventSet> {
    let set_of = |names: &[&str]| EventSet::of(catalog, &names.join(","));
    let mut hardware: Vec<&str> = Vec::new();
    for name in ["cycles", "instructions", "cache-misses", "cache-references"] {
        let set = set_of(&[&hardware[..], &[name]].concat())?;
        let fits = |index: usize, cpus: &CpuSet| {
            let Some(cpu) = trial_cpu(&set.events()[0].encodings[index], cpus) else { return true };
            let open = |event: &Event| {
                Some(try_open(Attr::of(&event.encodings[index], event.modifiers), cpu).ok()?.1)
            };
            set.events()
                .iter()
                .map(open)
                .collect::<Option<Vec<_>>>()
                .is_some_and(|group| gets_scheduled(&group, Some(cpu)))
        };
        let is_fit = match cpus {
            Some(cpus) => (0..set.events()[0].encodings.len()).all(|index| fits(index, cpus)),
            None => opens_for_this_thread(&set.events()[hardware.len()]).unwrap_or(false),
        };
        hardware.extend(is_fit.then_some(name));
    }
    set_of(&[&["cpu-clock"], &hardware[..], &["context-switches", "page-faults"]].concat())
}

fn trial_cpu(encoding: &Encoding, cpus: &CpuSet) -> Option<Cpu> {
    cpus.iter().find(|&cpu| encoding.cpus.as_ref().is_none_or(|own| own.contains(cpu)))
}

/// The event on each of its PMUs, or why it cannot be counted. It is all or nothing, since a count
/// from only some core types would be a wrong one.
pub fn try_event<'a>(
    index: usize,
    event: &'a Event,
    cpus: &CpuSet,
    trials: &mut Vec<Counter>,
) -> Result<Result<Vec<Wanted<'a>>, String>> {
    let mut parts = Vec::new();
    for encoding in &event.encodings {
        let Some(trial_cpu) = trial_cpu(encoding, cpus) else { continue };
        match try_open(Attr::of(encoding, event.modifiers), trial_cpu) {
            Ok((counter, attr)) => {
                trials.extend(encoding.is_software().then_some(counter));
                parts.push(Wanted { event: index, encoding, attr, trial_cpu: Some(trial_cpu) });
            }
            Err(error) if is_unsupported(&error) => {
                return Ok(Err(why_unsupported(event, encoding, &error)));
            }
            Err(error) => {
                return Err(explain(
                    format_args!("open a counter for {} on CPU {trial_cpu}", event.name),
                    error,
                ));
            }
        }
    }
    Ok(if parts.is_empty() {
        Err("none of the counted CPUs has its PMU".into())
    } else {
        Ok(parts)
    })
}

pub fn why_unsupported(event: &Event, encoding: &Encoding, error: &io::Error) -> String {
    let pmu = &encoding.pmu;
    match error.raw_os_error() {
        _ if event.is_a_wait() => {
            "only cgroups have it; count those, or for a process use --cgroup-of".into()
        }
        _ if event.encodings.len() > 1 => format!(
            "{pmu} cannot count it; name another core type's PMU to count on those cores alone"
        ),
        _ if !std::path::Path::new(crate::events::pmu::DEVICES).join(pmu).exists() => {
            "this machine has no hardware PMU, as is usual in a virtual machine".into()
        }
        Some(libc::ENOENT) => format!("the PMU ({pmu}) has no such event"),
        Some(libc::EBUSY) => format!("another user has the PMU ({pmu}) to itself"),
        _ => format!("the PMU ({pmu}) refuses it or its modifiers: {error}"),
    }
}

/// Whether an event can be counted. Without the privilege to count a CPU, it is tried on this
/// process in user mode, which gives the same answer for all but a few PMUs.
#[cfg(feature = "cli")]
pub fn opens(event: &Event, cpus: &CpuSet, is_privileged: bool) -> Result<bool> {
    if event.computed().is_some() {
        return Ok(true);
    }
    if is_privileged {
        return Ok(try_event(0, event, cpus, &mut Vec::new())?.is_ok());
    }
    opens_for_this_thread(event)
}

fn opens_for_this_thread(event: &Event) -> Result<bool> {
    for encoding in &event.encodings {
        let mut attr = Attr::of(encoding, event.modifiers);
        (attr.modifiers.exclude_kernel, attr.modifiers.exclude_hv) = (true, true);
        match Counter::on_this_thread(&attr) {
            Ok(_) => {}
            Err(error) if is_unsupported(&error) => return Ok(false),
            Err(error) => return Err(explain(format_args!("try {}", event.name), error)),
        }
    }
    Ok(true)
}

/// Groups for each PMU. `with_clock` leaves room in each for a clock.
pub fn pack_by_pmu<'a>(
    set: &EventSet,
    hardware: Vec<Wanted<'a>>,
    with_clock: bool,
    warnings: &mut Vec<Warning>,
) -> Vec<Vec<Wanted<'a>>> {
    let events = set.events();
    let ratios: Vec<Vec<_>> =
        set.figures().iter().map(|figure| figure.expression.events().collect()).collect();
    let mut by_pmu: BTreeMap<&str, BTreeMap<usize, Wanted<'a>>> = BTreeMap::new();
    for one in hardware {
        by_pmu.entry(&one.encoding.pmu).or_default().insert(one.event, one);
    }
    let mut groups = Vec::new();
    for wanted in by_pmu.values() {
        let mut indices: Vec<_> = wanted.keys().copied().collect();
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
                    group.iter().map(|event| wanted[event].attr).chain(clock).collect();
                match wanted[&group[0]] {
                    // This thread may be on a core of another type, where the group would never run.
                    Wanted { trial_cpu: None, encoding, .. } if is_on_some_cpus_only(encoding) => {
                        Counter::group(attrs, None).is_ok()
                    }
                    Wanted { trial_cpu, .. } => gets_scheduled(&attrs, trial_cpu),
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
                .map(|group| group.iter().map(|event| wanted[event].clone()).collect()),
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
    let mut wanted = Vec::new();
    for (index, event) in set.events().iter().enumerate() {
        for encoding in event.encodings.iter().filter(|encoding| !encoding.is_software()) {
            let opened = with_fallbacks(Attr::of(encoding, event.modifiers), |attr| {
                Counter::on_this_thread(attr)
            });
            wanted.extend(opened.map(|(_, attr)| Wanted {
                event: index,
                encoding,
                attr,
                trial_cpu: None,
            }));
        }
    }
    let names = |group: Vec<Wanted<'_>>| {
        group.iter().map(|one| (one.event, one.encoding.pmu.clone())).collect()
    };
    pack_by_pmu(set, wanted, false, warnings).into_iter().map(names).collect()
}
