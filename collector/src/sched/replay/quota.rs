//! `--quota`: CPU quotas for some of the recorded cgroups, in a tree that is made for the replay.

use std::{
    fs,
    path::{Path, PathBuf},
    str::FromStr,
};

use anyhow::{Context as _, Result, bail};

use super::cgroups::directory_of;
use crate::{
    cgroups::{Hierarchy, directories},
    error::Failure,
    sched::script::Script,
    text::{escape_os, nearest, suggest},
};

/// The kernel's default, which the container runtimes keep.
const PERIOD_US: f64 = 100_000.0;
const SUBTREE_CONTROL: &str = "cgroup.subtree_control";

#[derive(Clone, Debug, PartialEq)]
pub struct Quota {
    /// A cgroup's whole path, or the last components of it.
    cgroup: String,
    /// The CPU time that is allowed in each period. `None` is no limit.
    microseconds: Option<u64>,
}

impl FromStr for Quota {
    type Err = Failure;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (cgroup, cpus) = text.rsplit_once('=').unwrap_or_default();
        let cgroup = cgroup.trim().trim_end_matches('/');
        let cpus = cpus.trim();
        // The kernel takes no quota under a millisecond.
        let share = cpus.parse::<f64>().ok().filter(|cpus| (0.01..=100_000.0).contains(cpus));
        if cgroup.is_empty() || (share.is_none() && !cpus.eq_ignore_ascii_case("max")) {
            return Err(Failure::usage("this is not a valid quota").with_hint(
                "write a cgroup and a number of CPUs from 0.01, such as batch=0.5, or batch=max \
                 for no limit",
            ));
        }
        Ok(Self {
            cgroup: cgroup.into(),
            microseconds: share.map(|cpus| (cpus * PERIOD_US).round() as u64),
        })
    }
}

impl Quota {
    /// Finds the one path among `paths` that this quota names.
    fn resolve(&self, paths: &[&str]) -> Result<Self, Failure> {
        let suffix = format!("/{}", self.cgroup.trim_start_matches('/'));
        let is_absolute = self.cgroup.starts_with('/');
        let is_match =
            |path: &&str| if is_absolute { *path == suffix } else { path.ends_with(&suffix) };
        let matches: Vec<_> = paths.iter().copied().filter(is_match).collect();
        let name = escape_os(&self.cgroup);
        match matches[..] {
            [path] => Ok(Self { cgroup: path.into(), microseconds: self.microseconds }),
            [one, other, ..] => {
                Err(Failure::cgroup(format!("--quota {name} could be {one} or {other}"))
                    .with_hint("give its whole path"))
            }
            [] => {
                let names =
                    paths.iter().flat_map(|path| [*path, path.rsplit('/').next().unwrap_or(path)]);
                let hint = suggest(
                    nearest(&self.cgroup, names),
                    "`collector sched list` shows the cgroups",
                );
                Err(Failure::cgroup(format!("no task is in the cgroup {name} that --quota names"))
                    .with_hint(hint))
            }
        }
    }
}

/// Quotas that name their cgroups by whole paths.
pub struct Quotas(Vec<Quota>);

impl Quotas {
    pub fn resolve(requested: &[Quota], script: &Script) -> Result<Self, Failure> {
        let mut paths: Vec<_> =
            script.tasks.iter().flat_map(|task| directories(&task.cgroup)).collect();
        paths.sort_unstable();
        paths.dedup();
        requested.iter().map(|quota| quota.resolve(&paths)).collect::<Result<_, _>>().map(Self)
    }

    /// `cgroup` is empty for a task that has none. Such a task runs in the top cgroup.
    pub fn has_quota_below(&self, cgroup: &str) -> bool {
        self.0.iter().any(|Quota { cgroup: path, .. }| {
            cgroup.is_empty() || (path != cgroup && directories(path).any(|above| above == cgroup))
        })
    }

    /// The directory for a new cgroup under which quotas can be set. `None` if there are no quotas.
    pub fn top(&self) -> Result<Option<PathBuf>> {
        if self.0.is_empty() {
            return Ok(None);
        }
        let enables_cpu = |one: &Hierarchy| {
            let names =
                fs::read_to_string(one.mount_point.join(SUBTREE_CONTROL)).unwrap_or_default();
            names.split_whitespace().any(|name| name == "cpu")
        };
        let Some(found) =
            Hierarchy::all()?.into_iter().find(|one| one.has("cpu") || enables_cpu(one))
        else {
            let hint = format!("on cgroup v2, run `echo +cpu > /sys/fs/cgroup/{SUBTREE_CONTROL}`");
            bail!(
                Failure::new("--quota needs the cpu controller, and no cgroup mount has it")
                    .with_hint(hint)
            );
        };
        Ok(Some(found.mount_point.join(format!("collector-replay-{}", std::process::id()))))
    }

    /// The cgroups must exist under `top`, and have no tasks yet.
    pub fn apply(&self, top: &Path) -> Result<()> {
        let write = |file: PathBuf, value: &str| {
            let hint = "give no cgroup a larger quota than its parent, and use a kernel with \
                         CONFIG_CFS_BANDWIDTH";
            fs::write(&file, value).map_err(|error| {
                Failure::new(format_args!("cannot write {}", escape_os(file)))
                    .with_cause(error)
                    .with_hint(hint)
            })
        };
        for quota in &self.0 {
            let directory = directory_of(top, &quota.cgroup);
            let limit = quota.microseconds.map(|limit| limit.to_string());
            if !top.join(SUBTREE_CONTROL).exists() {
                write(directory.join("cpu.cfs_quota_us"), limit.as_deref().unwrap_or("-1"))?;
                continue;
            }
            let parent = directory.parent().context("a quota has no cgroup")?;
            let above =
                Vec::from_iter(parent.ancestors().take_while(|above| above.starts_with(top)));
            for ancestor in above.into_iter().rev() {
                write(ancestor.join(SUBTREE_CONTROL), "+cpu")?;
            }
            write(directory.join("cpu.max"), limit.as_deref().unwrap_or("max"))?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_quota_names_one_recorded_cgroup_by_its_path_or_its_end() {
        let script =
            Script::parse("[a/1]\ncgroup /shop/db\nend\n[b/2]\ncgroup /lab/db/x\nend\n").unwrap();
        let find = |text: &str| {
            let quotas = text.parse().and_then(|quota| Quotas::resolve(&[quota], &script));
            let quota = quotas.map_err(|failure| failure.to_string())?.0.remove(0);
            Ok::<_, String>((quota.cgroup, quota.microseconds))
        };
        assert_eq!(find("shop/db/ = 0.25"), Ok(("/shop/db".into(), Some(25_000))));
        assert_eq!(find("/lab=MAX"), Ok(("/lab".into(), None)));
        for (text, words) in [
            ("db=1", "could be"),
            ("/db=1", "no task"),
            ("shpo=1", "did you mean shop?"),
            ("x=0", "from 0.01"),
            ("x", "write"),
            ("/=1", "write"),
        ] {
            assert!(find(text).unwrap_err().contains(words), "{text}");
        }
    }
}
