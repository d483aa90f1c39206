//! Running a job under a fault, and judging how it has ended.

use std::{
    collections::BTreeSet,
    fs::{self, File},
    io::{self, Write as _},
    net::SocketAddr,
    path::{Path, PathBuf},
    process::Stdio,
    thread,
};

use collector_tests::{
    cgroup::{self, Sandbox},
    daemon::{self, Daemon},
    inspect,
    peers::free_address,
    program,
    run::{Call, Ended, Run, collector, confined},
    wait_until,
    worker::Worker,
};
use rustix::process::Signal;
use tempfile::TempDir;

use super::jobs::{Job, Kind, TOUCHES, are_the_touches};

/// What an output file holds before a job.
pub const OLD: &str = "an earlier result\n";

pub struct Stage {
    pub sandbox: Sandbox,
    worker: Worker,
    pub inputs: TempDir,
    address: SocketAddr,
    /// For `pause`.
    daemon: Daemon,
    /// What the kernel held before any job.
    baseline: BTreeSet<String>,
}

#[derive(Default)]
pub struct Conditions<'a> {
    /// Options of `confine`.
    pub confine: String,
    /// Where the job writes, if not in a new directory.
    pub directory: Option<&'a Path>,
    /// In place of `-o`. The caller puts what comes through it in the result's file.
    pub stdout: Option<Stdio>,
}

/// A job that has been started.
pub struct Attempt<'a> {
    pub job: &'a Job,
    /// Unless it has ended before it measured.
    pub run: Result<Run, Ended>,
    pub result: PathBuf,
    what: String,
    has_scraped_right: bool,
    screen: Option<thread::JoinHandle<()>>,
    _directory: TempDir,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Outcome {
    Right,
    /// With a message that says why, and what to do.
    Refused(String),
}

/// All that a job could leave in the kernel.
fn in_the_kernel() -> BTreeSet<String> {
    let programs =
        aya::programs::loaded_programs().flatten().map(|one| format!("program {}", one.id()));
    let maps = aya::maps::loaded_maps().flatten().map(|one| format!("map {}", one.id()));
    let processes = fs::read_dir("/proc").unwrap().flatten().map(|entry| entry.path());
    let ours = processes.filter(|path| {
        fs::read_link(path.join("exe")).is_ok_and(|exe| exe == program("collector"))
    });
    let mut all: BTreeSet<_> =
        programs.chain(maps).chain(ours.map(|path| path.display().to_string())).collect();
    let mut directories = Vec::from_iter(cgroup::usual_mount());
    while let Some(directory) = directories.pop() {
        let entries = fs::read_dir(&directory).into_iter().flatten().flatten();
        directories.extend(entries.filter(|entry| entry.path().is_dir()).map(|entry| entry.path()));
        let name = directory.display().to_string();
        all.extend(
            ["/collector-", "/replay"].iter().any(|ours| name.contains(ours)).then_some(name),
        );
    }
    all
}

impl Stage {
    pub fn new() -> Self {
        let (sandbox, inputs) = (Sandbox::new(), tempfile::tempdir().unwrap());
        let mut worker = Worker::inside(&sandbox);
        for (words, name) in [("-e page-faults", "run.parquet"), ("sched record", "run.sched")] {
            let call = collector(format!("{words} --cgroups {} -o", sandbox.path));
            let run = call.arg(inputs.path().join(name)).start_as_it_is(None);
            worker.ask(format!("touch {TOUCHES}; nap 3 10000"));
            worker.rest();
            run.interrupt();
        }
        let daemon = Daemon::start("-e cs");
        std::os::unix::fs::symlink(daemon.run_dir.path(), inputs.path().join("run")).unwrap();
        Self { sandbox, worker, inputs, address: free_address(), daemon, baseline: in_the_kernel() }
    }

    /// With the stage's own paths in `words`.
    pub fn call(&self, confine: &str, words: &str, out: &Path) -> Call {
        let words = words
            .replace("{cgroup}", &self.sandbox.path)
            .replace("{mount}", self.sandbox.outside.directory.to_str().unwrap())
            .replace("{in}", self.inputs.path().to_str().unwrap())
            .replace("{out}", out.to_str().unwrap())
            .replace("{address}", &self.address.to_string());
        let mut call = confined(confine, words);
        call.0.env("TERM", "xterm");
        call
    }

    /// Unless `awaits`, it may not be measuring yet.
    pub fn start<'a>(&self, job: &'a Job, conditions: Conditions<'_>, awaits: bool) -> Attempt<'a> {
        let Conditions { mut confine, directory, mut stdout } = conditions;
        let (own, what) =
            (tempfile::tempdir().unwrap(), format!("{} under `{confine}`", job.words));
        let directory = directory.unwrap_or(own.path());
        let (result, mut words) = (directory.join("result"), job.words.to_owned());
        let mut screen = None;
        if job.kind == Kind::View {
            let size = nix::pty::Winsize { ws_row: 24, ws_col: 80, ws_xpixel: 0, ws_ypixel: 0 };
            let terminal = nix::pty::openpty(&size, None).unwrap();
            let (mut from, mut to) = (File::from(terminal.master), File::create(&result).unwrap());
            screen = Some(thread::spawn(move || _ = io::copy(&mut from, &mut to)));
            (stdout, confine) = (Some(terminal.slave.into()), confine + " --terminal");
        } else if job.has_output && stdout.is_none() {
            if !result.exists() {
                File::create(&result).unwrap().write_all(OLD.as_bytes()).unwrap();
            }
            words = words.replace("--log-fd 1", "") + " -o {out}/result";
        } else if job.has_output && job.words.starts_with("sched") {
            words += " -o -";
        }
        let stdout = stdout.unwrap_or_else(|| match job.has_output {
            true => Stdio::null(),
            false => File::create(&result).unwrap().into(),
        });
        let call = self.call(&confine, &words, directory);
        let run = match awaits && job.kind != Kind::Answer {
            true => call.try_start(Some(stdout), &[]),
            false => Ok(call.spawn(Some(stdout))),
        };
        Attempt { job, run, result, what, has_scraped_right: false, screen, _directory: own }
    }

    /// Gives a job that measures its known work, and tells it to stop.
    pub fn work(&mut self, attempt: &mut Attempt<'_>) {
        let (Ok(run), false) = (&mut attempt.run, attempt.job.kind == Kind::Answer) else { return };
        self.worker.ask(format!("touch {TOUCHES}"));
        self.worker.rest();
        if attempt.job.kind == Kind::Daemon {
            let answer = daemon::get(self.address, "/metrics", &[])
                .ok()
                .filter(|answer| answer.status == 200);
            let faults = answer.and_then(|answer| {
                daemon::Scrape::parse(answer.text()).count(&self.sandbox.path, "page-faults")
            });
            attempt.has_scraped_right = faults.is_some_and(are_the_touches);
        }
        wait_until("it shows the cgroup", || {
            attempt.job.kind != Kind::View
                || !run.is_running()
                || (attempt.job.is_right)(&attempt.result, &self.sandbox.path)
        });
        if run.is_running() {
            run.signal(Signal::INT);
        }
    }

    /// Waits for its end, and then until all that it had in the kernel is gone.
    pub fn end(&self, attempt: &mut Attempt<'_>) -> Ended {
        let taken = Ended { code: None, stdout: String::new(), stderr: String::new() };
        let ended =
            std::mem::replace(&mut attempt.run, Err(taken)).map_or_else(|ended| ended, Run::wait);
        attempt.screen.take().map(thread::JoinHandle::join);
        assert!(!ended.stderr.contains("panicked"), "{}: {ended:?}", attempt.what);
        ended
    }

    pub fn judge(&self, attempt: &Attempt<'_>, ended: &Ended) -> Outcome {
        let Attempt { job, result, what, .. } = attempt;
        if ended.code == Some(0) {
            let is_right = (job.is_right)(result, &self.sandbox.path)
                && (job.kind != Kind::Daemon || attempt.has_scraped_right);
            assert!(
                is_right,
                "{what} has a wrong result: {ended:?} {:?}",
                fs::read_to_string(result)
            );
            return Outcome::Right;
        }
        // The doctor's findings are its result.
        let findings = fs::read_to_string(result).unwrap_or_default();
        let failure = findings
            .lines()
            .find(|line| line.contains("\"status\":\"fail\"") && !line.contains("\"mend\":null"));
        let said = ended
            .stderr
            .lines()
            .next_back()
            .filter(|line| line.starts_with("collector: ") && line.contains("; "));
        match (ended.code, said.or(failure)) {
            (Some(1 | 2 | 126), Some(message)) => Outcome::Refused(message.into()),
            _ => panic!("{what} has no clear error: {ended:?} {findings:.2000}"),
        }
    }

    pub fn attempt(&mut self, job: &Job, conditions: Conditions<'_>) -> Outcome {
        let mut attempt = self.start(job, conditions, true);
        self.work(&mut attempt);
        let ended = self.end(&mut attempt);
        self.judge(&attempt, &ended)
    }

    pub fn confined(&mut self, job: &Job, confine: impl Into<String>) -> Outcome {
        self.attempt(job, Conditions { confine: confine.into(), ..Conditions::default() })
    }

    /// Fails unless the jobs so far have left nothing in the kernel, and no daemon paused.
    pub fn assert_clean(&self) {
        // The stage's own daemon may attach another hook at any drain.
        let is_its = |left: &String| {
            inspect::programs(self.daemon.run.pid())
                .iter()
                .any(|one| *left == format!("program {}", one.id()))
        };
        let left = || {
            Vec::from_iter(
                in_the_kernel().difference(&self.baseline).filter(|one| !is_its(one)).cloned(),
            )
        };
        let waited = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
            wait_until("all is freed", || left().is_empty())
        }));
        assert!(waited.is_ok(), "these are left: {:?}", left());
        wait_until("the daemon counts", || self.daemon.scrape().value("collector_paused") == 0.0);
    }
}
