//! Memory that is shared with the kernel.

use std::{
    io,
    os::fd::{AsFd, AsRawFd as _},
    sync::atomic::{AtomicU64, Ordering},
};

use memmap2::{MmapOptions, MmapRaw};

use super::Map;

/// Read and written a whole word at a time, since the kernel may use any word at any moment.
#[derive(Debug)]
pub struct Memory(MmapRaw);

impl Memory {
    pub fn map(object: impl AsFd, bytes: usize) -> io::Result<Self> {
        MmapOptions::new().len(bytes).map_raw(object.as_fd().as_raw_fd()).map(Self)
    }

    pub fn words(&self) -> &[AtomicU64] {
        // SAFETY: the mapping is page-aligned, lives as long as `self`, and is only ever reached
        // through atomics on this side.
        unsafe { std::slice::from_raw_parts(self.0.as_ptr().cast(), self.0.len() / 8) }
    }
}

/// An array map's memory.
#[derive(Debug)]
pub struct Shared {
    memory: Memory,
    /// The words in one element.
    stride: usize,
}

impl Shared {
    pub fn of(map: &Map) -> io::Result<Self> {
        let stride = map.shape.value_size.div_ceil(8) as usize;
        Ok(Self { memory: Memory::map(map, stride * 8 * map.shape.entries as usize)?, stride })
    }

    pub fn element(&self, index: usize) -> &[AtomicU64] {
        &self.memory.words()[index * self.stride..][..self.stride]
    }

    /// A copy of the struct of `WORDS` words with which an element starts.
    pub fn header<T: bytemuck::Pod, const WORDS: usize>(&self, index: usize) -> T {
        const { assert!(size_of::<T>() == WORDS * 8) };
        let element = self.element(index);
        let words: [u64; WORDS] = std::array::from_fn(|word| element[word].load(Ordering::Acquire));
        bytemuck::pod_read_unaligned(bytemuck::cast_slice(&words))
    }
}
