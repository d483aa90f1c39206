//! The table that this CPU writes. Nothing else touches it meanwhile.

use aya_ebpf::{bindings::BPF_F_MMAPABLE, macros::map, maps::Array};
use collector_common::profile::{self, INDEX, Sum};
use collector_ebpf::setting;

/// By CPU and half: a `profile::Table`, its records, and the slack.
#[map]
static TABLES: Array<profile::Table> = Array::with_max_entries(1, BPF_F_MMAPABLE);

#[derive(Clone, Copy)]
pub struct Table(*mut profile::Table);

impl Table {
    #[inline(always)]
    pub fn of(cpu: u32, half: u64) -> Option<Self> {
        TABLES.get_ptr_mut(2 * cpu + (half & 1) as u32).map(Self)
    }

    #[inline(always)]
    pub fn used(self) -> u64 {
        // SAFETY: a field of a map value.
        unsafe { (&raw const (*self.0).used).read_volatile() }
    }

    /// The record at a place. The slack leaves space for any record at any place. The mask
    /// changes nothing; a comparison would be lost on old verifiers once the place is spilled.
    #[inline(always)]
    pub fn at<T>(self, place: u64) -> *mut T {
        let records = self.0.wrapping_add(1).cast::<u64>();
        records.wrapping_add((place & setting!(capacity)) as usize).cast()
    }

    #[inline(always)]
    fn entry(self, hash: u64) -> *mut u32 {
        // SAFETY: an element of an array in a map value.
        unsafe { &raw mut (*self.0).index[(hash >> 32) as usize % INDEX] }
    }

    /// The place of the record with this hash. The index outlives the records, hence the checks.
    #[inline(always)]
    pub fn find(self, hash: u64) -> Option<u64> {
        // SAFETY: both are in the map value, and every record starts with its hash.
        unsafe {
            let place = u64::from(self.entry(hash).read_volatile());
            (place < self.used() && self.at::<u64>(place).read_volatile() == hash).then_some(place)
        }
    }

    /// Keeps the record that has been written at the end, if it fits, and gives its place.
    #[inline(always)]
    pub fn keep(self, hash: u64, words: u64) -> Option<u64> {
        let place = self.used();
        if place + words > setting!(capacity) {
            return None;
        }
        // SAFETY: fields of a map value.
        unsafe {
            self.entry(hash).write_volatile(place as u32);
            (&raw mut (*self.0).used).write_volatile(place + words);
        }
        Some(place)
    }

    /// Adds to the sum with the same hash, or starts one. Returns false if the table is full.
    #[inline(never)]
    pub fn add(self, new: &Sum) -> bool {
        if let Some(place) = self.find(new.hash) {
            // SAFETY: the verifier checks that the slack holds a record at any place.
            let sum = unsafe { &mut *self.at::<Sum>(place) };
            sum.samples += new.samples;
            sum.weight += new.weight;
            sum.last = new.last;
            return true;
        }
        // SAFETY: as above.
        unsafe { self.at::<Sum>(self.used()).write(*new) };
        self.keep(new.hash, Sum::WORDS).is_some()
    }
}
