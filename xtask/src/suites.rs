//! Building as the user, and running as root what needs it.

use std::{
    ffi::OsString,
    os::unix::process::CommandExt as _,
    panic::resume_unwind,
    path::{Path, PathBuf},
    process::Command,
    thread,
};

use anyhow::{Context as _, Result, ensure};

use crate::{
    installs, peers,
    shell::{Run as _, as_root, cargo, root},
    test_list,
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
    cargo_build().run()?;
    Ok(target_directory()?.join("debug"))
}

pub fn test_all() -> Result<()> {
    let programs = target_directory()?.join("debug");
    // Downloads and the last crate of each build leave a CPU idle, so the two overlap.
    thread::scope(|scope| {
        let prepared = scope.spawn(|| {
            peers::get(&programs);
            installs::prepare(&programs)
        });
        let built = cargo_build().arg("--tests").run();
        built.and(prepared.join().unwrap_or_else(|panic| resume_unwind(panic)))
    })?;
    cargo_test().run()?;
    cargo().args(["test", "--locked", "--package", "xtask"]).run()?;
    as_root(programs.join("blackbox"))?.current_dir(root()).run()
}

/// Runs the unit and black-box tests whose names contain `name`, and prepares only what they need.
pub fn test_matching(name: &str) -> Result<()> {
    let programs = build()?;
    let blackbox = programs.join("blackbox");
    let blackbox_tests = test_list::matching(&mut Command::new(&blackbox), name)?;
    let unit_tests = test_list::matching(cargo_test().args(["--tests", "--"]), name)?;
    ensure!(
        !unit_tests.is_empty() || !blackbox_tests.is_empty(),
        "no unit test or black-box test has {name:?} in its name; `cargo test -- --list` and `{} \
         --list` show the names",
        blackbox.display()
    );
    if !unit_tests.is_empty() {
        cargo_test().args(["--tests", "--", name]).run()?;
    }
    if blackbox_tests.is_empty() {
        return Ok(());
    }
    let preparations = test_list::preparations_for(&blackbox_tests)?;
    if preparations.peers {
        peers::get(&programs);
    }
    if preparations.installs {
        installs::prepare(&programs)?;
    }
    as_root(blackbox)?.arg(name).current_dir(root()).run()
}

fn cargo_build() -> Command {
    let mut command = cargo();
    command.args(["build", "--locked", "--bins", "--examples"]).args(PACKAGES);
    command
}

fn cargo_test() -> Command {
    let mut command = cargo();
    command.args(["test", "--locked"]).args(PACKAGES);
    command
}

pub fn check_events() -> Result<()> {
    let programs = build()?;
    peers::get_kernel_tables(&programs)?;
    let settings = ["COLLECTOR_CHECK_ALL=1", "COLLECTOR_REQUIRE=StandIn,KernelTables,Libpfm"];
    as_root("env")?.args(settings).arg(programs.join("blackbox")).arg("pmu::tables::").run()
}

pub fn storm(seed: u64, steps: u64) -> Result<()> {
    let settings =
        [format!("COLLECTOR_STORM_SEED={seed}"), format!("COLLECTOR_STORM_STEPS={steps}")];
    as_root("env")?.args(settings).arg(build()?.join("blackbox")).arg("storm::").run()
}

pub fn sampling(runs: u64, seconds: u64) -> Result<()> {
    let settings =
        [format!("COLLECTOR_SAMPLING_RUNS={runs}"), format!("COLLECTOR_SAMPLING_MS={seconds}000")];
    let test = "sampling::accuracy::known_counts";
    as_root("env")?.args(settings).arg(build()?.join("blackbox")).arg(test).run()
}

pub fn scenes(seed: u64, count: u64) -> Result<()> {
    let settings = [
        format!("COLLECTOR_SCENES={count}"),
        format!("COLLECTOR_SCENES_SEED={seed}"),
        "COLLECTOR_REQUIRE=TwoCpus,Disk,Psi,MemoryLimits,Quota,Redis".into(),
    ];
    as_root("env")?.args(settings).arg(build()?.join("blackbox")).arg("many_scenes").run()
}

pub fn comparisons(count: u64) -> Result<()> {
    let setting = format!("COLLECTOR_COMPARISONS={count}");
    as_root("env")?.arg(setting).arg(build()?.join("blackbox")).arg("many_comparisons").run()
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
