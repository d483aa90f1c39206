//! How the time and the memory of `report` grow with the rows that it reads, and `explain` beside it.

use collector_tests::{
    cgroup::Sandbox,
    daemon::Daemon,
    fleet,
    inspect::time_and_memory,
    peers::{Peers, duckdb},
    run::collector,
};

use crate::{serve::busy_pods, sheet::Sheet, tools::Bench};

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
    std::thread::sleep(360 * collector_tests::ms(200));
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
