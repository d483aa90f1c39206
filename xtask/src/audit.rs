//! `cargo xtask audit`: the checks of what we ship, rather than of what it does.

use std::process::Command;

use anyhow::Result;

use crate::{
    conda,
    shell::{Run as _, cargo, root},
};

#[derive(clap::Args)]
pub struct Args {
    /// Also look the dependencies up in RustSec's advisories, which are fetched from GitHub
    #[arg(long)]
    advisories: bool,
    /// Also build each crate from its package alone
    #[arg(long)]
    build: bool,
}

pub fn run(args: &Args) -> Result<()> {
    let programs = conda::programs("audit-1", &["actionlint=1.7", "cargo-deny=0.19"])?;
    Command::new(programs.join("actionlint"))
        .arg(".github/workflows/ci.yml")
        .current_dir(root())
        .run()?;
    Command::new(programs.join("cargo-deny"))
        .args(["--locked", "--workspace", "check", "licenses", "bans", "sources"])
        .args(args.advisories.then_some("advisories"))
        .current_dir(root())
        .run()?;
    cargo()
        .args(["package", "--locked", "--allow-dirty"])
        .args(["--package", "collector-common", "--package", "collector"])
        .args((!args.build).then_some("--no-verify"))
        .run()
}
