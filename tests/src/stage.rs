//! Programs in cgroups that have limits, whether the controllers are on cgroup v1 or v2.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
};

use tempfile::TempDir;

use crate::{
    cgroup::{self, Cgroup, Sandbox},
    program,
};

/// A directory on a block device. The guests mount their scratch disk there.
pub const ON_DISK: &str = "/var/tmp";

/// The numbers of the whole disk that has that directory, if it is on one.
pub fn disk() -> Option<String> {
    let device = rustix::fs::stat(ON_DISK).ok()?.st_dev;
    let numbers = format!("{}:{}", rustix::fs::major(device), rustix::fs::minor(device));
    let directory = Path::new("/sys/dev/block").join(numbers);
    let file = if directory.join("partition").exists() { "../dev" } else { "dev" };
    Some(fs::read_to_string(directory.join(file)).ok()?.trim().into())
}

/// The start of a shell command that becomes one of Debian's PostgreSQL programs.
pub const AS_POSTGRES: &str = "PATH=$(echo /usr/lib/postgresql/*/bin | cut -d ' ' -f 1):$PATH \
                               exec setpriv --reuid postgres --regid postgres --clear-groups";

const CONTROLLERS: [&str; 3] = ["cpu", "memory", "blkio"];

/// Dropping it kills its programs.
pub struct Stage {
    children: Vec<Child>,
    pub sandbox: Sandbox,
    /// For the controllers that are on cgroup v1. They have the same cgroups as the sandbox.
    apart: BTreeMap<&'static str, Sandbox>,
    pub files: TempDir,
}

impl Stage {
    #[expect(clippy::new_without_default, reason = "it makes cgroups")]
    pub fn new() -> Self {
        let on_v1 = |name| Some((name, Sandbox::under(&cgroup::mount(Some(name))?)));
        Self {
            children: Vec::new(),
            sandbox: Sandbox::new(),
            apart: CONTROLLERS.into_iter().filter_map(on_v1).collect(),
            files: tempfile::tempdir_in(ON_DISK).unwrap(),
        }
    }

    pub fn path(&self, name: &str) -> String {
        self.sandbox.at(name).path
    }

    /// Where the controller has its files for that cgroup, and whether that is cgroup v1.
    fn controlled(&self, controller: &str, name: &str) -> (Cgroup, bool) {
        if let Some(apart) = self.apart.get(controller) {
            return (apart.make(name), true);
        }
        let own = self.sandbox.make(name);
        let mut above: Vec<_> = own.directory.ancestors().skip(1).collect();
        above.retain(|directory| directory.starts_with(&self.sandbox.outside.directory));
        for directory in above.into_iter().rev() {
            let name = if controller == "blkio" { "io" } else { controller };
            fs::write(directory.join("cgroup.subtree_control"), format!("+{name}")).unwrap();
        }
        (own, false)
    }

    pub fn limit_cpu(&self, name: &str, percent: u64) {
        match self.controlled("cpu", name) {
            (cgroup, true) => cgroup.write("cpu.cfs_quota_us", 1000 * percent),
            (cgroup, false) => cgroup.write("cpu.max", 1000 * percent),
        }
    }

    pub fn limit_memory(&self, name: &str, megabytes: u64) {
        let (cgroup, is_v1) = self.controlled("memory", name);
        cgroup.write(if is_v1 { "memory.limit_in_bytes" } else { "memory.max" }, megabytes << 20);
    }

    pub fn limit_reads(&self, name: &str, bytes_a_second: u64) {
        let disk = disk().unwrap();
        match self.controlled("blkio", name) {
            (cgroup, true) => {
                cgroup.write("blkio.throttle.read_bps_device", format!("{disk} {bytes_a_second}"))
            }
            (cgroup, false) => cgroup.write("io.max", format!("{disk} rbps={bytes_a_second}")),
        }
    }

    /// A file of this size, which is not in the page cache.
    pub fn file(&self, name: &str, megabytes: u64) -> PathBuf {
        let path = self.files.path().join(name);
        let mut dd = Command::new("dd");
        dd.args(["if=/dev/zero", "bs=1M", "oflag=direct", &format!("count={megabytes}")]);
        assert!(dd.arg(format!("of={}", path.display())).output().unwrap().status.success());
        path
    }

    /// A command for `sh`, which runs in that cgroup and on that CPU, among the stage's files.
    pub fn command(&self, name: &str, cpu: u32, script: &str) -> Command {
        let mut steps = String::new();
        for top in self.apart.values().chain([&self.sandbox]) {
            steps += &format!("echo 0 > '{}/cgroup.procs'\n", top.make(name).directory.display());
        }
        let mut command = Command::new("taskset");
        command.args(["-c", &cpu.to_string(), "sh", "-ec", &(steps + script)]);
        command.env("WORKLOAD", program("workload")).current_dir(&self.files);
        command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
        command
    }

    /// Runs the script to its end.
    #[track_caller]
    pub fn run(&self, name: &str, cpu: u32, script: &str) {
        let output = self.command(name, cpu, script).stderr(Stdio::piped()).output().unwrap();
        assert!(output.status.success(), "{script}: {}", String::from_utf8_lossy(&output.stderr));
    }

    pub fn start(&mut self, name: &str, cpu: u32, script: &str) {
        self.children.push(self.command(name, cpu, script).spawn().unwrap());
        let procs = self.sandbox.at(name).directory.join("cgroup.procs");
        crate::wait_until("it is in its cgroup", || !fs::read(&procs).unwrap().is_empty());
    }

    /// Kills the programs that were started, though not their children.
    pub fn stop(&mut self) {
        for mut child in self.children.drain(..) {
            let _ = child.kill();
            let _ = child.wait();
        }
    }

    /// Whether every program that was started is still running.
    pub fn is_playing(&mut self) -> bool {
        self.children.iter_mut().all(|child| child.try_wait().unwrap().is_none())
    }
}

impl Drop for Stage {
    fn drop(&mut self) {
        self.stop();
    }
}
