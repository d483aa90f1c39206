//! Metrics: values that are computed from the counts of events.

use super::{Event, ParseError, expression::Expression, syntax::Span};

/// A value computed from events: a built-in one such as `ipc`, or one that the user defines.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Metric {
    /// As the user wrote it, made safe to print.
    pub name: String,
    /// Empty for a metric that the user defines.
    pub unit: &'static str,
    pub(crate) heading: String,
    pub(crate) expression: Expression,
}

#[derive(Clone, Copy)]
pub(crate) struct BuiltinMetric {
    pub name: &'static str,
    heading: &'static str,
    unit: &'static str,
    pub formula: &'static str,
}

const fn builtin(
    name: &'static str,
    heading: &'static str,
    unit: &'static str,
    formula: &'static str,
) -> BuiltinMetric {
    BuiltinMetric { name, heading, unit, formula }
}

pub(crate) const BUILTIN_METRICS: [BuiltinMetric; 6] = [
    builtin("cpus-used", "CPUs", "CPUs", "cpu-clock / duration_ns"),
    builtin("ipc", "IPC", "instructions/cycle", "instructions / cycles"),
    builtin("ghz", "GHz", "GHz", "cycles / cpu-clock"),
    builtin("cache-miss-rate", "cache-miss%", "%", "100 * cache-misses / cache-references"),
    builtin("branch-miss-rate", "branch-miss%", "%", "100 * branch-misses / branches"),
    builtin("mpki", "MPKI", "misses/1000 instructions", "1000 * cache-misses / instructions"),
];

impl BuiltinMetric {
    /// By its name or its heading in the table, in any letter case, with `_` or a space for `-`.
    pub(super) fn named(name: &str) -> Option<Self> {
        let name = name.replace(['_', ' '], "-");
        BUILTIN_METRICS.into_iter().find(|builtin| {
            [builtin.name, builtin.heading].iter().any(|own| own.eq_ignore_ascii_case(&name))
        })
    }

    pub(super) fn metric(
        self,
        name: String,
        event: &mut dyn FnMut(Span<'_>) -> Result<usize, ParseError>,
    ) -> Result<Metric, ParseError> {
        let expression = Expression::parse(Span { at: 0, text: self.formula }, event)?;
        Ok(Metric { name, unit: self.unit, heading: self.heading.into(), expression })
    }

    /// The metric, if its events are among `events`, all for the same privilege levels.
    pub(super) fn among(self, events: &[Event]) -> Option<Metric> {
        events.iter().find_map(|first| {
            let levels = first.modifiers.levels();
            let mut find =
                |name: Span<'_>| position(events, name.text, levels).ok_or(name.error(""));
            self.metric(self.name.into(), &mut find).ok()
        })
    }
}

/// Where the generic event `name` is, under whichever spelling.
pub(super) fn position(events: &[Event], name: &str, levels: [bool; 5]) -> Option<usize> {
    events.iter().position(|event| {
        let generic = event
            .generic
            .map(|generic| if generic == "task-clock" { "cpu-clock" } else { generic });
        generic == Some(name) && event.modifiers.levels() == levels
    })
}
