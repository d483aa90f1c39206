//! Finding the row under which a sample's cgroup is reported.

use std::{
    borrow::Cow,
    collections::{HashMap, HashSet},
    rc::Rc,
    sync::Arc,
};

use collector_common::Owner;

use super::model::Row;
use crate::{
    cgroups::{CgroupId, CgroupSpec, IDLE, UNATTRIBUTED, ancestors},
    counter::CgroupFollower,
    error::Result,
    labels::{LabelCache, LabelSpec},
    warning::Warning,
};

pub struct Rows {
    pub follower: CgroupFollower,
    label_cache: LabelCache,
    /// The paths that have samples.
    sampled: HashSet<Rc<str>>,
    /// A cgroup's name may arrive after its samples, so all samples are kept until the end.
    selects_by_name: bool,
    has_selection: bool,
    /// Cgroups that are not selected, and that the BPF programs do not know to ignore yet.
    pub newly_ignored: Vec<Owner>,
    pub warnings: Vec<Warning>,
}

impl Rows {
    pub fn new(cgroups: CgroupSpec, labels: &LabelSpec) -> Result<Self> {
        let follower = CgroupFollower::open(&cgroups.hierarchy)?;
        let selects_by_name = !labels.matchers.is_empty();
        let has_selection = selects_by_name || !cgroups.selection.is_empty();
        let paths = follower.existing()?;
        let (mut label_cache, warnings) =
            LabelCache::start_and_check(labels, cgroups.selection, paths.values())?;
        let mut newly_ignored = Vec::new();
        if has_selection {
            let cgroups = paths.iter().map(|(id, path)| (Owner(id.0), path.as_str()));
            for (owner, path) in cgroups.chain([(Owner::IDLE, IDLE)]) {
                if row_of(&mut label_cache, path).is_none() {
                    newly_ignored.push(owner);
                }
            }
        }
        Ok(Self {
            follower,
            label_cache,
            sampled: HashSet::new(),
            selects_by_name,
            has_selection,
            newly_ignored,
            warnings,
        })
    }

    /// The path of a sample's cgroup, unless it is sure to have no row.
    pub fn path(&mut self, cgroup: Owner) -> Option<Rc<str>> {
        let path = match self.follower.path(CgroupId(cgroup.0)) {
            Some(path) => path,
            None if cgroup == Owner::IDLE => Arc::from(IDLE),
            None => Arc::from(UNATTRIBUTED),
        };
        if let Some(sampled) = self.sampled.get(&*path) {
            return Some(Rc::clone(sampled));
        }
        // What lies outside the mount has no path, and cannot have been selected.
        let is_outside = self.has_selection && &*path == UNATTRIBUTED && self.follower.is_partial();
        if is_outside || (!self.selects_by_name && row_of(&mut self.label_cache, &path).is_none()) {
            self.newly_ignored.push(cgroup);
            return None;
        }
        self.label_cache.look_up(&path);
        let path = Rc::<str>::from(&*path);
        self.sampled.insert(Rc::clone(&path));
        Some(path)
    }

    /// Picks up the labels that have arrived.
    pub fn refresh_labels(&mut self) {
        self.label_cache.begin_round();
        for path in &self.sampled {
            self.label_cache.look_up(path);
        }
    }

    /// The row of each path that has one.
    pub fn finish(&mut self, with_labels: bool) -> HashMap<Rc<str>, Rc<Row>> {
        self.refresh_labels();
        self.warnings.extend(self.label_cache.take_warnings());
        let row = |path: &Rc<str>| {
            let shown = row_of(&mut self.label_cache, path)?;
            let labels = with_labels.then(|| self.label_cache.look_up(&shown).labels.clone());
            Some((Rc::clone(path), Rc::new(Row { path: shown.into(), labels })))
        };
        self.sampled.iter().filter_map(row).collect()
    }
}

/// The cgroup itself or its nearest ancestor that is shown, so that no sample is in two rows.
fn row_of<'a>(label_cache: &mut LabelCache, path: &'a str) -> Option<Cow<'a, str>> {
    ancestors(path).find(|path| label_cache.look_up(path).is_shown())
}
