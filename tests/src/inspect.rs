//! What a process holds and costs, seen from outside.

use std::{
    collections::BTreeSet,
    fs,
    os::fd::{AsFd as _, AsRawFd as _},
    process::Stdio,
    sync::OnceLock,
    thread::sleep,
    time::{Duration, Instant},
};

use aya::{
    maps::MapInfo,
    programs::{ProgramInfo, loaded_programs},
};

use crate::run::Call;

fn field(path: &str, key: &str) -> Option<u64> {
    let text = fs::read_to_string(path).ok()?;
    text.lines().find_map(|line| {
        line.strip_prefix(key)?.strip_prefix(':')?.split_whitespace().next()?.parse().ok()
    })
}

/// `VmRSS`, `VmHWM` or the like, in bytes.
pub fn memory(pid: u32, key: &str) -> u64 {
    memory_if_alive(pid, key).unwrap()
}

/// Runs a command to its end, and gives its milliseconds and the most megabytes that were resident.
/// `ru_maxrss`, like a reading before the exec, would be at least our own.
pub fn time_and_memory(call: Call) -> [f64; 2] {
    let (began, mut run, mut peak) = (Instant::now(), call.spawn(Some(Stdio::null())), 0);
    while run.is_running() {
        peak = memory_if_alive(run.pid(), "VmHWM").unwrap_or(peak);
        sleep(Duration::from_millis(1));
    }
    let time = began.elapsed();
    run.wait().success();
    [time.as_secs_f64() * 1e3, peak as f64 / 1e6]
}

fn memory_if_alive(pid: u32, key: &str) -> Option<u64> {
    Some(field(&format!("/proc/{pid}/status"), key)? * 1024)
}

/// Its minor and major page faults so far, as the kernel counts them.
pub fn page_faults(pid: u32) -> u64 {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).unwrap();
    let after_name: Vec<_> = stat.rsplit_once(')').unwrap().1.split_whitespace().collect();
    [7, 9].iter().map(|&index| after_name[index].parse::<u64>().unwrap()).sum()
}

pub fn descriptors(pid: u32) -> usize {
    fs::read_dir(format!("/proc/{pid}/fd")).unwrap().count()
}

pub fn is_alive(pid: u32) -> bool {
    fs::read_to_string(format!("/proc/{pid}/status"))
        .is_ok_and(|status| !status.contains("State:\tZ"))
}

/// Of all its threads, in user mode and in the kernel.
pub fn cpu_time(pid: u32) -> Duration {
    let (mut clock, mut time) = (0, libc::timespec::default());
    // SAFETY: both calls write to the locals that they are given.
    assert!(unsafe {
        libc::clock_getcpuclockid(pid as i32, &raw mut clock) == 0
            && libc::clock_gettime(clock, &raw mut time) == 0
    });
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

/// The BPF programs that it holds, itself or through links.
pub fn programs(pid: u32) -> Vec<ProgramInfo> {
    let descriptors = fs::read_dir(format!("/proc/{pid}/fdinfo")).unwrap().flatten();
    let ids: BTreeSet<_> =
        descriptors.filter_map(|entry| field(entry.path().to_str()?, "prog_id")).collect();
    loaded_programs().flatten().filter(|program| ids.contains(&program.id().into())).collect()
}

/// For a test of tasks that change cgroup while they run, before they start to.
///
/// Where the kernel traces no switch away from process 1, such a move can take counts with it until
/// the collector in this process has missed a switch and attached its second hook. Process 1 cannot
/// be made to run, but in the sandboxes with such kernels it runs about once a second. On other
/// kernels the hook never comes, and only the first call waits for it.
pub fn await_second_hook(pid: u32) {
    static IS_NEEDED: OnceLock<bool> = OnceLock::new();
    let is_attached = || {
        let descriptors = fs::read_dir(format!("/proc/{pid}/fdinfo")).unwrap().flatten();
        descriptors
            .filter_map(|entry| fs::read_to_string(entry.path()).ok())
            .any(|info| info.contains("sched_exit_tp"))
    };
    let comes = || {
        let began = Instant::now();
        while !is_attached() && began.elapsed() < Duration::from_secs(4) {
            sleep(Duration::from_millis(10));
        }
        is_attached()
    };
    if *IS_NEEDED.get_or_init(comes) && !comes() {
        eprint!("[the second hook did not come this time] ");
    }
}

/// The maps of those programs.
pub fn maps(pid: u32) -> Vec<MapInfo> {
    let ids: BTreeSet<_> =
        programs(pid).iter().flat_map(|program| program.map_ids().unwrap().unwrap()).collect();
    ids.into_iter().map(|id| MapInfo::from_id(id).unwrap()).collect()
}

/// What the kernel says that those maps take, in bytes. It is exact from Linux 6.4.
pub fn map_memory(pid: u32) -> u64 {
    let size = |map: &MapInfo| {
        let open = map.fd().unwrap();
        field(&format!("/proc/self/fdinfo/{}", open.as_fd().as_raw_fd()), "memlock").unwrap()
    };
    maps(pid).iter().map(size).sum()
}

/// The time that the hypervisor has taken from a CPU.
pub fn steal(cpu: u32) -> Duration {
    let stat = fs::read_to_string("/proc/stat").unwrap();
    let line = stat.lines().find_map(|line| line.strip_prefix(&format!("cpu{cpu} "))).unwrap();
    let ticks: u64 = line.split_whitespace().nth(7).unwrap().parse().unwrap();
    Duration::from_millis(ticks * 1000 / rustix::param::clock_ticks_per_second())
}
