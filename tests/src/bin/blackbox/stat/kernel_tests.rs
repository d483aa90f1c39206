//! The kernel's own tests of `perf stat`, through the link named `perf`, on a stand-in PMU.

use std::{fs, os::unix::fs::PermissionsExt as _, path::Path, thread};

use collector_tests::{
    online_cpus,
    peers::{Kernel, Perf},
    program,
    run::Call,
    stand_in::{GENERIC, StandIn, emit},
    worker::Worker,
};

use super::link_named_perf;
use crate::pmu::SAPPHIRE_RAPIDS;

tests! {
    all_pass_but_for_stat_record_and_mem_loads needs X86 Host StandIn KernelTables Libpfm Interpreters TwoCpus,
}

/// Each script, and the least number of times that it calls `perf stat` if it has something to try.
const SCRIPTS: [(&str, usize); 13] = [
    ("stat+csv_output.sh", 12),
    ("stat+csv_summary.sh", 2),
    ("stat+json_output.sh", 12),
    ("stat+shadow_stat.sh", 4),
    ("stat+std_output.sh", 11),
    ("stat.sh", 12),
    ("stat_all_metricgroups.sh", 3),
    ("stat_all_metrics.sh", 15),
    ("stat_all_pfm.sh", 5),
    ("stat_all_pmu.sh", 8),
    ("stat_bpf_counters.sh", 4),
    ("stat_bpf_counters_cgrp.sh", 3),
    ("stat_metrics_values.sh", 15),
];

const EXPECTED_FAILURES: [&str; 3] = [
    "stat record and report test [Failed]",
    "stat record and script test [Failed]",
    // It counts `mem-loads`, which reads 0 unless it is sampled. We call that not supported.
    "Topdown weak groups test [Failed events not supported]",
];

/// With the events that Linux has in sysfs for this CPU, as far as the scripts name them.
fn machine() -> StandIn {
    let machine = StandIn::new(SAPPHIRE_RAPIDS);
    for (name, encoding) in [
        ("instructions", "event=0xc0"),
        ("mem-loads", "event=0xcd,umask=0x1,ldlat=3"),
        ("mem-stores", "event=0xcd,umask=0x2"),
        ("slots", "event=0x00,umask=0x4"),
        ("topdown-retiring", "event=0x00,umask=0x80"),
        ("topdown-bad-spec", "event=0x00,umask=0x81"),
        ("topdown-fe-bound", "event=0x00,umask=0x82"),
        ("topdown-be-bound", "event=0x00,umask=0x83"),
    ] {
        machine.write(&format!("cpu/events/{name}"), encoding);
    }
    machine
}

/// The workload's steps that cause every event which this CPU's metrics need.
fn every_event(machine: &StandIn) -> String {
    let list = machine.collector("list vendor pmu --format json").output().success().stdout;
    let mut steps = vec![emit(&GENERIC.map(|config| (config, 1000)))];
    for line in list.lines() {
        let event: serde_json::Value = serde_json::from_str(line).unwrap();
        if let Some(encoding) = event["encodings"].get(0).filter(|own| own["type"] == 4) {
            steps.push(format!("emit 4 {} {} 20", encoding["config"][0], encoding["config"][1]));
        }
    }
    steps.join(";")
}

/// Writes a `perf` that notes each call, and that stands in for the workloads built into perf.
fn write_wrapper(directory: &Path, steps: &str) {
    let linked = directory.join("link");
    fs::create_dir(&linked).unwrap();
    let script = format!(
        "#!/bin/sh\n\
         case $1 in bench | test) exec {} '{steps}' ;; esac\n\
         echo \"$1\" >> {}/calls\n\
         exec {} \"$@\"\n",
        program("workload").display(),
        directory.display(),
        link_named_perf(&linked).display()
    );
    fs::write(directory.join("perf"), script).unwrap();
    fs::set_permissions(directory.join("perf"), fs::Permissions::from_mode(0o755)).unwrap();
}

fn all_pass_but_for_stat_record_and_mem_loads() {
    let names = fs::read_dir(Kernel::perf_tests()).unwrap().map(|entry| entry.unwrap().file_name());
    let count = names.filter(|name| name.as_encoded_bytes().starts_with(b"stat")).count();
    assert_eq!(count, SCRIPTS.len());

    let machine = &machine();
    let steps = &every_event(machine);
    // So that the ratios of `perf stat -a` have values on every CPU.
    let _background = Vec::from_iter(online_cpus().into_iter().map(|cpu| {
        let mut worker = Worker::start().on_cpu(cpu);
        worker.tell(format!("repeat 1000000000 {}; nap 1 5000", emit(&[(0x3c, 20), (0xc0, 30)])));
        worker
    }));
    // Side by side, since they mostly wait for the kernel to close counters.
    let problems = thread::scope(|scope| {
        let runs =
            SCRIPTS.map(|(script, least)| scope.spawn(move || run(machine, steps, script, least)));
        Vec::from_iter(runs.into_iter().filter_map(|run| run.join().unwrap().err()))
    });
    assert!(problems.is_empty(), "{}", problems.join("\n"));
}

fn run(machine: &StandIn, steps: &str, script: &str, least_tries: usize) -> Result<(), String> {
    let directory = tempfile::tempdir().unwrap();
    write_wrapper(directory.path(), steps);
    let [calls, cpuinfo] = ["calls", "cpuinfo"].map(|name| directory.path().join(name));
    fs::write(&cpuinfo, "vendor_id\t: GenuineIntel\n").unwrap();
    let call = machine.call(&program("confine")).arg("--bind").arg(&cpuinfo).arg("/proc/cpuinfo");
    let call = call.words("-- /usr/bin/env").arg(Kernel::perf_tests().join(script));
    let Call(mut command) = Perf::V6_12.set_up(call);
    command.env("PATH", format!("{}:/usr/bin:/bin", directory.path().display()));
    // libpfm4 then lists the few architectural events, whichever CPU this is.
    let output = command.env("LIBPFM_FORCE_PMU", "ix86arch").output().unwrap();
    let [stdout, stderr] = [&output.stdout, &output.stderr].map(|own| String::from_utf8_lossy(own));

    let tries = fs::read_to_string(&calls).unwrap_or_default().matches("stat\n").count();
    let is_bad = |line: &&str| line.contains("Skip") || line.contains("Failed");
    let expected = if script == "stat.sh" { &EXPECTED_FAILURES[..] } else { &[] };
    let is_as_expected = stdout.lines().filter(is_bad).eq(expected.iter().copied())
        && output.status.success() == expected.is_empty();
    if is_as_expected && tries >= least_tries {
        return Ok(());
    }
    Err(format!("{script}: {} after {tries} calls\n{stdout}{stderr}", output.status))
}
