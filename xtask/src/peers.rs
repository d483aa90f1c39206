//! Other projects' programs, which some tests run. A test that lacks one says so.

use std::{
    fs,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::Result;

use crate::{
    chart, conda, kernel_source, perf_releases,
    shell::{Run as _, as_root, tools},
    vm::packages,
};

const KUBERNETES: &str = "1.34";
const DUCKDB: &str = "1.5";

/// Gets what can be had. The servers are unpacked, so that no service starts, and the tests find
/// them in `peers` beside their own `programs`.
pub fn get(programs: &Path) {
    let link = |name, directory| link(programs, name, directory);
    // Debian's Prometheus is built without Kubernetes' service discovery.
    let cluster = from_conda("server", &["etcd", "prometheus"]);
    for (what, outcome) in [
        ("perf and libpfm4", install_perf()),
        ("the kernel's event tables", get_kernel_tables(programs)),
        ("Prometheus", link("debian", prometheus())),
        (
            "DuckDB",
            link(
                "duckdb",
                conda::programs(&format!("duckdb-{DUCKDB}"), &[&format!("duckdb-cli={DUCKDB}")]),
            ),
        ),
        ("Perfetto", link("perfetto", perfetto())),
        ("pprof", link("pprof", pprof())),
        ("Helm", link("helm", chart::helm())),
        ("kube-apiserver", link("cluster", cluster)),
    ] {
        if let Err(error) = outcome {
            println!("going on without {what}: {error:#}");
        }
    }
}

pub fn get_kernel_tables(programs: &Path) -> Result<()> {
    link(programs, "pmu-events", kernel_source::reference_tables())?;
    link(programs, "newest-pmu-events", kernel_source::newest_tables())?;
    link(programs, "perf-tests", kernel_source::reference_tests())?;
    link(programs, "perf", perf_releases::unpack())
}

fn link(programs: &Path, name: &str, directory: Result<PathBuf>) -> Result<()> {
    let links = programs.join("peers");
    fs::create_dir_all(&links)?;
    let _ = fs::remove_file(links.join(name));
    Ok(symlink(std::path::absolute(directory?)?, links.join(name))?)
}

pub fn kubelet() -> Result<PathBuf> {
    Ok(from_conda("node", &[])?.join("kubelet"))
}

fn install_perf() -> Result<()> {
    const PACKAGES: [&str; 2] = ["linux-perf", "libpfm4"];
    let status = Command::new("dpkg").arg("--status").args(PACKAGES).output();
    if !Path::new("/etc/debian_version").exists() || status?.status.success() {
        return Ok(());
    }
    println!("installing {}, which some tests need", PACKAGES.join(" and "));
    as_root("apt-get")?.args(["update", "--quiet"]).run()?;
    as_root("apt-get")?.args(["install", "--yes", "--no-install-recommends"]).args(PACKAGES).run()
}

/// Its makers' Python package, for the protobuf definitions in it.
fn perfetto() -> Result<PathBuf> {
    let directory = tools().join("perfetto");
    if !directory.join("perfetto").exists() {
        Command::new("python3")
            .args(["-m", "pip", "install", "--quiet", "perfetto", "protobuf", "--target"])
            .arg(&directory)
            .run()?;
    }
    Ok(directory)
}

fn prometheus() -> Result<PathBuf> {
    let directory = tools().join("prometheus");
    if !directory.join("promtool").exists() {
        fs::create_dir_all(&directory)?;
        packages::programs("prometheus", &["prometheus", "promtool"], &directory)?;
    }
    Ok(directory)
}

fn pprof() -> Result<PathBuf> {
    let directory = tools().join("pprof");
    if !directory.join("pprof").exists() {
        fs::create_dir_all(&directory)?;
        packages::programs("golang-1.19-go", &["pprof"], &directory)?;
    }
    Ok(directory)
}

/// The directory of the programs in one part of Kubernetes, and in the `others` packages.
fn from_conda(part: &str, others: &[&str]) -> Result<PathBuf> {
    let package = format!("kubernetes-{part}={KUBERNETES}");
    conda::programs(
        &format!("kubernetes-{KUBERNETES}-{part}"),
        &[&["--no-deps", &package], others].concat(),
    )
}
