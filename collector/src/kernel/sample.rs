//! What the kernel side has counted, before anything is named or scaled.

use collector_common::{Hindrance, Owner};

use crate::host::cpus::Cpu;

/// One event's counts since the last look.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Delta {
    pub count: u64,
    pub enabled: u64,
    pub running: u64,
}

/// The raw deltas of one epoch. An owner may have several rows.
#[derive(Debug, Default)]
pub struct Sample {
    /// The CPU means nothing unless rows were asked for by CPU.
    keys: Vec<(Owner, Cpu)>,
    words: Vec<u64>,
    /// The cgroups that were kept from a CPU and that had it.
    pub takings: Vec<([Owner; 2], Hindrance)>,
}

impl Sample {
    pub fn push(&mut self, owner: Owner, cpu: Cpu, words: impl IntoIterator<Item = u64>) {
        self.keys.push((owner, cpu));
        self.words.extend(words);
    }

    pub fn clear(&mut self) {
        self.keys.clear();
        self.words.clear();
        self.takings.clear();
    }

    pub(super) fn len(&self) -> usize {
        self.keys.len()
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

    pub(super) fn words_mut(&mut self) -> impl Iterator<Item = &mut [u64]> {
        let width = self.width();
        self.words.chunks_mut(width)
    }
}
