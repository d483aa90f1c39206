//! The check of what counting adds to a context switch, with and without an overhead cap.

use std::{
    thread::sleep,
    time::{Duration, Instant},
};

use anyhow::{Context as _, Result, ensure};
use rustix::thread::{CpuSet, sched_getcpu, sched_setaffinity};

use super::{
    finding::Finding,
    workload::{Request, TestWorkload},
};
use crate::{counter::Collector, error::Failure};

const ROUNDS: usize = 5;
const CAP_PERCENT: f64 = 1.0;
/// In which the cap follows the load.
const SETTLING_TIME: Duration = Duration::from_millis(60);

/// The rate of context switches on the whole host.
pub fn switches_per_second() -> Result<f64> {
    let since_boot = || -> Result<f64> {
        let stat = std::fs::read_to_string("/proc/stat").context("cannot read /proc/stat")?;
        stat.lines()
            .find_map(|line| line.strip_prefix("ctxt ")?.parse().ok())
            .context("/proc/stat has no ctxt line")
    };
    let before = since_boot()?;
    let began = Instant::now();
    sleep(Duration::from_millis(300));
    Ok((since_boot()? - before) / began.elapsed().as_secs_f64())
}

pub fn measure_cost(workload: &mut TestWorkload, switch_rate: f64) -> Result<Finding> {
    ensure!(
        workload.has_own_cgroup(),
        Failure::new("cannot create the cgroup that is needed to time a switch between cgroups")
            .with_hint("run as root, with a writable cgroup mount")
    );
    let mut one_cpu = CpuSet::new();
    one_cpu.set(sched_getcpu());
    sched_setaffinity(None, &one_cpu)?;
    sched_setaffinity(Some(workload.pid()), &one_cpu)?;

    let builders = [Collector::builder(), Collector::builder().max_overhead(CAP_PERCENT)];
    let mut differences = [Vec::new(), Vec::new()];
    for _ in 0..ROUNDS {
        let without_counting = switch_time_ns(workload)?;
        for (builder, differences) in builders.iter().zip(&mut differences) {
            let _counter = builder.start().map_err(Failure::from)?;
            let began = Instant::now();
            while began.elapsed() < SETTLING_TIME {
                workload.perform(Request::Echo)?;
            }
            differences.push(switch_time_ns(workload)? - without_counting);
        }
    }
    let [added_ns, capped_ns] = differences.map(|mut differences| {
        differences.sort_by(f64::total_cmp);
        differences[ROUNDS / 2].max(0.0)
    });
    ensure!(
        added_ns > 0.0,
        Failure::new("timings on this machine vary too much to measure the cost of a switch")
            .with_hint("try again when the machine is less busy")
    );
    let cpus = added_ns * switch_rate / 1e9;
    let exact_rate = CAP_PERCENT / 100.0 * 1e9 / added_ns;
    let doubt = if capped_ns >= added_ns { ", but the timings varied a lot" } else { "" };
    let detail = format!(
        "the default events add {added_ns:.0} ns to a switch between cgroups: at this host's \
         {switch_rate:.0} switches a second, at most {:.4}% of one CPU. --max-overhead \
         {CAP_PERCENT}% stays exact up to about {exact_rate:.0} switches a second on a CPU, and far \
         beyond that adds {capped_ns:.0} ns{doubt}",
        100.0 * cpus
    );
    Ok(Finding::ok("cost", detail)
        .with_metric("switch_ns", added_ns.round())
        .with_metric("switches_per_second", switch_rate.round())
        .with_metric("cpus", cpus)
        .with_metric("capped_switch_ns", capped_ns.round())
        .with_metric("capped_exact_switches_per_second", exact_rate.round()))
}

/// Times round trips to the workload, each of which is two switches. The fastest burst counts.
fn switch_time_ns(workload: &mut TestWorkload) -> Result<f64> {
    const ROUND_TRIPS: u32 = 200;
    let began = Instant::now();
    let mut fastest = Duration::MAX;
    while began.elapsed() < Duration::from_millis(30) {
        let burst = Instant::now();
        for _ in 0..ROUND_TRIPS {
            workload.perform(Request::Echo)?;
        }
        fastest = fastest.min(burst.elapsed());
    }
    Ok(fastest.as_nanos() as f64 / f64::from(2 * ROUND_TRIPS))
}
