//! The Helm chart, the plain manifest and their scrape configurations, against a real kube-apiserver on loopback.

use std::fs;

use collector_tests::{
    cgroup::Sandbox,
    daemon::Daemon,
    peers::{Peers, curl, deploy, free_address},
    program,
    prometheus::Prometheus,
    run::{Call, Ended, Run, collector},
    wait_until,
    worker::{CALLS, Worker},
};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::http::make_certificate;

tests! {
    the_api_server_accepts_the_daemon_set_and_no_unknown_field needs Cluster,
    helm_installs_the_defaults_and_each_option needs Cluster Prometheus Curl,
    helm_refuses_values_that_cannot_work needs Cluster,
    prometheus_finds_the_daemons_pod_and_keeps_the_counted_pods_labels needs Cluster,
}

const TOKEN: &str = "of-this-test";
const PRIORITY_CLASSES: &str = "apis/scheduling.k8s.io/v1/priorityclasses";
const PODS: &str = "api/v1/namespaces/collector/pods";
const OPERATOR: &str = "apis/monitoring.coreos.com/v1/namespaces/collector";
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

    /// The admission of pods learns of a new priority class a moment later.
    #[track_caller]
    fn admit(&self, pod: &Value) -> Value {
        let mut ended = None;
        wait_until("the priority class is known", || {
            !ended
                .insert(self.send("POST", PODS, &pod.to_string()))
                .stdout
                .contains("no PriorityClass")
        });
        serde_json::from_str(&ended.unwrap().success().stdout).unwrap()
    }

    fn get(&self, path: &str) -> Option<Value> {
        let ended = self.send("GET", path, "");
        (ended.code == Some(0)).then(|| serde_json::from_str(&ended.stdout).unwrap())
    }

    /// Installs the chart, or changes it to these values.
    #[track_caller]
    fn install(&self, values: &str) -> Ended {
        helm("upgrade --install --reset-values --namespace collector collector", values)
            .words(format!("--kube-apiserver {} --kube-token {TOKEN} --kube-ca-file", self.url))
            .arg(self.directory.path().join("apiserver.crt"))
            .output()
            .success()
    }

    /// The Prometheus Operator's two types, without their schemas.
    fn add_operator_types(&self) {
        for (kind, plural) in [("PodMonitor", "podmonitors"), ("PrometheusRule", "prometheusrules")]
        {
            let schema = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
            let definition = json!({
                "metadata": {"name": format!("{plural}.monitoring.coreos.com")},
                "spec": {
                    "group": "monitoring.coreos.com",
                    "scope": "Namespaced",
                    "names": {"kind": kind, "plural": plural},
                    "versions": [{"name": "v1", "served": true, "storage": true, "schema": {"openAPIV3Schema": schema}}],
                },
            });
            self.create(
                "apis/apiextensions.k8s.io/v1/customresourcedefinitions",
                &definition.to_string(),
            );
            wait_until("the type is served", || {
                let types = self.get("apis/monitoring.coreos.com/v1").unwrap_or_default();
                types.to_string().contains(kind)
                    && self.get(&format!("{OPERATOR}/{plural}")).is_some()
            });
        }
    }
}

/// `values` are those of `--set`. It reads no configuration of the user's.
fn helm(command: &str, values: &str) -> Call {
    let mut call = Peers::Helm.call("helm").words(command).arg(deploy("helm/collector"));
    call.0.env_clear().env("KUBECONFIG", "/dev/null").env("HOME", program("helm-home"));
    call.args((!values.is_empty()).then(|| format!("--set={values}")))
}

/// The namespace, the priority class and the DaemonSet.
fn manifests() -> [String; 3] {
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
    let (cluster, [namespace, priority_class, daemon_set]) = (Cluster::start(), manifests());
    cluster.create("api/v1/namespaces", &namespace);
    cluster.create(PRIORITY_CLASSES, &priority_class);
    let misspelt = daemon_set.replace("readOnlyRootFilesystem", "readOnlyRoot");
    let refusal = cluster.send("POST", DAEMON_SETS, &misspelt).stdout;
    assert!(refusal.contains("unknown field") && refusal.contains("readOnlyRoot"), "{refusal}");

    let pod = cluster.admit(&pod_of(&cluster.create(DAEMON_SETS, &daemon_set)));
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

fn helm_installs_the_defaults_and_each_option() {
    let cluster = Cluster::start();
    cluster.create("api/v1/namespaces", &manifests()[0]);
    assert!(cluster.install("").stdout.contains("No PodMonitor was created"));
    cluster.add_operator_types();

    // What the Secrets would put in the pod.
    let files = cluster.directory.path();
    make_certificate(files, "tls");
    for name in ["tls", "token"] {
        fs::create_dir(files.join(name)).unwrap();
    }
    fs::rename(files.join("tls.pem"), files.join("tls/tls.crt")).unwrap();
    fs::rename(files.join("tls.key"), files.join("tls/tls.key")).unwrap();
    fs::write(files.join("token/bearer"), TOKEN).unwrap();

    let daemon_set = format!("{DAEMON_SETS}/collector");
    let [monitor, rules] =
        ["podmonitors", "prometheusrules"].map(|of| format!("{OPERATOR}/{of}/collector"));
    let dashboard = "api/v1/namespaces/collector/configmaps/collector";
    let policy = "apis/networking.k8s.io/v1/namespaces/collector/networkpolicies/collector";
    for (index, (values, object, expected)) in [
        ("", &*daemon_set, r#""--neighbours","--max-overhead=1%""#),
        ("neighbours=false,maxOverhead=", &daemon_set, r#""--log-format=json"]"#),
        (
            "events={cs,faults},metrics={ipc,mpki,topdown,memory}",
            &daemon_set,
            "--events=cpu-clock,cs,faults",
        ),
        ("store.enabled=true,store.size=2GiB,store.age=36h", &daemon_set, "--store-size=2GiB"),
        (
            "cri.socket=/run/crio/crio.sock,cri.podLabels={app}",
            &daemon_set,
            r#""path":"/run/crio""#,
        ),
        (
            "token.secretName=t,token.key=bearer",
            &monitor,
            r#""credentials":{"key":"bearer","name":"t"}"#,
        ),
        ("tls.secretName=c,tls.serverName=collector", &monitor, r#""scheme":"https""#),
        ("networkPolicy.enabled=true", policy, r#""policyTypes":["Ingress","Egress"]"#),
        ("priorityClass.name=system-node-critical", &daemon_set, "system-node-critical"),
        (
            "capabilities={BPF,PERFMON,SYS_ADMIN},seccompProfile.type=Unconfined",
            &daemon_set,
            "SYS_ADMIN",
        ),
        (
            "image.repository=r/c,image.tag=v7,image.pullSecrets={s},podLabels.a=b",
            &daemon_set,
            "r/c:v7",
        ),
        (
            "extraArgs={--wait-histogram},extraEnv[0].name=A,podAnnotations.a=b",
            &daemon_set,
            "--wait-histogram",
        ),
        ("rules.labels.release=ours,podMonitor.enabled=true", &rules, r#""release":"ours""#),
    ]
    .into_iter()
    .enumerate()
    {
        helm("lint --strict", values).output().success();
        cluster.install(values);
        let stored = cluster.get(object).unwrap().to_string();
        assert!(stored.contains(expected), "{values}: {stored}");

        let mut pod = pod_of(&cluster.get(&daemon_set).unwrap());
        pod["metadata"]["name"] = json!(format!("collector-{index}"));
        let arguments = cluster.admit(&pod)["spec"]["containers"][0]["args"].take();
        let here = |word: &Value| {
            word.as_str().unwrap().replace("/etc/collector", files.to_str().unwrap())
        };
        let call = collector("").args(arguments.as_array().unwrap().iter().map(here));
        call.arg("--check").output().success();
    }

    let shipped = |name| fs::read_to_string(deploy(name)).unwrap();
    assert_eq!(
        cluster.get(dashboard).unwrap()["data"]["collector.json"],
        shipped("grafana/dashboard.json")
    );
    fs::write(files.join("rules.yml"), cluster.get(&rules).unwrap()["spec"].to_string()).unwrap();
    fs::write(files.join("test.yml"), shipped("prometheus/rules.test.yml")).unwrap();
    Peers::Debian
        .call("promtool")
        .words("test rules")
        .arg(files.join("test.yml"))
        .output()
        .success();

    cluster.install("podMonitor.enabled=false,rules.enabled=false,dashboard.enabled=false");
    assert!([&monitor, &rules, dashboard, policy].iter().all(|path| cluster.get(path).is_none()));
}

fn helm_refuses_values_that_cannot_work() {
    for (values, words) in [
        ("neighbors=true", "neighbors"),
        ("maxOverhead=1", "maxOverhead"),
        ("maxOverhead=0.0%", "maxOverhead"),
        ("image.tag=7", "image/tag"),
        ("store=null", "store"),
        ("resources.limit.memory=1Gi", "limit"),
        ("seccompProfile.type=Localhost", "set seccompProfile.localhostProfile"),
        (r"podLabels.app\.kubernetes\.io/name=x", "remove it from podLabels"),
        ("store.size=lots", "store/size"),
        ("cri.socket=unix:///run/crio/crio.sock", "cri/socket"),
        ("cri.podLabels={app}", "set cri.socket"),
        ("tls.secretName=c,podMonitor.enabled=true", "set tls.serverName"),
    ] {
        helm("template collector", values).output().fails(1, words);
    }
}

/// The scrape job that the Prometheus Operator makes of a PodMonitor has these rules: its own, which
/// name the daemon's pod, and then the PodMonitor's.
fn relabelling_of(pod_monitor: &Value) -> String {
    let own =
        [("namespace", "namespace"), ("pod_name", "pod"), ("pod_container_name", "container")];
    let mut rules = Vec::from_iter(own.map(|(source, target)| {
        json!({"sourceLabels": [format!("__meta_kubernetes_{source}")], "targetLabel": target})
    }));
    rules.push(json!({"replacement": "collector/collector", "targetLabel": "job"}));
    let theirs = &pod_monitor["spec"]["podMetricsEndpoints"][0]["relabelings"];
    rules.extend(theirs.as_array().unwrap().iter().cloned());
    let text: String = rules.iter().map(|rule| format!("      - {rule}\n")).collect();
    text.replace("sourceLabels", "source_labels").replace("targetLabel", "target_label")
}

fn prometheus_finds_the_daemons_pod_and_keeps_the_counted_pods_labels() {
    let (sandbox, id) = (Sandbox::new(), "c4".repeat(32));
    let container = sandbox.make(format!("cri-containerd-{id}.scope"));
    let cluster = Cluster::start();
    let here = cluster.directory.path();
    fs::create_dir(here.join("containers")).unwrap();
    fs::write(here.join(format!("containers/web_shop_app-{id}.log")), "").unwrap();
    let daemon = Daemon::start(format!("-e {CALLS} --kubelet-logs {}", here.display()));
    Worker::inside(&container).ask("call 777");

    cluster.create("api/v1/namespaces", &manifests()[0]);
    cluster.add_operator_types();
    cluster.install("");
    let mut pod = pod_of(&cluster.get(&format!("{DAEMON_SETS}/collector")).unwrap());
    pod["spec"]["containers"][0]["ports"][0]["containerPort"] = json!(daemon.address.port());
    let mut pod = cluster.admit(&pod);
    // As its kubelet would report it.
    pod["status"]["podIP"] = json!(daemon.address.ip());
    cluster.send("PUT", &format!("{PODS}/collector-x7k2p/status"), &pod.to_string()).success();

    // Inside a cluster, it would know the server by itself.
    let access = [
        "role: pod".to_owned(),
        format!("api_server: {}", cluster.url),
        format!("authorization: {{credentials: {TOKEN}}}"),
        format!("tls_config: {{ca_file: {}/apiserver.crt}}", here.display()),
    ]
    .join("\n        ");
    let plain = fs::read_to_string(deploy("prometheus/kubernetes.yml")).unwrap();
    let last_rule = &plain[plain.find("      # Use the node's name").unwrap()..];
    let pod_monitor = cluster.get(&format!("{OPERATOR}/podmonitors/collector")).unwrap();
    let both = [last_rule, &relabelling_of(&pod_monitor)].map(|rules| {
        let changes = [("role: pod", &*access), (last_rule, rules)];
        Prometheus::start(Peers::Cluster, "kubernetes.yml", &changes)
    });
    for prometheus in both {
        let labels = prometheus.await_value(
            r#"sum by (job, instance, namespace, pod, container) (cgroup_perf_events_total{kind="container"}
                * on (job, instance, cgroup) group_left (namespace, pod, container)
                cgroup_info{namespace="shop"})"#,
            777.0,
        );
        assert_eq!(
            labels,
            json!({"job": "collector", "instance": "node-1", "namespace": "shop", "pod": "web", "container": "app"})
        );
        prometheus
            .await_value(r#"cgroup_info{cgroup="/", namespace="", pod="", container=""}"#, 1.0);
    }
}
