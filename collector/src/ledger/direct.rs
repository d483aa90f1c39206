//! Reports from counters that are read directly, for processes and for whole CPUs.

use std::sync::Arc;

use super::scale::{Sliver, finish, scale_leaf};
use crate::{
    events::EventSet,
    host::cpus::Cpu,
    kernel::perf::Delta,
    model::{Interval, Line, Report, Sum},
};

/// What a row is about.
#[derive(Clone, Debug)]
pub struct Subject {
    pub pid: Option<u32>,
    pub cpu: Option<Cpu>,
    /// The other rows whose own counts are a part of this one's.
    pub includes: Vec<usize>,
}

/// One interval's sums, by subject and event.
pub struct DirectSums {
    cells: Vec<Sum>,
    width: usize,
}

impl DirectSums {
    pub fn new(subjects: usize, events: usize) -> Self {
        Self { cells: vec![Sum::default(); subjects * events], width: events }
    }

    /// Adds one counter's reading, which is scaled by itself.
    pub fn add(&mut self, subject: usize, event: usize, delta: Delta, owed: &mut u64) {
        self.cells[subject * self.width + event].add(scale_leaf(
            delta,
            Sliver::among(self.width),
            owed,
        ));
    }

    pub fn report(
        self,
        subjects: &[Subject],
        unsupported: &[bool],
        events: Arc<EventSet>,
        interval: Interval,
    ) -> Report {
        let mut counts: Vec<_> =
            unsupported.iter().map(|&unsupported| finish(Sum::default(), !unsupported)).collect();
        let mut lines = Vec::new();
        for (index, subject) in subjects.iter().enumerate() {
            let first = counts.len();
            counts.extend((0..self.width).map(|event| {
                let mut sum = self.cells[index * self.width + event];
                for other in &subject.includes {
                    sum.add_child(self.cells[other * self.width + event]);
                }
                finish(sum, !unsupported[event])
            }));
            lines.push(Line {
                pid: subject.pid,
                ..Line::new(Arc::default(), subject.cpu, first..counts.len())
            });
        }
        Report {
            interval,
            events,
            lines,
            counts,
            fields: Arc::default(),
            raw_waits: None,
            waits: None,
            run: None,
        }
    }
}
