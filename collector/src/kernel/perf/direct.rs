//! Counters that are read directly, without BPF, on threads or on whole CPUs. The kernel passes a
//! thread's counters on to its new threads and children, and keeps their counts when they exit.

use std::io;

use perf_event_open_sys::bindings::PERF_COUNT_SW_DUMMY;

use super::{
    Attr, Counter, Delta, Inheritance, Place,
    unsupported::{is_unsupported, why_unsupported, with_fallbacks},
};
use crate::{
    error::{Failure, Result},
    events::{Encoding, Event},
    host::privilege::{Privilege, explain, is_refusal},
    warning::Warning,
};

#[derive(Debug)]
struct Tracked {
    counter: Counter,
    /// It is a software counter, which nothing can take away.
    always_runs: bool,
    last: Delta,
}

impl Tracked {
    fn advance(&mut self) -> io::Result<Option<Delta>> {
        self.counter.read_since(&mut self.last)
    }
}

/// The counters of one thread, of one CPU, or of one thread on one CPU. They start disabled.
#[derive(Debug)]
pub struct Direct {
    /// By event, then PMU.
    counters: Vec<Vec<Tracked>>,
    /// Runs whenever the others could. A thread's counter is "enabled" on all CPUs, even if it is
    /// for one, and a pinned one that has lost the PMU gives no times at all.
    clock: Option<Tracked>,
}

impl Direct {
    /// `None` if the thread has ended or the CPU is offline. An event that cannot be counted gets a
    /// warning, and is marked in `unsupported`. Events that are marked already are not tried.
    pub fn open(
        events: &[Event],
        groups: &[Vec<(usize, String)>],
        place: Place,
        inheritance: Inheritance,
        unsupported: &mut [bool],
        warnings: &mut Vec<Warning>,
    ) -> Result<Option<Self>> {
        let is_gone = |error: &io::Error| {
            error.raw_os_error()
                == Some(if place.thread.is_some() { libc::ESRCH } else { libc::ENODEV })
        };
        let track = |counter, always_runs| Tracked { counter, always_runs, last: Delta::default() };
        let needs_clock = (place.thread.is_some() && place.cpu.is_some())
            || events.iter().any(|event| event.modifiers.pinned);
        let mut dummy = Attr::software(PERF_COUNT_SW_DUMMY);
        dummy.modifiers.exclude_kernel = true;
        dummy.modifiers.exclude_hv = true;
        let mut clock = None;
        if needs_clock {
            match Counter::alone(&dummy, place, inheritance, None) {
                Ok(counter) => clock = Some(track(counter, true)),
                Err(error) if is_gone(&error) => return Ok(None),
                Err(error) => return Err(open_failure("a clock", place, error)),
            }
        }

        let mut counters: Vec<Vec<Tracked>> = Vec::new();
        // For each group, the event and the part that lead it here.
        let mut leaders: Vec<Option<(usize, usize)>> = vec![None; groups.len()];
        for (index, event) in events.iter().enumerate() {
            counters.push(Vec::new());
            if event.is_package_wide() {
                unsupported[index] = true;
            } else if let Some(limitation) =
                event.limitation.as_ref().filter(|_| !unsupported[index])
            {
                unsupported[index] = true;
                let reason = limitation.reason().into();
                warnings.push(Warning::NotSupported { event: event.name.clone(), reason });
            }
            let is_here = |encoding: &&Encoding| place.cpu.is_none_or(|cpu| encoding.is_on(cpu));
            for encoding in event.encodings.iter().filter(is_here) {
                if unsupported[index] {
                    break;
                }
                let group = groups.iter().position(|group| {
                    group.iter().any(|(member, pmu)| *member == index && *pmu == encoding.pmu)
                });
                let leader = group
                    .and_then(|group| leaders[group])
                    .map(|(event, part)| &counters[event][part].counter);
                let opened =
                    with_fallbacks(Attr::of(encoding, event.modifiers), place.cpu, |attr| {
                        Counter::alone(attr, place, inheritance, leader)
                    });
                match opened {
                    Ok((counter, _)) => {
                        counter.apply_filter_of(event)?;
                        if let Some(group) = group {
                            leaders[group].get_or_insert((index, counters[index].len()));
                        }
                        counters[index].push(track(counter, encoding.is_software()));
                    }
                    Err(error)
                        if is_gone(&error)
                            && (place.thread.is_some() || encoding.is_software()) =>
                    {
                        return Ok(None);
                    }
                    Err(error) if is_unsupported(&error) => {
                        unsupported[index] = true;
                        warnings.push(Warning::NotSupported {
                            event: event.name.clone(),
                            reason: why_unsupported(event, encoding, &error).to_string(),
                        });
                    }
                    Err(error) => return Err(open_failure(&event.name, place, error)),
                }
            }
        }
        Ok(Some(Self { counters, clock }))
    }

    /// Whether this process may count what its own threads do in the kernel.
    pub fn may_count_the_kernel() -> bool {
        !Counter::on_this_thread(&Attr::software(PERF_COUNT_SW_DUMMY))
            .is_err_and(|error| is_refusal(&error))
    }

    pub fn set_enabled(&self, enabled: bool) -> io::Result<()> {
        // The clock goes on last and off first, so that nothing seems to have missed any of its
        // time.
        let mut all: Vec<_> = self.counters.iter().flatten().chain(&self.clock).collect();
        if !enabled {
            all.reverse();
        }
        all.into_iter().try_for_each(|tracked| tracked.counter.set_enabled(enabled))
    }

    /// Gives each event's index and delta.
    pub fn advance(&mut self, mut visit: impl FnMut(usize, Delta)) -> io::Result<()> {
        let clock = self.clock.as_mut().map(Tracked::advance).transpose()?.flatten();
        for (event, parts) in self.counters.iter_mut().enumerate() {
            // On a hybrid CPU a thread's counters run in turn, as it moves between the core types.
            let mut sum = Delta::default();
            for part in &mut *parts {
                let delta = part.advance()?.unwrap_or_default();
                sum = Delta {
                    count: sum.count + delta.count,
                    enabled: sum.enabled.max(delta.enabled),
                    running: sum.running + delta.running,
                };
            }
            if let Some(clock) = clock.filter(|_| !parts.is_empty()) {
                // The two were read at different moments, which must not look like multiplexing.
                let is_whole = parts[0].always_runs
                    || (sum.running > 0 && sum.running + clock.running / 1000 >= clock.running);
                sum.enabled = if is_whole { sum.running } else { clock.running };
            }
            visit(event, sum);
        }
        Ok(())
    }
}

fn open_failure(what: &str, place: Place, cause: io::Error) -> Failure {
    let privilege = Privilege::of_this_process();
    if !is_refusal(&cause) || !privilege.missing().contains(&"CAP_PERFMON") {
        return explain(format_args!("open a counter for {what}"), cause);
    }
    let level = privilege.paranoid.unwrap_or(2);
    let rule = match place.thread {
        None => "counting a whole CPU needs a level of 0".to_owned(),
        Some(thread) => format!(
            "thread {thread} must be this user's own, with a level of at most 2 to count user \
             mode, or 1 to count kernel mode"
        ),
    };
    Failure::permission(format!("no permission to count {what}"))
        .with_cause(format!("kernel.perf_event_paranoid is {level}, and {rule}"))
        .with_hint("run it with sudo, grant CAP_PERFMON, or lower that sysctl")
}
