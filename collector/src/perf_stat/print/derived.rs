//! What is worked out from several lines' values: perf's comments, and the metrics of `-M`.

use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::{
    events::{Event, Metric},
    perf_stat::{
        aggregate::Aggregate,
        comments::{Comment, Rule},
        lines::Line,
        totals::{Key, Means},
    },
    runtime::perf_version::PerfVersion,
};

/// A cgroup's path, and the CPUs or the thread.
pub type Subject<'a> = (Option<&'a Arc<str>>, Aggregate);

pub enum MetricValue<'a> {
    Known(Comment<'a>),
    /// Its events have values, but it has none, as a share of no slots at all.
    Undefined,
    Missing {
        is_unsupported: bool,
    },
}

pub struct Derived<'a> {
    lines: &'a [Line],
    events: &'a [Event],
    elapsed_ns: f64,
    /// By event.
    pub rules: Vec<Rule>,
    values: FxHashMap<(usize, Subject<'a>), f64>,
    unsupported: FxHashSet<usize>,
}

impl<'a> Derived<'a> {
    pub fn new(
        means: &Means,
        lines: &'a [Line],
        events: &'a [Event],
        version: PerfVersion,
    ) -> Self {
        let mut derived = Self {
            lines,
            events,
            elapsed_ns: means.elapsed_ns.get(),
            rules: events.iter().map(|event| Rule::of(event, events, version)).collect(),
            values: FxHashMap::default(),
            unsupported: FxHashSet::default(),
        };
        for (&key, cell) in &means.cells {
            let event = lines[key.0].event;
            if let Some(value) = cell.value {
                derived.values.insert((event, derived.subject(key)), value.get());
            }
            if cell.is_unsupported {
                derived.unsupported.insert(event);
            }
        }
        derived
    }

    pub fn subject(&self, (line, aggregate): Key) -> Subject<'a> {
        (self.lines[line].cgroup.as_ref().map(|cgroup| &cgroup.path), aggregate)
    }

    pub fn comment(&self, event: usize, subject: Subject<'a>) -> Option<Comment<'static>> {
        let value = |event| self.values.get(&(event, subject)).copied();
        self.rules[event].apply(value(event)?, self.elapsed_ns, value)
    }

    /// `caption` is what is printed after its value.
    pub fn metric<'b>(
        &self,
        metric: &Metric,
        caption: &'b str,
        subject: Subject<'a>,
    ) -> MetricValue<'b> {
        let value = |event: usize| {
            Some(self.values.get(&(event, subject))? * self.events[event].scale.unwrap_or(1.0))
        };
        let operands = || metric.expression.events();
        match metric.expression.evaluate(self.elapsed_ns as u64, value) {
            Some(value) => {
                MetricValue::Known(Comment { value, decimals: 2, suffix: "", unit: caption })
            }
            None if metric.unsupported.is_none()
                && operands().all(|event| value(event).is_some()) =>
            {
                MetricValue::Undefined
            }
            None => MetricValue::Missing {
                is_unsupported: metric.unsupported.is_some()
                    || operands().any(|event| self.unsupported.contains(&event)),
            },
        }
    }
}
