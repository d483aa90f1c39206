//! `cargo xtask dist`: an archive, a `.deb` and an `.rpm` for each architecture, and for the event
//! tables.

mod binary;
mod event_tables;
mod formats;
mod notices;
mod tree;

use std::{fs, path::PathBuf, process::Command};

use anyhow::{Result, ensure};
pub use binary::old_glibc;

pub use self::event_tables::lay_out as lay_out_event_tables;
use crate::{
    arch::Arch,
    shell::{Run as _, is_installed, root},
    suites::target_directory,
};

const VERSION: &str = env!("CARGO_PKG_VERSION");

#[derive(clap::Args)]
pub struct Args {
    /// For this machine's architecture only
    #[arg(long)]
    native: bool,
}

pub fn run(args: &Args) -> Result<()> {
    let arches: &[Arch] =
        if args.native { &[Arch::NATIVE] } else { &[Arch::NATIVE, Arch::FOREIGN] };
    let directory = make(arches, "release", "dist")?;
    println!("{}:\n{}", directory.display(), fs::read_to_string(directory.join("SHA256SUMS"))?);
    Ok(())
}

/// Fails unless what `make` runs is installed.
pub fn check_tools() -> Result<()> {
    for (program, package) in [("dpkg-deb", "dpkg"), ("rpmbuild", "rpm"), ("readelf", "binutils")] {
        ensure!(is_installed(program), "{program} is missing: apt install {package}");
    }
    old_glibc(Arch::NATIVE).map(drop)
}

/// Returns the directory, which has this `name`. The first of `arches` is the native one.
pub fn make(arches: &[Arch], profile: &str, name: &str) -> Result<PathBuf> {
    check_tools()?;
    let directory = target_directory()?.join(name);
    let work = directory.with_extension("work");
    for directory in [&directory, &work] {
        let _ = fs::remove_dir_all(directory);
        fs::create_dir_all(directory)?;
    }
    let git = |words: &[&str]| Command::new("git").args(words).current_dir(root()).text().ok();
    let commit = git(&["describe", "--always", "--dirty", "--abbrev=12", "--exclude=*"]);
    let time = git(&["log", "-1", "--format=%ct"]).unwrap_or_else(|| "0".into());

    let share = work.join("share");
    for &arch in arches {
        let program = binary::build(arch, profile, commit.as_deref())?;
        if arch == Arch::NATIVE {
            tree::fill_share(&share, &program)?;
        }
        let files = tree::Files { program: &program, share: &share };
        let maker = formats::Maker { arch, files, work: &work, directory: &directory, time: &time };
        maker.archive()?;
        maker.deb()?;
        maker.rpm()?;
        if arch == Arch::NATIVE {
            maker.event_tables()?;
        }
    }
    let sums = Command::new("sh").args(["-c", "sha256sum -- *"]).current_dir(&directory).text()?;
    fs::write(directory.join("SHA256SUMS"), sums + "\n")?;
    fs::remove_dir_all(work)?;
    Ok(directory)
}
