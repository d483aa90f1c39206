//! From what the user typed to a hierarchy and a selection within it.

use std::{env, ffi::OsStr, os::unix::ffi::OsStrExt as _, path::Path};

use super::{
    CgroupPath, Hierarchy, Request, Selection, Value,
    places::{Mounts, Place, membership_line},
    selection::{Patterns, at_any_depth, is_glob},
    walk::{Found, Top},
};
use crate::{
    error::{Error, Result},
    text::{escape, escape_os, suggest, unescape},
};

impl Request {
    pub fn resolve(&self, all: &[Hierarchy]) -> Result<(Hierarchy, Selection)> {
        let here = env::current_dir()
            .ok()
            .filter(|here| all.iter().any(|one| here.starts_with(&one.mount_point)));
        let mounts = Mounts { all, working_cgroup: here.as_deref() };
        let parts = self.values.iter().flat_map(|value| mounts.parts(&value.text));
        let hierarchy = match parts.filter_map(|part| mounts.locate(part)).next() {
            Some(place) => place.hierarchy,
            None => Hierarchy::usual(all)?,
        };
        if !hierarchy.is_v2() && hierarchy.controller().is_none() {
            return Err(Error::Cgroup(format!(
                "{hierarchy} has no controller, so a task's place in it cannot be found at a switch; name the cgroup under the v2 mount, or under a controller's"
            )));
        }

        let mut resolver = Resolver {
            mounts,
            hierarchy,
            top: hierarchy.open()?,
            named: Vec::new(),
            globs: Vec::new(),
            is_patient: self.is_patient,
        };
        for value in &self.values {
            resolver.add_value(value).map_err(|why| match &value.line {
                Some((_, place)) => Error::Cgroup(format!("{place}: {why}")),
                None => Error::Cgroup(why),
            })?;
        }
        for &pid in &self.processes {
            resolver.named.push(hierarchy.cgroup_of(&pid.to_string())?);
        }
        if let ([first, ..], [], []) = (&self.values[..], &resolver.named[..], &resolver.globs[..])
        {
            let first = escape(&first.text);
            return Err(Error::Cgroup(format!(
                "{first} is a control file, and no other value is a cgroup either; name the folder that holds it"
            )));
        }
        let excluded = self.excluded.iter().map(|text| resolver.exclusions(text.as_bytes()));
        let excluded = excluded.collect::<Result<Vec<_>, _>>().map_err(Error::Cgroup)?.concat();
        let Resolver { named, globs, .. } = resolver;
        let selection = Selection {
            named,
            globs: Patterns::new(globs)?,
            excluded: Patterns::new(excluded)?,
            depth: self.depth,
        };
        Ok((hierarchy.clone(), selection))
    }
}

struct Resolver<'a> {
    mounts: Mounts<'a>,
    hierarchy: &'a Hierarchy,
    top: Top,
    named: Vec<CgroupPath>,
    globs: Vec<String>,
    is_patient: bool,
}

impl Resolver<'_> {
    fn add_value(&mut self, value: &Value) -> Result<(), String> {
        if value.text.is_empty() {
            return Err("an empty value names no cgroup; the root is /".into());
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
            if !(self.is_patient || is_glob(path.as_bytes())) || self.is_beside_the_mount(&path) {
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
                self.top.find(path) == Found::Cgroup || self.hierarchy.top.below(path).is_some()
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
            let found = self.top.find(&path);
            if found == Found::Cgroup {
                self.named.push(path);
            }
            found != Found::Nothing
        })
    }

    fn path_of(&self, text: &[u8]) -> Result<CgroupPath, String> {
        let (ours, value) = (self.hierarchy, || escape(text));
        let path = match self.mounts.locate(text) {
            Some(Place { hierarchy, .. })
                if hierarchy.id != ours.id || hierarchy.above_namespace != ours.above_namespace =>
            {
                return Err(format!(
                    "{} is in {hierarchy}, but this run counts {ours}; a run counts one hierarchy, so start one collector for each",
                    value()
                ));
            }
            Some(place) => place.path,
            None if membership_line(text).is_some() => {
                return Err(format!(
                    "{} is in a hierarchy that is not mounted here; use the line that starts with {}:",
                    value(),
                    ours.id
                ));
            }
            None => CgroupPath::parse(text),
        };
        path.ok_or_else(|| {
            format!(
                "{} cannot be found from this cgroup namespace; give its folder under {}",
                value(),
                escape_os(&ours.mount_point)
            )
        })
    }

    /// A habit from a host where v2 is at `/sys/fs/cgroup`, on one where it is not.
    fn is_beside_the_mount(&self, path: &CgroupPath) -> bool {
        path.names().take(3).eq([&b"sys"[..], b"fs", b"cgroup"])
    }

    fn unknown(&self, text: &[u8], path: &CgroupPath) -> String {
        let (hierarchy, value) = (self.hierarchy, escape(text));
        if self.is_beside_the_mount(path) {
            return format!("{value} is not under a cgroup mount; this machine has {hierarchy}");
        }
        if Path::new(OsStr::from_bytes(text)).is_file() {
            return format!(
                "{value} is a file, which --cgroups took for a cgroup; read a list with --cgroups-from, and put other files before --cgroups"
            );
        }
        let close = self.top.nearest(path);
        let word = Path::new(OsStr::from_bytes(text));
        let is_program = || {
            env::split_paths(&env::var_os("PATH").unwrap_or_default())
                .any(|folder| folder.join(word).is_file())
        };
        let mend = match word.extension().and_then(OsStr::to_str) {
            Some("csv" | "json" | "jsonl" | "parquet" | "txt") => {
                "--cgroups took this file for a cgroup: put -o or --cgroups-from before it"
            }
            _ if is_program() => "--cgroups took this command for a cgroup: put -- before it",
            _ => "to wait for one that is made later, give a quoted glob",
        };
        format!("there is no cgroup {value} in {hierarchy}{}", suggest(close, mend))
    }

    /// The globs of one `--exclude`. As in `.gitignore`, one without a slash matches at any depth.
    fn exclusions(&self, text: &[u8]) -> Result<Vec<String>, String> {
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
        folder: tempfile::TempDir,
        all: Vec<Hierarchy>,
    }

    impl Machine {
        fn with(cgroups: &[&str]) -> Self {
            let folder = tempfile::tempdir().unwrap();
            let mount = |id, name: &str, controllers: &[&str]| {
                let mount_point = folder.path().join(name);
                cgroups.iter().for_each(|path| fs::create_dir_all(mount_point.join(path)).unwrap());
                fs::write(mount_point.join("cgroup.procs"), "").unwrap();
                let controllers = controllers.iter().map(|&name| name.into()).collect();
                Hierarchy {
                    id,
                    controllers,
                    mount_point,
                    top: CgroupPath::default(),
                    above_namespace: false,
                }
            };
            let all = vec![
                mount(0, "v2", &[]),
                mount(4, "cpu,cpuacct", &["cpu", "cpuacct"]),
                mount(5, "systemd", &["name=systemd"]),
            ];
            Self { folder, all }
        }

        /// The hierarchy's id, then the names and globs. `~` stands for the folder of the mounts.
        fn resolve(&self, values: &[&str]) -> Result<String, String> {
            let value = |text: &&str| {
                Value::new(text.replace('~', self.folder.path().to_str().unwrap()).into())
            };
            let request =
                Request { values: values.iter().map(value).collect(), ..Request::default() };
            let (hierarchy, selection) =
                request.resolve(&self.all).map_err(|error| error.to_string())?;
            let names =
                selection.named.iter().map(ToString::to_string).chain(selection.globs.texts);
            Ok(format!("{} {}", hierarchy.id, names.collect::<Vec<_>>().join(" ")))
        }
    }

    #[test]
    fn every_spelling_names_the_same_cgroup() {
        let machine = Machine::with(&["s.slice/db"]);
        std::os::unix::fs::symlink("v2/s.slice", machine.folder.path().join("link")).unwrap();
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
            let (_, selection) = Request { excluded: vec![value.into()], ..Request::default() }
                .resolve(&machine.all)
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
