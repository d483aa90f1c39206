//! The path of each cgroup id, and whether its tasks are recorded.

use std::sync::Arc;

use collector_common::sched::{Made, NAME_BYTES};
use rustc_hash::FxHashMap;

use crate::{
    Builder, Depth, Result, UNATTRIBUTED, Warning,
    cgroups::{CgroupId, Selection, Top, spell_child},
    labels::Namer,
    text::until_nul,
};

pub struct Choice {
    top: Top,
    namer: Namer,
    has_choice: bool,
    known: FxHashMap<CgroupId, (Arc<str>, bool)>,
    /// Ids that the kernel side may now ignore (true), or must ignore no more (false).
    pub ignore: Vec<(CgroupId, bool)>,
}

impl Choice {
    /// The kernel side must be telling of new cgroups already. Without `has_choice`, all are chosen.
    pub fn new(
        builder: &Builder,
        top: Top,
        selection: Selection,
        has_choice: bool,
    ) -> Result<(Self, Vec<Warning>)> {
        let paths = top.paths()?;
        let selection = Selection { depth: selection.depth.or(Some(Depth::ALL)), ..selection };
        let (namer, warnings) = builder.namer_for(selection, paths.values())?;
        let mut this =
            Self { top, namer, has_choice, known: FxHashMap::default(), ignore: Vec::new() };
        paths.into_iter().for_each(|(id, path)| this.judge(id, path.into()));
        Ok((this, warnings))
    }

    fn judge(&mut self, id: CgroupId, path: Arc<str>) {
        let is_chosen = if &*path == UNATTRIBUTED {
            !self.has_choice
        } else {
            self.namer.look_up(&path).is_shown
        };
        if self.known.insert(id, (path, is_chosen)).is_none_or(|(_, was_chosen)| was_chosen)
            != is_chosen
        {
            self.ignore.push((id, !is_chosen));
        }
    }

    pub fn made(&mut self, made: &Made) {
        let name = until_nul(bytemuck::bytes_of(&made.name));
        // One whose name may have been cut is looked for when a task is seen in it.
        if let Some((parent, _)) = self
            .known
            .get(&CgroupId(made.parent))
            .filter(|(path, _)| path.starts_with('/') && name.len() + 1 < NAME_BYTES)
        {
            self.judge(CgroupId(made.id), spell_child(parent, name).into());
        }
    }

    /// The path, if it is chosen.
    pub fn path(&mut self, id: CgroupId) -> Option<Arc<str>> {
        if !self.known.contains_key(&id) {
            let found = self.top.paths().ok().and_then(|mut paths| paths.remove(&id));
            self.judge(id, found.as_deref().unwrap_or(UNATTRIBUTED).into());
        }
        self.known.get(&id).filter(|(_, is_chosen)| *is_chosen).map(|(path, _)| path.clone())
    }

    /// Chooses the cgroups whose names have come since.
    pub fn reconsider(&mut self) {
        if self.namer.begin_round() {
            let unchosen = self.known.iter().filter(|(_, (_, is_chosen))| !is_chosen);
            let unchosen: Vec<_> = unchosen.map(|(&id, (path, _))| (id, path.clone())).collect();
            unchosen.into_iter().for_each(|(id, path)| self.judge(id, path));
        }
    }
}
