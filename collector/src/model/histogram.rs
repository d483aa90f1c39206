//! How long a cgroup's run-queue waits were.

use collector_common::waits::{BUCKETS, FIRST_BOUND_NS};
use serde::{Deserialize, Serialize};

/// The number of waits in each bucket. Each bound is twice the one before.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Histogram(pub [u64; BUCKETS as usize]);

impl Histogram {
    /// Buckets beyond the end of `counts` are empty.
    pub fn of(counts: &[u64]) -> Self {
        Self(std::array::from_fn(|bucket| counts.get(bucket).copied().unwrap_or(0)))
    }

    /// The longest wait in a bucket. The last one has no bound.
    pub fn bound_ns(bucket: usize) -> Option<u64> {
        (bucket + 1 < BUCKETS as usize).then(|| FIRST_BOUND_NS << bucket)
    }

    pub fn add(&mut self, other: &Self) {
        for (own, more) in self.0.iter_mut().zip(other.0) {
            *own = own.saturating_add(more);
        }
    }

    /// Without the empty buckets at the end.
    pub fn counts(&self) -> &[u64] {
        &self.0[..self.0.iter().rposition(|&count| count > 0).map_or(0, |last| last + 1)]
    }

    /// The 99th percentile, as Prometheus's `histogram_quantile` has it: interpolated within its
    /// bucket, and at most the last bound. `None` if there was no wait.
    pub fn p99_ns(&self) -> Option<u64> {
        let mut rank = 0.99 * self.0.iter().map(|&count| count as f64).sum::<f64>();
        let mut lower = 0;
        for (bucket, &count) in self.counts().iter().enumerate() {
            let Some(upper) = Self::bound_ns(bucket) else { return Some(lower) };
            if rank <= count as f64 {
                return Some(lower + ((upper - lower) as f64 * rank / count as f64) as u64);
            }
            rank -= count as f64;
            lower = upper;
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use collector_common::waits::bucket_of;
    use proptest::prelude::*;

    use super::*;

    fn any_wait() -> impl Strategy<Value = u64> {
        (any::<u64>(), 0..64u32).prop_map(|(bits, shift)| bits >> shift)
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_wait_is_in_the_first_bucket_whose_bound_holds_it(wait in any_wait()) {
            let first = (0..).find(|&bucket| Histogram::bound_ns(bucket).is_none_or(|bound| wait <= bound));
            prop_assert_eq!(first, Some(bucket_of(wait) as usize));
        }

        #[test]
        fn the_p99_is_in_the_bucket_of_the_true_one(mut waits in prop::collection::vec(0..1u64 << 30, 1..300)) {
            let mut histogram = Histogram::default();
            for &wait in &waits {
                histogram.0[bucket_of(wait) as usize] += 1;
            }
            waits.sort_unstable();
            let exact = waits[(waits.len() * 99).div_ceil(100) - 1];
            prop_assert_eq!(bucket_of(histogram.p99_ns().unwrap()), bucket_of(exact));
        }
    }
}
