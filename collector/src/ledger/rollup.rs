//! Summing scaled leaves up the tree, and listing the rows.
//!
//! Leaves are scaled first and summed after: scaling summed readings could make a parent smaller
//! than its child.

use std::iter::successors;

use super::{
    accounts::{Accounts, Key},
    names::Names,
    report::{Count, Line},
    scale::{Tally, scale},
};
use crate::{host::cpus::Cpu, kernel::Column};

/// The rows that have counts.
#[derive(Debug)]
pub struct Rollup(Accounts<Tally>);

impl Rollup {
    pub fn new(events: usize) -> Self {
        Self(Accounts::new(events))
    }

    /// The tallies of a row. Every row above it exists from then on.
    pub fn row(&mut self, names: &Names, (row, cpu): Key) -> &mut [Tally] {
        let (index, mut is_new) = self.0.open((row, cpu));
        let mut above = names.row_above(row);
        while let Some(row) = above.filter(|_| is_new) {
            is_new = self.0.open((row, cpu)).1;
            above = names.row_above(row);
        }
        self.0.get_mut(index)
    }

    /// Adds each row to the one above it, the deepest first.
    pub fn sum_upwards(&mut self, names: &Names) {
        let mut order: Vec<_> = self.0.keys().iter().copied().zip(0..).collect();
        order.sort_unstable_by_key(|&((row, _), _)| std::cmp::Reverse(names.level(row)));
        let mut child = Vec::new();
        for ((row, cpu), index) in order {
            let Some(above) = names.row_above(row).and_then(|above| self.0.find((above, cpu)))
            else {
                continue;
            };
            self.0.get(index).clone_into(&mut child);
            self.0
                .get_mut(above)
                .iter_mut()
                .zip(&child)
                .for_each(|(sum, child)| sum.add_child(child));
        }
    }

    /// Estimates time that a cgroup is owed and will never get a rate of its own for, at the rate
    /// of the nearest row that has one. Returns false if none has.
    pub fn pay(&mut self, names: &Names, (leaf, cpu): Key, event: usize, owed: u64) -> bool {
        let mut estimate = None;
        for row in successors(names.row(leaf), |&row| names.row_above(row)) {
            let Some(index) = self.0.find((row, cpu)) else { continue };
            let tally = &mut self.0.get_mut(index)[event];
            if estimate.is_none() && tally.has_rate {
                let value = *estimate.insert(scale(tally.count, owed, tally.running));
                tally.own = tally.own.saturating_add(value);
            }
            if let Some(value) = estimate {
                tally.add_child(&Tally { value, is_late: true, ..Tally::default() });
            }
        }
        estimate.is_some()
    }

    /// The standing rows on each of `cpus`, and every other row that has counts. Empties itself.
    pub fn list(
        &mut self,
        names: &mut Names,
        columns: &[Column],
        cpus: &[Option<Cpu>],
    ) -> (Vec<Line>, Vec<Count>) {
        let (rows, width) = (&self.0, columns.len());
        let at_rest = vec![Tally::default(); width];
        let tallies =
            std::iter::once(&at_rest[..]).chain((0..rows.len()).map(|index| rows.get(index)));
        let mut counts = Vec::with_capacity((rows.len() + 1) * width);
        for tallies in tallies {
            counts.extend(
                tallies.iter().zip(columns).map(|(tally, parts)| tally.finish(!parts.is_empty())),
            );
        }
        let range = |index: Option<usize>| {
            index.map_or(0..width, |index| (index + 1) * width..(index + 2) * width)
        };

        let mut is_listed = vec![false; rows.len()];
        let mut lines = Vec::with_capacity(names.standing().len() * cpus.len() + rows.len());
        for (path, name) in names.standing() {
            for &cpu in cpus {
                let index = rows.find((name, cpu)).inspect(|&index| is_listed[index] = true);
                lines.push(Line::new(path.clone(), cpu, range(index)));
            }
        }
        let standing = lines.len();
        for (index, &(name, cpu)) in
            rows.keys().iter().enumerate().filter(|&(index, _)| !is_listed[index])
        {
            lines.push(Line::new(names.path(name), cpu, range(Some(index))));
        }
        if lines.len() > standing {
            lines.sort_by(|a, b| order(a).cmp(&order(b)));
        }
        self.0.clear();
        (lines, counts)
    }
}

fn order(line: &Line) -> (bool, &str, Option<Cpu>) {
    (!line.cgroup.starts_with('/'), &line.cgroup, line.cpu)
}
