//! The moment at which one interval ends and the next begins, which differs a little by CPU.

use std::time::{Duration, SystemTime};

use crate::{
    host::{cpus::Cpu, monotonic_ns},
    model::Interval,
};

/// On the monotonic clock, so that setting the wall clock changes no duration.
#[derive(Clone, Debug, Default, serde::Serialize, serde::Deserialize)]
pub struct Boundary {
    /// In order.
    cpus: Vec<(Cpu, u64)>,
    /// The mean. A sum over CPUs divided by the time between two means is a true rate.
    middle: u64,
}

impl Boundary {
    /// From the time at which each CPU was flushed.
    pub fn new(cpus: Vec<(Cpu, u64)>) -> Self {
        let sum: u128 = cpus.iter().map(|&(_, at)| u128::from(at)).sum();
        let middle =
            sum.checked_div(cpus.len() as u128).map_or_else(monotonic_ns, |mean| mean as u64);
        Self { cpus, middle }
    }

    #[cfg(feature = "cli")]
    pub fn now() -> Self {
        Self::new(Vec::new())
    }

    pub fn skew(&self) -> Duration {
        let times = || self.cpus.iter().map(|&(_, at)| at);
        Duration::from_nanos(times().max().unwrap_or(0) - times().min().unwrap_or(0))
    }

    /// When `cpu` crossed this boundary, or would have if it had been online.
    fn at(&self, cpu: Cpu) -> u64 {
        self.cpus
            .binary_search_by_key(&cpu, |&(cpu, _)| cpu)
            .map_or(self.middle, |index| self.cpus[index].1)
    }

    pub fn since(&self, start: &Self) -> Interval {
        let between = |from: u64, to: u64| Duration::from_nanos(to.saturating_sub(from));
        let mut cpus: Vec<_> = self
            .cpus
            .iter()
            .chain(&start.cpus)
            .map(|&(cpu, _)| (cpu, between(start.at(cpu), self.at(cpu))))
            .collect();
        cpus.sort_unstable();
        cpus.dedup();
        let end = SystemTime::now() - between(self.middle, monotonic_ns());
        Interval { end, duration: between(start.middle, self.middle), skew: self.skew(), cpus }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_duration_times_the_cpus_is_all_the_cpu_time_however_uneven_the_boundaries() {
        let boundary = |times: [u64; 3]| Boundary::new((0..).map(Cpu).zip(times).collect());
        let interval = boundary([2000, 2010, 2320]).since(&boundary([1000, 1010, 1020]));
        let own: Vec<_> = interval.cpus.iter().map(|(_, duration)| duration.as_nanos()).collect();
        assert_eq!(own, [1000, 1000, 1300]);
        assert_eq!((interval.duration.as_nanos(), interval.skew.as_nanos()), (1100, 320));
    }
}
