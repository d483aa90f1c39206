//! What the daemon exports.

use std::{ffi::OsStr, fs, os::unix::ffi::OsStrExt as _, thread};

use collector_tests::{
    SIX_EVENTS,
    cgroup::Sandbox,
    daemon::Daemon,
    online_cpus,
    rows::Rows,
    run::collector,
    wait_until,
    worker::{CALLS, Pair, Worker},
};

use crate::names::{make_pod, name_the_pod};

tests! {
    it_exports_what_operators_want_and_nothing_transient,
    a_name_made_again_is_one_series_which_goes_some_time_after_its_cgroup,
    totals_never_fall_between_scrapers_that_race,
    past_the_series_limit_counts_stay_in_the_ancestors,
    a_reload_changes_the_selection_with_no_gap_and_a_bad_file_changes_nothing,
    check_names_each_mistake_and_needs_no_privilege,
    a_job_too_short_for_a_scrape_has_its_lifetime,
    cadvisors_file_gives_cadvisors_metrics,
    each_cpu_has_its_series,
    it_keeps_only_the_capabilities_that_counting_needs,
    the_hooks_true_cost_is_exported_when_the_kernel_measures_it needs Guest,
}

fn it_exports_what_operators_want_and_nothing_transient() {
    let (sandbox, logs) = (Sandbox::new(), tempfile::tempdir().unwrap());
    let daemon =
        Daemon::start(format!("-e {CALLS},cpu-clock --kubelet-logs {}", logs.path().display()));
    let [pod, container] = make_pod(&sandbox);
    name_the_pod(logs.path());
    let service = sandbox.make(OsStr::from_bytes(b"a\"b\\c\x1b\xff.service"));
    let cgroups = [container.make("inner"), service, sandbox.make("session-1.scope")];
    cgroups
        .iter()
        .zip([1, 20, 300])
        .for_each(|(cgroup, calls)| _ = Worker::inside(cgroup).ask(format!("call {calls}")));

    let (scrape, service) = (daemon.scrape(), format!("{}/a\"b\\c%1B%FF.service", sandbox.path));
    assert_eq!(scrape.cgroups_below(&sandbox.path).len(), 3);
    for (path, kind, calls) in [
        (&sandbox.path, "other", 321),
        (&pod.path, "pod", 1),
        (&container.path, "container", 1),
        (&service, "service", 20),
    ] {
        let labels = [("cgroup", &**path), ("kind", kind)];
        assert_eq!(
            scrape.find("cgroup_perf_events_total", &labels).unwrap().value,
            f64::from(calls)
        );
        assert!(scrape.find("cgroup_perf_event_seconds_total", &labels).unwrap().value > 0.0);
    }
    let info = scrape.info(&container.path);
    assert_eq!(
        ["runtime", "namespace", "pod", "container"].map(|key| &*info[key]),
        ["containerd", "shop", "web-1", "nginx"]
    );
    assert_eq!(scrape.info(&service)["unit"], "a\"b\\c%1B%FF.service");
    assert!(scrape.count("(idle)", CALLS).is_some() && scrape.count("/", CALLS) >= Some(321));
    assert_eq!(scrape.all("cgroup_perf_enabled_seconds_total", &[]).count(), 0);
}

fn a_name_made_again_is_one_series_which_goes_some_time_after_its_cgroup() {
    let sandbox = Sandbox::new();
    let [patient, hasty] =
        ["1h", "1ms"].map(|time| Daemon::start(format!("-e {CALLS} --keep-dead {time}")));
    let service = sandbox.at("a.service");
    for total in [5, 10] {
        Worker::inside(&sandbox.make("a.service")).ask("call 5");
        service.remove();
        assert_eq!(
            [(); 3].map(|()| patient.scrape().count(&service.path, CALLS)),
            [Some(total); 3]
        );
        assert_eq!(hasty.scrape().count(&service.path, CALLS), Some(5));
        wait_until("the series has gone", || hasty.scrape().info(&service.path).is_empty());
    }
    assert_eq!(hasty.scrape().count(&sandbox.path, CALLS), Some(10));
}

fn totals_never_fall_between_scrapers_that_race() {
    let (sandbox, daemon) = (Sandbox::new(), Daemon::start(format!("-e {CALLS} -I 5ms")));
    let mut worker = Worker::inside(&sandbox);
    worker.tell("repeat 100 call 100; nap 1 5000");
    let scraper = || {
        let totals = [(); 5].map(|()| daemon.scrape().count(&sandbox.path, CALLS).unwrap());
        assert!(totals.is_sorted(), "{totals:?}");
    };
    thread::scope(|scope| (0..8).for_each(|_| _ = scope.spawn(scraper)));
    worker.finish();
    assert_eq!(daemon.scrape().count(&sandbox.path, CALLS), Some(10_000));
}

fn past_the_series_limit_counts_stay_in_the_ancestors() {
    let sandbox = Sandbox::new();
    let mut workers: Vec<_> = sandbox.make_many(5).iter().map(Worker::inside).collect();
    let daemon =
        Daemon::start(format!("-e {CALLS},cs --max-series 7 --depth 1 --cgroups {}", sandbox.path));
    workers.iter_mut().for_each(|worker| _ = worker.ask("call 2"));
    let scrape = daemon.scrape();
    assert_eq!(
        (scrape.cgroups_below(&sandbox.path), scrape.count(&sandbox.path, CALLS)),
        (vec!["0", "1"], Some(10))
    );
    assert_eq!(
        ["", "_limit", "_over_limit"].map(|name| scrape.value(&format!("collector_series{name}"))),
        [6.0, 7.0, 6.0]
    );
    daemon.run.interrupt().says("raise --max-series");
}

fn a_reload_changes_the_selection_with_no_gap_and_a_bad_file_changes_nothing() {
    let (sandbox, config) = (Sandbox::new(), tempfile::NamedTempFile::new().unwrap());
    let [a, b] = ["a", "b"].map(|name| sandbox.make(name));
    let write = |event: &str, cgroup: &str, more: &str| {
        fs::write(&config, format!("events = ['{event}']\ncgroups = ['{cgroup}']\n{more}")).unwrap()
    };
    write(CALLS, &a.path, "");
    let (daemon, mut worker) =
        (Daemon::start(format!("--config {}", config.path().display())), Worker::inside(&b));
    worker.tell("repeat 100 call 100; nap 1 2000");
    assert_eq!(daemon.scrape().cgroups_below(&sandbox.path), ["a"]);
    write(CALLS, &format!("{},{}/gone", b.path, sandbox.path), "");
    assert!(daemon.reload().contains("msg=reloaded"));
    worker.finish();

    for (event, more, words) in [
        (CALLS, "\ndepht = 1", ":4: unknown key depht; did you mean depth?"),
        ("cs", "", "events needs a restart"),
    ] {
        write(event, &a.path, more);
        let line = daemon.reload();
        assert!(line.contains("the old configuration stays") && line.contains(words), "{line}");
        let scrape = daemon.scrape();
        assert_eq!(
            (scrape.cgroups_below(&sandbox.path), scrape.count(&b.path, CALLS)),
            (vec!["b"], Some(10_000))
        );
        assert_eq!(scrape.value("collector_config_reload_success"), 0.0);
    }
}

fn check_names_each_mistake_and_needs_no_privilege() {
    let config = tempfile::NamedTempFile::new().unwrap();
    config.as_file().set_permissions(std::os::unix::fs::PermissionsExt::from_mode(0o644)).unwrap();
    let check = |text: &str| {
        fs::write(&config, text).unwrap();
        collector_tests::run::confined("--nobody", "serve --check --config")
            .arg(config.path())
            .output()
    };
    assert!(check("events = 'cs'\r\nlisten = ':1'\r\n").success().stdout.contains("valid"));
    for (text, words) in [
        ("\nlisten = 'here'", ":2: invalid value 'here'"),
        ("\n\nevents = ['cycels']", ":3: unknown event cycels; did you mean cycles?"),
        ("lifetimes = '/nonexistent/a.csv'", "create its directory"),
        ("cgroups = ['no-such-cgroup']", "no cgroup"),
        ("token-file = '/dev/null'", "one word"),
        ("cpus = '60000'", "has no CPU"),
        ("otlp = 'ftp://a'", "write a URL"),
    ] {
        check(text).fails(2, words);
    }
}

fn a_job_too_short_for_a_scrape_has_its_lifetime() {
    let (sandbox, directory) = (Sandbox::new(), tempfile::tempdir().unwrap());
    let file = directory.path().join("jobs.csv");
    let options = format!("-e {CALLS} -I 20ms --job * --lifetimes {}", file.display());
    let rows = || Rows::from_csv(&fs::read_to_string(&file).unwrap());
    for (round, calls) in [[3, 4], [5, 6]].into_iter().enumerate() {
        let daemon = Daemon::start(&options);
        for calls in calls {
            let step = sandbox.make("slurmstepd.scope/job_7/step_0");
            Worker::inside(&step).ask(format!("call {calls}"));
            [step, sandbox.at("slurmstepd.scope/job_7")].iter().for_each(|cgroup| cgroup.remove());
        }
        wait_until("both are written", || rows().0.len() == 2 * (round + 1));
        daemon.run.interrupt();
    }
    assert_eq!(rows().0.iter().map(|row| row.value.unwrap()).collect::<Vec<_>>(), [3, 4, 5, 6]);
    assert!(
        rows()
            .0
            .iter()
            .all(|row| row.cgroup.ends_with("job_7") && Some(row.duration_ns) >= row.enabled_ns)
    );

    fs::write(&file, "my,own\n").unwrap();
    collector(format!("serve --listen 0 {options}")).output().fails(1, "holds other rows");
    assert_eq!(fs::read_to_string(&file).unwrap(), "my,own\n");
}

fn cadvisors_file_gives_cadvisors_metrics() {
    let (sandbox, directory) = (Sandbox::new(), tempfile::tempdir().unwrap());
    let file = directory.path().join("events.json");
    let events = r#"{"core": {"events": ["page-faults", ["minor-faults", "major-faults"], "switches"],
        "custom_events": [{"name": "switches", "type": 1, "config": ["0x3"]}]}, "uncore": {"events": ["a"]}}"#;
    fs::write(&file, format!("\u{feff}{events}")).unwrap();
    let [_, container] = make_pod(&sandbox);
    name_the_pod(directory.path());
    let mut worker = Worker::inside(&container);
    let daemon = Daemon::of(
        collector("serve --cadvisor-metrics --cadvisor-events")
            .arg(file)
            .arg("--kubelet-logs")
            .arg(directory.path()),
    );
    worker.ask("touch 1000; nap 5 1000");
    let scrape = daemon.scrape();
    let value = |name, event| {
        scrape
            .find(name, &[("id", &container.path), ("name", "nginx"), ("event", event)])
            .unwrap()
            .value
    };
    crate::assert_touches(value("container_perf_events_total", "minor-faults") as u64, 1000);
    assert!(value("container_perf_events_total", "switches") >= 5.0);
    assert_eq!(value("container_perf_events_scaling_ratio", "page-faults"), 1.0);
    daemon.run.interrupt().says("uncore events are left out");
}

fn each_cpu_has_its_series() {
    let sandbox = Sandbox::new();
    let (daemon, mut worker) =
        (Daemon::start(format!("-e {CALLS} --per-cpu")), Worker::inside(&sandbox));
    online_cpus()
        .into_iter()
        .for_each(|cpu| _ = worker.ask(format!("pin {cpu}; call {}", cpu + 1)));
    let scrape = daemon.scrape();
    for cpu in online_cpus() {
        let sample = scrape.find(
            "cgroup_perf_events_total",
            &[("cgroup", &sandbox.path), ("cpu", &cpu.to_string())],
        );
        assert_eq!(sample.unwrap().value, f64::from(cpu + 1));
    }
}

fn it_keeps_only_the_capabilities_that_counting_needs() {
    let daemon = Daemon::start("-e cs");
    let paranoid: i32 =
        fs::read_to_string("/proc/sys/kernel/perf_event_paranoid").unwrap().trim().parse().unwrap();
    // DAC_READ_SEARCH, PERFMON, BPF, and SYS_ADMIN where the kernel wants it.
    let kept = (1u64 << 2) | (1 << 38) | (1 << 39) | (u64::from(paranoid > 2) << 21);
    for thread in fs::read_dir(format!("/proc/{}/task", daemon.run.pid())).unwrap() {
        let status = fs::read_to_string(thread.unwrap().path().join("status")).unwrap();
        for line in [
            format!("CapPrm:\t{kept:016x}"),
            format!("CapBnd:\t{kept:016x}"),
            "NoNewPrivs:\t1".into(),
        ] {
            assert!(status.contains(&line), "{status}");
        }
    }
}

fn the_hooks_true_cost_is_exported_when_the_kernel_measures_it() {
    const SWITCH: &str = "/proc/sys/kernel/bpf_stats_enabled";
    let (sandbox, daemon) = (Sandbox::new(), Daemon::start(format!("-e {SIX_EVENTS}")));
    let [server, client] = ["a", "b"].map(|name| Worker::inside(&sandbox.make(name)).on_cpu(0));
    let before = daemon.scrape();
    assert_eq!(before.find("collector_hook_seconds_total", &[]), None);
    fs::write(SWITCH, "1").unwrap();
    Pair::new(server, client).play(1, 500, "wall");
    let after = daemon.scrape();
    fs::write(SWITCH, "0").unwrap();
    assert!(
        after.value("collector_hook_runs_total") >= 1000.0
            && after.value("collector_hook_seconds_total") > 0.0
    );
    let [then, now] =
        [before, after].map(|scrape| scrape.value("collector_hook_estimated_seconds_total"));
    assert!(now > then, "{then} {now}");
}
