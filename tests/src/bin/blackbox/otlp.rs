//! The push to OpenTelemetry, decoded by the code that its own project generates.

use std::{
    io::{BufRead as _, BufReader, Read as _, Write as _},
    net::{TcpListener, TcpStream},
    time::{Duration, Instant, SystemTime},
};

use collector_tests::{
    cgroup::Sandbox,
    daemon::{Daemon, StateDir},
    run::{Call, collector},
    wait_until,
    worker::{CALLS, Worker},
};
use opentelemetry_proto::tonic::{
    collector::metrics::v1::ExportMetricsServiceRequest,
    common::v1::{KeyValue, any_value},
    metrics::v1::{
        AggregationTemporality, NumberDataPoint, metric::Data, number_data_point::Value,
    },
};
use prost::Message as _;

use crate::names::{make_pod, name_the_pod};

tests! {
    sums_are_cumulative_with_one_start_through_an_outage_and_a_restart,
    a_refusal_is_not_sent_again_and_a_request_to_wait_is_honoured,
    a_given_host_name_is_also_the_nodes_for_pods_and_in_a_pod,
    the_queue_is_bounded,
    a_stop_sends_the_final_totals_instead_of_the_rest_of_an_older_push needs Host,
    names_are_unique_each_cgroup_is_one_resource_and_a_refusals_reason_is_logged,
    a_push_through_tls_trusts_only_the_given_certificate needs Curl,
}

struct Push {
    head: String,
    message: ExportMetricsServiceRequest,
    stream: TcpStream,
}

impl Push {
    fn next(receiver: &TcpListener) -> Self {
        receiver.set_nonblocking(true).unwrap();
        let mut accepted = None;
        wait_until("a push comes", || {
            accepted = receiver.accept().ok();
            accepted.is_some()
        });
        let (mut reader, mut head) = (BufReader::new(accepted.unwrap().0), String::new());
        while !head.ends_with("\r\n\r\n") {
            assert!(reader.read_line(&mut head).unwrap() > 0);
        }
        let length = head.lines().find_map(|line| line.strip_prefix("content-length: ")).unwrap();
        let mut body = vec![0; length.parse().unwrap()];
        reader.read_exact(&mut body).unwrap();
        if head.contains("content-encoding: gzip") {
            flate2::read::GzDecoder::new(&*std::mem::take(&mut body))
                .read_to_end(&mut body)
                .unwrap();
        }
        Self {
            head,
            message: ExportMetricsServiceRequest::decode(&*body).unwrap(),
            stream: reader.into_inner(),
        }
    }

    /// `status` may have header lines after it.
    fn answer(mut self, status: &str) -> Self {
        write!(self.stream, "HTTP/1.1 {status}\r\nconnection: close\r\ncontent-length: 0\r\n\r\n")
            .unwrap();
        self
    }

    /// A cgroup's resource and its count.
    fn of(&self, cgroup: &str) -> Option<(&[KeyValue], &NumberDataPoint)> {
        self.message.resource_metrics.iter().find_map(|resource| {
            let metric = resource.scope_metrics[0]
                .metrics
                .iter()
                .find(|one| one.name == "cgroup.perf.events")?;
            let Some(Data::Sum(sum)) = &metric.data else { panic!("{metric:?}") };
            assert!(
                sum.is_monotonic
                    && sum.aggregation_temporality() == AggregationTemporality::Cumulative
            );
            let point =
                sum.data_points.iter().find(|point| text(&point.attributes, "cgroup") == cgroup)?;
            Some((&resource.resource.as_ref()?.attributes[..], point))
        })
    }

    fn time(&self) -> u64 {
        self.of("/").unwrap().1.time_unix_nano
    }
}

fn text<'a>(attributes: &'a [KeyValue], key: &str) -> &'a str {
    match attributes
        .iter()
        .find(|one| one.key == key)
        .and_then(|one| one.value.as_ref()?.value.as_ref())
    {
        Some(any_value::Value::StringValue(text)) => text,
        other => panic!("{key} is {other:?}"),
    }
}

fn pushing(url: String, every_ms: u32, options: &str) -> Call {
    let mut call = collector(format!("serve -e {CALLS} {options}"));
    call.0
        .env("OTEL_EXPORTER_OTLP_ENDPOINT", url)
        .env("OTEL_METRIC_EXPORT_INTERVAL", every_ms.to_string());
    call
}

fn receiver() -> (TcpListener, String) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    (listener, url)
}

fn sums_are_cumulative_with_one_start_through_an_outage_and_a_restart() {
    let (sandbox, state, logs) = (Sandbox::new(), StateDir::new(), tempfile::tempdir().unwrap());
    let now = || SystemTime::UNIX_EPOCH.elapsed().unwrap().as_nanos() as u64;
    let ((listener, url), began) = (receiver(), now());
    let start = || {
        let mut call =
            pushing(url.clone(), 300, &state.options()).arg("--kubelet-logs").arg(logs.path());
        call.0.envs([
            ("OTEL_EXPORTER_OTLP_HEADERS", "x-key=a%20b"),
            ("OTEL_EXPORTER_OTLP_METRICS_COMPRESSION", "gzip"),
            ("OTEL_RESOURCE_ATTRIBUTES", "k8s.node.name=n1, host.name=h"),
        ]);
        Daemon::of(call)
    };
    let daemon = start();
    name_the_pod(logs.path());
    let [_, container] = make_pod(&sandbox);
    let (mut worker, made) = (Worker::inside(&container), now());
    // Takes pushes until one has the count, and returns its start.
    let await_count = |listener: &TcpListener, count: i64| loop {
        let push = Push::next(listener).answer("200 OK");
        assert!(
            push.head.starts_with("POST /v1/metrics ") && push.head.contains("x-key: a b"),
            "{}",
            push.head
        );
        let Some((resource, point)) = push.of(&container.path) else { continue };
        let keys =
            ["k8s.pod.name", "k8s.container.name", "k8s.node.name", "host.name", "service.name"];
        assert_eq!(keys.map(|key| text(resource, key)), ["web-1", "nginx", "n1", "h", "collector"]);
        let Some(Value::AsInt(value)) = point.value else { panic!("{point:?}") };
        assert!(value <= count && point.start_time_unix_nano < point.time_unix_nano);
        if value == count {
            return point.start_time_unix_nano;
        }
    };
    worker.ask("call 100");
    let first = await_count(&listener, 100);
    assert!((began..made).contains(&first));

    let address = listener.local_addr().unwrap();
    drop(listener);
    worker.ask("call 20");
    wait_until("it has missed the receiver", || {
        daemon.run.stderr_so_far().contains("trying again")
    });
    let listener = TcpListener::bind(address).unwrap();
    assert_eq!(await_count(&listener, 120), first);

    daemon.kill();
    drop(listener);
    worker.ask("call 3");
    let (listener, _daemon) = (TcpListener::bind(address).unwrap(), start());
    assert_eq!(await_count(&listener, 123), first);
}

fn a_refusal_is_not_sent_again_and_a_request_to_wait_is_honoured() {
    let (listener, url) = receiver();
    let _daemon = Daemon::of(pushing(url, 500, ""));
    let refused = Push::next(&listener).answer("400 Bad Request");
    let (put_off, told) = (Push::next(&listener), Instant::now());
    let put_off = put_off.answer("429 Too Many Requests\r\nretry-after: 2");
    let again = Push::next(&listener).answer("200 OK");
    assert!(told.elapsed() >= Duration::from_secs(2));
    assert!(refused.time() < put_off.time() && put_off.message == again.message);
    assert!(Push::next(&listener).time() > again.time());
}

fn a_given_host_name_is_also_the_nodes_for_pods_and_in_a_pod() {
    let sandbox = Sandbox::new();
    let [pod, _] = make_pod(&sandbox);
    for is_in_a_pod in [false, true] {
        let (listener, url) = receiver();
        let mut call = pushing(url, 100, "--host-name node-7");
        call.0.env_remove("KUBERNETES_SERVICE_HOST");
        if is_in_a_pod {
            call.0.env("KUBERNETES_SERVICE_HOST", "127.0.0.1");
        }
        let daemon = Daemon::of(call);
        let push = Push::next(&listener).answer("200 OK");
        let [of_pod, of_root] = [&pod.path, "/"].map(|path| push.of(path).unwrap().0);
        assert_eq!(["host.name", "k8s.node.name"].map(|key| text(of_pod, key)), ["node-7"; 2]);
        assert_eq!(of_root.iter().any(|pair| pair.key == "k8s.node.name"), is_in_a_pod);
        daemon.kill();
    }
}

fn the_queue_is_bounded() {
    let (_silent, url) = receiver();
    let mut call = pushing(url, 20, "");
    call.0.env("OTEL_EXPORTER_OTLP_TIMEOUT", "100");
    let daemon = Daemon::of(call);
    wait_until("it drops a push", || {
        daemon.run.stderr_so_far().contains("its oldest push is dropped")
    });
    assert!(
        daemon.scrape().find("collector_errors_total", &[("part", "otlp")]).unwrap().value > 0.0
    );
    daemon.run.interrupt();
}

/// The receiver is another daemon, which refuses a POST: an answer that only comes through TLS.
fn a_push_through_tls_trusts_only_the_given_certificate() {
    let directory = tempfile::tempdir().unwrap();
    ["ours", "other"]
        .into_iter()
        .for_each(|name| crate::http::make_certificate(directory.path(), name));
    let file = |name: &str| directory.path().join(name);
    let receiver = Daemon::of(
        collector("serve -e cs --tls-cert")
            .arg(file("ours.pem"))
            .arg("--tls-key")
            .arg(file("ours.key")),
    );
    for (trusted, words) in [("ours.pem", "answers 405"), ("other.pem", "certificate")] {
        let mut call = pushing(format!("https://{}", receiver.address), 100, "");
        call.0.env("OTEL_EXPORTER_OTLP_CERTIFICATE", file(trusted));
        let daemon = Daemon::of(call);
        wait_until("it has been answered", || daemon.run.stderr_so_far().contains(words));
    }
}

fn names_are_unique_each_cgroup_is_one_resource_and_a_refusals_reason_is_logged() {
    let (listener, url) = receiver();
    let daemon = Daemon::of(pushing(url, 60_000, "--per-cpu --cgroups /"));
    let mut push = Push::next(&listener);
    let mut paths = Vec::new();
    for resource in &push.message.resource_metrics {
        let mut names = std::collections::BTreeSet::new();
        assert!(resource.scope_metrics[0].metrics.iter().all(|metric| names.insert(&*metric.name)));
        let attributes = &resource.resource.as_ref().unwrap().attributes;
        paths.extend(names.contains("cgroup.info").then(|| text(attributes, "cgroup.path")));
    }
    assert_eq!(paths, ["(idle)", "/"]);
    // A google.rpc.Status with this message.
    write!(push.stream, "HTTP/1.1 400 Bad Request\r\ncontent-length: 9\r\n\r\n\x12\x07too old")
        .unwrap();
    wait_until("it logs the reason", || {
        daemon.run.stderr_so_far().contains("Bad Request: too old")
    });
}

fn a_stop_sends_the_final_totals_instead_of_the_rest_of_an_older_push() {
    let sandbox = Sandbox::new();
    sandbox.make_many(2000);
    let (receiver, url) = receiver();
    let options =
        format!("-e cs,faults,migrations,cpu-clock --cgroups / --cgroups {}/*", sandbox.path);
    let daemon = Daemon::of(pushing(url, 3_600_000, &options));
    let first = Push::next(&receiver);
    assert!(first.message.resource_metrics.len() < 2000, "a push takes several requests");
    daemon.run.signal(rustix::process::Signal::TERM);
    // The control socket is removed just before the last push is queued.
    wait_until("it stops", || std::fs::read_dir(daemon.run_dir.path()).unwrap().count() == 0);
    std::thread::sleep(Duration::from_millis(500));
    let older = first.answer("200 OK").time();
    // The root is in the first request of a push.
    assert!(Push::next(&receiver).answer("200 OK").time() > older);
    drop(receiver);
    daemon.run.wait().success();
}
