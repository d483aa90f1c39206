//! Summing scaled leaves up the tree, and listing the rows.
//!
//! Leaves are scaled first and summed after: scaling summed readings could make a parent smaller
//! than its child.

use std::iter::successors;

use super::{
    accounts::{Accounts, Key},
    scale::{estimate_at_rate_of, finish},
};
use crate::{
    cgroups::PathTree,
    host::cpus::Cpu,
    kernel::counting::Column,
    model::{Count, Line, Sum},
};

/// The rows that have counts.
#[derive(Debug)]
pub struct Rollup(Accounts<Sum>);

impl Rollup {
    pub fn new(events: usize) -> Self {
        Self(Accounts::new(events))
    }

    /// The sums of a row. Every row above it exists from then on.
    pub fn row(&mut self, tree: &PathTree, (row, cpu): Key) -> &mut [Sum] {
        let (index, mut is_new) = self.0.open((row, cpu));
        let mut above = tree.row_above(row);
        while let Some(row) = above.filter(|_| is_new) {
            is_new = self.0.open((row, cpu)).1;
            above = tree.row_above(row);
        }
        self.0.get_mut(index)
    }

    /// Adds each row to the one above it, the deepest first.
    pub fn sum_upwards(&mut self, tree: &PathTree) {
        let mut order: Vec<_> = self.0.keys().iter().copied().zip(0..).collect();
        order.sort_unstable_by_key(|&((row, _), _)| std::cmp::Reverse(tree.level(row)));
        let mut child = Vec::new();
        for ((row, cpu), index) in order {
            let Some(above) = tree.row_above(row).and_then(|above| self.0.find((above, cpu)))
            else {
                continue;
            };
            self.0.get(index).clone_into(&mut child);
            for (sum, &child) in self.0.get_mut(above).iter_mut().zip(&child) {
                sum.add_child(child);
            }
        }
    }

    /// Estimates time that a cgroup is owed and will never get a rate of its own for, at the rate
    /// of the nearest row that has one. Returns false if none has.
    pub fn pay(&mut self, tree: &PathTree, (leaf, cpu): Key, event: usize, owed: u64) -> bool {
        let mut estimate = None;
        for row in successors(tree.row(leaf), |&row| tree.row_above(row)) {
            let Some(index) = self.0.find((row, cpu)) else { continue };
            let sum = &mut self.0.get_mut(index)[event];
            match estimate {
                Some(estimate) => sum.add_child(estimate),
                None => {
                    estimate = estimate_at_rate_of(sum, owed);
                    sum.add(estimate.unwrap_or_default());
                }
            }
        }
        estimate.is_some()
    }

    /// The rows that are always listed, on each of `cpus`, and every other row that has counts.
    /// Empties itself.
    pub fn list(
        &mut self,
        tree: &mut PathTree,
        columns: &[Column],
        cpus: &[Option<Cpu>],
    ) -> (Vec<Line>, Vec<Count>) {
        let rows = &self.0;
        let width = columns.len();
        let at_rest = vec![Sum::default(); width];
        let sums =
            std::iter::once(&at_rest[..]).chain((0..rows.len()).map(|index| rows.get(index)));
        let mut counts = Vec::with_capacity((rows.len() + 1) * width);
        for sums in sums {
            counts.extend(
                sums.iter().zip(columns).map(|(&sum, parts)| finish(sum, !parts.is_empty())),
            );
        }
        let range = |index: Option<usize>| {
            index.map_or(0..width, |index| (index + 1) * width..(index + 2) * width)
        };

        let mut is_listed = vec![false; rows.len()];
        let mut lines = Vec::with_capacity(tree.always_listed().len() * cpus.len() + rows.len());
        for (path, node) in tree.always_listed() {
            for &cpu in cpus {
                let index = rows.find((node, cpu)).inspect(|&index| is_listed[index] = true);
                lines.push(Line::new(path.clone(), cpu, range(index)));
            }
        }
        let always_listed = lines.len();
        for (index, &(node, cpu)) in
            rows.keys().iter().enumerate().filter(|&(index, _)| !is_listed[index])
        {
            lines.push(Line::new(tree.path(node), cpu, range(Some(index))));
        }
        if lines.len() > always_listed {
            lines.sort_by(|a, b| order(a).cmp(&order(b)));
        }
        self.0.clear();
        (lines, counts)
    }
}

fn order(line: &Line) -> (bool, &str, Option<Cpu>) {
    (!line.cgroup.starts_with('/'), &line.cgroup, line.cpu)
}
