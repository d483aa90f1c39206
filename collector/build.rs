//! Finds the commit that `collector --version` gives, and lists the tables in `cpus`.

use std::{env, fs, io, path::Path, process::Command};

fn main() {
    println!("cargo::rerun-if-env-changed=COLLECTOR_COMMIT");
    let commit = env::var("COLLECTOR_COMMIT").ok().or_else(of_package).or_else(of_checkout);
    println!("cargo::rustc-env=COLLECTOR_COMMIT={}", commit.as_deref().unwrap_or("unknown commit"));
    list_cpu_tables().expect("the tables in cpus can be listed");
}

/// Writes a Rust expression that has the name and the text of each table.
fn list_cpu_tables() -> io::Result<()> {
    println!("cargo::rerun-if-changed=cpus");
    let mut tables = Vec::new();
    for entry in fs::read_dir("cpus")? {
        let file = entry?.file_name();
        if let Some(name) = file.to_string_lossy().strip_suffix(".toml") {
            tables.push(format!(
                "({name:?}, {:?})",
                fs::read_to_string(Path::new("cpus").join(&file))?
            ));
        }
    }
    tables.sort();
    let output = Path::new(&env::var_os("OUT_DIR").unwrap_or_default()).join("cpus.rs");
    fs::write(output, format!("&[{}]", tables.join(",")))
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
