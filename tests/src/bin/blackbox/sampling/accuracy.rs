//! Estimates against known counts.

use std::env;

use collector_tests::{
    SIX_EVENTS,
    daemon::Daemon,
    rows::Row,
    run::{collector, confined},
    worker::{CALLS, Worker},
};

use super::{Storm, assert_covers, covers, stop};
use crate::{assert_near, show};

tests! {
    known_counts_are_estimated_within_the_stated_error,
    instructions_are_estimated_with_and_without_multiplexing needs ExactPmu,
    counting_is_exact_while_it_fits_the_budget needs Host,
    long_slices_stay_exact_beside_a_storm needs Host,
    cpu_time_and_switches_stay_exact_and_parents_add_up,
    it_works_without_btf_and_with_neighbours needs V2,
    waits_stay_exact_and_need_only_two_capabilities needs TaskDelays,
    a_cgroup_is_not_charged_for_its_neighbours_events needs Host,
    a_cgroup_that_ran_is_never_a_false_zero needs Host,
}

const PATTERNS: [&str; 4] = ["steady", "periodic", "bursts", "heavy-tail"];

fn setting(name: &str) -> Option<u64> {
    env::var(name).ok().map(|text| text.parse().unwrap())
}

/// `cargo xtask sampling` runs it many times, for longer.
fn known_counts_are_estimated_within_the_stated_error() {
    let runs = setting("COLLECTOR_SAMPLING_RUNS");
    let ms = setting("COLLECTOR_SAMPLING_MS").unwrap_or(2000);
    let mut storm = Storm::new();
    let mut missed = Vec::new();
    for pattern in PATTERNS {
        let mut measure = || -> [(Row, u64); 2] {
            let run = storm.count(&format!("-e {CALLS}"));
            let truths = storm.call(ms, pattern);
            let rows = stop(run);
            [0, 1].map(|side| (rows.one(&storm.cgroups[side].path, CALLS), truths[side]))
        };
        let Some(runs) = runs else {
            // With a heavy tail, about one run in a hundred is far off, or is nearly all one slice.
            if pattern != "heavy-tail" || !measure().iter().all(|(row, truth)| covers(row, *truth))
            {
                for (row, truth) in measure() {
                    assert_covers(&row, truth);
                }
            }
            continue;
        };
        let (client, server): (Vec<_>, Vec<_>) = (0..runs).map(|_| measure().into()).unzip();
        for (side, outcomes) in [("client", client), ("server", server)] {
            if !meets_the_targets(&format!("{pattern}, {side}"), &outcomes) {
                missed.push((pattern, side));
            }
        }
    }
    assert!(missed.is_empty(), "{missed:?}");
}

fn meets_the_targets(name: &str, outcomes: &[(Row, u64)]) -> bool {
    let mean = |of: &dyn Fn(&Row, f64) -> f64| {
        let sum: f64 = outcomes.iter().map(|(row, truth)| of(row, *truth as f64)).sum();
        100.0 * sum / outcomes.len() as f64
    };
    let off = |row: &Row, truth: f64| row.value.unwrap() as f64 / truth - 1.0;
    let stated = |row: &Row, truth: f64| row.error.unwrap() as f64 / truth;
    let covered = mean(&|row, truth| (off(row, truth).abs() <= stated(row, truth)).into());
    let near = mean(&|row, truth| (off(row, truth).abs() <= 0.05).into());
    let bias = mean(&off);
    let cpu = mean(&|row, _| row.enabled_ns.unwrap() as f64 / row.duration_ns as f64);
    println!(
        "\n{name}: {cpu:.0}% of a CPU; mean error {bias:+.2}%; stated error {:.1}%; the interval \
         has the truth in {covered:.0}% of the runs, and {near:.0}% are within 5%",
        mean(&stated)
    );
    covered >= 90.0 && bias.abs() < 0.5 && near >= 95.0
}

fn instructions_are_estimated_with_and_without_multiplexing() {
    let mut storm = Storm::new();
    for copies in [2, 12] {
        let events = (0..copies).map(|copy| format!("instructions/name=i{copy}/u"));
        let run = storm.count(&format!("-e {}", Vec::from_iter(events).join(",")));
        // The rest of a turn is under a thousand instructions.
        let truths = storm.pair.rally(4000, "steady", "loop", [40_000, 400_000]);
        let rows = stop(run);
        for (cgroup, truth) in storm.cgroups.iter().zip(truths) {
            let [first, second] = ["i0", "i1"].map(|event| rows.one(&cgroup.path, event));
            let [value, error] = [first.value, first.error].map(|number| number.unwrap() as f64);
            show(format_args!(
                "{:+.1}% ±{:.1}%",
                100.0 * (value / truth as f64 - 1.0),
                100.0 * error / value
            ));
            assert_eq!(first.running_ns < first.enabled_ns, copies > 2, "{first:?}");
            assert_covers(&first, truth);
            // They come from the same slices, so their ratio is far better than either.
            assert_near("the ratio", first.value.unwrap(), second.value.unwrap(), 1.0);
        }
    }
}

fn counting_is_exact_while_it_fits_the_budget() {
    let mut storm = Storm::new();
    let path = storm.cgroups[0].path.clone();
    let run = storm.count(&format!("-e {CALLS}"));
    storm.pair.client.ask("repeat 5 call 100; nap 1 50000");
    storm.pair.client.rest();
    let row = run.stop().one(&path, CALLS);
    assert_eq!((row.value, row.error, &*row.status), (Some(500), Some(0), "counted"));
}

fn long_slices_stay_exact_beside_a_storm() {
    let mut storm = Storm::new();
    let calm = storm.sandbox.make("calm");
    let mut worker = Worker::inside(&calm).on_cpu(storm.cpu);
    let run = storm.count(&format!("-e {CALLS}"));
    worker.tell("repeat 10 call 5000; burn 20; nap 1 50000");
    let [calls, _] = storm.call(1500, "steady");
    worker.rest();
    let rows = stop(run);
    let row = rows.one(&calm.path, CALLS);
    assert_eq!((row.value, row.error, &*row.status), (Some(50_000), Some(0), "counted"));
    assert_covers(&rows.one(&storm.cgroups[0].path, CALLS), calls);
}

fn cpu_time_and_switches_stay_exact_and_parents_add_up() {
    let mut storm = Storm::new();
    let switches = |storm: &Storm| -> u64 {
        let path = format!("/proc/{}/status", storm.pair.client.pid());
        let status = std::fs::read_to_string(path).unwrap();
        let lines = status.lines().filter_map(|line| line.split_once("ctxt_switches:"));
        lines.map(|(_, number)| number.trim().parse::<u64>().unwrap()).sum()
    };
    storm.pair.client.rest();
    let before = switches(&storm);
    let exact = collector("-e cpu-clock --cgroups").arg(&storm.sandbox.path).start();
    let run = storm.count(&format!("-e {CALLS},cs,cpu-clock -I 100ms"));
    storm.call(1000, "heavy-tail");
    let rows = stop(run);
    let parent = &storm.sandbox.path;
    assert_eq!(rows.total(&storm.cgroups[0].path, "cs"), switches(&storm) - before);
    assert_near(
        "CPU time",
        rows.total(parent, "cpu-clock"),
        exact.stop().total(parent, "cpu-clock"),
        1.0,
    );
    for row in rows.0.iter().filter(|row| row.event == "cs" || row.event == "cpu-clock") {
        assert_eq!((row.error, &*row.status), (Some(0), "counted"), "{row:?}");
    }
    for report in rows.reports() {
        let parts: u64 = storm.cgroups.iter().map(|cgroup| report.own(&cgroup.path, CALLS)).sum();
        assert_eq!(report.total(parent, CALLS), parts);
    }
}

fn waits_stay_exact_and_need_only_two_capabilities() {
    let mut storm = Storm::new();
    let path = storm.cgroups[0].path.clone();
    let options = format!("--max-overhead 1% --cgroups {path} -e {SIX_EVENTS},runqueue-wait");
    let run = confined("--nobody BPF,PERFMON", format!("{options} --max-cgroups 100")).start();
    storm.call(300, "steady");
    let wait = stop(run).one(&path, "runqueue-wait");
    assert!(wait.value > Some(0) && wait.error == Some(0), "{wait:?}");
}

fn it_works_without_btf_and_with_neighbours() {
    let mut storm = Storm::new();
    let path = storm.cgroups[0].path.clone();
    let options = format!("--max-overhead 1% --cgroups {path} -e {SIX_EVENTS}");
    let run = confined("--hide /sys/kernel/btf", format!("{options},{CALLS}")).start();
    let [calls, _] = storm.call(1000, "steady");
    assert_covers(&run.interrupt().rows().one(&path, CALLS), calls);

    let daemon = Daemon::start(format!("{options} --neighbours"));
    storm.call(300, "steady");
    let labels = [("cgroup", &*path), ("by", &storm.cgroups[1].path)];
    assert!(daemon.scrape().find("cgroup_waited_behind_seconds_total", &labels).is_some());
}

/// The server's long slices are read together with the client's skipped ones.
fn a_cgroup_is_not_charged_for_its_neighbours_events() {
    let mut storm = Storm::new();
    let run = storm.count(&format!("-e {CALLS} -I 100ms"));
    let works = [["periodic", "call", "3"], ["heavy-tail", "loop", "4000"]];
    let [calls, _] = storm.pair.rally_with(2000, works.map(|work| work.join(" ")));
    let rows = stop(run);
    let server = &storm.cgroups[1].path;
    let squares = rows.of(server, CALLS).map(|row| row.error.unwrap().pow(2));
    let error = squares.sum::<u64>().isqrt();
    let with_value = rows.of(server, CALLS).filter(|row| row.value > Some(0)).count();
    show(format_args!("{} ± {error} of the client's {calls}", rows.total(server, CALLS)));
    assert!(with_value <= 2 && rows.total(server, CALLS) <= 2 * error, "{rows:?}");
    assert_near("the client", rows.total(&storm.cgroups[0].path, CALLS), calls, 25.0);
}

fn a_cgroup_that_ran_is_never_a_false_zero() {
    const CGROUPS: usize = 300;
    let mut storm = Storm::new();
    let tour = storm.sandbox.make("tour");
    let stops = tour.make_many(CGROUPS);
    let path = &storm.sandbox.path;
    let options =
        format!("--max-overhead 0.01% --cgroups {path} --depth all -e {CALLS},major-faults");
    let run = collector(options).start();
    // A short rally in each cgroup, in which nearly every slice is skipped.
    for cgroup in &stops {
        storm.pair.client.move_to(cgroup);
        storm.pair.rally(2, "periodic", "call", [1, 1]);
    }
    let rows = stop(run);
    let mut unknown = 0;
    for row in stops.iter().map(|cgroup| rows.one(&cgroup.path, CALLS)) {
        assert_eq!(row.value.is_none(), row.status == "not-counted", "{row:?}");
        assert!(row.value != Some(0) || row.enabled_ns < Some(100_000), "{row:?}");
        unknown += usize::from(row.value.is_none());
    }
    show(format_args!("{unknown} of {CGROUPS} have no value"));
    assert!(unknown > 0);
}
