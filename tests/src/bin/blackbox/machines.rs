//! Other kernels and other machines.

use std::{fs, time::Duration};

use collector::{Collector, UNATTRIBUTED};
use collector_tests::{
    cgroup::{Sandbox, mount},
    online_cpus,
    run::{collector, confined},
    statistics::Summary,
    wait_until,
    worker::{CALLS, Worker, enter},
};
use rustix::process::Signal;

use crate::{assert_near, assert_touches, changes::count_calls, show};

tests! {
    a_time_namespace_moves_no_time needs TimeNamespace,
    without_btf_counts_and_short_lived_names_are_right needs V2,
    without_btf_cgroup_v1_is_refused needs V1,
    without_the_helper_doctor_says_so_and_counts_are_right needs NoHelper,
    two_capabilities_are_enough needs UnprivilegedPerf,
    a_paranoid_level_that_wants_more_is_named needs Guest,
    the_perf_event_hierarchy_is_counted_with_renames needs PerfEventV1,
    another_controllers_hierarchy_is_counted needs V1,
    hierarchies_cannot_be_mixed needs V1 V2,
    cpus_go_offline_and_come_back needs Guest TwoCpus X86,
    a_cpu_that_goes_and_comes_unseen_is_opened_again needs Guest TwoCpus X86,
    every_one_of_many_cpus_is_counted_and_rates_are_right needs ManyCpus,
    an_isolated_cpu_gets_a_warning needs Isolated,
}

const NO_BTF: &str = "--hide /sys/kernel/btf";

fn without_btf_counts_and_short_lived_names_are_right() {
    let sandbox = Sandbox::new();
    let [old, resting] = ["old", "resting"].map(|name| sandbox.make(name));
    let mut worker = Worker::inside(&old);
    let run = confined(
        NO_BTF,
        format!("-e {CALLS},page-faults,cs --depth all --cgroups {}", sandbox.path),
    )
    .start();
    worker.ask("call 30; touch 5000; nap 20 1000");
    run.signal(Signal::STOP);
    let brief = sandbox.make("brief");
    Worker::inside(&brief).ask("call 400");
    brief.remove();
    run.signal(Signal::CONT);
    let rows = run.interrupt().says("CONFIG_DEBUG_INFO_BTF").rows();
    assert_eq!(
        [&old, &brief, &resting, &sandbox].map(|cgroup| rows.total(&cgroup.path, CALLS)),
        [30, 400, 0, 430]
    );
    assert_touches(rows.total(&old.path, "page-faults"), 5000);
    assert!(rows.total(&old.path, "cs") >= 10 && !rows.cgroups().contains(&UNATTRIBUTED));
}

fn without_btf_cgroup_v1_is_refused() {
    confined(NO_BTF, "-d 1ms --cgroups")
        .arg(mount(Some("pids")).unwrap())
        .output()
        .fails(1, "cgroup v1 needs the kernel's BTF");
}

fn without_the_helper_doctor_says_so_and_counts_are_right() {
    let text = collector("doctor").output().success().stdout;
    assert!(
        text.contains("cannot read a counter's times") && text.contains("ok       count"),
        "{text}"
    );
}

const PARANOID: &str = "/proc/sys/kernel/perf_event_paranoid";

fn two_capabilities_are_enough() {
    let sandbox = Sandbox::new();
    let mut worker = Worker::inside(&sandbox);
    let call =
        confined("--nobody BPF,PERFMON", format!("-e page-faults --cgroups {}", sandbox.path));

    let run = call.start();
    worker.ask("touch 900");
    assert_touches(run.stop().total(&sandbox.path, "page-faults"), 900);
}

fn a_paranoid_level_that_wants_more_is_named() {
    fs::write(PARANOID, "3").unwrap();
    let ended = confined("--nobody BPF,PERFMON", "-d 1ms").output();
    let own_workload = confined("--nobody", "stat -e page-faults true").output();
    fs::write(PARANOID, "2").unwrap();
    ended.fails(1, "perf_event_paranoid is 3");
    own_workload.fails(1, "perf_event_paranoid");
}

fn counts_with_renames(controller: &str) {
    let sandbox = Sandbox::under(&mount(Some(controller)).unwrap());
    let before = sandbox.make("before/inner");
    let other = sandbox.make("other");
    let mut worker = Worker::inside(&before);
    let run = count_calls(&sandbox, "-I 20ms");
    worker.ask(format!("call 2; {}; call 30; {}", enter(&other), enter(&before)));
    fs::rename(sandbox.at("before").directory, sandbox.at("after").directory).unwrap();
    run.await_report();
    worker.ask("call 400");
    let rows = run.stop();
    assert_eq!(
        ["before/inner", "other", "after/inner", "after"]
            .map(|name| rows.total(&sandbox.at(name).path, CALLS)),
        [2, 30, 400, 400]
    );
    assert!(!rows.reports().pop().unwrap().cgroups().contains(&&*before.path));
}

fn the_perf_event_hierarchy_is_counted_with_renames() {
    counts_with_renames("perf_event");
}

fn another_controllers_hierarchy_is_counted() {
    counts_with_renames("pids");
}

fn hierarchies_cannot_be_mixed() {
    collector("--cgroups")
        .args([None, Some("pids")].map(|controller| mount(controller).unwrap()))
        .output()
        .fails(2, "one hierarchy");
}

/// A CPU that is online again when this is dropped.
struct HotplugCpu(u32);

impl HotplugCpu {
    fn set(&self, is_online: bool) {
        fs::write(
            format!("/sys/devices/system/cpu/cpu{}/online", self.0),
            u8::from(is_online).to_string(),
        )
        .unwrap();
    }
}

impl Drop for HotplugCpu {
    fn drop(&mut self) {
        self.set(true);
    }
}

fn cpus_go_offline_and_come_back() {
    // The second CPU, so that with more than two the numbers have a gap.
    let sandbox = Sandbox::new();
    let cpus = online_cpus();
    let hotplug = HotplugCpu(cpus[1]);
    let last = *cpus.iter().rfind(|&&cpu| cpu != cpus[1]).unwrap();
    let mut worker = Worker::inside(&sandbox);
    hotplug.set(false);
    let collector =
        Collector::builder().events(format!("{CALLS},page-faults")).per_cpu(true).start().unwrap();
    let mut reports = Vec::new();
    for round in 0..3 {
        worker.ask(format!("pin {last}; call 1"));
        hotplug.set(true);
        // No report is taken here: the kernel's uevent alone must be enough.
        wait_until("the CPU is adopted", || {
            collector
                .take_warnings()
                .contains(&collector::Warning::CpuCameOnline(collector::Cpu(hotplug.0)))
        });
        worker.ask(format!("pin {}; call 100; pin {last}", hotplug.0));
        hotplug.set(false);
        if round == 1 {
            reports.push(collector.report().unwrap());
        }
    }
    let stopped = collector.stop().unwrap();
    reports.push(stopped.report);

    let rows = || reports.iter().flat_map(|report| report.rows());
    let on = |cpu| {
        rows()
            .filter(|row| row.cgroup() == sandbox.path && row.cpu().unwrap().0 == cpu)
            .map(|row| row.counts()[0].count)
            .sum::<u64>()
    };
    assert_eq!([on(last), on(hotplug.0)], [3, 300]);
    // A reading that started afresh without being reset would be a count near 2^64.
    assert!(rows().all(|row| row.counts()[1].count < 1_000_000 && row.cgroup() != UNATTRIBUTED));
}

fn a_cpu_that_goes_and_comes_unseen_is_opened_again() {
    let sandbox = Sandbox::new();
    let hotplug = HotplugCpu(online_cpus()[1]);
    let mut worker = Worker::inside(&sandbox).on_cpu(hotplug.0);
    let run = count_calls(&sandbox, "-I 50ms");
    run.signal(Signal::STOP);
    worker.ask("call 7");
    hotplug.set(false);
    hotplug.set(true);
    run.signal(Signal::CONT);
    run.await_report();
    worker.ask(format!("pin {}; call 80", hotplug.0));
    assert_eq!(run.interrupt().says("came online").rows().total(&sandbox.path, CALLS), 87);
}

fn every_one_of_many_cpus_is_counted_and_rates_are_right() {
    let sandbox = Sandbox::new();
    let cpus = online_cpus();
    let mut worker = Worker::inside(&sandbox);
    let run = count_calls(&sandbox, "--per-cpu");
    for cpu in &cpus {
        worker.ask(format!("pin {cpu}; call {}", cpu + 1));
    }
    let counted: Vec<_> =
        run.stop().0.iter().map(|row| (row.cpu.unwrap(), row.value.unwrap())).collect();
    assert_eq!(counted, cpus.iter().map(|&cpu| (cpu, u64::from(cpu) + 1)).collect::<Vec<_>>());

    // Even though the CPUs are flushed at different moments, all CPUs' time over the duration is
    // the number of CPUs.
    let collector = Collector::builder().cgroups(["/"]).events("cpu-clock").start().unwrap();
    let skew = |_| {
        std::thread::sleep(Duration::from_secs(1));
        let report = collector.report().unwrap();
        let time = report.rows().map(|row| row.counts()[0].count).sum();
        assert_near("all time", time, report.duration().as_nanos() as u64 * cpus.len() as u64, 0.1);
        report.skew().as_secs_f64() * 1e3
    };
    let skew = Summary::of((0..10).map(skew)).unwrap();
    show(format_args!(
        "skew over {} CPUs: median {:.1} ms, most {:.1} ms",
        cpus.len(),
        skew.median,
        skew.most
    ));
}

fn an_isolated_cpu_gets_a_warning() {
    collector("-d 1ms").output().success().says("isolated (nohz_full) CPU 1; -C 0");
    assert_eq!(collector("-d 1ms -C 0").output().success().stderr, "");
}

fn a_time_namespace_moves_no_time() {
    let shifted = || {
        let unshare = collector_tests::run::Call(std::process::Command::new("unshare"));
        unshare.words("--time --monotonic 86400 --fork").arg(collector_tests::program("collector"))
    };
    let before = jiff::Timestamp::now();
    let rows = shifted().words("-d 10ms -e cs --cgroups / --format json").output().success().rows();
    assert!((before..jiff::Timestamp::now()).contains(&rows.0[0].time.parse().unwrap()));

    let file = collector_tests::sched::File::new();
    shifted().words("sched record -o").arg(file.path()).words("-- sleep 0.1").output().success();
    assert!((90_000_000..60_000_000_000).contains(&file.task("sleep").sleep_ns));
    shifted().words("sched replay").arg(file.path()).output().success();
}
