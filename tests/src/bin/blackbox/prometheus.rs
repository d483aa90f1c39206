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
use serde_json::Value;

tests! {
    three_daemons_give_an_exact_count_across_a_kill needs Prometheus,
    promtool_passes_a_scrape_with_hostile_names needs Prometheus,
    promtool_passes_the_configuration_and_the_rules_tests needs Prometheus,
    every_query_of_the_dashboard_is_accepted_and_finds_a_service needs Prometheus,
    the_rules_and_the_dashboard_name_only_exported_metrics,
}

const RULES: &str = include_str!("../../../../deploy/prometheus/rules.yml");
const DASHBOARD: &str = include_str!("../../../../deploy/grafana/dashboard.json");

fn scraping(daemons: &[&Daemon]) -> Prometheus {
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

/// The title of its panel, and each query as Grafana would send it.
fn dashboard_queries() -> Vec<(String, String)> {
    let text = [
        ("$__rate_interval", "1m"),
        ("$instance", ".*"),
        ("$namespace", ".*"),
        ("$kind", "service"),
        ("$event", "page-faults"),
    ]
    .iter()
    .fold(DASHBOARD.to_owned(), |text, (variable, value)| text.replace(variable, value));
    let dashboard: Value = serde_json::from_str(&text).unwrap();
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    let mut queries = Vec::new();
    for panel in dashboard["panels"].as_array().unwrap() {
        let targets = panel["targets"].as_array().into_iter().flatten();
        queries.extend(targets.map(|target| (text(&panel["title"]), text(&target["expr"]))));
    }
    for variable in dashboard["templating"]["list"].as_array().unwrap() {
        if let Some(arguments) = text(&variable["query"]).strip_prefix("label_values(") {
            queries.push((text(&variable["name"]), arguments.rsplit_once(',').unwrap().0.into()));
        }
    }
    queries
}

fn every_query_of_the_dashboard_is_accepted_and_finds_a_service() {
    let sandbox = Sandbox::new();
    let service = sandbox.make("db.service");
    let mut worker = Worker::inside(&service);
    // Under these names, software events fill the panels and the rules that are for a PMU's.
    let daemon = Daemon::start(format!(
        "-e cpu-clock,page-faults -e page-faults/name=cycles/ \
         -e page-faults/name=instructions/ -e page-faults/name=cache-misses/ \
         --cgroups / {}",
        service.path
    ));
    let prometheus = scraping(&[&daemon]);
    prometheus.await_value("up", 1.0);
    worker.ask("touch 1000");
    let ipc = format!("cgroup:instructions_per_cycle:rate5m{{cgroup='{}'}}", service.path);
    prometheus.await_value(&format!("round({ipc}, 0.25)"), 1.0);

    let queries = dashboard_queries();
    assert_eq!(queries.len(), 19);
    for (title, query) in queries {
        let is_for_multiplexing = query.contains("running_seconds");
        assert!(!prometheus.query(&query).is_empty() || is_for_multiplexing, "{title}: {query}");
    }
    // The manual's queries are for containers, of which there are none here.
    let shown = crate::manual::blocks(".md", "promql");
    assert!(shown.len() >= 3 && shown.iter().all(|query| prometheus.query(query).is_empty()));
    let groups = prometheus.api("rules", "type=")["groups"].take();
    let rules =
        groups.as_array().unwrap().iter().flat_map(|group| group["rules"].as_array().unwrap());
    rules.for_each(|rule| assert_ne!(rule["health"], "err", "{rule}"));
}

fn the_rules_and_the_dashboard_name_only_exported_metrics() {
    // Only a PMU multiplexes, and twelve events are more than the emulated one has counters for.
    let multiplexes = crate::needs::Need::ExactPmu.is_met();
    let mut events = "-e cpu-clock,page-faults".to_owned();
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
    let missing: Vec<_> =
        named.into_iter().filter(|name| metrics.all(name, &[]).next().is_none()).collect();
    let of_multiplexing =
        ["cgroup_perf_enabled_seconds_total", "cgroup_perf_running_seconds_total"];
    assert_eq!(missing, if multiplexes { &[][..] } else { &of_multiplexing });
}
