//! The events and metrics that the tables have for one CPU.

use std::{collections::BTreeMap, path::Path};

use rustc_hash::FxHashMap;

use super::{
    Location, TableMetric,
    entry::Entry,
    files::{Object, damaged, directory_of, for_each_entry},
};
use crate::{error::Result, events::definition::Definition, host::cpu_id::CpuId};

/// The keys are names in lower case. A name has several meanings if several PMUs define it.
#[derive(Debug, Default)]
pub struct Tables {
    events: BTreeMap<String, Vec<Definition>>,
    metrics: BTreeMap<String, Vec<TableMetric>>,
}

impl Tables {
    /// `None` if the tables do not know the CPU.
    pub fn load(location: &Location, cpu: &CpuId) -> Result<Option<Self>> {
        let architecture = location.root()?.join(cpu.architecture());
        if !architecture.exists() {
            return Ok(None);
        }
        let Some(directory) = directory_of(cpu, &architecture)? else { return Ok(None) };
        let standard = standard_entries(&architecture)?;
        let mut tables = Self::default();
        for_each_entry(&directory, |mut entry| {
            if let Some(name) = Entry(&entry).text("ArchStdEvent")? {
                let base = standard.get(&name.to_lowercase());
                let base = base.ok_or_else(|| format!("the architecture defines no {name}"))?;
                for (field, value) in base {
                    entry.entry(field).or_insert_with(|| value.clone());
                }
            }
            tables.add(&Entry(&entry))
        })?;
        if tables.events.is_empty() && tables.metrics.is_empty() {
            return Err(damaged(&directory, "it has no event and no metric"));
        }
        Ok(Some(tables))
    }

    fn add(&mut self, entry: &Entry<'_>) -> Result<(), String> {
        if let Some(event) = entry.event()? {
            self.events.entry(event.name.clone()).or_default().push(event);
        }
        if let Some(metric) = entry.metric()? {
            self.metrics.entry(metric.name.to_lowercase()).or_default().push(metric);
        }
        Ok(())
    }

    pub fn event(&self, name: &str) -> &[Definition] {
        self.events.get(&name.to_lowercase()).map_or(&[], Vec::as_slice)
    }

    pub fn events(&self) -> impl Iterator<Item = &Definition> {
        self.events.values().flatten()
    }

    pub fn metric(&self, name: &str) -> &[TableMetric] {
        self.metrics.get(&name.to_lowercase()).map_or(&[], Vec::as_slice)
    }

    pub fn metrics(&self) -> impl Iterator<Item = &TableMetric> {
        self.metrics.values().flatten()
    }

    pub fn group(&self, name: &str) -> Vec<&TableMetric> {
        let is_named = |group: &String| group.eq_ignore_ascii_case(name);
        self.metrics().filter(|metric| metric.groups.iter().any(is_named)).collect()
    }
}

/// The entries that an architecture defines once, and that its CPUs name with `ArchStdEvent`.
fn standard_entries(architecture: &Path) -> Result<FxHashMap<String, Object>> {
    // A CPU's table may name each many times, so its size would multiply.
    const MAX_ENTRY_BYTES: usize = 8192;
    let mut entries = FxHashMap::default();
    for_each_entry(architecture, |entry| {
        if serde_json::to_vec(&entry).is_ok_and(|bytes| bytes.len() > MAX_ENTRY_BYTES) {
            return Err(format!("it is larger than {MAX_ENTRY_BYTES} bytes"));
        }
        if let Some(name) = Entry(&entry).text("EventName")?.or(Entry(&entry).text("MetricName")?) {
            entries.insert(name.to_lowercase(), entry);
        }
        Ok(())
    })?;
    Ok(entries)
}
