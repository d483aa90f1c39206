//! The daemon's HTTP interface.

use std::{
    fs,
    io::{BufRead as _, BufReader, Write as _},
    net::TcpStream,
};

use collector_tests::{
    daemon::{Daemon, Scrape},
    run::collector,
    wait_until,
};

use super::{cgroups::NamedCgroups, listing::Listing};

struct Dialect {
    name: &'static str,
    accept: &'static str,
    content_type: &'static str,
}

const DIALECTS: [Dialect; 2] = [
    Dialect {
        name: "prometheus",
        accept: "Accept: */*",
        content_type: "text/plain; version=0.0.4; charset=utf-8",
    },
    Dialect {
        name: "openmetrics",
        accept: "Accept: application/openmetrics-text",
        content_type: "application/openmetrics-text; version=1.0.0; charset=utf-8",
    },
];

/// The labels whose values are a fixed set.
const ENUMERATIONS: [&str; 3] = ["kind", "part", "status"];

pub fn metrics_keep_their_names_types_and_labels() {
    let cgroups = NamedCgroups::create();
    let mut types = Listing::default();
    let mut labels = DIALECTS.map(|_| Listing::default());

    for option in
        ["", "--names", "--per-cpu --cadvisor-metrics", "--cadvisor-metrics", "--neighbours"]
    {
        let daemon = Daemon::of(
            collector("serve -e cpu-clock,cs")
                .words(cgroups.options())
                .words(cgroups.docker_options())
                .words(option),
        );
        wait_until("the runtime's names are known", || {
            daemon.scrape().info(&cgroups.container.path).contains_key("image")
        });
        if option == "--neighbours" {
            wait_until("one cgroup has preempted another", || {
                cgroups.compete();
                let scrape = daemon.scrape();
                let has = |name| scrape.all(name, &[]).next().is_some();
                has("cgroup_preempted_by_total") && has("cgroup_waited_behind_seconds_total")
            });
        }
        for (dialect, labels) in DIALECTS.iter().zip(&mut labels) {
            let answer = daemon.get("/metrics", &[dialect.accept]);
            assert!(answer.head.contains(dialect.content_type), "{}", answer.head);
            add_types(&mut types, dialect, answer.text());
            add_labels(labels, option, answer.text());
        }
    }

    types.assert_contains(include_str!("data/metric-types.txt"));
    for labels in labels {
        labels.assert_contains(include_str!("data/metric-labels.txt"));
    }
}

fn add_types(found: &mut Listing, dialect: &Dialect, text: &str) {
    for line in text.lines() {
        if let Some(declaration) = line.strip_prefix("# TYPE ") {
            let (family, kind) = declaration.split_once(' ').unwrap();
            found.add(format!("{} {family}", dialect.name), [kind]);
        }
    }
}

fn add_labels(found: &mut Listing, option: &str, text: &str) {
    for sample in Scrape::parse(text).0 {
        found.add(format!("{option} {}", sample.name).trim_start(), sample.labels.keys());
        for label in ENUMERATIONS {
            found.add(format!("values of {label}"), sample.labels.get(label));
        }
    }
}

pub fn routes_keep_their_status_codes() {
    const TOKEN: &str = "0123456789abcdef0123456789abcdef";
    let directory = tempfile::tempdir().unwrap();
    let file = directory.path().join("token");
    fs::write(&file, TOKEN).unwrap();
    let daemon = Daemon::start(format!("-e cs --token-file {}", file.display()));
    let status = |request: &str, headers: &str| {
        let mut stream = TcpStream::connect(daemon.address).unwrap();
        stream.write_all(format!("{request} HTTP/1.0\r\n{headers}\r\n").as_bytes()).unwrap();
        let mut line = String::new();
        BufReader::new(stream).read_line(&mut line).unwrap();
        line.split(' ').nth(1).expect(&line).parse::<u16>().unwrap()
    };

    let authorized = format!("Authorization: Bearer {TOKEN}\r\n");
    for method in ["GET", "HEAD"] {
        for path in ["/", "/healthz", "/readyz"] {
            assert_eq!(status(&format!("{method} {path}"), ""), 200, "{method} {path}");
        }
        assert_eq!(status(&format!("{method} /metrics"), &authorized), 200);
        assert_eq!(status(&format!("{method} /metrics"), ""), 401);
        assert_eq!(status(&format!("{method} /no-such-route"), ""), 404);
    }
    assert_eq!(status("POST /metrics", &authorized), 405);
}
