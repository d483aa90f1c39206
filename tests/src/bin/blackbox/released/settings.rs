//! The daemon's configuration file, and environment variables.
//!
//! `top::` checks `NO_COLOR`. Not checked: `NO_PROXY` and `SYSTEMD_EXEC_PID`.

use std::{
    fs,
    io::{BufRead as _, BufReader},
    net::{TcpListener, TcpStream},
    os::unix::{
        fs::{lchown, symlink},
        net::UnixDatagram,
    },
    process::Command,
    time::Duration,
};

use collector_tests::{
    daemon::Daemon,
    program,
    run::{Call, Ended, collector},
    wait_until,
};

use super::data_lines;

pub fn every_configuration_key_is_accepted() {
    let directory = tempfile::tempdir().unwrap();
    let write = |name: &str, text: &str| fs::write(directory.path().join(name), text).unwrap();
    let check = |text: &str| {
        write("collector.toml", text);
        collector("serve --check --config").arg(directory.path().join("collector.toml")).output()
    };
    write("cgroups.txt", "/\n");
    write("events.json", r#"{"core": {"events": ["page-faults"]}}"#);
    write("token", "0123456789abcdef0123456789abcdef\n");

    let released = include_str!("data/collector.toml");
    check(released).success();
    check("max_series = 5\nMAX-CGROUPS = 5").success();
    assert_eq!(check("no-such-key = 1").code, Some(2));
    // Only a key that is known leads to its path being tried.
    check("tls-cert = 'missing.pem'\ntls-key = 'missing.pem'").fails(2, "missing.pem");
    check("state = 'state'\nbpffs = 'not-a-mount'").fails(2, "not-a-mount");
}

fn check_with(variables: &[(&str, &str)]) -> Ended {
    let mut call = collector("serve --check");
    call.0.env_clear().envs(variables.iter().copied());
    call.output()
}

/// `--check` reads the variables, and sends nothing.
pub fn every_opentelemetry_variable_is_read() {
    const ENDPOINT: &str = "OTEL_EXPORTER_OTLP_ENDPOINT";
    let endpoint = (ENDPOINT, "http://127.0.0.1:4318");
    for line in data_lines(include_str!("data/variables.txt")) {
        let words: Vec<&str> = line.split(' ').collect();
        let [name, valid, invalid] = words[..] else { panic!("{line}") };
        check_with(&[endpoint, (name, valid)]).success();
        check_with(&[endpoint, (name, invalid)]).fails(2, name);
    }

    let invalid = (ENDPOINT, "nonsense");
    check_with(&[invalid, ("OTEL_SDK_DISABLED", "true")]).success();
    check_with(&[invalid, ("OTEL_METRICS_EXPORTER", "none")]).success();
    check_with(&[invalid, ("OTEL_METRICS_EXPORTER", "otlp")]).fails(2, ENDPOINT);
}

pub fn the_tls_and_proxy_variables_are_read() {
    let directory = tempfile::tempdir().unwrap();
    crate::http::make_certificate(directory.path(), "ours");
    let certificate = format!("{}/ours.pem", directory.path().display());
    let key = format!("{}/ours.key", directory.path().display());

    for prefix in ["OTEL_EXPORTER_OTLP", "OTEL_EXPORTER_OTLP_METRICS"] {
        let names = ["CERTIFICATE", "CLIENT_CERTIFICATE", "CLIENT_KEY"];
        let names = names.map(|name| format!("{prefix}_{name}"));
        let variables = [
            (names[0].as_str(), certificate.as_str()),
            (names[1].as_str(), certificate.as_str()),
            (names[2].as_str(), key.as_str()),
            ("OTEL_EXPORTER_OTLP_ENDPOINT", "https://127.0.0.1:4318"),
        ];
        check_with(&variables).success();
        for index in 0..names.len() {
            let mut changed = variables;
            changed[index].1 = "/no/such/file";
            assert_eq!(check_with(&changed).code, Some(2), "{changed:?}");
        }
    }

    // The receiver's name is reserved, and only the mock proxy hears of it.
    let proxy = TcpListener::bind("127.0.0.1:0").unwrap();
    let mut call = collector("serve -e cs --otlp https://receiver.invalid");
    call.0.env_clear();
    call.0.env("OTEL_EXPORTER_OTLP_CERTIFICATE", &certificate);
    call.0.env("HTTPS_PROXY", format!("http://{}", proxy.local_addr().unwrap()));
    let _daemon = Daemon::of(call);
    let mut request = String::new();
    BufReader::new(accept(&proxy)).read_line(&mut request).unwrap();
    assert!(request.starts_with("CONNECT receiver.invalid:443 "), "{request}");
}

/// Fails instead of waiting for ever.
pub fn accept(listener: &TcpListener) -> TcpStream {
    listener.set_nonblocking(true).unwrap();
    let mut accepted = None;
    wait_until("the daemon connects", || {
        accepted = listener.accept().ok();
        accepted.is_some()
    });
    accepted.unwrap().0
}

pub fn systemd_is_notified() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("notify");
    let socket = UnixDatagram::bind(&path).unwrap();
    socket.set_read_timeout(Some(Duration::from_secs(60))).unwrap();

    // The shell becomes the daemon, so `$$` is the daemon's process id.
    let mut call = Call(Command::new("sh"))
        .args(["-c", r#"WATCHDOG_PID=$$ exec "$0" "$@""#])
        .arg(program("collector"))
        .words("serve -e cs");
    call.0.env("NOTIFY_SOCKET", &path).env("WATCHDOG_USEC", "300000");
    let _daemon = Daemon::of(call);

    let mut received = String::new();
    wait_until("it is ready, and feeds the watchdog", || {
        let mut buffer = [0; 1024];
        let length = socket.recv(&mut buffer).unwrap();
        received.push_str(str::from_utf8(&buffer[..length]).unwrap());
        received.contains("READY=1") && received.contains("WATCHDOG=1")
    });
}

pub fn the_user_behind_sudo_is_trusted() {
    let directory = tempfile::tempdir().unwrap();
    let link = directory.path().join("link.csv");
    symlink("run.csv", &link).unwrap();
    lchown(&link, Some(4711), None).unwrap();
    let count_as = |user: &str| {
        let mut call = collector("-e cs -d 10ms -o").arg(&link);
        call.0.env("SUDO_UID", user);
        call.output()
    };
    assert_eq!(count_as("4712").code, Some(1));
    count_as("4711").success();
}
