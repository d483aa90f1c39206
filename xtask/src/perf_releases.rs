//! The releases of perf whose output `collector stat` follows. They are unpacked from Debian's
//! packages, because the installed perf can be of any release.

use std::{fs, path::PathBuf, process::Command};

use anyhow::Result;

use crate::{
    arch::Arch,
    kernel_source::{REFERENCE, reference_suite},
    shell::{Run as _, tools},
    vm::packages::Apt,
};

pub const RELEASES: [&str; 2] = ["6.1", REFERENCE];

/// A directory with a tree for each release. A tree has `usr/bin/perf`, and the libraries that the
/// installed perf may not have brought.
pub fn unpack() -> Result<PathBuf> {
    let directory = tools().join("perf");
    if directory.exists() {
        return Ok(directory);
    }
    let [older, newer] = RELEASES;
    let suite = reference_suite()?;
    let packages: [(_, _, &[_]); 3] = [
        (older, "bookworm", &["linux-perf", "libperl5.36", "libpython3.11"]),
        (newer, suite, &["linux-perf"]),
        (newer, suite.trim_end_matches("-backports"), &["libtraceevent1"]),
    ];
    let [work, trees] = ["work", "trees"].map(|end| directory.with_extension(end));
    fs::create_dir_all(&trees)?;
    for (release, suite, names) in packages {
        let apt = Apt::for_suite(suite, Arch::NATIVE)?;
        for name in names {
            let archive = apt.download(name, &work)?;
            Command::new("dpkg-deb")
                .arg("--extract")
                .arg(archive)
                .arg(trees.join(release))
                .run()?;
        }
    }
    fs::rename(trees, &directory)?;
    fs::remove_dir_all(work)?;
    Ok(directory)
}
