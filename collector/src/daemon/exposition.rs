//! Prometheus's text format and OpenMetrics, generated a chunk at a time as the reader takes them.

use std::{borrow::Cow, io::Write as _, sync::Arc};

use super::{
    snapshot::{Measure, Member, Snapshot, Value, WaitHistogram},
    totals::{Key, Series},
};
use crate::{Labels, labels::UNIT, model::Histogram};

/// Small enough to stay in the cache on its way to the compressor or the socket.
const CHUNK: usize = 64 << 10;

const WAITS: &str = "cgroup_runqueue_wait_seconds";
const WAITS_HELP: &str = "How long the tasks of the cgroup and its descendants waited for a CPU each time, throttled time included.";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dialect {
    Prometheus,
    OpenMetrics,
}

impl Dialect {
    pub fn content_type(self) -> &'static str {
        match self {
            Self::Prometheus => "text/plain; version=0.0.4; charset=utf-8",
            Self::OpenMetrics => "application/openmetrics-text; version=1.0.0; charset=utf-8",
        }
    }
}

/// A family that has lines for each cgroup.
#[derive(Clone, Copy)]
enum Section {
    PerEvent(Measure),
    Info,
    CadvisorEvents,
    CadvisorRatio,
}

impl Section {
    fn name_and_help(self) -> (&'static str, &'static str) {
        match self {
            Self::PerEvent(measure) => (
                match measure {
                    Measure::Events => "cgroup_perf_events_total",
                    Measure::Seconds => "cgroup_perf_event_seconds_total",
                    Measure::Enabled => "cgroup_perf_enabled_seconds_total",
                    Measure::Running => "cgroup_perf_running_seconds_total",
                    Measure::SquaredError => "cgroup_perf_squared_error_total",
                    Measure::TopdownSlots => "cgroup_topdown_slots_total",
                    Measure::DramReadBytes => "cgroup_dram_read_bytes_total",
                },
                measure.help(),
            ),
            Self::Info => (
                "cgroup_info",
                "Names of the cgroup, such as its pod, container and unit, as labels. Always 1.",
            ),
            Self::CadvisorEvents => (
                "container_perf_events_total",
                "Count of a perf event in the cgroup, scaled for multiplexing, with cAdvisor's labels.",
            ),
            Self::CadvisorRatio => (
                "container_perf_events_scaling_ratio",
                "Fraction of the cgroup's CPU time during which the event had a hardware counter.",
            ),
        }
    }
}

/// Yields the text in chunks.
pub struct Exposition {
    snapshot: Arc<Snapshot>,
    dialect: Dialect,
    /// Those that are left, the next one last, and how far that one has come.
    sections: Vec<Section>,
    done: usize,
    has_ended: bool,
}

impl Exposition {
    pub fn new(snapshot: Arc<Snapshot>, dialect: Dialect) -> Self {
        let used = Measure::ALL.into_iter().filter(|&one| snapshot.has(one));
        let cadvisor = [Section::CadvisorEvents, Section::CadvisorRatio];
        let others = cadvisor.into_iter().filter(|_| snapshot.style.cadvisor);
        let sections =
            used.map(Section::PerEvent).chain([Section::Info]).chain(others).rev().collect();
        Self { snapshot, dialect, sections, done: 0, has_ended: false }
    }

    fn head(&self, out: &mut Vec<u8>, name: &str, help: &str) {
        let is_open = self.dialect == Dialect::OpenMetrics;
        let (family, kind) = match (name.strip_suffix("_total"), name.strip_suffix("_info")) {
            (Some(stem), _) => (if is_open { stem } else { name }, "counter"),
            (_, Some(stem)) if is_open => (stem, "info"),
            _ => (name, "gauge"),
        };
        // A `Vec` takes any write.
        let _ = writeln!(out, "# HELP {family} {help}\n# TYPE {family} {kind}");
    }

    fn lines(&self, out: &mut Vec<u8>, section: Section, ((path, cpu), series): &(Key, Series)) {
        let snapshot = &self.snapshot;
        let labels = &series.labels;
        let cpu = cpu.map(|cpu| cpu.to_string()).unwrap_or_default();
        let mut start = Line::new(section.name_and_help().0);
        match section {
            Section::Info => {
                for (name, value) in info_labels(snapshot, path, labels) {
                    start.label(name, &value);
                }
                start.end(out, 1);
            }
            Section::PerEvent(measure) => {
                start
                    .label("cgroup", path)
                    .label("kind", labels.kind().as_str())
                    .label("cpu", &cpu);
                if snapshot.style.names {
                    start.labels(names(labels));
                }
                for Member { index, label, .. } in snapshot.members(measure, path) {
                    let label = label.as_ref().map_or(("", ""), |(name, value)| (name, value));
                    match measure.of(&series.totals[*index]) {
                        Some(Value::Nanoseconds(ns)) => start.end_with(out, label, Seconds(ns)),
                        Some(Value::Count(count)) => start.end_with(out, label, count),
                        Some(Value::Float(float)) => start.end_with(out, label, float),
                        None => {}
                    }
                }
            }
            _ if !path.starts_with('/') => {}
            Section::CadvisorEvents | Section::CadvisorRatio => {
                let name = labels.get("container").or(labels.get("container_id"));
                let own = |label: Option<_>| {
                    label.filter(|_| labels.kind() == crate::Kind::Container).unwrap_or("")
                };
                start
                    .label("cpu", &cpu)
                    .label("id", path)
                    .label("name", own(name))
                    .label("image", own(labels.get("image")));
                for (total, event) in
                    snapshot.events().map(|(index, event)| (series.totals[index], event))
                {
                    let ratio = total.running_ns as f64 / total.enabled_ns as f64;
                    match (section, total.known_value()) {
                        (Section::CadvisorEvents, Some(count)) => {
                            start.end_for(out, &event.name, count)
                        }
                        (Section::CadvisorEvents, None) => {}
                        _ => start.end_for(
                            out,
                            &event.name,
                            if ratio.is_nan() { 1.0 } else { ratio },
                        ),
                    }
                }
            }
        }
    }
}

impl Iterator for Exposition {
    type Item = Vec<u8>;

    fn next(&mut self) -> Option<Vec<u8>> {
        if self.has_ended {
            return None;
        }
        let mut out = Vec::with_capacity(CHUNK + CHUNK / 8);
        let all = &self.snapshot.series;
        while let Some(&section) = self.sections.last() {
            if out.len() >= CHUNK {
                return Some(out);
            }
            if self.done == 0 {
                let (name, help) = section.name_and_help();
                self.head(&mut out, name, help);
            }
            let Some(series) = all.get(self.done) else {
                self.sections.pop();
                self.done = 0;
                continue;
            };
            let is_further_cpu = || self.done > 0 && all[self.done - 1].0.0 == series.0.0;
            if !(matches!(section, Section::Info) && is_further_cpu()) {
                self.lines(&mut out, section, series);
            }
            self.done += 1;
        }
        for family in &self.snapshot.families {
            self.head(&mut out, family.name, family.help);
            for (labels, value) in &family.samples {
                let mut line = Line::new(family.name);
                for (name, value) in labels {
                    line.label(name, value);
                }
                line.end(&mut out, *value);
            }
        }
        for (index, histogram) in self.snapshot.histograms.iter().enumerate() {
            if index == 0 {
                let _ = writeln!(out, "# HELP {WAITS} {WAITS_HELP}\n# TYPE {WAITS} histogram");
            }
            write_histogram(&mut out, histogram);
        }
        if self.dialect == Dialect::OpenMetrics {
            out.extend(b"# EOF\n");
        }
        self.has_ended = true;
        Some(out)
    }
}

fn write_histogram(out: &mut Vec<u8>, histogram: &WaitHistogram) {
    let line = |suffix| {
        let mut line = Line::new(&format!("{WAITS}_{suffix}"));
        line.label("cgroup", &histogram.cgroup).label("kind", histogram.kind.as_str());
        line
    };
    let mut bucket_line = line("bucket");
    let mut so_far = 0u64;
    for (bucket, &count) in histogram.counts.0.iter().enumerate() {
        so_far = so_far.saturating_add(count);
        let bound = Histogram::bound_ns(bucket).map(|ns| (ns as f64 / 1e9).to_string());
        bucket_line.end_with(out, ("le", bound.as_deref().unwrap_or("+Inf")), so_far);
    }
    line("count").end(out, so_far);
    line("sum").end(out, Seconds(histogram.sum_ns));
}

fn names(labels: &Labels) -> impl Iterator<Item = (&str, &str)> {
    labels.iter().map(|(name, value)| (if name == UNIT { "unit" } else { name }, value))
}

/// Those of `cgroup_info`.
pub fn info_labels<'a>(
    snapshot: &Snapshot,
    path: &'a str,
    labels: &'a Labels,
) -> impl Iterator<Item = (&'a str, Cow<'a, str>)> + use<'a> {
    let all = [("cgroup", path), ("kind", labels.kind().as_str())].into_iter().chain(names(labels));
    all.map(|(name, value)| (name, value.into()))
        .chain([("name", labels.name_or_path(path).into())])
        .chain(snapshot.distinct.contains(path).then(|| ("distinct", "true".into())))
}

/// A metric's name and labels, without the closing brace.
struct Line {
    text: Vec<u8>,
    has_labels: bool,
}

impl Line {
    fn new(name: &str) -> Self {
        let mut text = Vec::with_capacity(512);
        text.extend(name.as_bytes());
        Self { text, has_labels: false }
    }

    /// An empty label is the same as none. Values hold no line feed: that is `%0A` by now.
    fn label(&mut self, name: &str, value: &str) -> &mut Self {
        if !value.is_empty() {
            self.text.push(if std::mem::replace(&mut self.has_labels, true) { b',' } else { b'{' });
            self.text.extend(name.as_bytes());
            self.text.push(b'=');
            crate::output::quote(&mut self.text, value);
        }
        self
    }

    fn labels<'a>(&mut self, all: impl Iterator<Item = (&'a str, &'a str)>) -> &mut Self {
        all.fold(self, |line, (name, value)| line.label(name, value))
    }

    fn end(&self, out: &mut Vec<u8>, value: impl Number) {
        out.extend(&self.text);
        out.extend(if self.has_labels { &b"} "[..] } else { b" " });
        value.write(out);
        out.push(b'\n');
    }

    fn end_for(&mut self, out: &mut Vec<u8>, event: &str, value: impl Number) {
        self.end_with(out, ("event", event), value);
    }

    fn end_with(&mut self, out: &mut Vec<u8>, (name, text): (&str, &str), value: impl Number) {
        let shared = self.text.len();
        self.label(name, text).end(out, value);
        self.text.truncate(shared);
    }
}

trait Number {
    fn write(self, out: &mut Vec<u8>);
}

impl Number for u64 {
    fn write(self, out: &mut Vec<u8>) {
        out.extend(itoa::Buffer::new().format(self).as_bytes());
    }
}

impl Number for f64 {
    fn write(self, out: &mut Vec<u8>) {
        let _ = write!(out, "{self}");
    }
}

/// Nanoseconds, written exactly.
struct Seconds(u64);

impl Number for Seconds {
    fn write(self, out: &mut Vec<u8>) {
        const BILLION: u64 = 1_000_000_000;
        (self.0 / BILLION).write(out);
        // The added billion gives the leading zeros, and its 1 makes way for the point.
        let point = out.len();
        (BILLION + self.0 % BILLION).write(out);
        out[point] = b'.';
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use collector_common::Owner;
    use proptest::prelude::*;

    use super::*;
    use crate::{
        cgroups::Selection,
        daemon::{
            self_metrics::Family,
            snapshot::Style,
            totals::{Limits, Totals},
        },
        labels::{Filter, LabelCache, Sources},
        ledger::fixture::Fixture,
    };

    #[test]
    fn both_dialects_look_as_they_did() {
        let mut fixture = Fixture::new(Selection::everything());
        let odd = fixture.make(Fixture::TOP, b"a\"b\\c\n\xff.service");
        fixture.make(odd, "not-exported");
        fixture.run_on(0, Owner(odd.0), [3_000_000_007, 1 << 59, 1_500_000_000]);
        let filter = Filter::defaulting_to_workloads(Selection::default(), Vec::new());
        let (mut report, mut totals) = (fixture.report(false), Totals::default());
        report.label(&mut LabelCache::new(&Sources::default(), filter).unwrap(), true);
        totals.add(&report, Duration::ZERO, Limits { max_series: 99, keep_dead: Duration::MAX });

        for (dialect, cadvisor) in [(Dialect::Prometheus, true), (Dialect::OpenMetrics, false)] {
            let own = vec![Family {
                name: "collector_x_total",
                help: "X.",
                samples: vec![(Vec::new(), 0.5)],
            }];
            let style = Style { cadvisor, ..Style::default() };
            let snapshot = Snapshot::of(
                &totals,
                fixture.ledger.events().clone(),
                own,
                style,
                std::time::UNIX_EPOCH,
            );
            let text = Exposition::new(snapshot.into(), dialect).flatten().collect();
            insta::assert_snapshot!(format!("{dialect:?}"), String::from_utf8(text).unwrap());
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn seconds_keep_every_nanosecond(ns: u64, shift in 0..64u32) {
            let (ns, mut out) = (ns >> shift, Vec::new());
            Seconds(ns).write(&mut out);
            prop_assert_eq!(String::from_utf8(out).unwrap(), format!("{}.{:09}", ns / 1_000_000_000, ns % 1_000_000_000));
        }
    }
}
