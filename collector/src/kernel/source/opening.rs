//! Putting the kernel side together: the maps, then the counters, then the hooks.

use std::collections::BTreeMap;

use aya_log::EbpfLogger;
use collector_common::{Owner, Settings};

use super::{Gauge, Source, cpus::open_cpu};
use crate::{
    error::{During as _, Result},
    host::cpus::{Cpu, CpuSet},
    kernel::{
        Keep, Offsets, Plan, Sizes,
        ignored::Ignored,
        notes::Notes,
        programs::{Programs, link},
        shared::Shared,
        tables::Tables,
    },
    warning::Warnings,
};

/// What is counted, and for whom.
#[derive(Clone, Debug)]
pub struct Scope {
    pub hierarchy: u32,
    /// Online or not.
    pub cpus: CpuSet,
    pub per_cpu: bool,
    pub max_cgroups: u32,
    pub counts_idle: bool,
    /// Some cgroups may be outside the selection.
    pub ignores: bool,
    pub notes_takings: bool,
}

impl Source {
    /// Opens the counters and attaches the hooks. From here on changes to the hierarchy are noted;
    /// nothing is counted before [`Source::begin`], unless another loader's work is resumed.
    pub fn open(
        mut plan: Plan,
        offsets: &Offsets,
        scope: Scope,
        keep: Option<Keep>,
    ) -> Result<Self> {
        let cpu_limit = CpuSet::limit()?;
        let ignores = scope.ignores && matches!(offsets, Offsets::Typed { .. });
        let mut sizes = Sizes::new(
            plan.shape,
            cpu_limit.into(),
            scope.max_cgroups.into(),
            scope.per_cpu,
            ignores,
        );
        sizes.notes_takings = scope.notes_takings;
        let settings = Settings {
            notes_takings: scope.notes_takings.into(),
            shape: plan.shape,
            slots: sizes.slots,
            per_cpu: scope.per_cpu.into(),
            ignore_buckets: sizes.ignore_buckets,
            idle: if scope.counts_idle { Owner::IDLE } else { Owner::OUTSIDE },
            hierarchy: scope.hierarchy.into(),
            ..Settings::default()
        };
        let mut object = link(settings, offsets, &sizes, keep.as_ref())?;
        let gauge = Gauge::new(object.map_bytes(), sizes.spill_rows);
        let resume_at = keep.as_ref().and_then(|keep| keep.resume_at);
        let counters_map = object.take_map("COUNTERS")?;

        // Before the hook is attached: a tracepoint's users run in the order of their arrival, and
        // a count of `sched:sched_switch` belongs to the task that leaves.
        let mut counters = BTreeMap::new();
        let online = CpuSet::online()?;
        for cpu in scope.cpus.and(&online).iter().filter(|_| resume_at.is_none()) {
            counters.extend(open_cpu(cpu, &plan, &counters_map)?.map(|opened| (cpu, opened)));
        }
        plan.trials = Default::default();

        let any_cpu = online.iter().next().unwrap_or(Cpu(0));
        let programs =
            Programs::attach(&object, offsets, scope.hierarchy != 0, any_cpu, keep.as_ref())?;
        let logger = log::log_enabled!(log::Level::Debug)
            .then(|| programs.settle.id())
            .flatten()
            .and_then(|id| {
                EbpfLogger::init_from_id(id)
                    .inspect_err(|error| log::warn!("cannot read the kernel side's log: {error}"))
                    .ok()
            });
        let mut warnings = Warnings::default();
        warnings.extend(plan.warnings.drain(..));
        let mut source = Self {
            tables: Tables::take(&mut object, &sizes, plan.shape)?,
            notes: Notes::take(&mut object, keep.as_ref().map(|keep| &keep.journal))?,
            ignored: Ignored {
                buckets: Shared::of(&object.take_map("IGNORED")?)
                    .during("map the kernel's tables")?,
                count: sizes.ignore_buckets,
            },
            warnings,
            has_lost_a_cpu: false,
            given_up: Vec::new(),
            epoch: 0,
            is_counting: false,
            is_reopening: false,
            unsaved: None,
            keep,
            gauge,
            programs,
            plan,
            scope,
            counters_map,
            counters,
            logger,
        };
        resume_at.map_or(Ok(()), |epoch| source.resume(epoch)).map(|()| source)
    }
}
