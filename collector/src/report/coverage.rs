//! The time that intervals cover, where those of several hosts or runs may overlap.

use std::time::Duration;

use crate::{model::Report, output::nanoseconds};

/// Intervals that follow one another. Its ends are on the wall clock, in nanoseconds since 1970.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Span {
    pub start: i64,
    pub end: i64,
    /// The sum of their true lengths.
    pub length: i64,
}

impl Span {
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
    pub fn adjoins(self, next: Self) -> bool {
        const TOLERANCE_NS: i64 = 100_000_000;
        (next.start - self.end).abs() <= TOLERANCE_NS.min(self.length.min(next.length) / 2)
    }
}

#[derive(Clone, Debug, Default)]
pub struct Coverage {
    spans: Vec<Span>,
    pub intervals: usize,
}

impl Coverage {
    pub fn add(&mut self, next: Span) {
        self.intervals += 1;
        match self.spans.last_mut().filter(|last| last.adjoins(next)) {
            Some(last) => {
                last.end = next.end;
                last.length = last.length.saturating_add(next.length);
            }
            None => self.spans.push(next),
        }
    }

    /// From the first start to the last end, with the time in which any of them counted.
    pub fn union<'a>(all: impl IntoIterator<Item = &'a Self>) -> Span {
        let mut spans: Vec<_> = all.into_iter().flat_map(|one| &one.spans).copied().collect();
        spans.sort();
        let join = |sum: Span, next: Span| {
            let shared = if sum.adjoins(next) { 0 } else { (sum.end - next.start).max(0) };
            let more = if next.end <= sum.end { 0 } else { (next.length - shared).max(0) };
            Span {
                start: sum.start,
                end: sum.end.max(next.end),
                length: sum.length.saturating_add(more),
            }
        };
        spans.into_iter().reduce(join).unwrap_or(Span { start: 0, end: 0, length: 0 })
    }
}

/// Formats nanoseconds since 1970 as a UTC time, to the second.
pub fn format_time(time: i64) -> String {
    format!("{:.0}", jiff::Timestamp::from_nanosecond(time.into()).unwrap_or_default())
}
