//! From frames to the lines of the table: the tree, the order, the filter, and what has changed.

use std::{cmp::Reverse, collections::HashSet, rc::Rc, sync::Arc};

use rustc_hash::{FxHashMap, FxHashSet};

use super::frame::{Frame, Id, Node};
use crate::labels::Kind;

/// A cgroup that ran in one of the frames that lie this far back keeps its line, so that lines do
/// not flicker.
const EARLIER: [usize; 8] = [1, 2, 5, 10, 15, 20, 25, 29];
/// A value is compared with its medians over runs of this many frames, so that one odd frame is
/// not taken for how things were.
const RUN: usize = 3;
/// At most this many runs are looked at, spread evenly over the history.
const RUNS: usize = 10;
/// A smaller change is not shown.
const MIN_FACTOR: f32 = 1.5;
/// A larger change is shown as this.
pub const MAX_FACTOR: f32 = 99.0;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    Name,
    Column(usize),
    Change,
}

pub struct Outline {
    pub order: Order,
    pub is_reversed: bool,
    pub is_flat: bool,
    pub filter: String,
    pub folded: HashSet<Arc<str>>,
}

impl Default for Outline {
    fn default() -> Self {
        Self {
            order: Order::Column(0),
            is_reversed: false,
            is_flat: false,
            filter: String::new(),
            folded: HashSet::new(),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Change {
    pub column: usize,
    /// At least 1.
    pub factor: f32,
    pub is_rise: bool,
}

pub struct Entry {
    pub node: Rc<Node>,
    /// The nearest ancestor that has a line, in the tree.
    pub above: Option<Rc<Node>>,
    /// For each level, whether a sibling follows.
    pub branches: Vec<bool>,
    pub has_children: bool,
}

impl Entry {
    pub fn id(&self) -> Id {
        Rc::as_ptr(&self.node)
    }

    /// As short as its place in the tree allows.
    pub fn name(&self) -> String {
        let (labels, above) = (self.node.labels.borrow(), self.above.as_ref());
        let is_in_its_pod = above.is_some_and(|above| above.labels.borrow().kind() == Kind::Pod);
        let own =
            labels.get("container").filter(|_| is_in_its_pod && labels.kind() == Kind::Container);
        let rest = above.and_then(|above| self.node.path.strip_prefix(&*above.path));
        let path = rest.map_or(&*self.node.path, |rest| rest.trim_start_matches('/'));
        // systemd repeats a slice's name in those of its children.
        let slice = above.and_then(|above| above.path.rsplit('/').next()?.strip_suffix(".slice"));
        let short = slice.and_then(|slice| path.strip_prefix(slice)?.strip_prefix('-'));
        let path =
            short.filter(|_| slice.is_some_and(|slice| slice.starts_with("kube"))).unwrap_or(path);
        own.map(String::from).or_else(|| labels.title()).unwrap_or_else(|| path.into())
    }
}

fn earlier(frames: &[Rc<Frame>]) -> impl Iterator<Item = &Rc<Frame>> + Clone {
    EARLIER.into_iter().filter_map(|back| frames.get(frames.len().checked_sub(back + 1)?))
}

/// The value of the last frame that is farthest from what it has been at some time in the history.
/// A change in CPU time or in lost time comes before any other.
pub fn change(frames: &[Rc<Frame>], id: Id) -> Option<Change> {
    let (last, before) = frames.split_last()?;
    let now = last.cells(id);
    let runs = before.chunks_exact(RUN.min(before.len()).max(1));
    let step = runs.len().div_ceil(RUNS).max(1);
    let runs = runs.step_by(step).map(|run| Vec::from_iter(run.iter().map(|own| own.cells(id))));
    let runs = Vec::from_iter(runs);
    let columns = &last.columns.all;
    let mut changes = Vec::new();
    for (column, cell) in now.iter().enumerate() {
        for run in &runs {
            let mut known: Vec<_> = run.iter().filter_map(|cells| cells[column].known()).collect();
            known.sort_unstable_by(f32::total_cmp);
            let Some((now, &usual)) = cell.known().zip(known.get(known.len() / 2)) else {
                continue;
            };
            let lower = now.min(usual).max(columns[column].noise());
            let factor = (now.max(usual) / lower).min(MAX_FACTOR);
            if factor >= MIN_FACTOR {
                changes.push(Change { column, factor, is_rise: now > usual });
            }
        }
    }
    // Of equals, the first column.
    let is_time = |change: &Change| columns[change.column].is_time();
    changes
        .into_iter()
        .rev()
        .max_by(|a, b| is_time(a).cmp(&is_time(b)).then(a.factor.total_cmp(&b.factor)))
}

impl Outline {
    fn matches(&self, node: &Node, filter: &str) -> bool {
        let has = |text: &str| text.to_lowercase().contains(filter);
        let labels = node.labels.borrow();
        filter.is_empty()
            || has(&node.path)
            || labels.iter().any(|(_, value)| has(value))
            || labels.title().is_some_and(|title| has(&title))
    }

    fn sort(&self, entries: &mut [Entry], frames: &[Rc<Frame>]) {
        let Some(last) = frames.last() else { return };
        let size = |entry: &Entry| match self.order {
            Order::Column(column) => {
                last.cells(entry.id()).get(column).and_then(|cell| cell.known())
            }
            Order::Change => change(frames, entry.id()).map(|change| change.factor),
            Order::Name => None,
        };
        // An integer with the order of the float. Unknown values come last in both directions.
        let rank = |value: f32| {
            let bits = value.to_bits();
            (if value < 0.0 { !bits } else { bits | 1 << 31 })
                ^ if self.is_reversed { u32::MAX } else { 0 }
        };
        entries.sort_by_cached_key(|entry| {
            let name = (self.order == Order::Name).then(|| entry.name());
            (
                !entry.node.path.starts_with('/'),
                Reverse(size(entry).map(rank)),
                name,
                entry.node.path.clone(),
            )
        });
        if self.order == Order::Name && self.is_reversed {
            entries.reverse();
        }
    }

    pub fn entries(&self, frames: &[Rc<Frame>]) -> Vec<Entry> {
        let recent =
            frames.last().into_iter().chain(earlier(frames)).flat_map(|frame| frame.nodes());
        let present: FxHashMap<Id, &Rc<Node>> =
            recent.map(|node| (Rc::as_ptr(node), node)).collect();
        let filter = self.filter.to_lowercase();
        let mut shown = FxHashSet::default();
        for node in present.values().filter(|node| self.matches(node, &filter)) {
            let with_ancestors = node.lineage().take(if self.is_flat { 1 } else { usize::MAX });
            for id in with_ancestors.map(Rc::as_ptr).filter(|id| present.contains_key(id)) {
                // If it is there already, so are its ancestors.
                if !shown.insert(id) {
                    break;
                }
            }
        }

        let mut children: FxHashMap<Option<Id>, Vec<Entry>> = FxHashMap::default();
        for node in shown.iter().map(|id| present[id]) {
            let mut ancestors = node.lineage().skip(1).filter(|_| !self.is_flat);
            let above = ancestors.find(|above| shown.contains(&Rc::as_ptr(above))).cloned();
            let entry =
                Entry { node: node.clone(), above, branches: Vec::new(), has_children: false };
            children.entry(entry.above.as_ref().map(Rc::as_ptr)).or_default().push(entry);
        }
        let mut sorted = |id: Option<Id>| {
            let mut entries = children.remove(&id).unwrap_or_default();
            self.sort(&mut entries, frames);
            entries
        };
        let mut to_visit = Vec::from_iter(sorted(None).into_iter().rev());
        let mut entries = Vec::new();
        while let Some(mut entry) = to_visit.pop() {
            let own = sorted(Some(entry.id()));
            entry.has_children = !own.is_empty();
            // A filter shows what it finds, folded or not.
            if !self.folded.contains(&entry.node.path) || !filter.is_empty() {
                to_visit.extend(own.into_iter().rev().enumerate().map(|(from_the_end, child)| {
                    Entry { branches: [&entry.branches[..], &[from_the_end > 0]].concat(), ..child }
                }));
            }
            entries.push(entry);
        }
        entries
    }
}
