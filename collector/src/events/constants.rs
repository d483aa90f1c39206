//! What a formula may ask about the machine: `#smt_on`, `has_event(NAME)` and their like.

use super::{
    Catalog,
    expression::{Formula, Name, Role},
};
use crate::host::{cpus::CpuSet, topology};

pub const NAMES: [&str; 10] = [
    "core_wide",
    "has_pmem",
    "num_cores",
    "num_cpus",
    "num_cpus_online",
    "num_dies",
    "num_packages",
    "slots",
    "smt_on",
    "system_tsc_freq",
];

impl Catalog {
    /// The answer as a number. A name that has none stays an operand. It is an error only if it is
    /// still there when the formula's constant conditions have been decided.
    pub(super) fn answer(&self, name: &Name) -> Formula<Name> {
        let event = || self.resolve_one(name.span()).ok();
        let number = match name.role {
            Role::Value => None,
            Role::Constant => self.constant(&name.text.to_lowercase()),
            Role::SourceCount => event().map(|event| event.encodings.len() as f64),
            Role::HasEvent => Some(event().is_some_and(|event| event.limitation.is_none()).into()),
            Role::IsCpu => self.is_cpu(&name.text).map(f64::from),
        };
        number.map_or_else(|| Formula::operand(name.clone()), Formula::number)
    }

    fn is_cpu(&self, pattern: &str) -> Option<bool> {
        self.vendor.cpu().ok()??.matches(pattern).ok()
    }

    fn constant(&self, name: &str) -> Option<f64> {
        let distinct = |file| topology::count_distinct(file).map(|count| count as f64);
        match name {
            "smt_on" => Some(topology::is_smt_on().into()),
            // A cgroup has a whole core only where a core is one thread.
            "core_wide" => Some((!topology::is_smt_on()).into()),
            "has_pmem" => Some(std::fs::exists("/sys/firmware/acpi/tables/NFIT").ok()?.into()),
            "num_cpus" => Some(CpuSet::possible().ok()?.len() as f64),
            "num_cpus_online" => Some(CpuSet::online().ok()?.len() as f64),
            "num_cores" => distinct("thread_siblings_list"),
            "num_dies" => distinct("die_cpus_list").or_else(|| distinct("core_siblings_list")),
            "num_packages" => distinct("core_siblings_list"),
            "slots" => self.cores().next()?.slots_per_cycle().map(|slots| slots as f64),
            "system_tsc_freq" => topology::tsc_frequency(),
            _ => None,
        }
    }
}
