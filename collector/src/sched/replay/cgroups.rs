//! Recreates the recorded cgroups under another cgroup, for `--under` and `--quota`.

use std::{
    ffi::OsStr,
    os::unix::ffi::OsStrExt as _,
    path::{Path, PathBuf},
};

use anyhow::{Result, ensure};

use crate::{
    cgroups::scratch::Scratch,
    error::Failure,
    sched::script::{Plan, Script},
    text::{escape_os, unescape},
};

const PROCS: &str = "cgroup.procs";

/// The result is always under `top`, because a script's paths contain no `..`.
pub fn directory_of(top: &Path, cgroup: &str) -> PathBuf {
    top.join(OsStr::from_bytes(&unescape(cgroup.trim_start_matches('/').as_bytes())))
}

/// The cgroups that were created for a replay. Dropping this removes them.
#[derive(Default)]
pub struct ReplayCgroups(Scratch);

impl ReplayCgroups {
    /// Fails unless `top` is a cgroup, or could be created as one.
    pub fn check_top(top: &Path) -> Result<()> {
        let top = std::path::absolute(top)?;
        let nearest_existing = top.ancestors().find(|directory| directory.exists());
        ensure!(
            nearest_existing.is_some_and(|directory| directory.join(PROCS).exists()),
            Failure::cgroup(format!("{} is not a cgroup", escape_os(&top)))
                .with_hint("give --under a directory inside a cgroup mount")
        );
        Ok(())
    }

    /// Returns the `cgroup.procs` file that each process is to write itself to. A process goes into
    /// the cgroup of its first task.
    ///
    /// On cgroup v2, a cgroup that enables a controller for its children cannot hold tasks. Its
    /// tasks go into an extra child instead.
    pub fn create(
        &mut self,
        top: &Path,
        script: &Script,
        plan: &Plan,
        enables_controller: impl Fn(&str) -> bool,
    ) -> Result<Vec<PathBuf>> {
        let mut directories = vec![PathBuf::new(); plan.processes.len()];
        for (task, &process) in script.tasks.iter().zip(&plan.process_of).rev() {
            directories[process] = directory_of(top, &task.cgroup);
            if enables_controller(&task.cgroup) {
                directories[process].push("collector-own");
            }
        }
        for directory in &directories {
            self.create_with_ancestors(directory).map_err(|error| {
                Failure::new(format!("cannot create the cgroup {}", escape_os(directory)))
                    .with_cause(error)
                    .with_hint(
                        "run as root with a writable cgroup mount, and do not name a cgroup after \
                         a control file",
                    )
            })?;
        }
        Ok(directories.iter().map(|directory| directory.join(PROCS)).collect())
    }

    fn create_with_ancestors(&mut self, directory: &Path) -> std::io::Result<()> {
        let missing: Vec<_> =
            directory.ancestors().take_while(|path| !path.is_dir() && *path != "").collect();
        for path in missing.into_iter().rev() {
            self.0.make(path)?;
        }
        Ok(())
    }
}
