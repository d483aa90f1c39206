//! A CPU's table of rows: a cache in front of the spill map that all CPUs share.
//!
//! A new row evicts an older one, so the cgroups that are switching now never pay for the
//! shared map, however many others ran before them in the epoch.

use aya_ebpf::bindings::BPF_NOEXIST;
use collector_common::{CpuState, Owner, Settings, Shape, SpillKey};

use crate::{
    maps::{ROWS, SPILL_EVEN, SPILL_ODD, Words},
    settings::{setting, shape},
};

/// The slots in which an owner's row may lie.
const WAYS: u64 = 4;

/// One row of the table.
#[derive(Clone, Copy)]
struct Slot(*mut Owner);

impl Slot {
    #[inline(always)]
    fn at(index: u64) -> Option<Self> {
        ROWS.get_ptr_mut(index as u32).map(Self)
    }

    #[inline(always)]
    fn owner(self) -> Owner {
        // SAFETY: a map value, in the half that only this CPU uses until it is flushed.
        unsafe { *self.0 }
    }

    #[inline(always)]
    fn give_to(self, owner: Owner) {
        // SAFETY: as in `owner`.
        unsafe { *self.0 = owner }
    }

    #[inline(always)]
    fn words(self) -> Words {
        Words::after(self.0)
    }
}

/// The words of the row of the CPU's owner in the CPU's epoch.
#[inline(always)]
pub fn row(state: &mut CpuState, cpu: u64) -> Option<Words> {
    let slots = setting!(slots);
    let half = Settings::first_row(slots, cpu, state.epoch);
    let home = Slot::at(half + (state.owner.scatter() & (slots - 1)))?;
    if home.owner() == state.owner {
        return Some(home.words());
    }
    core::hint::cold_path();
    Some(Slot::at(half + place(state, cpu, half))?.words())
}

/// Finds or makes the owner's row, and returns its slot. Not inlined, to keep the hook short.
#[inline(never)]
fn place(state: &mut CpuState, cpu: u64, half: u64) -> u64 {
    let slots = setting!(slots);
    let home = state.owner.scatter();
    let way = |way: u64| (home + way) & (slots - 1);
    for index in (0..WAYS).map(way) {
        let Some(slot) = Slot::at(half + index) else { return slots };
        if slot.owner() == state.owner || slot.owner() == Owner::NONE {
            slot.give_to(state.owner);
            return index;
        }
    }

    // The clock's bits pick the victim, so that two busy owners do not keep evicting each other.
    let index = way((Words::after(&raw mut *state).get(Shape::TIME) >> 8) % WAYS);
    let (Some(victim), Some(reserve)) = (Slot::at(half + index), Slot::at(half + slots)) else {
        return slots;
    };
    let words = shape().words();
    reserve.give_to(Owner::UNATTRIBUTED);
    if !spill(state.epoch, cpu, victim, words) {
        for word in 0..words {
            reserve.words().add(word, victim.words().get(word));
        }
    }
    for word in 0..words {
        victim.words().set(word, 0);
    }
    victim.give_to(state.owner);
    index
}

/// Adds a row to the epoch's spill map, unless that is full.
#[inline(always)]
fn spill(epoch: u32, cpu: u64, row: Slot, words: u64) -> bool {
    let key = SpillKey { owner: row.owner(), cpu: cpu * setting!(per_cpu) };
    let map = if epoch & 1 == 0 { &SPILL_EVEN } else { &SPILL_ODD };
    let mut sums = map.get_ptr_mut(key);
    if sums.is_none() {
        if map.insert(key, row.words().first(), BPF_NOEXIST.into()).is_ok() {
            return true;
        }
        // Another CPU may have been first.
        sums = map.get_ptr_mut(key);
    }
    let Some(sums) = sums else { return false };
    for word in 0..words {
        Words::at(sums).add_shared(word, row.words().get(word));
    }
    true
}
