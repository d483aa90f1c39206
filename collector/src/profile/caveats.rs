//! What the reader of a profile must be told: the samples and names that it lacks, the stacks that
//! are not whole, and what its form hides.

use std::collections::{BTreeMap, HashMap};

use collector_common::profile::FRAMES;

use super::{
    formats::Format,
    model::Profile,
    processes::Troubles,
    tally::{Ending, Key, Total},
};
use crate::{
    host::cpus::CpuSet,
    kernel::sampler::{Losses, Rate},
    output::numbers,
};

/// A process is named for its broken stacks if it has at least this many.
const FEW: u64 = 10;

pub fn of_event(name: &str, losses: Losses) -> impl Iterator<Item = String> {
    let Losses { no_room, skipped, enabled_ns, running_ns } = losses;
    let share = 100.0 * running_ns as f64 / enabled_ns as f64;
    [
        (no_room > 0).then(|| format!(
            "{no_room} samples of {name} found a CPU's table full, and are lost; sample less often, or raise --table-size (up to 2MiB)"
        )),
        (skipped > 0).then(|| format!(
            "the kernel did not hand over {skipped} samples of {name}, of any cgroup: they came too fast, or during another use of BPF; sample less often"
        )),
        (share < 99.0).then(|| format!(
            "{name} had a counter for {share:.0}% of the time, and its weights are not scaled; sample fewer events at once"
        )),
    ]
    .into_iter()
    .flatten()
}

pub fn of_records(troubles: &Troubles) -> impl Iterator<Item = String> {
    let Troubles { lost_records, throttlings, throttled_ns, .. } = *troubles;
    let time = numbers::shown(numbers::time, throttled_ns);
    [
        (throttlings > 0).then(|| format!(
            "the kernel throttled sampling {throttlings} times, and took no samples for {time} over all CPUs; sample less often, or raise kernel.perf_event_max_sample_rate"
        )),
        (lost_records > 0).then(|| format!(
            "{lost_records} records of forks and mappings came faster than they were read, so some frames have no name; profile without --data, or on fewer --cpus"
        )),
    ]
    .into_iter()
    .flatten()
}

pub fn of_files(refused: u64) -> Option<String> {
    (refused > 0).then(|| format!(
        "{refused} times there was no descriptor for a program or a library, so some frames have no name; raise the limit (`ulimit -n`) to over two for each sampled process"
    ))
}

pub fn of_stacks(totals: &HashMap<Key, Total>) -> impl Iterator<Item = String> {
    let ending_so = |ending| -> u64 {
        let such = totals.iter().filter(|(key, _)| key.meaning.ending == ending);
        such.map(|(_, total)| total.samples).sum()
    };
    let mut processes = BTreeMap::<_, [u64; 2]>::new();
    for (key, Total { samples, .. }) in totals {
        let is_broken = key.meaning.ending == Ending::Broken;
        processes.entry(key.process.as_str()).or_default()[usize::from(is_broken)] += samples;
    }
    processes.retain(|_, &mut [whole, broken]| broken >= FEW && broken > whole);
    let mut broken: Vec<_> = processes.into_iter().collect();
    broken.sort_by_key(|&(_, [_, broken])| std::cmp::Reverse(broken));
    let mut names: Vec<_> = broken.iter().take(5).map(|(name, _)| name.to_string()).collect();
    names.extend((broken.len() > 5).then(|| format!("{} more", broken.len() - 5)));

    let (unmapped, too_deep) = (ending_so(Ending::Unmapped), ending_so(Ending::TooDeep));
    let unplaced =
        totals.iter().filter(|(key, _)| key.meaning.data.as_deref() == Some("[unknown]"));
    let unplaced: u64 = unplaced.map(|(_, total)| total.samples).sum();
    [
        (unplaced >= FEW).then(|| format!(
            "{unplaced} samples have [unknown] for their data: the kernel does not report memory that mremap moves or grows, as realloc does with large blocks"
        )),
        (!names.is_empty()).then(|| format!(
            "most stacks of {} look broken; their innermost functions are right, and for the callers build with -fno-omit-frame-pointer or -C force-frame-pointers=yes",
            names.join(", ")
        )),
        (unmapped >= FEW).then(|| format!(
            "{unmapped} samples have [unknown] for their user stack: the process was in an exec or had gone, which cannot be helped; or it may not be looked at, which takes root in the host's PID namespace"
        )),
        (too_deep > 0).then(|| format!(
            "{too_deep} samples have only the innermost {FRAMES} frames of their user stack"
        )),
    ]
    .into_iter()
    .flatten()
}

pub fn of_kernel(is_hidden: bool) -> Option<String> {
    is_hidden.then(|| "the kernel's functions have no names, because /proc/kallsyms hides its addresses; run as root, with kernel.kptr_restrict below 2".into())
}

pub fn of_cpus(online_at_start: &CpuSet) -> Option<String> {
    let late = CpuSet::online().ok()?.without(online_at_start);
    (!late.is_empty()).then(|| format!("CPU {late} came online meanwhile, and was not sampled"))
}

/// For a profile that was asked for data addresses.
pub fn of_data(profile: &Profile) -> Option<String> {
    let has_none =
        !profile.stacks.is_empty() && profile.stacks.iter().all(|one| one.data.is_none());
    has_none.then(|| "no sample has a data address; --data needs an event such as page-faults or cpu/mem-loads/pp".into())
}

/// What a reader of this form would otherwise get wrong.
pub fn of_format(format: Format, profile: &Profile) -> impl Iterator<Item = String> {
    profile.events.iter().enumerate().filter_map(move |(index, event)| {
        let (name, has_samples) = (&event.name, profile.stacks.iter().any(|one| one.event == index));
        let weights_differ = !event.is_time && matches!(event.rate, Rate::Frequency(_));
        match format {
            Format::Table => None,
            _ if !has_samples => Some(format!("there are no samples of {name}")),
            Format::Folded if weights_differ => Some(format!(
                "folded lines count samples, and at a frequency a sample of {name} stands for few events or many; for true shares give -c, or choose another format"
            )),
            _ => None,
        }
    })
}
