//! `cargo xtask build-ebpf`: the kernel object, which is committed so that users need only stable
//! Rust.

use std::fs;

use anyhow::{Context as _, Result, ensure};

use crate::{
    shell::{Run as _, root},
    toolchain::{bpf_linker, cargo_with_library_source, rustc_says},
};

const OBJECT: &str = "collector/src/kernel/counter.o";

#[derive(clap::Args)]
pub struct Args {
    /// Write nothing; fail unless the committed object is what the source gives
    #[arg(long)]
    check: bool,
}

pub fn run(args: &Args) -> Result<()> {
    // The programs read no registers, so the object is the same for every architecture. It has no
    // BTF and no debug information, and so no path of the machine that built it. Version 2 of the
    // instruction set is the one that every supported kernel verifies well.
    let flags = [
        "--cfg=bpf_target_arch=\"x86_64\"".to_owned(),
        format!("-Clinker={}", bpf_linker()?.display()),
        "-Ctarget-cpu=v2".to_owned(),
    ];
    cargo_with_library_source()?
        .args(["build", "--locked", "--package", "collector-ebpf", "--profile", "ebpf"])
        .args(["--target", "bpfel-unknown-none", "-Zbuild-std=core", "--target-dir", "target"])
        .env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f"))
        .run()?;
    let built = fs::read(root().join("target/bpfel-unknown-none/ebpf/counter"))?;
    let committed = root().join(OBJECT);
    if fs::read(&committed).is_ok_and(|committed| committed == built) {
        println!("{OBJECT} matches its source");
        return Ok(());
    }
    ensure!(
        !args.check,
        "{OBJECT} is not what rustc {} makes of its source: run `cargo xtask build-ebpf` and commit the result",
        rustc_says("release")?
    );
    fs::write(committed, built).with_context(|| format!("cannot write {OBJECT}"))?;
    println!("wrote {OBJECT}");
    Ok(())
}
