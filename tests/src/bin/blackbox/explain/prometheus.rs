//! The daemon's blame, as PromQL sees it.

use std::fs;

use collector_tests::{
    KeptOff, cgroup::Sandbox, daemon::Daemon, online_cpus, peers::Peers, prometheus::Prometheus,
    wait_until, worker::Worker,
};

use crate::{
    assert_near, manual,
    names::{make_pod, name_the_pod},
    prometheus::promtool_passes,
    show,
};

tests! {
    the_manuals_query_finds_a_short_job_whole needs TwoCpus Host Prometheus,
    the_histogram_has_every_wait needs TwoCpus Host Prometheus,
    the_series_limit_leaves_out_the_neighbours_of_whole_cgroups,
}

const BEHIND: &str = "cgroup_waited_behind_seconds_total";

fn the_manuals_query_finds_a_short_job_whole() {
    let (sandbox, logs, cpu) = (Sandbox::new(), tempfile::tempdir().unwrap(), online_cpus()[1]);
    let _kept_off = KeptOff::cpu(cpu);
    let [pod, container] = make_pod(&sandbox);
    name_the_pod(logs.path());
    let uid = "0123456789abcdef0123456789abcdef";
    fs::create_dir_all(logs.path().join(format!("pods/batch_cron-1_{uid}"))).unwrap();
    let daemon =
        Daemon::start(format!("-e cs --neighbours --kubelet-logs {}", logs.path().display()));
    let mut victim = Worker::inside(&container).on_cpu(cpu);
    victim.tell("spin");
    // Three neighbours have their series already.
    for name in ["a.service", "b.service", "c.service"] {
        Worker::inside(&sandbox.make(name)).on_cpu(cpu).ask("burn 100");
    }
    let prometheus = Prometheus::start(
        Peers::Debian,
        "prometheus.yml",
        &[("localhost:9783", &daemon.address.to_string()), (": 1s", ": 200ms")],
    );
    let of_the_pod = format!("{BEHIND}{{cgroup='{}',by='(self)'}}", pod.path);
    wait_until("it is scraped", || !prometheus.query(&of_the_pod).is_empty());

    let cron = sandbox.make(format!("kubepods.slice/kubepods-pod{uid}.slice"));
    let mut job = Worker::inside(&cron).on_cpu(cpu);
    job.ask("burn 750");
    drop(job);
    cron.remove();
    let scrapes = || prometheus.query("count_over_time(up[1h])")[0].1;
    let at_the_end = scrapes();
    // `increase()` extends a series to the time of the query, which matters less once it is longer.
    wait_until("it has been scraped for a while", || scrapes() >= at_the_end + 12.0);

    let blocks = manual::blocks("explain.md", "promql");
    let found = prometheus.query(&blocks[0]);
    let is_the_pair = |labels: &serde_json::Value| {
        let names = ["namespace", "pod", "by_namespace", "by_pod"].map(|name| &labels[name]);
        names == ["shop", "web-1", "batch", "cron-1"]
    };
    let seconds = found
        .iter()
        .find(|(labels, _)| is_the_pair(labels))
        .unwrap_or_else(|| panic!("{found:?}"))
        .1;
    show(format_args!("increase() gives {seconds:.3} s of 0.75 s"));
    assert_near("the wait behind the job", (seconds * 1e9) as u64, 750_000_000, 10.0);
    blocks[1..].iter().for_each(|query| _ = prometheus.query(query));
}

fn the_histogram_has_every_wait() {
    let (sandbox, cpu) = (Sandbox::new(), online_cpus()[1]);
    let _kept_off = KeptOff::cpu(cpu);
    let cgroups = ["a.service", "b.service"].map(|name| sandbox.make(name));
    let mut workers = cgroups.each_ref().map(|cgroup| Worker::inside(cgroup).on_cpu(cpu));
    let arrivals = |worker: &mut Worker| -> f64 {
        worker.rest();
        let line = fs::read_to_string(format!("/proc/{}/schedstat", worker.pid())).unwrap();
        line.split_whitespace().nth(2).unwrap().parse().unwrap()
    };
    let before = arrivals(&mut workers[0]);
    let daemon = Daemon::start("-e cs --neighbours --wait-histogram");
    workers[1].tell("spin");
    workers[0].tell("burn 200; nap 50 100");
    let kernels = arrivals(&mut workers[0]) - before;

    promtool_passes(&daemon);
    let scrape = daemon.scrape();
    let own = [("cgroup", &*cgroups[0].path), ("kind", "service")];
    let value = |name: &str| scrape.find(name, &own).unwrap().value;
    assert_eq!(value("cgroup_runqueue_wait_seconds_count"), kernels);
    let waited =
        scrape.find("cgroup_perf_event_seconds_total", &[own[0], ("event", "runqueue-wait")]);
    let sum = value("cgroup_runqueue_wait_seconds_sum");
    assert_eq!(sum, waited.unwrap().value);
    let (mut least, mut most, mut lower, mut below) = (0.0, 0.0, 0.0, 0.0);
    for bucket in scrape.all("cgroup_runqueue_wait_seconds_bucket", &own) {
        let upper = bucket.labels["le"].parse::<f64>().unwrap().min(60.0);
        least += lower * (bucket.value - below);
        most += upper * (bucket.value - below);
        (lower, below) = (upper, bucket.value);
    }
    assert!(below == kernels && least < sum && sum <= most, "{least} {sum} {most}");
}

fn the_series_limit_leaves_out_the_neighbours_of_whole_cgroups() {
    let sandbox = Sandbox::new();
    let cgroups = sandbox.make_many(10);
    let start = |limit: usize| {
        Daemon::start(format!(
            "-e cs --neighbours --cgroups {}/* --max-series {limit}",
            sandbox.path
        ))
    };
    let events =
        start(1000).scrape().all("collector_series", &[]).next().unwrap().value as usize - 20;
    // The ten cgroups need at least 2 series each, and one that has many neighbours needs 11.
    let daemon = start(events + 13);
    // Two tasks on one CPU are sure to wait.
    let mut workers = [(); 2].map(|()| Worker::inside(&cgroups[7]).on_cpu(online_cpus()[0]));
    workers.iter_mut().for_each(|worker| worker.tell("burn 50"));
    workers.iter_mut().for_each(Worker::rest);
    let scrape = daemon.scrape();
    let in_the_sandbox = scrape.0.iter().filter(|sample| {
        sample.labels.get("cgroup").is_some_and(|path| path.starts_with(&sandbox.path))
    });
    let series = in_the_sandbox.filter(|sample| sample.name != "cgroup_info").count();
    assert!((events + 12..=events + 13).contains(&series), "{series} for {events}");
    assert_eq!(scrape.value("collector_series"), series as f64);
    assert!(scrape.value("collector_series_over_limit") > 0.0);
    assert!(scrape.find(BEHIND, &[("cgroup", &cgroups[7].path), ("by", "(others)")]).is_some());
    daemon.run.interrupt().says("raise --max-series");
}
