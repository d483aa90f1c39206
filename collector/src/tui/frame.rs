//! One report, reduced to the numbers that are shown, so that many can be kept.

use std::{
    cell::RefCell,
    collections::HashMap,
    rc::Rc,
    sync::Arc,
    time::{Duration, SystemTime},
};

use super::columns::{Cell, Columns};
use crate::{
    cgroups::lineage,
    host::cpus::Cpu,
    labels::Labels,
    model::{Blocker, OTHERS, Report, Row, SELF, Verdict},
};

/// A cgroup. There is one for each path, so that frames compare addresses and not text.
#[derive(Debug)]
pub struct Node {
    pub path: Arc<str>,
    pub parent: Option<Rc<Node>>,
    pub labels: RefCell<Arc<Labels>>,
}

pub type Id = *const Node;

impl Node {
    pub fn lineage(self: &Rc<Self>) -> impl Iterator<Item = &Rc<Self>> {
        std::iter::successors(Some(self), |node| node.parent.as_ref())
    }
}

#[derive(Default)]
pub struct Nodes(HashMap<Arc<str>, Rc<Node>>);

impl Nodes {
    fn get(&mut self, path: &str) -> Rc<Node> {
        let unknown: Vec<_> =
            lineage(path).take_while(|path| !self.0.contains_key(&**path)).collect();
        let mut parent = lineage(path).nth(unknown.len()).map(|known| self.0[&*known].clone());
        for path in unknown.into_iter().rev() {
            let node = Rc::new(Node { path: path.into(), parent, labels: RefCell::default() });
            self.0.insert(node.path.clone(), node.clone());
            parent = Some(node);
        }
        self.0[path].clone()
    }

    /// Forgets the nodes that no frame uses. A parent goes at a later call than its children.
    pub fn prune(&mut self) {
        self.0.retain(|_, node| Rc::strong_count(node) > 1);
    }
}

struct Line {
    node: Rc<Node>,
    /// `None` for the sum.
    cpu: Option<Cpu>,
    first_cell: u32,
    /// `None` unless the cgroup has lost much time.
    verdict: Option<Verdict>,
}

/// For how long a cgroup and its descendants waited for a CPU that another was using.
pub struct Wait {
    pub waiter: Rc<Node>,
    /// It may be `(self)` or `(others)`.
    pub blocker: Rc<Node>,
    pub waited_ns: u64,
}

pub struct Frame {
    pub time: SystemTime,
    pub duration: Duration,
    pub columns: Rc<Columns>,
    /// `None` if that is not known.
    pub contention: Option<Vec<Wait>>,
    /// By node and CPU.
    lines: Vec<Line>,
    /// They start with those of a cgroup that did not run.
    cells: Vec<Cell>,
}

impl Frame {
    pub fn of(report: &Report, columns: Rc<Columns>, nodes: &mut Nodes) -> Self {
        let mut cells: Vec<_> = columns.cells(&[], None, report.duration()).collect();
        let mut lines = Vec::new();
        let mut waits = Vec::new();
        let all = Vec::from_iter(report.rows());
        for rows in all.chunk_by(|a, b| a.cgroup() == b.cgroup() && a.pid() == b.pid()) {
            let process = rows[0].pid().map(|pid| format!("(process {pid})"));
            let node = nodes.get(process.as_deref().unwrap_or(rows[0].cgroup()));
            if let (_, Some(labels)) = rows[0].shared() {
                node.labels.borrow_mut().clone_from(labels);
            }
            let busy: Vec<_> = rows.iter().copied().filter(|row| !row.is_at_rest()).collect();
            let mut add = |rows: &[Row<'_>], cpu: Option<Cpu>, duration| {
                let mut line = Line { node: node.clone(), cpu, first_cell: 0, verdict: None };
                if let Some(first) = rows.first() {
                    line.first_cell = cells.len() as u32;
                    let counts: Vec<_> = rows.iter().map(|row| row.counts()).collect();
                    let waits = first.waits().filter(|_| cpu.is_none());
                    cells.extend(columns.cells(&counts, waits, duration));
                    if cpu.is_none() {
                        let losses = columns.loss_events.losses(rows);
                        line.verdict = losses.is_much(duration).then(|| losses.largest());
                    }
                }
                lines.push(line);
            };
            add(&busy, None, report.duration());
            for &row in busy.iter().filter(|row| row.cpu().is_some()) {
                add(&[row], row.cpu(), row.duration());
            }
            if let Some(own) = rows[0].waits() {
                let mut push = |blocker, waited_ns| {
                    waits.push(Wait { waiter: node.clone(), blocker, waited_ns });
                };
                for (path, Blocker { waited_ns, labels, .. }) in &own.blockers {
                    let blocker = nodes.get(path);
                    blocker.labels.borrow_mut().clone_from(labels);
                    push(blocker, *waited_ns);
                }
                for (name, waited_ns) in [(SELF, own.self_ns), (OTHERS, own.others_ns)] {
                    if waited_ns > 0 {
                        push(nodes.get(name), waited_ns);
                    }
                }
            }
        }
        lines.sort_unstable_by_key(|line| (Rc::as_ptr(&line.node), line.cpu));
        lines.shrink_to_fit();
        cells.shrink_to_fit();
        waits.shrink_to_fit();
        let contention = report.has_waits().then_some(waits);
        Self { time: report.time(), duration: report.duration(), columns, contention, lines, cells }
    }

    pub fn bytes(&self) -> usize {
        let contention = self.contention.as_deref().map_or(0, size_of_val);
        size_of::<Self>() + size_of_val(&*self.lines) + size_of_val(&*self.cells) + contention
    }

    pub fn nodes(&self) -> impl Iterator<Item = &Rc<Node>> {
        self.lines.iter().filter(|line| line.cpu.is_none()).map(|line| &line.node)
    }

    fn lines_of(&self, id: Id) -> impl Iterator<Item = &Line> {
        let first = self.lines.partition_point(|line| Rc::as_ptr(&line.node) < id);
        self.lines[first..].iter().take_while(move |line| Rc::as_ptr(&line.node) == id)
    }

    /// `None` unless the cgroup has lost much time.
    pub fn verdict(&self, id: Id) -> Option<Verdict> {
        self.lines_of(id).next()?.verdict
    }

    fn cells_from(&self, first: u32) -> &[Cell] {
        &self.cells[first as usize..][..self.columns.all.len()]
    }

    /// A cgroup that has no row did not run.
    pub fn cells(&self, id: Id) -> &[Cell] {
        self.cells_from(self.lines_of(id).next().map_or(0, |line| line.first_cell))
    }

    pub fn by_cpu(&self, id: Id) -> impl Iterator<Item = (Cpu, &[Cell])> {
        self.lines_of(id).filter_map(|line| Some((line.cpu?, self.cells_from(line.first_cell))))
    }
}
