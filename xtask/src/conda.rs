//! Tools from conda-forge, kept in the tools directory.

use std::{fs, path::PathBuf, process::Command};

use anyhow::{Result, ensure};

use crate::shell::{Run as _, is_installed, tools};

/// The environment of this name, which `words` describe.
pub fn environment(name: &str, words: &[&str]) -> Result<PathBuf> {
    let prefix = tools().join(name);
    if !prefix.exists() {
        ensure!(is_installed("micromamba"), "{name} comes from conda-forge: install micromamba");
        Command::new("micromamba")
            .args(["create", "--quiet", "--yes", "--channel", "conda-forge", "--prefix"])
            .arg(&prefix)
            .args(words)
            .run()
            .inspect_err(|_| _ = fs::remove_dir_all(&prefix))?;
    }
    Ok(prefix)
}

/// The directory of its programs.
pub fn programs(name: &str, words: &[&str]) -> Result<PathBuf> {
    Ok(environment(name, words)?.join("bin"))
}
