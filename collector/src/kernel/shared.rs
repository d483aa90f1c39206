//! An array map's memory, shared with the kernel side.

use std::{
    io,
    os::fd::{AsFd as _, AsRawFd as _},
    sync::atomic::{AtomicU64, Ordering},
};

use memmap2::{MmapOptions, MmapRaw};

use super::bpf::Map;

/// Read and written a whole word at a time, since the kernel may use any word at any moment.
#[derive(Debug)]
pub struct Shared {
    memory: MmapRaw,
    /// The words in one element.
    stride: usize,
}

impl Shared {
    pub fn of(map: &Map) -> io::Result<Self> {
        let stride = map.shape.value_size.div_ceil(8) as usize;
        let length = stride * 8 * map.shape.entries as usize;
        Ok(Self {
            memory: MmapOptions::new().len(length).map_raw(map.as_fd().as_raw_fd())?,
            stride,
        })
    }

    pub fn element(&self, index: usize) -> &[AtomicU64] {
        // SAFETY: the mapping is page-aligned, lives as long as `self`, and is only ever reached
        // through atomics on this side.
        let words = unsafe {
            std::slice::from_raw_parts(self.memory.as_ptr().cast(), self.memory.len() / 8)
        };
        &words[index * self.stride..][..self.stride]
    }

    /// A copy of the struct of `WORDS` words with which an element starts.
    pub fn header<T: bytemuck::Pod, const WORDS: usize>(&self, index: usize) -> T {
        const { assert!(size_of::<T>() == WORDS * 8) };
        let element = self.element(index);
        let words: [u64; WORDS] = std::array::from_fn(|word| element[word].load(Ordering::Acquire));
        bytemuck::pod_read_unaligned(bytemuck::cast_slice(&words))
    }
}
