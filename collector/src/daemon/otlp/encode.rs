//! A snapshot as OTLP requests. Each cgroup is a resource, under the semantic conventions, and the
//! metrics are named so that Prometheus's translation gives the names of `/metrics`.

use std::{collections::BTreeMap, time::SystemTime};

use prost::Message as _;

use super::wire::{
    AnyValue, ArrayValue, CUMULATIVE, KeyValue, Metric, Point, Request, Resource, ResourceMetrics,
    Scope, ScopeMetrics, Sum,
};
use crate::{
    daemon::{
        exposition::info_labels,
        self_metrics::Family,
        snapshot::{Measure, Snapshot, Value},
        totals::{Key, Series},
    },
    labels::{UNIT, field_of_pod_label},
};

/// About 1 MiB to a request, well under what receivers take.
const POINTS: usize = 3000;

/// Our labels and their attributes. Those in `cgroup.` have no convention.
const ATTRIBUTES: [(&str, &str); 11] = [
    ("runtime", "container.runtime.name"),
    ("container_id", "container.id"),
    ("container", "container.name"),
    ("pod_uid", "k8s.pod.uid"),
    ("pod", "k8s.pod.name"),
    ("namespace", "k8s.namespace.name"),
    ("qos", "k8s.pod.qos_class"),
    (UNIT, "systemd.unit.name"),
    ("job_id", "cgroup.job.id"),
    ("step", "cgroup.job.step"),
    ("within", "cgroup.within"),
];

pub const NODE_NAME: &str = "k8s.node.name";

/// The starts of the daemon's own counters that `--state` keeps, as it does the cgroups'.
const KEPT: [&str; 9] = [
    "collector_series_dropped",
    "collector_unattributed",
    "collector_lost_changes",
    "collector_read_errors",
    "collector_hook",
    "collector_overhead",
    "collector_counted",
    "collector_sampled",
    "collector_neighbours",
];

pub struct Encoder<'a> {
    pub snapshot: &'a Snapshot,
    /// The attributes that every resource has.
    pub shared: &'a [(String, String)],
    /// When the daemon's own counters were zero.
    pub started: SystemTime,
}

fn string(value: &str) -> AnyValue {
    AnyValue { string_value: Some(value.into()), ..AnyValue::default() }
}

fn text(key: &str, value: &str) -> KeyValue {
    KeyValue { key: key.into(), value: string(value) }
}

/// The conventions keep an image's name, tag and digest apart.
fn image(reference: &str) -> Vec<KeyValue> {
    let list = |key: &str, one: &str| {
        let array_value = Some(ArrayValue { values: vec![string(one)] });
        KeyValue { key: key.into(), value: AnyValue { array_value, ..AnyValue::default() } }
    };
    if reference.starts_with("sha256:") {
        return vec![text("container.image.id", reference)];
    }
    let (rest, digest) =
        reference.split_once('@').map_or((reference, None), |(rest, _)| (rest, Some(reference)));
    // A colon before a slash is that of a registry's port.
    let (name, tag) = rest.rsplit_once(':').filter(|(_, tag)| !tag.contains('/')).unzip();
    let all = [
        Some(text("container.image.name", name.unwrap_or(rest))),
        tag.map(|tag| list("container.image.tags", tag)),
        digest.map(|digest| list("container.image.repo_digests", digest)),
    ];
    all.into_iter().flatten().collect()
}

fn nanoseconds(time: SystemTime) -> u64 {
    time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_nanos() as u64
}

fn sum(data_points: Vec<Point>) -> Option<Sum> {
    Some(Sum { data_points, aggregation_temporality: CUMULATIVE, is_monotonic: true })
}

impl Encoder<'_> {
    pub fn requests(&self) -> impl Iterator<Item = Vec<u8>> {
        let own = self.snapshot.families.iter().map(|family| self.own(family)).collect();
        let all = Vec::from_iter(self.snapshot.series.chunk_by(|a, b| a.0.0 == b.0.0));
        let points = all.first().map_or(0, |cpus| cpus.len()) * self.snapshot.events().count() + 1;
        let mut cgroups = all.into_iter().map(|cpus| self.cgroup(cpus));
        let batches = std::iter::from_fn(move || {
            Some(Vec::from_iter(cgroups.by_ref().take(POINTS.div_ceil(points))))
                .filter(|batch| !batch.is_empty())
        });
        let mut own = Some(self.resource([], own));
        batches.chain([Vec::new()]).filter_map(move |mut resource_metrics: Vec<_>| {
            resource_metrics.extend(own.take());
            (!resource_metrics.is_empty()).then(|| Request { resource_metrics }.encode_to_vec())
        })
    }

    fn resource(
        &self,
        own: impl IntoIterator<Item = KeyValue>,
        metrics: Vec<Metric>,
    ) -> ResourceMetrics {
        let shared = self.shared.iter().map(|(key, value)| text(key, value));
        let all: BTreeMap<_, _> = shared.chain(own).map(|pair| (pair.key.clone(), pair)).collect();
        let scope = Scope { name: "collector".into(), version: env!("CARGO_PKG_VERSION").into() };
        ResourceMetrics {
            resource: Resource { attributes: all.into_values().collect() },
            scope_metrics: ScopeMetrics { scope, metrics },
        }
    }

    fn point(&self, start: SystemTime, attributes: Vec<KeyValue>) -> Point {
        let (start_time_unix_nano, time_unix_nano) =
            (nanoseconds(start), nanoseconds(self.snapshot.time));
        Point { attributes, start_time_unix_nano, time_unix_nano, ..Point::default() }
    }

    /// `cpus` are the series of one cgroup.
    fn cgroup(&self, cpus: &[(Key, Series)]) -> ResourceMetrics {
        let ((path, _), Series { labels, start, .. }) = &cpus[0];
        let metric = |measure: Measure| {
            let all = cpus.iter().flat_map(|one| {
                self.snapshot.members(measure, path).map(move |event| (one, event))
            });
            let points = all.filter_map(|(((_, cpu), series), member)| {
                let number = measure.of(&series.totals[member.index])?;
                let mut attributes =
                    vec![text("cgroup", path), text("kind", labels.kind().as_str())];
                attributes.extend(member.label.iter().map(|(name, value)| text(name, value)));
                let value =
                    AnyValue { int_value: cpu.map(|cpu| cpu.0.into()), ..AnyValue::default() };
                attributes.extend(cpu.map(|_| KeyValue { key: "cpu".into(), value }));
                let point = self.point(series.start, attributes);
                Some(match number {
                    Value::Nanoseconds(ns) => Point { as_double: Some(ns as f64 / 1e9), ..point },
                    Value::Float(float) => Point { as_double: Some(float), ..point },
                    Value::Count(count) => {
                        Point { as_int: Some(count.try_into().unwrap_or(i64::MAX)), ..point }
                    }
                })
            });
            let (name, unit) = match measure {
                Measure::Events => ("cgroup.perf.events", "{event}"),
                Measure::Seconds => ("cgroup.perf.event", "s"),
                Measure::Enabled => ("cgroup.perf.enabled", "s"),
                Measure::Running => ("cgroup.perf.running", "s"),
                Measure::SquaredError => ("cgroup.perf.squared_error", ""),
                Measure::TopdownSlots => ("cgroup.topdown.slots", "{slot}"),
                Measure::DramReadBytes => ("cgroup.dram.read", "By"),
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

        let fixed =
            ATTRIBUTES.into_iter().filter_map(|(label, key)| Some(text(key, labels.get(label)?)));
        let in_pod = labels
            .get("pod")
            .and(labels.get("container"))
            .map(|name| text("k8s.container.name", name));
        let of_pod = self.snapshot.style.pod_labels.iter().filter_map(|key| {
            Some(text(&format!("k8s.pod.label.{key}"), labels.get(&field_of_pod_label(key))?))
        });
        let of_image = labels.get("image").into_iter().flat_map(image);
        let has_node = self.shared.iter().any(|(key, _)| key == NODE_NAME);
        let node = labels.get("pod_uid").and(crate::host::given_name()).filter(|_| !has_node);
        let attributes = fixed
            .chain(node.map(|name| text(NODE_NAME, name)))
            .chain(in_pod)
            .chain(of_pod)
            .chain(of_image)
            .chain([text("cgroup.path", path)]);

        // Prometheus keeps no resource's attributes with its series, so the names come as there
        // too.
        let names = info_labels(self.snapshot, path, labels);
        let names = names.map(|(key, value)| text(key, &value)).collect();
        let data_points = vec![Point { as_int: Some(1), ..self.point(*start, names) }];
        let info = Metric {
            name: "cgroup.info".into(),
            description: "What is known of a cgroup.".into(),
            gauge: Some(Sum { data_points, ..Sum::default() }),
            ..Metric::default()
        };
        self.resource(
            attributes,
            Measure::ALL.into_iter().filter_map(metric).chain([info]).collect(),
        )
    }

    fn own(&self, family: &Family) -> Metric {
        let is_kept = KEPT.iter().any(|start| family.name.starts_with(start));
        let root = self.snapshot.series.iter().find(|((path, _), _)| is_kept && &**path == "/");
        let start = root.map_or(self.started, |(_, series)| series.start);
        let points = family.samples.iter().map(|(labels, value)| {
            let attributes = labels.iter().map(|(key, value)| text(key, value)).collect();
            Point { as_double: Some(*value), ..self.point(start, attributes) }
        });
        let (stem, data_points) = (family.name.strip_suffix("_total"), points.collect());
        let name = stem.unwrap_or(family.name);
        let in_unit = |(ending, unit)| Some((name.strip_suffix(ending)?, unit));
        let (name, unit) = [("_seconds", "s"), ("_bytes", "By")]
            .into_iter()
            .find_map(in_unit)
            .unwrap_or((name, ""));
        // Two metrics must not share a name, whatever their units.
        let is_taken = self.snapshot.families.iter().any(|other| other.name == name);
        let name = stem.filter(|_| is_taken).unwrap_or(name);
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_image_is_split_as_the_conventions_ask() {
        let parts = |reference| {
            let part = |KeyValue { key, value }| {
                let value = value
                    .array_value
                    .and_then(|mut list| list.values.pop()?.string_value)
                    .or(value.string_value);
                format!("{}={}", &key["container.image.".len()..], value.unwrap())
            };
            Vec::from_iter(image(reference).into_iter().map(part)).join(" ")
        };
        assert_eq!(parts("nginx:1.27"), "name=nginx tags=1.27");
        assert_eq!(parts("host:5000/a/b"), "name=host:5000/a/b");
        assert_eq!(parts("a@sha256:1f"), "name=a repo_digests=a@sha256:1f");
        assert_eq!(parts("sha256:1f"), "id=sha256:1f");
    }
}
