//! The alerts and the dashboard, in a real Prometheus that scrapes a real daemon.

use std::fs;

use collector_tests::{
    KeptOff,
    cgroup::Sandbox,
    daemon::Daemon,
    online_cpus,
    prometheus::Prometheus,
    run::collector,
    stand_in::{GENERIC, StandIn, emit},
    wait_until,
    worker::Worker,
};
use serde_json::Value;

use crate::{
    manual,
    names::{make_pod, name_the_pod},
    pmu::{STALLING, ZEN_4, work_of},
    prometheus::{DASHBOARD, scraping},
};

tests! {
    a_planted_neighbour_fires_its_alert_and_fills_every_panel_that_needs_no_pmu needs TwoCpus Host Prometheus,
    a_pmu_fills_the_other_panels needs X86 Host StandIn Prometheus,
}

/// One query of the dashboard, as Grafana would send it.
struct Query {
    title: String,
    text: String,
    legend: String,
    needs_pmu: bool,
}

fn dashboard_queries() -> Vec<Query> {
    let mut text = DASHBOARD.replace("$__rate_interval", "10s").replace("$event", "page-faults");
    for variable in ["$instance", "$kind", "$namespace", "$workload"] {
        text = text.replace(variable, ".*");
    }
    let dashboard: Value = serde_json::from_str(&text).unwrap();
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    let mut queries = Vec::new();
    let mut needs_pmu = false;
    for panel in dashboard["panels"].as_array().unwrap() {
        let title = text(&panel["title"]);
        if panel["type"] == "row" {
            needs_pmu = title.contains("needs hardware counters");
        }
        for target in panel["targets"].as_array().into_iter().flatten() {
            let legend = text(&target["legendFormat"]);
            queries.push(Query {
                title: title.clone(),
                text: text(&target["expr"]),
                legend,
                needs_pmu,
            });
        }
    }
    for variable in dashboard["templating"]["list"].as_array().unwrap() {
        if let Some(arguments) = text(&variable["query"]).strip_prefix("label_values(") {
            let (series, label) = arguments.trim_end_matches(')').rsplit_once(", ").unwrap();
            let title = text(&variable["name"]);
            let text = format!("count by ({label}) ({series}) unless on ({label}) vector(0)");
            queries.push(Query {
                title,
                text,
                legend: format!("{{{{{label}}}}}"),
                needs_pmu: false,
            });
        }
    }
    queries
}

/// Returns the title, the legend and the value of each series.
fn await_panels(prometheus: &Prometheus, needs_pmu: bool) -> Vec<(String, String, f64)> {
    let mut lines = Vec::new();
    for query in dashboard_queries().iter().filter(|query| query.needs_pmu == needs_pmu) {
        let mut found = Vec::new();
        wait_until(&format!("{} has data: {}", query.title, query.text), || {
            found = prometheus.query(&query.text);
            !found.is_empty()
        });
        for (labels, value) in found {
            let mut legend = query.legend.clone();
            for (name, text) in labels.as_object().unwrap() {
                legend = legend.replace(&format!("{{{{{name}}}}}"), text.as_str().unwrap());
            }
            assert!(
                !legend.contains("{{") && !legend.contains("a1a1"),
                "{}: {legend}",
                query.title
            );
            assert!(value.is_finite(), "{}: {legend}", query.title);
            lines.push((query.title.clone(), legend, value));
        }
    }
    lines
}

fn a_planted_neighbour_fires_its_alert_and_fills_every_panel_that_needs_no_pmu() {
    let (sandbox, logs, cpu) = (Sandbox::new(), tempfile::tempdir().unwrap(), online_cpus()[1]);
    let _kept_off = KeptOff::cpu(cpu);
    let [_, container] = make_pod(&sandbox);
    name_the_pod(logs.path());
    let uid = "0123456789abcdef0123456789abcdef";
    fs::create_dir_all(logs.path().join(format!("pods/batch_cron-1_{uid}"))).unwrap();
    let neighbour = sandbox.make(format!("kubepods/pod{uid}/{}", "b2".repeat(32)));
    let names = format!("--kubelet-logs {}", logs.path().display());
    let daemon = Daemon::start(format!("--neighbours --max-overhead 1% {names}"));
    let mut workers = [&container, &neighbour].map(|cgroup| Worker::inside(cgroup).on_cpu(cpu));
    workers.iter_mut().for_each(|worker| worker.tell("spin"));
    let mut bystander = Worker::inside(&sandbox.make("bystander.service"));
    bystander.tell("repeat 1000000 touch 1; nap 1 20000");
    let prometheus = scraping(&[&daemon]);

    let firing = |name: &str| {
        let alerts = prometheus.api("alerts", "all=")["alerts"].take();
        let is_it = |alert: &&Value| alert["state"] == "firing" && alert["labels"]["name"] == name;
        Vec::from_iter(alerts.as_array().unwrap().iter().filter(is_it).cloned())
    };
    wait_until("the alert fires", || !firing("shop/web-1").is_empty());
    let [alert] = &firing("shop/web-1")[..] else { panic!("more than one alert") };
    let labels = ["alertname", "namespace", "pod", "by_namespace", "by_pod"];
    assert_eq!(
        labels.map(|name| &alert["labels"][name]),
        ["WorkloadNoisyNeighbour", "shop", "web-1", "batch", "cron-1"]
    );
    assert_eq!(alert["annotations"]["summary"], "shop/web-1 waits for a CPU behind batch/cron-1.");
    assert!(firing("bystander.service").is_empty());

    let command = alert["annotations"]["explain"].as_str().unwrap().strip_prefix("collector ");
    let said = collector(format!("{} -d 1s {names}", command.unwrap())).output().success().stdout;
    assert!(said.starts_with("shop/web-1 lost") && said.contains("behind batch/cron-1"), "{said}");

    let lines = await_panels(&prometheus, false);
    for legend in
        ["shop/web-1 behind batch/cron-1", "shop/web-1: cpu-neighbour", "bystander.service"]
    {
        assert!(lines.iter().any(|(_, own, _)| own == legend), "{legend}: {lines:?}");
    }
    let shown = manual::blocks(".md", "promql");
    assert!(shown.iter().filter(|query| !prometheus.query(query).is_empty()).count() >= 2);
    let groups = prometheus.api("rules", "type=")["groups"].take();
    for group in groups.as_array().unwrap() {
        for rule in group["rules"].as_array().unwrap() {
            assert_ne!(rule["health"], "err", "{rule}");
        }
    }
}

fn a_pmu_fills_the_other_panels() {
    let (sandbox, logs) = (Sandbox::new(), tempfile::tempdir().unwrap());
    let [_, container] = make_pod(&sandbox);
    name_the_pod(logs.path());
    let machine = StandIn::new(ZEN_4);
    let options = "serve --neighbours -M ipc,mpki,topdown,memory --kubelet-logs";
    let daemon = Daemon::of(machine.collector(options).arg(logs.path()));
    let prometheus = scraping(&[&daemon]);
    let [cycles, instructions, _, misses, ..] = GENERIC;
    let dram_reads = 0x1_0000_4865;
    let others = emit(&[(cycles, 500), (instructions, 1000), (misses, 10), (dram_reads, 100)]);
    let steps = format!("{};{others}", work_of(ZEN_4, STALLING));
    let mut worker = Worker::inside(&container);
    // Between two scrapes, so that each has whole rounds.
    let scrapes = || prometheus.query("count_over_time(up[1h])").first().map_or(0.0, |own| own.1);
    for _ in 0..4 {
        let before = scrapes();
        wait_until("it is scraped", || scrapes() > before);
        worker.ask(&steps);
    }

    let lines = await_panels(&prometheus, true);
    for (title, legend, expected) in [
        ("Top-down", "backend-bound", 0.55),
        ("Backend bound", "shop/web-1 on", 0.55),
        ("Instructions per cycle", "shop/web-1 on", 2.0),
        ("Cache misses per 1,000 instructions", "shop/web-1 on", 10.0),
    ] {
        let found = lines.iter().find(|line| line.0 == title && line.1.starts_with(legend));
        assert!(
            found.is_some_and(|line| (line.2 / expected - 1.0).abs() < 0.3),
            "{title}: {lines:?}"
        );
    }
    assert!(lines.iter().any(|(title, _, value)| title == "DRAM reads" && *value > 0.0));
}
