//! A machine's PMUs, tracepoints and event tables.

use std::{cell::OnceCell, io, path::Path};

use super::{
    pmu::{self, Pmu},
    tables::Location,
    tracefs::Tracefs,
    vendor::Vendor,
};
use crate::error::PublicResult;

/// The most events in one run. Each is read at every switch between cgroups.
pub const MAX_EVENTS: usize = 128;

/// What a run counts. It decides which metrics would be wrong.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Coverage {
    /// Every CPU, in one row.
    Machine,
    /// Every cgroup, with a row for the host.
    #[default]
    AllCgroups,
    /// Chosen cgroups, processes or CPUs.
    Part,
}

impl Coverage {
    pub fn of(counts_all_cgroups: bool) -> Self {
        if counts_all_cgroups { Self::AllCgroups } else { Self::Part }
    }
}

/// The event names that a machine offers.
#[derive(Debug)]
pub struct Catalog {
    pub(crate) pmus: Vec<Pmu>,
    pub(super) tracefs: OnceCell<io::Result<Tracefs>>,
    pub(super) vendor: Vendor,
    pub(crate) coverage: Coverage,
    /// It knows the events `duration_time`, `user_time` and `system_time`, and the term `percore`.
    pub(crate) has_stat_names: bool,
    /// The most events in one run.
    pub(crate) max_events: usize,
}

impl Catalog {
    /// Reads the catalog of this machine.
    pub fn of_this_machine() -> Self {
        Self {
            pmus: Pmu::all(Path::new(pmu::DEVICES)),
            tracefs: OnceCell::new(),
            vendor: Vendor::of_this_machine(),
            coverage: Coverage::default(),
            has_stat_names: false,
            max_events: MAX_EVENTS,
        }
    }

    /// Reads the catalog of another machine, from copies of `/sys/bus/event_source/devices` and
    /// tracefs's `events`.
    pub fn from_directories(devices: &Path, tracepoints: &Path) -> Self {
        Self {
            pmus: Pmu::all(devices),
            tracefs: Ok(Tracefs::at(tracepoints.into())).into(),
            vendor: Vendor::unknown(),
            coverage: Coverage::default(),
            has_stat_names: false,
            max_events: MAX_EVENTS,
        }
    }

    /// Takes the CPU to be this one, spelled as in `COLLECTOR_CPUID`: `GenuineIntel-6-8F-8`.
    pub fn with_cpu_id(self, id: &str) -> PublicResult<Self> {
        Ok(Self { vendor: self.vendor.with_cpu(id.parse()?), ..self })
    }

    /// Takes further names from the Linux kernel's event tables, as `--event-tables` does.
    pub fn with_event_tables(self, directory: &Path) -> PublicResult<Self> {
        Ok(self.with_tables(Some(directory))?)
    }

    /// Without a directory, the environment's or the default tables are used.
    pub(crate) fn with_tables(self, directory: Option<&Path>) -> crate::error::Result<Self> {
        let location = Location::choose(directory);
        if let Some(location) = location.as_ref().filter(|_| directory.is_some()) {
            location.root()?;
        }
        Ok(Self { vendor: self.vendor.with_tables(location), ..self })
    }

    /// The name under which [`Self::from_directories`] was first released.
    pub fn from_folders(devices: &Path, tracepoints: &Path) -> Self {
        Self::from_directories(devices, tracepoints)
    }

    pub(crate) fn tracefs(&self) -> Result<&Tracefs, &io::Error> {
        self.tracefs.get_or_init(Tracefs::open).as_ref()
    }

    pub(crate) fn cores(&self) -> impl Iterator<Item = &Pmu> {
        self.pmus.iter().filter(|pmu| pmu.is_core())
    }

    /// The PMU of that name, or else every instance of it.
    pub(super) fn pmus_named(&self, name: &str) -> Vec<&Pmu> {
        match self.pmus.iter().find(|pmu| pmu.name.eq_ignore_ascii_case(name)) {
            Some(exact) => vec![exact],
            None => self.pmus.iter().filter(|pmu| pmu.is_named(name)).collect(),
        }
    }

    pub(super) fn is_hybrid(&self) -> bool {
        self.cores().count() > 1
    }
}
