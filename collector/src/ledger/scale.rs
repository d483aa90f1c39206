//! From what a counter counted to an estimate for all the time that its cgroup ran.

use super::report::{Count, Status};
use crate::kernel::Delta;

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

/// One event's sums in one row.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Tally {
    pub value: u64,
    /// The part of `value` that is in no row below.
    pub own: u64,
    pub count: u64,
    pub enabled: u64,
    pub running: u64,
    /// Some leaf's counter ran for long enough to estimate by.
    pub has_rate: bool,
    /// `value` holds an estimate for time from before this interval.
    pub is_late: bool,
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

impl Tally {
    /// Adds one cgroup's reading on one PMU. `owed` is the time that it has run with next to no
    /// counting: that grows until there is a rate to estimate it by, and then is paid.
    pub fn add_leaf(
        &mut self,
        Delta { count, enabled, running }: Delta,
        sliver: Sliver,
        owed: &mut u64,
    ) {
        let running = running.min(enabled);
        let mut leaf = Self { value: count, count, enabled, running, ..Self::default() };
        if running <= enabled / sliver.0 {
            (leaf.value, *owed) =
                (if enabled == 0 { count } else { 0 }, owed.saturating_add(enabled));
        } else {
            leaf.has_rate = true;
            leaf.is_late = *owed > 0;
            leaf.value = scale(count, enabled.saturating_add(std::mem::take(owed)), running);
        }
        self.own = self.own.saturating_add(leaf.value);
        self.add_child(&leaf);
    }

    pub fn add_child(&mut self, child: &Self) {
        self.value = self.value.saturating_add(child.value);
        self.count = self.count.saturating_add(child.count);
        self.enabled = self.enabled.saturating_add(child.enabled);
        self.running = self.running.saturating_add(child.running);
        self.has_rate |= child.has_rate;
        self.is_late |= child.is_late;
    }

    pub fn finish(self, is_supported: bool) -> Count {
        let status = if !is_supported {
            Status::NotSupported
        } else if !self.has_rate && self.enabled > 0 {
            Status::NotCounted
        } else if self.running < self.enabled || self.is_late {
            Status::Scaled
        } else {
            Status::Counted
        };
        let known =
            |value: u64| matches!(status, Status::Counted | Status::Scaled).then_some(value);
        Count {
            value: known(self.value),
            self_value: known(self.own),
            count: self.count,
            enabled_ns: self.enabled,
            running_ns: self.running,
            status,
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn time_with_no_counter_or_a_sliver_of_one_is_paid_at_the_next_rate() {
        let (mut first, mut second, mut owed) = (Tally::default(), Tally::default(), 0);
        first.add_leaf(Delta { count: 0, enabled: 100, running: 0 }, Sliver::among(2), &mut owed);
        first.add_leaf(Delta { count: 0, enabled: 1000, running: 50 }, Sliver::among(2), &mut owed);
        second.add_leaf(Delta { count: 30, enabled: 10, running: 10 }, Sliver::among(2), &mut owed);
        let (first, second) = (first.finish(true), second.finish(true));
        assert_eq!((first.value, first.status), (None, Status::NotCounted));
        assert_eq!(
            (second.value, second.count, second.status, owed),
            (Some(3330), 30, Status::Scaled, 0)
        );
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
