//! Prints the five busiest cgroups, once a second, three times.
//!
//! ```sh
//! cargo build --example busiest && sudo target/debug/examples/busiest
//! ```

use std::{cmp::Reverse, thread::sleep, time::Duration};

use collector::{Collector, IDLE, Report};

fn main() {
    if let Err(error) = watch() {
        eprintln!("{error}");
        std::process::exit(1);
    }
}

fn watch() -> collector::Result<()> {
    let collector = Collector::builder().events("cpu-clock,page-faults").start()?;
    for _ in 0..2 {
        sleep(Duration::from_secs(1));
        print(&collector.report()?);
    }
    sleep(Duration::from_secs(1));
    let stopped = collector.stop()?;
    print(&stopped.report);
    stopped.warnings.iter().for_each(|warning| eprintln!("warning: {warning}"));
    Ok(())
}

fn print(report: &Report) {
    // `self_value` leaves out what other rows hold, so a slice does not outrank its own services.
    let own = |row: collector::Row<'_>, event: usize| row.counts()[event].self_value.unwrap_or(0);
    let mut rows: Vec<_> = report.rows().filter(|row| row.cgroup() != IDLE).collect();
    rows.sort_by_key(|&row| Reverse(own(row, 0)));
    println!("in {:.3?}:", report.duration());
    for row in rows.into_iter().take(5) {
        let cpu = Duration::from_nanos(own(row, 0));
        println!("{cpu:>10.1?} {:>8} faults  {}", own(row, 1), row.cgroup());
    }
}
