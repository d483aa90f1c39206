//! What the reader of a profile must know: which samples and names it lacks, which stacks are
//! incomplete, and what its format hides.
//!
//! A warning is a [`Failure`] that is logged instead of returned, so that its hint is a field.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, HashMap},
};

use collector_common::profile::FRAMES;

use super::{
    aggregator::{Key, ResolvedStack, StackEnd, Total},
    formats::Format,
    model::Profile,
    processes::RecordLosses,
};
use crate::{
    error::Failure,
    host::cpus::CpuSet,
    kernel::sampler::{Losses, Rate},
    output::numbers,
};

/// Fewer bad stacks than this are to be expected, and get no warning.
const MIN_SAMPLES: u64 = 10;
/// The most processes that one warning names.
const MAX_NAMES: usize = 5;

pub fn of_event(name: &str, losses: Losses) -> Vec<Failure> {
    let Losses { table_full, skipped, enabled_ns, running_ns } = losses;
    let mut warnings = Vec::new();
    if table_full > 0 {
        let what =
            format!("{table_full} samples of {name} were lost because a CPU's table was full");
        let hint = "sample less often, or raise --table-size (up to 2MiB)";
        warnings.push(Failure::new(what).with_hint(hint));
    }
    if skipped > 0 {
        let what = format!(
            "the kernel dropped {skipped} samples of {name}, across all cgroups, because they came \
             too fast or while BPF was in use on that CPU"
        );
        warnings.push(Failure::new(what).with_hint("sample less often"));
    }
    let percent = 100.0 * running_ns as f64 / enabled_ns as f64;
    if percent < 99.0 {
        let what = format!(
            "{name} had a counter for only {percent:.0}% of the time, and its totals are not \
             scaled up to compensate"
        );
        warnings.push(Failure::new(what).with_hint("sample fewer events at once"));
    }
    warnings
}

pub fn of_records(losses: &RecordLosses) -> Vec<Failure> {
    let RecordLosses { lost_records, throttlings, throttled_ns, .. } = *losses;
    let mut warnings = Vec::new();
    if throttlings > 0 {
        let time = numbers::shown(numbers::time, throttled_ns);
        let what = format!(
            "the kernel throttled sampling {throttlings} times, and took no samples for {time}, \
             summed over all CPUs"
        );
        let hint = "sample less often, or raise kernel.perf_event_max_sample_rate";
        warnings.push(Failure::new(what).with_hint(hint));
    }
    if lost_records > 0 {
        let what = format!(
            "{lost_records} records of forks and memory mappings were lost because they came \
             faster than they could be read, so some frames have no name"
        );
        warnings.push(Failure::new(what).with_hint("profile without --data, or on fewer --cpus"));
    }
    warnings
}

pub fn of_files(failed_opens: u64) -> Option<Failure> {
    if failed_opens == 0 {
        return None;
    }
    let what = format!(
        "{failed_opens} attempts to open a program or a library failed because no file descriptor \
         was free, so some frames have no name"
    );
    let hint = "raise the limit (`ulimit -n`) to more than two for each sampled process";
    Some(Failure::new(what).with_hint(hint))
}

pub fn of_stacks(totals: &HashMap<Key, Total>) -> Vec<Failure> {
    let samples_where = |is_counted: fn(&ResolvedStack) -> bool| -> u64 {
        let matching = totals.iter().filter(|(key, _)| is_counted(&key.stack));
        matching.map(|(_, total)| total.samples).sum()
    };
    let mut warnings = Vec::new();
    let unknown_data = samples_where(|stack| stack.data.as_deref() == Some("[unknown]"));
    if unknown_data >= MIN_SAMPLES {
        warnings.push(Failure::new(format!(
            "{unknown_data} samples have [unknown] for their data, because the kernel does not \
             report memory that mremap moves or grows, as realloc does with large blocks"
        )));
    }
    let names = processes_with_broken_stacks(totals);
    if !names.is_empty() {
        let what = format!(
            "most stacks of {} look broken, so only their innermost functions can be trusted",
            names.join(", ")
        );
        let hint = "to see the callers, build with -fno-omit-frame-pointer or \
                    -C force-frame-pointers=yes";
        warnings.push(Failure::new(what).with_hint(hint));
    }
    let unmapped = samples_where(|stack| stack.end == StackEnd::Unmapped);
    if unmapped >= MIN_SAMPLES {
        let what = format!(
            "{unmapped} samples have [unknown] for their user stack, because the process was in \
             an exec, had exited, or could not be inspected"
        );
        let hint = "only the last can be fixed, by running as root in the host's PID namespace";
        warnings.push(Failure::new(what).with_hint(hint));
    }
    let too_deep = samples_where(|stack| stack.end == StackEnd::TooDeep);
    if too_deep > 0 {
        warnings.push(Failure::new(format!(
            "{too_deep} samples have only the innermost {FRAMES} frames of their user stack"
        )));
    }
    warnings
}

/// Those with the most broken stacks come first.
fn processes_with_broken_stacks(totals: &HashMap<Key, Total>) -> Vec<String> {
    #[derive(Default)]
    struct Samples {
        broken: u64,
        others: u64,
    }

    let mut by_process = BTreeMap::<&str, Samples>::new();
    for (key, total) in totals {
        let samples = by_process.entry(&key.process).or_default();
        if key.stack.end == StackEnd::Broken {
            samples.broken += total.samples;
        } else {
            samples.others += total.samples;
        }
    }
    let mut processes: Vec<_> = by_process.into_iter().collect();
    processes
        .retain(|(_, samples)| samples.broken >= MIN_SAMPLES && samples.broken > samples.others);
    processes.sort_by_key(|(_, samples)| Reverse(samples.broken));
    let mut names: Vec<_> =
        processes.iter().take(MAX_NAMES).map(|(name, _)| name.to_string()).collect();
    if processes.len() > MAX_NAMES {
        names.push(format!("{} more", processes.len() - MAX_NAMES));
    }
    names
}

pub fn of_kernel(is_hidden: bool) -> Option<Failure> {
    is_hidden.then(|| {
        Failure::new("kernel functions have no names, because /proc/kallsyms hides their addresses")
            .with_hint("run as root, with kernel.kptr_restrict below 2")
    })
}

pub fn of_cpus(online_at_start: &CpuSet) -> Option<Failure> {
    let late = CpuSet::online().ok()?.without(online_at_start);
    (!late.is_empty()).then(|| {
        Failure::new(format!("CPU {late} came online after the start, and was not sampled"))
    })
}

/// For a profile with `--data`.
pub fn of_data(profile: &Profile) -> Option<Failure> {
    let has_none =
        !profile.stacks.is_empty() && profile.stacks.iter().all(|stack| stack.data.is_none());
    has_none.then(|| {
        Failure::new("no sample has a data address")
            .with_hint("--data needs an event such as page-faults or cpu/mem-loads/pp")
    })
}

/// What a reader of this format would otherwise get wrong.
pub fn of_format(format: Format, profile: &Profile) -> Vec<Failure> {
    let mut warnings = Vec::new();
    if format == Format::Table {
        return warnings;
    }
    for (index, event) in profile.events.iter().enumerate() {
        let name = &event.name;
        let weights_differ = !event.is_time && matches!(event.rate, Rate::Frequency(_));
        if !profile.stacks.iter().any(|stack| stack.event == index) {
            warnings.push(Failure::new(format!("there are no samples of {name}")));
        } else if format == Format::Folded && weights_differ {
            let what = format!(
                "the folded format counts samples, but when {name} is sampled at a frequency, one \
                 sample can stand for few events or for many"
            );
            let hint = "for accurate proportions give -c, or choose another format";
            warnings.push(Failure::new(what).with_hint(hint));
        }
    }
    warnings
}
