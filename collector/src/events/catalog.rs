//! A machine's PMUs and tracepoints.

use std::{cell::OnceCell, io, path::Path};

use super::{
    pmu::{self, Pmu},
    tracefs::Tracefs,
};

/// The event names that a machine offers.
#[derive(Debug)]
pub struct Catalog {
    pub(crate) pmus: Vec<Pmu>,
    pub(super) tracefs: OnceCell<io::Result<Tracefs>>,
}

impl Catalog {
    /// Reads the catalog of this machine.
    pub fn of_this_machine() -> Self {
        Self { pmus: Pmu::all(Path::new(pmu::DEVICES)), tracefs: OnceCell::new() }
    }

    /// Reads the catalog of another machine, from copies of `/sys/bus/event_source/devices` and
    /// tracefs's `events`.
    pub fn from_directories(devices: &Path, tracepoints: &Path) -> Self {
        Self { pmus: Pmu::all(devices), tracefs: Ok(Tracefs::at(tracepoints.into())).into() }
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

    pub(super) fn is_hybrid(&self) -> bool {
        self.cores().count() > 1
    }
}
