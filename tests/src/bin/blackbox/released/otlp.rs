//! What the daemon pushes to OpenTelemetry.

use std::{
    io::{BufRead as _, BufReader, Read as _, Write as _},
    net::TcpListener,
};

use collector_tests::{daemon::Daemon, run::collector, wait_until};
use opentelemetry_proto::tonic::{
    collector::metrics::v1::ExportMetricsServiceRequest,
    common::v1::{KeyValue, any_value::Value},
    metrics::v1::{Metric, metric::Data, number_data_point},
};
use prost::Message as _;

use super::{cgroups::NamedCgroups, listing::Listing, settings::accept};

pub fn check() {
    let cgroups = NamedCgroups::create();
    let receiver = TcpListener::bind("127.0.0.1:0").unwrap();
    let mut call = collector("serve -e cpu-clock,cs --per-cpu --neighbours")
        .words(cgroups.options())
        .words(cgroups.docker_options())
        .words(format!("--otlp http://{}", receiver.local_addr().unwrap()));
    call.0.env("OTEL_METRIC_EXPORT_INTERVAL", "200");
    call.0.env("OTEL_SERVICE_NAME", "our-service");
    call.0.env("OTEL_RESOURCE_ATTRIBUTES", "our.attribute=1");
    let _daemon = Daemon::of(call);

    let mut found = Listing::default();
    wait_until("a push has the runtime's names and the neighbours", || {
        cgroups.compete();
        add_request(&mut found, &receive(&receiver));
        let text = found.to_string();
        text.contains(" image=") && text.matches(" by=").count() >= 2
    });
    found.assert_contains(include_str!("data/otlp.txt"));
}

fn receive(receiver: &TcpListener) -> ExportMetricsServiceRequest {
    let mut reader = BufReader::new(accept(receiver));
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        assert!(reader.read_line(&mut head).unwrap() > 0);
    }
    assert!(head.starts_with("POST /v1/metrics "), "{head}");
    assert!(head.contains("content-type: application/x-protobuf"), "{head}");
    let length = head.lines().find_map(|line| line.strip_prefix("content-length: ")).unwrap();
    let mut body = vec![0; length.parse().unwrap()];
    reader.read_exact(&mut body).unwrap();
    let answer = b"HTTP/1.1 200 OK\r\nconnection: close\r\ncontent-length: 0\r\n\r\n";
    reader.get_mut().write_all(answer).unwrap();
    ExportMetricsServiceRequest::decode(&*body).unwrap()
}

fn add_request(found: &mut Listing, request: &ExportMetricsServiceRequest) {
    for resource in &request.resource_metrics {
        let attributes = &resource.resource.as_ref().unwrap().attributes;
        found.add("resource", attributes.iter().map(name_and_type));
        let service = attributes.iter().find(|attribute| attribute.key == "service.name");
        assert_eq!(service.and_then(value_of), Some(&Value::StringValue("our-service".into())));
        for scope in &resource.scope_metrics {
            found.add("scope", [&scope.scope.as_ref().unwrap().name]);
            for metric in &scope.metrics {
                add_metric(found, metric);
            }
        }
    }
}

fn add_metric(found: &mut Listing, metric: &Metric) {
    let (kind, points) = match &metric.data {
        Some(Data::Gauge(gauge)) => ("gauge", &gauge.data_points),
        Some(Data::Sum(sum)) if sum.is_monotonic => ("counter", &sum.data_points),
        _ => return,
    };
    found.add(&metric.name, [kind, &format!("[{}]", metric.unit)]);
    for point in points {
        let is_integer = matches!(point.value, Some(number_data_point::Value::AsInt(_)));
        found.add(&metric.name, [if is_integer { "integer" } else { "float" }]);
        found.add(&metric.name, point.attributes.iter().map(name_and_type));
    }
}

fn value_of(attribute: &KeyValue) -> Option<&Value> {
    attribute.value.as_ref()?.value.as_ref()
}

fn name_and_type(attribute: &KeyValue) -> String {
    let kind = match value_of(attribute) {
        Some(Value::StringValue(_)) => "text",
        Some(Value::IntValue(_)) => "integer",
        Some(Value::ArrayValue(_)) => "array",
        _ => "other",
    };
    format!("{}={kind}", attribute.key)
}
