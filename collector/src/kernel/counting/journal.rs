//! The cgroup events that a daemon has read, kept in a pinned map for its successor.
//!
//! An event leaves the kernel's queue long before its effect is saved. A daemon that is killed in
//! between would take it along. The journal is a ring in memory, so writing it waits for no disk,
//! and it lasts exactly as long as the other pins.

use std::{
    io,
    sync::atomic::{AtomicU64, Ordering::SeqCst},
};

use aya_obj::generated::{BPF_F_MMAPABLE, bpf_map_type::BPF_MAP_TYPE_ARRAY};

use crate::{
    error::{During as _, Result},
    host::privilege::explain,
    kernel::bpf::{Map, MapShape, Pinning, Pins, shared::Memory},
};

const PIN: &str = "JOURNAL";
/// The words at the start of the map. A later version reads the marks, so they must stay in place.
/// 0 in new pins, which no file describes yet.
const HAS_STATE_FILE: usize = 0;
const EXPORTED_EPOCH: usize = 1;
const END: usize = 2;
const HEADER_WORDS: usize = 3;

/// What a daemon records outside its state file, because they matter when that cannot be written.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SaveMarks {
    /// The daemon has gone on without its state file, whose content is therefore out of date.
    pub is_abandoned: bool,
    /// The exported totals include every epoch before this one.
    pub exported_epoch: u32,
}

impl SaveMarks {
    /// Those of the daemon that made these pins, if they are there.
    pub fn read(pins: &Pins) -> Option<Self> {
        let memory = Memory::map(pins.open(PIN).ok()?, 8 * HEADER_WORDS).ok()?;
        let words = memory.words();
        Some(Self {
            is_abandoned: words[HAS_STATE_FILE].load(SeqCst) == 0,
            exported_epoch: words[EXPORTED_EPOCH].load(SeqCst) as u32,
        })
    }
}

#[derive(Debug)]
pub struct Journal(Memory);

impl Journal {
    pub fn open(pinning: &Pinning, bytes: u64) -> Result<Self> {
        let words = HEADER_WORDS + bytes as usize / 8;
        let shape = MapShape {
            kind: BPF_MAP_TYPE_ARRAY as u32,
            key_size: 4,
            value_size: 8,
            entries: words as u32,
            flags: BPF_F_MMAPABLE,
        };
        let not_created = |cause: io::Error| explain("create the journal of cgroup events", cause);
        let map = pinning.map(PIN, shape, || Map::create(PIN, shape).map_err(not_created))?;
        Memory::map(&map, 8 * words).map(Self).during("map the journal of cgroup events")
    }

    pub fn set_marks(&self, marks: SaveMarks) {
        self.0.words()[HAS_STATE_FILE].store((!marks.is_abandoned).into(), SeqCst);
        self.0.words()[EXPORTED_EPOCH].store(marks.exported_epoch.into(), SeqCst);
    }

    pub fn ring(&self) -> Ring<'_> {
        let words = self.0.words();
        Ring { end: &words[END], words: &words[HEADER_WORDS..] }
    }
}

/// Each record is a word with its length, and then its bytes. Positions count words, and only rise.
pub struct Ring<'a> {
    end: &'a AtomicU64,
    words: &'a [AtomicU64],
}

impl Ring<'_> {
    pub fn end(&self) -> u64 {
        self.end.load(SeqCst)
    }

    fn word(&self, position: u64) -> &AtomicU64 {
        &self.words[(position % self.words.len() as u64) as usize]
    }

    pub fn append(&self, record: &[u8]) {
        let mut position = self.end();
        self.word(position).store(record.len() as u64, SeqCst);
        for chunk in record.chunks(8) {
            let mut bytes = [0; 8];
            bytes[..chunk.len()].copy_from_slice(chunk);
            position += 1;
            self.word(position).store(u64::from_ne_bytes(bytes), SeqCst);
        }
        // Last, so that a kill leaves no half record.
        self.end.store(position + 1, SeqCst);
    }

    /// The records from `position` on, or `None` if some may have been overwritten. An append that
    /// was interrupted can have overwritten up to `longest_record` bytes beyond the end.
    pub fn read_from(&self, mut position: u64, longest_record: usize) -> Option<Vec<Vec<u8>>> {
        let end = self.end();
        let margin = 1 + longest_record.div_ceil(8) as u64;
        if end.checked_sub(position)? + margin > self.words.len() as u64 {
            return None;
        }
        let mut records = Vec::new();
        while position < end {
            let length = self.word(position).load(SeqCst).min(longest_record as u64);
            let next = position + 1 + length.div_ceil(8);
            let words = (position + 1..next).map(|at| self.word(at).load(SeqCst));
            records.push(words.flat_map(u64::to_ne_bytes).take(length as usize).collect());
            position = next;
        }
        Some(records)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn records_come_back_whole_or_are_known_to_be_lost(
            records in prop::collection::vec(prop::collection::vec(any::<u8>(), 0..=24), 1..40),
            first in any::<prop::sample::Index>(),
        ) {
            let words = [const { AtomicU64::new(0) }; 32];
            let ring = Ring { end: &AtomicU64::new(0), words: &words };
            let mut positions = Vec::new();
            for record in &records {
                positions.push(ring.end());
                ring.append(record);
            }
            let first = first.index(records.len());
            let fits = ring.end() - positions[first] <= 28;
            let expected = fits.then(|| records[first..].to_vec());
            prop_assert_eq!(ring.read_from(positions[first], 24), expected);
        }
    }
}
