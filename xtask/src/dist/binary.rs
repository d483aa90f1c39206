//! A program that runs on old distributions. It is linked against their glibc, not statically,
//! because a static one could not load libpfm4.

use std::{
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Result, ensure};

use crate::{
    arch::Arch,
    conda,
    shell::{Run as _, cargo},
    suites::target_directory,
    toolchain::{cargo_with_library_source, sysroot},
};

/// That of RHEL 8 and Debian 10.
pub const GLIBC: &str = "2.28";

/// The root of a file system that has that glibc.
pub fn old_glibc(arch: Arch) -> Result<PathBuf> {
    let package = format!("sysroot_{}={GLIBC}", arch.conda());
    let name = format!("glibc-{GLIBC}-{}", arch.rust());
    let prefix = conda::environment(&name, &["--no-deps", &package])?;
    Ok(prefix.join(format!("{}-conda-linux-gnu/sysroot", arch.rust())))
}

pub fn build(arch: Arch, profile: &str, commit: Option<&str>) -> Result<PathBuf> {
    let (mut directory, target) = (target_directory()?, arch.target());
    let has_library = sysroot()?.join("lib/rustlib").join(&target).exists();
    let mut cargo = if has_library { cargo() } else { cargo_with_library_source()? };
    cargo.args(["rustc", "--locked", "--package", "collector", "--bin", "collector"]);
    cargo.args(["--profile", profile]).args((!has_library).then_some("-Zbuild-std"));
    if arch != Arch::NATIVE {
        let linker = format!("--config=target.{target}.linker='{}'", arch.cross_compiler()?);
        cargo.args(["--target", &target, &linker]);
        directory.push(target);
    }
    let glibc = old_glibc(arch)?;
    let glibc = glibc.display();
    let flags = [
        format!("--sysroot={glibc}"),
        format!("-B{glibc}/usr/lib64"),
        // The compiler's own libgcc_s wants a newer glibc. The target's is what gets loaded.
        "-Wl,--allow-shlib-undefined".into(),
    ];
    cargo.args(["--", &format!("-Lnative={glibc}/usr/lib64"), "-Cstrip=symbols"]);
    cargo.args(flags.map(|flag| format!("-Clink-arg={flag}")));
    cargo.envs(commit.map(|commit| ("COLLECTOR_COMMIT", commit))).run()?;
    let program = directory.join(profile).join("collector");
    check_versions(&program)?;
    Ok(program)
}

fn check_versions(program: &Path) -> Result<()> {
    let numbers = |version: &str| -> Vec<u32> { version.split('.').flat_map(str::parse).collect() };
    let text = Command::new("readelf").arg("--version-info").arg(program).text()?;
    let needs = text.split_whitespace().filter_map(|word| word.strip_prefix("GLIBC_"));
    let newest = needs.max_by_key(|version| numbers(version));
    ensure!(
        newest.is_some_and(|newest| numbers(newest) <= numbers(GLIBC)),
        "{} needs glibc {newest:?}, not at most {GLIBC}",
        program.display()
    );
    Ok(())
}
