//! A ledger that is fed by hand, for the tests here and those of the output formats.

use std::{
    path::Path,
    time::{Duration, SystemTime},
};

use collector_common::Owner;

use super::{Ledger, RowLayout};
use crate::{
    cgroups::{CgroupEvent, CgroupId, CgroupPath, Depth, Patterns, Selection},
    events::{Catalog, EventSet},
    host::cpus::Cpu,
    kernel::counting::{Part, Sample},
    model::{Interval, Report, Row},
};

pub struct Fixture {
    pub ledger: Ledger,
    next_id: u64,
}

pub fn selection(
    named: &[&str],
    globs: &[&str],
    excluded: &[&str],
    depth: Option<u32>,
) -> Selection {
    let patterns =
        |texts: &[&str]| Patterns::new(texts.iter().map(|&text| text.into()).collect()).unwrap();
    let named = named.iter().map(|path| CgroupPath::parse(path.as_bytes()).unwrap()).collect();
    Selection {
        named,
        globs: patterns(globs),
        excluded: patterns(excluded),
        depth: depth.map(Depth),
        ..Selection::default()
    }
}

pub fn layout(selection: Selection) -> RowLayout {
    RowLayout {
        selection,
        root_path: CgroupPath::default(),
        root_id: CgroupId::ROOT,
        by_cpu: None,
        max_cgroups: 100,
        histogram_word: None,
    }
}

impl Fixture {
    pub const TOP: CgroupId = CgroupId::ROOT;

    pub fn new(selection: Selection) -> Self {
        Self::of(layout(selection), "")
    }

    /// The events are `cycles`, `cpu-clock`, and `instructions`, which is not supported. A row's
    /// words are the time, the cycles, and their running time.
    pub fn of(layout: RowLayout, metrics: &str) -> Self {
        let (catalog, mut events) =
            (Catalog::from_directories(Path::new(""), Path::new("")), EventSet::default());
        events.add_events(&catalog, "cycles,cpu-clock,instructions").unwrap();
        metrics
            .split_terminator(';')
            .for_each(|metric| events.add_metrics(&catalog, metric).unwrap());
        let columns = vec![vec![Part::exact(1, 0, 2)], vec![Part::exact(0, 0, 0)], Vec::new()];
        Self { ledger: Ledger::new(layout, events.into(), columns, 3), next_id: 100 }
    }

    pub fn make(&mut self, parent: CgroupId, name: impl AsRef<[u8]>) -> CgroupId {
        self.next_id += 1;
        let id = CgroupId(self.next_id);
        self.ledger.tracker.apply(CgroupEvent::Created { id, parent, name: name.as_ref().into() });
        id
    }

    pub fn remove(&mut self, id: CgroupId) {
        self.ledger.tracker.apply(CgroupEvent::Removed(id));
    }

    pub fn run_on(&mut self, cpu: u32, owner: Owner, words: [u64; 3]) {
        let mut sample = Sample::default();
        sample.push(owner, Cpu(cpu), words);
        self.ledger.post(&sample, true);
    }

    /// Runs a cgroup with the counter on the PMU all the time.
    pub fn run(&mut self, id: CgroupId, cycles: u64) {
        self.run_on(0, Owner(id.0), [cycles, cycles, cycles]);
    }

    pub fn report(&mut self, is_last: bool) -> Report {
        let (end, duration) =
            (SystemTime::UNIX_EPOCH + Duration::new(1_700_000_000, 5000), Duration::from_secs(2));
        let cpus = vec![(Cpu(0), duration), (Cpu(1), duration + Duration::from_nanos(7))];
        self.ledger.report(Interval { end, duration, skew: Duration::ZERO, cpus }, is_last)
    }

    /// Each row of the next report, with the value and self value of its cycles.
    pub fn rows(&mut self) -> Vec<(String, u64, u64)> {
        let cycles = |row: Row<'_>| {
            (
                row.cgroup().to_owned(),
                row.counts()[0].value.unwrap(),
                row.counts()[0].self_value.unwrap(),
            )
        };
        self.report(false).rows().map(cycles).collect()
    }
}
