//! The checks that really count: a known workload, and the cost of a switch.

use std::{
    thread::sleep,
    time::{Duration, Instant},
};

use anyhow::{Context as _, Result};
use rustix::thread::{CpuSet, sched_getcpu, sched_setaffinity};

use super::{
    Finding,
    Verdict::{Fail, Note, Skipped},
    patient::{INSTRUCTIONS, PAGES, Patient, Request},
};
use crate::{
    Collector,
    model::{Count, Status},
    runtime::supervision::Signals,
};

const ROUNDS: usize = 5;

pub fn findings() -> Vec<Finding> {
    // Before the trial adds switches of its own.
    let rate = switch_rate();
    // Ctrl-C must not leave the patient's cgroup behind, and the trial takes about a second.
    let admitted = Signals::take_over().map_err(anyhow::Error::from).and_then(|_| Patient::admit());
    let mut patient = match admitted {
        Ok(patient) => patient,
        Err(error) => return vec![Finding::from_error("count", Fail, error)],
    };
    let mut findings =
        count(&mut patient).unwrap_or_else(|error| vec![Finding::from_error("count", Fail, error)]);
    findings.push(
        rate.and_then(|rate| cost(&mut patient, rate))
            .unwrap_or_else(|error| Finding::from_error("cost", Skipped, error)),
    );
    findings
}

fn count(patient: &mut Patient) -> Result<Vec<Finding>> {
    let collector = Collector::builder()
        .cgroups([&patient.cgroup])
        .events("page-faults,cpu-clock,instructions:u,cycles:u")
        .start()?;
    let is_alone = patient.is_alone();
    let mut counted = |request| -> Result<Vec<Count>> {
        collector.report()?;
        patient.ask(request)?;
        Ok(collector
            .report()?
            .rows()
            .next()
            .context("the workload's cgroup has no row")?
            .counts()
            .to_vec())
    };
    // Where the workload shares its cgroup, only too low a count proves anything.
    let is_right = |value: u64, known: u64| {
        value >= known - known / 100 && (!is_alone || value <= known + known / 100)
    };
    let shared = if is_alone { "" } else { ", with whatever else ran in this cgroup" };

    let faults = counted(Request::TouchPages)?[0].value.unwrap_or(0);
    let finding = Finding::ok("count", format!("{PAGES} page touches read {faults}{shared}"))
        .with("expected", PAGES)
        .with("counted", faults);
    let mut findings = vec![finding.but_if(
        !is_right(faults, PAGES),
        Fail,
        "this is a fault in collector or the kernel; report it with this output",
    )];

    let counts = counted(Request::Loop)?;
    if counts[2].status != Status::NotSupported {
        findings.push(match (counts[1].value, counts[2].value, counts[3].value) {
            (Some(time), Some(instructions), cycles) => {
                let is_exact = counts[2].status == Status::Counted;
                judge_pmu(
                    instructions,
                    !is_exact || is_right(instructions, INSTRUCTIONS),
                    cycles,
                    time,
                )
            }
            _ => Finding::ok("hardware count", "instructions never got a counter")
                .but(Note, "stop the program that holds the PMU"),
        });
    }
    Ok(findings)
}

/// A virtual PMU can open an event and count nonsense. No CPU runs under 10 MHz or over 10 GHz.
fn judge_pmu(instructions: u64, is_right: bool, cycles: Option<u64>, time_ns: u64) -> Finding {
    let ghz = cycles.map(|cycles| cycles as f64 / time_ns as f64);
    let speed = ghz.map_or(String::new(), |ghz| format!(", at {ghz:.2} GHz"));
    Finding::ok("hardware count", format!("{INSTRUCTIONS} instructions read {instructions}{speed}"))
        .with("expected", INSTRUCTIONS)
        .with("counted", instructions)
        .but_if(
            !is_right || ghz.is_some_and(|ghz| !(0.01..10.0).contains(&ghz)),
            Fail,
            "this PMU counts nonsense, as some virtual ones do; use software events only",
        )
}

/// The host's context switches a second.
fn switch_rate() -> Result<f64> {
    let total = || -> Result<f64> {
        let stat = std::fs::read_to_string("/proc/stat").context("cannot read /proc/stat")?;
        stat.lines()
            .find_map(|line| line.strip_prefix("ctxt ")?.parse().ok())
            .context("/proc/stat has no ctxt")
    };
    let (before, began) = (total()?, Instant::now());
    sleep(Duration::from_millis(300));
    Ok((total()? - before) / began.elapsed().as_secs_f64())
}

fn cost(patient: &mut Patient, rate: f64) -> Result<Finding> {
    anyhow::ensure!(
        patient.is_alone(),
        "a switch between cgroups cannot be timed without making one; run as root, with the cgroup mount writable"
    );
    let mut one_cpu = CpuSet::new();
    one_cpu.set(sched_getcpu());
    sched_setaffinity(None, &one_cpu)?;
    sched_setaffinity(Some(patient.pid()), &one_cpu)?;

    let mut added = Vec::new();
    for _ in 0..ROUNDS {
        let bare = hop_ns(patient)?;
        let _counting = Collector::builder().start()?;
        added.push(hop_ns(patient)? - bare);
    }
    added.sort_by(f64::total_cmp);
    let added = added[ROUNDS / 2];
    anyhow::ensure!(
        added > 0.0,
        "the cost of a switch is lost in this machine's noise; try again when it is quieter"
    );
    let share = added * rate / 1e9;
    let detail = format!(
        "the default events add {added:.0} ns to a switch between cgroups: at this host's {rate:.0} switches a second, at most {:.4}% of one CPU",
        100.0 * share
    );
    Ok(Finding::ok("cost", detail)
        .with("switch_ns", added.round())
        .with("switches_per_second", rate.round())
        .with("cpus", share))
}

/// The time of one switch, as a byte goes to and fro: the best of several bursts.
fn hop_ns(patient: &mut Patient) -> Result<f64> {
    const TRIPS: u32 = 200;
    let (began, mut best) = (Instant::now(), Duration::MAX);
    while began.elapsed() < Duration::from_millis(30) {
        let burst = Instant::now();
        (0..TRIPS).try_for_each(|_| patient.ask(Request::Echo))?;
        best = best.min(burst.elapsed());
    }
    Ok(best.as_nanos() as f64 / f64::from(2 * TRIPS))
}

#[cfg(test)]
mod tests {
    use super::{super::Verdict, *};

    #[test]
    fn a_pmu_that_counts_nonsense_is_exposed() {
        let verdict = |is_right, cycles| judge_pmu(1, is_right, cycles, 1_000_000).verdict;
        assert_eq!([verdict(true, Some(3_000_000)), verdict(true, None)], [Verdict::Ok; 2]);
        assert_eq!(
            [verdict(false, Some(3_000_000)), verdict(true, Some(0)), verdict(true, Some(1 << 47))],
            [Fail; 3]
        );
    }
}
