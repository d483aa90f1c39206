//! Runs that are stored as Parquet, through a stop, a crash and a full disk.

use std::{fs, path::Path};

use collector_tests::{
    cgroup::Sandbox,
    daemon::Daemon,
    disk::Disk,
    peers::duckdb,
    rows::Rows,
    run::{Call, collector},
    wait_until,
    worker::Worker,
};
use rustix::process::Signal;

use crate::assert_touches;

tests! {
    duckdb_gets_the_same_totals_and_what_it_rewrites_reads_the_same needs Host Duckdb,
    a_killed_run_keeps_its_intervals_and_is_recovered_for_duckdb needs Host Duckdb,
    a_full_disk_ends_a_run_and_keeps_its_intervals needs Host Duckdb,
    scrapes_do_not_cut_stored_intervals_which_have_only_exported_rows needs Host,
    a_running_daemons_journal_is_copied_for_duckdb_under_the_given_host_name needs Host Duckdb,
    a_daemon_outlives_a_full_disk_and_the_next_recovers_its_store needs Host Duckdb,
}

const EVENT: &str = "page-faults";

fn report(path: &Path) -> Call {
    collector("report --format json").arg(path)
}

fn totals(path: &Path) -> Rows {
    report(path).output().success().rows()
}

/// The faults of a cgroup that can be read by now.
fn stored(path: &Path, cgroup: &str) -> u64 {
    report(path).output().rows().of(cgroup, EVENT).filter_map(|row| row.value).sum()
}

fn in_duckdb(directory: &Path, cgroup: &str) -> u64 {
    let query = format!(
        "SELECT sum(value) FROM '*.parquet' WHERE cgroup = '{cgroup}' AND event = '{EVENT}'"
    );
    duckdb(directory, &query).trim().parse().unwrap()
}

fn duckdb_gets_the_same_totals_and_what_it_rewrites_reads_the_same() {
    let (sandbox, directory) = (Sandbox::new(), tempfile::tempdir().unwrap());
    let (service, file) = (sandbox.make("db.service"), directory.path().join("run.parquet"));
    let mut worker = Worker::inside(&service);
    let options = format!(
        "-e {EVENT} -M cpus-used,mine={EVENT}*2 -I 50ms --per-cpu --depth 1 --cgroups {} -o",
        sandbox.path
    );
    let run = collector(options).arg(&file).start_as_it_is(None);
    worker.ask("touch 1000");
    wait_until("it is stored", || stored(&file, &service.path) >= 1000);
    worker.ask("touch 500");
    run.interrupt();

    let (ours, ask) = (totals(&file), |query: &str| duckdb(directory.path(), query));
    assert_touches(ours.total(&service.path, EVENT), 1500);
    let counted = ours.0.iter().filter(|row| row.status != "derived");
    let mut lines = Vec::from_iter(counted.map(|row| {
        format!("{},{},{},{}", row.cgroup, row.event, row.value.unwrap(), row.self_value.unwrap())
    }));
    lines.sort();
    let sums = ask(
        "SELECT cgroup, event, sum(value), sum(self_value) FROM 'run.parquet' WHERE status != 'derived' GROUP BY ALL ORDER BY ALL",
    );
    assert_eq!(Vec::from_iter(sums.lines()), lines);
    let own_metric = ask(
        "SELECT sum(metric)::BIGINT FROM 'run.parquet' WHERE event = 'mine' AND unit_name = 'db.service'",
    );
    assert_eq!(own_metric.trim(), (2 * ours.total(&service.path, EVENT)).to_string());
    let keys = ask("SELECT key FROM parquet_kv_metadata('run.parquet') ORDER BY ALL")
        .replace("collector.", "");
    assert_eq!(keys, "checksums\ncpu_model\nevents\nformat_version\nkernel\n");

    // DuckDB keeps a time to the microsecond.
    let timeless = |rows: Rows| {
        Vec::from_iter(
            rows.0.into_iter().map(|row| collector_tests::rows::Row { time: String::new(), ..row }),
        )
    };
    for (name, options) in [
        ("again.parquet", ""),
        ("again.csv", ""),
        ("again.json", ""),
        ("again.csv.gz", ""),
        ("zstd.parquet", "(COMPRESSION zstd)"),
        ("gzip.parquet", "(COMPRESSION gzip)"),
        ("lz4.parquet", "(COMPRESSION lz4)"),
    ] {
        ask(&format!(
            "COPY (SELECT 1 AS extra, * FROM 'run.parquet' ORDER BY time DESC, event = 'cpu-clock', event = 'mine') TO '{name}' {options}"
        ));
        assert_eq!(
            timeless(totals(&directory.path().join(name))),
            timeless(ours.clone()),
            "{name}"
        );
    }
    let all = report(directory.path()).output().success().says("counted once").rows();
    assert_eq!(all.total(&service.path, EVENT), ours.total(&service.path, EVENT));

    ask("COPY (FROM 'run.parquet') TO 'brotli.parquet' (COMPRESSION brotli)");
    report(&directory.path().join("brotli.parquet")).output().fails(1, "rewrite it with Snappy");

    // A part that comes first must not stand for the whole.
    ask("COPY (FROM 'run.parquet' WHERE event = 'cpu-clock') TO 'part.csv'");
    report(&directory.path().join("part.csv"))
        .arg(directory.path().join("run.parquet"))
        .output()
        .fails(1, "added twice");
}

fn a_killed_run_keeps_its_intervals_and_is_recovered_for_duckdb() {
    let (sandbox, directory) = (Sandbox::new(), tempfile::tempdir().unwrap());
    let (mut worker, file) = (Worker::inside(&sandbox), directory.path().join("run.parquet"));
    let run = collector(format!("-e {EVENT} -I 20ms --cgroups {} -o", sandbox.path))
        .arg(&file)
        .start_as_it_is(None);
    worker.ask("touch 1000");
    wait_until("it is stored", || stored(&file, &sandbox.path) >= 1000);
    collector("report --recover").arg(&file).output().fails(1, "still being written");
    run.signal(Signal::KILL);
    run.wait();

    let before = report(&file).output().success().says("--recover").rows();
    assert_touches(before.total(&sandbox.path, EVENT), 1000);
    collector("report --recover").arg(&file).output().success();
    assert_eq!(totals(&file), before);
    assert_eq!(in_duckdb(directory.path(), &sandbox.path), before.total(&sandbox.path, EVENT));
}

fn a_full_disk_ends_a_run_and_keeps_its_intervals() {
    let (sandbox, disk) = (Sandbox::new(), Disk::new());
    let (mut worker, file) = (Worker::inside(&sandbox), disk.path().join("run.parquet"));
    let run = collector(format!("-e {EVENT} -I 1h --cgroups {} -o", sandbox.path))
        .arg(&file)
        .start_as_it_is(None);
    worker.ask("touch 1000");
    run.signal(Signal::USR1);
    wait_until("it is stored", || stored(&file, &sandbox.path) >= 1000);
    let ballast = disk.fill();
    run.signal(Signal::INT);
    run.wait().fails(1, "No space left").says("--recover");

    let before = stored(&file, &sandbox.path);
    assert_touches(before, 1000);
    collector("report --recover").arg(&file).output().fails(1, "No space left");
    fs::remove_file(ballast).unwrap();
    collector("report --recover").arg(&file).output().success();
    assert_eq!(in_duckdb(disk.path(), &sandbox.path), before);
}

fn scrapes_do_not_cut_stored_intervals_which_have_only_exported_rows() {
    let (sandbox, directory) = (Sandbox::new(), tempfile::tempdir().unwrap());
    let mut worker = Worker::inside(&sandbox.make("below"));
    let daemon = Daemon::start(format!(
        "-e {EVENT} -I 1h --cgroups {} --store {}",
        sandbox.path,
        directory.path().display()
    ));
    for _ in 0..5 {
        worker.ask("touch 200");
        daemon.scrape();
    }
    daemon.run.interrupt();

    let rows = totals(directory.path());
    assert_eq!(rows.cgroups(), [&sandbox.path]);
    let row = rows.one(&sandbox.path, EVENT);
    assert_touches(row.self_value.unwrap(), 1000);
    let just_before =
        row.time.parse::<jiff::Timestamp>().unwrap() - std::time::Duration::from_nanos(1);
    report(directory.path()).words(format!("--to {just_before}")).output().fails(1, "no interval");
}

fn a_running_daemons_journal_is_copied_for_duckdb_under_the_given_host_name() {
    let (sandbox, directory) = (Sandbox::new(), tempfile::tempdir().unwrap());
    let (mut worker, store) = (Worker::inside(&sandbox), directory.path().join("store"));
    let mut call =
        collector(format!("serve -e {EVENT} -I 50ms --cgroups {} --store", sandbox.path));
    call.0.env("COLLECTOR_HOST_NAME", "node-7.example");
    let daemon = Daemon::of(call.arg(&store));
    worker.ask("touch 1000");
    wait_until("it is stored", || stored(&store, &sandbox.path) >= 1000);

    let snapshot =
        |to: &Path| collector("report --snapshot").arg(&store).arg("-o").arg(to).output();
    snapshot(&store.join("copy.parquet")).fails(2, "count twice");
    snapshot(&directory.path().join("copy.csv")).fails(2, "only Parquet");
    snapshot(&directory.path().join("copy.parquet")).success();
    assert_touches(in_duckdb(directory.path(), &sandbox.path), 1000);
    let hosts = duckdb(directory.path(), "SELECT DISTINCT host FROM 'copy.parquet'");
    assert_eq!(hosts, "node-7.example\n");

    worker.ask("touch 500");
    daemon.run.interrupt();
    assert_touches(in_duckdb(&store, &sandbox.path), 1500);
    let [file] = &Vec::from_iter(fs::read_dir(&store).unwrap().flatten())[..] else { panic!() };
    assert!(file.file_name().to_str().unwrap().starts_with("node-7-example_"));
    snapshot(&directory.path().join("copy.parquet")).fails(1, "no journal");

    let mut call = collector("-e cs -d 1ms --format json --host-name").arg("=n\u{1b}");
    call.0.env("COLLECTOR_HOST_NAME", "other");
    assert_eq!(call.output().success().rows().0[0].host, "%3Dn%1B");
    collector("--host-name").arg(" ").output().fails(2, "1 to 253 bytes");
}

fn a_daemon_outlives_a_full_disk_and_the_next_recovers_its_store() {
    let (sandbox, disk) = (Sandbox::new(), Disk::new());
    let (mut worker, store) = (Worker::inside(&sandbox), disk.path().join("store"));
    let options =
        format!("-e {EVENT} -I 100ms --cgroups {} --store {}", sandbox.path, store.display());
    let daemon = Daemon::start(&options);
    worker.ask("touch 1000");
    wait_until("it is stored", || stored(&store, &sandbox.path) >= 1000);
    let ballast = disk.fill();
    wait_until("it has failed", || {
        daemon.scrape().find("collector_errors_total", &[("part", "store")]).unwrap().value > 0.0
    });
    assert_touches(stored(&store, &sandbox.path), 1000);

    fs::remove_file(ballast).unwrap();
    let length = || totals(&store).one(&sandbox.path, EVENT).duration_ns;
    let when_full = length();
    wait_until("it stores again", || length() > when_full);
    worker.ask("touch 500");
    wait_until("it is stored", || stored(&store, &sandbox.path) >= 1500);
    daemon.kill();
    Daemon::start(&options).run.interrupt();
    assert_touches(in_duckdb(&store, &sandbox.path), 1500);
    assert!(
        fs::read_dir(store)
            .unwrap()
            .all(|entry| entry.unwrap().path().extension().unwrap() == "parquet")
    );
}
