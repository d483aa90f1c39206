//! Container images for a guest that reaches no registry, in the format of `docker save`.

use std::{fs, path::Path, process::Command};

use anyhow::{Context as _, Result};
use serde_json::json;

use super::initramfs::copy_libraries;
use crate::shell::{Run as _, copy};

/// The names and entry points. All have the same files.
const IMAGES: [(&str, &[&str]); 3] = [
    // The same place and entry point as in deploy/Dockerfile.
    ("collector", &["/usr/local/bin/collector"]),
    ("workload", &["/usr/local/bin/workload"]),
    ("pause", &["/usr/local/bin/workload", "nap 1 86400000000"]),
];

/// Writes an archive of the images `localhost/NAME:test`.
pub fn build(programs: &Path, archive: &Path) -> Result<()> {
    let scratch = archive.with_extension("parts");
    let (files, parts) = (scratch.join("files"), scratch.join("parts"));
    for name in ["collector", "workload"] {
        copy(&programs.join(name), &files, &format!("usr/local/bin/{name}"))?;
    }
    copy_libraries(programs, &files)?;
    fs::create_dir_all(&parts)?;
    pack(&files, &parts.join("layer.tar"))?;
    let sum = Command::new("sha256sum").arg("layer.tar").current_dir(&parts).text()?;
    let digest = format!("sha256:{}", sum.split(' ').next().context("sha256sum said nothing")?);

    let mut manifest = Vec::new();
    for (name, entry_point) in IMAGES {
        let config = json!({
            "architecture": "amd64",
            "os": "linux",
            "config": {"Entrypoint": entry_point},
            "rootfs": {"type": "layers", "diff_ids": [digest]},
        });
        fs::write(parts.join(format!("{name}.json")), config.to_string())?;
        manifest.push(json!({
            "Config": format!("{name}.json"),
            "RepoTags": [format!("localhost/{name}:test")],
            "Layers": ["layer.tar"],
        }));
    }
    fs::write(parts.join("manifest.json"), json!(manifest).to_string())?;
    pack(&parts, archive)?;
    Ok(fs::remove_dir_all(scratch)?)
}

fn pack(directory: &Path, archive: &Path) -> Result<()> {
    let names = fs::read_dir(directory)?.map(|entry| Ok(entry?.file_name()));
    Command::new("tar")
        .args(["--create", "--owner=0", "--group=0", "--file"])
        .arg(archive)
        .arg("--directory")
        .arg(directory)
        .args(names.collect::<Result<Vec<_>>>()?)
        .run()
}
