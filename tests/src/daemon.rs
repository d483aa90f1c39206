//! Running `collector serve`, and reading its metrics as a scraper would.

use std::{
    collections::BTreeMap,
    io::{self, Read as _, Write as _},
    net::{SocketAddr, TcpStream},
    path::PathBuf,
    time::Duration,
};

use rustix::{
    mount::{MountFlags, UnmountFlags, mount, unmount},
    process::Signal,
};
use tempfile::TempDir;

use crate::{
    run::{Call, Run, collector},
    wait_until,
};

/// A daemon on a free port of loopback, whose control socket is in a directory of its own.
pub struct Daemon {
    pub run: Run,
    pub address: SocketAddr,
    pub run_dir: TempDir,
}

impl Daemon {
    #[track_caller]
    pub fn start(options: impl AsRef<str>) -> Self {
        Self::of(collector("serve").words(options))
    }

    /// `call` has `serve` and its options. It may have a `--listen` of its own.
    #[track_caller]
    pub fn of(mut call: Call) -> Self {
        let run_dir = tempfile::tempdir().unwrap();
        if !call.0.get_args().any(|word| word == "--listen") {
            call = call.words("--listen 127.0.0.1:0");
        }
        let run = call.arg("--run-dir").arg(run_dir.path()).start_as_it_is(None);
        let log = run.stderr_so_far();
        let after = log.split_once("msg=listening address=").expect(&log).1;
        Self { address: after.split(' ').next().unwrap().parse().unwrap(), run, run_dir }
    }

    pub fn get(&self, path: &str, headers: &[&str]) -> Answer {
        get(self.address, path, headers).unwrap()
    }

    #[track_caller]
    pub fn scrape(&self) -> Scrape {
        let answer = self.get("/metrics", &[]);
        assert_eq!(answer.status, 200, "{}", answer.text());
        Scrape::parse(answer.text())
    }

    /// Sends SIGHUP, and returns the log's line about it.
    pub fn reload(&self) -> String {
        let lines = || -> Vec<String> {
            let log = self.run.stderr_so_far();
            log.split_inclusive('\n')
                .filter(|line| line.contains("reloaded") && line.ends_with('\n'))
                .map(Into::into)
                .collect()
        };
        let before = lines().len();
        self.run.signal(Signal::HUP);
        wait_until("it has reloaded", || lines().len() > before);
        lines().remove(before)
    }

    /// `collector pause` for this daemon.
    pub fn pause(&self, options: &str) -> Call {
        collector("pause --run-dir").arg(self.run_dir.path()).words(options)
    }

    pub fn kill(self) {
        self.run.signal(Signal::KILL);
        self.run.wait();
    }
}

/// `headers` are whole lines. HTTP/1.0, so that the body ends with the connection.
pub fn get(address: SocketAddr, path: &str, headers: &[&str]) -> io::Result<Answer> {
    let headers: String = headers.iter().map(|line| format!("{line}\r\n")).collect();
    let mut stream = TcpStream::connect(address)?;
    stream.set_read_timeout(Some(Duration::from_secs(60)))?;
    stream.write_all(format!("GET {path} HTTP/1.0\r\n{headers}\r\n").as_bytes())?;
    let mut all = Vec::new();
    stream.read_to_end(&mut all)?;
    let end =
        all.windows(4).position(|four| four == b"\r\n\r\n").ok_or(io::ErrorKind::UnexpectedEof)?;
    let head = String::from_utf8_lossy(&all[..end]).into_owned();
    Ok(Answer { status: head[9..12].parse().unwrap(), head, body: all.split_off(end + 4) })
}

pub struct Answer {
    pub status: u16,
    pub head: String,
    pub body: Vec<u8>,
}

impl Answer {
    pub fn text(&self) -> &str {
        str::from_utf8(&self.body).unwrap()
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Sample {
    pub name: String,
    pub labels: BTreeMap<String, String>,
    pub value: f64,
}

#[derive(Clone, Debug)]
pub struct Scrape(pub Vec<Sample>);

impl Scrape {
    /// Two samples with the same labels are an error, as they are to Prometheus.
    pub fn parse(text: &str) -> Self {
        let samples: Vec<_> =
            text.lines().filter(|line| !line.starts_with('#')).map(sample).collect();
        let mut seen = std::collections::HashSet::new();
        for one in &samples {
            assert!(seen.insert((&one.name, &one.labels)), "twice: {one:?}");
        }
        Self(samples)
    }

    pub fn all<'a>(
        &'a self,
        name: &'a str,
        labels: &'a [(&str, &str)],
    ) -> impl Iterator<Item = &'a Sample> {
        self.0.iter().filter(move |one| {
            one.name == name
                && labels
                    .iter()
                    .all(|(key, value)| one.labels.get(*key).is_some_and(|own| own == value))
        })
    }

    /// The one sample that has these labels, if there is one.
    #[track_caller]
    pub fn find(&self, name: &str, labels: &[(&str, &str)]) -> Option<Sample> {
        let found: Vec<_> = self.all(name, labels).collect();
        assert!(found.len() <= 1, "{found:?}");
        found.first().copied().cloned()
    }

    /// A metric that has no labels.
    #[track_caller]
    pub fn value(&self, name: &str) -> f64 {
        self.find(name, &[]).expect(name).value
    }

    #[track_caller]
    pub fn count(&self, cgroup: &str, event: &str) -> Option<u64> {
        self.find("cgroup_perf_events_total", &[("cgroup", cgroup), ("event", event)])
            .map(|one| one.value as u64)
    }

    /// The labels of `cgroup_info`; none if the cgroup is not exported.
    pub fn info(&self, cgroup: &str) -> BTreeMap<String, String> {
        self.find("cgroup_info", &[("cgroup", cgroup)]).map(|one| one.labels).unwrap_or_default()
    }

    /// The exported cgroups below `top`, from there.
    pub fn cgroups_below(&self, top: &str) -> Vec<&str> {
        let infos = self.0.iter().filter(|one| one.name == "cgroup_info");
        infos.filter_map(|one| one.labels["cgroup"].strip_prefix(top)?.strip_prefix('/')).collect()
    }
}

fn sample(line: &str) -> Sample {
    let (series, value) = line.rsplit_once(' ').expect(line);
    let (name, mut rest) = series.split_once('{').unwrap_or((series, "}"));
    let mut labels = BTreeMap::new();
    while rest != "}" {
        let (key, quoted) = rest.trim_start_matches(',').split_once('=').expect(line);
        // Prometheus's escapes are among JSON's.
        let mut strings = serde_json::Deserializer::from_str(quoted).into_iter::<String>();
        assert!(
            labels.insert(key.into(), strings.next().expect(line).expect(line)).is_none(),
            "{line}"
        );
        rest = &quoted[strings.byte_offset()..];
    }
    Sample { name: name.into(), labels, value: value.parse().expect(line) }
}

/// A directory for `--state`, with a bpffs of its own. Dropping it releases all that is pinned.
pub struct StateDir(TempDir);

impl StateDir {
    #[expect(clippy::new_without_default, reason = "it mounts")]
    pub fn new() -> Self {
        let this = Self(tempfile::tempdir().unwrap());
        std::fs::create_dir(this.bpffs()).unwrap();
        mount("bpf", this.bpffs(), "bpf", MountFlags::empty(), None).unwrap();
        this
    }

    pub fn bpffs(&self) -> PathBuf {
        self.0.path().join("bpffs")
    }

    pub fn directory(&self) -> PathBuf {
        self.0.path().join("state")
    }

    pub fn options(&self) -> String {
        format!("--state {} --bpffs {}", self.directory().display(), self.bpffs().display())
    }
}

impl Drop for StateDir {
    fn drop(&mut self) {
        // Mount namespaces that were made meanwhile keep the file system, but not what is removed.
        let _ = std::fs::remove_dir_all(self.bpffs().join("collector"));
        unmount(self.bpffs(), UnmountFlags::DETACH).unwrap();
    }
}
