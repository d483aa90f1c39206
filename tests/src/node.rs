//! Working in the guest that has systemd and the container runtimes.

use std::{
    collections::BTreeMap,
    fmt::Display,
    fs,
    process::Command,
    sync::atomic::Ordering,
    thread::sleep,
    time::{Duration, Instant},
};

use tempfile::TempDir;

use crate::{daemon::Scrape, ms, worker::shared_words};

/// `localhost/collector:test`, `localhost/workload:test` and the pods' sandbox.
pub const IMAGES: &str = "/usr/local/share/images.tar";

/// Runs a command line that must succeed, and returns its output without the space around it.
#[track_caller]
pub fn sh(line: impl AsRef<str>) -> String {
    whole_output(line).trim().to_owned()
}

/// Like [`sh`], but keeps the last newline, which a reader of rows requires.
#[track_caller]
pub fn whole_output(line: impl AsRef<str>) -> String {
    let output = Command::new("sh").args(["-ec", line.as_ref()]).output().unwrap();
    let [said, errors] = [&output.stdout, &output.stderr].map(|text| String::from_utf8_lossy(text));
    assert!(output.status.success(), "{} failed: {said}{errors}", line.as_ref());
    said.into_owned()
}

/// Like [`crate::wait_until`], for runtimes that take seconds for each step under emulation.
#[track_caller]
pub fn wait_long<T>(what: &str, mut look: impl FnMut() -> Option<T>) -> T {
    let began = Instant::now();
    loop {
        if let Some(found) = look() {
            return found;
        }
        assert!(began.elapsed() < Duration::from_secs(180), "waited three minutes until {what}");
        sleep(ms(250));
    }
}

/// The metrics of a daemon that something else has started.
#[track_caller]
pub fn scrape(address: impl Display) -> Scrape {
    Scrape::parse(&sh(format!("busybox wget -q -O - http://{address}/metrics")))
}

/// The labels of the `cgroup_info` that has these, which may take a runtime some time to give.
#[track_caller]
pub fn await_info(address: impl Display, wanted: &[(&str, &str)]) -> BTreeMap<String, String> {
    wait_long(&format!("a cgroup has {wanted:?}"), || {
        scrape(&address).find("cgroup_info", wanted).map(|info| info.labels)
    })
}

/// Shows the end of the journal and of the pods' logs if the test fails, because the guest will be
/// gone.
pub struct Journal;

impl Drop for Journal {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let show = "journalctl --no-pager --lines=20; tail /var/log/containers/* 2> /dev/null";
            let _ = Command::new("sh").args(["-c", show]).status();
        }
    }
}

/// Work that a `workload` in a container does when it is told to. Counts are taken around it,
/// since the runtime's own start-up runs in the container's cgroup too.
pub struct Errand {
    directory: TempDir,
    steps: String,
}

impl Errand {
    pub fn new(steps: &str) -> Self {
        let directory = tempfile::tempdir().unwrap();
        fs::write(directory.path().join("go"), [0; 16]).unwrap();
        Self { directory, steps: steps.to_owned() }
    }

    /// To be mounted in the container at the same path.
    pub fn directory(&self) -> &str {
        self.directory.path().to_str().unwrap()
    }

    /// The argument for `workload`.
    pub fn line(&self) -> String {
        let (at, steps) = (self.directory(), &self.steps);
        format!(
            "touch 1; write {at}/ready; await {at}/go; {steps}; write {at}/done; nap 1 86400000000"
        )
    }

    pub fn await_start(&self) {
        self.await_file("ready");
    }

    pub fn run(&self) {
        shared_words(&self.directory.path().join("go"))[0].store(1, Ordering::SeqCst);
        self.await_file("done");
    }

    fn await_file(&self, name: &str) {
        let file = self.directory.path().join(name);
        wait_long(&format!("the container is {name}"), || file.exists().then_some(()));
    }
}
