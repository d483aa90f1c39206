//! What the BPF programs have counted, before anything is named or scaled.

use collector_common::{Contention, Owner};

use crate::host::cpus::Cpu;

/// The raw deltas of one epoch. An owner may have several rows.
#[derive(Debug, Default)]
pub struct Sample {
    /// The CPU means nothing unless rows were asked for by CPU.
    keys: Vec<(Owner, Cpu)>,
    words: Vec<u64>,
    /// By the cgroup that waited for a CPU, and the one that ran on it.
    pub contention: Vec<([Owner; 2], Contention)>,
}

#[derive(Clone, Copy)]
pub(super) struct Length {
    pub rows: usize,
    words: usize,
    pairs: usize,
}

impl Sample {
    pub fn push(&mut self, owner: Owner, cpu: Cpu, words: impl IntoIterator<Item = u64>) {
        self.keys.push((owner, cpu));
        self.words.extend(words);
    }

    pub fn clear(&mut self) {
        self.keys.clear();
        self.words.clear();
        self.contention.clear();
    }

    pub(super) fn length(&self) -> Length {
        Length { rows: self.keys.len(), words: self.words.len(), pairs: self.contention.len() }
    }

    /// Removes what has been added since it had that length.
    pub(super) fn truncate(&mut self, length: Length) {
        self.keys.truncate(length.rows);
        self.words.truncate(length.words);
        self.contention.truncate(length.pairs);
    }

    fn width(&self) -> usize {
        self.words.len().checked_div(self.keys.len()).unwrap_or(1)
    }

    pub fn rows(&self) -> impl Iterator<Item = (Owner, Cpu, &[u64])> {
        self.keys
            .iter()
            .zip(self.words.chunks(self.width()))
            .map(|(&(owner, cpu), words)| (owner, cpu, words))
    }

    pub(super) fn rows_mut(&mut self) -> impl Iterator<Item = (Owner, Cpu, &mut [u64])> {
        let width = self.width();
        let rows = self.keys.iter().zip(self.words.chunks_mut(width));
        rows.map(|(&(owner, cpu), words)| (owner, cpu, words))
    }
}
