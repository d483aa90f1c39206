//! The daemon as a server.

use std::{
    fs,
    io::{Read as _, Write as _},
    net::TcpStream,
    path::Path,
    process::Command,
};

use collector_tests::{
    SIX_EVENTS,
    cgroup::Sandbox,
    daemon::{Daemon, Scrape},
    inspect,
    run::{Call, Ended, collector},
};

tests! {
    a_bare_port_takes_both_families needs Namespaces Ipv6,
    each_route_and_format_is_answered_as_asked,
    a_token_guards_the_metrics_and_a_reload_changes_it,
    curl_gets_the_metrics_through_tls_and_gzip needs Curl,
    silent_huge_and_stalled_clients_keep_no_scraper_out needs Host,
    an_address_in_use_is_named,
}

fn each_route_and_format_is_answered_as_asked() {
    let daemon = Daemon::start("-e cs");
    let statuses =
        ["/healthz", "/readyz", "/metrics?a=b", "/other"].map(|path| daemon.get(path, &[]).status);
    assert_eq!(statuses, [200, 200, 200, 404]);
    for (accept, is_open) in [
        ("*/*", false),
        ("application/openmetrics-text;version=1.0.0;q=0.5,text/plain;version=0.0.4;q=0.3", true),
        ("application/openmetrics-text;q=0.1, text/plain", false),
    ] {
        let answer = daemon.get("/metrics", &[&format!("Accept: {accept}")]);
        assert_eq!(
            [answer.head.contains("openmetrics-text"), answer.text().ends_with("\n# EOF\n")],
            [is_open; 2],
            "{accept}"
        );
    }
}

fn a_token_guards_the_metrics_and_a_reload_changes_it() {
    let token = tempfile::NamedTempFile::new().unwrap();
    fs::write(&token, "\u{feff}first\r\n").unwrap();
    let daemon = Daemon::of(collector("serve -e cs --token-file").arg(token.path()));
    let statuses = || {
        ["Bearer first", "bearer second", "Bearer firs", "Basic first", "Bearer "]
            .map(|value| daemon.get("/metrics", &[&format!("Authorization: {value}")]).status)
    };
    assert_eq!(statuses(), [200, 401, 401, 401, 401]);
    assert_eq!(["/metrics", "/healthz"].map(|path| daemon.get(path, &[]).status), [401, 200]);
    // The empty file is refused, and so does not open the door.
    for text in ["second", ""] {
        fs::write(&token, text).unwrap();
        daemon.reload();
        assert_eq!(statuses(), [401, 200, 401, 401, 401]);
    }
}

fn run(program: &str, words: &str, directory: &Path) -> Ended {
    let mut call = Call(Command::new(program)).words(words);
    call.0.current_dir(directory);
    call.output()
}

/// Writes `NAME.pem` and `NAME.key`, for 127.0.0.1.
pub fn make_certificate(directory: &Path, name: &str) {
    let words = format!(
        "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN={name} -days 1 -out {name}.pem \
         -keyout {name}.key -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE"
    );
    run("openssl", &words, directory).success();
}

fn curl_gets_the_metrics_through_tls_and_gzip() {
    let directory = tempfile::tempdir().unwrap();
    ["ours", "other"].into_iter().for_each(|name| make_certificate(directory.path(), name));
    let serve = |key: &str| {
        collector("serve -e cs --listen 0 --tls-cert")
            .arg(directory.path().join("ours.pem"))
            .arg("--tls-key")
            .arg(directory.path().join(key))
    };
    serve("other.key").output().fails(2, "cannot serve as the key of");
    let daemon = Daemon::of(serve("ours.key"));
    let curl = |options: &str| {
        run(
            "curl",
            &format!("-sSv --noproxy * {options}://{}/metrics", daemon.address),
            directory.path(),
        )
    };
    let answer =
        curl("--compressed --cacert ours.pem https").success().says("content-encoding: gzip");
    assert!(Scrape::parse(&answer.stdout).count("/", "cs").is_some());
    assert!(
        [curl("--cacert other.pem https"), curl("http")].iter().all(|ended| ended.code != Some(0))
    );
}

fn silent_huge_and_stalled_clients_keep_no_scraper_out() {
    let sandbox = Sandbox::new();
    // An answer that is larger than a socket's buffers.
    (0..1000).for_each(|number| _ = sandbox.make(format!("{number:0>1000}.service")));
    let daemon = Daemon::start(format!("-e {SIX_EVENTS}"));
    let whole = daemon.get("/metrics", &[]).body.len() as u64;
    let (pid, connect) = (daemon.run.pid(), || TcpStream::connect(daemon.address).unwrap());
    let before = (inspect::descriptors(pid), inspect::memory(pid, "VmRSS"));

    let requests = ["", "GET /met", "GET /metrics HTTP/1.1\r\nHost: a\r\n\r\n"].into_iter().cycle();
    let ask = |request: &str| {
        Some(connect()).filter(|mut stream| stream.write_all(request.as_bytes()).is_ok())
    };
    let _clients: Vec<_> = requests.take(120).chain([""; 200]).map(ask).collect();
    let (mut huge, mut answer) = (connect(), [0; 12]);
    let _ = write!(huge, "GET /metrics HTTP/1.1\r\nA: {}\r\n\r\n", "a".repeat(20_000));
    assert!(huge.read_exact(&mut answer).is_err() || answer == *b"HTTP/1.1 431");

    assert_eq!(daemon.scrape().cgroups_below(&sandbox.path).len(), 1000);
    assert!(inspect::descriptors(pid) <= before.0 + 64);
    let grown = inspect::memory(pid, "VmRSS").saturating_sub(before.1);
    assert!(grown < 4 * whole, "40 stalled answers of {whole} bytes take {grown}");
}

fn an_address_in_use_is_named() {
    let daemon = Daemon::start("-e cs");
    collector(format!("serve -e cs --listen {}", daemon.address))
        .output()
        .fails(1, "give --listen a free address");
}

fn a_bare_port_takes_both_families() {
    // In a network of its own, so that nothing else can reach it.
    let test = || {
        // SAFETY: it unshares no descriptors, and only for this thread.
        unsafe { rustix::thread::unshare_unsafe(rustix::thread::UnshareFlags::NEWNET) }.unwrap();
        collector_tests::node::sh("ip link set lo up");
        let _daemon = Daemon::start("-e cs --listen :9783");

        for address in ["127.0.0.1:9783", "[::1]:9783"] {
            assert_eq!(
                collector_tests::daemon::get(address.parse().unwrap(), "/metrics", &[])
                    .unwrap()
                    .status,
                200
            );
        }
    };
    std::thread::spawn(test).join().unwrap();
}
