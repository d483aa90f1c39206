//! Pods that a real kubelet starts through containerd and runc. It has no API server, and takes
//! its pods from files.

use std::{fs, net::TcpStream, sync::Once};

use collector_tests::{
    daemon::Daemon,
    node::{Errand, IMAGES, Journal, await_info, scrape, sh, wait_long, whole_output},
    rows::Rows,
    run::collector,
    worker::CALLS,
};
use serde_json::{Value, json};

use crate::assert_touches;

tests! {
    the_charts_pod_counts_names_and_stores_with_two_capabilities needs Node,
    containerd_gives_the_image_and_labels_and_names_select needs Node,
}

/// Helm has rendered it, with a store and the CRI socket.
const DAEMON_SET: &str = "/usr/local/share/daemon-set.yaml";
const CRI: &str = "/run/containerd/containerd.sock";
/// A kubelet wants an address that is not a loopback one. The guest has no network.
const NODE: &str = "192.0.2.1";
const IMAGE: &str = "localhost/workload:test";
const PODS: &str = "/etc/kubernetes/manifests";

fn start_kubelet() {
    static STARTED: Once = Once::new();
    STARTED.call_once(|| {
        let configuration = json!({
            "apiVersion": "kubelet.config.k8s.io/v1beta1",
            "kind": "KubeletConfiguration",
            "authentication": {"webhook": {"enabled": false}},
            "authorization": {"mode": "AlwaysAllow"},
            "enableServer": false,
            "cgroupDriver": "systemd",
            "containerRuntimeEndpoint": format!("unix://{CRI}"),
            "makeIPTablesUtilChains": false,
            "staticPodPath": PODS,
        });
        fs::create_dir_all(PODS).unwrap();
        fs::write("/etc/kubernetes/kubelet.json", configuration.to_string()).unwrap();
        sh(format!(
            "busybox ip address add {NODE}/32 dev lo
            systemctl start containerd
            ctr --namespace k8s.io image import --no-unpack {IMAGES}
            systemd-run --unit kubelet kubelet --config /etc/kubernetes/kubelet.json --node-ip {NODE}"
        ));
    });
}

/// Whole, so that the kubelet never reads half of it.
fn add_pod(name: &str, manifest: &str) {
    fs::write("/etc/kubernetes/next", manifest).unwrap();
    fs::rename("/etc/kubernetes/next", format!("{PODS}/{name}.yaml")).unwrap();
}

/// The pod `shop/NAME-node`, whose container `NAME-app` waits to do the errand.
fn start_pod(name: &str, errand: &Errand) {
    let pod = json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {
            "name": name,
            "namespace": "shop",
            "labels": {"app": "till", "version": "7", "team": "unasked"},
        },
        "spec": {
            "hostNetwork": true,
            "containers": [{
                "name": format!("{name}-app"),
                "image": IMAGE,
                "args": [errand.line()],
                "volumeMounts": [{"name": "errand", "mountPath": errand.directory()}],
            }],
            "volumes": [{"name": "errand", "hostPath": {"path": errand.directory()}}],
        },
    });
    add_pod(name, &pod.to_string());
    errand.await_start();
}

/// The DaemonSet's own template, but for the network that the guest lacks.
fn daemon_pod() -> String {
    let daemon_set = fs::read_to_string(DAEMON_SET).unwrap();
    let (_, template) = daemon_set.split_once("\n  template:\n").unwrap();
    let lines: String = template.lines().map(|line| format!("{}\n", &line[4..])).collect();
    format!("apiVersion: v1\nkind: Pod\n{lines}")
        .replace("\nmetadata:\n", "\nmetadata:\n  name: collector\n  namespace: collector\n")
        .replace("\nspec:\n", "\nspec:\n  hostNetwork: true\n")
}

/// The id that the kubelet got from the runtime.
fn container_id(name: &str) -> String {
    let start = format!("{name}-node_");
    wait_long("the container has a log", || {
        fs::read_dir("/var/log/containers").unwrap().find_map(|entry| {
            let file = entry.unwrap().file_name().into_string().unwrap();
            Some(file.strip_prefix(&start)?.strip_suffix(".log")?.rsplit_once('-')?.1.to_owned())
        })
    })
}

fn the_charts_pod_counts_names_and_stores_with_two_capabilities() {
    let (_journal, errand) = (Journal, Errand::new("touch 20000"));
    start_kubelet();
    add_pod("collector", &daemon_pod());
    start_pod("web", &errand);
    let address = format!("{NODE}:9783");
    wait_long("the daemon listens", || TcpStream::connect(&address).ok());

    let id = container_id("web");
    let info = await_info(&address, &[("container_id", &id), ("image", IMAGE)]);
    assert_eq!(
        ["runtime", "name", "qos", "label_app"].map(|label| &info[label]),
        ["containerd", "shop/web-node/web-app", "besteffort", "till"]
    );
    let faults = || scrape(&address).count(&info["cgroup"], "page-faults").unwrap();
    let before = faults();
    errand.run();
    assert_touches(faults() - before, 20000);

    let own = await_info(&address, &[("container", "collector")]);
    let pid = sh(format!("cat /sys/fs/cgroup{}/cgroup.procs", own["cgroup"]));
    let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    for line in ["CapEff:\t000000c000000000", "NoNewPrivs:\t1", "Seccomp:\t2"] {
        assert!(status.contains(line), "{status}");
    }
    assert!(sh(format!("cat /proc/{pid}/attr/current")).ends_with("(enforce)"));
    // What `kubectl exec` does.
    let exec = |words: &str| {
        let runc = "runc --root /run/containerd/runc/k8s.io exec";
        whole_output(format!("{runc} {} /usr/local/bin/collector {words}", own["container_id"]))
    };
    // This has its names from the kubelet's log directories alone.
    let live: Value =
        serde_json::from_str(&exec("explain --pod shop/web-node -d 1s --format json")).unwrap();
    assert_eq!([&live["host"], &live["pod"]], ["node", "web-node"]);
    // It also ends the stored interval.
    exec("pause --for 1ms");
    wait_long("the pod's faults are stored", || {
        let words = "report /var/lib/collector/store --namespace shop --format json";
        let rows = Rows::from_json(&exec(words));
        (rows.total(rows.cgroups()[0], "page-faults") >= 20000).then_some(())
    });
    assert!(sh("ls /var/lib/collector/store").starts_with("node_"));
    let log = sh("cat /var/log/containers/collector-node_*");
    let expected = [r#""info""#, "--token-file"];
    let is_expected = |line: &str| expected.iter().any(|words| line.contains(words));
    assert!(log.lines().all(is_expected), "{log}");
}

fn containerd_gives_the_image_and_labels_and_names_select() {
    let (_journal, errand) = (Journal, Errand::new("call 4321"));
    start_kubelet();
    // With no log directories, every name is the runtime's.
    let sources = format!("--cri {CRI} --kubelet-logs {} -e {CALLS}", errand.directory());
    let daemon = Daemon::start(format!("{sources} --pod-labels app,version"));
    start_pod("till", &errand);

    let id = container_id("till");
    // The pod's labels can be known before the container is, so this waits for the container's own.
    let info = await_info(daemon.address, &[("container_id", &id), ("image", IMAGE)]);
    assert_eq!(
        ["namespace", "pod", "container", "label_app", "label_version"].map(|label| &info[label]),
        ["shop", "till-node", "till-app", "till", "7"]
    );
    assert!(!info.contains_key("label_team"));
    let container = info["cgroup"].as_str();
    let pod = container.rsplit_once('/').unwrap().0;

    let runs = ["--pod shop/till-*", "--container till-app"]
        .map(|choice| collector(format!("{sources} {choice}")).start());
    let before = daemon.scrape().count(container, CALLS).unwrap();
    errand.run();
    assert_eq!(daemon.scrape().count(container, CALLS).unwrap() - before, 4321);
    for (run, cgroup) in runs.into_iter().zip([pod, container]) {
        let rows = run.interrupt().rows();
        assert_eq!((rows.cgroups(), rows.total(cgroup, CALLS)), (vec![cgroup], 4321));
    }
}
