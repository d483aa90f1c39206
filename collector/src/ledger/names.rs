//! The tree of names, and which of them have rows.
//!
//! A name outlives the cgroups that bear it, so one that is removed and made again is one name.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use slab::Slab;

use crate::{
    cgroups::{CgroupPath, Depth, IDLE, Patterns, Selection, UNATTRIBUTED},
    text::escape_into,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Name(u32);

#[derive(Debug)]
struct Node {
    parent: Option<Name>,
    /// The parent's number, then the name itself.
    key: Arc<[u8]>,
    /// As the output spells it. Worked out when first needed.
    path: Option<Arc<str>>,
    level: u32,
    /// The levels between it and the nearest chosen name above it.
    below_chosen: Option<u32>,
    /// The nearest name with a row, itself included.
    row: Option<Name>,
    /// The cgroups that bear it now.
    live: u32,
    /// Its children, and whoever else has called `hold`.
    holds: u32,
}

#[derive(Debug)]
pub struct Names {
    /// Cgroups were chosen, rather than all that run.
    has_choice: bool,
    depth: Depth,
    globs: Patterns,
    excluded: Patterns,
    nodes: Slab<Node>,
    /// With the standard hasher, because unprivileged users choose the keys.
    children: HashMap<Arc<[u8]>, Name>,
    /// The names that have a row whether they ran or not.
    standing: BTreeMap<Arc<str>, Name>,
    glob_has_matched: Vec<bool>,
    pub root: Name,
    /// The name at the mount point.
    pub top: Name,
    pub idle: Name,
    pub unattributed: Name,
}

impl Names {
    pub fn new(selection: Selection, top: &CgroupPath) -> Self {
        let (has_choice, depth) = (!selection.is_empty(), selection.depth());
        let Selection { mut named, globs, excluded, .. } = selection;
        // Ancestors first, since a node takes its standing from its parent when it is made.
        named.sort_by_key(|path| path.names().count());
        let root_is_chosen = !has_choice || named.first() == Some(&CgroupPath::default());
        let [root, idle, unattributed] = [0, 1, 2].map(Name);
        let glob_has_matched = vec![false; globs.texts.len()];
        let (nodes, children, standing) = Default::default();
        let mut names = Self {
            has_choice,
            depth,
            globs,
            excluded,
            nodes,
            children,
            standing,
            glob_has_matched,
            root,
            top: root,
            idle,
            unattributed,
        };

        names.insert(None, Arc::default(), Some("/".into()), root_is_chosen);
        let counts_idle = names.node(root).below_chosen.is_some()
            && names.excluded.matches(&format!("/{IDLE}")).is_empty();
        for (name, parent, path, is_shown) in
            [(idle, None, IDLE, counts_idle), (unattributed, Some(root), UNATTRIBUTED, true)]
        {
            let (key, path, row) = (Arc::default(), Some(path.into()), is_shown.then_some(name));
            names.nodes.insert(Node {
                parent,
                key,
                path,
                level: 1,
                below_chosen: None,
                row,
                live: 1,
                holds: 1,
            });
        }
        names.hold(root);

        // The names above the mount point stand for cgroups of which only a part is seen.
        let above = top.names().count().saturating_sub(1);
        for name in top.names().take(above) {
            names.top = names.child(names.top, name);
            names.node_mut(names.top).row = names.node(root).row;
        }
        for path in &named {
            let mut parts = path.names();
            let Some(last) = parts.next_back() else { continue };
            let parent = parts.fold(root, |parent, name| names.child(parent, name));
            let name = names.find_or_make(parent, last, true);
            names.hold(name);
        }
        names.top =
            top.names().skip(above).fold(names.top, |parent, name| names.child(parent, name));
        names
    }

    fn node(&self, name: Name) -> &Node {
        &self.nodes[name.0 as usize]
    }

    fn node_mut(&mut self, name: Name) -> &mut Node {
        &mut self.nodes[name.0 as usize]
    }

    /// The caller must hold it, or it is never freed.
    pub fn child(&mut self, parent: Name, name: &[u8]) -> Name {
        self.find_or_make(parent, name, false)
    }

    fn find_or_make(&mut self, parent: Name, name: &[u8], is_named: bool) -> Name {
        let key = key(parent, name);
        if let Some(&child) = self.children.get(&key[..]) {
            return child;
        }
        let key: Arc<[u8]> = key.into();
        let child = self.insert(Some(parent), key.clone(), None, is_named);
        self.children.insert(key, child);
        self.hold(parent);
        child
    }

    fn insert(
        &mut self,
        parent: Option<Name>,
        key: Arc<[u8]>,
        path: Option<Arc<str>>,
        is_named: bool,
    ) -> Name {
        let above = parent.map(|parent| self.node(parent));
        let (level, row) =
            (above.map_or(0, |above| above.level + 1), above.and_then(|above| above.row));
        let mut below_chosen = if is_named {
            Some(0)
        } else {
            above.and_then(|above| above.below_chosen).map(|levels| levels + 1)
        };
        let name = Name(self.nodes.insert(Node {
            parent,
            key,
            path,
            level,
            below_chosen,
            row,
            live: 0,
            holds: 0,
        }) as u32);

        let mut is_excluded = false;
        if !self.globs.is_empty() || !self.excluded.is_empty() {
            let path = self.spell(name);
            for index in self.globs.matches(&path) {
                (self.glob_has_matched[index], below_chosen) = (true, Some(0));
            }
            is_excluded = !self.excluded.matches(&path).is_empty();
        }
        let is_shown = !is_excluded && below_chosen.is_some_and(|levels| levels <= self.depth.0);
        let node = self.node_mut(name);
        (node.below_chosen, node.row) = (below_chosen, if is_shown { Some(name) } else { row });
        name
    }

    pub fn find(&self, path: &CgroupPath) -> Option<Name> {
        path.names()
            .try_fold(self.root, |parent, name| self.children.get(&key(parent, name)[..]).copied())
    }

    pub fn hold(&mut self, name: Name) {
        self.node_mut(name).holds += 1;
    }

    pub fn release(&mut self, name: Name) {
        let mut next = Some(name);
        while let Some(name) = next {
            self.node_mut(name).holds -= 1;
            if self.node(name).holds > 0 {
                return;
            }
            let node = self.nodes.remove(name.0 as usize);
            self.children.remove(&node.key);
            next = node.parent;
        }
    }

    /// A cgroup has come to bear the name.
    pub fn arrive(&mut self, name: Name) {
        self.node_mut(name).live += 1;
        if self.is_shown(name) && self.has_choice {
            let path = self.path(name);
            if self.standing.insert(path, name).is_none() {
                self.hold(name);
            }
        }
    }

    /// A cgroup bears the name no more. Its row stands until the next report.
    pub fn depart(&mut self, name: Name) {
        self.node_mut(name).live -= 1;
    }

    /// Takes the standing row from a name that no cgroup bears.
    pub fn unseat(&mut self, name: Name) {
        let path = self.node(name).path.clone();
        if path.and_then(|path| self.standing.remove(&path)).is_some() {
            self.release(name);
        }
    }

    pub fn unseat_the_departed(&mut self) {
        let departed: Vec<_> =
            self.standing.values().copied().filter(|&name| !self.is_live(name)).collect();
        departed.into_iter().for_each(|name| self.unseat(name));
    }

    /// In the order of their paths.
    pub fn standing(&self) -> impl ExactSizeIterator<Item = (&Arc<str>, Name)> {
        self.standing.iter().map(|(path, &name)| (path, name))
    }

    pub fn unmatched_globs(&self) -> impl Iterator<Item = &String> {
        self.globs
            .texts
            .iter()
            .zip(&self.glob_has_matched)
            .filter(|(_, matched)| !**matched)
            .map(|(text, _)| text)
    }

    pub fn parent(&self, name: Name) -> Option<Name> {
        self.node(name).parent
    }

    pub fn own_name(&self, name: Name) -> &[u8] {
        self.node(name).key.get(size_of::<Name>()..).unwrap_or_default()
    }

    pub fn level(&self, name: Name) -> u32 {
        self.node(name).level
    }

    pub fn is_live(&self, name: Name) -> bool {
        self.node(name).live > 0
    }

    pub fn is_shown(&self, name: Name) -> bool {
        self.row(name) == Some(name)
    }

    /// The innermost row that holds this name's counts.
    pub fn row(&self, name: Name) -> Option<Name> {
        self.node(name).row
    }

    /// The next row outwards from a row.
    pub fn row_above(&self, row: Name) -> Option<Name> {
        self.row(self.parent(row)?)
    }

    pub fn path(&mut self, name: Name) -> Arc<str> {
        let path = self.node(name).path.clone().unwrap_or_else(|| self.spell(name).into());
        self.node_mut(name).path.get_or_insert(path).clone()
    }

    fn spell(&self, name: Name) -> String {
        let ancestors = std::iter::successors(Some(name), |&name| self.parent(name));
        let unspelt: Vec<_> =
            ancestors.take_while(|&name| self.node(name).path.is_none()).collect();
        let spelt = unspelt.last().map_or(Some(name), |&outermost| self.parent(outermost));
        let mut path =
            spelt.and_then(|spelt| self.node(spelt).path.as_deref()).unwrap_or_default().to_owned();
        for &name in unspelt.iter().rev() {
            path.push_str(if path == "/" { "" } else { "/" });
            escape_into(&mut path, self.own_name(name));
        }
        path
    }

    #[cfg(test)]
    pub fn len(&self) -> usize {
        self.nodes.len()
    }
}

fn key(parent: Name, name: &[u8]) -> Vec<u8> {
    [&parent.0.to_ne_bytes(), name].concat()
}
