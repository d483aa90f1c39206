//! The names that a machine offers, and what they mean on its CPU.

use globset::Glob;
use perf_event_open_sys::bindings::{PERF_TYPE_HARDWARE, PERF_TYPE_SOFTWARE};

use super::{
    Catalog, Encoding,
    generic::{self, Generic},
    pfm,
};
use crate::host::read_field;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    Hardware,
    Software,
    Cache,
    Pmu,
    Tracepoint,
    Vendor,
    /// Written out by the user.
    Written,
}

impl Origin {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Hardware => "hardware",
            Self::Software => "software",
            Self::Cache => "cache",
            Self::Pmu => "pmu",
            Self::Tracepoint => "tracepoint",
            Self::Vendor => "vendor",
            Self::Written => "event",
        }
    }
}

#[derive(Clone, Debug)]
pub struct Listed {
    pub name: String,
    pub origin: Origin,
    pub meaning: String,
    /// Set for a tracepoint. The kernel lists only those that exist, so it need not be tried.
    pub encoding: Option<Encoding>,
}

impl Catalog {
    /// Lists names without checking that they can be opened. `all` adds the tracepoints and the
    /// vendor's events.
    pub(crate) fn listing(&self, all: bool) -> Vec<Listed> {
        let listed = |name, origin, meaning| Listed { name, origin, meaning, encoding: None };
        let vendor = read_field("/proc/cpuinfo", "vendor_id").unwrap_or_default();
        let mut listing = Vec::new();
        for (name, generic) in generic::all_names()
            .into_iter()
            .filter_map(|name| Generic::named(&name).map(|generic| (name, generic)))
        {
            let origin = match generic.kind {
                PERF_TYPE_HARDWARE => Origin::Hardware,
                PERF_TYPE_SOFTWARE | generic::TYPE_SCHEDULER_LATENCY => Origin::Software,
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
        for pmu in self.pmus.iter().filter(|pmu| !pmu.is_package_wide) {
            let aliases = pmu.aliases().into_iter();
            listing.extend(aliases.map(|alias| {
                listed(
                    format!("{}/{alias}/", pmu.name),
                    Origin::Pmu,
                    pmu.definition(&alias).unwrap_or_default(),
                )
            }));
        }
        if !all {
            return listing;
        }
        listing.extend(
            pfm::events().into_iter().map(|(name, meaning)| listed(name, Origin::Vendor, meaning)),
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
