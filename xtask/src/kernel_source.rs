//! The Linux kernel's tables of events and perf's tests, from Debian's source packages. They are
//! under the GPL, so they are fetched when they are needed, and are never part of this repository
//! or of a program.

use std::{fs, path::PathBuf, process::Command};

use anyhow::{Context as _, Result};

use crate::{
    arch::Arch,
    shell::{Run as _, tools},
    vm::packages::Apt,
};

/// The release whose tables and tests are the reference.
pub const REFERENCE: &str = "6.12";

/// A directory with `x86`, `arm64`, the licence `GPL-2.0`, and `SOURCE`, which names the package.
pub fn reference_tables() -> Result<PathBuf> {
    tables(reference_suite()?, REFERENCE)
}

/// That release's shell scripts that test `perf stat`.
pub fn reference_tests() -> Result<PathBuf> {
    Ok(reference_tables()?.join("perf-tests"))
}

/// Its perf runs here, and was built from its kernel source.
pub fn reference_suite() -> Result<&'static str> {
    let is_bookworm = fs::read_to_string("/etc/os-release")?.contains("VERSION_CODENAME=bookworm");
    Ok(if is_bookworm { "bookworm-backports" } else { "trixie" })
}

/// The same, from the latest release that Debian has for its stable one.
pub fn newest_tables() -> Result<PathBuf> {
    tables("trixie-backports", "")
}

fn tables(suite: &str, release: &str) -> Result<PathBuf> {
    let directory = tools().join(format!("pmu-events-{suite}"));
    if directory.join("perf-tests").exists() {
        return Ok(directory);
    }
    let _ = fs::remove_dir_all(&directory);
    let apt = Apt::for_suite(suite, Arch::NATIVE)?;
    let names = apt.package_names(&format!("linux-source-{release}"))?;
    let numbers =
        |name: &str| -> Vec<u32> { name.split(['-', '.']).flat_map(str::parse).collect() };
    let package = names.iter().max_by_key(|name| numbers(name));
    let package = package.with_context(|| format!("Debian's {suite} has no kernel source"))?;

    let work = directory.with_extension("work");
    let archive = apt.download(package, &work)?;
    let script = r#"set -eu -o pipefail
        dpkg-deb --fsys-tarfile "$1" | tar -xO "./usr/src/$2.tar.xz" |
            tar -xJ --strip-components=1 "$2/tools/perf/"{pmu-events/arch,tests/shell} "$2/LICENSES/preferred/GPL-2.0"
        mkdir tables
        mv tools/perf/tests/shell tables/perf-tests
        mv tools/perf/pmu-events/arch/{x86,arm64} LICENSES/preferred/GPL-2.0 tables
        dpkg-deb --show --showformat='${Package} ${Version}\n' "$1" > tables/SOURCE"#;
    Command::new("bash")
        .args(["-c", script, "bash"])
        .arg(archive)
        .arg(package)
        .current_dir(&work)
        .run()?;
    fs::rename(work.join("tables"), &directory)?;
    fs::remove_dir_all(work)?;
    Ok(directory)
}
