//! Opening a source: the maps, then the counters, then the hooks.

use std::collections::BTreeMap;

use aya_log::EbpfLogger;
use collector_common::{Owner, Settings};

use super::{BpfSource, cpus::open_cpu, statistics::StatisticsReader};
use crate::{
    error::Result,
    host::cpus::{Cpu, CpuSet},
    kernel::{
        bpf::{Offsets, Pinning},
        counting::{
            Plan, Position, Scope, Sizes,
            budgets::Budgets,
            estimates::Estimator,
            event_queue::EventQueue,
            ignored::Ignored,
            journal::Journal,
            programs::{Programs, link},
            stalls::OngoingStalls,
            tables::Tables,
        },
    },
    warning::Warnings,
};

impl BpfSource {
    /// Opens the counters and attaches the hooks. Cgroup events are queued from here on.
    /// Nothing is counted before `begin`, unless an earlier daemon's pins are taken over at
    /// `resume_at`.
    pub fn open(
        mut plan: Plan,
        offsets: &Offsets,
        scope: Scope,
        pinning: Option<Pinning>,
        resume_at: Option<Position>,
    ) -> Result<Self> {
        let sizes = Sizes::new(plan.shape, CpuSet::limit()?.into(), &scope, offsets);
        let settings = Settings {
            pair_slots: sizes.pair_slots,
            shape: plan.shape,
            slots: sizes.slots,
            per_cpu: scope.per_cpu.into(),
            ignore_buckets: sizes.ignore_buckets,
            idle: if scope.counts_idle { Owner::IDLE } else { Owner::OUTSIDE },
            hierarchy: scope.hierarchy.into(),
            ..Settings::default()
        };
        let mut object = link(settings, offsets, &sizes, pinning.as_ref())?;
        let statistics_reader = StatisticsReader::new(object.map_bytes(), sizes.spill_rows);
        let journal = pinning
            .as_ref()
            .map(|pinning| Journal::open(pinning, sizes.queue_bytes))
            .transpose()?;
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
        let programs = Programs::attach(&object, offsets, &settings, any_cpu, pinning.as_ref())?;
        let logger = log::log_enabled!(log::Level::Debug)
            .then(|| programs.flush.id())
            .flatten()
            .and_then(|id| {
                EbpfLogger::init_from_id(id)
                    .inspect_err(|error| log::warn!("cannot read the BPF programs' log: {error}"))
                    .ok()
            });
        let mut warnings = Warnings::default();
        warnings.extend(plan.warnings.drain(..));
        let budgets = |percent| Budgets::take(&mut object, plan.shape, scope.cpus.clone(), percent);
        let mut source = Self {
            budgets: scope.max_overhead.map(budgets).transpose()?,
            estimator: Estimator::new(scope.per_cpu),
            tables: Tables::take(&mut object, &sizes, plan.shape)?,
            stalls: OngoingStalls::take(&mut object, plan.shape)?,
            events: EventQueue::take(&mut object, journal)?,
            ignored: Ignored {
                buckets: object.take_shared("IGNORED")?,
                count: sizes.ignore_buckets,
            },
            warnings,
            has_lost_a_cpu: false,
            dropped_cpus: Vec::new(),
            epoch: 0,
            is_drain_unfinished: false,
            is_counting: false,
            is_reopening: false,
            unsaved: None,
            pinning,
            statistics_reader,
            programs,
            plan,
            scope,
            counters_map,
            counters,
            logger,
        };
        if let Some(budgets) = &source.budgets {
            source.statistics_reader.begin_overhead_at(budgets.totals());
        }
        if let Some(position) = resume_at {
            source.resume(position)?;
        }
        Ok(source)
    }
}
