//! What is counted, and for whom.

use crate::host::cpus::CpuSet;

#[derive(Clone, Debug, Default)]
pub struct Scope {
    pub hierarchy: u32,
    /// Online or not.
    pub cpus: CpuSet,
    pub per_cpu: bool,
    pub max_cgroups: u32,
    pub counts_idle: bool,
    /// Some cgroups may be outside the selection.
    pub ignores: bool,
    pub tracks_contention: bool,
    /// In percent of each CPU.
    pub max_overhead: Option<f64>,
}
