//! Finishing the rows of sampled time slices, which `collector-ebpf/src/sampling.rs` has weighted.
//!
//! Afterwards no word is negative, and an event's two words of variance hold the square of its
//! error instead. Rows can then be added like any others.

use collector_common::{Owner, Shape};
use rustc_hash::FxHashMap;

use super::{Part, Plan, Sample};
use crate::host::cpus::Cpu;

/// The square of 1.96, which is the half-width of a 95% interval in standard deviations.
pub const Z_SQUARED: f64 = 3.8416;
/// If a sample has none of something, then with 95% confidence it was due fewer than three.
const UNSEEN_SLICES: f64 = 3.0;
/// An estimate is reported once it is this many times the error that other cgroups cause in it.
const SIGNIFICANT: f64 = 2.0;
/// What is held back is forgotten if its cgroup has no sampled row for this many drains.
const HELD_DRAINS: u32 = 100;

#[derive(Debug, Default)]
pub struct Estimator {
    per_cpu: bool,
    held: FxHashMap<(Owner, Option<Cpu>), Held>,
    /// The kernel's totals of what was not measured, at the last two drains, the older first. A
    /// total is read just after its drain, so it can include the beginning of the next epoch.
    unmeasured: [Vec<u64>; 2],
}

/// What goes into an owner's next estimates instead of being reported.
///
/// A mixed slice has other cgroups' counts in it, less an estimate of them. The result can be
/// negative, and a total must not fall. It can also be positive for a cgroup that never had the
/// event. Dropping either would bias the total.
#[derive(Debug, Default)]
struct Held {
    words: Vec<Balance>,
    age: u32,
}

#[derive(Clone, Copy, Debug, Default)]
struct Balance {
    amount: i64,
    /// The square of the error that other cgroups have caused in it.
    squared_error: f64,
}

/// Time slices, by what became of them.
#[derive(Clone, Copy, Default)]
struct Slices {
    exact: u64,
    picked: u64,
    skipped: u64,
    mixed: u64,
}

impl Slices {
    fn of(row: &[u64], shape: Shape) -> Self {
        let count = |which| row[shape.sampling_word(which) as usize];
        Self {
            exact: count(Shape::EXACT_SLICES),
            picked: count(Shape::PICKED_SLICES),
            skipped: count(Shape::SKIPPED_SLICES),
            mixed: count(Shape::MIXED_SLICES),
        }
    }

    fn are_sampled(self) -> bool {
        self.picked > 0 || self.skipped > 0 || self.mixed > 0
    }

    /// How many slices a picked one stands for.
    fn weight(self) -> f64 {
        (self.picked + self.skipped) as f64 / self.picked.max(1) as f64
    }

    /// The variance is itself estimated from the picked slices, and is too low if they are few, or
    /// have all missed a rare event. This is what a few more of them could have added.
    fn allowance(self, estimate: i64) -> f64 {
        let represented = (self.exact + self.mixed) as f64 + self.weight() * self.picked as f64;
        UNSEEN_SLICES * self.weight() * (estimate as f64 / represented.max(1.0)).max(1.0)
    }
}

/// The sampled slices of all cgroups on one CPU.
#[derive(Default)]
struct Pool {
    slices: Slices,
    /// By word.
    variances: Vec<f64>,
}

impl Pool {
    fn by_cpu(sample: &Sample, plan: &Plan) -> FxHashMap<Cpu, Self> {
        let mut pools = FxHashMap::<_, Self>::default();
        for (_, cpu, row) in sample.rows() {
            let slices = Slices::of(row, plan.shape);
            if !slices.are_sampled() {
                continue;
            }
            let pool = pools.entry(cpu).or_default();
            pool.slices.picked += slices.picked;
            pool.slices.skipped += slices.skipped;
            pool.variances.resize(plan.shape.switches_word() as usize, 0.0);
            for part in sampled_parts(plan) {
                pool.variances[part.count] += part.squared_error(row).unwrap_or(0) as f64;
            }
        }
        pools
    }

    /// The square of the error that the skipped slices cause in `mixed` long ones. The kernel's own
    /// figure rests on one picked slice for each, and so is nearly always 0 for a rare event.
    fn squared_error(&self, word: usize, mixed: u64) -> f64 {
        let variance_of_one = self.variances[word] / self.slices.picked.max(1) as f64;
        Z_SQUARED * variance_of_one * mixed as f64 + self.slices.allowance(0).powi(2)
    }
}

fn sampled_parts(plan: &Plan) -> impl Iterator<Item = &Part> {
    plan.columns.iter().flatten().filter(|part| part.error.is_some())
}

impl Estimator {
    pub fn new(per_cpu: bool) -> Self {
        Self { per_cpu, ..Self::default() }
    }

    /// `unmeasured` has the kernel's totals by word, as read after the drain.
    pub fn finish(&mut self, sample: &mut Sample, plan: &Plan, unmeasured: Vec<u64>) {
        let pools = Pool::by_cpu(sample, plan);
        for (owner, cpu, row) in sample.rows_mut() {
            let slices = Slices::of(row, plan.shape);
            if !slices.are_sampled() {
                continue;
            }
            let key = (owner, self.per_cpu.then_some(cpu));
            let mut balances = self.held.remove(&key).unwrap_or_default().words;
            balances.resize(plan.shape.switches_word() as usize, Balance::default());
            for (word, balance) in balances.iter_mut().enumerate().skip(1) {
                balance.amount = balance.amount.saturating_add(row[word].cast_signed());
                row[word] = balance.amount.max(0).cast_unsigned();
            }
            for part in sampled_parts(plan) {
                // A hardware counter may have been off the PMU, so its total proves nothing.
                let may_have_missed = part.running != Shape::TIME as usize
                    || self.unmeasured[0].get(part.count).unwrap_or(&0) != &unmeasured[part.count];
                let balance = &mut balances[part.count];
                finish_part(*part, row, balance, &pools[&cpu], may_have_missed, slices);
            }
            for (word, balance) in balances.iter_mut().enumerate().skip(1) {
                balance.amount -= row[word].cast_signed();
            }
            if balances.iter().any(|balance| balance.amount != 0) {
                self.held.insert(key, Held { words: balances, age: 0 });
            }
        }
        self.unmeasured.swap(0, 1);
        self.unmeasured[1] = unmeasured;
        self.held.retain(|_, held| {
            held.age += 1;
            held.age <= HELD_DRAINS
        });
    }
}

/// Sets the error, and takes the count out of the row if it is to be held back.
fn finish_part(
    part: Part,
    row: &mut [u64],
    balance: &mut Balance,
    pool: &Pool,
    may_have_missed: bool,
    slices: Slices,
) {
    let mut squared_error = Z_SQUARED * part.squared_error(row).unwrap_or(0) as f64;
    let may_have_missed = may_have_missed || squared_error > 0.0;
    let earlier = balance.squared_error;
    if balance.amount < 0 {
        balance.squared_error += squared_error;
    }
    if may_have_missed && slices.skipped > 0 {
        squared_error += slices.allowance(balance.amount).powi(2);
    }
    if may_have_missed && slices.mixed > 0 {
        let from_others = pool.squared_error(part.count, slices.mixed);
        balance.squared_error += from_others;
        squared_error += from_others;
    }
    if balance.amount as f64 > SIGNIFICANT * balance.squared_error.sqrt() {
        balance.squared_error = 0.0;
        squared_error += earlier;
    } else if balance.amount != 0 {
        row[part.count] = 0;
        squared_error = squared_error.max(1.0);
    }
    part.set_squared_error(row, squared_error.ceil() as u128);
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

    /// A count, its variance, and the exact, picked, skipped and mixed slices.
    type Row = (i64, u64, [u64; 4]);

    /// Drains rows of one software event. Returns the first one's count and error.
    fn drain(estimator: &mut Estimator, rows: &[Row], unmeasured: u64) -> (u64, u128) {
        let plan = Plan::of_one_sampled_event();
        let mut sample = Sample::default();
        for (id, &(count, variance, slices)) in (7..).zip(rows) {
            let words = [&[1000, count.cast_unsigned()][..], &slices, &[variance, 0]].concat();
            sample.push(Owner(id), Cpu(0), words);
        }
        estimator.finish(&mut sample, &plan, vec![0, unmeasured]);
        let (_, _, row) = sample.rows().next().unwrap();
        let part = plan.columns[0][0];
        (row[part.count], part.squared_error(row).unwrap().isqrt())
    }

    #[test]
    fn zero_is_exact_only_if_the_skipped_slices_counted_nothing() {
        let estimator = &mut Estimator::default();
        let rows = [(0, 0, [1, 10, 490, 0])];
        assert_eq!(drain(estimator, &rows, 0), (0, 0));
        assert_eq!(drain(estimator, &rows, 4), (0, 150));
        // That rise may have come after the drain, and so belong to this epoch.
        assert_eq!(drain(estimator, &rows, 4), (0, 150));
        assert_eq!(drain(estimator, &rows, 4), (0, 0));
    }

    #[test]
    fn a_row_of_measured_slices_stays_exact_whatever_is_held_back() {
        let estimator = &mut Estimator::default();
        assert_eq!(drain(estimator, &[(-30, 900, [0, 0, 0, 1])], 9).0, 0);
        assert_eq!(drain(estimator, &[(100, 0, [5, 0, 0, 0])], 9), (100, 0));
        assert_eq!(drain(estimator, &[(1000, 900, [0, 2, 18, 0])], 9).0, 970);
    }

    #[test]
    fn with_many_picked_slices_the_error_is_that_of_the_variance() {
        let rows = [(500_000, 25_000_000, [0, 10_000, 490_000, 0])];
        assert_eq!(drain(&mut Estimator::default(), &rows, 9), (500_000, 9801));
    }

    #[test]
    fn a_count_that_may_be_all_a_neighbours_is_held_back_until_it_cannot() {
        let estimator = &mut Estimator::default();
        let neighbour = (10_000, 5_000_000, [0, 1000, 49_000, 0]);
        let (count, error) = drain(estimator, &[(800, 0, [0, 0, 0, 100]), neighbour], 9);
        assert!(count == 0 && error > 800, "{count} ± {error}");
        assert_eq!(drain(estimator, &[(9000, 0, [0, 0, 0, 100]), neighbour], 99).0, 9800);
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn what_is_held_back_is_neither_lost_nor_reported_twice(
            estimates in prop::collection::vec(-1000..1000i64, 1..50),
        ) {
            let estimator = &mut Estimator::default();
            let mut total = 0;
            for &estimate in estimates.iter().chain(&[1_000_000]) {
                total += drain(estimator, &[(estimate, 900, [0, 1, 9, 1])], 1).0;
            }
            prop_assert_eq!(total as i64, estimates.iter().sum::<i64>() + 1_000_000);
        }
    }
}
