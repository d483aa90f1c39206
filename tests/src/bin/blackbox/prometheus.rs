//! The daemon and `deploy/`, as Prometheus and promtool see them.

use std::{collections::BTreeSet, ffi::OsStr, fs, os::unix::ffi::OsStrExt as _};

use collector_tests::{
    cgroup::Sandbox,
    daemon::{Daemon, StateDir},
    peers::{Peers, deploy, free_address},
    prometheus::Prometheus,
    run::Call,
    worker::{CALLS, Worker},
};

tests! {
    three_daemons_give_an_exact_count_across_a_kill needs Prometheus,
    promtool_passes_a_scrape_with_hostile_names needs Prometheus,
    promtool_passes_the_configuration_and_the_rules_tests needs Prometheus,
    the_rules_and_the_dashboard_name_only_exported_metrics,
}

const RULES: &str = include_str!("../../../../deploy/prometheus/rules.yml");
pub const DASHBOARD: &str = include_str!("../../../../deploy/grafana/dashboard.json");

pub fn scraping(daemons: &[&Daemon]) -> Prometheus {
    let targets: Vec<_> = daemons.iter().map(|daemon| daemon.address.to_string()).collect();
    Prometheus::start(Peers::Debian, "prometheus.yml", &[("localhost:9783", &targets.join(", "))])
}

fn promtool(words: &str) -> Call {
    let mut call = Peers::Debian.call("promtool").words(words);
    call.0.current_dir(deploy("prometheus"));
    call
}

#[track_caller]
pub fn promtool_passes(daemon: &Daemon) {
    let text = tempfile::NamedTempFile::new().unwrap();
    fs::write(&text, daemon.get("/metrics", &[]).body).unwrap();
    let mut check = promtool("check metrics").0;
    let output = check.stdin(text.reopen().unwrap()).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}

fn three_daemons_give_an_exact_count_across_a_kill() {
    let (sandbox, state) = (Sandbox::new(), StateDir::new());
    let nodes = sandbox.make_many(3);
    let mut workers = [0, 1, 2].map(|node| Worker::inside(&nodes[node]));
    let words = |node: usize| format!("-e {CALLS} --cgroups {}", nodes[node].path);
    let lasting = format!("{} {} --listen {}", words(0), state.options(), free_address());
    let [first, second, third] = [&lasting, &words(1), &words(2)].map(Daemon::start);
    let prometheus = scraping(&[&first, &second, &third]);
    let series = format!("cgroup_perf_events_total{{cgroup=~'{}/.'}}", sandbox.path);

    for (worker, calls) in workers.iter_mut().zip([1, 20, 300]) {
        worker.ask(format!("call {calls}"));
    }
    prometheus.await_value(&format!("sum({series})"), 321.0);
    workers[0].ask("call 4000");
    first.kill();
    prometheus.await_value("sum(up)", 2.0);
    workers[0].ask("call 50000");
    let _first = Daemon::start(&lasting);
    workers[0].ask("call 600000");
    prometheus.await_value(&format!("sum({series})"), 654_321.0);
    prometheus.await_value(&format!("sum(resets({series}[1h]))"), 0.0);
    prometheus.await_value(&format!("count(count_over_time({series}[1h]))"), 3.0);
}

fn promtool_passes_a_scrape_with_hostile_names() {
    let sandbox = Sandbox::new();
    let names: [&[u8]; 6] = [
        br#"a"} 1 # "b"#,
        br"ends in \",
        br"back\x2dslash\n.service",
        b"not \xff\xfe UTF-8",
        b"\x1b[2J\r\t100%",
        "ünï{cödé},=.service".as_bytes(),
    ];
    let cgroups = names.map(|name| sandbox.make(OsStr::from_bytes(name)));
    let daemon =
        Daemon::start(format!("-e {CALLS},cpu-clock --depth 1 --cgroups {}", sandbox.path));
    cgroups.iter().for_each(|cgroup| _ = Worker::inside(cgroup).ask("call 11"));

    promtool_passes(&daemon);

    // Prometheus itself asks for OpenMetrics, which has another parser.
    let prometheus = scraping(&[&daemon]);
    let series = format!("cgroup_perf_events_total{{cgroup=~'{}/.+'}} == 11", sandbox.path);
    prometheus.await_value(&format!("count({series})"), 6.0);
    let found = prometheus.query(&series);
    for cgroup in [0, 1, 2, 5].map(|index| &cgroups[index]) {
        assert!(found.iter().any(|(labels, _)| labels["cgroup"] == cgroup.path), "{found:?}");
    }
}

fn promtool_passes_the_configuration_and_the_rules_tests() {
    for words in
        ["check config prometheus.yml", "check rules rules.yml", "test rules rules.test.yml"]
    {
        promtool(words).output().success();
    }
}

fn the_rules_and_the_dashboard_name_only_exported_metrics() {
    // Only a PMU multiplexes, and twelve events are more than the emulated one has counters for.
    let multiplexes = crate::needs::Need::ExactPmu.is_met();
    let mut events = "-e cpu-clock,page-faults --neighbours --max-overhead 50%".to_owned();
    if multiplexes {
        events.extend((0..12).map(|number| format!(" -e cycles/name=c{number}/")));
    }
    let daemon = Daemon::start(events);
    Worker::start().ask("burn 100");

    let words = [RULES, DASHBOARD]
        .into_iter()
        .flat_map(|text| text.split(|c: char| !c.is_ascii_alphanumeric() && !"_:".contains(c)));
    let named: BTreeSet<_> = words
        .filter(|word| word.starts_with("cgroup_") || word.starts_with("collector_"))
        .collect();
    assert!(named.len() > 15, "{named:?}");
    let metrics = daemon.scrape();
    // The tests on the stand-in PMU have these.
    let of_hardware = [
        "cgroup_dram_read_bytes_total",
        "cgroup_topdown_slots_total",
        "collector_event_implausible",
    ];
    let is_missing =
        |name: &&str| metrics.all(name, &[]).next().is_none() && !of_hardware.contains(name);
    let missing = Vec::from_iter(named.into_iter().filter(is_missing));
    let of_multiplexing =
        ["cgroup_perf_enabled_seconds_total", "cgroup_perf_running_seconds_total"];
    assert_eq!(missing, if multiplexes { &[][..] } else { &of_multiplexing });
}
