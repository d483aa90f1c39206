//! Finishing the rows of sampled time slices, which `collector-ebpf/src/sampling.rs` has weighted.
//!
//! Afterwards no word is negative, and an event's two words of variance hold the square of its
//! error instead. Rows can then be added like any others.

use collector_common::{Owner, Shape};
use rustc_hash::FxHashMap;

use super::{Plan, Sample};
use crate::host::cpus::Cpu;

/// The square of 1.96, which is the half-width of a 95% interval in standard deviations.
pub const Z_SQUARED: f64 = 3.8416;
/// If a sample has none of something, then with 95% confidence it was due fewer than three.
const UNSEEN_SLICES: f64 = 3.0;
/// A deficit is forgotten if its cgroup has no sampled row for this many drains.
const DEFICIT_DRAINS: u32 = 100;

#[derive(Debug, Default)]
pub struct Estimator {
    per_cpu: bool,
    deficits: FxHashMap<(Owner, Option<Cpu>), Deficit>,
    /// The kernel's totals of what was not measured, at the last two drains, the older first. A
    /// total is read just after its drain, so it can include the beginning of the next epoch.
    unmeasured: [Vec<u64>; 2],
}

/// By how much each word of an owner's estimates has been below 0. A total must not fall, so that
/// is taken off its next estimates. Dropping it would make the total too high.
#[derive(Debug, Default)]
struct Deficit {
    words: Vec<i64>,
    age: u32,
}

/// A row's time slices, by what became of them.
#[derive(Clone, Copy)]
struct Slices {
    exact: u64,
    picked: u64,
    skipped: u64,
}

impl Slices {
    fn of(row: &[u64], shape: Shape) -> Self {
        let count = |which| row[shape.sampling_word(which) as usize];
        Self {
            exact: count(Shape::EXACT_SLICES),
            picked: count(Shape::PICKED_SLICES),
            skipped: count(Shape::SKIPPED_SLICES),
        }
    }

    fn are_sampled(self) -> bool {
        self.picked > 0 || self.skipped > 0
    }

    /// The variance is itself estimated from the picked slices, and is too low if they are few, or
    /// have all missed a rare event. This is what a few more of them could have added.
    fn allowance(self, estimate: u64) -> f64 {
        let left_to_chance = (self.picked + self.skipped) as f64;
        let weight = left_to_chance / self.picked.max(1) as f64;
        let represented = self.exact as f64 + weight * self.picked as f64;
        UNSEEN_SLICES * weight * (estimate as f64 / represented.max(1.0)).max(1.0)
    }
}

impl Estimator {
    pub fn new(per_cpu: bool) -> Self {
        Self { per_cpu, ..Self::default() }
    }

    /// `unmeasured` has the kernel's totals by word, as read after the drain.
    pub fn finish(&mut self, sample: &mut Sample, plan: &Plan, unmeasured: Vec<u64>) {
        let shape = plan.shape;
        let counters = 1..shape.switches_word() as usize;
        for (owner, cpu, row) in sample.rows_mut() {
            let slices = Slices::of(row, shape);
            if !slices.are_sampled() {
                continue;
            }
            self.carry_deficit((owner, self.per_cpu.then_some(cpu)), &mut row[counters.clone()]);
            for part in plan.columns.iter().flatten().filter(|part| part.error.is_some()) {
                let variance = part.squared_error(row).unwrap_or(0);
                // A hardware counter may have been off the PMU, so its total proves nothing.
                let may_have_missed = part.running != Shape::TIME as usize
                    || variance > 0
                    || self.unmeasured[0].get(part.count).unwrap_or(&0) != &unmeasured[part.count];
                let mut squared_error = Z_SQUARED * variance as f64;
                if may_have_missed && slices.skipped > 0 {
                    squared_error += slices.allowance(row[part.count]).powi(2);
                }
                part.set_squared_error(row, squared_error.ceil() as u128);
            }
        }
        self.unmeasured.swap(0, 1);
        self.unmeasured[1] = unmeasured;
        self.deficits.retain(|_, deficit| {
            deficit.age += 1;
            deficit.age <= DEFICIT_DRAINS
        });
    }

    fn carry_deficit(&mut self, key: (Owner, Option<Cpu>), words: &mut [u64]) {
        let mut deficit = self.deficits.remove(&key).unwrap_or_default().words;
        deficit.resize(words.len(), 0);
        for (word, deficit) in words.iter_mut().zip(&mut deficit) {
            let estimate = word.cast_signed().saturating_add(*deficit);
            *word = estimate.max(0).cast_unsigned();
            *deficit = estimate.min(0);
        }
        if deficit.iter().any(|&word| word != 0) {
            self.deficits.insert(key, Deficit { words: deficit, age: 0 });
        }
    }
}

/// A hardware group's two times are estimates from the same slices as its counts. This keeps their
/// ratio, and makes the enabled time the cgroup's CPU time, which is exact.
pub fn rebase_times(sample: &mut Sample, plan: &Plan) {
    let times = plan.times_on_every_cpu();
    for (_, _, row) in sample.rows_mut() {
        let time = row[Shape::TIME as usize];
        for &(enabled, running) in &times {
            let share = u128::from(row[running].min(row[enabled])) * u128::from(time);
            row[running] = share.checked_div(row[enabled].into()).map_or(time, |ns| ns as u64);
            row[enabled] = time;
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const COUNT: usize = 1;

    /// Drains one row of one software event. Returns its count and the square of its error.
    fn drain(
        estimator: &mut Estimator,
        count: i64,
        variance: u64,
        slices: [u64; 3],
        unmeasured: u64,
    ) -> (u64, u128) {
        let plan = Plan::of_one_sampled_event();
        let mut sample = Sample::default();
        let [exact, picked, skipped] = slices;
        let words = [1000, count.cast_unsigned(), exact, picked, skipped, variance, 0];
        sample.push(Owner(7), Cpu(0), words);
        estimator.finish(&mut sample, &plan, vec![0, unmeasured]);
        let (_, _, row) = sample.rows().next().unwrap();
        (row[COUNT], plan.columns[0][0].squared_error(row).unwrap())
    }

    #[test]
    fn zero_is_exact_only_if_the_skipped_slices_counted_nothing() {
        let mut estimator = Estimator::default();
        assert_eq!(drain(&mut estimator, 0, 0, [1, 10, 490], 0), (0, 0));
        assert_eq!(drain(&mut estimator, 0, 0, [1, 10, 490], 4), (0, 150 * 150));
        // That rise may have come after the drain, and so belong to this epoch.
        assert_eq!(drain(&mut estimator, 0, 0, [1, 10, 490], 4), (0, 150 * 150));
        assert_eq!(drain(&mut estimator, 0, 0, [1, 10, 490], 4), (0, 0));
    }

    #[test]
    fn a_row_of_measured_slices_stays_exact_whatever_its_owner_owes() {
        let mut estimator = Estimator::default();
        assert_eq!(drain(&mut estimator, -30, 900, [0, 0, 5], 9).0, 0);
        assert_eq!(drain(&mut estimator, 100, 0, [5, 0, 0], 9), (100, 0));
        assert_eq!(drain(&mut estimator, 100, 900, [0, 2, 18], 9).0, 70);
    }

    #[test]
    fn with_many_picked_slices_the_error_is_that_of_the_variance() {
        let slices = [0, 10_000, 490_000];
        let (_, squared) = drain(&mut Estimator::default(), 500_000, 25_000_000, slices, 9);
        assert_eq!(squared.isqrt(), 9801);
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn the_total_is_the_highest_that_the_sum_of_the_estimates_has_been(
            estimates in prop::collection::vec(-1000..1000i64, 1..50),
        ) {
            let mut estimator = Estimator::default();
            let mut total = 0;
            let mut sum = 0;
            let mut highest = 0;
            for estimate in estimates {
                total += drain(&mut estimator, estimate, 1, [0, 1, 9], 1).0;
                sum += estimate;
                highest = highest.max(sum);
                prop_assert_eq!(total, highest as u64);
            }
        }
    }
}
