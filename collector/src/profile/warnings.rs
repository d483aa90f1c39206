//! What the reader of a profile must know: which samples and names it lacks, which stacks are
//! incomplete, and what its format hides.
//!
//! A warning is a [`Failure`] that is logged instead of returned, so that its hint is a field.

use std::{cmp::Reverse, collections::BTreeMap};

use collector_common::profile::{COPY_BYTES, FRAMES, WAITING_THREADS};

use super::{
    aggregator::Unwind,
    formats::Format,
    model::{MAX_UNWOUND_FRAMES, Profile, Stack, StackEnd},
    processes::RecordLosses,
    runtimes::{self, Lack},
    totals::MAX_ENDED_THREADS,
};
use crate::{
    error::Failure,
    host::cpus::CpuSet,
    kernel::sampler::{Losses, Rate},
    output::numbers,
};

/// Fewer unknown addresses than this are to be expected, and get no warning.
const MIN_SAMPLES: u64 = 10;
/// The most processes that one warning names.
const MAX_NAMES: usize = 5;

pub fn of_event(name: &str, losses: Losses) -> Vec<Failure> {
    let Losses { table_full, unfollowed_waits, skipped, enabled_ns, running_ns } = losses;
    let mut warnings = Vec::new();
    if table_full > 0 {
        let what =
            format!("{table_full} samples of {name} were lost because a CPU's table was full");
        let hint = "sample less often, or raise --table-size (up to 2MiB)";
        warnings.push(Failure::new(what).with_hint(hint));
    }
    if unfollowed_waits > 0 {
        let what = format!(
            "{unfollowed_waits} waits are missing, because more than {WAITING_THREADS} threads were waiting"
        );
        warnings.push(Failure::new(what).with_hint("select fewer cgroups or processes"));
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

/// Samples by the name of their process.
#[derive(Default)]
struct ByProcess<'a>(BTreeMap<&'a str, u64>);

impl<'a> ByProcess<'a> {
    fn of(profile: &'a Profile, is_counted: impl Fn(&Stack) -> bool) -> Self {
        let mut counted = Self::default();
        for stack in profile.stacks.iter().filter(|stack| is_counted(stack)) {
            *counted.0.entry(&stack.process).or_default() += stack.samples;
        }
        counted
    }

    fn samples(&self) -> u64 {
        self.0.values().sum()
    }

    /// Those with the most samples come first.
    fn names(&self) -> String {
        let mut names: Vec<_> = self.0.keys().map(|name| name.to_string()).collect();
        names.sort_by_key(|name| Reverse(self.0[name.as_str()]));
        if names.len() > MAX_NAMES {
            let more = format!("{} more", names.len() - MAX_NAMES);
            names.splice(MAX_NAMES.., [more]);
        }
        names.join(", ")
    }
}

pub fn of_stacks(profile: &Profile, unwind: Unwind) -> Vec<Failure> {
    let mut warnings = Vec::new();
    let unknown_data =
        ByProcess::of(profile, |stack| stack.data.as_deref() == Some("[unknown]")).samples();
    if unknown_data >= MIN_SAMPLES {
        warnings.push(Failure::new(format!(
            "{unknown_data} samples have [unknown] for their data, because the kernel does not \
             report memory that mremap moves or grows, as realloc does with large blocks"
        )));
    }
    let unmapped = ByProcess::of(profile, |stack| stack.end == StackEnd::Unmapped).samples();
    if unmapped >= MIN_SAMPLES {
        let what = format!(
            "{unmapped} samples have [unknown] for their user stack, because the process was in \
             an exec, had exited, or could not be inspected"
        );
        let hint = "only the last can be fixed, by running as root in the host's PID namespace";
        warnings.push(Failure::new(what).with_hint(hint));
    }

    let usages = runtimes::by_process(profile);
    let all = ByProcess::of(profile, |_| true);
    for end in [StackEnd::NoRoom, StackEnd::NoFramePointer, StackEnd::Broken, StackEnd::TooDeep] {
        let cut = ByProcess::of(profile, |stack| stack.end == end);
        let needs_a_new_build = cut.0.iter().any(|(process, &samples)| {
            usages[process].runtime.is_none() && samples >= MIN_SAMPLES.max(all.0[process] / 10)
        });
        if cut.samples() > 0 {
            warnings.push(truncation(profile, &cut, end, unwind, needs_a_new_build));
        }
    }
    for lack in Lack::ALL {
        let lacking = usages.iter().map(|(&process, usage)| (process, usage.lacking(lack)));
        let lacking = ByProcess(lacking.filter(|&(_, samples)| samples >= MIN_SAMPLES).collect());
        if lacking.samples() > 0 {
            let (what, hint) = lack.description();
            warnings.push(
                Failure::new(format!("the stacks of {} lack {what}", lacking.names()))
                    .with_hint(hint),
            );
        }
    }
    warnings
}

fn truncation(
    profile: &Profile,
    cut: &ByProcess<'_>,
    end: StackEnd,
    unwind: Unwind,
    needs_a_new_build: bool,
) -> Failure {
    let (reason, hint) = match end {
        StackEnd::NoRoom => (
            "they came faster than stacks could be unwound. They keep their weight".into(),
            Some(if profile.is_off_cpu {
                "select fewer cgroups or processes, or raise --table-size (up to 2MiB)"
            } else {
                "sample less often, or raise --table-size (up to 2MiB)"
            }),
        ),
        StackEnd::NoFramePointer => (
            "a function has no frame pointer".into(),
            Some(if unwind == Unwind::Fp {
                "leave out --unwind fp"
            } else {
                "--unwind dwarf finds its callers"
            }),
        ),
        StackEnd::TooDeep => (
            format!(
                "it is too deep. The limits are {FRAMES} frames with frame pointers, and otherwise \
                 {MAX_UNWOUND_FRAMES} frames or {} KiB",
                COPY_BYTES >> 10
            ),
            None,
        ),
        _ if needs_a_new_build => (
            "a function has neither unwind information nor a frame pointer".into(),
            Some("build it with -fasynchronous-unwind-tables or -fno-omit-frame-pointer"),
        ),
        _ => (
            "no caller was found, as happens in an exec and in code without unwind information"
                .into(),
            None,
        ),
    };
    let (samples, names) = (cut.samples(), cut.names());
    let count = if samples == 1 { "1 sample".into() } else { format!("{samples} samples") };
    let stacks = profile.stacks.iter().filter(|stack| stack.end == end);
    let waited = numbers::shown(
        numbers::time,
        stacks.map(|stack| stack.weight).fold(0, u64::saturating_add),
    );
    let count = if profile.is_off_cpu { format!("{count} ({waited})") } else { count };
    let warning = Failure::new(format!(
        "the stack is marked [truncated] in {count} of {names}, because {reason}"
    ));
    hint.into_iter().fold(warning, Failure::with_hint)
}

pub fn of_threads(merged: usize) -> Option<Failure> {
    (merged > 0).then(|| {
        Failure::new(format!(
            "the samples of {merged} threads have no pid, tid or ppid label, because more than \
             {MAX_ENDED_THREADS} sampled threads ended during the profile"
        ))
    })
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
    if profile.is_off_cpu && profile.stacks.is_empty() {
        let hint = "a wait that began before the profile is not counted; for a thread that hangs, see /proc/PID/stack";
        return vec![Failure::new("no selected thread left a CPU").with_hint(hint)];
    }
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
