//! The tree of cgroup paths, and which of them have rows.
//!
//! A node outlives the cgroups at its path, so a cgroup that is removed and created again keeps its
//! row.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use slab::Slab;

use super::{
    CgroupPath, IDLE, Selector, UNATTRIBUTED, Verdict,
    ancestry::{pod_elsewhere, split_systemd_request},
};
use crate::text::{escape_into, unescape};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct NodeId(u32);

#[derive(Debug, Default)]
struct Node {
    directory: Option<NodeId>,
    /// The pod of a container that lies outside it. It is the parent in place of `directory`.
    pod: Option<NodeId>,
    /// The directory's id, then the node's own name.
    key: Arc<[u8]>,
    /// As the output spells it. Built when first needed.
    path: Option<Arc<str>>,
    /// The number of names in its path.
    names: u32,
    /// The number of its ancestors.
    level: u32,
    verdict: Verdict,
    /// The nearest node with a row, itself included.
    row: Option<NodeId>,
    /// How many cgroups have this path now.
    live: u32,
    /// Its children, and the callers of `retain`.
    references: u32,
}

#[derive(Debug)]
pub struct PathTree {
    selector: Selector,
    nodes: Slab<Node>,
    /// With the standard hasher, because unprivileged users choose the keys.
    children: HashMap<Arc<[u8]>, NodeId>,
    /// The nodes that have a row whether they ran or not.
    always_listed: BTreeMap<Arc<str>, NodeId>,
    pub root: NodeId,
    pub mount_root: NodeId,
    pub idle: NodeId,
    pub unattributed: NodeId,
}

impl PathTree {
    pub fn new(mut selector: Selector, mount_root: &CgroupPath) -> Self {
        let mut nodes = Slab::new();
        let mut add_permanent = |directory, path: &str, verdict: Verdict| {
            let id = NodeId(nodes.vacant_key() as u32);
            nodes.insert(Node {
                directory,
                path: Some(path.into()),
                level: u32::from(path != "/"),
                verdict,
                row: verdict.is_shown.then_some(id),
                live: u32::from(path != "/"),
                references: 1,
                ..Node::default()
            });
            id
        };
        let root_verdict = selector.judge("/", None, false);
        let root = add_permanent(None, "/", root_verdict);
        let idle = add_permanent(None, IDLE, selector.judge_idle(root_verdict));
        let unattributed = add_permanent(Some(root), UNATTRIBUTED, Verdict::ALWAYS_SHOWN);
        let mut tree = Self {
            selector,
            nodes,
            children: HashMap::new(),
            always_listed: BTreeMap::new(),
            root,
            mount_root: root,
            idle,
            unattributed,
        };
        for name in mount_root.names() {
            // Only a part of each cgroup above the mount point is seen, so it has no row.
            tree.node_mut(tree.mount_root).row = tree.node(root).row;
            tree.mount_root = tree.child(tree.mount_root, name);
        }
        tree
    }

    pub fn selector(&self) -> &Selector {
        &self.selector
    }

    fn node(&self, id: NodeId) -> &Node {
        &self.nodes[id.0 as usize]
    }

    fn node_mut(&mut self, id: NodeId) -> &mut Node {
        &mut self.nodes[id.0 as usize]
    }

    /// Finds or creates a node. The caller must retain it, or it is never freed.
    pub(super) fn child(&mut self, directory: NodeId, name: &[u8]) -> NodeId {
        let key = key(directory, name);
        if let Some(&child) = self.children.get(&key[..]) {
            return child;
        }
        let key: Arc<[u8]> = key.into();
        let names = self.node(directory).names + 1;
        let node = Node { directory: Some(directory), key: key.clone(), names, ..Node::default() };
        let child = NodeId(self.nodes.insert(node) as u32);
        self.children.insert(key, child);
        self.retain(directory);
        let pod = self.pod_elsewhere(child);
        if let Some(pod) = pod {
            self.retain(pod);
        }

        let &Node { level, verdict: parent_verdict, row: row_above, .. } =
            self.node(pod.unwrap_or(directory));
        let verdict = match self.selector.judge_without_path(names, parent_verdict) {
            Some(verdict) => verdict,
            None => self.selector.judge(&self.build_path(child), Some(parent_verdict), false),
        };
        let node = self.node_mut(child);
        node.pod = pod;
        node.level = level + 1;
        node.verdict = verdict;
        node.row = if verdict.is_shown { Some(child) } else { row_above };
        child
    }

    /// Finds or creates the node of a container's pod, if the container lies outside it.
    fn pod_elsewhere(&mut self, id: NodeId) -> Option<NodeId> {
        split_systemd_request(str::from_utf8(self.own_name(id)).ok()?)?;
        if self.selector.follows_directories {
            return None;
        }
        let pod = CgroupPath::parse(&unescape(pod_elsewhere(&self.build_path(id))?.as_bytes()))?;
        Some(self.find_or_create(&pod))
    }

    pub(super) fn find_or_create(&mut self, path: &CgroupPath) -> NodeId {
        path.names().fold(self.root, |directory, name| self.child(directory, name))
    }

    pub(super) fn find(&self, path: &CgroupPath) -> Option<NodeId> {
        path.names()
            .try_fold(self.root, |parent, name| self.children.get(&key(parent, name)[..]).copied())
    }

    /// Keeps a node until the matching [`Self::release`].
    pub fn retain(&mut self, id: NodeId) {
        self.node_mut(id).references += 1;
    }

    pub fn release(&mut self, id: NodeId) {
        let mut next = Some(id);
        while let Some(id) = next {
            self.node_mut(id).references -= 1;
            if self.node(id).references > 0 {
                return;
            }
            let node = self.nodes.remove(id.0 as usize);
            self.children.remove(&node.key);
            if let Some(pod) = node.pod {
                self.release(pod);
            }
            next = node.directory;
        }
    }

    /// A cgroup now has this path.
    pub(super) fn add_cgroup(&mut self, id: NodeId) {
        self.node_mut(id).live += 1;
        if self.is_shown(id) && self.selector.is_explicit() {
            let path = self.path(id);
            if self.always_listed.insert(path, id).is_none() {
                self.retain(id);
            }
        }
    }

    /// A cgroup no longer has this path. Its row stays listed until the next report.
    pub(super) fn remove_cgroup(&mut self, id: NodeId) {
        self.node_mut(id).live -= 1;
    }

    /// Stops listing a path that no cgroup has.
    pub fn unlist(&mut self, id: NodeId) {
        let path = self.node(id).path.clone();
        if path.and_then(|path| self.always_listed.remove(&path)).is_some() {
            self.release(id);
        }
    }

    pub fn unlist_removed(&mut self) {
        let listed = self.always_listed.values().copied();
        let removed: Vec<_> = listed.filter(|&id| !self.is_live(id)).collect();
        for id in removed {
            self.unlist(id);
        }
    }

    /// The rows that a report has whether they ran or not, in the order of their paths.
    pub fn always_listed(&self) -> impl ExactSizeIterator<Item = (&Arc<str>, NodeId)> {
        self.always_listed.iter().map(|(path, &id)| (path, id))
    }

    /// The node whose counts include this one's.
    pub fn parent(&self, id: NodeId) -> Option<NodeId> {
        self.node(id).pod.or(self.node(id).directory)
    }

    pub(super) fn own_name(&self, id: NodeId) -> &[u8] {
        self.node(id).key.get(size_of::<NodeId>()..).unwrap_or_default()
    }

    pub fn level(&self, id: NodeId) -> u32 {
        self.node(id).level
    }

    pub fn is_live(&self, id: NodeId) -> bool {
        self.node(id).live > 0
    }

    pub fn is_shown(&self, id: NodeId) -> bool {
        self.row(id) == Some(id)
    }

    /// The innermost row that includes this node's counts.
    pub fn row(&self, id: NodeId) -> Option<NodeId> {
        self.node(id).row
    }

    /// The nearest ancestor's row.
    pub fn row_above(&self, row: NodeId) -> Option<NodeId> {
        self.row(self.parent(row)?)
    }

    pub fn path(&mut self, id: NodeId) -> Arc<str> {
        let path = self.node(id).path.clone().unwrap_or_else(|| self.build_path(id).into());
        self.node_mut(id).path.get_or_insert(path).clone()
    }

    /// Starts from the nearest ancestor whose path is known.
    fn build_path(&self, id: NodeId) -> String {
        let mut path = String::new();
        let mut pending = Vec::new();
        for id in std::iter::successors(Some(id), |&id| self.node(id).directory) {
            if let Some(known) = &self.node(id).path {
                path.push_str(known);
                break;
            }
            pending.push(id);
        }
        for &id in pending.iter().rev() {
            if path != "/" {
                path.push('/');
            }
            escape_into(&mut path, self.own_name(id));
        }
        path
    }

    #[cfg(test)]
    pub fn len(&self) -> usize {
        self.nodes.len()
    }
}

fn key(parent: NodeId, name: &[u8]) -> Vec<u8> {
    [&parent.0.to_ne_bytes(), name].concat()
}
