//! The checks that count: a test workload with known counts, and the cost of a context switch.

use anyhow::{Context as _, Result};

use super::{
    cost::{measure_cost, switches_per_second},
    finding::{
        Finding,
        Verdict::{self, Fail, Note, Skipped},
    },
    workload::{CACHE_MISSES, INSTRUCTIONS, PAGES, Request, TestWorkload},
};
use crate::{
    cgroups::{CgroupRequest, Value},
    counter::{Collector, CounterOptions},
    error::Failure,
    events::{Coverage, EventRequest},
    labels::LabelSpec,
    model::{Count, Status},
    runtime::supervision::Signals,
};

const REPORT_THE_BUG: &str = "this is a bug in collector or the kernel. Report it with this output";

pub fn run() -> Vec<Finding> {
    // Measured first, because the other checks add context switches of their own.
    let switch_rate = switches_per_second();
    let mut workload = match start_workload() {
        Ok(workload) => workload,
        Err(error) => return vec![failed("count", Fail, error)],
    };
    let mut findings = match check_counts(&mut workload) {
        Ok(findings) => findings,
        Err(error) => vec![failed("count", Fail, error)],
    };
    match switch_rate.and_then(|rate| measure_cost(&mut workload, rate)) {
        Ok(finding) => findings.push(finding),
        Err(error) => findings.push(failed("cost", Skipped, error)),
    }
    findings
}

fn failed(check: &'static str, verdict: Verdict, error: anyhow::Error) -> Finding {
    Finding::from_failure(check, verdict, &Failure::of_any(error))
}

fn start_workload() -> Result<TestWorkload> {
    // Ctrl-C must not leave the workload's cgroup behind, and the checks take about a second.
    let _signals = Signals::take_over()?;
    TestWorkload::start()
}

/// What the workload's cgroup counted during one request.
struct Counts {
    page_faults: Count,
    cpu_clock: Count,
    instructions: Count,
    cycles: Count,
}

impl Counts {
    const EVENTS: &str = "page-faults,cpu-clock,instructions:u,cycles:u";

    fn measure(counter: &Collector, workload: &mut TestWorkload, request: Request) -> Result<Self> {
        let counts = measure(counter, workload, request)?;
        Ok(Self {
            page_faults: counts[0],
            cpu_clock: counts[1],
            instructions: counts[2],
            cycles: counts[3],
        })
    }
}

fn count_workload(workload: &TestWorkload, list: &str) -> Result<Collector, Failure> {
    let values = vec![Value::new(workload.cgroup.clone().into())];
    let mut events = EventRequest::default();
    events.lists.push(list.into());
    let events = events.resolve(Coverage::Part)?;
    let cgroups = CgroupRequest { values, ..CgroupRequest::default() }.resolve()?;
    Collector::start(cgroups, events, &LabelSpec::default(), &CounterOptions::default())
}

fn measure(
    counter: &Collector,
    workload: &mut TestWorkload,
    request: Request,
) -> Result<Vec<Count>> {
    let report =
        || counter.report().map_err(|error| Failure::from(error).with_hint(REPORT_THE_BUG));
    report()?;
    workload.perform(request)?;
    let report = report()?;
    Ok(report.rows().next().context("the test workload's cgroup has no row")?.counts().into())
}

fn check_counts(workload: &mut TestWorkload) -> Result<Vec<Finding>> {
    let counter = count_workload(workload, Counts::EVENTS)?;

    // If the workload shares its cgroup, only a count that is too low proves anything.
    let has_own_cgroup = workload.has_own_cgroup();
    let is_right = |counted: u64, expected: u64| {
        let tolerance = expected / 100;
        counted >= expected - tolerance && (!has_own_cgroup || counted <= expected + tolerance)
    };

    let counts = Counts::measure(&counter, workload, Request::TouchPages)?;
    let faults = counts.page_faults.value.unwrap_or(0);
    let mut detail = format!("touched {PAGES} pages and counted {faults} page faults");
    if !has_own_cgroup {
        detail.push_str(", including those of other processes in this cgroup");
    }
    let finding = Finding::ok("count", detail)
        .with_metric("expected", PAGES)
        .with_metric("counted", faults)
        .mark_if(!is_right(faults, PAGES), Fail, REPORT_THE_BUG);
    let mut findings = vec![finding];

    let counts = Counts::measure(&counter, workload, Request::RunInstructions)?;
    if counts.instructions.status == Status::NotSupported {
        return Ok(findings);
    }
    findings.push(match (counts.cpu_clock.value, counts.instructions.value) {
        (Some(time_ns), Some(instructions)) => {
            let is_estimate = counts.instructions.status != Status::Counted;
            let is_plausible = is_estimate || is_right(instructions, INSTRUCTIONS);
            check_pmu(instructions, is_plausible, counts.cycles.value, time_ns)
        }
        _ => Finding::ok("hardware count", "no counter was free to count instructions")
            .mark(Note, "stop the program that is using the PMU"),
    });
    drop(counter);
    findings.extend(check_cache_events(workload)?);
    Ok(findings)
}

/// A hypervisor may pass on cycles and instructions, and filter the cache events.
fn check_cache_events(workload: &mut TestWorkload) -> Result<Vec<Finding>> {
    const EVENTS: [&str; 2] = ["cache-misses", "cache-references"];
    let list = format!("{}:u,{}:u,cpu-clock", EVENTS[0], EVENTS[1]);
    let counts = measure(&count_workload(workload, &list)?, workload, Request::MissCaches)?;
    let finding = |(event, count): (&str, Count)| {
        let counted = count.value?;
        let detail =
            format!("ran {CACHE_MISSES} loads that miss every cache, and counted {counted}");
        let hint = format!(
            "do not use {event}, or metrics about caches or memory: this PMU does not count it, \
             as when a hypervisor filters it"
        );
        // CPUs differ in what else they count, but none counts much less.
        let finding = Finding::ok(
            if event == EVENTS[0] { "cache misses" } else { "cache references" },
            detail,
        );
        let finding = finding.with_metric("expected", CACHE_MISSES).with_metric("counted", counted);
        Some(finding.mark_if(counted < CACHE_MISSES / 10, Fail, &hint))
    };
    Ok(EVENTS.into_iter().zip(counts).filter_map(finding).collect())
}

/// A virtual PMU can open an event and count nonsense. No CPU runs under 10 MHz or over 10 GHz.
fn check_pmu(instructions: u64, is_plausible: bool, cycles: Option<u64>, time_ns: u64) -> Finding {
    let ghz = cycles.map(|cycles| cycles as f64 / time_ns as f64);
    let speed = ghz.map_or(String::new(), |ghz| format!(", at {ghz:.2} GHz"));
    let detail = format!("ran {INSTRUCTIONS} instructions and counted {instructions}{speed}");
    Finding::ok("hardware count", detail)
        .with_metric("expected", INSTRUCTIONS)
        .with_metric("counted", instructions)
        .mark_if(
            !is_plausible || ghz.is_some_and(|ghz| !(0.01..10.0).contains(&ghz)),
            Fail,
            "use software events only: this PMU gives wrong counts, as some virtual PMUs do",
        )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pmu_that_counts_nonsense_is_exposed() {
        let verdict = |is_right, cycles| check_pmu(1, is_right, cycles, 1_000_000).verdict;
        assert_eq!([verdict(true, Some(3_000_000)), verdict(true, None)], [Verdict::Ok; 2]);
        assert_eq!(
            [verdict(false, Some(3_000_000)), verdict(true, Some(0)), verdict(true, Some(1 << 47))],
            [Fail; 3]
        );
    }
}
