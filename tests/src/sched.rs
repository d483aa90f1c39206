//! `collector sched`, and what it prints.

use std::path::{Path, PathBuf};

use serde::Deserialize;

use crate::run::{Call, collector};

#[derive(Clone, Debug, Deserialize)]
pub struct Task {
    pub tid: u32,
    pub pid: u32,
    pub ppid: u32,
    pub name: String,
    pub cgroup: String,
    pub burn_ns: u64,
    pub sleep_ns: u64,
    pub runqueue_ns: u64,
    pub lost_ns: u64,
    pub start_ns: u64,
    pub exit_code: Option<u8>,
}

/// A recording or a script.
pub struct File(tempfile::TempDir);

impl File {
    #[expect(clippy::new_without_default, reason = "it makes a directory")]
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    /// `text` has `;` between its lines.
    pub fn of_script(text: &str) -> Self {
        let this = Self::new();
        std::fs::write(this.path(), text.replace(';', "\n")).unwrap();
        this
    }

    pub fn directory(&self) -> &Path {
        self.0.path()
    }

    pub fn path(&self) -> PathBuf {
        self.directory().join("run")
    }

    pub fn record(&self, options: impl AsRef<str>) -> Call {
        collector("sched record -o").arg(self.path()).words(options)
    }

    /// A subcommand that reads it.
    pub fn call(&self, subcommand: &str) -> Call {
        collector(format!("sched {subcommand}")).arg(self.path())
    }

    /// Records its replay.
    pub fn replayed(&self, options: &str) -> (Self, String) {
        let again = Self::new();
        let call = again
            .record("--")
            .arg(crate::program("collector"))
            .words("sched replay")
            .arg(self.path());
        let said = call.words(options).output().success().stdout;
        (again, said)
    }

    pub fn tasks(&self) -> Vec<Task> {
        let text = self.call("list --format json").output().success().stdout;
        text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    #[track_caller]
    pub fn task(&self, name: &str) -> Task {
        let all = self.tasks();
        all.iter()
            .find(|task| task.name == name)
            .unwrap_or_else(|| panic!("no {name} in {all:?}"))
            .clone()
    }

    /// One task's statements in the whole script, each as its word and its first number.
    #[track_caller]
    pub fn statements(&self, tid: u32) -> Vec<(String, u64)> {
        let script = self.call("script").output().success().stdout;
        let own = script.split_once(&format!("/{tid}]\n")).expect(&script).1.lines().map(str::trim);
        let statement = |line: &str| {
            let mut words = line.split(' ');
            let word =
                words.next().filter(|word| !["process", "cgroup", "start"].contains(word))?;
            Some((word.into(), words.next()?.parse().ok()?))
        };
        own.take_while(|&line| line != "end").filter_map(statement).collect()
    }

    /// The numbers of one task's statements with this word.
    pub fn numbers(&self, tid: u32, word: &str) -> Vec<u64> {
        self.statements(tid)
            .into_iter()
            .filter(|(own, _)| own == word)
            .map(|(_, number)| number)
            .collect()
    }
}
