//! The one rule for adding counts: over cgroups, CPUs, intervals or hosts.
//!
//! - A part that was not counted adds its time and no value. The ledger estimates that time in a
//!   later interval, so the sum has a value if any part has one, and is then `scaled`.
//! - A part that is not supported adds nothing. The sum is `not-supported` only if every part is.
//! - The errors of parts are independent, so their squares are added. A sum of 0 that has an
//!   error has no value, since its sample has merely missed the event.
//! - A sum that overflows 64 bits has no value, whatever is added later.

use serde::{Deserialize, Serialize};

use super::{Count, Status};

/// A running sum of one event's counts. The daemon's state stores it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sum {
    pub value: u64,
    /// The part of `value` that is in no row below.
    pub self_value: u64,
    pub count: u64,
    pub enabled_ns: u64,
    pub running_ns: u64,
    pub squared_error: u128,
    /// Some part ran and has a value.
    pub has_counted_part: bool,
    /// Some part ran and has no value.
    pub has_uncounted_part: bool,
    /// Some part's value is an estimate.
    pub has_scaled_part: bool,
    pub has_supported_part: bool,
    pub has_unsupported_part: bool,
    pub has_overflowed: bool,
}

impl From<Count> for Sum {
    fn from(count: Count) -> Self {
        if count.status == Status::NotSupported {
            return Self { has_unsupported_part: true, ..Self::default() };
        }
        Self {
            value: count.value.unwrap_or(0),
            self_value: count.self_value.unwrap_or(0),
            count: count.count,
            enabled_ns: count.enabled_ns,
            running_ns: count.running_ns,
            squared_error: u128::from(count.error).pow(2),
            has_counted_part: count.value.is_some_and(|value| value > 0 || count.enabled_ns > 0),
            has_uncounted_part: count.value.is_none(),
            has_scaled_part: count.status == Status::Scaled,
            has_supported_part: true,
            has_unsupported_part: false,
            has_overflowed: false,
        }
    }
}

impl Sum {
    pub fn add(&mut self, part: impl Into<Self>) {
        let part = part.into();
        let mut has_overflowed = self.has_overflowed || part.has_overflowed;
        let mut add = |sum: &mut u64, amount: u64| {
            has_overflowed |= sum.checked_add(amount).is_none();
            *sum = sum.saturating_add(amount);
        };
        add(&mut self.value, part.value);
        add(&mut self.self_value, part.self_value);
        add(&mut self.count, part.count);
        add(&mut self.enabled_ns, part.enabled_ns);
        add(&mut self.running_ns, part.running_ns);
        self.squared_error = self.squared_error.saturating_add(part.squared_error);
        self.has_overflowed = has_overflowed;
        self.has_counted_part |= part.has_counted_part;
        self.has_uncounted_part |= part.has_uncounted_part;
        self.has_scaled_part |= part.has_scaled_part;
        self.has_supported_part |= part.has_supported_part;
        self.has_unsupported_part |= part.has_unsupported_part;
    }

    /// Adds a descendant that has a row of its own, and so keeps its `self_value`.
    pub fn add_child(&mut self, child: Self) {
        self.add(Self { self_value: 0, ..child });
    }

    pub fn status(&self) -> Status {
        if self.has_unsupported_part && !self.has_supported_part {
            Status::NotSupported
        } else if self.has_overflowed
            || (self.has_uncounted_part && !self.has_counted_part)
            || (self.squared_error > 0 && self.value == 0)
        {
            Status::NotCounted
        } else if self.has_scaled_part || self.has_uncounted_part {
            Status::Scaled
        } else {
            Status::Counted
        }
    }

    pub fn known_value(&self) -> Option<u64> {
        matches!(self.status(), Status::Counted | Status::Scaled).then_some(self.value)
    }

    /// Rounded up, so that it is 0 only for an exact value.
    pub fn error(&self) -> u64 {
        self.squared_error.checked_sub(1).map_or(0, |less| (less.isqrt() as u64).saturating_add(1))
    }

    pub fn to_count(self) -> Count {
        let value = self.known_value();
        Count {
            value,
            self_value: value.map(|_| self.self_value),
            count: self.count,
            enabled_ns: self.enabled_ns,
            running_ns: self.running_ns,
            status: self.status(),
            error: self.error(),
        }
    }
}

impl<T: Into<Self>> FromIterator<T> for Sum {
    fn from_iter<I: IntoIterator<Item = T>>(parts: I) -> Self {
        let mut sum = Self::default();
        for part in parts {
            sum.add(part);
        }
        sum
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const UNCOUNTED: Count = Count {
        value: None,
        self_value: None,
        enabled_ns: 9,
        status: Status::NotCounted,
        ..Count::ZERO
    };

    fn counted(value: u64) -> Count {
        let known = Some(value);
        Count {
            value: known,
            self_value: known,
            count: value,
            enabled_ns: 5,
            running_ns: 5,
            ..Count::ZERO
        }
    }

    fn outcome(parts: &[Count]) -> (Option<u64>, Status) {
        let count = Sum::from_iter(parts.iter().copied()).to_count();
        (count.value, count.status)
    }

    #[test]
    fn a_sum_is_unknown_only_if_nothing_that_ran_was_counted() {
        assert_eq!(outcome(&[counted(1), counted(2)]), (Some(3), Status::Counted));
        assert_eq!(outcome(&[counted(1), UNCOUNTED]), (Some(1), Status::Scaled));
        assert_eq!(outcome(&[Count::ZERO, UNCOUNTED]), (None, Status::NotCounted));
        assert_eq!(outcome(&[Count::NOT_SUPPORTED, counted(1)]), (Some(1), Status::Counted));
        assert_eq!(outcome(&[Count::NOT_SUPPORTED; 2]), (None, Status::NotSupported));
    }

    #[test]
    fn errors_add_as_squares_and_round_up() {
        let with = |error| Count { error, status: Status::Scaled, ..counted(100) };
        assert_eq!(Sum::from_iter([with(3), with(4), counted(1)]).error(), 5);
        assert_eq!(Sum::from_iter([with(1), with(1)]).error(), 2);
        let missed = Count { error: 150, ..UNCOUNTED };
        assert_eq!(outcome(&[counted(0), missed]), (None, Status::NotCounted));
    }

    #[test]
    fn an_overflow_leaves_no_value_for_good() {
        assert_eq!(outcome(&[counted(u64::MAX)]), (Some(u64::MAX), Status::Counted));
        let parts = [counted(u64::MAX), counted(1), counted(1)];
        assert_eq!(outcome(&parts), (None, Status::NotCounted));
    }

    fn any_count() -> impl Strategy<Value = Count> {
        prop_oneof![
            Just(Count::ZERO),
            Just(Count::NOT_SUPPORTED),
            Just(UNCOUNTED),
            (0..1000u64).prop_map(counted),
            any::<(u64, u64)>().prop_map(|(value, error)| Count {
                status: Status::Scaled,
                error,
                ..counted(value)
            }),
        ]
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn order_and_grouping_do_not_matter(
            parts in prop::collection::vec(any_count(), 1..8),
            split in 0..8usize,
        ) {
            let (front, back) = parts.split_at(split % parts.len());
            let halves = [back, front].map(|half| Sum::from_iter(half.iter().rev().copied()));
            prop_assert_eq!(Sum::from_iter(halves), Sum::from_iter(parts.iter().copied()));
        }

        #[test]
        fn one_count_is_its_own_sum(count in any_count()) {
            prop_assert_eq!(Sum::from(count).to_count(), count);
        }
    }
}
