//! What a tool costs as a process: its reports, its memory and its start.

use std::{
    fs,
    thread::sleep,
    time::{Duration, Instant},
};

use collector_tests::{
    cgroup::{Cgroup, Sandbox},
    inspect, ms,
    perf::Counting,
    worker::Worker,
};

use crate::{
    sheet::Sheet,
    tools::{Bench, Tool, Tool::*},
};

const BUSY: usize = 200;
const REPORTS: usize = 3;

/// Cgroups, of which the first few have a task that wakes several times in each interval.
pub struct Crowd {
    _workers: Vec<Worker>,
    pub cgroups: Vec<Cgroup>,
    sandbox: Sandbox,
}

impl Crowd {
    pub fn new(bench: &Bench, count: usize, busy: usize) -> Self {
        let sandbox = Sandbox::new();
        let cgroups = sandbox.make_many(count);
        let mut workers: Vec<_> =
            cgroups[..busy].iter().map(|cgroup| Worker::inside(cgroup).on_cpu(bench.cpu)).collect();
        workers.iter_mut().for_each(|worker| worker.tell("repeat 1000000000 touch 1; nap 1 50000"));
        Self { _workers: workers, cgroups, sandbox }
    }

    fn grow_to(&mut self, count: usize) {
        self.cgroups = self.sandbox.make_many(count);
    }

    /// Milliseconds of CPU for each report, peak megabytes with the maps, and milliseconds to
    /// start.
    pub fn measure(&self, bench: &Bench, tool: Tool, chosen: usize) -> Option<[f64; 3]> {
        let output = tempfile::NamedTempFile::new().unwrap();
        // Long enough for the tool to be at rest between two reports.
        let interval = if chosen > 5000 || (chosen > 500 && !matches!(tool, Ours | Baseline)) {
            500
        } else {
            150
        };
        let chosen: Vec<_> = self.cgroups[..chosen].iter().collect();
        let mut command =
            bench.has(tool).then(|| bench.command(tool, &chosen, Some(interval), output.path()))?;
        let began = Instant::now();
        let counting = Counting::start(&mut command)?;
        let start = began.elapsed();

        // From the rest after the first report to the rest after a later one.
        let at_rest = |after: u64| loop {
            let state =
                || (inspect::cpu_time(counting.pid()), output.as_file().metadata().unwrap().len());
            let before = state();
            sleep(ms(10));
            if before.1 > after && state() == before {
                return before;
            }
        };
        let first = at_rest(100);
        let last = (0..REPORTS).fold(first, |before, _| at_rest(before.1));
        let memory = inspect::memory(counting.pid(), "VmHWM") + inspect::map_memory(counting.pid());
        counting.stop();

        // The reports are counted by their times, in case one followed another with no rest.
        let text = fs::read(output.path()).unwrap();
        let lines = text[first.1 as usize..last.1 as usize].split(|&byte| byte == b'\n');
        let mut times: Vec<_> = lines
            .filter(|line| !line.is_empty())
            .map(|line| line.split(|&byte| byte == b',').next())
            .collect();
        times.dedup();
        let milliseconds = |time: Duration| time.as_secs_f64() * 1e3;
        Some([
            milliseconds(last.0 - first.0) / times.len() as f64,
            memory as f64 / 1e6,
            milliseconds(start),
        ])
    }
}

const MEASURES: [(&str, &str); 3] = [
    ("CPU per report", "ms"),
    ("peak resident plus map memory", "MB"),
    ("from start to counting", "ms"),
];

pub fn beside_perf(bench: &Bench, sheet: &mut Sheet) {
    sheet.section("5,000 cgroups with 200 busy, CSV to a file");
    let crowd = Crowd::new(bench, 5000, BUSY);
    let tools = [Ours, Baseline, PerfBpf];
    let measured = bench.turns(tools, |tool| crowd.measure(bench, tool, 5000));
    for (((what, unit), series), target) in MEASURES.into_iter().zip(measured).zip([0.2, 0.4, 0.4])
    {
        tools.iter().zip(&series).for_each(|(tool, series)| {
            sheet.result(format!("{what}: {}", tool.name()), series, unit)
        });
        let [ours, baseline, perf] = series;
        sheet.target(format!("{what}: collector / perf's BPF mode"), &ours.over(&perf), "", target);
        sheet.result(format!("{what}: collector / the baseline"), &ours.over(&baseline), "");
    }
}

pub fn growth(bench: &Bench, sheet: &mut Sheet) {
    // Making and removing 45,000 cgroups for each turn would take minutes, so the sizes follow one
    // another, and a round is paired with the round of the same number.
    let bench = &Bench { rounds: bench.rounds.min(5), ..bench.clone() };
    let mut crowd = Crowd::new(bench, BUSY, BUSY);
    let [few, some, many] = [BUSY, 5000, 50_000].map(|count| {
        crowd.grow_to(count);
        bench.turns([count, 0], |chosen| crowd.measure(bench, Ours, chosen))
    });

    sheet.section("50,000 cgroups against 5,000, all chosen, 200 busy");
    for (index, (what, unit)) in MEASURES.into_iter().enumerate() {
        sheet.result(format!("{what}: 50,000"), &many[index][0], unit);
        let ratio = many[index][0].over(&some[index][0]);
        if index < 2 {
            sheet.target(format!("{what}: 50,000 / 5,000"), &ratio, "", 11.0)
        } else {
            sheet.result(format!("{what}: 50,000 / 5,000"), &ratio, "")
        }
    }
    sheet.section("a report of only the 200 cgroups that ran");
    for (existing, series) in [("200", &few), ("5,000", &some), ("50,000", &many)] {
        sheet.result(format!("CPU per report, with {existing} that exist"), &series[0][1], "ms");
    }
    sheet.result("50,000 / 200", &many[0][1].over(&few[0][1]), "");
}
