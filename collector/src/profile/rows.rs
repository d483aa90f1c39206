//! From a cgroup's id to its path, and from that to the row under which it is reported.

use std::{
    collections::{HashMap, HashSet},
    rc::Rc,
};

use collector_common::Owner;
use rustc_hash::FxHashMap;

use super::model::Row;
use crate::{
    Builder,
    cgroups::{CgroupId, Hierarchy, IDLE, Selection, Top, UNATTRIBUTED, spell_child},
    error::Result,
    host::monotonic_ns,
    kernel::{Change, sampler::Census},
    labels::{Namer, ancestors},
    warning::Warning,
};

pub struct Rows {
    pub census: Census,
    top: Top,
    namer: Namer,
    paths: FxHashMap<CgroupId, Rc<str>>,
    /// When each was removed.
    removed: Vec<(u64, CgroupId)>,
    /// The paths that have samples.
    sampled: HashSet<Rc<str>>,
    /// A cgroup's name may come later than its samples, so they are kept until the stop.
    chooses_by_name: bool,
    chooses: bool,
    /// Those whose samples are not wanted, and that the kernel side has yet to be told of.
    pub unchosen: Vec<Owner>,
    pub warnings: Vec<Warning>,
}

impl Rows {
    pub fn new(
        builder: &Builder,
        (hierarchy, selection): (Hierarchy, Selection),
        chooses_by_name: bool,
    ) -> Result<Self> {
        // Before the walk, so that no cgroup falls between the two.
        let census = Census::open(&hierarchy)?;
        let (top, chooses) = (hierarchy.open()?, chooses_by_name || !selection.is_empty());
        let paths = top.paths()?;
        let (namer, warnings) = builder.namer_for(selection, paths.values())?;
        let mut rows = Self {
            census,
            top,
            namer,
            paths: paths.into_iter().map(|(id, path)| (id, path.into())).collect(),
            removed: Vec::new(),
            sampled: HashSet::new(),
            chooses_by_name,
            chooses,
            unchosen: Vec::new(),
            warnings,
        };
        let known = rows.paths.iter().map(|(id, path)| (Owner(id.0), &**path));
        let known = known.chain([(Owner::IDLE, IDLE)]).filter(|_| chooses);
        let unchosen = known.filter(|(_, path)| row_of(&mut rows.namer, path).is_none());
        rows.unchosen = unchosen.map(|(id, _)| id).collect();
        Ok(rows)
    }

    /// Must follow a drain, so that every cgroup in it has been heard of.
    pub fn catch_up(&mut self) -> Result<()> {
        while let Some((change, at)) = self.census.notes.next() {
            match change {
                Change::Made { id, parent, name } => {
                    let path = self.paths.get(&parent).map(|parent| spell_child(parent, &name));
                    self.paths.extend(path.map(|path| (id, path.into())));
                }
                Change::Removed(id) => self.removed.push((at, id)),
                _ => {}
            }
        }
        if let lost @ 1.. = self.census.notes.lost() {
            let now = monotonic_ns();
            let there = self.top.paths()?;
            let gone = self.paths.keys().filter(|id| !there.contains_key(id));
            self.removed.extend(gone.map(|&id| (now, id)));
            self.paths.extend(there.into_iter().map(|(id, path)| (id, path.into())));
            self.census.notes.make_up_for(lost);
        }
        Ok(())
    }

    /// The path of a sample's cgroup, unless it is sure to have no row.
    pub fn path(&mut self, cgroup: Owner) -> Option<Rc<str>> {
        let path = match self.paths.get(&CgroupId(cgroup.0)) {
            Some(path) => Rc::clone(path),
            None if cgroup == Owner::IDLE => IDLE.into(),
            None => UNATTRIBUTED.into(),
        };
        if !self.sampled.contains(&path) {
            // What lies outside the mount has no name, and cannot have been chosen.
            let is_outside =
                self.chooses && &*path == UNATTRIBUTED && self.top.id != CgroupId::ROOT;
            if is_outside || (!self.chooses_by_name && row_of(&mut self.namer, &path).is_none()) {
                self.unchosen.push(cgroup);
                return None;
            }
            self.namer.look_up(&path);
            self.sampled.insert(Rc::clone(&path));
        }
        Some(path)
    }

    /// Forgets the cgroups that were removed before `time`, and takes in the names that have come.
    pub fn forget_before(&mut self, time: u64) {
        for (_, id) in self.removed.extract_if(.., |&mut (at, _)| at < time) {
            self.paths.remove(&id);
        }
        self.namer.begin_round();
        self.sampled.iter().for_each(|path| _ = self.namer.look_up(path));
    }

    /// The row of each path that has one.
    pub fn finish(&mut self, with_labels: bool) -> HashMap<Rc<str>, Rc<Row>> {
        self.forget_before(0);
        self.warnings.extend(self.namer.take_warnings());
        let row = |path: &Rc<str>| {
            let shown = row_of(&mut self.namer, path)?;
            let labels = with_labels.then(|| self.namer.look_up(shown).labels.clone());
            Some((Rc::clone(path), Rc::new(Row { path: shown.into(), labels })))
        };
        self.sampled.iter().filter_map(row).collect()
    }
}

/// The cgroup itself or its nearest ancestor that is shown, so that no sample is in two rows.
fn row_of<'a>(namer: &mut Namer, path: &'a str) -> Option<&'a str> {
    ancestors(path).find(|path| namer.look_up(path).is_shown)
}
