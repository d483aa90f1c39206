//! Which cgroups have their tasks recorded.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::{
    cgroups::{CgroupId, CgroupSpec, Depth, Selection, UNATTRIBUTED, Update, UpdateKind},
    counter::CgroupFollower,
    error::Result,
    labels::{LabelCache, LabelSpec},
    warning::Warning,
};

pub struct CgroupFilter {
    follower: CgroupFollower,
    label_cache: LabelCache,
    selects_everything: bool,
    is_selected: FxHashMap<CgroupId, bool>,
    /// Ids that the BPF programs may now ignore (true), or must stop ignoring (false).
    pub ignore: Vec<(CgroupId, bool)>,
}

impl CgroupFilter {
    /// A selected cgroup is recorded with its descendants, unless a depth is given.
    pub fn new(cgroups: CgroupSpec, labels: &LabelSpec) -> Result<(Self, Vec<Warning>)> {
        let CgroupSpec { hierarchy, selection } = cgroups;
        let follower = CgroupFollower::open(&hierarchy)?;
        let paths = follower.existing()?;
        let selects_everything = selection.is_empty() && labels.matchers.is_empty();
        let selection = Selection { depth: selection.depth.or(Some(Depth::ALL)), ..selection };
        let (label_cache, warnings) =
            LabelCache::start_and_check(labels, selection, paths.values())?;
        let mut filter = Self {
            follower,
            label_cache,
            selects_everything,
            is_selected: FxHashMap::default(),
            ignore: Vec::new(),
        };
        for id in paths.into_keys() {
            filter.classify(id);
        }
        Ok((filter, warnings))
    }

    fn classify(&mut self, id: CgroupId) {
        let is_selected = match self.follower.path(id) {
            Some(path) => self.label_cache.look_up(&path).is_shown(),
            None => self.selects_everything,
        };
        let was_selected = self.is_selected.insert(id, is_selected).unwrap_or(true);
        if was_selected != is_selected {
            self.ignore.push((id, !is_selected));
        }
    }

    /// The path, if the cgroup is selected.
    pub fn path(&mut self, id: CgroupId) -> Result<Option<Arc<str>>> {
        if !self.is_selected.contains_key(&id) {
            self.catch_up()?;
            self.classify(id);
        }
        let path = || self.follower.path(id).unwrap_or_else(|| UNATTRIBUTED.into());
        Ok(self.is_selected[&id].then(path))
    }

    fn catch_up(&mut self) -> Result<()> {
        for Update { id, kind, .. } in self.follower.catch_up()? {
            match kind {
                UpdateKind::Placed(_) => self.classify(id),
                UpdateKind::Removed => {}
                UpdateKind::Forgotten => {
                    if self.is_selected.remove(&id) == Some(false) {
                        self.ignore.push((id, false));
                    }
                }
            }
        }
        Ok(())
    }

    /// Classifies the new and the renamed cgroups, and those whose labels may have arrived since.
    pub fn refresh(&mut self) -> Result<()> {
        self.catch_up()?;
        if self.label_cache.begin_round() {
            let unselected = self.is_selected.iter().filter(|(_, is_selected)| !**is_selected);
            for id in unselected.map(|(&id, _)| id).collect::<Vec<_>>() {
                self.classify(id);
            }
        }
        Ok(())
    }
}
