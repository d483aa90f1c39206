//! Known work reads its known count.

use std::thread::sleep;

use collector::{Collector, IDLE, UNATTRIBUTED};
use collector_tests::{
    cgroup::Sandbox,
    inspect, ms, online_cpus,
    perf::PerfStat,
    run::collector,
    worker::{CALLS, Pair, Worker},
};

use crate::{assert_near, assert_touches, show};

tests! {
    touches_are_counted_in_their_cgroup_and_its_ancestors_only,
    a_task_that_never_sleeps_is_reported_in_every_interval needs V2 Host,
    faults_and_switches_agree_with_classic_perf needs Perf V2,
    the_rows_add_up_to_what_the_counters_read,
    the_root_and_idle_add_up_to_all_the_cpus_time,
    descriptors_do_not_depend_on_the_number_of_cgroups,
    each_cpu_has_its_own_row_and_unchosen_cpus_are_not_counted needs TwoCpus,
    a_switch_belongs_to_the_task_that_leaves,
    a_metric_has_its_rows,
    the_example_prints_three_reports needs Host,
}

fn touches_are_counted_in_their_cgroup_and_its_ancestors_only() {
    let sandbox = Sandbox::new();
    let [busy, other, neighbour] =
        ["busy", "other/deeper", "neighbour"].map(|name| sandbox.make(name));
    let mut workers = [&busy, &other, &sandbox, &neighbour].map(Worker::inside);
    let run =
        collector(format!("-e page-faults,cs,cpu-clock --depth all --cgroups {}", sandbox.path))
            .start();
    for (worker, pages) in workers.iter_mut().zip([50_000, 7000, 300]) {
        worker.tell(format!("touch {pages}"));
    }
    workers.iter_mut().for_each(Worker::rest);
    let rows = run.stop();

    let faults = |path: &str| rows.one(path, "page-faults");
    show(format_args!("50000 touches read {}", faults(&busy.path).value.unwrap()));
    assert_touches(faults(&busy.path).value.unwrap(), 50_000);
    assert_touches(faults(&other.path).value.unwrap(), 7000);
    assert_touches(faults(&sandbox.path).self_value.unwrap(), 300);
    for event in ["page-faults", "cs", "cpu-clock"] {
        let (parent, resting) = (rows.one(&sandbox.path, event), rows.one(&neighbour.path, event));
        assert_eq!(
            parent.value.unwrap(),
            parent.self_value.unwrap()
                + rows.total(&busy.path, event)
                + rows.total(&other.path, event)
        );
        assert_eq!(
            (resting.value, resting.enabled_ns, resting.status.as_str()),
            (Some(0), Some(0), "counted")
        );
    }
}

fn a_task_that_never_sleeps_is_reported_in_every_interval() {
    let (sandbox, cpu) = (Sandbox::new(), *online_cpus().last().unwrap());
    let mut spinner = Worker::inside(&sandbox).on_cpu(cpu);
    spinner.tell("spin");
    let (reader, writer) = std::io::pipe().unwrap();
    let _run = collector(format!("-e cpu-clock -I 1s --format json --cgroups {}", sandbox.path))
        .start_as_it_is(Some(writer.into()));

    // `cpu.stat` is read when a row arrives, so it is compared as a share of the time between
    // reads.
    let oracle = || {
        (
            sandbox.read("cpu.stat", "usage_usec") as f64 / 1e6,
            inspect::steal(cpu).as_secs_f64(),
            std::time::Instant::now(),
        )
    };
    let mut before = oracle();
    for line in std::io::BufRead::lines(std::io::BufReader::new(reader)).take(4) {
        let after = oracle();
        let row: collector_tests::rows::Row = serde_json::from_str(&line.unwrap()).unwrap();
        let (ours, elapsed) = (
            row.value.unwrap() as f64 / row.duration_ns as f64,
            (after.2 - before.2).as_secs_f64(),
        );
        let (used, stolen) = ((after.0 - before.0) / elapsed, (after.1 - before.1) / elapsed);
        show(format_args!("{:+.2}%", 100.0 * (ours / used - 1.0)));
        assert!(
            used > 0.3 && (0.98 * used..=1.02 * used + stolen).contains(&ours),
            "{ours} CPUs, against {used} used and {stolen} stolen"
        );
        before = after;
    }
}

fn faults_and_switches_agree_with_classic_perf() {
    let (sandbox, cpu) = (Sandbox::new(), online_cpus()[0]);
    let cgroups = ["server", "client", "napper"].map(|name| sandbox.make(name));
    let [server, client, mut napper] =
        cgroups.each_ref().map(|cgroup| Worker::inside(cgroup).on_cpu(cpu));
    let mut pair = Pair::new(server, client);
    [&mut pair.server, &mut pair.client, &mut napper].into_iter().for_each(Worker::rest);

    let perf = PerfStat::start("page-faults,context-switches", &cgroups.each_ref());
    let run = collector(format!(
        "-e page-faults,context-switches -I 50ms --depth 1 --cgroups {}",
        sandbox.path
    ))
    .start();
    napper.tell("touch 11000; nap 3000 10");
    pair.client.tell("touch 30000; nap 9000 1");
    pair.server.tell("touch 5000");
    pair.play(1, 20_000, "wall");
    [&mut pair.server, &mut pair.client, &mut napper].into_iter().for_each(Worker::rest);
    let (rows, perf) = (run.stop(), perf.stop());

    for (cgroup, event) in
        cgroups.iter().flat_map(|cgroup| [(cgroup, "page-faults"), (cgroup, "context-switches")])
    {
        let (ours, theirs) = (rows.total(&cgroup.path, event), perf(cgroup, event));
        show(format_args!("{ours}/{theirs}"));
        assert!(theirs > 2000);
        assert_near(event, ours, theirs, 0.1);
    }
}

fn the_rows_add_up_to_what_the_counters_read() {
    let sandbox = Sandbox::new();
    let mut workers: Vec<_> = sandbox.make_many(4).iter().map(Worker::inside).collect();
    let collector = Collector::builder()
        .events("page-faults,minor-faults,cpu-migrations,sched:sched_switch")
        .start()
        .unwrap();
    workers.iter_mut().for_each(|worker| worker.tell("repeat 20 fork touch 200; nap 3 100"));
    let mut reports = Vec::new();
    for _ in 0..10 {
        sleep(ms(10));
        reports.push(collector.report().unwrap());
    }
    workers.iter_mut().for_each(Worker::rest);
    let stopped = collector.stop().unwrap();
    reports.push(stopped.report);

    let rows = || reports.iter().flat_map(|report| report.rows());
    assert!(rows().all(|row| row.cgroup() != UNATTRIBUTED));
    assert!(stopped.totals[0].unwrap() > 16_000);
    for (event, total) in stopped.totals.into_iter().enumerate() {
        let whole = rows()
            .filter(|row| ["/", IDLE].contains(&row.cgroup()))
            .map(|row| row.counts()[event].count)
            .sum();
        let parts = rows().map(|row| row.counts()[event].self_value.unwrap()).sum();
        assert_eq!([Some(whole), Some(parts)], [total; 2], "event {event}");
    }
}

fn the_root_and_idle_add_up_to_all_the_cpus_time() {
    // With no counter the time is the kernel's clock; with one, that counter's enabled time.
    for events in ["cpu-clock", "cpu-clock,page-faults"] {
        let rows = collector(format!("-e {events} --cgroups / -d 2s --format json"))
            .output()
            .success()
            .rows();
        let (root, idle) = (rows.one("/", "cpu-clock"), rows.one(IDLE, "cpu-clock"));
        assert!(root.value > Some(0) && root.unit == "ns");
        assert_near(
            "all time",
            root.value.unwrap() + idle.value.unwrap(),
            root.duration_ns * online_cpus().len() as u64,
            2.0,
        );
    }
}

fn descriptors_do_not_depend_on_the_number_of_cgroups() {
    let sandbox = Sandbox::new();
    let cgroups = sandbox.make_many(1000);
    let [one, thousand] = [1, 1000].map(|count| {
        let run = collector("-e cpu-clock,page-faults -I 100ms --cgroups")
            .args(cgroups[..count].iter().map(|cgroup| &cgroup.directory))
            .start();
        run.await_report();
        let descriptors = inspect::descriptors(run.pid());
        assert_eq!(run.stop().cgroups().len(), count);
        descriptors
    });
    show(format_args!("{one} descriptors"));
    assert_eq!(one, thousand);
}

fn each_cpu_has_its_own_row_and_unchosen_cpus_are_not_counted() {
    let (sandbox, cpus) = (Sandbox::new(), online_cpus());
    let (first, last) = (cpus[0], cpus[cpus.len() - 1]);
    let mut worker = Worker::inside(&sandbox);
    let start = |options: &str| {
        collector(format!("-e {CALLS} {options} --cgroups {}", sandbox.path)).start()
    };
    let (split, only_last) = (start("--per-cpu"), start(&format!("-C {last}")));
    worker.ask(format!("pin {first}; call 100; pin {last}; call 2000"));

    let split: Vec<_> =
        split.stop().0.iter().map(|row| (row.cpu.unwrap(), row.value.unwrap())).collect();
    let expected =
        |&cpu: &u32| (cpu, 100 * u64::from(cpu == first) + 2000 * u64::from(cpu == last));
    assert_eq!(split, cpus.iter().map(expected).collect::<Vec<_>>());
    let only_last = only_last.stop().one(&sandbox.path, CALLS);
    assert_eq!((only_last.cpu, only_last.value), (None, Some(2000)));
}

fn a_switch_belongs_to_the_task_that_leaves() {
    let sandbox = Sandbox::new();
    let mut worker = Worker::inside(&sandbox);
    let switches = |worker: &Worker| -> u64 {
        let status = std::fs::read_to_string(format!("/proc/{}/status", worker.pid())).unwrap();
        status
            .lines()
            .filter_map(|line| line.split_once("ctxt_switches:")?.1.trim().parse::<u64>().ok())
            .sum()
    };
    let before = switches(&worker);
    let run = collector(format!(
        "-e cs,cs:u,cgroup-switches,sched:sched_switch -I 20ms --cgroups {}",
        sandbox.path
    ))
    .start();
    worker.tell("nap 200 500");
    worker.rest();
    let (rows, known) = (run.stop(), switches(&worker) - before);
    assert!(known > 100);
    assert_eq!(
        ["cs", "cgroup-switches", "sched:sched_switch", "cs:u"]
            .map(|event| rows.total(&sandbox.path, event)),
        [known, known, known, 0]
    );
}

fn a_metric_has_its_rows() {
    let sandbox = Sandbox::new();
    let mut worker = Worker::inside(&sandbox);
    let run =
        collector(format!("-M cpus-used,quarter={CALLS}/4 --cgroups {}", sandbox.path)).start();
    worker.ask("call 10; burn 20");
    let rows = run.stop();
    let (quarter, time) =
        (rows.one(&sandbox.path, "quarter"), rows.one(&sandbox.path, "cpu-clock"));
    assert_eq!(
        (quarter.metric, quarter.value, quarter.status.as_str()),
        (Some(2.5), None, "derived")
    );
    let used = rows.one(&sandbox.path, "cpus-used").metric.unwrap();
    assert_near("CPUs used", (used * time.duration_ns as f64) as u64, time.value.unwrap(), 0.001);
}

fn the_example_prints_three_reports() {
    let sandbox = Sandbox::new();
    let mut spinner = Worker::inside(&sandbox);
    spinner.tell("spin");
    let example = collector_tests::run::Call(std::process::Command::new(collector_tests::program(
        "examples/busiest",
    )));
    assert_eq!(example.output().success().stdout.matches(&sandbox.path).count(), 3);
}
