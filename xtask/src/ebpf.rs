//! `cargo xtask build-ebpf`: the kernel objects, which are committed so that users need only
//! stable Rust.

use std::{collections::BTreeMap, fs};

use anyhow::{Context as _, Result, ensure};
use aya_obj::Object;

use crate::{
    shell::{Run as _, root},
    stack_size,
    toolchain::{bpf_linker, cargo_with_library_source, rustc_says},
};

#[derive(clap::Args)]
pub struct Args {
    /// Write nothing; fail unless each committed object is what the source gives
    #[arg(long)]
    check: bool,
}

pub fn run(args: &Args) -> Result<()> {
    // The programs read no registers, so an object is the same for every architecture. It has no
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
    let manifest = fs::read_to_string(root().join("collector-ebpf/Cargo.toml"))?;
    manifest.split("[[bin]]").skip(1).try_for_each(|table| {
        let name = table.lines().find_map(|line| line.strip_prefix("name = "));
        commit(name.context("a [[bin]] of collector-ebpf has no name")?.trim_matches('"'), args)
    })
}

fn commit(name: &str, args: &Args) -> Result<()> {
    let built = fs::read(root().join("target/bpfel-unknown-none/ebpf").join(name))?;
    let object = format!("collector/src/kernel/{name}.o");
    let committed = root().join(&object);
    let linked = link(&built)?;
    stack_size::check(&linked).with_context(|| format!("cannot use {name}"))?;
    let expected = meaning(&linked);
    if fs::read(&committed)
        .is_ok_and(|committed| link(&committed).is_ok_and(|own| meaning(&own) == expected))
    {
        println!("{object} matches its source");
        return Ok(());
    }
    ensure!(
        !args.check,
        "{object} is not what rustc {} makes of its source: run `cargo xtask build-ebpf` and commit the result",
        rustc_says("release")?
    );
    fs::write(committed, built).with_context(|| format!("cannot write {object}"))?;
    println!("wrote {object}");
    Ok(())
}

fn link(elf: &[u8]) -> Result<Object> {
    let mut object = Object::parse(elf)?;
    let maps: BTreeMap<_, _> = std::mem::take(&mut object.maps).into_iter().collect();
    let code_sections = object.functions.keys().map(|&(section, _)| section).collect();
    object.relocate_maps(
        maps.iter().zip(0..).map(|((name, map), number)| (name.as_str(), number, map)),
        &code_sections,
    )?;
    object.relocate_calls(&code_sections)?;
    object.maps.extend(maps);
    Ok(object)
}

/// All that the kernel gets of an object: each map, and each program's linked instructions. The
/// bytes themselves differ between machines, because symbols hold a hash of where `core` was found.
fn meaning(object: &Object) -> BTreeMap<String, String> {
    let maps = object.maps.iter().map(|(name, map)| {
        let shape =
            [map.map_type(), map.key_size(), map.value_size(), map.max_entries(), map.map_flags()];
        (name.clone(), format!("{shape:?} {:?}", map.data()))
    });
    let programs = object.programs.iter().map(|(name, program)| {
        let code = &object.functions[&program.function_key()].instructions;
        (name.clone(), format!("{:?} {:?} {code:?}", program.section, program.license))
    });
    maps.chain(programs).collect()
}
