//! The benchmark. Tools take turns within one run, and each result is the median over the rounds of
//! a difference or a ratio within one round. `docs/performance.md` has the method.

mod chart;
mod churn;
mod names;
mod profile;
mod redis;
mod reports;
mod sched;
mod serve;
mod sheet;
mod stacks;
mod stat;
mod stored;
mod switches;
mod tools;
mod top;

use std::{fs, path::PathBuf};

use anyhow::{Context as _, Result, ensure};
use clap::{Parser, ValueEnum};
use sheet::Sheet;
use tools::{Bench, Tool};

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Part {
    /// A switch between cgroups, inside one, and outside the selection
    Switch,
    /// A switch between cgroups, with waits and neighbours, and under --max-overhead
    Overhead,
    /// A sleep and wake-up through idle
    Idle,
    /// A switch, from 10 to 10,000 cgroups and from 1 to 40 levels
    Flat,
    /// Reports, memory and start-up
    Reports,
    /// `report` on ten times the rows
    Report,
    /// `explain` beside `report`
    Explain,
    /// The daemon's CPU and memory with --neighbours
    Neighbours,
    /// Redis and its benchmark client
    Redis,
    /// The start of a run, with the default events and with vendors' names
    Names,
    /// `stat -- true`
    Stat,
    /// A profile's start and stop
    Profile,
    /// A profile's memory through ten minutes; only if it is named
    ProfileMemory,
    /// The stacks of five of Debian's programs, beside perf's DWARF mode
    Stacks,
    /// The cost of unwinding Redis's stacks, beside perf's DWARF mode
    Unwinding,
    /// The daemon's CPU and memory, and a scrape's growth
    Serve,
    /// The daemon's memory, descriptors and totals through 20 minutes of churn; only if it is named
    Churn,
    /// The size of a week's store, from 20 minutes of 300 busy pods; only if it is named
    Store,
    /// The live view's CPU
    Top,
    /// Recording beside `perf sched`, and how true a replay is
    Sched,
    /// Cost against the number of cgroups, as a chart
    Chart,
}

#[derive(Parser)]
#[command(bin_name = "cargo xtask bench")]
struct Args {
    /// The parts to run [default: all]
    parts: Vec<Part>,
    /// A perf that was built with BPF skeletons, for its --bpf-counters
    #[arg(long, value_name = "PATH")]
    perf_bpf: Option<PathBuf>,
    /// Another build of collector to compare with
    #[arg(long, value_name = "PATH")]
    baseline: Option<PathBuf>,
    /// The events that all tools count [default: six software events, and with a PMU a second run
    /// of the switch with hardware events]
    #[arg(short, long)]
    events: Option<String>,
    #[arg(long, default_value_t = 20, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
    /// Where bench.json and cost.svg go
    #[arg(long, value_name = "DIR", default_value = "target")]
    output: PathBuf,
}

fn main() -> Result<()> {
    let args = Args::parse();
    ensure!(collector_tests::online_cpus().len() >= 2, "the benchmark needs two CPUs");
    fs::create_dir_all(&args.output)
        .with_context(|| format!("cannot make {}", args.output.display()))?;
    let events = args.events.clone().unwrap_or(collector_tests::SIX_EVENTS.into());
    let bench = Bench::new(events, args.rounds, args.perf_bpf, args.baseline)?;
    for (tool, hint) in [(Tool::Classic, "install perf"), (Tool::PerfBpf, "give --perf-bpf")] {
        if !bench.has(tool) {
            println!("{} is left out: {hint}", tool.name());
        }
    }

    let mut sheet = Sheet::default();
    let is_wanted = |part| args.parts.is_empty() || args.parts.contains(&part);
    if is_wanted(Part::Switch) {
        switches::between(&bench, &mut sheet, "a switch between cgroups");
        if args.events.is_none() && collector_tests::perf::has_pmu() {
            let hardware = Bench {
                events: "cycles,instructions,branches,branch-misses".into(),
                ..bench.clone()
            };
            switches::between(
                &hardware,
                &mut sheet,
                "a switch between cgroups, with four hardware events",
            );
        }
        switches::unread(&bench, &mut sheet);
    }
    if is_wanted(Part::Overhead) {
        switches::with_options(&bench, &mut sheet);
    }
    if is_wanted(Part::Idle) {
        switches::through_idle(&bench, &mut sheet);
    }
    if is_wanted(Part::Flat) {
        switches::flatness(&bench, &mut sheet);
    }
    if is_wanted(Part::Reports) {
        reports::beside_perf(&bench, &mut sheet);
        reports::growth(&bench, &mut sheet);
    }
    if is_wanted(Part::Report) {
        stored::measure(&bench, &mut sheet);
    }
    if is_wanted(Part::Explain) {
        stored::explain(&bench, &mut sheet);
    }
    if is_wanted(Part::Neighbours) {
        serve::with_neighbours(&bench, &mut sheet);
    }
    if is_wanted(Part::Redis) {
        redis::measure(&bench, &mut sheet)?;
    }
    if is_wanted(Part::Names) {
        names::measure(&bench, &mut sheet);
    }
    if is_wanted(Part::Stat) {
        stat::measure(&bench, &mut sheet);
    }
    if is_wanted(Part::Profile) {
        profile::measure(&bench, &mut sheet);
    }
    if args.parts.contains(&Part::ProfileMemory) {
        profile::growth(&bench, &mut sheet);
    }
    if is_wanted(Part::Stacks) {
        stacks::compare(&bench, &mut sheet);
    }
    if is_wanted(Part::Unwinding) {
        stacks::cost(&bench, &mut sheet);
    }
    if is_wanted(Part::Serve) {
        serve::cost(&bench, &mut sheet);
    }
    if args.parts.contains(&Part::Churn) {
        churn::measure(&bench, &mut sheet);
    }
    if args.parts.contains(&Part::Store) {
        stored::week(&bench, &mut sheet);
    }
    if is_wanted(Part::Top) {
        top::measure(&bench, &mut sheet);
    }
    if is_wanted(Part::Sched) {
        sched::measure(&bench, &mut sheet);
    }
    if is_wanted(Part::Chart) {
        fs::write(args.output.join("cost.svg"), chart::measure_and_draw(&bench, &mut sheet)?)?;
    }
    let json = args.output.join("bench.json");
    fs::write(&json, sheet.to_json()?)?;
    println!("\nwrote {}", json.display());
    Ok(())
}
