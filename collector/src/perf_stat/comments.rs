//! The derived metric that perf prints after an event's `#`.

use crate::events::{Event, generic::Generic};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Comment<'a> {
    pub value: f64,
    pub decimals: usize,
    /// What follows the number in the output for people.
    pub suffix: &'static str,
    pub unit: &'a str,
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

/// How one event's comment is worked out.
#[derive(Clone, Copy, Debug)]
pub struct Rule {
    /// The event that it is divided by; `None` for the elapsed time.
    pub divisor: Option<usize>,
    factor: f64,
    comment: Comment<'static>,
}

impl Rule {
    /// `None` if the divisor is not among `events`, for the same privilege levels.
    pub fn of(event: &Event, events: &[Event]) -> Option<Self> {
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
        let partner = |name| {
            events.iter().position(|other| {
                is(other, name) && other.modifiers.levels() == event.modifiers.levels()
            })
        };
        let clock = || events.iter().position(is_clock);
        let (divisor, factor, decimals, suffix, unit) = if is_clock(event) {
            (None, 1.0, 3, "", "CPUs utilized")
        } else if event.is_time() {
            (None, 1.0, 3, "", "tasks on average")
        } else if is(event, "instructions") {
            (Some(partner("cycles")?), 1.0, 2, " ", "insn per cycle")
        } else if is(event, "cycles") {
            (Some(clock()?), 1.0, 3, "", "GHz")
        } else if is(event, "cache-misses") {
            (Some(partner("cache-references")?), 100.0, 3, " %", "of all cache refs")
        } else if let Some((_, whole, unit)) = SHARES.into_iter().find(|(part, ..)| is(event, part))
        {
            (Some(partner(whole)?), 100.0, 2, "%", unit)
        } else {
            (Some(clock()?), 1e9, 3, "", "/sec")
        };
        Some(Self { divisor, factor, comment: Comment { value: 0.0, decimals, suffix, unit } })
    }

    pub fn apply(self, value: f64, divisor: f64) -> Option<Comment<'static>> {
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
            let rule = Rule::of(event, set.events())?;
            rule.apply(value, rule.divisor.map_or(2e9, |index| values[index]))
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
