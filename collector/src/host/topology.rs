//! This machine's packages, dies, cores and caches, and how fast its time-stamp counter runs.

use rustc_hash::FxHashSet;

#[cfg(feature = "cli")]
use super::cpus::Cpu;
use super::{cpus::CpuSet, read_field, read_line};

/// Whether a core has more than one hardware thread online.
pub fn is_smt_on() -> bool {
    read_line("/sys/devices/system/cpu/smt/active").is_some_and(|active| active == "1")
}

/// How many different values the online CPUs have in a file of their `topology` directory.
pub fn count_distinct(file: &str) -> Option<usize> {
    let cpus = CpuSet::online().ok()?;
    let read = |cpu| read_line(format!("/sys/devices/system/cpu/cpu{cpu}/topology/{file}"));
    Some(cpus.iter().map(read).collect::<Option<FxHashSet<_>>>()?.len())
}

/// The number in a file of a CPU's `topology` directory, such as `core_id`.
#[cfg(feature = "cli")]
pub fn id(cpu: Cpu, file: &str) -> Option<i32> {
    read_line(format!("/sys/devices/system/cpu/cpu{cpu}/topology/{file}"))?.parse().ok()
}

/// A CPU's NUMA node.
#[cfg(feature = "cli")]
pub fn node(cpu: Cpu) -> Option<i32> {
    let names = super::names_in(format!("/sys/devices/system/cpu/cpu{cpu}"));
    names.iter().find_map(|name| name.strip_prefix("node")?.parse().ok())
}

/// The level of a CPU's cache, and the first CPU that shares it. Without `level`, it is the last.
#[cfg(feature = "cli")]
pub fn cache(cpu: Cpu, level: Option<u32>) -> Option<(u32, Cpu)> {
    let directory = format!("/sys/devices/system/cpu/cpu{cpu}/cache");
    let read = |index: String| {
        let own: u32 = read_line(format!("{directory}/{index}/level"))?.parse().ok()?;
        let cpus: CpuSet =
            read_line(format!("{directory}/{index}/shared_cpu_list"))?.parse().ok()?;
        let first = cpus.iter().next()?;
        level.is_none_or(|level| level == own).then_some((own, first))
    };
    super::names_in(&directory).into_iter().filter_map(read).max()
}

/// In hertz. An Intel CPU gives it in CPUID leaf 0x15, or else at the end of its name.
pub fn tsc_frequency() -> Option<f64> {
    #[cfg(target_arch = "x86_64")]
    {
        use std::arch::x86_64::__cpuid;
        const LEAF: u32 = 0x15;
        if __cpuid(0).eax >= LEAF {
            let clock = __cpuid(LEAF);
            if clock.eax != 0 && clock.ebx != 0 && clock.ecx != 0 {
                return Some(f64::from(clock.ecx) * f64::from(clock.ebx) / f64::from(clock.eax));
            }
        }
    }
    let name = read_field("/proc/cpuinfo", "model name")?;
    let gigahertz: f64 = name.rsplit_once("@ ")?.1.strip_suffix("GHz")?.parse().ok()?;
    Some(gigahertz * 1e9)
}
