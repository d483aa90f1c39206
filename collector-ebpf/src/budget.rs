//! The overhead cap: what the hook costs on this CPU, and which time slices it can afford to measure.
//!
//! Reads are paid for with a debt that the passing of time pays off. While the debt is small, every
//! slice is measured. Beyond that, each cgroup may have one slice measured in a certain time, which
//! doubles with each further step of debt. So the spending settles where it equals the income, and
//! the cgroups that switch most often are the first to be sampled.
//!
//! The debt rises by the expected number of reads, and not by the actual one. Otherwise one pick
//! would change the odds of the next, which `sampling.rs` relies on not to happen.

use core::hint::cold_path;

use aya_ebpf::helpers::bpf_get_prandom_u32;
use collector_common::{
    Owner,
    budget::{Budget, Pace},
};
use collector_ebpf::monotonic_ns;

use crate::{
    maps::{BUDGETS, PACES, Words},
    settings::{setting, shape},
};

/// A burst may spend this much of the future's budget before anything is sampled.
const FREE_DEBT: u64 = 32_000_000;
/// A step of debt is 2 ms. With all steps, the debt is paid off in under 100 ms.
const STEP_BITS: u64 = 21;
const STEPS: u64 = 20;
const MAX_DEBT: u64 = FREE_DEBT + ((STEPS + 1) << STEP_BITS);
/// At the first step, the time in which a cgroup may have one slice measured.
const FIRST_PERIOD_NS: u64 = 1 << 14;
/// How often the fixed cost is taken off the budget.
const WINDOW_NS: u64 = 50_000_000;
/// Times are cut to this, which keeps their products within 64 bits.
const LONGEST_NS: u64 = 1 << 30;
/// Where the fixed cost takes nearly all of the budget, reads still get this much of it.
const LEAST_READ_SHARE: u64 = Budget::WHOLE / 16;
/// A prime, so that the timed runs do not keep to one task of a periodic workload.
const RUNS_PER_TIMING: u64 = 61;
/// The hook cannot time the kernel's way into it and out again. That is taken to cost as much as
/// this many reads of the clock, which makes its figure agree with the benchmark's.
const ENTRY_IN_CLOCK_READS: u64 = 4;
const COST_BITS: u64 = 4;

/// One CPU's budget.
pub struct Account {
    pub budget: &'static mut Budget,
    cpu: u64,
}

/// A run of the hook that is being timed. All 0 for another run.
#[derive(Clone, Copy, Default)]
pub struct Timer {
    began: u64,
    clock_read_ns: u64,
    reading_ns: u64,
}

/// Moves an average an eighth of the way to `sample`.
#[inline(always)]
fn smoothed(average: u64, sample: u64) -> u64 {
    average - (average >> 3) + (sample >> 3)
}

/// A sample can include an NMI, or a time in which the hypervisor had the CPU. So can the first, which
/// also finds every cache cold.
#[inline(always)]
fn smoothed_cost(average: u64, ns: u64) -> u64 {
    let sample = ns.min(LONGEST_NS) << COST_BITS;
    if average == 0 || average > 8 * sample {
        return sample;
    }
    smoothed(average, sample.min(4 * average))
}

impl Account {
    #[inline(always)]
    pub fn of(cpu: u64) -> Option<Self> {
        // SAFETY: one program at a time uses a CPU's state: see the crate's documentation.
        Some(Self { budget: unsafe { &mut *BUDGETS.get_ptr_mut(cpu as u32)? }, cpu })
    }

    /// One of the arrays that follow the budget.
    #[inline(always)]
    pub fn array(&mut self, which: u64) -> Words {
        Words::after(&raw mut *self.budget).from(which * shape().switches_word())
    }

    #[inline(always)]
    pub fn begin(&mut self, now: u64) {
        let budget = &mut *self.budget;
        budget.weight = 1;
        budget.is_measured = 1;
        budget.read_share = Budget::WHOLE;
        budget.window_start = now;
        budget.window_runs = 0;
        // SAFETY: the helper has no arguments.
        budget.random = unsafe { bpf_get_prandom_u32() }.into();
    }

    #[inline(always)]
    pub fn begin_run(&mut self) -> Timer {
        let budget = &mut *self.budget;
        budget.window_runs += 1;
        if budget.untimed_runs != 0 {
            budget.untimed_runs -= 1;
            return Timer::default();
        }
        cold_path();
        budget.untimed_runs = RUNS_PER_TIMING - 1;
        let before = monotonic_ns();
        let began = monotonic_ns();
        Timer { began, clock_read_ns: began - before, reading_ns: budget.totals.reading_ns }
    }

    #[inline(always)]
    pub fn end_run(&mut self, timer: Timer) {
        if timer.began == 0 {
            return;
        }
        cold_path();
        let budget = &mut *self.budget;
        let reading_ns = budget.totals.reading_ns - timer.reading_ns;
        let own_ns = (monotonic_ns() - timer.began).saturating_sub(reading_ns);
        // The hooks at each wake-up do about as much again.
        let hooks = 1 + setting!(waits.hooks_wakeups);
        let ns = hooks * (own_ns + ENTRY_IN_CLOCK_READS * timer.clock_read_ns);
        budget.run_cost = smoothed_cost(budget.run_cost, ns);
    }

    /// Reading the counters has just taken this long.
    #[inline(always)]
    pub fn note_read(&mut self, ns: u64) {
        let budget = &mut *self.budget;
        budget.read_cost = smoothed_cost(budget.read_cost, ns);
        budget.totals.reading_ns += ns.min(budget.read_cost >> (COST_BITS - 2));
        budget.read_price = (budget.read_cost >> COST_BITS) * budget.price_of_ns / Budget::WHOLE;
        // Long slices take two reads each, and so at most half of the share. Where a storm has left
        // little of that, an ordinary time slice must still count as long.
        let share = budget.read_share.max(Budget::WHOLE / 4);
        budget.long_slice_ns = 4 * budget.read_price * Budget::WHOLE / share;
    }

    /// A slice of `owner` has ended.
    #[inline(always)]
    pub fn earn(&mut self, owner: Owner, length: u64, now: u64) {
        if let Some(pace) = self.pace(owner) {
            pace.length_ns = smoothed(pace.length_ns.into(), length.min(LONGEST_NS)) as u32;
        }
        let budget = &mut *self.budget;
        if budget.weight > 1 {
            budget.totals.sampled_ns += length;
        }
        budget.totals.counted_ns += length;
        if now - budget.window_start >= WINDOW_NS {
            cold_path();
            close_window(budget, now);
        }
        budget.debt = budget.debt.saturating_sub(length * budget.read_share / Budget::WHOLE);
    }

    /// Pays for a read that is certain.
    #[inline(always)]
    pub fn pay_for_read(&mut self) {
        self.budget.debt = (self.budget.debt + self.budget.read_price).min(MAX_DEBT);
    }

    /// The odds against measuring the slice of `owner` that begins now. It pays for that slice.
    #[inline(always)]
    pub fn choose_weight(&mut self, owner: Owner, now: u64, start_is_paid: bool) -> u64 {
        let Some(pace) = self.pace(owner) else { return 1 };
        let period = smoothed(pace.period_ns.into(), (now - pace.last_start).min(LONGEST_NS));
        pace.period_ns = period as u32;
        pace.last_start = now;

        let budget = &mut *self.budget;
        let mut weight = 1;
        if budget.debt > FREE_DEBT && u64::from(pace.length_ns) < budget.long_slice_ns {
            let step = ((budget.debt - FREE_DEBT) >> STEP_BITS).min(STEPS);
            weight = ((FIRST_PERIOD_NS << step) / period.max(FIRST_PERIOD_NS >> 4)).max(1);
        }
        let reads = if start_is_paid { 1 } else { 2 };
        budget.debt = (budget.debt + reads * budget.read_price / weight).min(MAX_DEBT);
        weight
    }

    /// True with a probability of one in `weight`, which is below 2^32.
    #[inline(always)]
    pub fn draw(&mut self, weight: u64) -> bool {
        // A linear congruential generator with Knuth's constants, of which the high bits are good.
        let random = &mut self.budget.random;
        *random = random.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        ((*random >> 32) * weight) >> 32 == 0
    }

    #[inline(always)]
    fn pace(&self, owner: Owner) -> Option<&'static mut Pace> {
        let index = self.cpu * Pace::PER_CPU + owner.scatter() % Pace::PER_CPU;
        // SAFETY: as in `of`.
        PACES.get_ptr_mut(index as u32).map(|pace| unsafe { &mut *pace })
    }
}

/// Sets the reads' share to what the fixed cost has lately left.
#[inline(always)]
fn close_window(budget: &mut Budget, now: u64) {
    let elapsed = (now - budget.window_start).max(1);
    let fixed_ns = (budget.window_runs * budget.run_cost) >> COST_BITS;
    budget.totals.fixed_ns += fixed_ns;
    budget.window_start = now;
    budget.window_runs = 0;
    let fixed_share = fixed_ns * budget.price_of_ns / elapsed;
    if fixed_share > Budget::WHOLE {
        budget.totals.over_limit_ns += elapsed;
        budget.read_share = Budget::WHOLE / 2;
    } else {
        budget.read_share = (Budget::WHOLE - fixed_share).max(LEAST_READ_SHARE);
    }
}
