//! Starting to count, and charging anywhere but at a switch, with or without the overhead cap.

use core::hint::black_box;

use collector_common::Shape;

use crate::{budget::Account, cpu::Cpu, owner::Running, settings::setting, stalls::Marks};

impl Cpu {
    /// `None` without the overhead cap.
    #[inline(always)]
    pub fn account(&self) -> Option<Account> {
        if setting!(shape.samples) == 0 { None } else { Account::of(self.number) }
    }

    #[inline(always)]
    pub fn begin(&mut self, now: u64) {
        Marks::catch_up(self);
        if setting!(shape.clock_is_counter) == 0 {
            self.last.set(Shape::TIME, now);
        }
        if let Some(mut account) = self.account() {
            account.begin(now);
        }
        self.state.counting = 1;
    }

    /// Adds everything counted since the last charge to the owner's row.
    #[inline(always)]
    pub fn charge(&mut self) {
        Marks::catch_up(self);
        if setting!(shape.samples) == 0 {
            self.charge_exactly();
        } else if let Some(mut account) = self.account() {
            self.end_slice(&mut account, None);
        }
    }

    /// Charges the owner, and follows the current task. For hooks that a flush may interrupt.
    #[inline(always)]
    pub fn hand_over(&mut self) {
        self.state.busy = 1;
        black_box(&mut *self.state);
        if self.state.counting != 0 {
            self.charge();
            self.follow(Running::current());
        }
        black_box(&mut *self.state).busy = 0;
    }
}
