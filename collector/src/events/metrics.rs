//! Metrics: values that are computed from the counts of events.

use std::{
    collections::BTreeSet,
    sync::{Mutex, PoisonError},
};

use super::{
    Event, ParseError,
    expression::{Dialect, Expression, Formula, parse},
    portable::Portable,
    syntax::Span,
};

/// A value computed from events: a named one such as `ipc`, or one that the user defines.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Metric {
    /// As the user wrote it, or as its group names it, made safe to print.
    pub name: String,
    /// Empty for a metric that the user defines.
    pub unit: &'static str,
    pub(crate) heading: String,
    pub(crate) expression: Expression,
    pub(crate) source: Source,
    /// What a portable share or rate is of: slots, or bytes.
    pub(crate) amount: Option<Expression>,
    /// Why this CPU cannot give it.
    pub(crate) unsupported: Option<String>,
    pub(super) caveat: Option<&'static str>,
    /// It was read from stored rows.
    pub(super) is_stored: bool,
}

/// Who defines a metric.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Source {
    Builtin,
    User,
    Portable(Portable),
    Tables,
}

impl Metric {
    /// It has no value until it is given an expression.
    pub(super) fn new(name: String, source: Source) -> Self {
        Self {
            heading: name.clone(),
            name,
            unit: "",
            expression: Formula::undefined(),
            source,
            amount: None,
            unsupported: None,
            caveat: None,
            is_stored: false,
        }
    }

    pub(super) fn portable(own: Portable) -> Self {
        let plain = Self::new(own.name.into(), Source::Portable(own));
        Self { unit: own.unit, heading: own.heading.into(), ..plain }
    }

    /// Gives it a unit from a file. Each distinct unit is kept for as long as the process runs.
    pub(super) fn with_unit(self, unit: &str) -> Self {
        const MAX_UNIT_CHARS: usize = 64;
        static UNITS: Mutex<BTreeSet<&'static str>> = Mutex::new(BTreeSet::new());
        // Escaping would turn the common `%` into `%25`.
        let printable = unit.chars().filter(|c| c.is_ascii_graphic() || *c == ' ');
        let unit: String = printable.take(MAX_UNIT_CHARS).collect();
        let unit = unit.trim_start_matches(['=', '+', '-', '@', ' ']);
        let mut units = UNITS.lock().unwrap_or_else(PoisonError::into_inner);
        let unit = units.get(unit).copied().unwrap_or_else(|| String::leak(unit.into()));
        units.insert(unit);
        Self { unit, ..self }
    }

    /// Whether its formula depends on the CPU. Such a metric is `not-supported` where one of its
    /// events is.
    pub(crate) fn depends_on_cpu(&self) -> bool {
        matches!(self.source, Source::Portable(_) | Source::Tables)
    }

    /// Whether collector defines it, and not the user or the kernel's tables.
    pub(crate) fn is_ours(&self) -> bool {
        matches!(self.source, Source::Builtin | Source::Portable(_))
    }

    /// The portable group that it is in.
    pub(crate) fn group(&self) -> Option<&'static str> {
        match self.source {
            Source::Portable(own) => own.group,
            _ => None,
        }
    }

    /// Whether all its events are package-wide, so that only the row `(host)` has it.
    pub(crate) fn is_package_wide(&self, events: &[Event]) -> bool {
        let mut own = self.expression.events().peekable();
        own.peek().is_some() && own.all(|index| events[index].is_package_wide())
    }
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
        mut index_of: impl FnMut(Span<'_>) -> Result<usize, ParseError>,
    ) -> Result<Metric, ParseError> {
        let formula = parse(Span { at: 0, text: self.formula }, Dialect::Own)?;
        let expression = formula.substitute(|name| index_of(name.span()).map(Formula::operand))?;
        let plain = Metric::new(name, Source::Builtin);
        Ok(Metric { unit: self.unit, heading: self.heading.into(), expression, ..plain })
    }

    /// The metric, if its events are among `events`, all for the same privilege levels.
    pub(super) fn among(self, events: &[Event]) -> Option<Metric> {
        events.iter().find_map(|first| {
            let levels = first.modifiers.levels();
            let find = |name: Span<'_>| position(events, name.text, levels).ok_or(name.error(""));
            self.metric(self.name.into(), find).ok()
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
