//! What a running source consists of. Its methods are in the files beside this one.

use std::collections::BTreeMap;

use aya_log::EbpfLogger;

use super::statistics::StatisticsReader;
use crate::{
    host::cpus::Cpu,
    kernel::{
        bpf::{Map, Pinning},
        counting::{
            Plan, Scope, budgets::Budgets, counters::Counters, estimates::Estimator,
            event_queue::EventQueue, ignored::Ignored, programs::Programs, stalls::OngoingStalls,
            tables::Tables,
        },
    },
    warning::Warnings,
};

pub struct BpfSource {
    // First, so that the hooks are gone before their counters.
    pub(super) programs: Programs,
    pub(super) plan: Plan,
    pub(super) scope: Scope,
    pub(super) counters_map: Map,
    /// The CPUs that are being counted.
    pub(super) counters: BTreeMap<Cpu, Counters>,
    /// The CPUs that are no longer counted, each with the last epoch in which it may have rows.
    pub(super) dropped_cpus: Vec<(Cpu, u32)>,
    pub(super) tables: Tables,
    pub(super) stalls: Option<OngoingStalls>,
    /// Under the overhead cap.
    pub(super) budgets: Option<Budgets>,
    pub(super) estimator: Estimator,
    /// The epoch that the CPUs are told to write to.
    pub(super) epoch: u32,
    /// A drain has failed, and the epoch before `epoch` has yet to be read.
    pub(super) is_drain_unfinished: bool,
    pub(super) pinning: Option<Pinning>,
    /// An epoch that has been read and not cleared, and its CPUs.
    pub(super) unsaved: Option<(u32, Vec<Cpu>)>,
    pub(super) is_counting: bool,
    /// The CPUs without counters have not just come online: a pause or a restart closed them.
    pub(super) is_reopening: bool,
    pub(super) has_lost_a_cpu: bool,
    pub(super) statistics_reader: StatisticsReader,
    pub(super) logger: Option<EbpfLogger<&'static dyn log::Log>>,
    pub(super) events: EventQueue,
    pub(super) ignored: Ignored,
    pub(super) warnings: Warnings,
}
