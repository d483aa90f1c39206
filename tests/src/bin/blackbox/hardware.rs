//! Hardware counters: on a real PMU beside perf, and on QEMU's, whose counts are exact.

use collector::{Collector, IDLE};
use collector_tests::{
    cgroup::{Cgroup, Sandbox},
    online_cpus,
    perf::{Counter, PerfStat},
    run::collector,
    worker::Worker,
};
use perf_event_open_sys::bindings::{PERF_COUNT_HW_INSTRUCTIONS, PERF_TYPE_HARDWARE};

use crate::{assert_near, show};

tests! {
    a_known_loop_beside_a_busy_neighbour_reads_its_instructions needs ExactPmu,
    a_real_pmu_agrees_with_perf needs Pmu Perf Host V2,
    the_default_set_fits_and_the_table_derives_its_ratios needs Pmu,
    hardware_counts_add_up_to_what_the_counters_read needs Pmu,
    more_events_than_counters_are_scaled needs ExactPmu,
    short_bursts_are_scaled_over_a_long_run needs ExactPmu,
    groups_that_rotate_in_step_with_the_scheduler_give_no_wrong_number needs ExactPmu,
    a_group_that_cannot_fit_is_split_and_still_counts needs ExactPmu,
    a_formula_that_needs_more_counters_than_there_are_is_estimated needs ExactPmu,
    a_second_collector_on_a_busy_pmu_uses_small_groups_and_says_so needs ExactPmu,
    a_busy_pmu_does_not_hide_the_default_events needs ExactPmu,
    an_event_that_the_core_does_not_implement_is_not_counted_as_zero needs ExactPmu,
    the_modifier_for_leaving_out_idle_is_accepted needs Pmu,
    a_counter_that_never_ran_is_not_zero needs ExactPmu,
    without_a_pmu_cycles_are_not_supported needs NoPmu,
}

/// A worker in a cgroup of its own, and a spinning neighbour, on one CPU.
struct Fixture {
    worker: Worker,
    _neighbour: Worker,
    ours: Cgroup,
    _sandbox: Sandbox,
}

impl Fixture {
    fn new() -> Self {
        let sandbox = Sandbox::new();
        let cpu = online_cpus()[0];
        let ours = sandbox.make("ours");
        let [mut worker, mut neighbour] =
            [&ours, &sandbox.make("neighbour")].map(|cgroup| Worker::inside(cgroup).on_cpu(cpu));
        neighbour.tell("spin");
        worker.rest();
        Self { worker, _neighbour: neighbour, ours, _sandbox: sandbox }
    }

    fn work(&mut self, steps: &str) {
        self.worker.tell(steps);
        self.worker.rest();
    }
}

fn user_instructions() -> perf_event_open_sys::bindings::perf_event_attr {
    let mut attr = Counter::attr(PERF_TYPE_HARDWARE, PERF_COUNT_HW_INSTRUCTIONS);
    attr.set_exclude_kernel(1);
    attr.set_exclude_hv(1);
    attr
}

/// `count` events that all count user-mode instructions.
fn copies(count: usize) -> String {
    (0..count).map(|number| format!("instructions/name=i{number}/u")).collect::<Vec<_>>().join(",")
}

fn a_known_loop_beside_a_busy_neighbour_reads_its_instructions() {
    const LOOP: u64 = 1_000_000_000;
    let mut fixture = Fixture::new();
    let kernels =
        Counter::open(user_instructions(), online_cpus()[0], Some(&fixture.ours)).unwrap();
    let run = collector(format!(
        "-e instructions:u,cycles:u -M ipc=instructions:u/cycles:u -I 100ms --cgroups {}",
        fixture.ours.path
    ))
    .start();
    fixture.work(&format!("loop {LOOP}"));
    let rows = run.stop();
    let ours = rows.total(&fixture.ours.path, "instructions:u");
    let kernels = kernels.read().unwrap();
    show(format_args!("{LOOP} read {ours}; the kernel's cgroup event read {kernels}"));
    assert_near("the loop", ours, LOOP, 0.001);
    assert_near("ours against the kernel's", ours, kernels, 0.001);
    assert!(rows.of(&fixture.ours.path, "instructions:u").all(|row| row.status == "counted"));
    // The emulator takes one cycle for each instruction.
    let ipcs: Vec<_> = rows.of(&fixture.ours.path, "ipc").filter_map(|row| row.metric).collect();
    assert!((ipcs[ipcs.len() / 2] - 1.0).abs() < 0.001, "{ipcs:?}");
}

fn a_real_pmu_agrees_with_perf() {
    const LOOP: u64 = 2_000_000_000;
    let mut fixture = Fixture::new();
    let perf = PerfStat::start("instructions:u", &[&fixture.ours]);
    let run =
        collector(format!("-e instructions:u -I 100ms --cgroups {}", fixture.ours.path)).start();
    fixture.work(&format!("loop {LOOP}"));
    let ours = run.stop().total(&fixture.ours.path, "instructions:u");
    let theirs = perf.stop()(&fixture.ours, "instructions:u");
    show(format_args!("{LOOP} read {ours}; perf read {theirs}"));
    assert_near("the loop", ours, LOOP, 0.5);
    assert_near("ours against perf's", ours, theirs, 0.5);
}

fn the_default_set_fits_and_the_table_derives_its_ratios() {
    let _fixture = Fixture::new();
    let rows = collector("-d 100ms --format json --cgroups /").output().success().rows();
    assert!(rows.total("/", "cycles") > 0 && rows.total("/", "instructions") > 0);
    assert!(rows.0.iter().all(|row| row.status == "counted"), "{rows:?}");
    let table = collector("-d 10ms").output().success().stdout;
    assert!(table.contains(" IPC ") && table.contains(" GHz "), "{table}");
}

fn hardware_counts_add_up_to_what_the_counters_read() {
    let mut fixture = Fixture::new();
    let collector =
        Collector::builder().events(format!("cycles,page-faults,{}", copies(11))).start().unwrap();
    let mut reports = Vec::new();
    for _ in 0..5 {
        fixture.work("loop 20000000; nap 5 100");
        reports.push(collector.report().unwrap());
    }
    let stopped = collector.stop().unwrap();
    reports.push(stopped.report);
    for (event, total) in stopped.totals.into_iter().enumerate() {
        let wholes = reports
            .iter()
            .flat_map(|report| report.rows())
            .filter(|row| ["/", IDLE].contains(&row.cgroup()));
        assert_eq!(Some(wholes.map(|row| row.counts()[event].count).sum()), total, "event {event}");
    }
}

/// The largest error among 12 events that are multiplexed on 6 counters, in percent.
fn worst_scaled_error(steps: &str, instructions: u64, interval: &str) -> f64 {
    let mut fixture = Fixture::new();
    let run = collector(format!("-e {} -I {interval} --cgroups {}", copies(12), fixture.ours.path))
        .start();
    fixture.work(steps);
    let rows = run.interrupt().rows();
    let error = |number| {
        let event = format!("i{number}");
        assert!(rows.of(&fixture.ours.path, &event).any(|row| row.status == "scaled"));
        assert!(
            rows.of(&fixture.ours.path, &event).map(|row| row.count.unwrap()).sum::<u64>()
                < instructions * 3 / 4
        );
        100.0 * rows.total(&fixture.ours.path, &event).abs_diff(instructions) as f64
            / instructions as f64
    };
    let worst = (0..12).map(error).fold(0.0, f64::max);
    show(format_args!("worst error {worst:.3}%"));
    worst
}

fn more_events_than_counters_are_scaled() {
    assert!(worst_scaled_error("loop 600000000", 600_000_000, "200ms") <= 2.0);
}

fn short_bursts_are_scaled_over_a_long_run() {
    // Half a millisecond in every seven, so that many reports find a group that never ran.
    assert!(worst_scaled_error("repeat 300 loop 500000; nap 1 6500", 150_000_000, "10ms") <= 15.0);
}

fn groups_that_rotate_in_step_with_the_scheduler_give_no_wrong_number() {
    let mut fixture = Fixture::new();
    let group = |name| format!("{{{}}}", copies(6).replace("name=i", name));
    let run = collector(format!(
        "-e {},{} --cgroups {}",
        group("name=a"),
        group("name=b"),
        fixture.ours.path
    ))
    .start();
    fixture.work("loop 400000000");
    let rows = run.interrupt().rows();
    let values: Vec<_> = rows.0.iter().filter_map(|row| row.value).collect();
    show(format_args!("{} of 12 have a value", values.len()));
    assert!(values.len() >= 6);
    for value in values {
        assert_near("an estimate", value, 400_000_000, 15.0);
    }
}

fn a_group_that_cannot_fit_is_split_and_still_counts() {
    let mut fixture = Fixture::new();
    let run = collector(format!("-e {{{}}} --cgroups {}", copies(7), fixture.ours.path)).start();
    fixture.work("loop 200000000");
    let rows = run.interrupt().says("does not fit the PMU").rows();
    assert_eq!(rows.0.len(), 7);
    for row in &rows.0 {
        assert_near(&row.event, row.value.unwrap(), 200_000_000, 2.0);
    }
}

fn a_formula_that_needs_more_counters_than_there_are_is_estimated() {
    let mut fixture = Fixture::new();
    let terms = Vec::from_iter((0..9).map(|number| format!("i{number}"))).join("+");
    let options = format!("-e {} -M mean=({terms})/9 --cgroups {}", copies(9), fixture.ours.path);
    let run = collector(options).start();
    fixture.work("loop 400000000");
    let rows = run.interrupt().success().rows();
    assert_eq!(rows.one(&fixture.ours.path, "i0").status, "scaled");
    let mean = rows.one(&fixture.ours.path, "mean").metric.unwrap();
    assert_near("the mean", mean as u64, 400_000_000, 2.0);
}

fn a_second_collector_on_a_busy_pmu_uses_small_groups_and_says_so() {
    let mut fixture = Fixture::new();
    let start = || collector(format!("-e {} --cgroups {}", copies(4), fixture.ours.path)).start();
    let first = start();
    let second = start();
    let doctor = collector("doctor").output().stdout;
    assert!(doctor.contains("with 0 general-purpose counters free"), "{doctor}");
    fixture.work("loop 600000000");
    let second = second.interrupt().success().says("the PMU is busy");
    let first = first.interrupt().success();
    assert!(!first.stderr.contains("busy"), "{first:?}");
    for row in first.rows().0.iter().chain(&second.rows().0) {
        assert_near(&row.event, row.value.unwrap(), 600_000_000, 5.0);
    }
}

fn a_busy_pmu_does_not_hide_the_default_events() {
    let mut fixture = Fixture::new();
    let _other = collector(format!("-e {} --cgroups /", copies(24))).start();
    let run = collector(format!("--cgroups {}", fixture.ours.path)).start();
    fixture.work("loop 1000000000");
    let rows = run.interrupt().success().says("the PMU is busy").rows();
    for event in ["cycles", "instructions"] {
        assert_near(event, rows.total(&fixture.ours.path, event), 1_000_000_000, 15.0);
    }
}

fn an_event_that_the_core_does_not_implement_is_not_counted_as_zero() {
    let mut call = collector("-d 10ms --format json --cgroups / -e inst_retired -M tlb");
    call.0.env("COLLECTOR_CPUID", "0x410fd4f0");
    let rows = call.output().success().says("does not implement it").rows();
    assert!(rows.total("/", "inst_retired") > 0);
    assert_eq!(rows.one("/", "dtlb-mpki").status, "not-supported");
}

fn the_modifier_for_leaving_out_idle_is_accepted() {
    let ended = collector("-d 10ms --format json --cgroups / -e cycles:I").output().success();
    assert!(ended.rows().total("/", "cycles:I") > 0);
}

fn a_counter_that_never_ran_is_not_zero() {
    let mut fixture = Fixture::new();
    let mut pinned = user_instructions();
    pinned.set_pinned(1);
    let hog = |_| {
        Counter::open(pinned, online_cpus()[0], None)
            .ok()
            .filter(|counter| counter.read().is_some())
    };
    let mut hogs: Vec<_> = (0..).map_while(hog).collect();

    let run = collector(format!(
        "-e instructions,instructions:D,page-faults --cgroups {}",
        fixture.ours.path
    ))
    .start();
    fixture.work("loop 1000000; touch 10");
    let rows = run.interrupt().says("instructions was not counted").says("another user").rows();
    for row in &rows.0[..2] {
        assert_eq!((row.value, row.status.as_str()), (None, "not-counted"), "{row:?}");
    }
    crate::assert_touches(rows.total(&fixture.ours.path, "page-faults"), 10);

    // With two counters free, a group of three opens and would never run; ours are packed smaller.
    hogs.truncate(hogs.len() - 2);
    let run = collector(format!("-e {} --cgroups {}", copies(3), fixture.ours.path)).start();
    fixture.work("loop 200000000");
    for row in &run.stop().0 {
        assert_near(&row.event, row.value.unwrap(), 200_000_000, 2.0);
    }
}

fn without_a_pmu_cycles_are_not_supported() {
    let ended = collector("-d 1ms --format json --cgroups / -M ipc -e cs")
        .output()
        .success()
        .says("no hardware PMU");
    let rows = ended.rows();
    assert_eq!(
        (rows.one("/", "cycles").status.as_str(), rows.one("/", "ipc").metric),
        ("not-supported", None)
    );
}
