//! The files of a release, and where they go.

use std::{fs, path::Path, process::Command};

use anyhow::Result;

use super::notices;
use crate::shell::{Run as _, copy, root};

/// All that is the same for every architecture. `program` must run here.
pub fn fill_share(share: &Path, program: &Path) -> Result<()> {
    Command::new(program).arg("generate").arg(share).run()?;
    Command::new("gzip").args(["-9", "--no-name", "--recursive"]).arg(share.join("man")).run()?;
    let doc = share.join("doc/collector");
    copy(&root().join("collector-ebpf/LICENSE-GPL2"), &doc, "LICENSE-GPL2")?;
    copy(&root().join("LICENSE"), &doc, "copyright")?;
    Command::new("cp")
        .args(["--recursive", "--parents", "README.md", "SECURITY.md", "LICENSE-MIT"])
        .args([
            "LICENSE-APACHE",
            "docs",
            "deploy/grafana",
            "deploy/kubernetes",
            "deploy/prometheus",
        ])
        .arg(&doc)
        .current_dir(root())
        .run()?;
    Ok(fs::write(doc.join("THIRD-PARTY"), notices::of_dependencies()?)?)
}

pub struct Files<'a> {
    pub program: &'a Path,
    pub share: &'a Path,
}

/// Directories below the top of a tree.
pub struct Layout {
    /// Of `bin` and `share`.
    pub prefix: &'static str,
    pub units: &'static str,
    pub configuration: &'static str,
}

impl Files<'_> {
    pub fn lay_out(&self, top: &Path, layout: &Layout) -> Result<()> {
        let _ = fs::remove_dir_all(top);
        let prefix = top.join(layout.prefix);
        copy(self.program, &prefix, "bin/collector")?;
        Command::new("cp").arg("--recursive").arg(self.share).arg(&prefix).run()?;
        for (name, directory) in [
            ("collector.service", layout.units),
            ("collector-state.service", layout.units),
            ("collector.toml", layout.configuration),
        ] {
            copy(&root().join("deploy/systemd").join(name), &top.join(directory), name)?;
        }
        // Whatever the builder's umask is.
        Command::new("chmod").args(["--recursive", "u=rwX,go=rX"]).arg(top).run()
    }
}
