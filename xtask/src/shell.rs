//! Running other programs.

use std::{
    env,
    ffi::OsStr,
    fs,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use anyhow::{Context as _, Result, ensure};

/// The top of the checkout.
pub fn root() -> PathBuf {
    let manifest = Path::new(env!("CARGO_MANIFEST_DIR"));
    manifest.parent().unwrap_or(manifest).to_owned()
}

/// Where tools and kernels are kept between runs.
pub fn tools() -> PathBuf {
    env::var_os("COLLECTOR_TOOLS").map_or_else(|| root().join("target/tools"), PathBuf::from)
}

pub fn cargo() -> Command {
    let mut cargo = Command::new(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    cargo.current_dir(root());
    cargo
}

pub fn is_installed(program: &str) -> bool {
    let path = env::var_os("PATH").unwrap_or_default();
    env::split_paths(&path).any(|directory| directory.join(program).is_file())
}

/// `program`, run as root: through `sudo` unless we are root already.
pub fn as_root(program: impl AsRef<OsStr>) -> Result<Command> {
    if rustix::process::geteuid().is_root() {
        return Ok(Command::new(program));
    }
    ensure!(is_installed("sudo"), "this needs root, and there is no sudo: run it as root");
    let mut sudo = Command::new("sudo");
    sudo.arg("--preserve-env=CI").arg(program);
    Ok(sudo)
}

/// Copies a file to the path `to` of the file system whose root is `top`.
pub fn copy(from: &Path, top: &Path, to: &str) -> Result<()> {
    let to = top.join(to.trim_start_matches('/'));
    fs::create_dir_all(to.parent().unwrap_or(top))?;
    fs::copy(from, to).map(drop).with_context(|| format!("cannot copy {}", from.display()))
}

pub trait Run {
    /// Runs to the end; any status but 0 is an error.
    fn run(&mut self) -> Result<()>;
    /// The same, returning the standard output.
    fn text(&mut self) -> Result<String>;
}

impl Run for Command {
    fn run(&mut self) -> Result<()> {
        let status = self.status().with_context(|| format!("cannot run {self:?}"))?;
        ensure!(status.success(), "{self:?} failed: {status}");
        Ok(())
    }

    fn text(&mut self) -> Result<String> {
        self.stderr(Stdio::inherit());
        let output = self.output().with_context(|| format!("cannot run {self:?}"))?;
        ensure!(output.status.success(), "{self:?} failed: {}", output.status);
        Ok(String::from_utf8_lossy(&output.stdout).trim().to_owned())
    }
}
