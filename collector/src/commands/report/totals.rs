//! Adding reports up. Memory grows with the groups and their hosts, and not with the rows.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
    time::{Duration, SystemTime},
};

use anyhow::{Result, ensure};

use super::{
    args::Args,
    coverage::{Coverage, Stretch},
    groups::{CGROUP, CPU, CPU_MODEL, Group, Grouping, HOST},
};
use crate::{
    Labels,
    events::{Event, EventSet},
    labels,
    model::{Count, Interval, Report, Row, RowKey, Status, Sum},
    output::Origin,
    stored::{check_events, check_labels},
};

const TOO_LARGE: &str = "a total passes 2^64; take a shorter range, or add host to --group-by";

/// One group on one host.
#[derive(Default)]
struct Sums {
    /// The rows in which a cgroup ran.
    busy: u64,
    /// By event: the sum, and how many of those rows had the event.
    counts: Vec<(Count, u64)>,
    labels: Option<Arc<Labels>>,
}

#[derive(Default)]
pub struct Totals {
    events: Vec<Event>,
    figures: Vec<String>,
    labels: Vec<String>,
    sums: HashMap<(Group, Arc<str>), Sums>,
    hosts: BTreeMap<Arc<str>, Coverage>,
    origins: Vec<Origin>,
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
}

impl Summary {
    pub fn stretch(&self) -> Stretch {
        Coverage::union(self.hosts.values())
    }
}

fn add(a: Count, b: Count) -> Result<Count> {
    let sum = Sum::from_iter([a, b]);
    ensure!(!sum.has_overflowed, TOO_LARGE);
    Ok(sum.to_count())
}

pub fn note<T: PartialEq + Clone>(list: &mut Vec<T>, item: &T) {
    list.extend((!list.contains(item)).then(|| item.clone()));
}

impl Totals {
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
        report.events().metrics().iter().for_each(|metric| note(&mut self.figures, &metric.name));
        report.label_names().iter().for_each(|name| note(&mut self.labels, name));
        check_events(self.events.len() + self.figures.len())?;
        check_labels(self.labels.len())?;
        note(&mut self.origins, origin);
        self.hosts.entry(host.clone()).or_default().add(Stretch::of(&report));
        grouping.split(&mut report, (host, origin), |group, row, counts| {
            let sums = self.sums.entry((group, host.clone())).or_default();
            sums.counts.resize(self.events.len(), (Count::NOT_SUPPORTED, 0));
            sums.labels = row.shared().1.cloned();
            let is_busy = counts.iter().any(|count| !count.is_blank());
            sums.busy += u64::from(is_busy);
            for (&column, &count) in columns.iter().zip(counts) {
                let (sum, rows) = &mut sums.counts[column];
                *sum = add(*sum, count)?;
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
            "the files count {} in different units; report them apart",
            event.name
        );
        own.scale = ours.or(event.scale).or(own.scale);
        Ok(column)
    }

    /// `with_names` if the rows are to have each cgroup's labels.
    pub fn finish(self, args: &Args, grouping: &Grouping, with_names: bool) -> Result<Summary> {
        let mut events = EventSet::from_stored(self.events.clone());
        if args.events.is_empty() && args.metrics.is_empty() {
            self.figures.iter().for_each(|name| _ = events.stored_metric(name));
        } else {
            events = events.narrowed(&args.events, &args.metrics)?;
        }
        let column = |event: &Event| self.events.iter().position(|own| own.name == event.name);
        let columns: Vec<_> = events.events().iter().filter_map(column).collect();
        let (events, mut fields) = (Arc::new(events), Vec::new());
        if with_names && grouping.has(CGROUP) {
            fields = labels::FIELDS.map(String::from).into();
            self.labels.iter().for_each(|name| note(&mut fields, name));
        }
        grouping.names.iter().for_each(|name| note(&mut fields, name));
        let fields: Arc<[_]> = fields.into();

        let mut groups = BTreeMap::<_, BTreeMap<_, _>>::new();
        for ((group, host), sums) in self.sums {
            groups.entry(group).or_default().insert(host, sums);
        }
        let (mut totals, mut gaps, mut stretches) = (Vec::new(), BTreeSet::new(), HashMap::new());
        for (group, by_host) in groups {
            let mut counts = Vec::new();
            for &column in &columns {
                let (count, is_whole) = over_hosts(by_host.values(), column)?;
                gaps.extend((!is_whole).then_some(self.events[column].name.as_str()));
                counts.push(count);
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
            let hosts: Vec<_> = by_host.into_keys().collect();
            let stretch = *stretches
                .entry(hosts.clone())
                .or_insert_with(|| Coverage::union(hosts.iter().map(|host| &self.hosts[host])));
            let end = SystemTime::UNIX_EPOCH + Duration::from_nanos(stretch.end.cast_unsigned());
            let interval = Interval {
                end,
                duration: stretch.duration(),
                skew: Duration::ZERO,
                cpus: Vec::new(),
            };
            totals.push(Total {
                group,
                hosts,
                report: Report::of_rows(
                    interval,
                    events.clone(),
                    fields.clone(),
                    vec![(row_key, counts)],
                ),
            });
        }

        let mut warnings = Vec::from_iter(gaps.into_iter().map(|event| {
            format!("{event} was not counted on all the hosts, or in all the runs, that make some rows, which so have no value for it; add host to --group-by, or give only the runs that have it")
        }));
        let is_blank =
            |index: usize| totals.iter().all(|total| total.group.names[index].is_empty());
        let blank = grouping.names.iter().enumerate().filter(|&(index, _)| is_blank(index));
        warnings.extend(blank.map(|(_, name)| format!("no row has a {name}; Parquet has the names that were known, CSV and JSON Lines only with --names")));
        if grouping.has(CPU) && totals.iter().any(|total| total.group.cpu.is_none()) {
            warnings.push(
                "some runs were not stored with --per-cpu, and their rows have no CPU".into(),
            );
        }
        let is_mixed = totals.iter().any(|total| total.hosts.len() > 1) && !grouping.has(HOST);
        if is_mixed && self.origins.iter().any(|origin| origin.cpu_model.is_none()) {
            warnings.push(format!("some files do not record a {CPU_MODEL}, so counts of different CPU models may be mixed; add host to --group-by to keep them apart"));
        }
        Ok(Summary { events, totals, hosts: self.hosts, origins: self.origins, warnings })
    }
}

/// One event's total, and whether it is whole. One that is not has no value: it would be too low,
/// and so would make every ratio wrong.
fn over_hosts<'a>(hosts: impl Iterator<Item = &'a Sums>, column: usize) -> Result<(Count, bool)> {
    let (mut total, mut is_whole) = (Count::NOT_SUPPORTED, true);
    for sums in hosts {
        let (count, rows) = sums.counts.get(column).copied().unwrap_or((Count::NOT_SUPPORTED, 0));
        is_whole &= rows == sums.busy && count.status != Status::NotCounted;
        total = add(total, count)?;
    }
    if is_whole || total.value.is_none() {
        return Ok((total, true));
    }
    Ok((Count { value: None, self_value: None, status: Status::NotCounted, ..total }, false))
}
