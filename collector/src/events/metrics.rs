//! Figures that are derived from events.

use super::{Event, Mistake, expression::Expression, syntax::Span};

/// A derived figure: a known one such as `ipc`, or the user's own.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Metric {
    /// As the user wrote it, made safe to print.
    pub name: String,
    /// Empty for the user's own.
    pub unit: &'static str,
    pub(crate) heading: String,
    pub(crate) expression: Expression,
}

#[derive(Clone, Copy)]
pub(crate) struct Known {
    pub name: &'static str,
    heading: &'static str,
    unit: &'static str,
    pub formula: &'static str,
}

const fn known(
    name: &'static str,
    heading: &'static str,
    unit: &'static str,
    formula: &'static str,
) -> Known {
    Known { name, heading, unit, formula }
}

pub(crate) const KNOWN: [Known; 6] = [
    known("cpus-used", "CPUs", "CPUs", "cpu-clock / duration_ns"),
    known("ipc", "IPC", "instructions/cycle", "instructions / cycles"),
    known("ghz", "GHz", "GHz", "cycles / cpu-clock"),
    known("cache-miss-rate", "cache-miss%", "%", "100 * cache-misses / cache-references"),
    known("branch-miss-rate", "branch-miss%", "%", "100 * branch-misses / branches"),
    known("mpki", "MPKI", "misses/1000 instructions", "1000 * cache-misses / instructions"),
];

impl Known {
    /// By its name or its heading in the table, in any letter case, with `_` or a space for `-`.
    pub(super) fn named(name: &str) -> Option<Self> {
        let name = name.replace(['_', ' '], "-");
        KNOWN.into_iter().find(|known| {
            [known.name, known.heading].iter().any(|own| own.eq_ignore_ascii_case(&name))
        })
    }

    pub(super) fn metric(
        self,
        name: String,
        event: &mut dyn FnMut(Span<'_>) -> Result<usize, Mistake>,
    ) -> Result<Metric, Mistake> {
        let expression = Expression::parse(Span { at: 0, text: self.formula }, event)?;
        Ok(Metric { name, unit: self.unit, heading: self.heading.into(), expression })
    }

    /// The figure, if its events are among `events`, all for the same privilege levels.
    pub(super) fn among(self, events: &[Event]) -> Option<Metric> {
        events.iter().find_map(|first| {
            let levels = first.modifiers.levels();
            let mut find =
                |name: Span<'_>| position(events, name.text, levels).ok_or(name.mistake(""));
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
