//! What the black-box tests and the benchmark share: cgroups that clean up after themselves,
//! workloads with known counts, and runs of `collector` and of perf.

pub mod cgroup;
pub mod inspect;
pub mod perf;
pub mod rows;
pub mod run;
pub mod statistics;
pub mod worker;

use std::{
    env,
    path::PathBuf,
    thread::sleep,
    time::{Duration, Instant},
};

/// Software events that stand in for hardware ones: each must really be read.
pub const SIX_EVENTS: &str =
    "page-faults,minor-faults,major-faults,cpu-migrations,alignment-faults,emulation-faults";

/// One of the workspace's programs, which lie beside the running one.
pub fn program(name: &str) -> PathBuf {
    env::current_exe().unwrap().with_file_name(name)
}

pub const fn ms(milliseconds: u64) -> Duration {
    Duration::from_millis(milliseconds)
}

/// Waits for something that must happen. The limit is there to end a hang, not to judge speed.
#[track_caller]
pub fn wait_until(what: &str, mut is_so: impl FnMut() -> bool) {
    let began = Instant::now();
    while !is_so() {
        assert!(began.elapsed() < Duration::from_secs(60), "waited a minute until {what}");
        sleep(ms(1).max(began.elapsed() / 20));
    }
}

pub fn online_cpus() -> Vec<u32> {
    let online: collector::CpuSet =
        std::fs::read_to_string("/sys/devices/system/cpu/online").unwrap().parse().unwrap();
    online.iter().map(|cpu| cpu.0).collect()
}
