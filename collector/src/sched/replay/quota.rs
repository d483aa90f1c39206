//! `--quota`: CPU quotas for some of the recorded cgroups, in a tree that is made for the replay.

use std::{
    fs,
    path::{Path, PathBuf},
    str::FromStr,
};

use anyhow::{Context as _, Result, bail};

use super::cgroups::directory_of;
use crate::{
    cgroups::Hierarchy,
    error::Failure,
    labels::ancestors,
    sched::script::Script,
    text::{escape_os, nearest, suggest},
};

/// The kernel's default, which the container runtimes keep.
const PERIOD_US: f64 = 100_000.0;

#[derive(Clone, Debug, PartialEq)]
pub struct Quota {
    /// A recorded path, or the last names on one.
    cgroup: String,
    /// In each period; `None` is no limit.
    microseconds: Option<u64>,
}

impl FromStr for Quota {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (cgroup, cpus) = text.rsplit_once('=').unwrap_or_default();
        let (cgroup, cpus) = (cgroup.trim().trim_end_matches('/'), cpus.trim());
        // The kernel takes no quota under a millisecond.
        let share = cpus.parse::<f64>().ok().filter(|cpus| (0.01..=100_000.0).contains(cpus));
        if cgroup.is_empty() || (share.is_none() && !cpus.eq_ignore_ascii_case("max")) {
            return Err(
                "write a cgroup and its CPUs from 0.01, such as batch=0.5, or batch=max for no limit",
            );
        }
        Ok(Self {
            cgroup: cgroup.into(),
            microseconds: share.map(|cpus| (cpus * PERIOD_US).round() as u64),
        })
    }
}

/// Quotas, by the whole paths of their cgroups.
pub struct Quotas(Vec<(String, Option<u64>)>);

impl Quotas {
    pub fn find(wanted: &[Quota], script: &Script) -> Result<Self> {
        let mut paths =
            Vec::from_iter(script.tasks.iter().flat_map(|task| ancestors(&task.cgroup)));
        paths.sort_unstable();
        paths.dedup();
        let find = |Quota { cgroup, microseconds }: &Quota| {
            let ending = format!("/{}", cgroup.trim_start_matches('/'));
            let is_it = |path: &&&str| {
                if cgroup.starts_with('/') { **path == ending } else { path.ends_with(&ending) }
            };
            let name = escape_os(cgroup);
            match Vec::from_iter(paths.iter().filter(is_it))[..] {
                [path] => Ok(((*path).to_owned(), *microseconds)),
                [one, other, ..] => Err(Failure::cgroup(format!(
                    "--quota {name} could be {one} or {other}; give its whole path"
                ))),
                [] => {
                    let names = paths
                        .iter()
                        .flat_map(|path| [*path, path.rsplit('/').next().unwrap_or(path)]);
                    let hint =
                        suggest(nearest(cgroup, names), "`collector sched list` shows the cgroups");
                    Err(Failure::cgroup(format!(
                        "no task is in the cgroup {name} of --quota; {hint}"
                    )))
                }
            }
        };
        Ok(Self(wanted.iter().map(find).collect::<Result<_, _>>()?))
    }

    /// A task that a script gives no cgroup is in the root.
    pub fn is_above_one(&self, cgroup: &str) -> bool {
        let is_above = |path: &String| {
            cgroup.is_empty() || ancestors(path).any(|above| above == cgroup && above != path)
        };
        self.0.iter().any(|(path, _)| is_above(path))
    }

    /// A new cgroup that can have quotas below it; `None` if there are none.
    pub fn top(&self) -> Result<Option<PathBuf>> {
        if self.0.is_empty() {
            return Ok(None);
        }
        let passes_cpu_on = |one: &Hierarchy| {
            let names = fs::read_to_string(one.mount_point.join(SUBTREE)).unwrap_or_default();
            names.split_whitespace().any(|name| name == "cpu")
        };
        let Some(found) =
            Hierarchy::all()?.into_iter().find(|one| one.has("cpu") || passes_cpu_on(one))
        else {
            bail!(
                "--quota finds no cgroup mount with the cpu controller; on cgroup v2, run `echo +cpu > /sys/fs/cgroup/{SUBTREE}`"
            );
        };
        Ok(Some(found.mount_point.join(format!("collector-replay-{}", std::process::id()))))
    }

    /// The cgroups are there below `top`, and empty.
    pub fn set(&self, top: &Path) -> Result<()> {
        let write = |file: PathBuf, value: &str| {
            let usual =
                "give a cgroup no more than its parent has, on a kernel with CONFIG_CFS_BANDWIDTH";
            fs::write(&file, value).map_err(|error| {
                Failure::new(format_args!("cannot write {}", escape_os(file)))
                    .with_cause(error)
                    .with_hint(usual)
            })
        };
        for (path, microseconds) in &self.0 {
            let (directory, limit) =
                (directory_of(top, path), microseconds.map(|limit| limit.to_string()));
            if !top.join(SUBTREE).exists() {
                write(directory.join("cpu.cfs_quota_us"), limit.as_deref().unwrap_or("-1"))?;
                continue;
            }
            let parent = directory.parent().context("a quota has no cgroup")?;
            let above =
                Vec::from_iter(parent.ancestors().take_while(|above| above.starts_with(top)));
            above.into_iter().rev().try_for_each(|above| write(above.join(SUBTREE), "+cpu"))?;
            write(directory.join("cpu.max"), limit.as_deref().unwrap_or("max"))?;
        }
        Ok(())
    }
}

const SUBTREE: &str = "cgroup.subtree_control";

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_quota_names_one_recorded_cgroup_by_its_path_or_its_end() {
        let script =
            Script::parse("[a/1]\ncgroup /shop/db\nend\n[b/2]\ncgroup /lab/db/x\nend\n").unwrap();
        let find = |text: &str| match Quotas::find(&[text.parse()?], &script) {
            Ok(mut found) => Ok(found.0.remove(0)),
            Err(error) => Err(error.to_string()),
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
