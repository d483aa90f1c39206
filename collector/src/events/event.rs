//! One event, and how it is encoded for each PMU that counts it.

use perf_event_open_sys::bindings::{PERF_TYPE_SOFTWARE, PERF_TYPE_TRACEPOINT};

use super::{Modifiers, generic::LOST_TIME};
use crate::host::cpus::{Cpu, CpuSet};

/// One event, as a report names it.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Event {
    /// As the user wrote it, or its `name=`, made safe to print.
    pub name: String,
    /// `ns` for times, the unit that sysfs gives, or empty.
    pub unit: String,
    /// What sysfs says that a count must be multiplied by to be in `unit`.
    pub scale: Option<f64>,
    /// One for each PMU that counts it: several on a hybrid CPU, or for memory controllers.
    pub encodings: Vec<Encoding>,
    /// The privilege levels, precision and pinning.
    pub modifiers: Modifiers,
    /// perf's generic name for it, if it has one.
    pub(crate) generic: Option<&'static str>,
    /// Events with the same number were written in one pair of braces.
    pub(crate) group: Option<usize>,
    pub(crate) scope: Scope,
    /// Why it must not be opened. The kernel would accept it, and count something else or nothing.
    pub(crate) limitation: Option<Limitation>,
    /// Nobody named it. It is counted because a portable metric, or one of the tables, needs it.
    pub(crate) is_operand: bool,
    /// It is one of Intel's `topdown-*` events, which open only in a group that `slots` leads.
    pub(crate) follows_slots: bool,
    pub(crate) frequency: Frequency,
    /// For `stat`: it stands for one of the times that perf measures without a counter.
    pub(crate) tool_time: Option<ToolTime>,
    /// For `stat -A`: it has the term `percore`, so the threads of a core are added up.
    pub(crate) is_per_core: bool,
    /// For `stat --filter`: the condition under which a tracepoint counts, in ftrace's syntax.
    pub(crate) filter: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ToolTime {
    Duration,
    User,
    System,
}

impl ToolTime {
    pub const ALL: [(&str, Self); 3] = [
        ("duration_time", Self::Duration),
        ("user_time", Self::User),
        ("system_time", Self::System),
    ];

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|&(own, _)| own == name).map(|(_, time)| time)
    }
}

/// How often a busy CPU can be expected to cause an event.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Frequency {
    /// Cycles, instructions and their like.
    Constant,
    Usual,
    /// It may well stay at 0, or no hardware counts it.
    Any,
}

/// Whose work an event counts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Scope {
    #[default]
    Thread,
    /// Both threads of a core.
    Core,
    /// A whole package, die or device.
    Package,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Limitation {
    Unsupported(String),
    /// Intel's load latency events.
    SamplingOnly,
}

impl Limitation {
    pub fn reason(&self) -> &str {
        match self {
            Self::Unsupported(reason) => reason,
            Self::SamplingOnly => {
                "an event with ldlat works only when it is sampled precisely, and would count 0"
            }
        }
    }
}

/// The arguments of `perf_event_open` that select an event on one PMU.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Encoding {
    /// `perf_event_attr.type`
    pub kind: u32,
    /// `config`, `config1`, `config2` and `config3`.
    pub configs: [u64; 4],
    /// The PMU's name in sysfs.
    pub pmu: String,
    /// The CPUs that have that PMU, if not all do. A package-wide PMU is read through these.
    pub cpus: Option<CpuSet>,
}

impl Encoding {
    pub(crate) fn tracepoint(id: u64) -> Self {
        Self {
            kind: PERF_TYPE_TRACEPOINT,
            configs: [id, 0, 0, 0],
            pmu: "tracepoint".into(),
            cpus: None,
        }
    }

    /// Whether `cpu` has its PMU.
    pub(crate) fn is_on(&self, cpu: Cpu) -> bool {
        self.cpus.as_ref().is_none_or(|cpus| cpus.contains(cpu))
    }

    /// Whether the kernel counts it by itself, with no hardware counter to compete for.
    pub(crate) fn is_software(&self) -> bool {
        matches!(self.kind, PERF_TYPE_SOFTWARE | PERF_TYPE_TRACEPOINT)
    }
}

/// An event that the switch hook computes without reading a counter.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Computed {
    Time,
    Switches,
    CgroupSwitches,
    /// A lost time event, by its index in [`LOST_TIME`].
    Wait(u64),
}

impl Event {
    /// Whether it counts for a whole package or device, and so only in the row `(host)`.
    pub fn is_package_wide(&self) -> bool {
        self.scope == Scope::Package
    }

    /// Whether its counts are nanoseconds.
    pub(crate) fn is_time(&self) -> bool {
        self.unit == "ns" && self.scale.is_none()
    }

    pub(crate) fn computed(&self) -> Option<Computed> {
        // Its count is never used, and this one costs nothing.
        if self.tool_time.is_some() {
            return Some(Computed::Time);
        }
        // A switch happens in the kernel, so with `:u` it is an ordinary counter that stays at 0.
        let in_kernel = !self.modifiers.exclude_kernel;
        match self.generic? {
            "cpu-clock" | "task-clock" => Some(Computed::Time),
            "context-switches" if in_kernel => Some(Computed::Switches),
            "cgroup-switches" if in_kernel => Some(Computed::CgroupSwitches),
            name => LOST_TIME
                .iter()
                .position(|&own| own == name)
                .map(|which| Computed::Wait(which as u64)),
        }
    }

    /// Whether it is one of the events about lost time, which only cgroups have.
    pub(crate) fn is_lost_time(&self) -> bool {
        self.lost_time_index().is_some()
    }

    /// Its index in [`LOST_TIME`].
    pub(crate) fn lost_time_index(&self) -> Option<u64> {
        match self.computed()? {
            Computed::Wait(which) => Some(which),
            _ => None,
        }
    }
}
