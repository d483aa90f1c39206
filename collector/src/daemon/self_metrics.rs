//! The daemon's metrics about itself and its machine.

use std::time::{Duration, Instant, SystemTime};

use rustix::time::{ClockId, clock_gettime};

use super::{
    failures,
    totals::{SeriesCounts, Totals},
};
use crate::{
    HOST, UNATTRIBUTED,
    events::EventSet,
    host::{machine::Machine, names_in, read_field},
    kernel::counting::BpfStatistics,
    model::Status,
};

pub type Sample = (Vec<(&'static str, String)>, f64);

/// A name that ends in `_total` is a counter's, one in `_info` has only labels, others are gauges.
pub struct Family {
    pub name: &'static str,
    pub help: &'static str,
    pub samples: Vec<Sample>,
}

pub struct SelfMetrics {
    pub started: SystemTime,
    /// What one reading of the counters was measured to take.
    pub reading_time: Duration,
    pub reload_succeeded: bool,
    machine: Machine,
    paused_since: Option<Instant>,
    paused_before: Duration,
}

impl SelfMetrics {
    pub fn new() -> Self {
        Self {
            started: SystemTime::now(),
            reading_time: Duration::ZERO,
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
        self.paused_before = self.paused();
        self.paused_since = is_paused.then(Instant::now);
    }

    /// A family that has no sample is left out.
    pub fn families(
        &self,
        bpf: &BpfStatistics,
        events: &EventSet,
        totals: &Totals,
        series: SeriesCounts,
        max_series: usize,
        lost_lifetime_rows: u64,
    ) -> Vec<Family> {
        let mut families = Families::default();
        self.add_process(&mut families, events, totals, bpf);
        add_capacity(&mut families, totals, series, max_series, bpf);
        add_losses(&mut families, events, totals, bpf, lost_lifetime_rows);
        self.add_hook(&mut families, bpf);
        add_overhead(&mut families, bpf);
        self.add_state(&mut families);
        families.0
    }

    fn add_process(
        &self,
        families: &mut Families,
        events: &EventSet,
        totals: &Totals,
        bpf: &BpfStatistics,
    ) {
        let version = vec![("version", env!("CARGO_PKG_VERSION").into())];
        families.labelled(
            "collector_build_info",
            "Version of the daemon, as a label. Always 1.",
            vec![(version, 1.0)],
        );
        families.labelled(
            "collector_host_info",
            "The CPU and the kernel of this machine, as labels. Always 1.",
            vec![(self.machine.facts().into(), 1.0)],
        );
        families.labelled("collector_event_info", "Encoding of each event on each PMU, and whether it is counted exactly, as labels. Always 1.", describe(events, totals));
        families.plain(
            "collector_cpus",
            "Number of online CPUs that are counted.",
            bpf.cpus as f64,
        );
        let started = self.started.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
        families.plain(
            "collector_start_time_seconds",
            "Time at which the daemon began to count, in seconds since the Unix epoch.",
            started.as_secs_f64(),
        );
        let cpu = Duration::try_from(clock_gettime(ClockId::ProcessCPUTime)).unwrap_or_default();
        families.plain(
            "collector_cpu_seconds_total",
            "CPU time that the daemon's process has used, in seconds.",
            cpu.as_secs_f64(),
        );
        let resident_kib = read_field("/proc/self/status", "VmRSS")
            .and_then(|text| text.split(' ').next()?.parse::<f64>().ok());
        families.plain(
            "collector_resident_memory_bytes",
            "Resident memory of the daemon's process, in bytes.",
            resident_kib.map(|kib| kib * 1024.0),
        );
        families.plain(
            "collector_map_memory_bytes",
            "Kernel memory of the daemon's BPF maps, in bytes.",
            bpf.map_bytes as f64,
        );
        // Listing them takes one.
        let descriptors = names_in("/proc/self/fd").len().saturating_sub(1);
        families.plain(
            "collector_open_descriptors",
            "Number of file descriptors that the daemon has open.",
            descriptors as f64,
        );
    }

    fn add_hook(&self, families: &mut Families, bpf: &BpfStatistics) {
        families.plain("collector_hook_estimated_seconds_total", "Estimated seconds that the context switch hook has spent reading counters: the number of readings, multiplied by the time of one as measured at the start.", bpf.charges as f64 * self.reading_time.as_secs_f64());
        families.plain("collector_hook_seconds_total", "Seconds that the context switch hook has run, as the kernel measured while kernel.bpf_stats_enabled was on.", bpf.hook.map(|(_, ns)| ns as f64 / 1e9));
        families.plain(
            "collector_hook_runs_total",
            "Times that the context switch hook has run while kernel.bpf_stats_enabled was on.",
            bpf.hook.map(|(runs, _)| runs as f64),
        );
    }

    fn add_state(&self, families: &mut Families) {
        families.plain(
            "collector_paused",
            "1 while counting is paused by collector pause, otherwise 0.",
            f64::from(self.paused_since.is_some()),
        );
        families.plain(
            "collector_paused_seconds_total",
            "Seconds during which nothing was counted because of collector pause.",
            self.paused().as_secs_f64(),
        );
        families.plain("collector_config_reload_success", "0 if the last reload failed and the previous configuration is still in use, otherwise 1.", f64::from(self.reload_succeeded));
        let errors =
            failures::counts().map(|(part, count)| (vec![("part", part.into())], count as f64));
        families.labelled("collector_errors_total", "Errors after which the daemon kept running, by the part that failed. The log has their causes.", errors.collect());
    }
}

/// `verdicts` has each hardware event that is watched, and whether it is implausible.
pub fn implausible_events<'a>(verdicts: impl Iterator<Item = (&'a str, bool)>) -> Vec<Family> {
    let samples = verdicts.map(|(event, is_so)| (vec![("event", event.into())], f64::from(is_so)));
    let mut families = Families::default();
    families.labelled(
        "collector_event_implausible",
        "1 if the hardware event stays at or near 0 while the CPUs are busy, otherwise 0.",
        samples.collect(),
    );
    families.0
}

#[derive(Default)]
struct Families(Vec<Family>);

impl Families {
    fn plain(&mut self, name: &'static str, help: &'static str, value: impl Into<Option<f64>>) {
        self.labelled(name, help, Vec::from_iter(value.into().map(|value| (Vec::new(), value))));
    }

    fn labelled(&mut self, name: &'static str, help: &'static str, samples: Vec<Sample>) {
        if !samples.is_empty() {
            self.0.push(Family { name, help, samples });
        }
    }
}

fn add_overhead(families: &mut Families, bpf: &BpfStatistics) {
    let Some((totals, percent)) = bpf.overhead.zip(bpf.max_overhead) else { return };
    let seconds = |ns: u64| ns as f64 / 1e9;
    families.plain(
        "collector_overhead_limit_ratio",
        "The value of --max-overhead, as a fraction of each CPU.",
        percent / 100.0,
    );
    let part = |name: &str, ns| (vec![("part", name.into())], seconds(ns));
    families.labelled(
        "collector_overhead_seconds_total",
        "Seconds that the context switch hook has taken on all CPUs, by its own measurement. The part reading is spent reading counters, and the part fixed is the rest.",
        vec![part("fixed", totals.fixed_ns), part("reading", totals.reading_ns)],
    );
    families.plain(
        "collector_overhead_exceeded_seconds_total",
        "Seconds, summed over the CPUs, in which the hook's fixed cost alone exceeded --max-overhead.",
        seconds(totals.over_limit_ns),
    );
    families.plain(
        "collector_counted_seconds_total",
        "Seconds that have been counted under --max-overhead, summed over the CPUs. Idle time is included.",
        seconds(totals.counted_ns),
    );
    families.plain(
        "collector_sampled_seconds_total",
        "The part of collector_counted_seconds_total in time slices that were sampled instead of counted exactly.",
        seconds(totals.sampled_ns),
    );
    families.plain(
        "collector_sampled_ratio",
        "Fraction of all CPUs' time that was sampled instead of counted exactly, between the last two drains.",
        bpf.sampled_share,
    );
}

fn add_capacity(
    families: &mut Families,
    totals: &Totals,
    series: SeriesCounts,
    max_series: usize,
    bpf: &BpfStatistics,
) {
    families.plain("collector_cgroups", "Number of cgroups, exported or not, that existed between the last two drains of the kernel's tables.", totals.live_cgroups() as f64);
    families.plain(
        "collector_table_rows",
        "Rows of the kernel's tables that were in use at the last drain.",
        bpf.rows as f64,
    );
    families.plain(
        "collector_table_capacity_rows",
        "Rows that the kernel's tables are guaranteed to hold. --max-cgroups sets it.",
        bpf.capacity as f64,
    );
    families.plain(
        "collector_series",
        "Number of exported series: cgroups multiplied by events.",
        series.exported as f64,
    );
    families.plain(
        "collector_series_limit",
        "The most series that are exported, which is the value of --max-series.",
        max_series as f64,
    );
    families.plain(
        "collector_series_over_limit",
        "Series that are not exported at present because of --max-series.",
        series.over_limit as f64,
    );
    families.plain("collector_series_dropped_total", "Series that were never exported because of --max-series, and whose cgroup has been removed.", totals.summary.dropped as f64);
}

fn add_losses(
    families: &mut Families,
    events: &EventSet,
    totals: &Totals,
    bpf: &BpfStatistics,
    lost_lifetime_rows: u64,
) {
    let mut unattributed_ns = 0;
    let mut by_event = Vec::new();
    for (index, event) in events.events().iter().enumerate() {
        if totals.summary.is_supported[index] && !event.is_package_wide() {
            let total = totals.of(UNATTRIBUTED, index);
            unattributed_ns = total.enabled_ns.max(unattributed_ns);
            by_event.push((vec![("event", event.name.clone())], total.value as f64));
        }
    }
    families.plain(
        "collector_unattributed_seconds_total",
        "Seconds of CPU time that could not be attributed to a cgroup.",
        unattributed_ns as f64 / 1e9,
    );
    families.labelled(
        "collector_unattributed_events_total",
        "Count of a perf event that could not be attributed to a cgroup.",
        by_event,
    );
    families.plain("collector_lost_changes_total", "Cgroup events, such as a creation or a removal, that were lost because the kernel's queue was full.", bpf.lost_events as f64);
    families.plain(
        "collector_lost_lifetime_rows_total",
        "Rows for the file of --lifetimes that could not be written and were dropped.",
        lost_lifetime_rows as f64,
    );
    families.plain(
        "collector_neighbours_folded_seconds_total",
        "Seconds of run-queue wait whose cause did not fit the kernel's tables. They are exported as waits behind (others).",
        bpf.folded_ns.map(|ns| ns as f64 / 1e9),
    );
    families.plain(
        "collector_read_errors_total",
        "Reads of a perf counter that failed.",
        bpf.failed_reads as f64,
    );
}

fn describe(events: &EventSet, totals: &Totals) -> Vec<Sample> {
    let mut samples = Vec::new();
    for (index, event) in events.events().iter().enumerate() {
        let whole = if event.is_package_wide() { HOST } else { "/" };
        let total = totals.of(whole, index);
        let is_estimate = totals.summary.was_multiplexed[index] || total.squared_error > 0;
        let status = match (totals.summary.is_supported[index], total.known_value()) {
            (false, _) => Status::NotSupported,
            (_, None) => Status::NotCounted,
            _ if is_estimate => Status::Scaled,
            _ => Status::Counted,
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
