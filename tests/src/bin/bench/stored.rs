//! How the time and the memory of `report` grow with the rows that it reads, and `explain` beside it.

use std::{fs, path::Path, thread::sleep, time::Duration};

use collector_tests::{
    cgroup::Sandbox,
    daemon::Daemon,
    fleet,
    inspect::time_and_memory,
    peers::{Peers, duckdb},
    run::collector,
};

use crate::{
    serve::busy_pods,
    sheet::{Series, Sheet},
    tools::Bench,
};

const PODS: u64 = 250;
const INTERVALS: [u64; 2] = [100, 1000];

pub fn measure(bench: &Bench, sheet: &mut Sheet) {
    let (directory, rows) =
        (tempfile::tempdir().unwrap(), INTERVALS.map(|intervals| intervals * (2 * PODS + 1) * 3));
    let file =
        |intervals: u64, format: &str| directory.path().join(format!("{intervals}.{format}"));
    let mut formats = vec!["csv"];
    match Peers::Duckdb.are_there() {
        true => formats.extend(["parquet", "json"]),
        false => println!(
            "Parquet and JSON Lines are left out: cargo xtask test fetches DuckDB, which makes them"
        ),
    }
    for intervals in INTERVALS {
        fleet::write_csv(&file(intervals, "csv"), "node", (PODS, intervals), 1);
        for format in &formats[1..] {
            duckdb(
                directory.path(),
                &format!("COPY (FROM '{intervals}.csv') TO '{intervals}.{format}'"),
            );
        }
    }
    for format in formats {
        sheet.section(&format!("report, reading {format}"));
        let [time, memory] = bench.turns(INTERVALS, |intervals| {
            Some(time_and_memory(collector("report").arg(file(intervals, format))))
        });
        for (index, rows) in rows.iter().enumerate() {
            sheet.result(format!("{rows} rows"), &time[index], "ms");
            sheet.result(format!("{rows} rows, memory"), &memory[index], "MB");
        }
        sheet.target("time, for ten times the rows", &time[1].over(&time[0]), "", 11.0);
        sheet.target("memory, for ten times the rows", &memory[1].over(&memory[0]), "", 1.5);
    }
}

/// A real store with as many intervals as an hour has at the default of ten seconds.
pub fn explain(bench: &Bench, sheet: &mut Sheet) {
    let (sandbox, directory) = (Sandbox::new(), tempfile::tempdir().unwrap());
    let store = directory.path().join("store");
    let (workers, names) = busy_pods(&sandbox, directory.path(), 300, 300);
    let daemon =
        Daemon::start(format!("--neighbours -I 200ms {names} --store {}", store.display()));
    sleep(360 * collector_tests::ms(200));
    daemon.run.interrupt();
    drop(workers);

    sheet.section("explain: 360 intervals of 300 pods and their containers");
    let page = format!("explain -o {}", directory.path().join("page.html").display());
    let bench = Bench { rounds: bench.rounds.min(3), ..bench.clone() };
    let [time, memory] = bench.turns(["report", "explain", &page], |words| {
        Some(time_and_memory(collector(words).arg(&store)))
    });
    for (index, name) in ["report", "explain", "explain's page"].into_iter().enumerate() {
        sheet.result(name, &time[index], "ms");
        sheet.result(format!("{name}, memory"), &memory[index], "MB");
    }
    sheet.target("explain / report", &time[1].over(&time[0]), "", 2.0);
    sheet.result("explain's page / report", &time[2].over(&time[0]), "");
}

/// It has a minute for each round, at the default interval.
pub fn week(bench: &Bench, sheet: &mut Sheet) {
    const INTERVALS_IN_A_WEEK: f64 = 7.0 * 8640.0;
    const GIB: f64 = (1u64 << 30) as f64;
    let (sandbox, directory) = (Sandbox::new(), tempfile::tempdir().unwrap());
    let (workers, names) = busy_pods(&sandbox, directory.path(), 300, 300);
    // Four events that vary as much as hardware counters do.
    let clocks = String::from_iter((0..4).map(|index| format!(",task-clock/name=c{index}/")));
    let variants = [
        ("the default events", String::new()),
        ("--neighbours", "--neighbours".into()),
        ("and four more events", format!("--neighbours -e cpu-clock,cs,faults{clocks}")),
    ];
    let store = |index: usize| directory.path().join(format!("store-{index}"));
    let start = |index, more: &str| {
        let selection = format!("--cgroups {} --depth all {names}", sandbox.path);
        Daemon::start(format!("{selection} {more} --store {}", store(index).display()))
    };
    let daemons =
        Vec::from_iter(variants.iter().enumerate().map(|(index, (_, more))| start(index, more)));
    sleep(bench.rounds * Duration::from_secs(60));
    daemons.into_iter().for_each(|daemon| _ = daemon.run.interrupt());
    drop(workers);

    sheet.section("serve --store: 300 busy pods and their containers");
    let size = |file: &Path| fs::metadata(file).unwrap().len() as f64;
    for (index, (name, _)) in variants.iter().enumerate() {
        let files =
            Vec::from_iter(fs::read_dir(store(index)).unwrap().flatten().map(|own| own.path()));
        let bytes: f64 = files.iter().map(|file| size(file)).sum();
        let per_interval = bytes / f64::from(6 * bench.rounds);
        let mut result =
            |what, value, unit| sheet.result(format!("{name}: {what}"), &Series(vec![value]), unit);
        result("an interval", per_interval / 1e3, "kB");
        result("a week of such intervals", per_interval * INTERVALS_IN_A_WEEK / GIB, "GiB");

        // A newer file takes the store over its limit, so that its first file is merged.
        let first = files.iter().min().unwrap();
        let before = size(first);
        let newer = store(index).join("a_20990101T000000.000Z.parquet");
        fs::File::create(&newer).unwrap().set_len(1 << 30).unwrap();
        let limit = (bytes as u64 + (1 << 30) - 1) / 1000;
        let options = format!("-e cs -I 1s --cgroups / --store-size {limit}kB --store");
        let daemon = Daemon::of(collector("serve").words(options).arg(store(index)));
        collector_tests::wait_until("it is merged", || size(first) < before);
        daemon.run.interrupt();
        let merged = per_interval * size(first) / before * INTERVALS_IN_A_WEEK / GIB;
        // A quarter of the store is never merged.
        sheet.target(
            format!("{name}: a week, merged into minutes"),
            &Series(vec![merged]),
            "GiB",
            0.75,
        );
    }
}
