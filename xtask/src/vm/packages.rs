//! Kernels and programs from Debian's packages. They are unpacked, never installed, with an apt
//! state of their own, so this needs no root and changes nothing on the host.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context as _, Result, bail, ensure};

use super::guests::Kernel;
use crate::{
    arch::Arch,
    shell::{Run as _, is_installed, tools},
};

pub const KEYRING: &str = "/usr/share/keyrings/debian-archive-keyring.gpg";

pub struct Apt {
    state: PathBuf,
    arch: Arch,
}

impl Apt {
    pub fn for_suite(suite: &str, arch: Arch) -> Result<Self> {
        ensure!(
            is_installed("apt-get") && Path::new(KEYRING).exists(),
            "the guests and the event tables come from Debian's packages: install apt and debian-archive-keyring"
        );
        let (main, security) = mirrors()?;
        let state = tools().join(format!("apt-{suite}-{}", arch.debian()));
        ["lists/partial", "cache/archives/partial"]
            .iter()
            .try_for_each(|directory| fs::create_dir_all(state.join(directory)))?;
        let source = |mirror: &str, suite: &str| {
            format!(
                "deb [signed-by={KEYRING} check-valid-until=no target=Packages] {mirror} {suite} main\n"
            )
        };
        let updates = security
            .filter(|_| !suite.contains('-'))
            .map(|mirror| source(&mirror, &format!("{suite}-security")));
        fs::write(state.join("sources.list"), source(&main, suite) + &updates.unwrap_or_default())?;
        fs::write(state.join("status"), "")?;
        let apt = Self { state, arch };
        apt.command("apt-get").args(["update", "-qq"]).run()?;
        Ok(apt)
    }

    fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        for (option, place) in [
            ("State::Lists", "lists"),
            ("State::Status", "status"),
            ("Cache", "cache"),
            ("Etc::SourceList", "sources.list"),
            ("Etc::SourceParts", "none"),
        ] {
            command.arg(format!("-oDir::{option}={}", self.state.join(place).display()));
        }
        command.args(
            ["Architecture", "Architectures"]
                .map(|option| format!("-oAPT::{option}={}", self.arch.debian())),
        );
        command.arg("-oAPT::Sandbox::User=root").current_dir(&self.state);
        command
    }

    pub fn package_names(&self, start: &str) -> Result<Vec<String>> {
        let names = self.command("apt-cache").args(["pkgnames", start]).text()?;
        Ok(names.lines().map(String::from).collect())
    }

    /// Empties `directory`, and returns the archive of `package` in it.
    pub fn download(&self, package: &str, directory: &Path) -> Result<PathBuf> {
        let _ = fs::remove_dir_all(directory);
        fs::create_dir_all(directory)?;
        self.command("apt-get").args(["download", "-qq", package]).current_dir(directory).run()?;
        Ok(fs::read_dir(directory)?.next().context("apt downloaded nothing")??.path())
    }

    /// Copies the one file of `package` that `is_wanted` to `to`.
    fn extract(&self, package: &str, is_wanted: impl Fn(&str) -> bool, to: &Path) -> Result<()> {
        let scratch = self.state.join("scratch");
        let archive = self.download(package, &scratch)?;
        let files = Command::new("dpkg-deb").arg("--vextract").arg(archive).arg(&scratch).text()?;
        let file = files
            .lines()
            .find(|file| is_wanted(file))
            .with_context(|| format!("{package} lacks the file"))?;
        fs::rename(scratch.join(file), to)?;
        Ok(fs::remove_dir_all(scratch)?)
    }
}

/// The Debian mirror that this machine uses, and the one for security updates.
pub fn mirrors() -> Result<(String, Option<String>)> {
    if let Ok(mirror) = std::env::var("DEBIAN_MIRROR") {
        return Ok((mirror.clone(), Some(format!("{}-security", mirror.trim_end_matches('/')))));
    }
    let find = |label: &str| {
        let known = Command::new("apt-get")
            .args(["indextargets", "--format", "$(REPO_URI)", &format!("Label: {label}")])
            .text();
        known.ok()?.lines().next().map(str::to_owned)
    };
    let main = find("Debian")
        .context("apt knows no Debian mirror: run `apt-get update`, or set DEBIAN_MIRROR")?;
    Ok((main, find("Debian-Security")))
}

/// The image. Removing it from the tools directory fetches a newer one.
pub fn kernel(arch: Arch, Kernel { suite, version, flavour }: Kernel) -> Result<PathBuf> {
    let image = tools().join(format!("vmlinuz-{suite}-{version}-{flavour}{}", arch.debian()));
    if image.exists() {
        return Ok(image);
    }
    let apt = Apt::for_suite(suite, arch)?;
    let names = apt.package_names("linux-")?;
    let rank = |name: &str| {
        // Newer kernels have their image in a package of its own.
        let (release, has_image) = name
            .strip_prefix("linux-binary-")
            .map(|rest| (rest, true))
            .or(name.strip_prefix("linux-image-").map(|rest| (rest, false)))?;
        let release = release.strip_suffix(&format!("-{flavour}{}", arch.debian()))?;
        let numbers: Vec<u32> =
            release.split(['.', '-', '+']).map_while(|number| number.parse().ok()).collect();
        (release.starts_with(version)
            && numbers.len() > 2
            && release.ends_with(|c: char| c.is_ascii_digit()))
        .then_some((numbers, has_image))
    };
    let mut packages: Vec<_> = names.iter().filter_map(|name| Some((rank(name)?, name))).collect();
    packages.sort();
    // A mirror's index can name files that it does not have.
    for (_, package) in packages.into_iter().rev() {
        match apt.extract(package, |file| file.contains("/vmlinuz") && !file.ends_with('/'), &image)
        {
            Ok(()) => return Ok(image),
            Err(_) => println!("{package} cannot be had; trying the one before"),
        }
    }
    bail!("Debian's {suite} has no kernel {version} any more")
}

pub fn busybox(arch: Arch) -> Result<PathBuf> {
    let program = tools().join(format!("busybox-{}", arch.debian()));
    if !program.exists() {
        Apt::for_suite("bookworm", arch)?.extract(
            "busybox-static",
            |file| file.ends_with("bin/busybox"),
            &program,
        )?;
    }
    Ok(program)
}

/// Puts these programs of a package, as built for this machine, in `directory`.
pub fn programs(package: &str, names: &[&str], directory: &Path) -> Result<()> {
    let arch = Arch::NATIVE;
    let apt = Apt::for_suite("bookworm", arch)?;
    names.iter().try_for_each(|name| {
        // Go keeps its tools in a directory of their own.
        let ends = [format!("bin/{name}"), format!("tool/linux_{}/{name}", arch.debian())];
        apt.extract(
            package,
            |file| ends.iter().any(|end| file.ends_with(end)),
            &directory.join(name),
        )
    })
}
