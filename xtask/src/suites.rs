//! Building as the user, and running as root what needs it.

use std::{
    ffi::OsString,
    os::unix::process::CommandExt as _,
    path::{Path, PathBuf},
};

use anyhow::{Context as _, Result};

use crate::{
    installs, peers,
    shell::{Run as _, as_root, cargo, root},
};

/// The packages whose programs the tests and the benchmark run.
pub const PACKAGES: [&str; 4] = ["--package", "collector", "--package", "collector-tests"];

/// Where cargo puts what it builds, which the user may have chosen.
pub fn target_directory() -> Result<PathBuf> {
    let metadata = cargo().args(["metadata", "--format-version=1", "--no-deps"]).text()?;
    let metadata: serde_json::Value = serde_json::from_str(&metadata)?;
    metadata["target_directory"]
        .as_str()
        .map(PathBuf::from)
        .context("cargo names no target directory")
}

/// Builds the programs of the tests, and returns their directory.
pub fn build() -> Result<PathBuf> {
    cargo().args(["build", "--locked", "--bins", "--examples"]).args(PACKAGES).run()?;
    Ok(target_directory()?.join("debug"))
}

pub fn test(filter: Option<&str>) -> Result<()> {
    let programs = build()?;
    peers::get(&programs);
    if filter.is_none_or(|filter| filter.starts_with("installed")) {
        installs::prepare(&programs)?;
    }
    if filter.is_none() {
        cargo().args(["test", "--locked"]).args(PACKAGES).run()?;
    }
    as_root(programs.join("blackbox"))?.args(filter).current_dir(root()).run()
}

pub fn storm(seed: u64, steps: u64) -> Result<()> {
    let settings =
        [format!("COLLECTOR_STORM_SEED={seed}"), format!("COLLECTOR_STORM_STEPS={steps}")];
    as_root("env")?.args(settings).arg(build()?.join("blackbox")).arg("storm::").run()
}

/// Becomes the program, so that Ctrl-C and the exit code are its own.
pub fn run_in_release(program: &str, arguments: &[OsString]) -> Result<()> {
    let packages = if program == "collector" { &PACKAGES[..2] } else { &PACKAGES };
    let bins = ["collector", "workload", "confine", program]
        .into_iter()
        .filter(|&bin| program != "collector" || bin == program);
    cargo()
        .args(["build", "--locked", "--release"])
        .args(packages)
        .args(bins.flat_map(|bin| ["--bin", bin]))
        .run()?;
    let path = target_directory()?.join(Path::new("release").join(program));
    Err(as_root(&path)?.args(arguments).exec())
        .with_context(|| format!("cannot run {}", path.display()))
}
