//! Opening an event for sampling, with the program on it.

use std::io;

use perf_event_open_sys::bindings::{
    PERF_COUNT_SW_PAGE_FAULTS, PERF_COUNT_SW_PAGE_FAULTS_MAJ, PERF_COUNT_SW_PAGE_FAULTS_MIN,
    PERF_SAMPLE_ADDR, PERF_SAMPLE_CALLCHAIN, PERF_TYPE_SOFTWARE, PERF_TYPE_TRACEPOINT,
};

use super::records::PerfBuffer;
use crate::{
    error::{During as _, Failure, Result},
    events::{Catalog, Encoding, Event, EventSet},
    host::{
        cpus::{Cpu, CpuSet},
        privilege::explain,
        read_line,
    },
    kernel::{
        bpf::{ProgramKind, object::Linked},
        perf::{
            Attr, Counter,
            unsupported::{is_unsupported, why_unsupported, with_fallbacks},
        },
    },
};

const FAULTS: [u32; 3] =
    [PERF_COUNT_SW_PAGE_FAULTS, PERF_COUNT_SW_PAGE_FAULTS_MIN, PERF_COUNT_SW_PAGE_FAULTS_MAJ];
const MAX_RATE: &str = "/proc/sys/kernel/perf_event_max_sample_rate";
/// Not a round number, so that it does not run in lockstep with a workload's own timers.
const DEFAULT_HZ: u64 = 997;
/// The kernel lengthens a clock's period to this, and does not say so.
const MIN_PERIOD_NS: u64 = 10_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rate {
    Frequency(u64),
    Period(u64),
}

/// An event, and how often it is sampled.
#[derive(Clone, Debug)]
pub struct Sampled {
    pub event: Event,
    pub rate: Rate,
}

impl Sampled {
    /// As in perf, a tracepoint is sampled at every hit unless it is given a period.
    pub fn new(event: Event, wanted: Option<Rate>) -> Result<Self> {
        let name = &event.name;
        let limit = read_line(MAX_RATE).and_then(|limit| limit.parse().ok()).unwrap_or(u64::MAX);
        let max_hz = limit.min(1_000_000_000 / MIN_PERIOD_NS);
        let rate = match wanted {
            _ if event.is_lost_time() => {
                return Err(Failure::event(format!(
                    "{name} is computed by collector itself, and cannot be sampled"
                ))
                .with_hint("use --off-cpu to see where threads wait"));
            }
            Some(Rate::Period(period)) if event.is_time() && period < MIN_PERIOD_NS => {
                return Err(Failure::usage(format!(
                    "the period of {name} is in nanoseconds, and {period} is too short"
                ))
                .with_hint(format!("give -c at least {MIN_PERIOD_NS}")));
            }
            Some(Rate::Period(period)) => Rate::Period(period),
            Some(Rate::Frequency(_)) | None if is_tracepoint(&event) => Rate::Period(1),
            Some(Rate::Frequency(hz)) if hz > max_hz => {
                return Err(Failure::usage(format!(
                    "the kernel takes at most {max_hz} samples a second"
                ))
                .with_hint(format!("lower -F, or see {MAX_RATE}")));
            }
            Some(frequency) => frequency,
            None => Rate::Frequency(DEFAULT_HZ.min(limit)),
        };
        Ok(Self { event, rate })
    }

    pub(super) fn trace_period(&self) -> Option<u64> {
        self.period().filter(|_| is_tracepoint(&self.event))
    }

    /// For other events, some kernels leave whatever was on their stack in the address.
    pub(super) fn has_address(&self) -> bool {
        self.event.encodings.iter().all(|encoding| {
            if encoding.is_software() {
                encoding.kind == PERF_TYPE_SOFTWARE
                    && FAULTS.map(u64::from).contains(&encoding.configs[0])
            } else {
                self.event.modifiers.precise > 0
            }
        })
    }

    pub fn period(&self) -> Option<u64> {
        if let Rate::Period(period) = self.rate { Some(period) } else { None }
    }

    fn open(&self, encoding: &Encoding, cpu: Cpu, with_data: bool) -> io::Result<Counter> {
        let precise = self.event.modifiers.precise;
        let open = |attr: &Attr| {
            let mut raw = attr.raw(true);
            // A count may do without the precision that was asked for. A sample may not.
            raw.set_precise_ip(precise.into());
            match self.rate {
                Rate::Frequency(hz) => {
                    raw.set_freq(1);
                    raw.sample_freq = hz;
                }
                Rate::Period(period) => raw.sample_period = period,
            }
            // The kernel gives a program a precise event's stack only from the sample itself.
            raw.sample_type = u64::from(if precise > 0 { PERF_SAMPLE_CALLCHAIN } else { 0 })
                | u64::from(if with_data { PERF_SAMPLE_ADDR } else { 0 });
            Counter::open(PerfBuffer::with_monotonic_clock(raw), -1, cpu.0 as i32, None)
        };
        with_fallbacks(Attr::of(encoding, self.event.modifiers), Some(cpu), open)
            .map(|(counter, _)| counter)
    }

    fn encoding_on(&self, cpu: Cpu) -> Option<&Encoding> {
        self.event.encodings.iter().find(|encoding| encoding.is_on(cpu))
    }
}

fn is_tracepoint(event: &Event) -> bool {
    event.encodings.iter().any(|encoding| encoding.kind == PERF_TYPE_TRACEPOINT)
}

/// Cycles if they can be sampled, else the clock.
pub fn default_event(catalog: &Catalog, cpus: &CpuSet) -> Result<Event> {
    let named = |name| EventSet::of(catalog, name).map(|set| set.events()[0].clone());
    let cycles = Sampled::new(named("cycles")?, None)?;
    let opens = |cpu| cycles.encoding_on(cpu).is_some_and(|on| cycles.open(on, cpu, false).is_ok());
    if cpus.iter().next().is_some_and(opens) { Ok(cycles.event) } else { named("cpu-clock") }
}

/// How many of one event's samples were lost, over the whole run.
#[derive(Clone, Copy, Debug, Default)]
pub struct Losses {
    /// Samples that were dropped because a table was full.
    pub table_full: u64,
    /// Waits that were not followed because too many threads were waiting.
    pub unfollowed_waits: u64,
    /// Samples for which the kernel did not run the program. Known only at a fixed period.
    pub skipped: u64,
    pub enabled_ns: u64,
    pub running_ns: u64,
}

pub(super) struct Opened {
    counters: Vec<(Cpu, Counter)>,
    /// Set if the event's count determines how many samples there must have been.
    exact_period: Option<u64>,
    /// It only holds the program. Enabled, it would write every hit to the ring buffer as well.
    _traced: Vec<(Cpu, Counter)>,
}

impl Opened {
    pub fn new(
        sampled: &Sampled,
        number: usize,
        object: &Linked,
        buffers: &[PerfBuffer],
        with_data: bool,
    ) -> Result<Self> {
        let event = &sampled.event;
        let is_traced = is_tracepoint(event);
        let program = if is_traced {
            object.load(&format!("hit_{number}"), ProgramKind::TraceEvent)?
        } else {
            object.load(&format!("overflow_{number}"), ProgramKind::Overflow)?
        };
        let mut counters = Vec::new();
        // A trace event's program runs on every CPU, whichever it was attached on.
        for buffer in buffers.iter().take(if is_traced { 1 } else { usize::MAX }) {
            let Some(encoding) = sampled.encoding_on(buffer.cpu) else { continue };
            let action = format_args!("sample {} on CPU {}", event.name, buffer.cpu);
            let counter = sampled.open(encoding, buffer.cpu, with_data).map_err(|cause| {
                if !is_unsupported(&cause) {
                    return explain(action, cause);
                }
                Failure::unsupported(format!("cannot sample {}", event.name))
                    .with_cause(why_unsupported(event, encoding, &cause))
                    .with_hint("-e cpu-clock works on every machine")
            })?;
            // The kernel reports there when it throttles the event.
            counter.set_output(&buffer.event).during(action)?;
            counter.set_program(&program).map_err(|cause| match cause.raw_os_error() {
                Some(libc::EINVAL) if is_traced => Failure::unsupported(format!("cannot {action}"))
                    .with_cause(
                        "the kernel does not accept a tracepoint program on this event, as with a \
                         kprobe or uprobe",
                    )
                    .with_hint("count it instead, or sample a tracepoint"),
                _ => explain(action, cause),
            })?;
            counters.push((buffer.cpu, counter));
        }
        if counters.is_empty() {
            let what = format!("none of the selected CPUs supports {}", event.name);
            return Err(Failure::usage(what).with_hint("change --cpus"));
        }
        if is_traced {
            return Ok(Self { counters: Vec::new(), exact_period: None, _traced: counters });
        }
        let exact_period = sampled.period().filter(|_| !event.is_time());
        Ok(Self { counters, exact_period, _traced: Vec::new() })
    }

    pub fn set_enabled(&self, enabled: bool) -> Result<()> {
        for (_, counter) in &self.counters {
            counter.set_enabled(enabled).during("start or stop sampling")?;
        }
        Ok(())
    }

    /// `seen` is how often the program has run on a CPU.
    pub fn losses(&self, seen: impl Fn(Cpu) -> u64) -> Result<Losses> {
        let mut losses = Losses::default();
        for (cpu, counter) in &self.counters {
            let Some(reading) = counter.read().during("read an event")? else { continue };
            losses.enabled_ns += reading.enabled;
            losses.running_ns += reading.running;
            if let Some((period, count)) = self.exact_period.zip(reading.counts.first()) {
                // The last overflow may have been on its way when the event was disabled.
                losses.skipped += (count / period).saturating_sub(seen(*cpu) + 1);
            }
        }
        Ok(losses)
    }
}
