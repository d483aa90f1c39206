//! Each path's labels, and whether it has a row, worked out once and kept while the path is in use.

use std::{collections::HashMap, sync::Arc, time::Duration};

use super::{Doorbell, Labels, Sieve, Sources, ancestors, directory::Directory, path::labels_of};
use crate::{
    cgroups::{IDLE, UNATTRIBUTED},
    error::Result,
    warning::Warning,
};

#[derive(Debug)]
pub struct Known {
    pub labels: Arc<Labels>,
    pub is_shown: bool,
    /// The levels between it and the nearest chosen cgroup above it.
    below_chosen: Option<u32>,
    /// The last round in which it was asked for.
    round: u64,
}

pub struct Namer {
    /// The labels' names, in the order of their fields.
    pub fields: Arc<[String]>,
    directory: Directory,
    sieve: Sieve,
    /// With the standard hasher, because unprivileged users choose the keys.
    known: HashMap<Box<str>, Known>,
    round: u64,
    /// What was last asked for before this round must be worked out again.
    stale_before: u64,
}

impl Namer {
    /// It has no threads, and so only the kubelet's names, until [`Self::start`].
    pub fn new(sources: &Sources, sieve: Sieve) -> Result<Self> {
        Ok(Self {
            fields: sources.fields()?.into(),
            directory: Directory::new(sources)?,
            sieve,
            known: HashMap::new(),
            round: 0,
            stale_before: 0,
        })
    }

    pub fn start(&mut self) -> Result<Doorbell> {
        self.directory.start().map(|()| self.directory.doorbell.clone())
    }

    /// Goes on from `before`, so that no label is missing while the sources are asked anew.
    pub fn succeed(&mut self, before: &mut Self) {
        if self.fields == before.fields {
            self.known = std::mem::take(&mut before.known);
            (self.round, self.stale_before) = (before.round, before.round + 1);
        }
    }

    /// Returns whether every source has given its names in that time.
    pub fn await_answers(&self, patience: Duration) -> bool {
        self.directory.await_answers(patience)
    }

    /// Says which chosen names and globs match none of `paths`. If `is_sure`, a plain one is an error.
    pub fn check(
        &mut self,
        paths: impl Iterator<Item = impl AsRef<str>>,
        is_sure: bool,
    ) -> Result<Vec<Warning>> {
        self.begin_round();
        paths.for_each(|path| _ = self.look_up(path.as_ref()));
        self.sieve.unmatched(is_sure)
    }

    /// Called once for each report. Forgets the paths that the last one did not have.
    /// Returns whether a name may have changed.
    pub fn begin_round(&mut self) -> bool {
        self.known.retain(|_, known| known.round == self.round);
        self.round += 1;
        if self.directory.turn_page() {
            self.stale_before = self.round;
        }
        self.stale_before == self.round
    }

    pub fn look_up(&mut self, path: &str) -> &Known {
        let (mut unknown, mut above) = (Vec::new(), None);
        let parent = [IDLE, UNATTRIBUTED].contains(&path).then_some("/");
        for path in ancestors(path).chain(parent) {
            match self.known.get_mut(path).filter(|known| known.round >= self.stale_before) {
                Some(known) => {
                    (known.round, above) = (self.round, known.below_chosen);
                    break;
                }
                None => unknown.push(path),
            }
        }
        for path in unknown.into_iter().rev() {
            let known = self.work_out(path, above);
            above = known.below_chosen;
            self.known.insert(path.into(), known);
        }
        &self.known[path]
    }

    fn work_out(&mut self, path: &str, above: Option<u32>) -> Known {
        let mut labels = labels_of(path);
        let is_whole = self.directory.complete(&mut labels);
        let before = self.known.get(path).map(|known| &known.labels);
        // A source forgets a container before its last counts have been reported.
        before.into_iter().filter(|_| !is_whole).for_each(|before| labels.fill_from(before));
        labels.pairs.sort();
        labels.pairs.shrink_to_fit();
        let labels = before.filter(|before| ***before == labels).map_or(labels.into(), Arc::clone);

        let mut below_chosen = None;
        let is_shown = match path {
            UNATTRIBUTED => true,
            IDLE => above.is_some() && self.sieve.shows(&format!("/{IDLE}"), 0),
            _ => {
                let is_chosen = self.sieve.chooses(path, &labels);
                below_chosen = if is_chosen { Some(0) } else { above.map(|levels| levels + 1) };
                below_chosen.is_some_and(|levels| self.sieve.shows(path, levels))
            }
        };
        Known { labels, is_shown, below_chosen, round: self.round }
    }

    pub fn take_warnings(&self) -> impl Iterator<Item = Warning> {
        self.directory.take_warnings()
    }
}
