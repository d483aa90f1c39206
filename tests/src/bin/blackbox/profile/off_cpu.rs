//! `profile --off-cpu`. Its folded stacks count microseconds.

use std::{fs, thread::sleep, time::Instant};

use collector_tests::{
    cgroup::Sandbox, chain::CHAIN, folded::Folded, ms, online_cpus, run::collector, stage::Stage,
    worker::Worker,
};

use super::{start, stop};
use crate::{assert_near, show};

tests! {
    a_known_sleep_is_found_under_its_callers,
    run_queue_wait_is_apart_from_sleep_and_agrees_with_schedstat needs Host,
    a_wait_that_outlasts_the_profile_counts_until_its_end needs Host,
    a_wait_for_a_disk_is_uninterruptible needs Host Disk IoLimits,
}

fn microseconds(folded: &Folded, function: &str, state: &str) -> u64 {
    let such =
        folded.0.iter().filter(|(names, _)| names.iter().any(|name| name.contains(function)));
    Folded(such.cloned().collect()).samples(&[], &[state])
}

fn a_known_sleep_is_found_under_its_callers() {
    let sandbox = Sandbox::new();
    let (mut worker, mut other) = (Worker::inside(&sandbox), Worker::start());
    let run = start(format!("profile --off-cpu --cgroups {}", sandbox.path));
    other.tell("chain nap 10 100000");
    worker.ask("chain nap 5 200000");
    worker.ask("nap 2 200000");
    let folded = stop(run);
    let [below_chain, all] =
        [CHAIN[0], "nanosleep"].map(|name| microseconds(&folded, name, "[sleep]"));
    show(format_args!("{below_chain} us"));
    assert_near("the sleep below the chain", below_chain, 1_000_000, 5.0);
    assert_near("all the sleep", all, 1_400_000, 5.0);
    assert_eq!(folded.through("bpf_"), 0, "{folded:?}");
}

fn run_queue_wait_is_apart_from_sleep_and_agrees_with_schedstat() {
    let cpu = *online_cpus().last().unwrap();
    let [mut worker, mut hog] = [(); 2].map(|()| Worker::start().on_cpu(cpu));
    hog.tell("spin");
    let schedstat = format!("/proc/{}/schedstat", worker.pid());
    let waited = || -> u64 {
        fs::read_to_string(&schedstat).unwrap().split(' ').nth(1).unwrap().parse().unwrap()
    };
    let run = start(format!("profile --off-cpu -p {}", worker.pid()));
    // Its wait for the next line began before the profile.
    worker.ask("burn 0");
    worker.rest();
    let before = waited();
    worker.ask("repeat 5 burn 100; nap 1 60000");
    worker.rest();
    let kernels = (waited() - before) / 1000;
    let folded = stop(run);
    let ours = folded.samples(&[], &["[run-queue wait]"]);
    show(format_args!("{ours} of {kernels} us"));
    assert!(kernels > 200_000);
    assert_near("the run-queue wait", ours, kernels, 5.0);
    assert_near("the sleep", microseconds(&folded, "nanosleep", "[sleep]"), 300_000, 10.0);
}

fn a_wait_that_outlasts_the_profile_counts_until_its_end() {
    let mut worker = Worker::start();
    let run = start(format!("profile --off-cpu -p {}", worker.pid()));
    let began = Instant::now();
    worker.tell("chain nap 1 100000000");
    sleep(ms(600));
    let folded = stop(run);
    let found = microseconds(&folded, CHAIN[0], "[sleep]");
    assert!((500_000..began.elapsed().as_micros() as u64).contains(&found), "{folded:?}");
    collector("profile --off-cpu -e cycles").output().fails(2, "cannot be used with");
}

fn a_wait_for_a_disk_is_uninterruptible() {
    let stage = Stage::new();
    stage.file("data", 1);
    stage.limit_reads("stuck", 256 << 10);
    let path = stage.sandbox.make("stuck").path;
    let run = collector(format!("profile --off-cpu --cgroups {path}")).start_as_it_is(None);
    stage.run(
        "stuck",
        online_cpus()[0],
        "exec dd if=data of=/dev/null bs=128k count=1 iflag=direct",
    );
    let table = run.interrupt().stdout;
    let first = table.lines().nth(2).unwrap();
    assert!(first.contains("uninterruptible sleep") && first.ends_with("read)"), "{table}");
    assert!(table.contains("by state: uninterruptible sleep "), "{table}");
}
