//! Who waits for a CPU, and who is in whose way.

use std::{collections::HashMap, fs};

use collector_tests::{
    KeptOff,
    cgroup::{self, Cgroup, Sandbox},
    daemon::{Daemon, StateDir},
    ms, online_cpus,
    rows::Rows,
    run::collector,
    worker::Worker,
};
use rustix::{
    process::Pid,
    thread::{CpuSet, sched_setaffinity},
};

use crate::{assert_near, show};

tests! {
    the_wait_agrees_with_the_kernels_schedstat needs TwoCpus,
    the_wait_agrees_with_schedstat_for_tasks_that_migrate needs TwoCpus,
    two_thousand_neighbours_lose_no_time needs TwoCpus Host,
    a_throttled_cgroup_that_is_alone_blames_no_neighbour needs TwoCpus Quota,
    tasks_that_share_a_quota_wait_as_long_as_schedstat_says needs TwoCpus Quota,
    the_daemon_names_who_took_the_cpu needs TwoCpus,
    a_server_that_waits_after_each_wake_up_names_who_had_the_cpu needs TwoCpus,
    a_process_has_no_such_events,
}

const EVENTS: &str = "runqueue-wait,throttled-time,preempted-by-others";

/// As the kernel has it, in nanoseconds.
fn waited(worker: &mut Worker) -> u64 {
    worker.rest();
    let line = fs::read_to_string(format!("/proc/{}/schedstat", worker.pid())).unwrap();
    line.split(' ').nth(1).unwrap().parse().unwrap()
}

fn wait_values(rows: &Rows, cgroup: &Cgroup) -> [u64; 3] {
    std::array::from_fn(|index| rows.total(&cgroup.path, EVENTS.split(',').nth(index).unwrap()))
}

fn the_wait_agrees_with_the_kernels_schedstat() {
    let (sandbox, cpu) = (Sandbox::new(), online_cpus()[1]);
    let _kept_off = KeptOff::cpu(cpu);
    let cgroups = ["hog", "other-hog", "napper"].map(|name| sandbox.make(name));
    let mut workers = cgroups.each_ref().map(|cgroup| Worker::inside(cgroup).on_cpu(cpu));
    let before = workers.each_mut().map(waited);
    let run = collector(format!("-e {EVENTS} -I 100ms --cgroups {}/*", sandbox.path)).start();
    let work = ["burn 600", "burn 600", "repeat 100 burn 4; nap 1 1000"];
    workers.iter_mut().zip(work).for_each(|(worker, work)| worker.tell(work));
    let after = workers.each_mut().map(waited);
    let rows = run.stop();
    for ((cgroup, before), after) in cgroups.iter().zip(before).zip(after) {
        let [wait, throttled, preempted] = wait_values(&rows, cgroup);
        show(format_args!("{:+.2}%", 100.0 * (wait as f64 / (after - before) as f64 - 1.0)));
        assert_near(&cgroup.path, wait, after - before, 1.0);
        assert!(throttled == 0 && preempted > 5, "{throttled} {preempted}");
    }
}

fn the_wait_agrees_with_schedstat_for_tasks_that_migrate() {
    let sandbox = Sandbox::new();
    let cpus = online_cpus();
    let cgroups = sandbox.make_many(6);
    let mut workers: Vec<_> = cgroups.iter().map(Worker::inside).collect();
    let before: Vec<_> = workers.iter_mut().map(waited).collect();
    let run = collector(format!("-e {EVENTS} -I 100ms --cgroups {}/*", sandbox.path)).start();
    for worker in &mut workers {
        worker.tell("repeat 20 burn 10; nap 1 1000");
    }
    // Each is moved about twenty times, mostly while it waits for its CPU.
    for round in 0..120 {
        let mut one = CpuSet::new();
        one.set(cpus[round / workers.len() % 2] as usize);
        let pid = Pid::from_raw(workers[round % workers.len()].pid() as i32);
        sched_setaffinity(pid, &one).unwrap();
        std::thread::sleep(ms(4));
    }
    let after: Vec<_> = workers.iter_mut().map(waited).collect();
    let rows = run.stop();
    let kernels = after.iter().sum::<u64>() - before.iter().sum::<u64>();
    let ours: u64 = cgroups.iter().map(|cgroup| wait_values(&rows, cgroup)[0]).sum();
    show(format_args!("{:+.2}%", 100.0 * (ours as f64 / kernels as f64 - 1.0)));
    assert_near("the waits", ours, kernels, 1.0);
}

fn two_thousand_neighbours_lose_no_time() {
    const CGROUPS: usize = 2000;
    let sandbox = Sandbox::new();
    let cgroups = sandbox.make_many(CGROUPS);
    let top = &sandbox.path;
    let daemon = Daemon::start(format!("-e cs --neighbours -I 2s --cgroups {top} {top}/*"));
    Worker::start().ask(format!("crowd {} {CGROUPS} 5000", sandbox.directory.display()));

    let scrape = daemon.scrape();
    let mut unexplained = HashMap::<&str, f64>::new();
    let mut series = 0;
    for sample in &scrape.0 {
        let sign = match (&*sample.name, sample.labels.get("event").map(String::as_str)) {
            ("cgroup_perf_event_seconds_total", Some("runqueue-wait")) => 1.0,
            ("cgroup_perf_event_seconds_total", Some("throttled-time")) => -1.0,
            ("cgroup_waited_behind_seconds_total", _) => -1.0,
            _ => continue,
        };
        series += usize::from(sample.labels.contains_key("by"));
        *unexplained.entry(&sample.labels["cgroup"]).or_default() += sign * sample.value;
    }
    for path in cgroups.iter().map(|cgroup| &cgroup.path).chain([top]) {
        assert!(unexplained[&**path].abs() < 1e-6, "{path}: {}", unexplained[&**path]);
    }
    assert!((4 * CGROUPS..=5 * (CGROUPS + 2)).contains(&series), "{series}");
    let behind = |by| {
        let labels = [("cgroup", &**top), ("by", by)];
        scrape.find("cgroup_waited_behind_seconds_total", &labels).unwrap().value
    };
    let folded = scrape.value("collector_neighbours_folded_seconds_total");
    show(format_args!("{:.2} s behind itself, {folded:.2} s folded", behind("(self)")));
    assert!(folded > 0.0 && behind("(self)") > 0.0 && behind("(others)") > 0.0);
    let log = daemon.run.interrupt().stderr;
    assert!(!log.contains("level=warn"), "{log}");
}

/// Returns the cgroup that has the quota, if the controller is on cgroup v1.
fn limit_to_a_tenth<const N: usize>(cgroup: &Cgroup, workers: [&mut Worker; N]) -> Option<Sandbox> {
    let Some(mount) = cgroup::mount(Some("cpu")) else {
        cgroup.write("cpu.max", "2000 20000");
        return None;
    };
    let limited = Sandbox::under(&mount);
    limited.write("cpu.cfs_period_us", 20_000);
    limited.write("cpu.cfs_quota_us", 2000);
    for worker in workers {
        worker.move_to(&limited);
    }
    Some(limited)
}

fn tasks_that_share_a_quota_wait_as_long_as_schedstat_says() {
    let sandbox = Sandbox::new();
    let mut workers = [(); 3].map(|()| Worker::inside(&sandbox));
    let _apart = limit_to_a_tenth(&sandbox, workers.each_mut());
    let before: u64 = workers.iter_mut().map(waited).sum();
    let run = collector(format!("-e {EVENTS} --cgroups {}", sandbox.path)).start();
    for worker in &mut workers {
        worker.tell("burn 60");
    }
    let after: u64 = workers.iter_mut().map(waited).sum();
    let [wait, throttled, _] = wait_values(&run.stop(), &sandbox);
    show(format_args!(
        "{:+.2}%, {:.1}% throttled",
        100.0 * (wait as f64 / (after - before) as f64 - 1.0),
        100.0 * throttled as f64 / wait as f64
    ));
    assert_near("the wait", wait, after - before, 1.0);
    assert_near("the throttled part of the wait", throttled, wait, 25.0);
}

fn a_throttled_cgroup_that_is_alone_blames_no_neighbour() {
    let (sandbox, cpu) = (Sandbox::new(), online_cpus()[1]);
    let _kept_off = KeptOff::cpu(cpu);
    let mut worker = Worker::inside(&sandbox).on_cpu(cpu);
    let apart = limit_to_a_tenth(&sandbox, [&mut worker]);
    let run = collector(format!("-e {EVENTS},cs --cgroups {}", sandbox.path)).start();
    worker.ask("burn 200");
    worker.rest();
    let (rows, limited) = (run.stop(), apart.as_ref().unwrap_or(&sandbox));
    let [wait, throttled, preempted] = wait_values(&rows, &sandbox);
    let times = limited.read("cpu.stat", "nr_throttled");
    show(format_args!(
        "{:.1}% throttled, {preempted} preemptions in {times} throttles",
        100.0 * throttled as f64 / wait as f64
    ));
    let kernels = match apart {
        Some(_) => limited.read("cpu.stat", "throttled_time"),
        None => 1000 * limited.read("cpu.stat", "throttled_usec"),
    };
    assert_near("the throttled time", throttled, kernels, 10.0);
    assert_near("the throttled part of the wait", throttled, wait, 20.0);
    // A kernel thread does take the CPU now and then, so those are held against all the switches.
    let others = rows.total(&sandbox.path, "cs") - preempted;
    assert!(
        times > 10 && others >= times * 8 / 10,
        "{others} of its switches for {times} throttles"
    );
}

fn the_daemon_names_who_took_the_cpu() {
    let (sandbox, state, cpu) = (Sandbox::new(), StateDir::new(), online_cpus()[1]);
    let _kept_off = KeptOff::cpu(cpu);
    let [victim, bully] = ["victim.service", "bully.service"].map(|name| sandbox.make(name));
    let mut workers =
        [&victim, &bully.make("inner")].map(|cgroup| Worker::inside(cgroup).on_cpu(cpu));
    let start = || Daemon::start(format!("-e cs --neighbours {}", state.options()));
    start().kill();
    let daemon = start();
    workers.iter_mut().for_each(|worker| worker.tell("burn 300"));
    workers.iter_mut().for_each(Worker::rest);

    let scrape = daemon.scrape();
    let labels = [("cgroup", &*victim.path), ("by", &bully.path)];
    let by_the_bully = scrape.find("cgroup_preempted_by_total", &labels).unwrap().value as u64;
    let all = scrape.count(&victim.path, "preempted-by-others").unwrap();
    assert!(by_the_bully > 5 && by_the_bully <= all, "{by_the_bully} of {all}");
    let in_the_sandbox = [("cgroup", &*sandbox.path), ("by", &bully.path)];
    assert_eq!(scrape.find("cgroup_preempted_by_total", &in_the_sandbox), None);
}

fn a_process_has_no_such_events() {
    let ended = collector("stat -x, -e runqueue-wait,cs -- true").output().success();
    assert!(ended.stderr.starts_with("<not supported>,msec,runqueue-wait"), "{}", ended.stderr);
    collector("-d 1ms -e throttled-time -p 1").output().fails(1, "--cgroup-of");
}

/// The sleepers preempt the spinner all the time, and it never preempts them.
fn a_server_that_waits_after_each_wake_up_names_who_had_the_cpu() {
    let (sandbox, cpu) = (Sandbox::new(), online_cpus()[1]);
    let _kept_off = KeptOff::cpu(cpu);
    let cgroups =
        ["server.service", "brief.service", "bully.service"].map(|name| sandbox.make(name));
    let [mut server, mut brief, mut bully] =
        cgroups.each_ref().map(|cgroup| Worker::inside(cgroup).on_cpu(cpu));
    // A task of this policy waits for the running one's time slice to end.
    let (policy, priority) = (libc::SCHED_BATCH, libc::sched_param { sched_priority: 0 });
    // SAFETY: the call only reads the parameter.
    let status =
        unsafe { libc::sched_setscheduler(server.pid() as i32, policy, &raw const priority) };
    assert_eq!(status, 0);
    let daemon = Daemon::start("-e cs --neighbours");
    bully.tell("spin");
    brief.tell("nap 1000000 2000");
    server.ask("nap 100 3000");
    server.rest();

    let ([server, brief, bully], scrape) = (cgroups.map(|cgroup| cgroup.path), daemon.scrape());
    let seconds = |name, label, value: &str| {
        scrape.find(name, &[("cgroup", &server), (label, value)]).map_or(0.0, |one| one.value)
    };
    let all = seconds("cgroup_perf_event_seconds_total", "event", "runqueue-wait");
    let [by_brief, by_bully] =
        [brief, bully].map(|by| seconds("cgroup_waited_behind_seconds_total", "by", &by));
    show(format_args!("{:.1}% of the wait is behind the spinner", 100.0 * by_bully / all));
    assert!(
        by_bully > 0.6 * all && by_bully > 3.0 * by_brief && by_bully + by_brief < all + 1e-6,
        "{by_bully} {by_brief} {all}"
    );
}
