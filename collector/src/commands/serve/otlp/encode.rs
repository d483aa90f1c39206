//! A snapshot as OTLP requests. Each cgroup is a resource, under the semantic conventions, and the
//! metrics are named so that Prometheus's translation gives the names of `/metrics`.

use std::{collections::BTreeMap, time::SystemTime};

use prost::Message as _;

use super::wire::{
    AnyValue, CUMULATIVE, KeyValue, Metric, Point, Request, Resource, ResourceMetrics, Scope,
    ScopeMetrics, Sum,
};
use crate::{
    commands::serve::{
        own::Family,
        snapshot::{Measure, Snapshot},
        totals::{Key, Series},
    },
    labels::{UNIT, field_of_pod_label},
};

/// About 1 MiB to a request, well under what receivers take.
const POINTS: usize = 3000;

/// Our labels and their attributes. Those in `cgroup.` have no convention.
const ATTRIBUTES: [(&str, &str); 12] = [
    ("runtime", "container.runtime.name"),
    ("container_id", "container.id"),
    ("container", "container.name"),
    ("image", "container.image.name"),
    ("pod_uid", "k8s.pod.uid"),
    ("pod", "k8s.pod.name"),
    ("namespace", "k8s.namespace.name"),
    ("qos", "k8s.pod.qos_class"),
    (UNIT, "systemd.unit.name"),
    ("job_id", "cgroup.job.id"),
    ("step", "cgroup.job.step"),
    ("within", "cgroup.within"),
];

pub struct Encoder<'a> {
    pub snapshot: &'a Snapshot,
    /// The attributes that every resource has.
    pub shared: &'a [(String, String)],
    /// When the daemon's own counters were zero.
    pub started: SystemTime,
}

fn text(key: &str, value: &str) -> KeyValue {
    KeyValue {
        key: key.into(),
        value: AnyValue { string_value: Some(value.into()), int_value: None },
    }
}

fn nanoseconds(time: SystemTime) -> u64 {
    time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_nanos() as u64
}

fn sum(data_points: Vec<Point>) -> Option<Sum> {
    Some(Sum { data_points, aggregation_temporality: CUMULATIVE, is_monotonic: true })
}

impl Encoder<'_> {
    pub fn requests(&self) -> impl Iterator<Item = Vec<u8>> {
        let own = self.snapshot.own.iter().map(|family| self.own(family)).collect();
        let cgroups = self.snapshot.series.chunks(POINTS / self.snapshot.events().count().max(1));
        let batches = cgroups.map(|batch| batch.iter().map(|one| self.cgroup(one)).collect());
        let mut own = Some(self.resource([], own));
        batches.chain([Vec::new()]).filter_map(move |mut resource_metrics: Vec<_>| {
            resource_metrics.extend(own.take());
            (!resource_metrics.is_empty()).then(|| Request { resource_metrics }.encode_to_vec())
        })
    }

    fn resource<'a>(
        &'a self,
        own: impl IntoIterator<Item = (String, &'a str)>,
        metrics: Vec<Metric>,
    ) -> ResourceMetrics {
        let shared = self.shared.iter().map(|(key, value)| (key.clone(), value.as_str()));
        let all: BTreeMap<_, _> = shared.chain(own).collect();
        let scope = Scope { name: "collector".into(), version: env!("CARGO_PKG_VERSION").into() };
        ResourceMetrics {
            resource: Resource {
                attributes: all.iter().map(|(key, value)| text(key, value)).collect(),
            },
            scope_metrics: ScopeMetrics { scope, metrics },
        }
    }

    fn point(&self, start: SystemTime, attributes: Vec<KeyValue>) -> Point {
        let (start_time_unix_nano, time_unix_nano) =
            (nanoseconds(start), nanoseconds(self.snapshot.time));
        Point { attributes, start_time_unix_nano, time_unix_nano, ..Point::default() }
    }

    fn cgroup(&self, ((path, cpu), series): &(Key, Series)) -> ResourceMetrics {
        let labels = &series.labels;
        let metric = |measure: Measure| {
            let points = self.snapshot.events_of(measure).filter_map(|(index, event)| {
                let number = measure.of(&series.totals[index])?;
                let mut attributes = vec![
                    text("cgroup", path),
                    text("kind", labels.kind().as_str()),
                    text("event", &event.name),
                ];
                let value = AnyValue { string_value: None, int_value: cpu.map(|cpu| cpu.0.into()) };
                attributes.extend(cpu.map(|_| KeyValue { key: "cpu".into(), value }));
                let point = self.point(series.start, attributes);
                Some(match measure {
                    Measure::Events => {
                        Point { as_int: Some(number.try_into().unwrap_or(i64::MAX)), ..point }
                    }
                    _ => Point { as_double: Some(number as f64 / 1e9), ..point },
                })
            });
            let (name, unit) = match measure {
                Measure::Events => ("cgroup.perf.events", "{event}"),
                Measure::Seconds => ("cgroup.perf.event", "s"),
                Measure::Enabled => ("cgroup.perf.enabled", "s"),
                Measure::Running => ("cgroup.perf.running", "s"),
            };
            let points = Some(points.collect::<Vec<_>>()).filter(|points| !points.is_empty())?;
            let description = measure.help().into();
            Some(Metric {
                name: name.into(),
                description,
                unit: unit.into(),
                gauge: None,
                sum: sum(points),
            })
        };

        let fixed = ATTRIBUTES
            .into_iter()
            .filter_map(|(label, key)| Some((key.into(), labels.get(label)?)));
        let in_pod = labels
            .get("pod")
            .and(labels.get("container"))
            .map(|name| ("k8s.container.name".into(), name));
        let of_pod = self.snapshot.style.pod_labels.iter().filter_map(|key| {
            Some((format!("k8s.pod.label.{key}"), labels.get(&field_of_pod_label(key))?))
        });
        let attributes =
            fixed.chain(in_pod).chain(of_pod).chain([("process.linux.cgroup".into(), &**path)]);
        self.resource(attributes, Measure::ALL.into_iter().filter_map(metric).collect())
    }

    fn own(&self, family: &Family) -> Metric {
        let points = family.samples.iter().map(|(labels, value)| {
            let attributes = labels.iter().map(|(key, value)| text(key, value)).collect();
            Point { as_double: Some(*value), ..self.point(self.started, attributes) }
        });
        let (stem, data_points) = (family.name.strip_suffix("_total"), points.collect());
        let name = stem.unwrap_or(family.name);
        let in_unit = |(ending, unit)| Some((name.strip_suffix(ending)?, unit));
        let (name, unit) = [("_seconds", "s"), ("_bytes", "By")]
            .into_iter()
            .find_map(in_unit)
            .unwrap_or((name, ""));
        let (gauge, sum) = match stem {
            Some(_) => (None, sum(data_points)),
            None => (Some(Sum { data_points, ..Sum::default() }), None),
        };
        Metric {
            name: name.replacen('_', ".", 1),
            description: family.help.into(),
            unit: unit.into(),
            gauge,
            sum,
        }
    }
}
