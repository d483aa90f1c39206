//! The time that intervals cover, where those of several hosts or runs may lie side by side.

use std::time::Duration;

use crate::{model::Report, output::nanoseconds};

/// Intervals that follow one another. Its ends are on the wall clock, in nanoseconds since 1970.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Stretch {
    pub start: i64,
    pub end: i64,
    /// The sum of their true lengths.
    pub length: i64,
}

impl Stretch {
    pub fn of(report: &Report) -> Self {
        let end = nanoseconds(report.time());
        let length =
            i64::try_from(report.duration().as_nanos()).map_or(end, |length| length.min(end));
        Self { start: end - length, end, length }
    }

    pub fn duration(self) -> Duration {
        Duration::from_nanos(self.length.cast_unsigned())
    }

    /// The wall clock is read a little after an interval ends, and may be slewed.
    fn meets(self, next: Self) -> bool {
        const SLACK: i64 = 100_000_000;
        (next.start - self.end).abs() <= SLACK.min(self.length.min(next.length) / 2)
    }
}

#[derive(Clone, Debug, Default)]
pub struct Coverage {
    stretches: Vec<Stretch>,
    pub intervals: usize,
}

impl Coverage {
    pub fn add(&mut self, next: Stretch) {
        self.intervals += 1;
        match self.stretches.last_mut().filter(|last| last.meets(next)) {
            Some(last) => {
                (last.end, last.length) = (next.end, last.length.saturating_add(next.length))
            }
            None => self.stretches.push(next),
        }
    }

    /// From the first start to the last end, with the time in which any of them counted.
    pub fn union<'a>(all: impl IntoIterator<Item = &'a Self>) -> Stretch {
        let mut stretches: Vec<_> =
            all.into_iter().flat_map(|one| &one.stretches).copied().collect();
        stretches.sort();
        let join = |sum: Stretch, next: Stretch| {
            let shared = if sum.meets(next) { 0 } else { (sum.end - next.start).max(0) };
            let more = if next.end <= sum.end { 0 } else { (next.length - shared).max(0) };
            Stretch {
                start: sum.start,
                end: sum.end.max(next.end),
                length: sum.length.saturating_add(more),
            }
        };
        stretches.into_iter().reduce(join).unwrap_or(Stretch { start: 0, end: 0, length: 0 })
    }
}

/// Nanoseconds since 1970, to the second.
pub fn moment(time: i64) -> String {
    format!("{:.0}", jiff::Timestamp::from_nanosecond(time.into()).unwrap_or_default())
}
