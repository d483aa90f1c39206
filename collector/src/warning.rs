//! What a user should know about a run that goes on all the same.

use std::fmt;

use crate::host::cpus::{Cpu, CpuSet};

/// A reason to read the numbers with care, or a thing to change. `Display` says which.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages below say what each field is")]
pub enum Warning {
    /// This machine cannot count an event.
    NotSupported { event: String, reason: String },
    /// An event was never on the PMU during a report's interval.
    NotCounted { event: String, watchdog: bool },
    /// Events in braces do not fit the PMU together.
    GroupSplit { events: Vec<String> },
    /// A pinned counter has been put off the PMU for good.
    ReadsFailed,
    /// A glob matches no cgroup yet. After ten of these, one stands for all the others.
    NoMatch { glob: String },
    /// The kubelet's directories or a runtime could not be asked.
    NoNames { reason: String },
    /// A part of cAdvisor's file has no meaning for a cgroup.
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
    /// The kernel's map of waiting tasks, or of the cgroups that took CPUs, overflowed.
    WaitsMissed { max_cgroups: u32 },
    /// A cgroup ran and was gone before its name was known.
    Nameless,
    /// Cgroups that this mount or namespace does not show have run.
    OutsideView,
    /// Following the cgroups failed, and is tried again.
    Setback { reason: String },
    /// Chosen CPUs are offline.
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
    pub(crate) fn nothing_to_count(warnings: &[Self]) -> crate::error::Failure {
        let reasons: Vec<_> = warnings.iter().map(ToString::to_string).collect();
        crate::error::Failure::unsupported("no event can be counted")
            .with_hint("`collector list` shows those that can")
            .with_detail(reasons.iter().map(String::as_str))
    }

    pub(crate) fn no_matches<'a>(
        mut globs: impl Iterator<Item = &'a String>,
    ) -> impl Iterator<Item = Self> {
        let mut said: Vec<_> = globs.by_ref().take(10).cloned().collect();
        said.extend(globs.next().map(|next| match globs.count() {
            0 => next.clone(),
            others => format!("{next}, like {others} more,"),
        }));
        said.into_iter().map(|glob| Self::NoMatch { glob })
    }

    pub(crate) fn not_counted(event: &str) -> Self {
        Self::NotCounted { event: event.into(), watchdog: crate::host::has_nmi_watchdog() }
    }
}

/// Those that have not been passed on yet, each once.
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
        warnings.into_iter().for_each(|warning| self.push(warning));
    }
}

impl fmt::Display for Warning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NotSupported { event, reason } => write!(f, "{event} is not supported: {reason}"),
            Self::NotCounted { event, watchdog } => {
                write!(f, "{event} was not counted: it got no counter, or next to none, while the tasks ran; ")?;
                if *watchdog {
                    f.write_str("the NMI watchdog holds one (sysctl kernel.nmi_watchdog=0), and ")?;
                }
                f.write_str("another user may hold the PMU (perf, an agent, a guest), or too many events are taking turns")
            }
            Self::GroupSplit { events } => write!(f, "the group {{{}}} does not fit the PMU's free counters, so it is split and its values are scaled", events.join(",")),
            Self::ReadsFailed => f.write_str("a pinned counter has lost the PMU and counts no more; drop its :D so that it takes turns"),
            Self::NoMatch { glob } => write!(f, "{glob} matches no cgroup yet; those made later will be counted"),
            Self::NoNames { reason } => write!(f, "{reason}; counting goes on, and some names may be missing"),
            Self::UncoreSkipped => f.write_str("the uncore events are left out, since they count for a whole package and cannot be given to a cgroup"),
            Self::NoBtf { reason, announces } => {
                write!(f, "{reason}; without BTF every switch reads the counters, and a task that changes cgroup takes its current time slice along")?;
                if !announces {
                    f.write_str("; without tracefs too, a cgroup that comes and goes between two reports is (unattributed)")?;
                }
                f.write_str("; a kernel with CONFIG_DEBUG_INFO_BTF mends this")
            }
            Self::ClosedCgroups => f.write_str("this user may not list some cgroups, so their children are (unattributed); grant CAP_DAC_READ_SEARCH"),
            Self::TableFull { max_cgroups } => write!(f, "more cgroups ran than the kernel's table holds, so some counts are (unattributed); raise --max-cgroups, now {max_cgroups}"),
            Self::QueueFull { max_cgroups } => write!(f, "cgroups changed faster than the changes were read, so some counts are in an ancestor's row or in (unattributed), which may then hold cgroups that were not chosen; raise --max-cgroups, now {max_cgroups}"),
            Self::RowsMerged { max_cgroups } => write!(f, "too many removed cgroups were waiting for a report, so some have no row, and their counts are in an ancestor's or (unattributed); report more often with -I, or raise --max-cgroups, now {max_cgroups}"),
            Self::WaitsMissed { max_cgroups } => write!(f, "too many tasks waited for a CPU at once, or too many cgroups took each other's, so some waits or neighbours are missing; raise --max-cgroups, now {max_cgroups}"),
            Self::Nameless => f.write_str("a cgroup was gone before its name was known, so its counts are (unattributed)"),
            Self::OutsideView => f.write_str("the cgroups outside this container's view are (unattributed), which is part of /; to name them, use the host's cgroup namespace (--cgroupns=host)"),
            Self::UserModeOnly => f.write_str("only user mode is counted, as :u says; for the kernel too, run with sudo or lower kernel.perf_event_paranoid to 1"),
            Self::ThreadsMissed => f.write_str("threads kept starting while the counters were being attached, and a few of those may be missed; counting the process's cgroup misses none"),
            Self::Setback { reason } => write!(f, "{reason}; counting goes on, but some counts may be (unattributed)"),
            Self::CpusOffline(cpus) => write!(f, "CPU {cpus} is offline, and will be counted when it comes online"),
            Self::CpuCameOnline(cpu) => write!(f, "CPU {cpu} came online, and is counted from the moment that this was noticed"),
            Self::CpuNotCounted { cpu, reason } => write!(f, "CPU {cpu} came online and is not being counted: {reason}"),
            Self::CpusIsolated { isolated, others } => write!(f, "each report interrupts the isolated (nohz_full) CPU {isolated}; -C {others} keeps it undisturbed, and uncounted"),
        }
    }
}
