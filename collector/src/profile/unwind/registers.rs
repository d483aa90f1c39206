//! A thread's registers, by their DWARF numbers.

use collector_common::profile::RegisterLayout;

pub const IS_ARM64: bool = cfg!(target_arch = "aarch64");

pub const FRAME_POINTER: u16 = if IS_ARM64 { 29 } else { 6 };
pub const STACK_POINTER: u16 = if IS_ARM64 { 31 } else { 7 };
pub const INSTRUCTION_POINTER: u16 = if IS_ARM64 { 32 } else { 16 };
/// Only on arm64.
pub const LINK_REGISTER: u16 = 30;
/// Higher numbers are not needed to find a caller.
pub const COUNT: u16 = INSTRUCTION_POINTER + 1;

/// For each DWARF number on x86-64, the word in `struct pt_regs`. On arm64 they are the same.
const X86_64_WORDS: [usize; 17] = [10, 12, 11, 5, 13, 14, 4, 19, 9, 8, 7, 6, 3, 2, 1, 0, 16];

#[derive(Clone)]
pub struct Registers {
    values: [u64; COUNT as usize],
    /// A bit for each register whose value is not known.
    unknown: u64,
}

impl Registers {
    /// `None` for a 32-bit process.
    pub fn from_kernel(words: &[u64; RegisterLayout::MAX_WORDS as usize]) -> Option<Self> {
        const X86_64_CODE_SEGMENT: (usize, u16) = (17, 0x33);
        const ARM64_STATE: (usize, u64) = (33, 0x10);
        let is_64_bit = if IS_ARM64 {
            words[ARM64_STATE.0] & ARM64_STATE.1 == 0
        } else {
            words[X86_64_CODE_SEGMENT.0] as u16 == X86_64_CODE_SEGMENT.1
        };
        let value = |number: usize| words[if IS_ARM64 { number } else { X86_64_WORDS[number] }];
        is_64_bit.then(|| Self { values: std::array::from_fn(value), unknown: 0 })
    }

    pub fn get(&self, number: u16) -> Option<u64> {
        self.values.get(usize::from(number)).copied().filter(|_| self.unknown >> number & 1 == 0)
    }

    /// `number` must be below [`COUNT`].
    pub fn set(&mut self, number: u16, value: Option<u64>) {
        self.values[usize::from(number)] = value.unwrap_or_default();
        self.unknown = self.unknown & !(1 << number) | u64::from(value.is_none()) << number;
    }
}
