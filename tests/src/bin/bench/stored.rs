//! How the time and the memory of `report` grow with the rows that it reads.

use std::{
    path::Path,
    process::{Command, Stdio},
    time::Instant,
};

use collector_tests::{
    fleet,
    peers::{Peers, duckdb},
    program,
};

use crate::{sheet::Sheet, tools::Bench};

const PODS: u64 = 250;
const INTERVALS: [u64; 2] = [100, 1000];

/// Milliseconds, and the most megabytes that were resident.
#[expect(clippy::zombie_processes, reason = "wait4 reaps it, and gives its memory too")]
fn report(file: &Path) -> Option<[f64; 2]> {
    let began = Instant::now();
    let child = Command::new(program("collector"))
        .arg("report")
        .arg(file)
        .stdout(Stdio::null())
        .spawn()
        .unwrap();
    let mut status = 0;
    // SAFETY: zeros are a valid `rusage`, and both pointers outlive the call.
    let usage = unsafe {
        let mut usage = std::mem::zeroed();
        libc::wait4(child.id() as i32, &mut status, 0, &mut usage);
        usage
    };
    (status == 0)
        .then(|| [began.elapsed().as_secs_f64() * 1e3, usage.ru_maxrss as f64 * 1024.0 / 1e6])
}

pub fn measure(bench: &Bench, sheet: &mut Sheet) {
    let (folder, rows) =
        (tempfile::tempdir().unwrap(), INTERVALS.map(|intervals| intervals * (2 * PODS + 1) * 3));
    let file = |intervals: u64, format: &str| folder.path().join(format!("{intervals}.{format}"));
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
                folder.path(),
                &format!("COPY (FROM '{intervals}.csv') TO '{intervals}.{format}'"),
            );
        }
    }
    for format in formats {
        sheet.section(&format!("report, reading {format}"));
        let [time, memory] = bench.turns(INTERVALS, |intervals| report(&file(intervals, format)));
        for (index, rows) in rows.iter().enumerate() {
            sheet.figure(format!("{rows} rows"), &time[index], "ms");
            sheet.figure(format!("{rows} rows, memory"), &memory[index], "MB");
        }
        sheet.target("time, for ten times the rows", &time[1].over(&time[0]), "", 11.0);
        sheet.target("memory, for ten times the rows", &memory[1].over(&memory[0]), "", 1.5);
    }
}
