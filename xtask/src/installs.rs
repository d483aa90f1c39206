//! What the tests of installing need, built as the user: the packages, and the program that
//! `cargo install --git` gives. The tests find them in `installs` beside their own programs.

use std::{fs, os::unix::fs::symlink, path::Path, process::Command};

use anyhow::Result;

use crate::{
    arch::Arch,
    conda, dist,
    shell::{Run as _, cargo, is_installed, root},
    suites::target_directory,
};

const PROFILE: &str = "quick";

/// What lacks a tool is left out, and its tests say so. Any other failure is an error.
pub fn prepare(programs: &Path) -> Result<()> {
    let directory = programs.join("installs");
    let _ = fs::remove_dir_all(&directory);
    fs::create_dir_all(&directory)?;
    if is_installed("git") {
        from_git(&directory)?;
    }
    if let Err(error) = dist::check_tools() {
        println!("going on without the packages: {error:#}");
        return Ok(());
    }
    symlink(dist::make(&[Arch::NATIVE], PROFILE, "dist-quick")?, directory.join("dist"))?;
    symlink(dist::old_glibc(Arch::NATIVE)?, directory.join("old-glibc"))?;
    // Unlike this machine's, conda-forge's libgcc_s runs on that glibc.
    let libgcc = conda::environment("libgcc", &["--no-deps", "libgcc"])?;
    Ok(symlink(libgcc.join("lib"), directory.join("old-libgcc"))?)
}

/// Installs the files as they are now, committed or not, through a repository of their own.
fn from_git(directory: &Path) -> Result<()> {
    let repository = directory.join("source.git");
    let git = |words: &[&str]| {
        let mut git = Command::new("git");
        git.current_dir(root()).env("GIT_DIR", &repository).env("GIT_WORK_TREE", root());
        git.env("GIT_CONFIG_GLOBAL", "/dev/null").env_remove("GIT_INDEX_FILE");
        // The same files give the same commit.
        for role in ["AUTHOR", "COMMITTER"] {
            for (key, value) in [("NAME", "test"), ("EMAIL", ""), ("DATE", "@0 +0000")] {
                git.env(format!("GIT_{role}_{key}"), value);
            }
        }
        git.args(words).text()
    };
    git(&["init", "--quiet", "--initial-branch=main"])?;
    git(&["add", "--all"])?;
    git(&["commit", "--quiet", "--message=The files under test"])?;
    fs::write(directory.join("commit"), git(&["rev-parse", "--short=12", "HEAD"])?)?;
    // Cargo would take what it has built from another commit of the same URL for fresh.
    cargo()
        .args([
            "clean",
            "--quiet",
            "--profile",
            PROFILE,
            "--package",
            "collector",
            "--package",
            "collector-common",
        ])
        .run()?;
    // Away from the checkout and its cargo settings, and with no way to unstable features.
    cargo()
        .current_dir("/")
        .env_remove("RUSTC_BOOTSTRAP")
        .args(["install", "--locked", "--profile", PROFILE, "--target-dir"])
        .arg(target_directory()?)
        .args(["--git", &format!("file://{}", repository.display()), "collector", "--root"])
        .arg(directory.join("cargo"))
        .run()
}
