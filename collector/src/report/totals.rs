//! Adding reports up. Memory grows with the groups and their hosts, and not with the rows.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
    time::{Duration, SystemTime},
};

use anyhow::{Result, ensure};
use collector_common::Shape;

use super::{
    coverage::{Coverage, Span},
    formulas::{Formulas, Used},
    groups::{CGROUP, CPU, CPU_MODEL, Group, Grouping, HOST},
    options::Options,
    samples::Samples,
};
use crate::{
    error::Failure,
    events::{Event, EventSet},
    labels::{self, Labels},
    model::{Count, Interval, LossEvents, Report, Row, RowKey, Status, Sum, Waits},
    output::Origin,
    stored::{check_events, check_labels},
};

/// One event of one group on one host.
#[derive(Clone, Copy)]
struct EventSum {
    sum: Sum,
    /// How many of the group's busy rows had the event.
    rows: u64,
}

impl Default for EventSum {
    /// A run that lacks an event is like a machine that does not support it.
    fn default() -> Self {
        Self { sum: Count::NOT_SUPPORTED.into(), rows: 0 }
    }
}

/// One group on one host.
#[derive(Default)]
struct Sums {
    /// The rows in which a cgroup ran.
    busy_rows: u64,
    events: Vec<EventSum>,
    labels: Option<Arc<Labels>>,
    formulas: Used,
    waits: Waits,
}

#[derive(Default)]
pub struct Totals {
    events: Vec<Event>,
    has_errors: bool,
    /// Some report that was added lacks what its cgroups waited behind, or the groups are not cgroups.
    lacks_waits: bool,
    formulas: Formulas,
    labels: Vec<String>,
    sums: HashMap<(Group, Arc<str>), Sums>,
    hosts: BTreeMap<Arc<str>, Coverage>,
    origins: Vec<Origin>,
    /// Only a comparison needs them.
    pub samples: Option<Samples>,
}

/// A group's total, as a report of one row.
pub struct Total {
    pub group: Group,
    pub hosts: Vec<Arc<str>>,
    pub report: Report,
}

impl Total {
    pub fn row(&self) -> Row<'_> {
        self.report.rows().next().expect("it was made with a row")
    }
}

pub struct Summary {
    pub events: Arc<EventSet>,
    pub totals: Vec<Total>,
    pub hosts: BTreeMap<Arc<str>, Coverage>,
    pub origins: Vec<Origin>,
    pub warnings: Vec<String>,
    /// Empty, except in a comparison.
    pub samples: Samples,
    /// `totals` are in the order that the user has chosen.
    pub is_sorted: bool,
}

impl Summary {
    pub fn span(&self) -> Span {
        Coverage::union(self.hosts.values())
    }
}

pub fn push_unique<T: PartialEq + Clone>(list: &mut Vec<T>, item: &T) {
    if !list.contains(item) {
        list.push(item.clone());
    }
}

impl Totals {
    pub fn new(keeps_samples: bool) -> Self {
        Self { samples: keeps_samples.then(Samples::default), ..Self::default() }
    }

    pub fn is_empty(&self) -> bool {
        self.hosts.is_empty()
    }

    pub fn add(
        &mut self,
        grouping: &mut Grouping,
        mut report: Report,
        host: &Arc<str>,
        origin: &Origin,
    ) -> Result<()> {
        let columns = report.events().events().iter().map(|event| self.column(event));
        let columns = columns.collect::<Result<Vec<_>>>()?;
        let formulas = self.formulas.add(&report.events);
        self.has_errors |= report.events.has_errors();
        self.lacks_waits |= !report.has_waits() || !grouping.has(CGROUP) || grouping.has(CPU);
        let mut last_cgroup = None;
        for name in report.label_names() {
            push_unique(&mut self.labels, name);
        }
        check_events(self.events.len() + self.formulas.all.len())?;
        check_labels(self.labels.len())?;
        push_unique(&mut self.origins, origin);
        self.hosts.entry(host.clone()).or_default().add(Span::of(&report));
        grouping.split(&mut report, (host, origin), |group, row, counts| {
            if let Some(samples) = &mut self.samples {
                samples.add(&group, &columns, counts);
            }
            let sums = self.sums.entry((group, host.clone())).or_default();
            sums.events.resize(self.events.len(), EventSum::default());
            sums.labels = row.shared().1.cloned();
            sums.formulas.extend(&formulas);
            // A cgroup's rows for each CPU share its waits.
            if let Some(waits) = row.waits().filter(|_| !self.lacks_waits)
                && last_cgroup.replace(row.shared().0.clone()).as_deref() != Some(row.cgroup())
            {
                sums.waits.add(waits);
            }
            let is_busy = counts.iter().any(|count| !count.is_blank());
            sums.busy_rows += u64::from(is_busy);
            for (&column, &count) in columns.iter().zip(counts) {
                let EventSum { sum, rows } = &mut sums.events[column];
                sum.add(count);
                *rows += u64::from(is_busy && count.status != Status::NotSupported);
            }
            Ok(())
        })
    }

    fn column(&mut self, event: &Event) -> Result<usize> {
        let Some(column) = self.events.iter().position(|own| own.name == event.name) else {
            self.events.push(event.clone());
            return Ok(self.events.len() - 1);
        };
        let own = &mut self.events[column];
        // A scale shows only in a row whose value is not 0.
        let [ours, theirs] =
            [own.scale, event.scale].map(|scale| scale.filter(|&scale| scale != 0.0));
        ensure!(
            own.unit == event.unit
                && ours.zip(theirs).is_none_or(|(a, b)| (a / b - 1.0).abs() < 1e-3),
            Failure::new(format!("the files count {} in different units", event.name))
                .with_hint("report them separately")
        );
        own.scale = ours.or(event.scale).or(own.scale);
        Ok(column)
    }

    /// The names of the labels that the totals have as fields.
    fn label_fields(&self, options: &Options, grouping: &Grouping) -> Arc<[String]> {
        let mut fields = Vec::new();
        if options.with_names && grouping.has(CGROUP) {
            fields = labels::FIELDS.map(String::from).into();
            for name in &self.labels {
                push_unique(&mut fields, name);
            }
        }
        for name in &grouping.names {
            push_unique(&mut fields, name);
        }
        fields.into()
    }

    pub fn finish(mut self, options: &Options, grouping: &Grouping) -> Result<Summary> {
        let mut events = EventSet::from_stored(self.events.clone());
        if options.wants_all_events() {
            for metric in &self.formulas.all {
                events.add_stored_metric(metric);
            }
        } else {
            events = events.narrowed(&options.events, &options.metrics, &self.formulas.all)?;
        }
        let column = |event: &Event| self.events.iter().position(|own| own.name == event.name);
        let columns: Vec<_> = events.events().iter().filter_map(column).collect();
        let events = Arc::new(events.with_errors(self.has_errors));
        let fields = self.label_fields(options, grouping);

        let has_waits = !self.lacks_waits && LossEvents::of(&events).index(Shape::WAITED).is_some();

        let mut groups = BTreeMap::<_, BTreeMap<_, _>>::new();
        for ((group, host), sums) in self.sums {
            groups.entry(group).or_default().insert(host, sums);
        }
        let mut totals = Vec::new();
        let mut incomplete_events = BTreeSet::new();
        let mut spans = HashMap::new();
        for (group, by_host) in groups {
            let is_host = *group.cgroup == *crate::HOST;
            if events.events().iter().all(|event| event.is_package_wide() != is_host) {
                continue;
            }
            let mut counts = Vec::new();
            for &column in &columns {
                let total = over_hosts(by_host.values(), column)?;
                if total.is_incomplete {
                    incomplete_events
                        .insert((&self.events[column].name, self.events[column].is_operand));
                }
                counts.push(total.count);
            }
            let own = by_host
                .values()
                .find_map(|sums| sums.labels.as_deref())
                .filter(|_| grouping.has(CGROUP));
            let names = grouping.names.iter().zip(&group.names);
            let labels = names.fold(own.cloned().unwrap_or_default(), |labels, (name, value)| {
                labels.with(name, value)
            });
            let row_key = RowKey {
                cgroup: group.cgroup.clone(),
                pid: group.pid,
                cpu: group.cpu,
                labels: Some(labels.into()),
            };
            let used = by_host.values().flat_map(|sums| &sums.formulas).copied().collect();
            let mut waits = Waits::default();
            for sums in by_host.values() {
                waits.add(&sums.waits);
            }
            let hosts: Vec<_> = by_host.into_keys().collect();
            let span = *spans
                .entry(hosts.clone())
                .or_insert_with(|| Coverage::union(hosts.iter().map(|host| &self.hosts[host])));
            let end = SystemTime::UNIX_EPOCH + Duration::from_nanos(span.end.cast_unsigned());
            let interval =
                Interval { end, duration: span.duration(), skew: Duration::ZERO, cpus: Vec::new() };
            let events = self.formulas.for_group(&events, used);
            let mut report =
                Report::of_rows(interval, events, fields.clone(), vec![(row_key, counts)]);
            report.waits = has_waits.then(|| [(group.cgroup.clone(), waits)].into());
            totals.push(Total { group, hosts, report });
        }

        let mut warnings = Vec::from_iter(self.formulas.warnings());
        // Where the formulas differ, so do their events, which needs no warning of its own.
        incomplete_events.retain(|&(_, is_operand)| !is_operand || warnings.is_empty());
        for (event, _) in incomplete_events {
            warnings.push(format!(
                "some rows have no value for {event}, because it was not counted on all \
                 their hosts or in all their runs; add host to --group-by, or give only \
                 the runs that have it"
            ));
        }
        warnings.extend(grouping_warnings(&totals, grouping, &self.origins));
        let mut samples = self.samples.unwrap_or_default();
        samples.events = self.events.iter().map(|event| event.name.clone()).collect();
        let Self { hosts, origins, .. } = self;
        Ok(Summary { events, totals, hosts, origins, warnings, samples, is_sorted: false })
    }
}

/// Warnings about fields that the files lack.
fn grouping_warnings(totals: &[Total], grouping: &Grouping, origins: &[Origin]) -> Vec<String> {
    let mut warnings = Vec::new();
    for (index, name) in grouping.names.iter().enumerate() {
        if totals.iter().all(|total| total.group.names[index].is_empty()) {
            warnings.push(format!(
                "no row has a {name}; Parquet files have every name that was known, but CSV \
                 and JSON Lines have names only if they were written with --names"
            ));
        }
    }
    if grouping.has(CPU) && totals.iter().any(|total| total.group.cpu.is_none()) {
        warnings.push("some runs were stored without --per-cpu, so their rows have no CPU".into());
    }
    let mixes_hosts = totals.iter().any(|total| total.hosts.len() > 1) && !grouping.has(HOST);
    if mixes_hosts && origins.iter().any(|origin| origin.cpu_model.is_none()) {
        warnings.push(format!(
            "some files do not record a {CPU_MODEL}, so counts of different CPU models may be \
             mixed; add host to --group-by to show them separately"
        ));
    }
    warnings
}

struct EventTotal {
    count: Count,
    /// The value was dropped because some host or run lacks the event. It would be too low, and so
    /// would make every ratio wrong.
    is_incomplete: bool,
}

fn over_hosts<'a>(hosts: impl Iterator<Item = &'a Sums>, column: usize) -> Result<EventTotal> {
    let mut total = Sum::default();
    let mut lacks_a_part = false;
    for sums in hosts {
        let EventSum { sum, rows } = sums.events.get(column).copied().unwrap_or_default();
        // A sample that has missed the event is a part of the total's error.
        let is_uncounted = sum.status() == Status::NotCounted && sum.squared_error == 0;
        lacks_a_part |= rows != sums.busy_rows || is_uncounted;
        total.add(sum);
    }
    ensure!(
        !total.has_overflowed,
        Failure::new("a total is larger than 2^64")
            .with_hint("use a shorter time range, or add host to --group-by")
    );
    let mut count = total.to_count();
    let is_incomplete = lacks_a_part && count.value.is_some();
    if is_incomplete {
        count = Count { value: None, self_value: None, status: Status::NotCounted, ..count };
    }
    Ok(EventTotal { count, is_incomplete })
}
