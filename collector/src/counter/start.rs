//! From the resolved options to an engine.

use std::sync::Arc;

use collector_common::Shape;

use super::{
    Boundary, CounterOptions, Engine, engine::CgroupEvents, host_row::HostRow,
    plausibility::Plausibility,
};
use crate::{
    cgroups::CgroupSpec,
    error::Result,
    events::{Catalog, Event, EventSet, EventSpec, LOST_TIME},
    host::{cpus::CpuSet, keep_spare_descriptors, monotonic_ns, privilege::Privilege},
    kernel::{
        bpf::{Offsets, Pinning, Pins, raise_limits},
        counting::{BpfSource, KernelFeatures, Plan, Position, Scope},
        perf::default_events,
    },
    ledger::{Ledger, RowLayout, SavedLedger},
    warning::Warning,
};

/// What a daemon's engine has beyond any other: lifetime totals, and perhaps pins.
#[derive(Default)]
pub struct Persistence {
    /// They must be empty, unless `earlier` resumes them.
    pub pins: Option<Arc<Pins>>,
    pub earlier: Option<Earlier>,
}

/// What an earlier daemon has saved.
pub struct Earlier {
    /// The default events that it counted, followed by any that have become available since.
    pub event_names: Vec<String>,
    pub ledger: SavedLedger,
    /// `None` if its pins cannot be used.
    pub resume: Option<Resume>,
}

/// Where to go on with an earlier daemon's pins.
pub struct Resume {
    /// While the pinned counters hold the PMU, a new trial of the events would come out
    /// differently.
    pub plan: Plan,
    pub position: Position,
    pub boundary: Option<Boundary>,
}

impl Engine {
    /// Opens the counters and attaches the hooks. It starts no thread, and counts from `begin` on.
    pub fn open(
        cgroups: CgroupSpec,
        events: EventSpec,
        options: &CounterOptions,
        persistence: Option<Persistence>,
    ) -> Result<Self> {
        let cpus = options.check()?;
        // Only now, so that a user without the privilege still hears of a mistake in the options.
        Privilege::require()?;
        raise_limits();

        let CgroupSpec { hierarchy, selection } = cgroups;
        let mount = hierarchy.open()?;
        let keeps_lifetimes = persistence.is_some();
        let Persistence { pins, mut earlier } = persistence.unwrap_or_default();
        let resume = earlier.as_mut().and_then(|earlier| earlier.resume.take());
        let mut warnings = [events.warnings.clone(), cpus.warnings].concat();
        let adds_lost_time = events.adds_lost_time;
        let events = choose_events(events, earlier.as_ref(), &cpus.for_trials, &mut warnings)?;
        let events = Arc::new(events.with_errors(options.max_overhead.is_some()));

        let lost_time = Vec::from_iter(events.events().iter().filter_map(Event::lost_time_index));
        let offsets = Offsets::find(&hierarchy, &lost_time)?;
        let abilities = KernelFeatures {
            reads_times: KernelFeatures::reads_times(),
            sees_next_task: matches!(offsets, Offsets::WithBtf { .. }),
            sees_waits: matches!(offsets, Offsets::WithBtf { waits: Some(_), .. }),
            stalls: match offsets {
                Offsets::WithBtf { stalls, .. } => stalls,
                Offsets::WithoutBtf { .. } => Default::default(),
            },
        };
        let cgroup_events = match &offsets {
            Offsets::WithBtf { .. } => CgroupEvents::Exact,
            Offsets::WithoutBtf { reason, .. } => {
                let announces = offsets.announces();
                warnings.insert(0, Warning::NoBtf { reason: reason.clone(), announces });
                if announces { CgroupEvents::ByPath } else { CgroupEvents::None }
            }
        };
        let mut plan = match &resume {
            Some(resume) => resume.plan.clone(),
            None => Plan::new(&events, &cpus.for_trials, abilities, options.tracks_contention)?,
        };
        if adds_lost_time {
            // Many machines lack one of these, and nobody has asked for them by name.
            let optional = &LOST_TIME[Shape::WAITS as usize..];
            plan.warnings.retain(|warning| {
                !matches!(warning, Warning::NotSupported { event, .. } if optional.contains(&&**event))
            });
        }

        let &CounterOptions { per_cpu, max_cgroups, .. } = options;
        let mut host_warnings = Vec::new();
        let host_row = HostRow::open(&events, per_cpu, &mut host_warnings)?;
        if plan.counts_nothing() && host_row.is_empty() {
            return Err(Warning::nothing_to_count(&[plan.warnings, host_warnings].concat()));
        }
        warnings.extend(host_warnings);
        let columns = plan.columns.clone();
        let plausibility = Plausibility::new(events.events(), |event| !columns[event].is_empty());
        let tracks_contention = plan.shape.buckets != 0;
        let layout = RowLayout {
            selection,
            root_path: hierarchy.mount_root,
            root_id: mount.id,
            by_cpu: per_cpu.then(|| cpus.counted.clone()),
            max_cgroups,
            histogram_word: tracks_contention.then(|| plan.shape.bucket_word(0) as usize),
        };
        let mut ledger =
            Ledger::new(layout, events, plan.columns.clone(), plan.shape.words() as usize);
        ledger.outside_is_idle = options.outside_is_idle;
        if keeps_lifetimes {
            ledger.keep_lifetimes(earlier.map(|earlier| earlier.ledger), monotonic_ns());
        }
        let scope = Scope {
            tracks_contention,
            max_overhead: options.max_overhead,
            hierarchy: hierarchy.id,
            cpus: cpus.counted,
            per_cpu,
            max_cgroups,
            counts_idle: ledger.shows_idle(),
            ignores: !ledger.shows_root(),
        };
        let pinning = pins.map(|pins| Pinning { pins, takes_over: resume.is_some() });
        let position = resume.as_ref().map(|resume| resume.position);
        let source = BpfSource::open(plan, &offsets, scope, pinning, position)?;
        keep_spare_descriptors()?;

        let mut engine = Self::new(source, ledger, mount, cgroup_events, max_cgroups);
        engine.boundary = resume.and_then(|resume| resume.boundary);
        engine.host_row = host_row;
        engine.plausibility = plausibility;
        engine.columns = columns;
        engine.add_warnings(warnings);
        Ok(engine)
    }
}

fn choose_events(
    spec: EventSpec,
    earlier: Option<&Earlier>,
    trial_cpus: &CpuSet,
    warnings: &mut Vec<Warning>,
) -> Result<EventSet> {
    if let Some(events) = spec.explicit {
        return Ok(events);
    }
    let catalog = Catalog::of_this_machine();
    let mut events = default_events(&catalog, Some(trial_cpus), warnings)?;
    if let Some(earlier) = earlier {
        return EventSet::of(&catalog, &earlier.event_names.join(","));
    }
    if spec.adds_lost_time {
        events.parse_events(&catalog, &LOST_TIME.join(","))?;
    }
    Ok(events)
}

/// The events that would be counted now, and that are not among `names`.
#[cfg(feature = "serve")]
pub fn missing_events(
    names: &[String],
    spec: &EventSpec,
    options: &CounterOptions,
) -> Result<Vec<String>> {
    let events = choose_events(spec.clone(), None, &options.check()?.for_trials, &mut Vec::new())?;
    let all = events.events().iter().map(|event| event.name.clone());
    Ok(all.filter(|name| !names.contains(name)).collect())
}
