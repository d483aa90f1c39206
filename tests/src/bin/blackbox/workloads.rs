//! Which cgroups are workloads: namespaces, the user's rules, and containers outside their pods.

use std::fs;

use collector_tests::{
    cgroup::{Cgroup, Sandbox},
    daemon::Daemon,
    rows::Rows,
    run::collector,
    wait_until,
    worker::{CALLS, Worker},
};

use crate::names::{make_pod, name_the_pod};

tests! {
    a_namespace_selects_its_pods_or_narrows_the_names,
    the_configuration_maps_a_glob_to_a_kind_and_a_name,
    the_distinct_workloads_hold_each_count_once,
    a_container_outside_its_pod_counts_in_it_and_only_once,
    a_pods_series_and_lifetime_have_its_containers_outside_it,
}

fn a_namespace_selects_its_pods_or_narrows_the_names() {
    let (sandbox, logs) = (Sandbox::new(), tempfile::tempdir().unwrap());
    let [web, nginx] = make_pod(&sandbox);
    name_the_pod(logs.path());
    let [cart, other_web] = [("shop_cart", "1"), ("test_web-1", "2")].map(|(name, digit)| {
        let uid = digit.repeat(32);
        fs::create_dir_all(logs.path().join(format!("pods/{name}_{uid}"))).unwrap();
        sandbox.make(format!("kubepods/pod{uid}"))
    });
    let names = format!("--kubelet-logs {}", logs.path().display());
    let file = logs.path().join("run.parquet");
    let store = format!("-e cs -d 1ms --cgroups {} --depth all {names} -o", sandbox.path);
    collector(store).arg(&file).output().success();
    for command in [format!("-e cs -d 1ms {names}"), format!("report {}", file.display())] {
        let select = |words: &str| collector(format!("{command} --format json {words}")).output();
        for (words, expected) in [
            ("--namespace shop", vec![&web, &cart]),
            ("--namespace s*,test", vec![&web, &cart, &other_web]),
            ("--pod web-1", vec![&web, &other_web]),
            ("--namespace test --pod web-1", vec![&other_web]),
            ("--namespace shop --container nginx", vec![&nginx]),
        ] {
            let paths = Vec::from_iter(expected.iter().map(|cgroup| &*cgroup.path));
            assert_eq!(select(words).success().rows().cgroups(), paths, "{command} {words}");
        }
        select("--namespace shpo").fails(2, "no namespace shpo; did you mean shop?");
        select("--namespace test --pod cart").fails(2, "no pod cart in namespace test");
    }
}

fn the_configuration_maps_a_glob_to_a_kind_and_a_name() {
    let (sandbox, directory) = (Sandbox::new(), tempfile::tempdir().unwrap());
    let [config, store] = ["c.toml", "store"].map(|name| directory.path().join(name));
    let [main, task] = ["apps/billing/main", "qemu.slice/103.scope"].map(|path| sandbox.make(path));
    let inner = main.make("inner");
    fs::write(&config, "workload = []").unwrap();
    let options = format!("-e {CALLS} --config {} --store {}", config.display(), store.display());
    let daemon = Daemon::start(options);
    Worker::inside(&task).ask("call 3");
    let scrape = daemon.scrape();
    assert_eq!([&main, &task].map(|cgroup| scrape.count(&cgroup.path, CALLS)), [None, Some(3)]);
    assert_eq!(["kind", "name"].map(|key| scrape.info(&task.path)[key].clone()), ["vm", "103"]);

    fs::write(&config, "\nworkload = ['**/apps/*/main=contaner']").unwrap();
    assert!(daemon.reload().contains("c.toml:2: --workload"));
    let level = inner.path.matches('/').count() - 2;
    fs::write(&config, format!("workload = ['**/apps/*/main=container:{{{level}}}']")).unwrap();
    daemon.reload();
    Worker::inside(&inner).ask("call 20");
    let scrape = daemon.scrape();
    assert_eq!(scrape.count(&main.path, CALLS), Some(20));
    assert_eq!(
        ["kind", "name"].map(|key| scrape.info(&main.path)[key].clone()),
        ["container", "billing"]
    );
    daemon.run.interrupt();
    let rows = collector("report --format json --container billing").arg(&store).output().rows();
    assert_eq!((rows.cgroups(), rows.total(&main.path, CALLS)), (vec![&*main.path], 20));
}

/// A node whose kubelet asks systemd for cgroups, and whose containerd does not.
struct MismatchedNode {
    sandbox: Sandbox,
    logs: tempfile::TempDir,
    service: Cgroup,
    pod: Cgroup,
    slice: String,
}

impl MismatchedNode {
    fn new() -> Self {
        let (sandbox, logs) = (Sandbox::new(), tempfile::tempdir().unwrap());
        name_the_pod(logs.path());
        let slice = "kubepods-burstable-pod0f3c9a52_7d14_4e6b_9c08_5a1d2e3f4b67.slice".to_owned();
        let service = sandbox.make("system.slice/containerd.service");
        let pod = sandbox.make(format!("kubepods.slice/kubepods-burstable.slice/{slice}"));
        Self { sandbox, logs, service, pod, slice }
    }

    /// One inside the service, as on cgroup v1, and one next to it, as on v2.
    fn container(&self, index: usize) -> Cgroup {
        let parent = ["system.slice/containerd.service", "system.slice"][index];
        let id = ["a1", "b2"][index].repeat(32);
        self.sandbox.make(format!("{parent}/{}:cri-containerd:{id}", self.slice))
    }

    fn options(&self) -> String {
        format!("-e {CALLS} --kubelet-logs {}", self.logs.path().display())
    }

    /// 1, 20 and 300 calls.
    fn work(&self, containers: [&Cgroup; 2]) {
        for (cgroup, calls) in [(&self.service, 1), (containers[0], 20), (containers[1], 300)] {
            Worker::inside(cgroup).ask(format!("call {calls}"));
        }
    }
}

fn the_distinct_workloads_hold_each_count_once() {
    let sandbox = Sandbox::new();
    let [pod, in_pod] = make_pod(&sandbox);
    let quadlet = sandbox.make("app.service");
    let payload = quadlet.make(format!("libpod-payload-{}", "c3".repeat(32)));
    let service = sandbox.make("db.service");
    let daemon = Daemon::start(format!("-e {CALLS} --cgroups {} --depth all", sandbox.path));
    for (cgroup, calls) in [(&in_pod, 1), (&payload, 20), (&service, 300)] {
        Worker::inside(cgroup).ask(format!("call {calls}"));
    }
    let scrape = daemon.scrape();
    let distinct = [&pod, &in_pod, &quadlet, &payload, &service].map(|cgroup| {
        let is_distinct = scrape.info(&cgroup.path).contains_key("distinct");
        scrape.count(&cgroup.path, CALLS).filter(|_| is_distinct)
    });
    assert_eq!(distinct, [Some(1), None, None, Some(20), Some(300)]);
    assert_eq!(scrape.info(&payload.path)["name"], "app.service");
}

fn a_container_outside_its_pod_counts_in_it_and_only_once() {
    let node = MismatchedNode::new();
    let MismatchedNode { sandbox, service, pod, .. } = &node;
    let file = node.logs.path().join("run.csv");
    let early = node.container(0);
    let start = |words: String| collector(format!("{} {words}", node.options())).start();
    let by_name = start("--pod shop/web-1".into());
    let by_path = start(format!("--cgroups {}", pod.path));
    let all = format!("{} --names --depth all --cgroups {} -o", node.options(), sandbox.path);
    let all = collector(all).arg(&file).start_as_it_is(None);
    let late = node.container(1);
    node.work([&early, &late]);

    for rows in [by_name.stop(), by_path.stop()] {
        assert_eq!(rows.cgroups(), [&pod.path]);
        assert_eq!((rows.total(&pod.path, CALLS), rows.own(&pod.path, CALLS)), (320, 320));
    }
    all.interrupt();
    let rows = Rows::from_csv(&fs::read_to_string(&file).unwrap());
    let [kubepods, system] = ["kubepods.slice", "system.slice"].map(|name| sandbox.at(name));
    let cgroups = [&**sandbox, &kubepods, pod, &early, &late, &system, service];
    assert_eq!(cgroups.map(|own| rows.total(&own.path, CALLS)), [321, 320, 320, 20, 300, 1, 1]);
    assert_eq!(rows.0.iter().filter_map(|row| row.self_value).sum::<u64>(), 321);

    let report = |words: &str| collector(format!("report --format json {words}")).arg(&file);
    let rows = report("--pod web-1 --depth 1").output().success().rows();
    assert_eq!(rows.cgroups(), [&pod.path, &early.path, &late.path]);
    let rows = report("--pod web-1 --group-by namespace").output().success().rows();
    assert_eq!(
        Vec::from_iter(rows.0.iter().map(|row| (row.value, row.count))),
        [(Some(320), Some(320))]
    );
}

fn a_pods_series_and_lifetime_have_its_containers_outside_it() {
    let node = MismatchedNode::new();
    let file = node.logs.path().join("lifetimes.jsonl");
    let early = node.container(0);
    let daemon = Daemon::start(format!("{} --lifetimes {}", node.options(), file.display()));
    let late = node.container(1);
    node.work([&early, &late]);

    let scrape = daemon.scrape();
    let of_kind = |kind| {
        let labels = [("kind", kind), ("event", CALLS)];
        let all = scrape.all("cgroup_perf_events_total", &labels);
        let ours = all.filter(|sample| sample.labels["cgroup"].starts_with(&node.sandbox.path));
        ours.map(|sample| sample.value).sum::<f64>()
    };
    assert_eq!(["pod", "container", "service"].map(of_kind), [320.0, 320.0, 1.0]);

    [&early, &late, &node.pod].into_iter().for_each(Cgroup::remove);
    let lifetimes = || Rows::from_json(&fs::read_to_string(&file).unwrap());
    wait_until("the pod has its lifetime", || {
        daemon.scrape();
        lifetimes().cgroups().contains(&&*node.pod.path)
    });
    assert_eq!(lifetimes().total(&node.pod.path, CALLS), 320);
}
