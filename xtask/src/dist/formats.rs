//! The archive and the packages, each made by its system's own tool. They are compressed in ways
//! that old versions of those tools read.

use std::{fs, os::unix::fs::PermissionsExt as _, path::Path, process::Command};

use anyhow::Result;

use super::{
    VERSION,
    binary::GLIBC,
    tree::{Files, Layout},
};
use crate::{
    arch::Arch,
    shell::{Run as _, root},
};

/// To be unpacked over `/usr/local`.
const ARCHIVE: Layout =
    Layout { prefix: "", units: "lib/systemd/system", configuration: "share/collector" };
const PACKAGE: Layout =
    Layout { prefix: "usr", units: "usr/lib/systemd/system", configuration: "etc/collector" };

pub struct Maker<'a> {
    pub arch: Arch,
    pub files: Files<'a>,
    pub work: &'a Path,
    /// Where the results go.
    pub directory: &'a Path,
    /// What the files are dated, in seconds of Unix time.
    pub time: &'a str,
}

impl Maker<'_> {
    pub fn archive(&self) -> Result<()> {
        let name = format!("collector-{VERSION}-{}-linux", self.arch.rust());
        self.files.lay_out(&self.work.join(&name), &ARCHIVE)?;
        self.pack_archive(&name, self.work, &name)
    }

    /// Packs `member` of the directory `top`.
    pub fn pack_archive(&self, name: &str, top: &Path, member: &str) -> Result<()> {
        Command::new("tar")
            .args(["--create", "--gzip", "--sort=name", "--owner=0", "--group=0"])
            .args([&format!("--mtime=@{}", self.time), "--file"])
            .arg(self.directory.join(format!("{name}.tar.gz")))
            .arg(member)
            .current_dir(top)
            .run()
    }

    pub fn deb(&self) -> Result<()> {
        let top = self.work.join("deb");
        self.files.lay_out(&top, &PACKAGE)?;
        // Debian's zsh looks in site-functions only under /usr/local.
        let zsh = top.join("usr/share/zsh");
        fs::rename(zsh.join("site-functions"), zsh.join("vendor-completions"))?;
        let files = [
            ("conffiles", "/etc/collector/collector.toml\n".into(), 0o644),
            ("postinst", self.template("postinst")?, 0o755),
            ("prerm", self.template("prerm")?, 0o755),
            ("postrm", self.template("postrm")?, 0o755),
        ];
        self.pack_deb(&top, "control", &files)
    }

    /// `further` are the control files beyond the two that all packages have, with their modes.
    pub fn pack_deb(
        &self,
        top: &Path,
        control: &str,
        further: &[(&str, String, u32)],
    ) -> Result<()> {
        let size = Command::new("du").args(["-sk", "--apparent-size"]).arg(top).text()?;
        let size = size.split('\t').next().unwrap_or_default();
        let sums = "find usr -type f -print0 | sort -z | xargs -0 md5sum";
        let sums = Command::new("sh").args(["-c", sums]).current_dir(top).text()? + "\n";
        fs::create_dir(top.join("DEBIAN"))?;
        fs::set_permissions(top.join("DEBIAN"), fs::Permissions::from_mode(0o755))?;
        let control = self.template(control)?.replace("@SIZE@", size);
        let always = [("control", control, 0o644), ("md5sums", sums, 0o644)];
        for (name, text, mode) in always.iter().chain(further) {
            let path = top.join("DEBIAN").join(name);
            fs::write(&path, text)?;
            fs::set_permissions(path, fs::Permissions::from_mode(*mode))?;
        }
        Command::new("dpkg-deb")
            .args(["--root-owner-group", "-Zgzip", "-z6", "--build"])
            .args([top, self.directory])
            .env("SOURCE_DATE_EPOCH", self.time)
            .text()
            .map(drop)
    }

    pub fn rpm(&self) -> Result<()> {
        let top = self.work.join("rpm");
        self.files.lay_out(&top, &PACKAGE)?;
        self.pack_rpm(&top, "collector.spec")
    }

    pub fn pack_rpm(&self, top: &Path, template: &str) -> Result<()> {
        let spec = self.work.join(template);
        fs::write(&spec, self.template(template)?)?;
        Command::new("rpmbuild")
            .args(["-bb", "--quiet", "--target", &format!("{}-linux", self.arch.rust())])
            .arg(format!("--define=_topdir {}", self.work.join("rpmbuild").display()))
            .arg(format!("--define=_rpmdir {}", self.directory.display()))
            .arg(format!("--define=tree {}", top.display()))
            .arg(spec)
            .env("SOURCE_DATE_EPOCH", self.time)
            .run()
    }

    fn template(&self, name: &str) -> Result<String> {
        Ok(fs::read_to_string(root().join("deploy/packages").join(name))?
            .replace("@VERSION@", VERSION)
            .replace("@GLIBC@", GLIBC)
            .replace("@ARCH@", self.arch.debian()))
    }
}
