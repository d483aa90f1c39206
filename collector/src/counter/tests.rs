//! The engine's error paths, on a fake kernel. A temporary directory stands in for the mount.

use std::{fs, os::unix::fs::MetadataExt as _, time::SystemTime};

use tempfile::TempDir;

use super::engine::{CgroupEvents, Engine};
use crate::{
    cgroups::{CgroupEvent, CgroupId, Hierarchy, Selection},
    kernel::counting::{KernelEvent, fake::FakeSource},
    labels::{Filter, LabelCache, Sources},
    ledger::{
        RowLayout,
        fixture::{Fixture, layout},
    },
    model::Report,
    warning::Warning,
};

struct Machine {
    mount: TempDir,
    root: CgroupId,
    engine: Engine<FakeSource>,
}

impl Machine {
    fn new() -> Self {
        let directory = TempDir::new().unwrap();
        let mount = Hierarchy::in_directory(directory.path()).open().unwrap();
        let root = mount.id;
        let layout = RowLayout { root_id: root, ..layout(Selection::everything()) };
        let mut ledger = Fixture::of(layout, "").ledger;
        ledger.keep_lifetimes(None, 0);
        let mut engine =
            Engine::new(FakeSource::default(), ledger, mount, CgroupEvents::Exact, 100);
        engine.begin(true).unwrap();
        Self { mount: directory, root, engine }
    }

    /// Creates a child of the root, and does not announce it.
    fn create_silently(&self, name: &str) -> CgroupId {
        let path = self.mount.path().join(name);
        fs::create_dir(&path).unwrap();
        CgroupId(path.metadata().unwrap().ino())
    }

    fn announce(&mut self, id: CgroupId, parent: CgroupId, name: &str) {
        self.queue(KernelEvent::Cgroup(CgroupEvent::Created { id, parent, name: name.into() }));
    }

    fn queue(&mut self, event: KernelEvent) {
        self.engine.source.events.push_back(Some(event));
    }

    fn run(&mut self, id: CgroupId, cycles: u64) {
        self.engine.source.rows.push_back((id, cycles));
    }

    fn cycles(&mut self, cgroup: &str) -> Option<u64> {
        let report = self.engine.report().unwrap();
        report.rows().find(|row| row.cgroup() == cgroup)?.counts()[0].value
    }

    fn transient_errors(&mut self) -> usize {
        let warnings = self.engine.take_warnings();
        warnings.iter().filter(|warning| matches!(warning, Warning::Setback { .. })).count()
    }
}

#[test]
fn an_interval_survives_a_failure_to_look_for_new_cpus() {
    let mut machine = Machine::new();
    machine.run(machine.root, 7);
    machine.engine.source.new_cpus_fail = true;
    assert_eq!(machine.cycles("/"), Some(7));
    assert_eq!(machine.transient_errors(), 1);
}

#[test]
fn a_drain_that_fails_halfway_loses_nothing_and_doubles_nothing() {
    let mut machine = Machine::new();
    for cycles in [1, 20, 300] {
        machine.run(machine.root, cycles);
    }
    for rows_taken in [2, 0] {
        machine.engine.source.drain_fails_after = Some(rows_taken);
        let failure = machine.engine.report().unwrap_err();
        assert_eq!(failure.hint(), Some("raise the limit on open files (ulimit -n)"));
    }
    assert_eq!(machine.cycles("/"), Some(321));
    assert_eq!(machine.cycles("/"), Some(0));
}

#[test]
fn a_failed_flush_does_not_hold_up_the_events_behind_it() {
    let mut machine = Machine::new();
    let brief = CgroupId(u64::MAX >> 8);
    machine.engine.source.flush_fails = true;
    machine.queue(KernelEvent::TaskMoved { process: 9 });
    machine.announce(brief, machine.root, "brief");
    machine.run(brief, 5);
    assert_eq!(machine.cycles("/brief"), Some(5));
    assert_eq!(machine.transient_errors(), 1);
}

#[test]
fn a_walk_makes_up_for_lost_events() {
    let mut machine = Machine::new();
    let id = machine.create_silently("unannounced");
    machine.run(id, 5);
    machine.engine.source.lost_events = 1;
    assert!(machine.engine.needs_drain());
    assert_eq!(machine.cycles("/unannounced"), Some(5));
    assert_eq!(machine.engine.take_warnings(), [Warning::QueueFull { max_cgroups: 100 }]);
    assert_eq!(machine.engine.source.lost_events, 0);
}

#[test]
fn a_failure_to_catch_up_is_tried_again_soon_but_not_in_a_loop() {
    let mut machine = Machine::new();
    let usual = machine.engine.next_drain();
    machine.engine.source.lost_events = 1;
    machine.engine.source.flush_fails = true;
    machine.engine.drain().unwrap();
    machine.engine.source.lost_events = 1;
    let retry = machine.engine.next_drain();
    assert!(retry < usual);
    assert!(!machine.engine.needs_drain() || std::time::Instant::now() >= retry);
}

#[test]
fn a_missed_switch_is_corrected_without_waiting_for_a_drain() {
    let mut machine = Machine::new();
    machine.queue(KernelEvent::MissedSwitch);
    machine.engine.handle_events();
    assert!(machine.engine.source.corrects_missed_switches);
}

#[test]
fn a_job_that_ends_during_a_walk_keeps_its_childs_counts() {
    let mut machine = Machine::new();
    let [job, other, step] = [3, 2, 1].map(|offset| CgroupId((u64::MAX >> 8) - offset));
    machine.announce(job, machine.root, "job");
    machine.announce(other, machine.root, "other");
    // The walk comes here, and finds no job. Meanwhile the job has had a step, and has ended.
    machine.engine.source.lost_events = 1;
    machine.engine.source.events.push_back(None);
    machine.announce(step, job, "step");
    for id in [step, job] {
        machine.queue(KernelEvent::Cgroup(CgroupEvent::Removed(id)));
    }
    machine.engine.drain().unwrap();
    machine.run(step, 1000);
    machine.engine.drain().unwrap();

    let filter = Filter::new(Selection::default(), Vec::new());
    let mut label_cache = LabelCache::new(&Sources::default(), filter).unwrap();
    let later = crate::host::monotonic_ns() + 1_000_000_000;
    let reports = machine.engine.ledger.close_lifetimes(&mut label_cache, later, SystemTime::now());
    let rows = reports.iter().flat_map(Report::rows);
    let rows: Vec<_> = rows.map(|row| (row.cgroup(), row.counts()[0].value)).collect();
    assert_eq!(rows, [("/job/step", Some(1000)), ("/job", Some(1000))]);
}
