//! Charging under the overhead cap, where only some time slices are measured.
//!
//! A slice is picked before it starts, with a probability of one in its weight, and what it counts is
//! multiplied by that weight. Scaling by time instead would be biased, because the reads make a
//! measured slice longer.
//!
//! A rare long slice among many short ones would make that estimate very noisy. So a slice that turns
//! out to be long is always read at its end, and has the weight 1. If it was not picked, that reading
//! includes the *gap*: the short slices since the last read. The last picked slice, times its weight
//! less one, is an unbiased estimate of the gap, and is subtracted. A word can thus be negative.

use collector_common::{Owner, Shape, budget::Budget};
use collector_ebpf::monotonic_ns;

use crate::{budget::Account, cpu::Cpu, maps::Words, settings::shape, table};

/// How the counts since the last read go into a row.
struct Reading {
    row: Words,
    /// 0 if they belong to no row.
    weight: u64,
    is_measured: bool,
    /// When the slice began.
    began: u64,
}

impl Cpu {
    /// Ends the current slice. `next` is the owner of the one that follows, or `None` if that must be
    /// measured whoever has it.
    #[inline(always)]
    pub fn end_slice(&mut self, account: &mut Account, next: Option<Owner>) {
        let Some(row) = table::row(self.state, self.number) else { return };
        let shape = shape();
        let began = self.last.get(Shape::TIME);
        let now = monotonic_ns();
        let length = now - began;
        self.last.set(Shape::TIME, now);
        row.add(Shape::TIME, length);
        self.add_computed(row);

        let Budget { weight, long_slice_ns, .. } = *account.budget;
        let is_measured = account.budget.is_measured != 0;
        let is_long = length >= long_slice_ns;
        let outcome = match (is_measured, weight == 1 || is_long) {
            (true, true) => Shape::EXACT_SLICES,
            (true, false) => Shape::PICKED_SLICES,
            (false, true) => Shape::MIXED_SLICES,
            (false, false) => Shape::SKIPPED_SLICES,
        };
        row.add(shape.sampling_word(outcome), 1);
        account.earn(self.state.owner, length, now);

        let is_read_certain = is_long || next.is_none();
        if weight > 1 && is_read_certain {
            account.pay_for_read();
        }
        let next_weight = match next {
            Some(owner) => account.choose_weight(owner, now, weight == 1 || is_read_certain),
            None => {
                account.pay_for_read();
                1
            }
        };
        let is_next_picked = account.draw(next_weight);
        account.budget.weight = next_weight;
        account.budget.is_measured = is_next_picked.into();

        if is_measured || is_long || is_next_picked {
            let weight = if is_long { 1 } else { weight * u64::from(is_measured) };
            read(self, account, &Reading { row, weight, is_measured, began });
        }
    }
}

/// Not inlined, to keep the usual path short.
#[inline(never)]
fn read(cpu: &mut Cpu, account: &mut Account, reading: &Reading) {
    let &Reading { row, weight, is_measured, began } = reading;
    let shape = shape();
    let gap_estimates = account.array(Budget::GAP_ESTIMATES);
    let unmeasured = account.array(Budget::UNMEASURED);
    cpu.read_counters(began, |word, delta| {
        let weighted = weight.wrapping_mul(delta);
        // Each adds to the variance the product of two factors.
        let factors = if is_measured {
            let unseen = weighted.wrapping_sub(delta);
            row.add(word, weighted);
            gap_estimates.set(word, unseen);
            [weighted, unseen]
        } else {
            let gap = weight * gap_estimates.get(word);
            row.add(word, weighted.wrapping_sub(gap));
            gap_estimates.set(word, 0);
            unmeasured.add(word, delta);
            [gap, gap]
        };
        add_product(row.from(shape.variance_word(word)), factors);
    });
    // Under the cap no counter is the clock, so this word is still the time at which the slice ended.
    account.note_read(monotonic_ns() - cpu.last.get(Shape::TIME));
}

/// Adds to a variance, whose two words [`Shape::variance_word`] describes. The first factor is the
/// larger.
#[inline(always)]
fn add_product(variance: Words, [larger, smaller]: [u64; 2]) {
    const SHIFT: u32 = Shape::VARIANCE_BITS / 2;
    if larger < 1 << (SHIFT + 4) {
        variance.add(0, larger * smaller);
    } else {
        let coarse = |factor: u64| (factor >> SHIFT).min(1 << 28);
        variance.add(1, (coarse(larger) + 1) * coarse(smaller));
    }
}
