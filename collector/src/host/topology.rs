//! How many packages, dies and cores this machine has, and how fast its time-stamp counter runs.

use rustc_hash::FxHashSet;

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
