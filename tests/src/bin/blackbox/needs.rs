//! What a test can need. One that lacks it is reported as ignored, with the reason, or fails if
//! whoever runs it has promised that it is there.

use std::{env, fs, path::Path, process::Command};

use aya::{
    programs::ProgramType,
    sys::{BpfHelper, is_helper_supported},
};
use collector_tests::{cgroup, online_cpus, peers::Peers, perf::has_pmu};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Need {
    Root,
    Cgroups,
    Curl,
    Tmux,
    Perfetto,
    Perf,
    Libpfm,
    StandIn,
    KernelTables,
    PerfReleases,
    Duckdb,
    Chromium,
    Prometheus,
    Cluster,
    Pprof,
    Installed,
    Packages,
    Shells,
    Redis,
    Cc,
    Interpreters,
    Namespaces,
    Freezer,
    UnprivilegedPerf,
    Ipv6,
    V2,
    V1,
    PerfEventV1,
    Quota,
    Cpuset,
    MemoryLimits,
    IoLimits,
    Psi,
    Disk,
    Scenes,
    Comparisons,
    TwoCpus,
    ManyCpus,
    X86,
    Pmu,
    Msr,
    TimeNamespace,
    ExactPmu,
    NoPmu,
    NoHelper,
    Isolated,
    MapSizes,
    TaskDelays,
    Guest,
    Node,
    Host,
}

fn booted_with(word: &str) -> bool {
    fs::read_to_string("/proc/cmdline").unwrap().split_whitespace().any(|own| own.starts_with(word))
}

fn have(programs: &[&str]) -> bool {
    programs.iter().all(|name| Command::new(name).arg("--version").output().is_ok())
}

fn has_on_v2(controller: &str) -> bool {
    cgroup::mount(None)
        .and_then(|v2| fs::read_to_string(v2.join("cgroup.controllers")).ok())
        .is_some_and(|names| names.split_whitespace().any(|name| name == controller))
}

impl Need {
    pub fn is_met(self) -> bool {
        match self {
            Self::Root => rustix::process::geteuid().is_root(),
            Self::Cgroups => cgroup::usual_mount().is_some(),
            Self::Perfetto => collector_tests::program("peers/perfetto").exists(),
            Self::Tmux => Command::new("tmux").arg("-V").output().is_ok(),
            Self::Curl => have(&["curl", "openssl"]),
            Self::Perf => Command::new("perf")
                .arg("--version")
                .output()
                .is_ok_and(|output| output.status.success()),
            Self::Libpfm => Command::new("/sbin/ldconfig").arg("-p").output().is_ok_and(|output| {
                String::from_utf8_lossy(&output.stdout).contains("libpfm.so.4")
            }),
            Self::StandIn => collector_tests::stand_in::library().exists(),
            Self::KernelTables => collector_tests::peers::Kernel::is_there(),
            Self::PerfReleases => collector_tests::peers::Perf::are_there(),
            Self::Duckdb => Peers::Duckdb.are_there(),
            Self::Chromium => have(&["chromium"]),
            Self::Prometheus => Peers::Debian.are_there(),
            Self::Cluster => Peers::Cluster.are_there() && Peers::Helm.are_there(),
            Self::Pprof => Peers::Pprof.are_there(),
            Self::Installed => collector_tests::program("installs/cargo").exists(),
            Self::Packages => collector_tests::program("installs/dist").exists(),
            Self::Shells => have(&["man", "bash", "zsh", "fish"]),
            Self::Cc => have(&["cc", "objcopy", "readelf"]),
            Self::Interpreters => have(&["node", "python3"]),
            Self::Redis => have(&["redis-server", "redis-benchmark", "cc"]),
            Self::Namespaces => have(&["ip", "mount", "findmnt", "unshare", "script"]),
            Self::Freezer => {
                have(&["mount", "fsfreeze"])
                    && Command::new("mkfs.ext4").arg("-V").output().is_ok()
                    && Path::new("/dev/loop-control").exists()
                    && Self::Host.is_met()
            }
            Self::UnprivilegedPerf => fs::read_to_string("/proc/sys/kernel/perf_event_paranoid")
                .is_ok_and(|level| level.trim().parse::<i32>().unwrap() <= 2),
            Self::Ipv6 => Path::new("/proc/net/if_inet6").exists(),
            Self::V2 => cgroup::mount(None).is_some(),
            Self::V1 => cgroup::mount(Some("pids")).is_some(),
            Self::PerfEventV1 => cgroup::mount(Some("perf_event")).is_some(),
            Self::Quota => match (cgroup::mount(Some("cpu")), cgroup::mount(None)) {
                (Some(v1), _) => v1.join("cpu.cfs_quota_us").exists(),
                (None, v2) => v2
                    .and_then(|v2| fs::read_to_string(v2.join("cgroup.subtree_control")).ok())
                    .is_some_and(|names| names.split_whitespace().any(|name| name == "cpu")),
            },
            Self::Cpuset => has_on_v2("cpuset"),
            Self::MemoryLimits => cgroup::mount(Some("memory")).is_some() || has_on_v2("memory"),
            Self::IoLimits => cgroup::mount(Some("blkio")).is_some() || has_on_v2("io"),
            Self::Psi => fs::read("/proc/pressure/memory").is_ok() && Self::V2.is_met(),
            Self::Disk => collector_tests::stage::disk().is_some(),
            Self::Scenes => env::var_os("COLLECTOR_SCENES").is_some(),
            Self::Comparisons => env::var_os("COLLECTOR_COMPARISONS").is_some(),
            Self::TwoCpus => online_cpus().len() >= 2,
            Self::ManyCpus => online_cpus().len() >= 16,
            Self::X86 => cfg!(target_arch = "x86_64"),
            Self::Msr => Path::new("/sys/bus/event_source/devices/msr/events/tsc").exists(),
            Self::TimeNamespace => Command::new("unshare")
                .args(["--time", "true"])
                .output()
                .is_ok_and(|output| output.status.success()),
            Self::Pmu => has_pmu(),
            Self::ExactPmu => Self::Guest.is_met() && Self::Pmu.is_met(),
            Self::NoPmu => !Self::Pmu.is_met(),
            Self::NoHelper => !is_helper_supported(
                ProgramType::RawTracePoint,
                BpfHelper::BPF_FUNC_perf_event_read_value,
            )
            .unwrap(),
            Self::Isolated => {
                booted_with("nohz_full=") && Path::new("/sys/devices/system/cpu/nohz_full").exists()
            }
            Self::MapSizes => {
                aya::util::KernelVersion::current().unwrap()
                    >= aya::util::KernelVersion::new(6, 4, 0)
            }
            Self::TaskDelays => {
                aya::util::KernelVersion::current().unwrap()
                    >= aya::util::KernelVersion::new(6, 5, 0)
                    && Path::new("/proc/self/schedstat").exists()
                    && Self::Quota.is_met()
            }
            Self::Guest => booted_with("collector.guest"),
            Self::Node => Self::Guest.is_met() && Path::new("/run/systemd/system").exists(),
            Self::Host => !Self::Guest.is_met(),
        }
    }

    /// CI must have all that can be installed, and a guest all that it was booted for.
    pub fn is_required(self) -> bool {
        let can_be_installed = matches!(
            self,
            Self::Root
                | Self::Cgroups
                | Self::Curl
                | Self::Tmux
                | Self::Perfetto
                | Self::Perf
                | Self::Libpfm
                | Self::StandIn
                | Self::KernelTables
                | Self::PerfReleases
                | Self::Duckdb
                | Self::Chromium
                | Self::Prometheus
                | Self::Cluster
                | Self::Pprof
                | Self::Installed
                | Self::Packages
                | Self::Shells
                | Self::Redis
                | Self::Cc
                | Self::Interpreters
                | Self::Namespaces
                | Self::Freezer
        );
        let promised = env::var("COLLECTOR_REQUIRE").unwrap_or_default();
        (can_be_installed && env::var_os("CI").is_some())
            || promised.split(',').any(|name| name == format!("{self:?}"))
    }

    pub fn describe(self) -> &'static str {
        match self {
            Self::Root => "root",
            Self::Cgroups => "a cgroup mount",
            Self::Perfetto => "Perfetto's Python package, which `cargo xtask test` gets by pip",
            Self::Tmux => "tmux",
            Self::Curl => "curl and openssl",
            Self::Perf => "perf (apt install linux-perf)",
            Self::Libpfm => "libpfm4 (apt install libpfm4)",
            Self::StandIn => "the stand-in PMU, which `cargo xtask test` builds",
            Self::KernelTables => {
                "perf 6.12, its tests and the kernel's tables, which `cargo xtask test` unpacks"
            }
            Self::PerfReleases => "perf 6.1 and 6.12, which `cargo xtask test` unpacks",
            Self::Duckdb => "DuckDB, which cargo xtask test fetches with micromamba",
            Self::Chromium => "Chromium (apt install chromium)",
            Self::Prometheus => "curl, and the Prometheus that `cargo xtask test` unpacks",
            Self::Cluster => {
                "curl, and the kube-apiserver and Helm that `cargo xtask test` gets by micromamba"
            }
            Self::Pprof => "curl, and the pprof that `cargo xtask test` unpacks",
            Self::Installed => "git, for the install that `cargo xtask test` makes",
            Self::Packages => {
                "dpkg, rpm and micromamba, for the packages that `cargo xtask test` makes"
            }
            Self::Shells => "man, zsh and fish (apt install man-db zsh fish)",
            Self::Cc => "a C compiler and binutils (apt install gcc)",
            Self::Interpreters => "Node.js and Python (apt install nodejs python3)",
            Self::Redis => "Redis (apt install redis-server)",
            Self::Namespaces => {
                "tools for namespaces (apt install iproute2 mount util-linux bsdutils)"
            }
            Self::Freezer => {
                "loop devices, fsfreeze and mkfs.ext4 (apt install e2fsprogs), outside a guest"
            }
            Self::UnprivilegedPerf => "kernel.perf_event_paranoid of 2 or less",
            Self::Ipv6 => "IPv6",
            Self::V2 => "cgroup v2",
            Self::V1 => "the pids controller on cgroup v1",
            Self::PerfEventV1 => "the perf_event controller on cgroup v1",
            Self::Quota => "the cpu controller",
            Self::Cpuset => "the cpuset controller on cgroup v2",
            Self::MemoryLimits => "the memory controller",
            Self::IoLimits => "the I/O controller",
            Self::Psi => "cgroup v2, and a kernel with PSI turned on",
            Self::Disk => "/var/tmp on a block device",
            Self::Scenes => "minutes, PostgreSQL and stress-ng (cargo xtask scenes)",
            Self::Comparisons => "minutes (cargo xtask comparisons)",
            Self::TwoCpus => "two CPUs",
            Self::ManyCpus => "16 CPUs",
            Self::X86 => "x86-64",
            Self::Msr => "the msr PMU",
            Self::TimeNamespace => "time namespaces, and util-linux's unshare",
            Self::Pmu => "a hardware PMU",
            Self::ExactPmu => "the emulated PMU (cargo xtask vm)",
            Self::NoPmu => "a machine without a PMU",
            Self::NoHelper => "a kernel without bpf_perf_event_read_value",
            Self::Isolated => "a nohz_full CPU",
            Self::MapSizes => "Linux 6.4, which knows its maps' sizes",
            Self::TaskDelays => "Linux 6.5, with schedstat and CPU quotas",
            Self::Guest => "a guest that it may harm (cargo xtask vm)",
            Self::Node => "a guest with systemd and container runtimes (cargo xtask vm systemd)",
            Self::Host => "a machine that is not emulated",
        }
    }
}
