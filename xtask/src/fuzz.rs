//! `cargo xtask fuzz`: libFuzzer on the targets in `fuzz/`.

use std::{fs, process::Command};

use anyhow::Result;

use crate::{
    shell::{Run as _, cargo, root},
    toolchain::rustc_says,
};

pub fn run(target: &str, seconds: u32) -> Result<()> {
    // What cargo-fuzz would pass for coverage, all of which stable Rust accepts.
    let coverage = ["level=4", "inline-8bit-counters", "pc-table", "trace-compares"]
        .map(|option| format!("-Cllvm-args=-sanitizer-coverage-{option}"));
    let flags = [
        &["-Cpasses=sancov-module".to_owned(), "-Cdebug-assertions".into(), "--cfg=fuzzing".into()],
        &coverage[..],
    ]
    .concat();
    let (directory, host) = (root().join("fuzz"), rustc_says("host")?);
    cargo()
        .args(["build", "--release", "--bin", target, "--target", &host, "--target-dir", "target"])
        .current_dir(&directory)
        .env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f"))
        .run()?;
    let corpus = format!("corpus/{target}");
    [&corpus, "artifacts"].iter().try_for_each(|name| fs::create_dir_all(directory.join(name)))?;
    Command::new(directory.join(format!("target/{host}/release/{target}")))
        .args([
            &corpus,
            &format!("-dict={target}.dict"),
            "-artifact_prefix=artifacts/",
            "-timeout=5",
            "-max_len=512",
        ])
        .arg(format!("-max_total_time={seconds}"))
        .current_dir(directory)
        .run()
}
