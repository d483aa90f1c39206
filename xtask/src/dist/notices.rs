//! The licences of the crates that are linked in, which must go with a binary.

use std::{collections::BTreeMap, fs, path::Path};

use anyhow::{Context as _, Result};

use crate::shell::{Run as _, cargo};

pub fn of_dependencies() -> Result<String> {
    let linked = cargo()
        .args(["tree", "--locked", "--package", "collector", "--edges", "normal,no-proc-macro"])
        .args(["--prefix", "none", "--format", "{p} "])
        .text()?;
    let metadata = cargo()
        .args(["metadata", "--locked", "--format-version=1"])
        .args(["--filter-platform", &crate::arch::Arch::NATIVE.target()])
        .text()?;
    let metadata: serde_json::Value = serde_json::from_str(&metadata)?;
    let (mut list, mut texts) = (String::new(), BTreeMap::<String, Vec<String>>::new());
    for package in metadata["packages"].as_array().context("cargo lists no packages")? {
        let field = |key: &str| package[key].as_str().unwrap_or_default();
        let name = format!("{} v{}", field("name"), field("version"));
        let is_linked = linked.lines().any(|line| line.starts_with(&format!("{name} ")));
        if !is_linked || package["source"].is_null() {
            continue;
        }
        list += &format!("{name}: {}\n", field("license"));
        for file in fs::read_dir(Path::new(field("manifest_path")).with_file_name(""))? {
            let file = file?;
            let title = file.file_name().to_string_lossy().to_uppercase();
            if ["LICEN", "COPYING", "NOTICE"].iter().any(|start| title.starts_with(start))
                && let Ok(text) = fs::read_to_string(file.path())
            {
                texts.entry(text).or_default().push(name.clone());
            }
        }
    }
    let texts: String = texts
        .iter()
        .map(|(text, names)| format!("\n==== {}\n\n{text}", names.join(", ")))
        .collect();
    Ok(format!("collector is built with these crates.\n\n{list}{texts}"))
}
