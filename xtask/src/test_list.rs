//! Which tests match a name, and what the black-box tests among them need.

use std::{fs, process::Command};

use anyhow::{Context as _, Result, bail};

use crate::shell::{Run as _, root};

/// The needs, from the black-box tests' `needs.rs`, that `peers::get` meets.
const PEERS: [&str; 9] = [
    "KernelTables",
    "PerfReleases",
    "Perf",
    "Libpfm",
    "Prometheus",
    "Duckdb",
    "Perfetto",
    "Pprof",
    "Cluster",
];
/// Those that `installs::prepare` meets.
const INSTALLS: [&str; 2] = ["Installed", "Packages"];
/// A test with one of these is ignored outside `cargo xtask vm`.
const GUESTS: [&str; 3] = ["Guest", "Node", "ExactPmu"];

/// The slow preparations that some black-box tests need.
#[derive(Default)]
pub struct Preparations {
    pub peers: bool,
    pub installs: bool,
}

/// The tests of a test program whose names contain `name`.
pub fn matching(program: &mut Command, name: &str) -> Result<Vec<String>> {
    let list = program.args(["--list", name]).text()?;
    Ok(list.lines().filter_map(|line| line.strip_suffix(": test")).map(String::from).collect())
}

pub fn preparations_for(blackbox_tests: &[String]) -> Result<Preparations> {
    let mut preparations = Preparations::default();
    for test in blackbox_tests {
        let needs = declared_needs(test)?;
        let has_any = |names: &[&str]| needs.iter().any(|need| names.contains(&need.as_str()));
        if !has_any(&GUESTS) {
            preparations.peers |= has_any(&PEERS);
            preparations.installs |= has_any(&INSTALLS);
        }
    }
    Ok(preparations)
}

/// Reads a test's entry, `NAME needs A B,`, in the `tests!` list at the top of its module.
fn declared_needs(test: &str) -> Result<Vec<String>> {
    let (module, function) = test.rsplit_once("::").context("a black-box test has no module")?;
    let stem = root().join("tests/src/bin/blackbox").join(module.replace("::", "/"));
    let file = if stem.is_dir() { stem.join("mod.rs") } else { stem.with_extension("rs") };
    let source =
        fs::read_to_string(&file).with_context(|| format!("cannot read {}", file.display()))?;
    let list = source.split_once("tests! {").and_then(|(_, rest)| rest.split('}').next());
    for entry in list.unwrap_or_default().split(',') {
        let mut words = entry.split_whitespace().skip_while(|&word| word != function);
        if words.next().is_some() {
            return Ok(words.skip(1).map(String::from).collect());
        }
    }
    bail!("the `tests!` list of {} lacks {function}", file.display())
}
