//! Finding the gaps in stored data: times between two intervals of a host that nothing covers.
//!
//! A run counts from its start to its end, so a hole within its file is only a time without rows.
//! The daemon can be paused, so a hole within a store's file is a gap, unless the file lists it as
//! an empty interval. A hole between two files is always a gap.

use std::{collections::BTreeMap, sync::Arc};

use jiff::Timestamp;

use crate::output::numbers::{self, shown};

const MILLISECOND: i64 = 1_000_000;
/// Adjoining intervals may miss each other by this much, because times are rounded and slewed.
const TOLERANCE: i64 = 10 * MILLISECOND;
/// The most by which a busy machine shifts an interval. The wall clock may be read late, and each
/// CPU ends its interval at a slightly different time.
const MAX_SHIFT: i64 = 100 * MILLISECOND;
/// Any further hosts share one warning.
const MAX_WARNED_HOSTS: usize = 10;

/// A time that is covered without a break, in nanoseconds since 1970.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Covered {
    start: i64,
    end: i64,
    /// How far after the previous interval it may start, and still adjoin it.
    tolerance: i64,
}

impl Covered {
    pub fn between(start: i64, end: i64) -> Self {
        Self { start, end, tolerance: TOLERANCE }
    }

    /// Per-CPU rows have their own CPU's duration, but the end that all CPUs share.
    pub fn interval(end: i64, duration_ns: u64, is_per_cpu: bool) -> Self {
        let tolerance = if is_per_cpu { MAX_SHIFT } else { TOLERANCE };
        Self { start: end.saturating_sub_unsigned(duration_ns), end, tolerance }
    }
}

/// Its ends are in nanoseconds since 1970.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Gap {
    pub start: i64,
    pub end: i64,
}

impl Gap {
    fn length_ns(self) -> u64 {
        self.end.abs_diff(self.start)
    }

    pub fn length_text(self) -> String {
        shown(numbers::time, self.length_ns())
    }
}

/// The time that stored intervals cover, for each host.
#[derive(Debug, Default)]
pub struct CoveredTime(BTreeMap<Arc<str>, Vec<Covered>>);

impl CoveredTime {
    pub fn add(&mut self, host: &Arc<str>, next: Covered) {
        let all = self.0.entry(host.clone()).or_default();
        match all.last_mut() {
            Some(last) if last.end.abs_diff(next.start) <= next.tolerance.cast_unsigned() => {
                last.end = next.end;
            }
            _ => all.push(next),
        }
    }

    /// Covers all the time from each host's first interval to its last.
    pub fn fill_holes(&mut self) {
        for all in self.0.values_mut() {
            all.sort_unstable();
            let end = all.iter().map(|covered| covered.end).max();
            all.truncate(1);
            if let (Some(first), Some(end)) = (all.first_mut(), end) {
                first.end = end;
            }
        }
    }

    pub fn merge(&mut self, other: Self) {
        for (host, covered) in other.0 {
            self.0.entry(host).or_default().extend(covered);
        }
    }

    /// The earliest first.
    pub fn gaps(&self, host: &str) -> Vec<Gap> {
        let mut all = self.0.get(host).cloned().unwrap_or_default();
        all.sort_unstable();
        let Some((first, rest)) = all.split_first() else { return Vec::new() };
        let mut gaps = Vec::new();
        let mut end = first.end;
        for next in rest {
            let hole = next.start.saturating_sub(end);
            if hole > next.tolerance {
                gaps.push(Gap { start: end, end: next.start });
            }
            // An interval that overlaps the previous one a little was stamped that much too early.
            let shift = if (-MAX_SHIFT..0).contains(&hole) { -hole } else { 0 };
            end = end.max(next.end.saturating_add(shift));
        }
        gaps
    }

    /// `None` if the host has no gap.
    pub fn gap_warning(&self, host: &str) -> Option<String> {
        let gaps = self.gaps(host);
        let largest = gaps.iter().max_by_key(|gap| gap.length_ns())?;
        let length = largest.length_text();
        let start = Timestamp::from_nanosecond(largest.start.into()).unwrap_or_default();
        let description = if gaps.len() == 1 {
            format!("1 gap of {length}, starting at {start:.3}")
        } else {
            let total = shown(numbers::time, gaps.iter().map(|gap| gap.length_ns()).sum());
            let count = gaps.len();
            format!(
                "{count} gaps, {total} in total (the largest is {length}, starting at {start:.3})"
            )
        };
        Some(format!(
            "the stored data of {host} has {description}; counts from that time are missing. \
             collector may have been stopped or paused"
        ))
    }

    pub fn gap_warnings(&self) -> Vec<String> {
        let mut warnings: Vec<_> =
            self.0.keys().filter_map(|host| self.gap_warning(host)).collect();
        let hosts = warnings.len();
        if hosts > MAX_WARNED_HOSTS {
            warnings.truncate(MAX_WARNED_HOSTS);
            warnings.push(format!(
                "{hosts} hosts have gaps, and only the first {MAX_WARNED_HOSTS} are listed; to see \
                 another host's gaps, give only its files"
            ));
        }
        warnings
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The gaps between intervals of one second that have these ends. Times are in milliseconds.
    fn gaps(ends: &[i64], is_per_cpu: bool) -> Vec<(i64, i64)> {
        let mut time = CoveredTime::default();
        for end in ends {
            time.add(&"n".into(), Covered::interval(end * MILLISECOND, 1_000_000_000, is_per_cpu));
        }
        time.gaps("n").iter().map(|gap| (gap.start / MILLISECOND, gap.end / MILLISECOND)).collect()
    }

    #[test]
    fn a_hole_of_a_fraction_of_a_second_is_a_gap_in_any_order_of_reading() {
        assert_eq!(gaps(&[1000, 2000, 3030], false), [(2000, 2030)]);
        assert_eq!(gaps(&[3030, 1000, 2000], false), [(2000, 2030)]);
        assert_eq!(gaps(&[1000, 3000, 2000], false), []);
    }

    #[test]
    fn rounding_a_late_clock_and_skew_between_cpus_are_not_gaps() {
        assert_eq!(gaps(&[1000, 2003, 2999, 4004], false), []);
        assert_eq!(gaps(&[1000, 1940, 3000], false), []);
        assert_eq!(gaps(&[1000, 2040, 3040], true), []);
        assert_eq!(gaps(&[1000, 2200], true), [(1000, 1200)]);
    }
}
