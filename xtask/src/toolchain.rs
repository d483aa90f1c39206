//! What building for the kernel and for other architectures needs beyond stable Rust.

use std::{fs, path::PathBuf, process::Command};

use anyhow::{Context as _, Result, bail};

use crate::{
    conda,
    shell::{Run as _, cargo, is_installed, tools},
};

const LINKER_VERSION: &str = "0.13.0";

pub fn sysroot() -> Result<PathBuf> {
    Ok(Command::new("rustc").args(["--print", "sysroot"]).text()?.into())
}

/// A line of `rustc -vV`, such as `release`.
pub fn rustc_says(key: &str) -> Result<String> {
    let text = Command::new("rustc").arg("-vV").text()?;
    let value = text.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(": "));
    value.map(str::to_owned).with_context(|| format!("`rustc -vV` does not give its {key}"))
}

/// bpf-linker, built against rustc's own LLVM so that it reads rustc's bitcode.
pub fn bpf_linker() -> Result<PathBuf> {
    let directory = tools().join(format!("bpf-linker-{LINKER_VERSION}-{}", rustc_says("release")?));
    let linker = directory.join("bin/bpf-linker");
    if linker.is_file() {
        return Ok(linker);
    }
    let libraries = sysroot()?.join("lib");
    let llvm = fs::read_dir(&libraries)?
        .filter_map(|entry| entry.ok()?.file_name().into_string().ok())
        .find_map(|name| Some(name.strip_prefix("libLLVM-")?.strip_suffix(".so")?.to_owned()))
        .context("this rustc has no LLVM library of its own: use a toolchain from rustup")?;
    let major = llvm.split('-').next().unwrap_or_default();
    let libraries = libraries.display();
    let flags =
        format!("-L{libraries}\x1f-Clink-arg=-lLLVM-{llvm}\x1f-Clink-arg=-Wl,-rpath,{libraries}");
    cargo()
        .args(["install", "bpf-linker", "--version", LINKER_VERSION, "--locked", "--debug"])
        .args(["--no-default-features", "--features", &format!("llvm-{major},no-llvm-linking")])
        .arg("--root")
        .arg(&directory)
        .env("CARGO_ENCODED_RUSTFLAGS", flags)
        .run()?;
    Ok(linker)
}

/// The source of the standard library.
pub fn library_source() -> Result<PathBuf> {
    let release = rustc_says("release")?;
    let name = format!("rust-src-{release}");
    let places =
        [sysroot()?, tools().join(&name)].map(|top| top.join("lib/rustlib/src/rust/library"));
    let found = || places.iter().find(|place| place.join("core").is_dir()).cloned();
    if found().is_none() && is_installed("rustup") {
        // Where rustup cannot download, the next way is tried.
        let _ = Command::new("rustup").args(["component", "add", "rust-src"]).status();
    }
    if found().is_none() && is_installed("micromamba") {
        conda::environment(&name, &["--no-deps", &format!("rust-src={release}")])?;
    }
    match found() {
        Some(source) => Ok(source),
        None => {
            bail!("the standard library's source is missing: run `rustup component add rust-src`")
        }
    }
}

/// A cargo that accepts `-Z build-std` on stable Rust.
pub fn cargo_with_library_source() -> Result<Command> {
    let mut cargo = cargo();
    cargo.env("RUSTC_BOOTSTRAP", "1").env("__CARGO_TESTS_ONLY_SRC_ROOT", library_source()?);
    Ok(cargo)
}
