//! Rows of words by path and CPU, in one block of memory.

use rustc_hash::FxHashMap;

use crate::{cgroups::NodeId, host::cpus::Cpu};

/// The CPU is `None` unless rows were asked for by CPU.
pub type Key = (NodeId, Option<Cpu>);

#[derive(Debug)]
pub struct Accounts<T> {
    width: usize,
    index: FxHashMap<Key, usize>,
    keys: Vec<Key>,
    cells: Vec<T>,
}

impl<T: Copy + Default> Accounts<T> {
    pub fn new(width: usize) -> Self {
        Self { width, index: FxHashMap::default(), keys: Vec::new(), cells: Vec::new() }
    }

    pub fn len(&self) -> usize {
        self.keys.len()
    }

    pub fn keys(&self) -> &[Key] {
        &self.keys
    }

    pub fn find(&self, key: Key) -> Option<usize> {
        self.index.get(&key).copied()
    }

    /// The account's index, and whether it is new.
    pub fn open(&mut self, key: Key) -> (usize, bool) {
        let next = self.keys.len();
        let index = *self.index.entry(key).or_insert(next);
        if index == next {
            self.keys.push(key);
            self.cells.resize(self.cells.len() + self.width, T::default());
        }
        (index, index == next)
    }

    pub fn get(&self, index: usize) -> &[T] {
        &self.cells[index * self.width..][..self.width]
    }

    pub fn get_mut(&mut self, index: usize) -> &mut [T] {
        &mut self.cells[index * self.width..][..self.width]
    }

    /// Removes an account, and returns its cells. The last account takes its index.
    pub fn close(&mut self, key: Key) -> Option<Vec<T>> {
        let index = self.index.remove(&key)?;
        let cells = self.get(index).to_vec();
        self.keys.swap_remove(index);
        let last = self.keys.len() * self.width;
        self.cells.copy_within(last.., index * self.width);
        self.cells.truncate(last);
        if let Some(&moved) = self.keys.get(index) {
            self.index.insert(moved, index);
        }
        Some(cells)
    }

    /// Closes every account. It keeps the capacity for twice as many, not for the most there ever
    /// were.
    pub fn clear(&mut self) {
        let capacity = 2 * self.keys.len();
        self.keys.clear();
        self.cells.clear();
        self.index.clear();
        self.keys.shrink_to(capacity);
        self.cells.shrink_to(capacity * self.width);
        self.index.shrink_to(capacity);
    }
}

/// Adds raw words, before any scaling.
pub fn add_words(sums: &mut [u64], words: &[u64]) {
    for (sum, &word) in sums.iter_mut().zip(words) {
        *sum = sum.saturating_add(word);
    }
}
