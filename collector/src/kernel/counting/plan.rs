//! Which counters to open, in which groups, and which words of a row then hold each event.

use std::{ops::Range, sync::Arc};

use collector_common::{Shape, StallOffsets, waits::BUCKETS};
use perf_event_open_sys::bindings::PERF_COUNT_SW_CPU_CLOCK;
use serde::{Deserialize, Serialize};

use crate::{
    error::Result,
    events::{Computed, EventSet, pmu::Pmu},
    host::cpus::CpuSet,
    kernel::{
        bpf::why_not_counted,
        perf::{
            Attr, Counter, Delta,
            grouping::pack_by_pmu,
            trial::{Countable, try_event},
        },
    },
    warning::Warning,
};

/// The features of the running kernel that the BPF programs can use.
#[derive(Clone, Copy, Debug, Default)]
pub struct KernelFeatures {
    /// `bpf_perf_event_read_value`, which gives a counter's times.
    pub reads_times: bool,
    /// BTF, through which the hook sees the next task.
    pub sees_next_task: bool,
    /// The same, and a scheduler whose structs we know.
    pub sees_waits: bool,
    pub stalls: StallOffsets,
}

impl KernelFeatures {
    pub fn reads_times() -> bool {
        use aya::{
            programs::ProgramType,
            sys::{BpfHelper, is_helper_supported},
        };
        is_helper_supported(ProgramType::RawTracePoint, BpfHelper::BPF_FUNC_perf_event_read_value)
            .unwrap_or(false)
    }
}

/// The words of a row that hold one event on one PMU.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Part {
    pub count: usize,
    pub enabled: usize,
    pub running: usize,
    /// Under the overhead cap, the first of the two words that hold the square of the count's
    /// error. [`Shape::variance_word`] describes them.
    pub error: Option<usize>,
}

impl Part {
    pub fn exact(count: usize, enabled: usize, running: usize) -> Self {
        Self { count, enabled, running, error: None }
    }

    pub fn squared_error(self, row: &[u64]) -> Option<u128> {
        let first = self.error?;
        Some(u128::from(row[first]) + (u128::from(row[first + 1]) << Shape::VARIANCE_BITS))
    }

    pub(super) fn set_squared_error(self, row: &mut [u64], square: u128) {
        let Some(first) = self.error else { return };
        row[first] = square as u64 % (1 << Shape::VARIANCE_BITS);
        row[first + 1] = u64::try_from(square >> Shape::VARIANCE_BITS).unwrap_or(u64::MAX);
    }

    pub fn of(self, row: &[u64]) -> Delta {
        Delta { count: row[self.count], enabled: row[self.enabled], running: row[self.running] }
    }
}

/// An event's parts: one for each PMU, or none if this machine cannot count it.
pub type Column = Vec<Part>;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Member {
    pub attr: Attr,
    /// Its index among a CPU's counters.
    pub place: u64,
    /// `None` for a clock of our own.
    pub event: Option<usize>,
    /// Only `stat` has filters, and it stores no plan.
    #[serde(skip)]
    pub filter: Option<String>,
}

impl Member {
    fn new(attr: Attr, place: u64, event: Option<usize>) -> Self {
        Self { attr, place, event, filter: None }
    }
}

/// Counters that are opened as one group on each of `cpus`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Group {
    pub members: Vec<Member>,
    pub cpus: Option<CpuSet>,
    /// Its enabled and running words, if they come from two clocks, which never agree exactly.
    pub clocked: Option<(usize, usize)>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Plan {
    pub shape: Shape,
    pub columns: Vec<Column>,
    pub(super) groups: Vec<Group>,
    #[serde(skip)]
    pub warnings: Vec<Warning>,
    /// The trial counters of tracepoints. Closing a tracepoint's last counter waits for RCU.
    #[serde(skip)]
    pub(super) trials: Arc<[Counter]>,
}

/// What a row has words for, besides its events.
#[derive(Clone, Copy, Default)]
struct Extras {
    samples: bool,
    has_histogram: bool,
}

impl Plan {
    /// Tries the events on `cpus`, which must be online. It provides for sampled time slices if
    /// `set` has errors.
    pub fn new(
        set: &EventSet,
        cpus: &CpuSet,
        abilities: KernelFeatures,
        has_histogram: bool,
    ) -> Result<Self> {
        let events = set.events();
        let mut countable = Vec::new();
        let mut trials: Vec<Counter> = Vec::new();
        let mut warnings = Vec::new();
        let mut computed = Vec::new();
        for (index, event) in events.iter().enumerate().filter(|(_, own)| !own.is_package_wide()) {
            let outcome = match event.computed() {
                Some(Computed::CgroupSwitches) if !abilities.sees_next_task => {
                    Err("it needs a kernel with BTF".into())
                }
                Some(Computed::Wait(_)) if !abilities.sees_waits => {
                    Err("it needs a kernel with BTF, and scheduler structs that this version of \
                         collector knows"
                        .into())
                }
                Some(Computed::Wait(which))
                    if let Some(reason) = why_not_counted(&abilities.stalls, which) =>
                {
                    Err(reason.into())
                }
                Some(kind) => {
                    computed.push((index, kind));
                    Ok(())
                }
                None => {
                    try_event(index, event, cpus, &mut trials)?.map(|parts| countable.extend(parts))
                }
            };
            match (outcome, trials.last()) {
                (Err(reason), _) => {
                    warnings.push(Warning::NotSupported { event: event.name.clone(), reason });
                }
                (Ok(()), Some(trial)) => trial.apply_filter_of(event)?,
                (Ok(()), None) => {}
            }
        }

        let (software, hardware): (Vec<_>, Vec<_>) =
            countable.into_iter().partition(|one| one.encoding.is_software());
        let groups = pack_by_pmu(set, hardware, !abilities.reads_times, &mut warnings);
        let extras = Extras { samples: set.has_errors(), has_histogram };
        let mut plan =
            Self::lay_out(events.len(), &software, &groups, &computed, abilities, extras);
        for member in plan.groups.iter_mut().flat_map(|group| &mut group.members) {
            member.filter = member.event.and_then(|event| events[event].filter.clone());
        }
        Ok(Self { warnings, trials: trials.into(), ..plan })
    }

    pub fn counts_nothing(&self) -> bool {
        self.columns.iter().all(Vec::is_empty)
    }

    /// Before Linux 5.17, BPF reads about the machine's uptime as the enabled time of a group that
    /// has not been on the PMU yet. No group is enabled for longer than its cgroup ran.
    pub(super) fn correct_enabled_times(&self, row: &mut [u64]) {
        /// The two times come from different clocks.
        const TOLERANCE_NS: u64 = 100_000_000;
        let time = row[Shape::TIME as usize];
        for part in self.columns.iter().flatten() {
            if row[part.enabled] > time.saturating_add(time / 100).saturating_add(TOLERANCE_NS) {
                row[part.enabled] = time;
            }
        }
    }

    /// The enabled and running words of each hardware group that is open on every CPU.
    pub(super) fn times_on_every_cpu(&self) -> Vec<(usize, usize)> {
        let groups = self.groups.iter().filter(|group| group.cpus.is_none());
        let parts = groups.filter_map(|group| self.columns[group.members[0].event?].first());
        let times = parts.map(|part| (part.enabled, part.running));
        times.filter(|(enabled, running)| enabled != running).collect()
    }

    /// A core type's PMU lists only the CPUs that are online, so one that comes later is added.
    pub(super) fn widen(&mut self, pmus: &[Pmu]) {
        for own in self.groups.iter_mut().filter_map(|group| group.cpus.as_mut()) {
            let mut all =
                pmus.iter().filter(|pmu| pmu.is_core()).filter_map(|pmu| pmu.cpus.as_ref());
            if let Some(now) = all.find(|now| !now.and(own).is_empty()) {
                *own = own.iter().chain(now.iter()).collect();
            }
        }
    }

    fn lay_out(
        events: usize,
        software: &[Countable<'_>],
        hardware: &[Vec<Countable<'_>>],
        computed: &[(usize, Computed)],
        abilities: KernelFeatures,
        Extras { samples, has_histogram }: Extras,
    ) -> Self {
        let has = |kind| u64::from(computed.iter().any(|&(_, own)| own == kind));
        let members = |group: &[Countable<'_>]| group.len() as u64;
        // Without the helper, a clock in the group gives its running time. A second one, outside
        // it, gives its enabled time on a hybrid CPU, and in the same slices if those are sampled.
        let has_outer_clock = |group: &[Countable<'_>]| samples || group[0].encoding.cpus.is_some();
        let clocks = |group: &[Countable<'_>]| 1 + u64::from(has_outer_clock(group));
        let plain = |group: &Vec<Countable<'_>>| {
            if abilities.reads_times { members(group) - 1 } else { members(group) + clocks(group) }
        };
        let has_one_of = |mut all: Range<u64>| all.any(|which| has(Computed::Wait(which)) != 0);
        let waits = if has_one_of(Shape::WAITS..Shape::WAITS_AND_STALLS) {
            Shape::WAITS_AND_STALLS
        } else if has_one_of(0..Shape::WAITS) {
            Shape::WAITS
        } else {
            0
        };
        let shape = Shape {
            plain: members(software) + hardware.iter().map(plain).sum::<u64>(),
            timed: if abilities.reads_times { hardware.len() as u64 } else { 0 },
            clock_is_counter: (abilities.reads_times && !software.is_empty() && !samples).into(),
            switches: has(Computed::Switches),
            crossings: has(Computed::CgroupSwitches),
            waits,
            buckets: if has_histogram && waits != 0 { BUCKETS } else { 0 },
            samples: samples.into(),
        };

        let mut plan = Self {
            shape,
            columns: vec![Vec::new(); events],
            groups: Vec::new(),
            warnings: Vec::new(),
            trials: Arc::default(),
        };
        let time = Shape::TIME as usize;
        let word = |place: u64| Shape::plain_word(place) as usize;
        let counted = |count: usize, enabled, running| Part {
            error: samples.then(|| shape.variance_word(count as u64) as usize),
            ..Part::exact(count, enabled, running)
        };
        let mut places = 0..shape.plain;
        let mut place = || places.next().unwrap_or(shape.canary());
        let clock = |place| Member::new(Attr::software(PERF_COUNT_SW_CPU_CLOCK), place, None);

        let mut group = Group { members: Vec::new(), cpus: None, clocked: None };
        for one in software {
            let mut attr = one.attr;
            // A software counter is never multiplexed, and these would apply to its whole group.
            attr.modifiers.pinned = false;
            attr.modifiers.exclusive = false;
            let place = place();
            group.members.push(Member::new(attr, place, Some(one.event)));
            plan.columns[one.event].push(counted(word(place), time, time));
        }
        if !software.is_empty() {
            plan.groups.push(group);
        }

        for (index, countable) in (0..).zip(hardware) {
            let mut group = Group {
                members: Vec::new(),
                cpus: countable[0].encoding.cpus.clone(),
                clocked: None,
            };
            let leader = shape.timed_word(index) as usize;
            let mut enabled = leader + 1;
            let mut running = leader + 2;
            let mut inner_clock = None;
            if !abilities.reads_times {
                let inner = inner_clock.insert(clock(place()));
                enabled = time;
                running = word(inner.place);
                if has_outer_clock(countable) {
                    let outer = clock(place());
                    enabled = word(outer.place);
                    plan.groups.push(Group { members: vec![outer], ..group.clone() });
                }
                group.clocked = Some((enabled, running));
            }
            for one in countable {
                let is_timed = abilities.reads_times && group.members.is_empty();
                let place = if is_timed { shape.plain + index } else { place() };
                group.members.push(Member::new(one.attr, place, Some(one.event)));
                let count = if is_timed { leader } else { word(place) };
                plan.columns[one.event].push(counted(count, enabled, running));
            }
            group.members.extend(inner_clock);
            plan.groups.push(group);
        }

        for &(event, kind) in computed {
            let count = match kind {
                Computed::Time => Shape::TIME,
                Computed::Switches => shape.switches_word(),
                Computed::CgroupSwitches => shape.crossings_word(),
                Computed::Wait(which) => shape.wait_word(which),
            };
            plan.columns[event].push(Part::exact(count as usize, time, time));
        }
        plan
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::events::Encoding;

    impl Plan {
        pub fn of_one_sampled_event() -> Self {
            let encoding = &Encoding::default();
            let event = Countable { event: 0, encoding, attr: Attr::default(), trial_cpu: None };
            let abilities = KernelFeatures { reads_times: true, ..KernelFeatures::default() };
            let extras = Extras { samples: true, ..Extras::default() };
            Self::lay_out(1, &[event], &[], &[], abilities, extras)
        }
    }

    /// Events 0 and 1 on two core types, software event 2, and the clock as event 3.
    fn hybrid(reads_times: bool) -> Plan {
        let on = |cpus: &str| Encoding { cpus: cpus.parse().ok(), ..Encoding::default() };
        let (big, little, anywhere) = (on("0-1"), on("2-3"), on(""));
        let countable =
            |event, encoding| Countable { event, encoding, attr: Attr::default(), trial_cpu: None };
        let hardware = [&big, &little].map(|pmu| vec![countable(0, pmu), countable(1, pmu)]);
        Plan::lay_out(
            4,
            &[countable(2, &anywhere)],
            &hardware,
            &[(3, Computed::Time)],
            KernelFeatures { reads_times, ..KernelFeatures::default() },
            Extras::default(),
        )
    }

    #[test]
    fn an_enabled_time_that_is_the_machines_uptime_is_replaced() {
        const SECOND: u64 = 1_000_000_000;
        let plan = hybrid(true);
        let enabled = plan.columns[0][0].enabled;
        for (read, expected) in
            [(86_400 * SECOND, SECOND), (u64::MAX - 5, SECOND), (SECOND + 9, SECOND + 9), (7, 7)]
        {
            let mut row = vec![0; plan.shape.words() as usize];
            row[Shape::TIME as usize] = SECOND;
            row[enabled] = read;
            plan.correct_enabled_times(&mut row);
            assert_eq!(row[enabled], expected);
        }
    }

    #[test]
    fn each_counter_has_its_own_place_and_each_core_type_its_own_times() {
        for plan in [hybrid(true), hybrid(false)] {
            let mut places: Vec<_> = plan
                .groups
                .iter()
                .flat_map(|group| &group.members)
                .map(|member| member.place)
                .collect();
            places.sort_unstable();
            assert_eq!(places, (0..plan.shape.canary()).collect::<Vec<_>>());

            let ([big, little], [big_too, little_too]) =
                (&plan.columns[0][..], &plan.columns[1][..])
            else {
                panic!("{plan:?}")
            };
            assert_eq!((big.enabled, big.running), (big_too.enabled, big_too.running));
            let mut words = vec![big.enabled, big.running, little.enabled, little.running];
            words.extend(
                [big, little, big_too, little_too, &plan.columns[2][0], &plan.columns[3][0]]
                    .map(|part| part.count),
            );
            words.sort_unstable();
            assert_eq!(words, (0..plan.shape.words() as usize).collect::<Vec<_>>());
        }
    }
}
