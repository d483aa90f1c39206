//! The fields of all output that is meant for programs.

use std::{fs, net::SocketAddr};

use collector_tests::{
    daemon::Daemon,
    peers::duckdb,
    run::{collector, confined},
    sched, wait_until,
    worker::Worker,
};
use rustix::process::Signal;
use serde_json::{Map, Value};

use super::{cgroups::NamedCgroups, listing::Listing};

/// An event, and a metric that is never a whole number.
const WITH_METRIC: &str = "-e cpu-clock -M third=cpu-clock*0+1/3";

struct Field {
    name: String,
    text: String,
    kind: &'static str,
}

fn kind_of_text(text: &str) -> &'static str {
    let is_time = text.parse::<jiff::Timestamp>().is_ok() && text.ends_with('Z');
    if is_time && text.len() == "2026-01-31T14:30:00.123456789Z".len() { "time" } else { "text" }
}

fn kind_of_cell(cell: &str) -> &'static str {
    if cell.is_empty() {
        "null"
    } else if cell.parse::<u64>().is_ok() {
        "integer"
    } else if cell.parse::<f64>().is_ok() {
        "float"
    } else {
        kind_of_text(cell)
    }
}

fn kind_of_value(value: &Value) -> &'static str {
    match value {
        Value::Null => "null",
        Value::Bool(_) => "boolean",
        Value::Number(number) if number.is_f64() => "float",
        Value::Number(_) => "integer",
        Value::String(text) => kind_of_text(text),
        Value::Array(_) => "array",
        Value::Object(_) => "object",
    }
}

fn csv_rows(text: &str) -> Vec<Vec<Field>> {
    let mut reader = csv::Reader::from_reader(text.as_bytes());
    let header = reader.headers().unwrap().clone();
    let mut rows = Vec::new();
    for record in reader.records() {
        let mut row = Vec::new();
        for (name, cell) in header.iter().zip(&record.unwrap()) {
            // A unit may be empty, but is never null.
            let kind = if name == "unit" { "text" } else { kind_of_cell(cell) };
            row.push(Field { name: name.into(), text: cell.into(), kind });
        }
        rows.push(row);
    }
    rows
}

fn json_row(line: &str) -> Vec<Field> {
    let object: Map<String, Value> = serde_json::from_str(line).expect(line);
    let mut row = Vec::new();
    for (name, value) in object {
        let text = value.as_str().unwrap_or_default().into();
        row.push(Field { name, text, kind: kind_of_value(&value) });
    }
    // The map has sorted the keys.
    row.sort_by_key(|field| line.find(&format!("\"{}\":", field.name)));
    row
}

fn parse(format: &str, text: &str) -> Vec<Vec<Field>> {
    if format == "csv" { csv_rows(text) } else { text.lines().map(json_row).collect() }
}

fn text_of<'a>(row: &'a [Field], name: &str) -> &'a str {
    row.iter().find(|field| field.name == name).map_or("", |field| &field.text)
}

fn names_and_kinds(row: &[Field]) -> Vec<String> {
    row.iter().map(|field| format!("{}={}", field.name, field.kind)).collect()
}

/// Adds the first row of each status, among those of one cgroup.
fn add_rows(found: &mut Listing, case: &str, rows: &[Vec<Field>], cgroup: &str) {
    let mut statuses = Vec::new();
    for row in rows {
        let status = text_of(row, "status");
        if text_of(row, "cgroup") == cgroup && !statuses.contains(&status) {
            statuses.push(status);
            found.add(format!("{case}, {status}"), names_and_kinds(row));
        }
    }
}

/// CSV and JSON Lines have the same fields, so one data file serves both.
pub fn csv_and_json_rows_keep_their_fields() {
    let cgroups = NamedCgroups::create();
    let container = &cgroups.container.path;
    let worker = Worker::start();
    let directory = tempfile::tempdir().unwrap();
    let named = format!("--names {}", cgroups.options());

    let stored = directory.path().join("run.parquet");
    let store = collector(format!("{WITH_METRIC} --per-cpu -d 10ms {named} -o")).arg(&stored);
    store.output().success();
    let stored = stored.display();

    let count = format!("{WITH_METRIC} -d 10ms");
    let report = format!("report {WITH_METRIC}");
    let cases = [
        ("count", format!("{count} --cgroups /"), "/"),
        ("count, idle", format!("{count} --cgroups /"), "(idle)"),
        ("count --per-cpu", format!("{count} --cgroups / --per-cpu"), "/"),
        ("count -p", format!("{count} -p {}", worker.pid()), ""),
        ("count --names", format!("{count} {named}"), container),
        ("report", format!("{report} {stored}"), container),
        ("report --per-cpu", format!("{report} {stored} --per-cpu"), container),
        ("report --names", format!("{report} {stored} --names"), container),
        ("report --group-by", format!("{report} {stored} --group-by host"), ""),
        ("report --compare", format!("{report} --compare {stored} {stored}"), container),
    ];
    for format in ["csv", "json"] {
        let mut found = Listing::default();
        for (case, words, cgroup) in &cases {
            let output = collector(format!("{words} --format {format}")).output().success();
            add_rows(&mut found, case, &parse(format, &output.stdout), cgroup);
        }
        found.assert_starts_with(include_str!("data/rows.txt"));

        let words = format!("{count} {named} {} --format {format}", cgroups.docker_options());
        let rows = parse(format, &collector(words).output().success().stdout);
        assert!(rows[0].iter().any(|field| field.name == "label_app"));
    }
}

pub fn parquet_keeps_its_columns() {
    let worker = Worker::start();
    let directory = tempfile::tempdir().unwrap();
    let count = format!("{WITH_METRIC} -d 10ms");
    let calls = [
        format!("{count} -o run.parquet"),
        format!("{count} --names --per-cpu -o named.parquet"),
        format!("{count} -p {} -o process.parquet", worker.pid()),
        "report run.parquet -o report.parquet".into(),
    ];
    for words in calls {
        let mut call = collector(&words);
        call.0.current_dir(&directory);
        call.output().success();

        let file = words.rsplit(' ').next().unwrap();
        let query = |sql: &str| duckdb(directory.path(), &sql.replace("FILE", file));
        let columns = query(
            "SELECT column_name || '=' || replace(column_type, ' ', '_') \
             FROM (DESCRIBE SELECT * FROM 'FILE')",
        );
        let mut found = Listing::default();
        found.add("columns", columns.lines());
        found.assert_starts_with(include_str!("data/parquet.txt"));

        let time = query("SELECT logical_type FROM parquet_schema('FILE') WHERE name = 'time'");
        assert!(time.contains("NanoSeconds"), "{time}");
        let metadata = query("SELECT decode(key), decode(value) FROM parquet_kv_metadata('FILE')");
        assert!(metadata.lines().any(|line| line == "collector.format_version,1"), "{metadata}");
        for key in ["kernel", "cpu_model", "events", "checksums"] {
            assert!(metadata.contains(&format!("collector.{key},")), "no {key} in {metadata}");
        }
    }
}

pub fn lifetime_rows_keep_their_fields() {
    for format in ["csv", "json"] {
        let cgroups = NamedCgroups::create();
        let service = cgroups.sandbox.make("brief.service");
        let directory = tempfile::tempdir().unwrap();
        let file = directory.path().join(format!("lifetimes.{format}"));
        let daemon = Daemon::start(format!(
            "-e cpu-clock --cgroups {} --lifetimes {}",
            service.path,
            file.display()
        ));
        Worker::inside(&service).ask("touch 1");
        service.remove();
        let read = || fs::read_to_string(&file).unwrap_or_default();
        wait_until("the row is written", || {
            daemon.scrape();
            read().contains(&service.path)
        });
        daemon.run.interrupt();

        let mut found = Listing::default();
        add_rows(&mut found, "lifetimes", &parse(format, &read()), &service.path);
        found.assert_starts_with(include_str!("data/lifetimes.txt"));
    }
}

pub fn sched_list_keeps_its_fields() {
    let recording = sched::File::new();
    recording.record("-- true").output().success();
    for format in ["csv", "json"] {
        let output = recording.call(&format!("list --format {format}")).output().success();
        let mut found = Listing::default();
        found.add("task", names_and_kinds(&parse(format, &output.stdout)[0]));
        found.assert_starts_with(include_str!("data/sched-list.txt"));
    }
}

pub fn list_and_doctor_keep_their_keys() {
    let mut found = Listing::default();
    let events = collector("list --format json sw sched:sched_switch").output().success().stdout;
    for line in events.lines() {
        found.add("list", names_and_kinds(&json_row(line)));
        let event: Value = serde_json::from_str(line).unwrap();
        found.add("list, encoding", names_and_kinds(&json_row(&event["encodings"][0].to_string())));
        found.add(format!("list, {}", event["kind"].as_str().unwrap()), event["event"].as_str());
    }

    for line in collector("doctor --format json").output().success().stdout.lines() {
        let row = json_row(line);
        found.add("doctor", names_and_kinds(&row));
        let status = text_of(&row, "status");
        assert!(["ok", "note", "fail", "skipped"].contains(&status), "{line}");
        assert!(row.iter().any(|field| field.name == "mend"), "{line}");
        let check: Value = serde_json::from_str(line).unwrap();
        let numbers = check["figures"].as_object().expect(line);
        found.add(format!("doctor, {}", text_of(&row, "check")), numbers.keys());
        // On a noisy machine this check is skipped.
        if text_of(&row, "check") == "cost" && status == "ok" {
            for key in ["cpus", "switch_ns", "switches_per_second"] {
                assert!(numbers.contains_key(key), "{line}");
            }
        }
    }

    for line in confined("--without ALL", "doctor --format json").output().stdout.lines() {
        let row = json_row(line);
        let key = format!("doctor without privileges, {}", text_of(&row, "check"));
        found.add(&key, [text_of(&row, "status")]);
        found.add(&key, names_and_kinds(&row));
    }
    found.assert_contains(include_str!("data/list-and-doctor.txt"));
}

/// `scaled` and `not-counted` need a PMU. The library's test has their spelling.
pub fn an_unsupported_event_keeps_its_status() {
    let rows = collector("-e cs,cycles --cgroups / -d 10ms --format json").output().rows();
    let row = rows.one("/", "cycles");
    assert_eq!(row.status, "not-supported");
    assert_eq!(row.value, None);
}

pub fn log_lines_keep_their_keys() {
    let log_line = |format: &str| {
        let run_dir = tempfile::tempdir().unwrap();
        let words = format!("serve -e cs --listen 127.0.0.1:0 --log-format {format} --run-dir");
        let log = collector(words).arg(run_dir.path()).start_as_it_is(None).interrupt().stderr;
        log.lines().find(|line| line.contains("listening")).expect(&log).to_owned()
    };
    let check = |fields: &[(&str, &str)]| {
        let names: Vec<&str> = fields.iter().map(|field| field.0).collect();
        let released = ["time", "level", "msg", "address", "capabilities"];
        assert!(names.starts_with(&released), "{fields:?}");
        fields[0].1.parse::<jiff::Timestamp>().unwrap();
        assert_eq!(fields[0].1.len(), "2026-01-31T14:30:00.123Z".len());
        assert_eq!(fields[1].1, "info");
        assert_eq!(fields[2].1, "listening");
        fields[3].1.parse::<SocketAddr>().unwrap();
        assert!(fields[4].1.contains("BPF"), "{fields:?}");
    };

    let line = log_line("logfmt");
    let fields: Vec<_> = line.split(' ').filter_map(|field| field.split_once('=')).collect();
    check(&fields);

    let row = json_row(&log_line("json"));
    let fields: Vec<_> = row.iter().map(|field| (&*field.name, &*field.text)).collect();
    check(&fields);
}

pub fn log_levels_keep_their_names() {
    let directory = tempfile::tempdir().unwrap();
    let file = directory.path().join("collector.toml");
    fs::write(&file, "").unwrap();
    let options = format!("-e cs --cgroups no-such-cgroup-* --config {}", file.display());
    let daemon = Daemon::start(options);
    fs::write(&file, "no-such-key = 1").unwrap();
    daemon.run.signal(Signal::HUP);
    wait_until("it has logged a warning and an error", || {
        let log = daemon.run.stderr_so_far();
        log.contains(" level=warn msg=")
            && log.contains(" level=error msg=")
            && log.contains(" error=")
    });
}
