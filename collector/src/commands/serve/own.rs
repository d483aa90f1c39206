//! The daemon's metrics about itself and its machine.

use std::time::{Duration, Instant, SystemTime};

use rustix::time::{ClockId, clock_gettime};

use super::{log, totals::Totals};
use crate::{
    UNATTRIBUTED,
    events::EventSet,
    host::{machine::Machine, names_in, read_field},
    kernel::Vitals,
};

pub type Sample = (Vec<(&'static str, String)>, f64);

/// A name that ends in `_total` is a counter's, one in `_info` has only labels, others are gauges.
pub struct Family {
    pub name: &'static str,
    pub help: &'static str,
    pub samples: Vec<Sample>,
}

pub struct Own {
    pub started: SystemTime,
    /// What one reading of the counters was measured to take.
    pub charge: Duration,
    pub reload_succeeded: bool,
    machine: Machine,
    paused_since: Option<Instant>,
    paused_before: Duration,
}

impl Own {
    pub fn new() -> Self {
        Self {
            started: SystemTime::now(),
            charge: Duration::ZERO,
            reload_succeeded: true,
            machine: Machine::this(),
            paused_since: None,
            paused_before: Duration::ZERO,
        }
    }

    fn paused(&self) -> Duration {
        self.paused_before + self.paused_since.map_or(Duration::ZERO, |since| since.elapsed())
    }

    pub fn set_paused(&mut self, is_paused: bool) {
        (self.paused_before, self.paused_since) = (self.paused(), is_paused.then(Instant::now));
    }

    #[rustfmt::skip]
    pub fn families(&self, vitals: &Vitals, events: &EventSet, totals: &Totals, max_series: usize) -> Vec<Family> {
        let plain = |value: f64| vec![(Vec::new(), value)];
        let count = |value: usize| plain(value as f64);
        let seconds = |ns: u64| plain(ns as f64 / 1e9);
        let cpu = Duration::try_from(clock_gettime(ClockId::ProcessCPUTime)).unwrap_or_default();
        let resident = read_field("/proc/self/status", "VmRSS").and_then(|kib| kib.split(' ').next()?.parse::<u64>().ok());
        let started = self.started.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
        let [exported, kept_back] = totals.census();
        let counted = || events.events().iter().enumerate().filter(|&(index, _)| totals.is_supported[index]);
        let unattributed = |index| totals.of(UNATTRIBUTED, index);
        let by_event = counted().map(|(index, event)| (vec![("event", event.name.clone())], unattributed(index).value as f64));
        let failures = log::failures().map(|(part, count)| (vec![("part", part.into())], count as f64));

        let all = [
            ("collector_build_info", "The daemon's version.", vec![(vec![("version", env!("CARGO_PKG_VERSION").into())], 1.0)]),
            ("collector_host_info", "What the counts were made on.", vec![(self.machine.facts().into(), 1.0)]),
            ("collector_event_info", "Each event's encoding on each PMU, and how far it can be trusted.", describe(events, totals)),
            ("collector_cpus", "CPUs that are online and chosen.", count(vitals.cpus)),
            ("collector_start_time_seconds", "When this process began to count.", plain(started.as_secs_f64())),
            ("collector_cpu_seconds_total", "CPU time of this process.", plain(cpu.as_secs_f64())),
            ("collector_resident_memory_bytes", "Resident memory of this process.", resident.map(|kib| plain(kib as f64 * 1024.0)).unwrap_or_default()),
            ("collector_map_memory_bytes", "Kernel memory of the BPF maps.", plain(vitals.map_bytes as f64)),
            ("collector_open_descriptors", "Open descriptors of this process.", count(names_in("/proc/self/fd").len().saturating_sub(1))),
            ("collector_cgroups", "Cgroups that existed since the drain before, exported or not.", count(totals.live_cgroups())),
            ("collector_table_rows", "Rows of the kernel's tables that the last drain found in use.", count(vitals.rows)),
            ("collector_table_capacity_rows", "Rows that the tables are sure to have room for; see --max-cgroups.", plain(vitals.capacity as f64)),
            ("collector_series", "Exported cgroups times events.", count(exported)),
            ("collector_series_limit", "The value of --max-series.", count(max_series)),
            ("collector_series_over_limit", "Series that the limit keeps back now.", count(kept_back)),
            ("collector_series_dropped_total", "Series that the limit kept back until their cgroup was gone.", count(totals.dropped)),
            ("collector_unattributed_seconds_total", "CPU time that could not be given to a cgroup.", seconds(counted().map(|(index, _)| unattributed(index).enabled_ns).max().unwrap_or(0))),
            ("collector_unattributed_events_total", "Counts that could not be given to a cgroup.", by_event.collect()),
            ("collector_lost_changes_total", "Changes to the cgroup tree that found the kernel's queue full.", plain(vitals.lost_notes as f64)),
            ("collector_read_errors_total", "Reads of a counter that failed.", plain(vitals.failed_reads as f64)),
            ("collector_hook_estimated_seconds_total", "The hook's readings of the counters, times what one took at the start.", plain(vitals.charges as f64 * self.charge.as_secs_f64())),
            ("collector_hook_seconds_total", "The switch hook's run time while kernel.bpf_stats_enabled was on.", vitals.hook.map(|(_, ns)| seconds(ns)).unwrap_or_default()),
            ("collector_hook_runs_total", "The switch hook's runs while kernel.bpf_stats_enabled was on.", vitals.hook.map(|(runs, _)| plain(runs as f64)).unwrap_or_default()),
            ("collector_paused", "1 while the counters are lent to someone else.", count(self.paused_since.is_some().into())),
            ("collector_paused_seconds_total", "Time in which nothing was counted for that reason.", plain(self.paused().as_secs_f64())),
            ("collector_config_reload_success", "0 if the last reload failed, and the configuration before it is in force.", count(self.reload_succeeded.into())),
            ("collector_errors_total", "Failures that the daemon has outlived. The log has their causes.", failures.collect()),
        ];
        let with_samples = all.into_iter().filter(|(.., samples)| !samples.is_empty());
        with_samples.map(|(name, help, samples)| Family { name, help, samples }).collect()
    }
}

fn describe(events: &EventSet, totals: &Totals) -> Vec<Sample> {
    let mut samples = Vec::new();
    for (index, event) in events.events().iter().enumerate() {
        let status = match (totals.is_supported[index], totals.of("/", index).known()) {
            (false, _) => crate::Status::NotSupported,
            (_, None) => crate::Status::NotCounted,
            _ if totals.was_multiplexed[index] => crate::Status::Scaled,
            _ => crate::Status::Counted,
        };
        for encoding in &event.encodings {
            let used = encoding.configs.iter().rposition(|&config| config != 0).unwrap_or(0);
            let configs: Vec<_> =
                encoding.configs[..=used].iter().map(|one| format!("{one:#x}")).collect();
            let labels = vec![
                ("event", event.name.clone()),
                ("pmu", encoding.pmu.clone()),
                ("type", encoding.kind.to_string()),
                ("config", configs.join(",")),
                ("unit", event.unit.clone()),
                ("scale", event.scale.map(|scale| scale.to_string()).unwrap_or_default()),
                ("status", status.as_str().into()),
            ];
            samples.push((labels, 1.0));
        }
    }
    samples
}
