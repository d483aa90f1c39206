//! The sources of `user_time` and `system_time`, which no counter gives.

use std::{collections::BTreeMap, time::Duration};

use rustix::process::Pid;

use super::{
    aggregate::{Aggregation, Origin},
    options::{Options, Scope},
};
use crate::{Cpu, host::read_line, runtime::perf_version::PerfVersion};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CpuTime {
    pub user: Duration,
    pub system: Duration,
}

impl CpuTime {
    /// Of all children that have been waited for.
    pub fn of_children() -> Self {
        // SAFETY: zero is valid for a struct of integers, which the call fills.
        let usage = unsafe {
            let mut usage: libc::rusage = std::mem::zeroed();
            libc::getrusage(libc::RUSAGE_CHILDREN, &raw mut usage);
            usage
        };
        let duration =
            |time: libc::timeval| Duration::new(time.tv_sec as u64, time.tv_usec as u32 * 1000);
        Self { user: duration(usage.ru_utime), system: duration(usage.ru_stime) }
    }

    fn of_ticks(user: u64, system: u64) -> Self {
        let tick_ns = 1_000_000_000 / rustix::param::clock_ticks_per_second();
        let duration = |ticks: u64| Duration::from_nanos(ticks.saturating_mul(tick_ns));
        Self { user: duration(user), system: duration(system) }
    }

    pub fn since(self, earlier: Self) -> Self {
        Self {
            user: self.user.saturating_sub(earlier.user),
            system: self.system.saturating_sub(earlier.system),
        }
    }
}

/// Whether the two events are the workload's times, which are known only once it has ended.
pub fn is_the_workloads(options: &Options) -> bool {
    match options.version {
        PerfVersion::V6_1 => !options.workload.is_empty(),
        PerfVersion::V6_12 => matches!(options.scope, Scope::Workload),
    }
}

/// The times that `/proc` has for what is counted. perf 6.1 does not read them.
#[derive(Default)]
pub struct ProcTimes {
    /// Whether it reads the CPUs' times, or else those of `tasks`.
    is_of_cpus: bool,
    /// Each with the path of its `stat` file.
    tasks: Vec<(Pid, String)>,
    last: BTreeMap<Origin, CpuTime>,
}

impl ProcTimes {
    /// `tasks` are the processes or threads that have rows.
    pub fn start(options: &Options, tasks: &[Pid]) -> Self {
        if options.version == PerfVersion::V6_1 || is_the_workloads(options) {
            return Self::default();
        }
        let are_processes = matches!(options.scope, Scope::Processes(_))
            && options.aggregation != Aggregation::Thread;
        let with_path = |&id: &Pid| match are_processes {
            true => (id, format!("/proc/{id}/stat")),
            false => (id, format!("/proc/{id}/task/{id}/stat")),
        };
        let mut times = Self {
            is_of_cpus: tasks.is_empty(),
            tasks: tasks.iter().map(with_path).collect(),
            last: BTreeMap::new(),
        };
        times.advance(options);
        times
    }

    /// The times since the last call. A task that has ended has none.
    pub fn advance(&mut self, options: &Options) -> Vec<(Origin, CpuTime)> {
        let mut now = BTreeMap::new();
        if self.is_of_cpus {
            for (cpu, time) in
                read_line("/proc/stat").unwrap_or_default().lines().filter_map(of_cpu)
            {
                if options.cpus.as_ref().is_none_or(|cpus| cpus.contains(cpu)) {
                    now.insert(Origin { cpu: Some(cpu), task: None }, time);
                }
            }
        }
        for (id, path) in &self.tasks {
            if let Some(time) = std::fs::read(path).ok().and_then(|stat| of_task(&stat)) {
                now.insert(Origin { cpu: None, task: Some(id.as_raw_pid() as u32) }, time);
            }
        }
        let last = std::mem::replace(&mut self.last, now);
        let since =
            |(origin, time): (&Origin, &CpuTime)| Some((*origin, time.since(*last.get(origin)?)));
        self.last.iter().filter_map(since).collect()
    }
}

/// From a line of `/proc/stat`.
fn of_cpu(line: &str) -> Option<(Cpu, CpuTime)> {
    let mut fields = line.split_whitespace();
    let cpu = Cpu(fields.next()?.strip_prefix("cpu")?.parse().ok()?);
    let mut ticks = || fields.next()?.parse::<u64>().ok();
    let [user, nice, system] = [ticks()?, ticks()?, ticks()?];
    Some((cpu, CpuTime::of_ticks(user + nice, system)))
}

fn of_task(stat: &[u8]) -> Option<CpuTime> {
    // The name before them, in brackets, may hold anything.
    let after_name = str::from_utf8(stat.rsplit(|&byte| byte == b')').next()?).ok()?;
    let mut fields = after_name.split_whitespace().skip(11);
    let mut ticks = || fields.next()?.parse().ok();
    Some(CpuTime::of_ticks(ticks()?, ticks()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_times_are_found_in_the_lines_of_proc() {
        assert_eq!(of_cpu("cpu3 5 2 9 1000 0"), Some((Cpu(3), CpuTime::of_ticks(7, 9))));
        assert_eq!(of_cpu("cpu  5 2 9 1000 0"), None);
        let stat = b"7 (a) 1 \xff) S 1 7 7 0 -1 4194560 100 0 0 0 31 42 0 0 20 0 1 0 9";
        assert_eq!(of_task(stat), Some(CpuTime::of_ticks(31, 42)));
    }
}
