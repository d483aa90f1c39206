//! From what a counter counted to an estimate for all the time that its cgroup ran.

use rustc_hash::FxHashSet;

use crate::{
    kernel::{
        counting::{Column, Part, Z_SQUARED},
        perf::Delta,
    },
    model::{Count, Sum},
};

/// The fraction of a cgroup's time, as its denominator, at or below which a counter gives no rate.
/// When rotation and scheduling are in step, it has seen little but the context switches.
#[derive(Clone, Copy, Debug)]
pub struct Sliver(u64);

impl Sliver {
    /// A twentieth, or an eighth of a group's least fair share if that is less.
    pub fn among(groups: usize) -> Self {
        Self((8 * groups as u64).max(20))
    }
}

pub fn sliver_for(columns: &[Column]) -> Sliver {
    let multiplexed = parts(columns).filter(|(_, part)| part.running != part.enabled);
    let groups: FxHashSet<_> = multiplexed.map(|(_, part)| part.running).collect();
    Sliver::among(groups.len())
}

/// Each event's index, with each of its parts.
pub fn parts(columns: &[Column]) -> impl Iterator<Item = (usize, &Part)> {
    columns
        .iter()
        .enumerate()
        .flat_map(|(event, parts)| parts.iter().map(move |part| (event, part)))
}

/// `count * time / running`, to the nearest integer.
pub fn scale(count: u64, time: u64, running: u64) -> u64 {
    if time == running {
        return count;
    }
    let scaled = (u128::from(count) * u128::from(time) + u128::from(running / 2))
        .checked_div(running.into());
    u64::try_from(scaled.unwrap_or(0)).unwrap_or(u64::MAX)
}

/// Scales one cgroup's reading on one PMU. `owed` is the time that the cgroup has run with next to
/// no counting. That grows until there is a rate to estimate it by, and is then added to the value.
pub fn scale_leaf(Delta { count, enabled, running }: Delta, sliver: Sliver, owed: &mut u64) -> Sum {
    let running = running.min(enabled);
    let mut leaf = Sum { count, enabled_ns: enabled, running_ns: running, ..Sum::default() };
    if enabled == 0 {
        leaf.value = count;
    } else if running <= enabled / sliver.0 {
        leaf.has_uncounted_part = true;
        *owed = owed.saturating_add(enabled);
    } else {
        leaf.has_counted_part = true;
        leaf.has_scaled_part = running < enabled || *owed > 0;
        leaf.value = scale(count, enabled.saturating_add(std::mem::take(owed)), running);
    }
    Sum { self_value: leaf.value, ..leaf }
}

/// The same for one part of a row of the kernel's tables, which may be under the overhead cap.
pub fn scale_part(part: Part, row: &[u64], sliver: Sliver, owed: &mut u64) -> Sum {
    let delta = part.of(row);
    let time = delta.enabled.saturating_add(*owed);
    let Some(sampling_error) = part.squared_error(row) else {
        return scale_leaf(delta, sliver, owed);
    };
    let mut leaf = scale_leaf(delta, sliver, owed);
    if leaf.has_uncounted_part {
        return leaf;
    }
    // If its count is 0, it has no value. Other intervals make up for that, so no time is owed.
    leaf.has_scaled_part |= sampling_error > 0;
    leaf.squared_error = sampling_error;
    if leaf.value > 0 && leaf.running_ns > 0 && leaf.running_ns < time {
        let factor = time as f64 / leaf.running_ns as f64;
        let squared = sampling_error as f64 * factor * factor
            + multiplexing_error(leaf.value, leaf.running_ns, time);
        leaf.squared_error = squared.ceil() as u128;
    }
    leaf
}

/// The square of the error that comes from multiplexing. The kernel gives only sums, so this is a
/// model: each turn on the PMU is a random sample of a rate that varies by as much as its mean.
fn multiplexing_error(value: u64, running: u64, time: u64) -> f64 {
    /// The kernel rotates the groups at each tick, which is commonly at 250 Hz.
    const TURN_NS: f64 = 4e6;
    let turns = (running as f64 / TURN_NS).max(1.0);
    let missed_share = 1.0 - running as f64 / time as f64;
    Z_SQUARED * (value as f64).powi(2) * missed_share / turns
}

/// An estimate for `owed` nanoseconds that were not counted, at the rate of `basis` if it has one.
pub fn estimate_at_rate_of(basis: &Sum, owed: u64) -> Option<Sum> {
    let value = scale(basis.count, owed, basis.running_ns);
    let mut estimate = Sum { value, self_value: value, has_scaled_part: true, ..Sum::default() };
    if basis.squared_error > 0 {
        // Another cgroup's rate is only a guess at this one's.
        estimate.squared_error = u128::from(value).pow(2);
    }
    basis.has_counted_part.then_some(estimate)
}

pub fn finish(sum: Sum, is_supported: bool) -> Count {
    if is_supported { sum.to_count() } else { Count::NOT_SUPPORTED }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::model::Status;

    #[test]
    fn time_with_no_counter_or_a_sliver_of_one_is_paid_at_the_next_rate() {
        let mut owed = 0;
        let mut leaf = |count, enabled, running| {
            scale_leaf(Delta { count, enabled, running }, Sliver::among(2), &mut owed)
        };
        let first = Sum::from_iter([leaf(0, 100, 0), leaf(0, 1000, 50)]).to_count();
        let second = leaf(30, 10, 10).to_count();
        assert_eq!((first.value, first.status), (None, Status::NotCounted));
        assert_eq!(
            (second.value, second.count, second.status, owed),
            (Some(3330), 30, Status::Scaled, 0)
        );
    }

    #[test]
    fn a_sampled_count_is_scaled_with_its_error_and_is_never_a_false_zero() {
        const SECOND: u64 = 1_000_000_000;
        let part = Part { error: Some(3), ..Part::exact(0, 1, 2) };
        let outcome = |count, running, squared_error| {
            let mut owed = 0;
            let row = [count, SECOND, running, squared_error, 0];
            let count = scale_part(part, &row, Sliver::among(2), &mut owed).to_count();
            assert_eq!(owed, 0);
            (count.value, count.error, count.status)
        };
        assert_eq!(outcome(1000, SECOND, 0), (Some(1000), 0, Status::Counted));
        assert_eq!(outcome(0, SECOND, 0), (Some(0), 0, Status::Counted));
        assert_eq!(outcome(1000, SECOND, 900), (Some(1000), 30, Status::Scaled));
        assert_eq!(outcome(0, SECOND, 900), (None, 30, Status::NotCounted));
        // 125 turns on the PMU, which cover half of the time.
        assert_eq!(outcome(1000, SECOND / 2, 0), (Some(2000), 248, Status::Scaled));
        assert_eq!(outcome(1000, SECOND / 2, 900), (Some(2000), 256, Status::Scaled));
    }

    #[test]
    fn a_count_that_needs_no_scaling_is_exact_past_2_to_the_53() {
        assert_eq!(scale((1 << 60) + 1, 7, 7), (1 << 60) + 1);
        assert_eq!(scale((1 << 60) + 1, 2 << 40, 1 << 40), (2 << 60) + 2);
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn an_estimate_is_the_nearest_integer_and_never_below_the_count(count: u64, enabled: u64, running: u64, shift in 0..64u32) {
            let (count, running) = (count >> shift, running.min(enabled).max(1));
            let value = scale(count, enabled.max(1), running);
            prop_assert!(value >= count);
            let error = (u128::from(value) * u128::from(running)).abs_diff(u128::from(count) * u128::from(enabled.max(1)));
            prop_assert!(value == u64::MAX || 2 * error <= u128::from(running));
        }
    }
}
