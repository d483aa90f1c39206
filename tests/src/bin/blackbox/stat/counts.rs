//! What the lines of `stat` count: by topology, by thread, through a filter and in a namespace.

use std::{collections::BTreeSet, path::Path};

use collector_tests::{
    cgroup::Sandbox,
    online_cpus,
    peers::Perf,
    program,
    run::{Call, collector, confined},
    stand_in::FIRST_DESCRIPTOR,
    worker::{CALLS, Worker, enter, enter_as_command},
};

use super::fields;
use crate::{needs::Need, show};

tests! {
    cpus_are_grouped_as_perf_groups_them needs PerfReleases TwoCpus,
    each_thread_has_its_own_count,
    every_system_call_can_be_counted_at_once needs Host,
    the_root_of_a_cgroup_namespace_is_the_container needs V2,
    the_three_times_are_the_workloads,
    scripts_before_and_after_a_run_are_not_counted,
    an_interval_may_have_a_unit,
}

/// The workload's step `emit 0` causes it, and nothing else on the machine passes the filter.
fn marked_reads() -> [String; 4] {
    ["-e", "syscalls:sys_enter_pread64", "--filter", &format!("fd == {FIRST_DESCRIPTOR}")]
        .map(String::from)
}

fn cpus_are_grouped_as_perf_groups_them() {
    let sandbox = Sandbox::for_perf();
    // Each CPU has a count of its own.
    let steps = online_cpus().into_iter().map(|cpu| format!("pin {cpu}; emit 0 0 0 {}", cpu + 1));
    let steps = Vec::from_iter([enter(&sandbox)].into_iter().chain(steps));
    let total: u32 = online_cpus().iter().map(|cpu| cpu + 1).sum();
    let in_cgroup = format!("-G {}", sandbox.path);
    let mut sizes = BTreeSet::new();
    for (perf, flags) in [
        (Perf::V6_1, "--per-core"),
        (Perf::V6_1, "--per-die"),
        (Perf::V6_1, "--per-socket"),
        (Perf::V6_1, "--per-node"),
        (Perf::V6_1, &format!("--per-die {in_cgroup}")),
        (Perf::V6_12, &format!("--per-core {in_cgroup}")),
        (Perf::V6_12, "--per-cluster"),
        (Perf::V6_12, "--per-cache"),
        (Perf::V6_12, "--per-cache=L2"),
    ] {
        // Each line's name, its number of CPUs, and its count.
        let lines = |path: &Path| {
            let call = perf.set_up(Call::confined(path)).words("stat -a -x,").args(marked_reads());
            let csv = call.words(flags).arg(program("workload")).args(&steps).output().success();
            Vec::from_iter(fields(&csv.stderr).iter().map(|line| line[..3].join(" ")))
        };
        let ours = lines(&program("collector"));
        assert_eq!(ours, lines(&perf.program()), "{flags}");
        let counts =
            ours.iter().map(|line| line.rsplit(' ').next().unwrap().parse::<u32>().unwrap());
        assert_eq!(counts.sum::<u32>(), total, "{flags}");
        sizes.insert(ours.len());
    }
    show(format_args!("{sizes:?} lines"));
    if Need::ManyCpus.is_required() {
        assert!([2, 32].iter().all(|size| sizes.contains(size)), "the guest lacks its topology");
    }
}

fn each_thread_has_its_own_count() {
    let mut worker = Worker::start();
    let start = tempfile::NamedTempFile::new().unwrap();
    start.as_file().set_len(16).unwrap();
    let wait = format!("await {}", start.path().display());
    let thread = worker.ask(format!("beside name a,%1Bb; {wait}; call 7; nap 1 100000000"));
    let runs = [format!("-p {}", worker.pid()), "-a".into()]
        .map(|target| collector(format!("stat {target} --per-thread -x, -e {CALLS}")))
        .map(|call| call.start_as_it_is(None));
    collector_tests::worker::shared_words(start.path())[0]
        .store(1, std::sync::atomic::Ordering::SeqCst);
    worker.ask("call 30; nap 1 300000");
    for run in runs {
        let csv = run.interrupt().stderr;
        let count = |name: String| fields(&csv).iter().find(|line| line[0] == name).expect(&csv)[1];
        assert_eq!(count(format!("workload-{}", worker.pid())), "30");
        assert_eq!(count(format!("a%2C%1Bb-{thread}")), "7");
    }
}

fn every_system_call_can_be_counted_at_once() {
    for target in ["", "-a"] {
        let call = collector(format!("stat {target} -x, -e syscalls:sys_enter_*"));
        let csv = call.arg(program("workload")).arg("call 1000").output().success().stderr;
        let lines = fields(&csv);
        let calls: u64 = lines.iter().find(|line| line[2] == CALLS).unwrap()[0].parse().unwrap();
        assert!(lines.len() > 250 && (1000..1100).contains(&calls), "{csv}");
    }
}

fn the_root_of_a_cgroup_namespace_is_the_container() {
    let sandbox = Sandbox::new();
    let mut outsider = Worker::start();
    outsider.tell("repeat 1000000000 call 100; nap 1 1000");
    let options = format!("--container {}", sandbox.directory.display());
    let call = confined(options, format!("stat -a -x, -e {CALLS},{CALLS} -G /,"));
    let csv = call.arg(program("workload")).arg("call 81; nap 1 200000").output().success().stderr;
    let [inside, all] = [0, 1].map(|line| fields(&csv)[line][0].parse::<u64>().unwrap());
    // collector makes one such call itself, as it starts the workload.
    assert!(inside == 82 && all > 1000, "{csv}");
}

fn the_three_times_are_the_workloads() {
    let call = collector("stat -x, -e duration_time,user_time,system_time,task-clock");
    let csv = call.arg(program("workload")).arg("burn 300; nap 1 300000").output().success().stderr;
    let [duration, user, system, cpu_ms] =
        [0, 1, 2, 3].map(|line| fields(&csv)[line][0].parse::<f64>().unwrap());
    assert!(duration >= 600e6 && (user + system) >= 290e6, "{csv}");
    // `task-clock` has the time that the hypervisor took, too.
    assert!(
        user + system <= (1.05 * cpu_ms + 20.0) * 1e6 && user + system < duration - 250e6,
        "{csv}"
    );
}

fn scripts_before_and_after_a_run_are_not_counted() {
    let sandbox = Sandbox::for_perf();
    let workload = program("workload");
    let script = format!("{} '{}' 'call 50'", workload.display(), enter(&sandbox));
    let stat = |pre: &str| {
        let call = collector(format!("stat -a -x, -r 2 -e {CALLS} -G {}", sandbox.path));
        let call = call.args(["--pre", pre, "--post", &script]).arg(&workload);
        call.args([enter_as_command(&sandbox), "call 3".into()]).output()
    };
    assert_eq!(fields(&stat(&script).success().stderr)[0][0], "3");
    stat("exit 9").fails(1, "--pre failed with exit code 9");
}

fn an_interval_may_have_a_unit() {
    let csv = collector("stat -a -x, -e cs -I 0.2s --interval-count 2").output().success().stderr;
    let times = fields(&csv).into_iter().map(|line| line[0].trim().parse::<f64>().unwrap());
    assert!(matches!(Vec::from_iter(times)[..], [(0.19..), (0.39..)]), "{csv}");
}
