//! Finds the commit that `collector --version` gives.

use std::{env, fs, path::Path, process::Command};

fn main() {
    println!("cargo::rerun-if-env-changed=COLLECTOR_COMMIT");
    let commit = env::var("COLLECTOR_COMMIT").ok().or_else(of_package).or_else(of_checkout);
    println!("cargo::rustc-env=COLLECTOR_COMMIT={}", commit.as_deref().unwrap_or("unknown commit"));
}

/// `cargo package` notes it in a file.
fn of_package() -> Option<String> {
    let text = fs::read_to_string(".cargo_vcs_info.json").ok()?;
    Some(text.split_once("\"sha1\"")?.1.split('"').nth(1)?.get(..12)?.to_owned())
}

fn of_checkout() -> Option<String> {
    let git = |words: &str| {
        let output = Command::new("git").args(words.split(' ')).output().ok()?;
        output.status.success().then(|| String::from_utf8_lossy(&output.stdout).trim().to_owned())
    };
    // A copy that merely lies inside another project's checkout must not take that one's commit.
    git("ls-files --error-unmatch Cargo.toml")?;
    let log = git("rev-parse --git-path logs/HEAD")?;
    if Path::new(&log).exists() {
        println!("cargo::rerun-if-changed={log}");
    }
    git("rev-parse --short=12 HEAD")
}
