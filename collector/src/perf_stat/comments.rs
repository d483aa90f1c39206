//! The derived metric that perf prints after an event's `#`.

use crate::{
    events::{Event, generic::Generic},
    runtime::perf_version::PerfVersion,
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Comment<'a> {
    pub value: f64,
    pub decimals: usize,
    /// What follows the number in the output for people.
    pub suffix: &'static str,
    pub unit: &'a str,
}

impl Comment<'_> {
    pub fn bare_value(self) -> String {
        format!("{:.1$}", self.value, self.decimals)
    }

    /// As the output for people has it.
    pub fn padded_value(self) -> String {
        format!("{:>2$}{}", self.bare_value(), self.suffix, 5 + self.decimals)
    }
}

/// An event, the one that it is a percentage of, and perf's words for that.
const SHARES: [(&str, &str, &str); 8] = [
    ("branch-misses", "branches", "of all branches"),
    ("L1-dcache-load-misses", "L1-dcache-loads", "of all L1-dcache accesses"),
    ("L1-icache-load-misses", "L1-icache-loads", "of all L1-icache accesses"),
    ("dTLB-load-misses", "dTLB-loads", "of all dTLB cache accesses"),
    ("iTLB-load-misses", "iTLB-loads", "of all iTLB cache accesses"),
    ("LLC-load-misses", "LLC-loads", "of all LL-cache accesses"),
    ("stalled-cycles-frontend", "cycles", "frontend cycles idle"),
    ("stalled-cycles-backend", "cycles", "backend cycles idle"),
];

#[derive(Clone, Copy, Debug)]
enum Divisor {
    ElapsedTime,
    /// Its index, if it is counted for the same privilege levels.
    Event(Option<usize>),
}

/// How one event's comment is worked out.
#[derive(Clone, Copy, Debug)]
pub struct Rule {
    divisor: Divisor,
    factor: f64,
    comment: Comment<'static>,
}

impl Rule {
    pub fn of(event: &Event, events: &[Event], version: PerfVersion) -> Self {
        let is = |event: &Event, name: &str| {
            let own = event.encodings.first().map(|one| Generic {
                kind: one.kind,
                config: one.configs[0] & u64::from(u32::MAX),
            });
            event.generic == Some(name)
                || (event.generic.is_none()
                    && name.contains("-load")
                    && own == Generic::named(name))
        };
        let is_clock = |event: &Event| is(event, "cpu-clock") || is(event, "task-clock");
        let has_same_levels = |other: &Event| other.modifiers.levels() == event.modifiers.levels();
        let partner =
            |name| events.iter().position(|other| is(other, name) && has_same_levels(other));
        let takes_any_clock = version == PerfVersion::V6_1;
        let clock = || {
            events
                .iter()
                .position(|other| is_clock(other) && (takes_any_clock || has_same_levels(other)))
        };
        let (divisor, factor, decimals, suffix, unit) = if is_clock(event) {
            (Divisor::ElapsedTime, 1.0, 3, "", "CPUs utilized")
        } else if event.is_time() && event.tool_time.is_none() {
            (Divisor::ElapsedTime, 1.0, 3, "", "tasks on average")
        } else if is(event, "instructions") {
            (Divisor::Event(partner("cycles")), 1.0, 2, " ", "insn per cycle")
        } else if is(event, "cycles") {
            (Divisor::Event(clock()), 1.0, 3, "", "GHz")
        } else if is(event, "cache-misses") {
            let (decimals, suffix) = match version {
                PerfVersion::V6_1 => (3, " %"),
                PerfVersion::V6_12 => (2, "%"),
            };
            (
                Divisor::Event(partner("cache-references")),
                100.0,
                decimals,
                suffix,
                "of all cache refs",
            )
        } else if let Some((_, whole, unit)) = SHARES.into_iter().find(|(part, ..)| is(event, part))
        {
            (Divisor::Event(partner(whole)), 100.0, 2, "%", unit)
        } else {
            (Divisor::Event(clock()), 1e9, 3, "", "/sec")
        };
        Self { divisor, factor, comment: Comment { value: 0.0, decimals, suffix, unit } }
    }

    /// The heading of its column with `--metric-only`, which leaves rates out.
    pub fn heading(self, event: &Event) -> Option<String> {
        match self.comment.unit {
            "/sec" | "CPUs utilized" => None,
            unit if unit.starts_with("of all") => Some(format!("{} {unit}", event.name)),
            unit => Some(unit.into()),
        }
    }

    /// `value_of` gives the value of the event with an index.
    pub fn apply(
        self,
        value: f64,
        elapsed_ns: f64,
        value_of: impl Fn(usize) -> Option<f64>,
    ) -> Option<Comment<'static>> {
        let divisor = match self.divisor {
            Divisor::ElapsedTime => elapsed_ns,
            Divisor::Event(index) => value_of(index?)?,
        };
        let mut comment = Comment { value: self.factor * value / divisor, ..self.comment };
        for unit in ["K/sec", "M/sec", "G/sec"] {
            if self.comment.unit == "/sec" && comment.value > 1000.0 {
                comment.value /= 1000.0;
                comment.unit = unit;
            }
        }
        comment.value.is_finite().then_some(comment)
    }
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use super::*;
    use crate::events::{Catalog, EventSet};

    #[test]
    fn each_event_is_divided_by_its_partner() {
        let mut set = EventSet::default();
        let list = "task-clock,cycles,instructions,instructions:u,LLC-loads,LLC-load-misses,faults";
        set.add_events(&Catalog::from_directories(Path::new(""), Path::new("")), list).unwrap();
        let values = [1e9, 3e9, 6e9, 1.0, 400.0, 100.0, 2.5e6];
        let comment = |(event, value): (&Event, f64)| {
            let rule = Rule::of(event, set.events(), PerfVersion::V6_1);
            rule.apply(value, 2e9, |index| Some(values[index]))
                .map(|comment| format!("{} {}", comment.value, comment.unit))
        };
        let comments: Vec<_> =
            set.events().iter().zip(values).map(comment).map(Option::unwrap_or_default).collect();
        assert_eq!(
            comments,
            [
                "0.5 CPUs utilized",
                "3 GHz",
                "2 insn per cycle",
                "",
                "400 /sec",
                "25 of all LL-cache accesses",
                "2.5 M/sec"
            ]
        );
    }
}
