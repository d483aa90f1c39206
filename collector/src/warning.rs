//! Problems that the user should know about, but that do not stop a run.

use std::fmt;

use crate::{
    error::Failure,
    host::cpus::{Cpu, CpuSet},
};

/// How many globs without a match get a warning each.
const MAX_NO_MATCH_WARNINGS: usize = 10;

/// A problem that may affect the counts. `Display` explains it, and gives the fix if there is one.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages below say what each field is")]
pub enum Warning {
    /// This machine cannot count an event.
    NotSupported { event: String, reason: String },
    /// An event was never on the PMU during a report's interval.
    NotCounted { event: String, watchdog: bool },
    /// A metric is right only under a condition that cannot be checked.
    MetricCaveat { metric: String, caveat: String },
    /// Another program uses the PMU, so these events take turns with its events.
    PmuBusy { events: Vec<String> },
    /// A hardware event stays at or near 0 while the CPUs are busy.
    Implausible { event: String, count: u64, busy_ms: u64 },
    /// Events in braces do not fit the PMU together.
    GroupSplit { events: Vec<String> },
    /// A pinned counter was taken off the PMU, and will not return.
    ReadsFailed,
    /// A glob matches no cgroup yet. After ten of these, one stands for all the others.
    NoMatch { glob: String },
    /// The kubelet's directories or a runtime could not be read.
    NoNames { reason: String },
    /// The uncore events in cAdvisor's file were skipped.
    UncoreSkipped,
    /// The kernel has no BTF.
    NoBtf { reason: String, announces: bool },
    /// Some cgroups may not be listed by this user.
    ClosedCgroups,
    /// The kernel's table of cgroups overflowed.
    TableFull { max_cgroups: u32 },
    /// The queue of changes to the hierarchy overflowed.
    QueueFull { max_cgroups: u32 },
    /// More removed cgroups were waiting for a report than can be kept.
    RowsMerged { max_cgroups: u32 },
    /// The kernel had no memory to follow a waiting task.
    WaitsMissed { max_cgroups: u32 },
    /// Even without reading a counter, the context switch hook has cost more than the overhead cap.
    OverheadExceeded { limit: String },
    /// A cgroup ran and was gone before its name was known.
    Nameless,
    /// Cgroups that this mount or namespace does not show have run.
    OutsideView,
    /// An operation failed with a transient error, and will be retried.
    Setback { reason: String },
    /// Selected CPUs are offline.
    CpusOffline(CpuSet),
    /// A CPU's counters were opened during the run.
    CpuCameOnline(Cpu),
    /// A CPU came online, and its counters could not be opened.
    CpuNotCounted { cpu: Cpu, reason: String },
    /// This user may not count what a process does in the kernel.
    UserModeOnly,
    /// A process kept starting threads while its counters were being attached.
    ThreadsMissed,
    /// Isolated CPUs are being counted.
    CpusIsolated { isolated: CpuSet, others: CpuSet },
}

impl Warning {
    /// The error for a run all of whose events have these warnings.
    pub(crate) fn nothing_to_count(warnings: &[Self]) -> Failure {
        let reasons: Vec<_> = warnings.iter().map(ToString::to_string).collect();
        Failure::unsupported("no event can be counted")
            .with_hint("`collector list` shows the events that this machine can count")
            .with_detail(reasons.iter().map(String::as_str))
    }

    pub(crate) fn no_matches<'a>(
        mut globs: impl Iterator<Item = &'a String>,
    ) -> impl Iterator<Item = Self> {
        let mut named: Vec<_> = globs.by_ref().take(MAX_NO_MATCH_WARNINGS).cloned().collect();
        if let Some(next) = globs.next() {
            named.push(match globs.count() {
                0 => next.clone(),
                others => format!("{next}, like {others} more,"),
            });
        }
        named.into_iter().map(|glob| Self::NoMatch { glob })
    }

    pub(crate) fn not_counted(event: &str) -> Self {
        Self::NotCounted { event: event.into(), watchdog: crate::host::has_nmi_watchdog() }
    }
}

/// Warnings that have not been passed on yet, without duplicates.
#[derive(Clone, Debug, Default)]
pub(crate) struct Warnings(Vec<Warning>);

impl Warnings {
    pub fn push(&mut self, warning: Warning) {
        if !self.0.contains(&warning) {
            self.0.push(warning);
        }
    }

    pub fn take(&mut self) -> Vec<Warning> {
        std::mem::take(&mut self.0)
    }
}

impl Extend<Warning> for Warnings {
    fn extend<T: IntoIterator<Item = Warning>>(&mut self, warnings: T) {
        for warning in warnings {
            self.push(warning);
        }
    }
}

impl fmt::Display for Warning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NotSupported { event, reason } => write!(f, "{event} is not supported: {reason}"),
            Self::NotCounted { event, watchdog } => {
                write!(
                    f,
                    "{event} was not counted: it had a hardware counter for little or none of \
                     the time that the tasks ran; "
                )?;
                if *watchdog {
                    f.write_str(
                        "the NMI watchdog uses one counter (free it with sysctl \
                         kernel.nmi_watchdog=0), and ",
                    )?;
                }
                f.write_str(
                    "another user of the PMU (perf, a monitoring agent or a virtual machine) may \
                     hold the counters, or too many events are being multiplexed",
                )
            }
            Self::MetricCaveat { metric, caveat } => {
                write!(f, "{metric} may be too high: {caveat}")
            }
            Self::PmuBusy { events } => write!(
                f,
                "the PMU is busy: another program (perf, a monitoring agent or a second \
                 collector) uses its counters, so {} are multiplexed in small groups, and \
                 their values are scaled estimates",
                events.join(", ")
            ),
            Self::Implausible { event, count, busy_ms } => write!(
                f,
                "{event} counted only {count} in {busy_ms} ms of CPU time, so do not trust it or \
                 the metrics that use it; a hypervisor may filter this event, which `collector \
                 doctor` can check"
            ),
            Self::GroupSplit { events } => write!(
                f,
                "the group {{{}}} does not fit the PMU's free counters, so it was split and \
                 its values are scaled estimates",
                events.join(",")
            ),
            Self::ReadsFailed => f.write_str(
                "a pinned event lost its hardware counter and has stopped counting; remove \
                 its :D modifier, so that it can be multiplexed",
            ),
            Self::NoMatch { glob } => write!(
                f,
                "{glob} matches no cgroup yet; matching cgroups will be counted when they are \
                 created"
            ),
            Self::NoNames { reason } => {
                write!(f, "counting continues, but some names may be missing: {reason}")
            }
            Self::UncoreSkipped => f.write_str(
                "the uncore events are left out, because they count for a whole CPU package \
                 and cannot be attributed to a cgroup",
            ),
            Self::NoBtf { reason, announces } => {
                write!(
                    f,
                    "{reason}; without BTF, the counters are read at every context switch, \
                     and when a task moves to another cgroup, its whole current time slice is \
                     counted there"
                )?;
                if !announces {
                    f.write_str(
                        "; tracefs is unavailable too, so a cgroup that is created and removed \
                         between two reports is counted as (unattributed)",
                    )?;
                }
                f.write_str("; to fix this, use a kernel built with CONFIG_DEBUG_INFO_BTF")
            }
            Self::ClosedCgroups => f.write_str(
                "this user has no permission to list some cgroups, so their children are \
                 counted as (unattributed); grant CAP_DAC_READ_SEARCH",
            ),
            Self::TableFull { max_cgroups } => write!(
                f,
                "more cgroups ran than the kernel's table can hold, so some counts went to \
                 (unattributed); raise --max-cgroups, now {max_cgroups}"
            ),
            Self::QueueFull { max_cgroups } => write!(
                f,
                "cgroups changed faster than collector could follow, so some counts went to \
                 an ancestor's row or to (unattributed), and those rows may include cgroups \
                 that you did not select; raise --max-cgroups, now {max_cgroups}"
            ),
            Self::RowsMerged { max_cgroups } => write!(
                f,
                "too many cgroups were removed between two reports, so some have no row of \
                 their own, and their counts went to an ancestor's row or to (unattributed); \
                 report more often with -I, or raise --max-cgroups, now {max_cgroups}"
            ),
            Self::WaitsMissed { max_cgroups } => write!(
                f,
                "some waits for a CPU, I/O or memory were not recorded, because the kernel had no \
                 memory to follow their tasks; raise --max-cgroups, now {max_cgroups}"
            ),
            Self::OverheadExceeded { limit } => write!(
                f,
                "the switch hook's fixed cost alone exceeded --max-overhead {limit}; raise the \
                 limit, or accept that cost, plus half the limit for reading counters, on a CPU \
                 that switches tasks this often"
            ),
            Self::Nameless => f.write_str(
                "a cgroup was removed before its name could be read, so its counts went to \
                 (unattributed)",
            ),
            Self::OutsideView => f.write_str(
                "cgroups outside this container's view are counted as (unattributed), which \
                 is included in /; to see them by name, use the host's cgroup namespace \
                 (--cgroupns=host)",
            ),
            Self::UserModeOnly => f.write_str(
                "only user mode is counted, so the events are marked :u; to count kernel mode \
                 too, run with sudo or lower kernel.perf_event_paranoid to 1",
            ),
            Self::ThreadsMissed => f.write_str(
                "new threads kept starting while the counters were being attached, so a few \
                 of them may be missed; to miss none, count the process's cgroup",
            ),
            Self::Setback { reason } => write!(
                f,
                "counting continues, but some counts may be missing or go to (unattributed) until a \
                 retry succeeds: {reason}"
            ),
            Self::CpusOffline(cpus) => {
                write!(f, "CPU {cpus} is offline, and will be counted when it comes online")
            }
            Self::CpuCameOnline(cpu) => write!(
                f,
                "CPU {cpu} came online, and is counted from the moment that collector noticed \
                 it"
            ),
            Self::CpuNotCounted { cpu, reason } => {
                write!(f, "CPU {cpu} came online and is not being counted: {reason}")
            }
            Self::CpusIsolated { isolated, others } => write!(
                f,
                "each report interrupts the isolated (nohz_full) CPU {isolated}; -C {others} \
                 avoids that, but leaves it uncounted"
            ),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_watchdog_is_mentioned_only_if_it_is_on() {
        let text = |watchdog| Warning::NotCounted { event: "cycles".into(), watchdog }.to_string();
        assert!(text(false).contains("the tasks ran; another user of the PMU"), "{}", text(false));
        assert!(text(true).contains("kernel.nmi_watchdog=0), and another user"), "{}", text(true));
    }
}
