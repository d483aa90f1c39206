//! Each path's labels, and whether it has a row, worked out once and kept while the path is in use.

use std::{collections::HashMap, sync::Arc, time::Duration};

use super::{
    Filter, LabelSpec, Labels, RefreshTrigger, Sources, WorkloadRules, lookup::Lookup,
    path::labels_with_rules,
};
use crate::{
    cgroups::{HOST, IDLE, Selection, UNATTRIBUTED, Verdict, ancestors},
    error::Result,
    warning::Warning,
};

#[derive(Debug)]
pub struct Known {
    pub labels: Arc<Labels>,
    verdict: Verdict,
    /// The last round in which it was asked for.
    round: u64,
}

impl Known {
    pub fn is_shown(&self) -> bool {
        self.verdict.is_shown
    }
}

pub struct LabelCache {
    /// The labels' names, in the order of their fields.
    pub fields: Arc<[String]>,
    lookup: Lookup,
    rules: WorkloadRules,
    filter: Filter,
    /// With the standard hasher, because unprivileged users choose the keys.
    known: HashMap<Box<str>, Known>,
    round: u64,
    /// What was last asked for before this round must be worked out again.
    stale_before: u64,
}

impl LabelCache {
    /// How long a start waits for a runtime's first answer: to label rows, and to select by name.
    pub const LABEL_TIMEOUT: Duration = Duration::from_millis(250);
    pub const SELECTION_TIMEOUT: Duration = Duration::from_secs(1);

    /// It has no threads, and so only the kubelet's names, until [`Self::start`].
    pub fn new(sources: &Sources, filter: Filter) -> Result<Self> {
        Ok(Self {
            fields: sources.fields()?.into(),
            lookup: Lookup::new(sources)?,
            rules: sources.workloads.clone(),
            filter,
            known: HashMap::new(),
            round: 0,
            stale_before: 0,
        })
    }

    pub fn start(&mut self) -> Result<()> {
        self.lookup.start()
    }

    /// A started cache that has heard from its sources, and found each plain name among `paths`.
    pub fn start_and_check(
        labels: &LabelSpec,
        selection: Selection,
        paths: impl Iterator<Item = impl AsRef<str>>,
    ) -> Result<(Self, Vec<Warning>)> {
        let mut cache =
            Self::new(&labels.sources, Filter::new(selection, labels.matchers.clone()))?;
        cache.start()?;
        let names_are_complete = cache.wait_for_sources(Self::SELECTION_TIMEOUT);
        let mut warnings = cache.check(paths, names_are_complete)?;
        warnings.extend(cache.take_warnings());
        Ok((cache, warnings))
    }

    /// For a cache that has been started.
    pub fn refresh_trigger(&self) -> RefreshTrigger {
        self.lookup.trigger.clone()
    }

    /// Takes over the entries of `before`, so that no label is missing while the sources are
    /// queried.
    pub fn inherit_from(&mut self, before: &mut Self) {
        if self.fields == before.fields {
            self.known = std::mem::take(&mut before.known);
            self.round = before.round;
            self.stale_before = before.round + 1;
        }
    }

    /// Returns whether every source has given its names in that time.
    pub fn wait_for_sources(&self, timeout: Duration) -> bool {
        self.lookup.wait_for_sources(timeout)
    }

    /// Warns of the names and globs that match none of `paths`. If `names_are_complete`, a plain
    /// name is an error.
    pub fn check(
        &mut self,
        paths: impl Iterator<Item = impl AsRef<str>>,
        names_are_complete: bool,
    ) -> Result<Vec<Warning>> {
        self.begin_round();
        for path in paths {
            self.look_up(path.as_ref());
        }
        self.filter.unmatched(names_are_complete)
    }

    /// Called once for each report. Forgets the paths that the last one did not have.
    /// Returns whether a name may have changed.
    pub fn begin_round(&mut self) -> bool {
        self.known.retain(|_, known| known.round == self.round);
        self.round += 1;
        if self.lookup.advance() {
            self.stale_before = self.round;
        }
        self.stale_before == self.round
    }

    pub fn look_up(&mut self, path: &str) -> &Known {
        let mut unknown = Vec::new();
        let mut above = None;
        let parent = [HOST, IDLE, UNATTRIBUTED].contains(&path).then_some("/".into());
        for path in ancestors(path).chain(parent) {
            match self.known.get_mut(&*path).filter(|known| known.round >= self.stale_before) {
                Some(known) => {
                    known.round = self.round;
                    above = Some(known.verdict);
                    break;
                }
                None => unknown.push(path),
            }
        }
        for path in unknown.into_iter().rev() {
            let known = self.work_out(&path, above);
            above = Some(known.verdict);
            self.known.insert(path.into(), known);
        }
        &self.known[path]
    }

    fn work_out(&mut self, path: &str, above: Option<Verdict>) -> Known {
        let mut labels = labels_with_rules(path, &self.rules);
        let is_complete = self.lookup.complete(&mut labels);
        let before = self.known.get(path).map(|known| &known.labels);
        // A source forgets a container before its last counts have been reported.
        if let Some(before) = before.filter(|_| !is_complete) {
            labels.fill_from(before);
        }
        labels.pairs.sort();
        labels.pairs.shrink_to_fit();
        let labels = before.filter(|before| ***before == labels).map_or(labels.into(), Arc::clone);

        let verdict = match path {
            HOST | UNATTRIBUTED => Verdict::ALWAYS_SHOWN,
            IDLE => self.filter.selector.judge_idle(above.unwrap_or_default()),
            _ => self.filter.judge(path, &labels, above),
        };
        Known { labels, verdict, round: self.round }
    }

    pub fn take_warnings(&self) -> impl Iterator<Item = Warning> {
        self.lookup.take_warnings()
    }
}
