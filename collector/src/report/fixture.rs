//! Stored runs for tests.

use std::{fs, path::Path};

use tempfile::TempDir;

use crate::{
    model::Report,
    output::{Format, Writer},
    stored::tests::{counted, report},
};

/// A directory with a CSV file for each run, named `0.csv`, `1.csv` and so on.
pub struct Runs(TempDir);

impl Runs {
    pub fn new(runs: &[(&str, &[Report])]) -> Self {
        let directory = tempfile::tempdir().unwrap();
        for (index, (host, reports)) in runs.iter().enumerate() {
            let mut writer = Writer::new(
                fs::File::create(directory.path().join(format!("{index}.csv"))).unwrap(),
                Format::Csv,
            );
            writer.set_host(host);
            reports.iter().for_each(|report| writer.write(report).unwrap());
        }
        Self(directory)
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }
}

/// `/a/x` has `cycles` of its own, and each other cgroup a power of ten.
pub fn tree(second: u64, cycles: u64) -> Report {
    let both = |value, own| [counted(2 * value, 2 * own), counted(value, own)];
    report(
        second,
        &[
            ("/", both(1110 + cycles, 1000)),
            ("/a", both(10 + cycles, 10)),
            ("/a/x", both(cycles, cycles)),
            ("/b", both(100, 100)),
            ("(idle)", both(7, 7)),
        ],
    )
}
