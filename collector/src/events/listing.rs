//! The names that a machine offers, and what they mean on its CPU.

use std::path::Path;

use globset::Glob;
use perf_event_open_sys::bindings::{PERF_TYPE_HARDWARE, PERF_TYPE_SOFTWARE};

use super::{
    Catalog, Encoding,
    definition::Definition,
    family::Family,
    generic::{self, Generic},
    pfm,
    portable::Portable,
};
use crate::{
    error::{Failure, Result},
    host::read_field,
    text::escape_os,
};

const PACKAGE_WIDE: &str = "; package-wide, for the row (host)";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    Hardware,
    Software,
    Cache,
    Pmu,
    Tracepoint,
    Vendor,
    /// A vendor's event, as libpfm4 spells it.
    Libpfm,
    /// One of the times that only `stat` measures.
    Tool,
    /// Written out by the user.
    Written,
    /// A built-in or a portable one.
    Metric,
    MetricGroup,
    TableMetric,
    TableMetricGroup,
}

impl Origin {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Hardware => "hardware",
            Self::Software => "software",
            Self::Cache => "cache",
            Self::Pmu => "pmu",
            Self::Tracepoint => "tracepoint",
            Self::Vendor | Self::Libpfm => "vendor",
            Self::Tool => "tool",
            Self::Written => "event",
            Self::Metric | Self::TableMetric => "metric",
            Self::MetricGroup | Self::TableMetricGroup => "group",
        }
    }

    pub fn is_event(self) -> bool {
        !matches!(
            self,
            Self::Metric | Self::MetricGroup | Self::TableMetric | Self::TableMetricGroup
        )
    }
}

#[derive(Clone, Debug)]
pub struct Listed {
    pub name: String,
    pub origin: Origin,
    pub meaning: String,
    /// Set for a tracepoint. The kernel lists only those that exist, so it need not be tried.
    pub encoding: Option<Encoding>,
    /// The groups that a metric is in.
    pub groups: Vec<String>,
}

impl Listed {
    pub fn new(name: impl Into<String>, origin: Origin, meaning: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            origin,
            meaning: meaning.into(),
            encoding: None,
            groups: Vec::new(),
        }
    }

    /// Whether it is a portable metric of that group.
    pub fn is_in_group(&self, group: &str) -> bool {
        self.origin == Origin::Metric && Portable::named(group).any(|own| own.name == self.name)
    }
}

impl Catalog {
    /// The catalog of a CPU that is given by its id, or by the name of one of our tables.
    pub(crate) fn of_model(model: &str) -> Result<Self> {
        let wanted = model.trim().to_lowercase().replace([' ', '_', '-'], "");
        let is_wanted =
            |family: &Family| family.names().any(|name| name.replace('-', "") == wanted);
        let named = Family::all().find(is_wanted).and_then(|family| family.example());
        let cpu = named.or_else(|| model.parse().ok()).ok_or_else(|| {
            let names = Vec::from_iter(Family::all().map(|family| family.name));
            let otherwise = format!(
                "give an id, such as GenuineIntel-6-8F-8, AuthenticAMD-25-11-1 or an arm64 MIDR, \
                 or one of {}",
                names.join(", ")
            );
            Failure::usage(format!("unknown CPU model {}", escape_os(model))).with_hint(otherwise)
        })?;
        let blank = Self::from_directories(Path::new(""), Path::new(""));
        Ok(Self { vendor: blank.vendor.with_cpu(cpu), ..blank })
    }

    /// Whether any table has events for its CPU.
    pub(crate) fn knows_its_cpu(&self) -> bool {
        self.vendor.event_names().next().is_some()
    }

    /// The events of our own table and of the kernel's.
    pub(crate) fn vendor_listing(&self) -> Result<Vec<Listed>> {
        let reported = |failure: &Failure| {
            Failure::event(failure.summary()).with_hint(failure.hint().unwrap_or_default())
        };
        let family = self.vendor.family().map_err(reported)?;
        let own =
            Vec::from_iter(family.event_names().into_iter().filter_map(|name| family.event(name)));
        let tables = self.vendor.tables().map_err(reported)?;
        let listed = |event: &Definition| {
            let name = match &event.pmu {
                Some(pmu) if pmu.starts_with("cpu_") && self.is_hybrid() => {
                    format!("{pmu}/{}/", event.name)
                }
                _ => event.name.clone(),
            };
            let is_package_wide = event.pmu.as_ref().is_some_and(|pmu| !pmu.starts_with("cpu_"));
            let scope = if is_package_wide { PACKAGE_WIDE } else { "" };
            Listed::new(name, Origin::Vendor, format!("{}{scope}", event.description))
        };
        Ok(own
            .iter()
            .chain(tables.into_iter().flat_map(|tables| tables.events()))
            .map(listed)
            .collect())
    }

    /// Whether libpfm4 is installed.
    pub(crate) fn has_libpfm() -> bool {
        !matches!(pfm::encode(""), Err(pfm::EncodeError::NotInstalled))
    }

    /// Lists names without checking that they can be opened. `all` adds the tracepoints and
    /// libpfm4's events.
    pub(crate) fn listing(&self, all: bool) -> Vec<Listed> {
        let listed = |name: String, origin, meaning: String| Listed::new(name, origin, meaning);
        let vendor = read_field("/proc/cpuinfo", "vendor_id").unwrap_or_default();
        let mut listing = Vec::new();
        for (name, generic) in generic::all_names()
            .into_iter()
            .filter_map(|name| Generic::named(&name).map(|generic| (name, generic)))
        {
            let origin = match generic.kind {
                PERF_TYPE_HARDWARE => Origin::Hardware,
                PERF_TYPE_SOFTWARE | generic::TYPE_LOST_TIME => Origin::Software,
                _ => Origin::Cache,
            };
            let mut parts = vec![meaning(&name, &vendor).to_owned()];
            parts.extend(self.cores().filter_map(|pmu| {
                let definition = generic.names().iter().find_map(|name| pmu.definition(name))?;
                Some(format!("{}/{definition}/", pmu.name))
            }));
            parts.extend(generic.names().iter().skip(1).map(|other| format!("also {other}")));
            parts.retain(|part| !part.is_empty());
            listing.push(listed(name, origin, parts.join("; ")));
        }
        for pmu in &self.pmus {
            let scope = if pmu.is_package_wide { PACKAGE_WIDE } else { "" };
            for alias in pmu.aliases() {
                let meaning = pmu.definition(alias).unwrap_or_default() + scope;
                listing.push(listed(format!("{}/{alias}/", pmu.family()), Origin::Pmu, meaning));
            }
        }
        if !all {
            return listing;
        }
        listing.extend(
            pfm::events().into_iter().map(|(name, meaning)| listed(name, Origin::Libpfm, meaning)),
        );
        if let (Ok(tracefs), Ok(any)) =
            (self.tracefs(), Glob::new("*").map(|any| any.compile_matcher()))
        {
            // The events under `ftrace` are the tracer's own records.
            let found = tracefs
                .matching(&any, &any)
                .into_iter()
                .filter(|(name, _)| !name.starts_with("ftrace:"));
            listing.extend(found.map(|(name, id)| Listed {
                encoding: Some(Encoding::tracepoint(id)),
                ..listed(name, Origin::Tracepoint, String::new())
            }));
        }
        listing
    }
}

/// The cache events are what the kernel's drivers map them to, in `arch/x86/events` and
/// `drivers/perf/arm_pmuv3.c`.
fn meaning(name: &str, vendor: &str) -> &'static str {
    let is_arm = cfg!(target_arch = "aarch64");
    match (name, vendor) {
        ("cache-references", _) if is_arm => "accesses to the level 1 data cache",
        ("cache-misses", _) if is_arm => "refills of the level 1 data cache",
        ("cache-references", "GenuineIntel") => "requests to the last-level cache",
        ("cache-misses", "GenuineIntel") => "misses of the last-level cache",
        ("cache-references", "AuthenticAMD" | "HygonGenuine") => "requests to the level 2 cache",
        ("cache-misses", "AuthenticAMD" | "HygonGenuine") => "misses of the level 2 cache",
        ("cache-references" | "cache-misses", _) => "the cache level depends on this CPU's driver",
        ("cycles", _) => "core clock cycles while not halted, at the current frequency",
        ("ref-cycles", _) => "cycles while not halted, at a fixed frequency",
        ("bus-cycles", _) => "cycles of the bus clock",
        ("instructions", _) => "instructions retired",
        ("branches", _) => "branch instructions retired",
        ("branch-misses", _) => "branches that were mispredicted",
        ("stalled-cycles-frontend", _) => "cycles with no instruction to issue",
        ("stalled-cycles-backend", _) => "cycles spent waiting for data or an execution unit",
        ("cpu-clock" | "task-clock", _) => {
            "time on a CPU, including interrupts and steal time; needs no counter"
        }
        ("context-switches", _) => "times that a task left its CPU; needs no counter",
        ("cgroup-switches", _) => "switches to a task of another cgroup; needs no counter",
        ("runqueue-wait", _) => "time that runnable tasks waited for a CPU; for cgroups only",
        ("throttled-time", _) => "the part of runqueue-wait that is due to a CPU quota",
        ("io-wait", _) => "time that tasks were blocked on block I/O; for cgroups only",
        ("memory-stall", _) => "time that tasks reclaimed memory, or waited for swap or a refault",
        ("io-bytes", _) => "bytes that tasks read from block devices, or caused to be written",
        ("paging-wait", _) => "the part of io-wait that is also memory-stall",
        ("memory-limit-hits", _) => "times that a task had to reclaim at its cgroup's own limit",
        ("steal-time", _) => "the part of cpu-clock that the hypervisor took",
        ("preempted-by-others", _) => "times that a task lost its CPU to another cgroup",
        ("cpu-migrations", _) => "times that a task moved to another CPU",
        ("page-faults", _) => "all page faults",
        ("minor-faults", _) => "page faults that needed no I/O",
        ("major-faults", _) => "page faults that needed I/O",
        ("alignment-faults", _) => "unaligned accesses that the kernel fixed up",
        ("emulation-faults", _) => "instructions that the kernel emulated",
        _ => "",
    }
}
