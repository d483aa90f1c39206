//! What the black-box tests and the benchmark share: cgroups that clean up after themselves,
//! workloads with known counts, and runs of `collector` and of perf.

pub mod cgroup;
pub mod chain;
pub mod code;
pub mod daemon;
pub mod disk;
pub mod fleet;
pub mod folded;
pub mod inspect;
pub mod node;
#[cfg(test)]
mod order;
pub mod peers;
pub mod perf;
pub mod prometheus;
pub mod rows;
pub mod run;
pub mod sched;
pub mod stage;
pub mod stand_in;
pub mod statistics;
pub mod tmux;
pub mod worker;

use std::{
    env,
    path::PathBuf,
    thread::sleep,
    time::{Duration, Instant},
};

use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

/// Software events that stand in for hardware ones: each must really be read.
pub const SIX_EVENTS: &str =
    "page-faults,minor-faults,major-faults,cpu-migrations,alignment-faults,emulation-faults";

/// Each copy has a name and a counter of its own.
pub fn copies_of_six_events(count: usize) -> String {
    let copies = |event| (0..count).map(move |copy| format!("{event}/name={event}-{copy}/"));
    Vec::from_iter(SIX_EVENTS.split(',').flat_map(copies)).join(",")
}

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

/// Keeps this thread, and what it starts, off one CPU until it is dropped.
pub struct KeptOff(CpuSet);

impl KeptOff {
    pub fn cpu(cpu: u32) -> Self {
        let before = sched_getaffinity(None).unwrap();
        let mut others = before;
        others.unset(cpu as usize);
        sched_setaffinity(None, &others).unwrap();
        Self(before)
    }
}

impl Drop for KeptOff {
    fn drop(&mut self) {
        sched_setaffinity(None, &self.0).unwrap();
    }
}

pub fn online_cpus() -> Vec<u32> {
    let online: collector::CpuSet =
        std::fs::read_to_string("/sys/devices/system/cpu/online").unwrap().parse().unwrap();
    online.iter().map(|cpu| cpu.0).collect()
}
