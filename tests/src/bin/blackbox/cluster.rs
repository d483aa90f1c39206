//! The DaemonSet and its scrape configuration, against a real kube-apiserver on loopback.

use std::fs;

use collector_tests::{
    cgroup::Sandbox,
    daemon::Daemon,
    peers::{Peers, curl, deploy, free_address},
    prometheus::Prometheus,
    run::{Ended, Run},
    wait_until,
    worker::{CALLS, Worker},
};
use serde_json::{Value, json};
use tempfile::TempDir;

tests! {
    the_api_server_accepts_the_daemon_set_and_no_unknown_field needs Cluster,
    prometheus_finds_the_daemons_pod_and_keeps_the_counted_pods_labels needs Cluster,
}

const TOKEN: &str = "of-this-test";
const DAEMON_SETS: &str = "apis/apps/v1/namespaces/collector/daemonsets";

struct Cluster {
    _servers: [Run; 2],
    url: String,
    directory: TempDir,
}

impl Cluster {
    fn start() -> Self {
        let directory = tempfile::tempdir().unwrap();
        let start = |name: &str, words: String| {
            let mut call = Peers::Cluster.call(name).words(words);
            call.0.current_dir(&directory).env("ETCD_UNSUPPORTED_ARCH", "arm64");
            call.spawn(None)
        };
        let [store, peer, api] = [(); 3].map(|()| free_address());
        let etcd = start(
            "etcd",
            format!(
                "--listen-client-urls=http://{store} --advertise-client-urls=http://{store} \
                 --listen-peer-urls=http://{peer}"
            ),
        );
        fs::write(directory.path().join("tokens"), format!("{TOKEN},test,1,system:masters\n"))
            .unwrap();
        // It makes a key for TLS, which serves for the service accounts too.
        let mut server = start(
            "kube-apiserver",
            format!(
                "--etcd-servers=http://{store} --bind-address={0} --advertise-address={0} \
                 --secure-port={1} --cert-dir=. --token-auth-file=tokens \
                 --endpoint-reconciler-type=none --service-cluster-ip-range=192.0.2.0/24 \
                 --service-account-issuer=test --service-account-key-file=apiserver.key \
                 --service-account-signing-key-file=apiserver.key \
                 --disable-admission-plugins=ServiceAccount",
                api.ip(),
                api.port()
            ),
        );
        let url = format!("https://{api}");
        wait_until("the API server is ready", || {
            assert!(server.is_running(), "{}", server.stderr_so_far());
            let call = curl(&format!("{url}/readyz")).words("--oauth2-bearer").arg(TOKEN);
            call.arg("--cacert").arg(directory.path().join("apiserver.crt")).output().code
                == Some(0)
        });
        Self { _servers: [server, etcd], url, directory }
    }

    fn send(&self, method: &str, path: &str, yaml: &str) -> Ended {
        curl(&format!("{}/{path}?fieldValidation=Strict", self.url))
            .words(format!("--oauth2-bearer {TOKEN} --request {method} --cacert"))
            .arg(self.directory.path().join("apiserver.crt"))
            .args(["--header", "Content-Type: application/yaml", "--data-binary", yaml])
            .output()
    }

    /// Returns the object as it was stored.
    #[track_caller]
    fn create(&self, path: &str, yaml: &str) -> Value {
        serde_json::from_str(&self.send("POST", path, yaml).success().stdout).unwrap()
    }
}

/// The namespace and the DaemonSet.
fn manifests() -> [String; 2] {
    let text = fs::read_to_string(deploy("kubernetes/collector.yaml")).unwrap();
    text.split("\n---\n").map(str::to_owned).collect::<Vec<_>>().try_into().unwrap()
}

/// What the DaemonSet's controller would make of its template.
fn pod_of(daemon_set: &Value) -> Value {
    let mut pod = daemon_set["spec"]["template"].clone();
    pod["metadata"]["name"] = json!("collector-x7k2p");
    pod["spec"]["nodeName"] = json!("node-1");
    pod
}

fn the_api_server_accepts_the_daemon_set_and_no_unknown_field() {
    let (cluster, [namespace, daemon_set]) = (Cluster::start(), manifests());
    cluster.create("api/v1/namespaces", &namespace);
    let misspelt = daemon_set.replace("readOnlyRootFilesystem", "readOnlyRoot");
    let refusal = cluster.send("POST", DAEMON_SETS, &misspelt).stdout;
    assert!(refusal.contains("unknown field") && refusal.contains("readOnlyRoot"), "{refusal}");

    let pod = pod_of(&cluster.create(DAEMON_SETS, &daemon_set));
    let pod = cluster.create("api/v1/namespaces/collector/pods", &pod.to_string());
    assert_eq!(
        pod["spec"]["containers"][0]["securityContext"],
        json!({
            "runAsUser": 0,
            "allowPrivilegeEscalation": false,
            "readOnlyRootFilesystem": true,
            "capabilities": {"drop": ["ALL"], "add": ["BPF", "PERFMON"]},
            "seccompProfile": {"type": "RuntimeDefault"},
        })
    );
}

fn prometheus_finds_the_daemons_pod_and_keeps_the_counted_pods_labels() {
    let (sandbox, id) = (Sandbox::new(), "c4".repeat(32));
    let container = sandbox.make(format!("cri-containerd-{id}.scope"));
    let (cluster, [namespace, daemon_set]) = (Cluster::start(), manifests());
    let here = cluster.directory.path();
    fs::create_dir(here.join("containers")).unwrap();
    fs::write(here.join(format!("containers/web_shop_app-{id}.log")), "").unwrap();
    let daemon = Daemon::start(format!("-e {CALLS} --kubelet-logs {}", here.display()));
    Worker::inside(&container).ask("call 777");

    cluster.create("api/v1/namespaces", &namespace);
    let (ip, port) = (daemon.address.ip().to_string(), daemon.address.port().to_string());
    let pod = pod_of(&cluster.create(DAEMON_SETS, &daemon_set.replace("9783", &port)));
    let mut pod = cluster.create("api/v1/namespaces/collector/pods", &pod.to_string());
    // As its kubelet would report it.
    pod["status"]["podIP"] = json!(ip);
    let status = "api/v1/namespaces/collector/pods/collector-x7k2p/status";
    cluster.send("PUT", status, &pod.to_string()).success();

    // Inside a cluster, it would know the server by itself.
    let access = [
        "role: pod".to_owned(),
        format!("api_server: {}", cluster.url),
        format!("authorization: {{credentials: {TOKEN}}}"),
        format!("tls_config: {{ca_file: {}/apiserver.crt}}", here.display()),
    ]
    .join("\n        ");
    let prometheus = Prometheus::start(Peers::Cluster, "kubernetes.yml", &[("role: pod", &access)]);
    let labels = prometheus.await_value(
        r#"sum by (instance, namespace, pod, container) (cgroup_perf_events_total{kind="container"}
            * on (job, instance, cgroup) group_left (namespace, pod, container)
            cgroup_info{namespace="shop"})"#,
        777.0,
    );
    assert_eq!(
        labels,
        json!({"instance": "node-1", "namespace": "shop", "pod": "web", "container": "app"})
    );
}
