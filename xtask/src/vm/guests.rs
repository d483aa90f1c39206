//! The matrix.

use crate::arch::Arch;

/// The newest kernel in a Debian release whose name starts with `version` and ends with `flavour`.
#[derive(Clone, Copy)]
pub struct Kernel {
    pub suite: &'static str,
    pub version: &'static str,
    pub flavour: &'static str,
}

/// The cgroup mounts.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Layout {
    V2,
    V1,
    Hybrid,
    /// Those of systemd, which boots a Debian system from a disk.
    Systemd,
}

pub struct Guest {
    pub name: &'static str,
    pub about: &'static str,
    /// CI boots it.
    pub is_quick: bool,
    pub arch: Arch,
    pub kernel: Kernel,
    pub cpus: u32,
    /// Its CPUs are in two sockets and two NUMA nodes, with two threads in a core.
    pub has_topology: bool,
    pub layout: Layout,
    pub boot_options: &'static str,
    /// Needs of the tests that this guest is there to meet, so that a test which lacks one fails.
    pub promises: &'static str,
    /// Arguments for the test program, with `|` between runs of it.
    pub tests: &'static str,
    /// The same for the quick set, which leaves out what does not depend on this kernel.
    pub quick_tests: Option<&'static str>,
}

const OLDEST: Kernel = Kernel { suite: "bullseye", version: "5.10.", flavour: "cloud-" };
const LTS: Kernel = Kernel { suite: "bookworm", version: "6.1.", ..OLDEST };
const NO_HELPER: Kernel = Kernel { version: "6.12.122", ..LTS };
const NEWEST: Kernel = Kernel { suite: "trixie-backports", version: "", ..OLDEST };

const X86: Guest = Guest {
    name: "",
    about: "",
    is_quick: false,
    arch: Arch::X86,
    kernel: NEWEST,
    cpus: 2,
    has_topology: false,
    layout: Layout::V2,
    boot_options: "",
    promises: "V2,Cpuset,TwoCpus,UnprivilegedPerf,Disk,Psi,MemoryLimits,IoLimits",
    tests: "",
    quick_tests: None,
};

/// One CPU, because with two the emulated PMU of each counts the other's instructions too.
const ARM: Guest = Guest {
    arch: Arch::Arm,
    cpus: 1,
    promises: "V2,Pmu,ExactPmu",
    tests: "hardware:: | counts:: | events:: | machines:: | stat:: | profile:: | only_exported_metrics | a_colleague | instructions_are_estimated",
    ..X86
};

pub const GUESTS: &[Guest] = &[
    Guest {
        name: "oldest",
        about: "Linux 5.10, hybrid cgroups",
        is_quick: true,
        kernel: OLDEST,
        layout: Layout::Hybrid,
        promises: "V2,V1,PerfEventV1,Cpuset,TwoCpus,UnprivilegedPerf,Disk,Psi",
        quick_tests: Some(
            "--skip names:: --skip http:: --skip otlp:: --skip serve:: --skip sched::replay \
             --skip supervision:: --skip selection:: --skip does_not_fit --skip sampling:: \
             --skip explain:: --skip released:: --skip stopping:: --skip persistence:: \
             --skip report:: --skip pmu:: --skip prometheus:: --skip workloads:: \
             --skip doctor_ends --skip what_list_shows --skip a_process_is_followed \
             | it_works_without_btf | true_cost | died_before | another_cpuset",
        ),
        ..X86
    },
    Guest {
        name: "newest",
        about: "Debian's newest kernel, pure cgroup v2",
        is_quick: true,
        quick_tests: Some(
            "counts:: | changes:: | machines:: | waits:: | stalls:: | confirm_the_budget | what_runs_while | a_quota_slows",
        ),
        ..X86
    },
    Guest {
        name: "arm64",
        about: "arm64 with a PMU, on Debian's newest kernel",
        is_quick: true,
        quick_tests: Some(
            "hardware:: --skip a_second_collector | counts:: | machines:: | profile:: \
             | instructions_are_estimated",
        ),
        ..ARM
    },
    Guest {
        name: "systemd",
        about: "Debian 12 with systemd, containerd, Docker and a kubelet",
        // Installing Debian runs its programs, so the host must be of the same kind.
        is_quick: cfg!(target_arch = "x86_64"),
        kernel: LTS,
        layout: Layout::Systemd,
        promises: "V2,Node",
        tests: "systemd_unit:: | docker:: | kubelet::",
        ..X86
    },
    Guest {
        name: "pure-v1",
        about: "Linux 6.1, with cgroup v1 only",
        kernel: LTS,
        layout: Layout::V1,
        promises: "V1,PerfEventV1,TwoCpus",
        ..X86
    },
    Guest {
        name: "no-helper",
        about: "a kernel without bpf_perf_event_read_value",
        kernel: NO_HELPER,
        promises: "V2,NoHelper",
        ..X86
    },
    Guest { name: "arm64-oldest", about: "arm64 with a PMU, on Linux 5.10", kernel: OLDEST, ..ARM },
    Guest {
        name: "arm64-no-helper",
        about: "arm64 with a PMU, without that helper",
        kernel: NO_HELPER,
        promises: "Pmu,ExactPmu,NoHelper",
        ..ARM
    },
    Guest {
        name: "many-cpus",
        about: "64 CPUs in two sockets, with perf",
        kernel: LTS,
        cpus: 64,
        has_topology: true,
        promises: "ManyCpus,PerfReleases",
        tests: "cpus_are_grouped | many_cpus | go_offline | rows_add_up",
        ..X86
    },
    Guest {
        name: "isolated",
        about: "a nohz_full CPU",
        kernel: Kernel { flavour: "", ..LTS },
        boot_options: "nohz_full=1",
        promises: "Isolated",
        tests: "isolated",
        ..X86
    },
];
