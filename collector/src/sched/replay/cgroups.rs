//! `--under DIR`: the recorded cgroups, built again.

use std::{
    ffi::OsStr,
    io,
    os::unix::ffi::OsStrExt as _,
    path::{Path, PathBuf},
};

use anyhow::Result;

use crate::{
    cgroups::scratch::Scratch,
    error::Failure,
    sched::script::{Plan, Script},
    text::{escape_os, unescape},
};

const PROCS: &str = "cgroup.procs";

/// A script's paths have no `..`.
pub fn directory_of(top: &Path, cgroup: &str) -> PathBuf {
    top.join(OsStr::from_bytes(&unescape(cgroup.trim_start_matches('/').as_bytes())))
}

/// Those that had to be made. Dropping it removes them.
#[derive(Default)]
pub struct Rebuilt(Scratch);

impl Rebuilt {
    /// `top` must be a cgroup, or be able to become one.
    pub fn check(top: &Path) -> Result<()> {
        let top = std::path::absolute(top)?;
        if top
            .ancestors()
            .find(|directory| directory.exists())
            .is_some_and(|directory| directory.join(PROCS).exists())
        {
            return Ok(());
        }
        Err(Failure::cgroup(format!(
            "{} is no cgroup; give --under a directory under a cgroup mount",
            escape_os(top)
        ))
        .into())
    }

    /// Returns, by process, the file through which it enters its cgroup: that of its first task.
    /// On v2 a cgroup that passes a controller on can hold no task, so such a one gets a child for them.
    pub fn make(
        &mut self,
        top: &Path,
        script: &Script,
        plan: &Plan,
        is_inner: impl Fn(&str) -> bool,
    ) -> Result<Vec<PathBuf>> {
        let mut homes = vec![PathBuf::new(); plan.processes.len()];
        for (task, &process) in script.tasks.iter().zip(&plan.process_of).rev() {
            homes[process] = directory_of(top, &task.cgroup);
            homes[process].extend(is_inner(&task.cgroup).then_some("collector-own"));
        }
        for home in &mut homes {
            let missing: Vec<_> = home
                .ancestors()
                .take_while(|directory| !directory.is_dir() && *directory != "")
                .collect();
            let made: io::Result<()> =
                missing.into_iter().rev().try_for_each(|one| self.0.make(one));
            let usual =
                "that needs root, a writable cgroup mount, and names that are no control file's";
            made.map_err(|error| {
                Failure::new(format_args!("cannot make the cgroup {}", escape_os(&home)))
                    .with_cause(error)
                    .with_hint(usual)
            })?;
            home.push(PROCS);
        }
        Ok(homes)
    }
}
