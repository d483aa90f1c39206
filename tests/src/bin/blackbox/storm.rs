//! A seeded storm of mkdir, rmdir, moves, forks and exits, with a report every 10 ms.
//!
//! `cargo xtask storm` sets `COLLECTOR_STORM_SEED` and `COLLECTOR_STORM_STEPS`.

use std::{
    collections::BTreeMap,
    env,
    sync::atomic::{AtomicBool, Ordering},
    thread,
};

use collector::{Collector, IDLE, Report, UNATTRIBUTED, Warning};
use collector_tests::{
    cgroup::{Cgroup, Sandbox},
    inspect, ms,
    worker::{CALLS, Worker, enter},
};

use crate::{needs::Need, show};

tests! {
    each_cgroup_gets_its_known_work,
    nothing_vanishes_and_nothing_is_misplaced_when_the_tables_overflow,
}

const WORKERS: usize = 24;

/// Calls by cgroup, without those of its descendants.
type Calls = BTreeMap<String, u64>;

struct Storm {
    random: fastrand::Rng,
    /// The first is the sandbox, which stays.
    cgroups: Vec<Cgroup>,
    workers: Vec<(Worker, Cgroup)>,
    known: Calls,
}

impl Storm {
    fn step(&mut self) {
        let somewhere = self.cgroups[self.random.usize(..self.cgroups.len())].clone();
        let (who, calls) = (self.random.usize(..WORKERS), self.random.u64(1..200));
        let (worker, home) = &mut self.workers[who];
        // It works while the others are given their steps.
        worker.finish();
        let mut expect =
            |cgroup: &Cgroup, calls| *self.known.entry(cgroup.path.clone()).or_default() += calls;
        match self.random.u8(..10) {
            0 | 1 => {
                // Few names, so that they are made again and again.
                let child = somewhere.at(self.random.u8(..4).to_string());
                if self.cgroups.len() < 60 && !self.cgroups.contains(&child) {
                    std::fs::create_dir(&child.directory).unwrap();
                    self.cgroups.push(child);
                }
            }
            2 | 3 => self.remove(&somewhere),
            4 => {
                worker.move_to(&somewhere);
                *home = somewhere;
            }
            5 => {
                worker.tell(format!("call {calls}; {}; call 3", enter(&somewhere)));
                expect(home, calls);
                expect(&somewhere, 3);
                *home = somewhere;
            }
            6 => {
                worker.ask(format!("fork call {calls}; {}; call 5; touch 10", enter(&somewhere)));
                expect(home, calls);
                expect(&somewhere, 5);
            }
            7 => (*worker, *home) = (Worker::inside(&somewhere), somewhere),
            _ => {
                worker.tell(format!("thread repeat 3 call {calls}; nap 1 200"));
                expect(home, 3 * calls);
            }
        }
    }

    /// Removes a cgroup with its descendants, and sends their workers to the sandbox.
    fn remove(&mut self, top: &Cgroup) {
        let sandbox = self.cgroups[0].clone();
        let is_doomed =
            |cgroup: &Cgroup| *top != sandbox && cgroup.directory.starts_with(&top.directory);
        for (worker, home) in &mut self.workers {
            worker.finish();
            if is_doomed(home) {
                worker.move_to(&sandbox);
                *home = sandbox.clone();
            }
        }
        self.cgroups.iter().rev().filter(|cgroup| is_doomed(cgroup)).for_each(Cgroup::remove);
        self.cgroups.retain(|cgroup| !is_doomed(cgroup));
    }
}

/// Returns the known calls, the counted ones, and the warnings. Conservation is checked here.
fn storm(max_cgroups: u32) -> (Calls, Calls, Vec<Warning>) {
    let setting =
        |name: &str, usual: u64| env::var(name).map_or(usual, |value| value.parse().unwrap());
    let (seed, steps) = (
        setting("COLLECTOR_STORM_SEED", 1),
        setting("COLLECTOR_STORM_STEPS", if Need::Host.is_met() { 5000 } else { 200 }),
    );
    show(format_args!("seed {seed}, {steps} steps"));
    let sandbox = Sandbox::new();
    let mut cgroups = vec![Cgroup::clone(&sandbox)];
    cgroups.extend((0..WORKERS).map(|number| sandbox.make(format!("first{number}"))));
    let workers =
        cgroups[1..].iter().map(|cgroup| (Worker::inside(cgroup), cgroup.clone())).collect();
    let mut storm =
        Storm { random: fastrand::Rng::with_seed(seed), cgroups, workers, known: Calls::new() };

    let collector = Collector::builder()
        .events(format!("{CALLS},page-faults"))
        .max_cgroups(max_cgroups)
        .start()
        .unwrap();
    inspect::await_second_hook(std::process::id());
    let (mut counted, mut wholes) = (Calls::new(), [0; 2]);
    let mut take = |report: Report| {
        for row in report.rows() {
            *counted.entry(row.cgroup().into()).or_default() += row.counts()[0].self_value.unwrap();
            if ["/", IDLE].contains(&row.cgroup()) {
                wholes
                    .iter_mut()
                    .zip(row.counts())
                    .for_each(|(whole, count)| *whole += count.count);
            }
        }
    };
    // Every worker runs before the first report, which is more than tiny tables hold.
    for (worker, home) in &mut storm.workers {
        worker.ask("call 1");
        storm.known.insert(home.path.clone(), 1);
    }
    let is_over = AtomicBool::new(false);
    thread::scope(|scope| {
        scope.spawn(|| {
            while !is_over.load(Ordering::Relaxed) {
                thread::sleep(ms(10));
                take(collector.report().unwrap());
            }
        });
        let blowing = scope.spawn(|| {
            (0..steps).for_each(|_| storm.step());
            storm.workers.iter_mut().for_each(|(worker, _)| worker.rest());
        });
        let outcome = blowing.join();
        is_over.store(true, Ordering::Relaxed);
        outcome.unwrap();
    });
    let stopped = collector.stop().unwrap();
    take(stopped.report);

    assert_eq!(wholes.map(Some), stopped.totals[..]);
    assert_eq!(Some(counted.values().sum()), stopped.totals[0]);
    counted.retain(|path, calls| {
        *calls > 0 && (path.starts_with(&sandbox.path) || path == UNATTRIBUTED)
    });
    (storm.known, counted, stopped.warnings)
}

fn each_cgroup_gets_its_known_work() {
    let (known, counted, warnings) = storm(collector::DEFAULT_MAX_CGROUPS);
    assert_eq!((counted, warnings), (known, Vec::new()));
}

fn nothing_vanishes_and_nothing_is_misplaced_when_the_tables_overflow() {
    let (known, mut counted, warnings) = storm(1);
    assert!(warnings.contains(&Warning::TableFull { max_cgroups: 1 }), "{warnings:?}");
    // The host's own calls can be among the unattributed too.
    assert!(counted.values().sum::<u64>() >= known.values().sum());
    assert!(counted.remove(UNATTRIBUTED).is_some());
    let within = |calls: &Calls, top: &str| {
        calls
            .iter()
            .filter(|(path, _)| std::path::Path::new(path).starts_with(top))
            .map(|(_, calls)| calls)
            .sum::<u64>()
    };
    for path in counted.keys() {
        assert!(
            within(&counted, path) <= within(&known, path),
            "{path} was given calls that it did not make"
        );
    }
}
