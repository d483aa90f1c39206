//! Where a CPU's own names come from. Nothing is read until a name needs it.

use std::cell::OnceCell;

use super::{
    definition::Definition,
    family::Family,
    tables::{DEFAULT_DIRECTORY, Location, Tables},
};
use crate::{
    error::{Failure, Result},
    host::cpu_id::CpuId,
};

#[derive(Debug, Default)]
pub struct Vendor {
    /// Empty until this machine's CPU is looked at.
    cpu: OnceCell<Result<Option<CpuId>>>,
    location: Option<Location>,
    family: OnceCell<Family>,
    tables: OnceCell<Result<Option<Tables>>>,
}

impl Vendor {
    pub fn of_this_machine() -> Self {
        Self { location: Location::choose(None), ..Self::default() }
    }

    pub fn unknown() -> Self {
        Self { cpu: Ok(None).into(), ..Self::default() }
    }

    pub fn with_cpu(self, cpu: CpuId) -> Self {
        Self { cpu: Ok(Some(cpu)).into(), location: self.location, ..Self::default() }
    }

    pub fn with_tables(self, location: Option<Location>) -> Self {
        Self { location, tables: OnceCell::new(), ..self }
    }

    pub fn cpu(&self) -> Result<Option<&CpuId>, &Failure> {
        self.cpu.get_or_init(CpuId::of_this_machine).as_ref().map(Option::as_ref)
    }

    pub fn family(&self) -> Result<&Family, &Failure> {
        let cpu = self.cpu()?;
        Ok(self.family.get_or_init(|| Family::of(cpu)))
    }

    /// `None` if there are no tables, or they do not know this CPU.
    pub fn tables(&self) -> Result<Option<&Tables>, &Failure> {
        let (Some(location), Some(cpu)) = (&self.location, self.cpu()?) else { return Ok(None) };
        self.tables.get_or_init(|| Tables::load(location, cpu)).as_ref().map(Option::as_ref)
    }

    /// What our own table says that a name is, or else what the kernel's say, for each PMU.
    pub fn definitions(&self, name: &str) -> Result<Vec<Definition>, &Failure> {
        if let Some(own) = self.family()?.event(&name.to_lowercase()) {
            return Ok(vec![own]);
        }
        Ok(self.tables()?.map(|tables| tables.event(name).to_vec()).unwrap_or_default())
    }

    pub fn event_names(&self) -> impl Iterator<Item = &str> {
        let own = self.family().map(Family::event_names).unwrap_or_default();
        let tables = self.tables().ok().flatten().into_iter().flat_map(Tables::events);
        tables.map(|event| event.name.as_str()).chain(own.into_iter().map(|name| -> &str { name }))
    }

    /// Why the names that only the kernel's tables have are unknown, if they are.
    pub fn hint_for_tables(&self) -> Option<String> {
        match (&self.location, self.tables(), self.cpu()) {
            (_, Ok(Some(_)), _) => None,
            (Some(_), _, Ok(Some(cpu))) => Some(format!(
                "the event tables do not know this CPU ({cpu}), so use those of a newer Linux"
            )),
            _ => Some(format!(
                "for every name that perf knows, install the package collector-pmu-events \
                 ({DEFAULT_DIRECTORY}), or name a Linux source tree with --event-tables"
            )),
        }
    }
}
