//! The optional package of the kernel's event tables. It is separate because of their licence.

use std::{fs, path::Path, process::Command};

use anyhow::Result;

use super::{VERSION, formats::Maker};
use crate::{
    kernel_source,
    shell::{Run as _, copy},
};

const NAME: &str = "collector-pmu-events";

impl Maker<'_> {
    /// An archive, a `.deb` and an `.rpm`, each for every architecture.
    pub fn event_tables(&self) -> Result<()> {
        let top = self.work.join(NAME);
        lay_out(&top)?;
        // The archive is unpacked over `/`, since collector looks for the tables in `/usr/share`.
        self.pack_archive(&format!("{NAME}-{VERSION}"), &top, "usr")?;
        self.pack_rpm(&top, "events.spec")?;
        self.pack_deb(&top, "events.control", &[])
    }
}

/// Puts the tables and their licence in `usr/share` under `top`.
pub fn lay_out(top: &Path) -> Result<()> {
    let tables = kernel_source::newest_tables()?;
    let share = std::path::absolute(top)?.join("usr/share");
    let data = share.join("collector/pmu-events");
    fs::create_dir_all(&data)?;
    Command::new("cp")
        .args(["--recursive", "x86", "arm64"])
        .arg(&data)
        .current_dir(&tables)
        .run()?;
    let doc = share.join("doc").join(NAME);
    copy(&tables.join("GPL-2.0"), &doc, "GPL-2.0")?;
    let source = fs::read_to_string(tables.join("SOURCE"))?;
    let copyright = format!(
        "These files are tools/perf/pmu-events/arch of the Linux kernel, unchanged, from\n\
         Debian's package {}.\n\n\
         They are copyright of the kernel's authors, and licensed under the GNU General\n\
         Public License, version 2. Its text is in the file GPL-2.0.\n",
        source.trim()
    );
    fs::write(doc.join("copyright"), copyright)?;
    Command::new("chmod").args(["--recursive", "u=rwX,go=rX"]).arg(share.join("..")).run()?;
    Command::new("chmod").arg("u=rwx,go=rx").arg(top).run()
}
