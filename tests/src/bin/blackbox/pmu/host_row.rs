//! Package-wide events, on a stand-in machine with two packages and two memory controllers.

use collector_tests::{
    cgroup::Sandbox,
    daemon::Daemon,
    run::collector,
    stand_in::{FIRST_PACKAGE_TYPE, StandIn},
};

use super::*;

tests! {
    they_are_summed_scaled_and_in_no_cgroup needs X86 Host StandIn TwoCpus,
    stat_and_the_daemon_have_them_too needs X86 Host StandIn TwoCpus,
    they_are_stored_and_reported_in_every_format needs X86 Host StandIn TwoCpus,
    a_metric_that_needs_them_is_refused_for_a_cgroup needs X86 Host StandIn TwoCpus,
}

const READS: &str = "uncore_imc/cas_count_read/";

fn machine() -> StandIn {
    let machine = StandIn::new(ICE_LAKE);
    for number in 0..2 {
        for (file, text) in [
            ("type", &*(FIRST_PACKAGE_TYPE + number).to_string()),
            ("cpumask", "0-1"),
            ("format/event", "config:0-7"),
            ("events/cas_count_read", "event=0x04"),
            ("events/cas_count_read.scale", "0.5"),
            ("events/cas_count_read.unit", "MiB"),
        ] {
            machine.write(&format!("uncore_imc_{number}/{file}"), text);
        }
    }
    machine
}

/// 1,111 reads, over both controllers of both packages.
fn reads() -> String {
    let [first, second] = [0, 1].map(|number| format!("emit {} 4 0", FIRST_PACKAGE_TYPE + number));
    format!("pin 0;{first} 1;{second} 10;pin 1;{first} 100;{second} 1000;call 5")
}

fn they_are_summed_scaled_and_in_no_cgroup() {
    let sandbox = Sandbox::new();
    let machine = machine();
    for options in ["", "--per-cpu", "-I 10ms", "--names", &format!("--cgroups {}", sandbox.path)] {
        let call = machine.collector(format!("-e {READS},page-faults {options}"));
        let rows = count_during(call, &[(&sandbox, reads())]);
        assert_eq!(rows.total("(host)", READS), 1111, "{options}");
        let own = Vec::from_iter(rows.0.iter().filter(|row| row.event == READS));
        assert_eq!(own.iter().filter_map(|row| row.metric).sum::<f64>(), 555.5);
        assert!(own.iter().all(|row| (&*row.cgroup, &*row.unit, &*row.status) == ("(host)", "MiB", "counted")));
        assert_eq!(rows.of("(host)", "page-faults").count(), 0);
    }
    let one =
        count_during(machine.collector("-e uncore_imc_1/cas_count_read/"), &[(&sandbox, reads())]);
    assert_eq!((one.0.len(), one.0[0].value), (1, Some(1010)));
    assert!(machine.collector("list cas_count").output().success().stdout.starts_with(READS));
    machine.collector(format!("profile -d 1ms -e {READS}")).output().fails(2, "whole CPU package");
}

fn stat_and_the_daemon_have_them_too() {
    let sandbox = Sandbox::new();
    let machine = machine();
    for scope in ["", "-a", &format!("-a --for-each-cgroup /,{}", sandbox.path)] {
        let call = machine.collector(format!("stat -x, -e {READS},cs {scope} --"));
        let printed = call.arg(program("workload")).arg(reads()).output().success().stderr;
        let lines = Vec::from_iter(printed.lines().filter(|line| line.contains(READS)));
        assert!(lines.len() == 1 && lines[0].starts_with("555.50,MiB,"), "{printed}");
    }

    let daemon = Daemon::of(machine.collector(format!("serve -e {READS},cs")));
    work_in(&[(&sandbox, reads())]);
    let scrape = daemon.scrape();
    assert_eq!(scrape.count("(host)", READS), Some(1111));
    assert_eq!([scrape.count("/", READS), scrape.count("(host)", "cs")], [None; 2]);
}

fn they_are_stored_and_reported_in_every_format() {
    let sandbox = Sandbox::new();
    let directory = tempfile::tempdir().unwrap();
    let machine = machine();
    for (ending, options) in [("csv", ""), ("jsonl", "--per-cpu"), ("parquet", "")] {
        let file = directory.path().join(format!("run.{ending}"));
        let words = format!("-I 20ms -e {READS},cpu-clock -M 'double=2*\"{READS}\"' {options} -o");
        let run = machine.collector(words.replace('\'', "")).arg(&file).start_as_it_is(None);
        work_in(&[(&sandbox, format!("nap 1 30000;{}", reads()))]);
        run.interrupt().success();
        for grouping in ["cgroup", "host"] {
            let call = collector(format!("report --format json --group-by {grouping}")).arg(&file);
            let ended = call.output().success();
            assert_eq!(ended.stderr, "");
            let rows = ended.rows();
            assert_eq!(rows.one("(host)", READS).value, Some(1111));
            assert_metric(&rows, "(host)", "double", 1111.0, 1e-9);
            assert_eq!(rows.0.iter().filter(|row| row.event != "cpu-clock").count(), 2);
        }
    }
}

fn a_metric_that_needs_them_is_refused_for_a_cgroup() {
    let machine = machine();
    let tables = tempfile::tempdir().unwrap();
    tables::write_tables(
        tables.path(),
        r#"[{"EventName": "UNC_M_CAS_COUNT.RD", "EventCode": "0x4", "Unit": "iMC"},
            {"MetricName": "lines", "MetricExpr": "UNC_M_CAS_COUNT.RD / source_count(UNC_M_CAS_COUNT.RD)",
             "MetricGroup": "Both"},
            {"MetricName": "per_call", "MetricExpr": "UNC_M_CAS_COUNT.RD / syscalls:sys_enter_getppid",
             "MetricGroup": "Both"}]"#,
    );
    let call = |words: &str| machine.collector(words).arg("--event-tables").arg(tables.path());
    for words in ["-M lines --cgroups /", "-M per_call", &format!("-M x='{READS}'/cs")] {
        call(words).output().fails(2, "cannot be attributed to a cgroup");
    }
    let sandbox = Sandbox::new();
    let run = call("-M both").start();
    work_in(&[(&sandbox, reads())]);
    let rows = run.interrupt().says("per_call is not supported").rows();
    assert_metric(&rows, "(host)", "lines", 555.5, 0.0);

    let printed = stat_during(call("stat -a -x, -M per_call"), &reads());
    assert!(printed.iter().any(|(name, value)| name == "per_call" && *value > 0.0), "{printed:?}");
}
