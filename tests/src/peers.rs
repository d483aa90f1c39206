//! Other projects' servers, which `cargo xtask test` puts beside the tests' programs.

use std::{
    net::{SocketAddr, TcpListener},
    path::{Path, PathBuf},
    process::Command,
};

use crate::{program, run::Call, stand_in::StandIn};

#[derive(Clone, Copy)]
pub enum Peers {
    /// `prometheus` and `promtool`.
    Debian,
    /// `kube-apiserver`, `etcd`, and a `prometheus` and `promtool` that know Kubernetes.
    Cluster,
    /// `helm`.
    Helm,
    /// Go's `pprof`.
    Pprof,
    /// `duckdb`.
    Duckdb,
}

impl Peers {
    fn directory(self) -> PathBuf {
        program("peers").join(match self {
            Self::Debian => "debian",
            Self::Cluster => "cluster",
            Self::Helm => "helm",
            Self::Pprof => "pprof",
            Self::Duckdb => "duckdb",
        })
    }

    pub fn are_there(self) -> bool {
        self.directory().exists() && Command::new("curl").arg("--version").output().is_ok()
    }

    pub fn call(self, name: &str) -> Call {
        Call(Command::new(self.directory().join(name)))
    }
}

/// The Linux kernel's event tables, and the perf that was built from them.
pub struct Kernel;

impl Kernel {
    pub fn is_there() -> bool {
        [Self::tables(), Self::newest_tables(), Self::perf_tests(), Perf::V6_12.program()]
            .iter()
            .all(|own| own.exists())
    }

    pub fn tables() -> PathBuf {
        program("peers/pmu-events")
    }

    /// The benchmark, which is a release build, finds them too.
    pub fn newest_tables() -> PathBuf {
        program("../debug/peers/newest-pmu-events")
    }

    /// The shell scripts that test `perf stat`.
    pub fn perf_tests() -> PathBuf {
        program("peers/perf-tests")
    }

    pub fn perf(machine: &StandIn) -> Call {
        Perf::V6_12.set_up(machine.call(&Perf::V6_12.program()))
    }
}

/// The releases of perf that `collector stat` follows. The installed perf can be of any release.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Perf {
    V6_1,
    V6_12,
}

impl Perf {
    pub const BOTH: [Self; 2] = [Self::V6_1, Self::V6_12];

    pub fn are_there() -> bool {
        Self::BOTH.iter().all(|perf| perf.program().exists())
    }

    pub fn release(self) -> &'static str {
        match self {
            Self::V6_1 => "6.1",
            Self::V6_12 => "6.12",
        }
    }

    pub fn program(self) -> PathBuf {
        self.file("usr/bin/perf")
    }

    fn file(self, path: &str) -> PathBuf {
        program(&format!("peers/perf/{}/{path}", self.release()))
    }

    /// Gives a call of this perf what it needs, or makes a call of `collector` follow it.
    pub fn set_up(self, mut call: Call) -> Call {
        let libraries = self.file(&format!("usr/lib/{}-linux-gnu", std::env::consts::ARCH));
        call.0.env("LC_ALL", "C").env("LD_LIBRARY_PATH", libraries);
        // The older release is the default, and is tested as such.
        if self != Self::V6_1 {
            call.0.env("COLLECTOR_PERF_VERSION", self.release());
        }
        call
    }
}

/// A file of `deploy/`, in the checkout that the tests were built from.
pub fn deploy(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../deploy").join(name)
}

/// For a server that cannot choose its own port, or must come back on the same one. Clients take
/// their ports on 127.0.0.1, so none takes this one meanwhile.
pub fn free_address() -> SocketAddr {
    static NEXT: std::sync::atomic::AtomicU8 = std::sync::atomic::AtomicU8::new(2);
    let host = [127, 0, 0, NEXT.fetch_add(1, std::sync::atomic::Ordering::Relaxed)];
    TcpListener::bind(SocketAddr::from((host, 0))).unwrap().local_addr().unwrap()
}

/// Runs SQL in a directory. The answer is CSV without a header.
#[track_caller]
pub fn duckdb(directory: &Path, sql: &str) -> String {
    let mut call = Peers::Duckdb.call("duckdb").words("-init /dev/null -csv -noheader -c").arg(sql);
    call.0.current_dir(directory).env("TZ", "UTC");
    call.output().success().stdout
}

/// Its output is the body, and it fails on an error status.
pub fn curl(url: &str) -> Call {
    Call(Command::new("curl")).words("--silent --show-error --fail-with-body --noproxy *").arg(url)
}

/// What a page holds once its scripts have run in Chromium.
#[track_caller]
pub fn dom_of(page: &Path) -> String {
    let profile = tempfile::tempdir().unwrap();
    // The tests run as root, whom Chromium's sandbox refuses.
    let browser = Call(Command::new("chromium"))
        .words("--headless --no-sandbox --disable-gpu --disable-dev-shm-usage --no-first-run")
        .words("--disable-background-networking --disable-component-update --disable-sync")
        .words("--disable-quic --window-size=1400,900 --dump-dom")
        .arg(format!("--user-data-dir={}", profile.path().display()));
    browser.arg(format!("file://{}", page.display())).output().success().stdout
}
