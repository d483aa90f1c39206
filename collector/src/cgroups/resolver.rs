//! From what the user typed to a hierarchy and a selection within it.

use std::{env, ffi::OsStr, os::unix::ffi::OsStrExt as _, path::Path};

use super::{
    CgroupPath, CgroupRequest, CgroupSpec, Hierarchy, Selection, Value,
    membership::Membership,
    mounts::{Mounts, Place},
    request::one_line_per_process,
    selection::{Patterns, at_any_depth, is_glob},
    walk::{Found, OpenMount},
};
use crate::{
    error::{Failure, Result},
    host::cpus::CpuSet,
    text::{escape, escape_os, suggest, unescape},
};

impl CgroupRequest {
    /// Resolves the options against this machine's mounts.
    pub fn resolve(&self) -> Result<CgroupSpec> {
        let all = Hierarchy::all()?;
        // Cgroups are mounted under sysfs, so a missing sysfs is the error to report first.
        CpuSet::online()?;
        self.resolve_in(&all)
    }

    fn resolve_in(&self, all: &[Hierarchy]) -> Result<CgroupSpec> {
        let here = env::current_dir()
            .ok()
            .filter(|here| all.iter().any(|one| here.starts_with(&one.mount_point)));
        let mounts = Mounts { all, working_cgroup: here.as_deref() };
        let hierarchy = self.choose_mount(mounts)?;
        if !hierarchy.is_v2() && hierarchy.controller().is_none() {
            return Err(Failure::cgroup(format!(
                "{hierarchy} has no controller, so a task's cgroup in it cannot be looked up at a context switch")).with_hint("name the cgroup under the v2 mount, or under a controller's mount"));
        }

        let mut resolver = Resolver {
            mounts,
            hierarchy,
            mount: hierarchy.open()?,
            named: Vec::new(),
            globs: Vec::new(),
            may_be_missing: self.may_be_missing,
        };
        for value in one_line_per_process(&self.values, |line| hierarchy.has_line(line)) {
            resolver.add_value(value).map_err(|failure| match &value.line {
                Some((_, place)) => failure.within(place),
                None => failure,
            })?;
        }
        for &pid in &self.processes {
            resolver.named.push(hierarchy.cgroup_of(&pid.to_string())?);
        }
        if let ([first, ..], [], []) = (&self.values[..], &resolver.named[..], &resolver.globs[..])
        {
            let first = escape(&first.text);
            return Err(Failure::cgroup(format!(
                "{first} is a control file, and no other value is a cgroup either"
            ))
            .with_hint("name the directory that holds it"));
        }
        let excluded = self.excluded.iter().map(|text| resolver.exclusions(text.as_bytes()));
        let excluded = excluded.collect::<Result<Vec<_>>>()?.concat();
        let Resolver { named, globs, .. } = resolver;
        let selection = Selection {
            named,
            globs: Patterns::new(globs)?,
            excluded: Patterns::new(excluded)?,
            depth: self.depth,
            ..Selection::default()
        };
        Ok(CgroupSpec { hierarchy: hierarchy.clone(), selection })
    }

    /// The first value that is in a particular hierarchy decides.
    fn choose_mount<'a>(&self, mounts: Mounts<'a>) -> Result<&'a Hierarchy> {
        let is_mounted = |line: Membership<'_>| mounts.all.iter().any(|one| one.has_line(line));
        let values = one_line_per_process(&self.values, is_mounted);
        let parts = || values.iter().flat_map(|value| mounts.parts(&value.text));
        let first = match parts().find_map(|part| mounts.locate(part)) {
            Some(place) => place.hierarchy,
            None => Hierarchy::usual(mounts.all)?,
        };
        // A container may have the host's mount beside its own, which shows only itself.
        let is_wider = |one: &&Hierarchy| one.id == first.id && one.is_above_namespace();
        let Some(wider) = mounts.all.iter().find(is_wider) else { return Ok(first) };
        let mut lines = parts().filter_map(Membership::parse);
        let is_too_narrow = lines.any(|line| first.locate(line.path).is_none())
            || self.processes.iter().any(|pid| first.cgroup_of(&pid.to_string()).is_err());
        Ok(if is_too_narrow { wider } else { first })
    }
}

struct Resolver<'a> {
    mounts: Mounts<'a>,
    hierarchy: &'a Hierarchy,
    mount: OpenMount,
    named: Vec<CgroupPath>,
    globs: Vec<String>,
    may_be_missing: bool,
}

impl Resolver<'_> {
    fn add_value(&mut self, value: &Value) -> Result<()> {
        if value.text.is_empty() {
            return Err(
                Failure::cgroup("an empty value names no cgroup").with_hint("the root is /")
            );
        }
        let untidy = value.line.iter().map(|(line, _)| line).filter(|line| **line != value.text);
        if untidy.chain([&value.text]).any(|text| self.add_existing(text)) {
            return Ok(());
        }
        let parts = self.mounts.parts(&value.text);
        if parts.is_empty() {
            return Err(self.unknown(&value.text, &self.path_of(&value.text)?));
        }
        for part in parts {
            if self.add_existing(part) {
                continue;
            }
            let path = self.path_of(&unescape(part))?;
            if !(self.may_be_missing || is_glob(path.as_bytes())) || self.is_beside_the_mount(&path)
            {
                return Err(self.unknown(part, &path));
            }
            self.globs.push(self.glob(&path));
        }
        Ok(())
    }

    /// The names at its start that exist stand for themselves, whatever characters they have.
    fn glob(&self, path: &CgroupPath) -> String {
        let mut existing = Some(CgroupPath::default());
        let spell = |name: &[u8]| {
            let is_in_view = |path: &CgroupPath| {
                self.mount.find(path) == Found::Cgroup
                    || self.hierarchy.mount_root.below(path).is_some()
            };
            existing = existing.take().and_then(|above| above.join(name)).filter(is_in_view);
            format!(
                "/{}",
                if existing.is_some() { globset::escape(&escape(name)) } else { escape(name) }
            )
        };
        Some(path.names().map(spell).collect::<String>())
            .filter(|glob| !glob.is_empty())
            .unwrap_or("/".into())
    }

    /// Takes `text` as it stands, or else as the output spells names, if that names something.
    fn add_existing(&mut self, text: &[u8]) -> bool {
        let spelt = text.contains(&b'%').then(|| unescape(text));
        [Some(text), spelt.as_deref()].into_iter().flatten().any(|text| {
            let Ok(path) = self.path_of(text) else { return false };
            let found = self.mount.find(&path);
            if found == Found::Cgroup {
                self.named.push(path);
            }
            found != Found::Nothing
        })
    }

    fn path_of(&self, text: &[u8]) -> Result<CgroupPath> {
        let (ours, value) = (self.hierarchy, || escape(text));
        let place = match Membership::parse(text).filter(|&line| ours.has_line(line)) {
            Some(line) => Some(Place { hierarchy: ours, path: ours.locate(line.path) }),
            None => self.mounts.locate(text),
        };
        let path = match place {
            Some(Place { hierarchy, .. })
                if hierarchy.id != ours.id
                    || hierarchy.is_above_namespace() != ours.is_above_namespace() =>
            {
                return Err(Failure::cgroup(format!(
                    "{} is in {hierarchy}, but this run counts {ours}",
                    value()
                ))
                .with_hint("a run counts one hierarchy, so start one collector for each"));
            }
            Some(place) => place.path,
            None if Membership::parse(text).is_some() => {
                return Err(Failure::cgroup(format!(
                    "{} is in a hierarchy that is not mounted here",
                    value()
                ))
                .with_hint(format!("use the line for {ours}, or give all the lines")));
            }
            None => CgroupPath::parse(text),
        };
        path.ok_or_else(|| {
            Failure::cgroup(format!("{} cannot be found from this cgroup namespace", value()))
                .with_hint(format!("give its directory under {}", escape_os(&ours.mount_point)))
        })
    }

    /// Whether the path starts with `/sys/fs/cgroup` on a host whose hierarchy is mounted
    /// elsewhere.
    fn is_beside_the_mount(&self, path: &CgroupPath) -> bool {
        path.names().take(3).eq([&b"sys"[..], b"fs", b"cgroup"])
    }

    fn unknown(&self, text: &[u8], path: &CgroupPath) -> Failure {
        let hierarchy = self.hierarchy;
        let value = escape(text);
        if self.is_beside_the_mount(path) {
            return Failure::cgroup(format!("{value} is not under a cgroup mount"))
                .with_hint(format!("this machine has {hierarchy}"));
        }
        if Path::new(OsStr::from_bytes(text)).is_file() {
            return Failure::cgroup(format!(
                "{value} is a file, which --cgroups took for a cgroup"
            ))
            .with_hint("read a list with --cgroups-from, and put other files before --cgroups");
        }
        let close = self.mount.nearest(path);
        let word = Path::new(OsStr::from_bytes(text));
        let is_program = || {
            env::split_paths(&env::var_os("PATH").unwrap_or_default())
                .any(|directory| directory.join(word).is_file())
        };
        let hint = match word.extension().and_then(OsStr::to_str) {
            Some("csv" | "json" | "jsonl" | "parquet" | "txt") => {
                "--cgroups took this file for a cgroup: put -o or --cgroups-from before it"
            }
            _ if word.is_relative() && word.is_dir() => {
                "--cgroups took this directory for a cgroup: put a store's directory before it"
            }
            _ if is_program() => "--cgroups took this command for a cgroup: put -- before it",
            _ => "to wait for one that is created later, give a quoted glob",
        };
        Failure::cgroup(format!("there is no cgroup {value} in {hierarchy}"))
            .with_hint(suggest(close, hint))
    }

    /// The globs of one `--exclude`. As in `.gitignore`, one without a slash matches at any depth.
    fn exclusions(&self, text: &[u8]) -> Result<Vec<String>> {
        let mut globs = Vec::new();
        // The whole value too, since a name may hold a comma.
        for part in [text].into_iter().chain(self.mounts.parts(text)) {
            let part = unescape(part);
            let name = part.strip_suffix(b"/").filter(|name| !name.is_empty()).unwrap_or(&part);
            if name.contains(&b'/') {
                globs.push(self.glob(&self.path_of(name)?));
            } else {
                globs.extend(at_any_depth(name));
            }
        }
        Ok(globs)
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    /// Two made-up mounts: v2, and `cpu,cpuacct` on v1.
    struct Machine {
        directory: tempfile::TempDir,
        all: Vec<Hierarchy>,
    }

    impl Machine {
        fn with(cgroups: &[&str]) -> Self {
            let directory = tempfile::tempdir().unwrap();
            let mount = |id, name: &str, controllers: &[&str]| {
                let mount_point = directory.path().join(name);
                cgroups.iter().for_each(|path| fs::create_dir_all(mount_point.join(path)).unwrap());
                fs::write(mount_point.join("cgroup.procs"), "").unwrap();
                let controllers = controllers.iter().map(|&name| name.into()).collect();
                Hierarchy {
                    id,
                    controllers,
                    mount_point,
                    mount_root: CgroupPath::default(),
                    outside: None,
                }
            };
            let all = vec![
                mount(0, "v2", &[]),
                mount(4, "cpu,cpuacct", &["cpu", "cpuacct"]),
                mount(5, "systemd", &["name=systemd"]),
            ];
            Self { directory, all }
        }

        /// The hierarchy's id, then the names and globs. `~` stands for the directory of the
        /// mounts.
        fn resolve(&self, values: &[&str]) -> Result<String, String> {
            let value = |text: &&str| {
                Value::new(text.replace('~', self.directory.path().to_str().unwrap()).into())
            };
            let request = CgroupRequest {
                values: values.iter().map(value).collect(),
                ..CgroupRequest::default()
            };
            let CgroupSpec { hierarchy, selection } =
                request.resolve_in(&self.all).map_err(|error| error.to_string())?;
            let names =
                selection.named.iter().map(ToString::to_string).chain(selection.globs.texts);
            Ok(format!("{} {}", hierarchy.id, names.collect::<Vec<_>>().join(" ")))
        }
    }

    #[test]
    fn every_spelling_names_the_same_cgroup() {
        let machine = Machine::with(&["s.slice/db"]);
        std::os::unix::fs::symlink("v2/s.slice", machine.directory.path().join("link")).unwrap();
        for value in [
            "~/v2/s.slice/db",
            "/s.slice/db",
            "s.slice/db/",
            "0::/s.slice/db",
            "~/link/db",
            "~/v2/s.slice/../s.slice/db",
            "s.slice/d%62",
        ] {
            assert_eq!(machine.resolve(&[value]).unwrap(), "0 /s.slice/db", "{value}");
        }
    }

    #[test]
    fn an_existing_name_wins_over_a_list_a_glob_and_an_escape() {
        let machine = Machine::with(&["a", "b", "a,b", "c*", "%61"]);
        assert_eq!(machine.resolve(&["a,b", "c*", "%61"]).unwrap(), "0 /a,b /c* /%2561");
        assert_eq!(machine.resolve(&["b, a,", "{a,b}/*,d*"]).unwrap(), "0 /b /a /{a,b}/* /d*");
        assert_eq!(machine.resolve(&["c*/*"]).unwrap(), "0 /c[*]/*");
    }

    #[test]
    fn control_files_are_skipped_but_cannot_be_all_there_is() {
        let machine = Machine::with(&["a"]);
        assert_eq!(machine.resolve(&["~/v2/cgroup.procs", "~/v2/a"]).unwrap(), "0 /a");
        assert!(machine.resolve(&["~/v2/cgroup.procs"]).unwrap_err().contains("control file"));
    }

    #[test]
    fn the_values_choose_one_hierarchy() {
        let machine = Machine::with(&["a", "b"]);
        assert_eq!(machine.resolve(&["~/cpu,cpuacct/a,~/cpu,cpuacct/b"]).unwrap(), "4 /a /b");
        assert_eq!(machine.resolve(&["b", "4:cpu,cpuacct:/a"]).unwrap(), "4 /b /a");
        assert!(
            machine.resolve(&["~/v2/a", "~/cpu,cpuacct/a"]).unwrap_err().contains("one hierarchy")
        );
        assert!(machine.resolve(&["~/systemd/a"]).unwrap_err().contains("no controller"));
    }

    #[test]
    fn a_v1_line_goes_by_its_controllers_whatever_its_number() {
        let machine = Machine::with(&["a"]);
        for line in ["9:cpu,cpuacct:/a", "5:cpuacct,cpu:/a", "1:cpu:/a"] {
            assert_eq!(machine.resolve(&[line]).unwrap(), "4 /a");
        }
        assert!(machine.resolve(&["4:memory:/a"]).unwrap_err().contains("not mounted here"));
    }

    #[test]
    fn a_whole_membership_file_gives_one_cgroup_for_each_process() {
        let mut machine = Machine::with(&["a", "b", "c"]);
        machine.all[1].controllers = vec!["perf_event".into()];
        let hybrid = ["7:memory:/gone", "6:perf_event:/a", "1:name=systemd:/c", "0::/b"];
        assert_eq!(machine.resolve(&hybrid).unwrap(), "0 /b");
        let other = ["6:perf_event:/a", "0::/c"];
        assert_eq!(machine.resolve(&[&hybrid[..], &other].concat()).unwrap(), "0 /b /c");
        assert_eq!(machine.resolve(&["6:perf_event:/a", "0::/"]).unwrap(), "4 /a");
        machine.all.remove(0);
        assert_eq!(machine.resolve(&hybrid).unwrap(), "4 /a");
    }

    #[test]
    fn an_exclusion_matches_a_name_as_it_is_typed() {
        let machine = Machine::with(&["top/q[1]"]);
        for (value, path) in [
            ("a/", "/top/a"),
            ("c,d", "/top/c,d"),
            ("c,d", "/d"),
            ("q[1]", "/top/q[1]"),
            ("top/q[1]", "/top/q[1]"),
            ("/", "/"),
        ] {
            let CgroupSpec { selection, .. } =
                CgroupRequest { excluded: vec![value.into()], ..CgroupRequest::default() }
                    .resolve_in(&machine.all)
                    .unwrap();
            assert_eq!(
                [path, "/top"].map(|path| selection.excluded.matches(path).is_empty()),
                [false, true],
                "{value}"
            );
        }
    }

    #[test]
    fn a_swallowed_file_or_command_is_called_so() {
        let machine = Machine::with(&["a"]);
        assert!(machine.resolve(&["a", "out.csv"]).unwrap_err().contains("put -o"));
        assert!(machine.resolve(&["a", "sleep"]).unwrap_err().contains("put --"));
    }

    #[test]
    fn an_unknown_name_gets_the_nearest() {
        let machine = Machine::with(&["system.slice/db.service"]);
        for value in ["system.slice/bd.service", "db.service", "System.Slice/DB.service"] {
            let error = machine.resolve(&[value]).unwrap_err();
            assert!(
                error.contains(value) && error.ends_with("did you mean /system.slice/db.service?"),
                "{error}"
            );
        }
        assert!(
            machine
                .resolve(&["/sys/fs/cgroup/system.slice/*"])
                .unwrap_err()
                .contains("has cgroup v2 at")
        );
    }
}
