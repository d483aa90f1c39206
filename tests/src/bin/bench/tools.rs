//! The tools that take turns, each started the same way: around a workload that waits for us.

use std::{
    any::Any,
    collections::BTreeMap,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use anyhow::{Result, ensure};
use collector::events::{Catalog, EventSet};
use collector_tests::{
    KeptOff,
    cgroup::Cgroup,
    copies_of_six_events,
    daemon::Daemon,
    online_cpus,
    perf::{Counter, Counting, cgroup_list},
    program,
};

use crate::sheet::Series;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Tool {
    Nothing,
    /// The floor: the counters are open on every CPU, and nobody reads them.
    Open,
    Ours,
    OursDefault,
    OursNeighbours,
    OursCapped,
    OursCappedNeighbours,
    OursCappedMany,
    Baseline,
    Classic,
    PerfBpf,
}

impl Tool {
    pub fn name(self) -> &'static str {
        match self {
            Self::Nothing => "no tool",
            Self::Open => "counters that are merely open",
            Self::Ours => "collector",
            Self::OursDefault => "collector, default events",
            Self::OursNeighbours => "collector, with waits and neighbours",
            Self::OursCapped => "collector at 1%",
            Self::OursCappedNeighbours => "collector at 1%, with waits and neighbours",
            Self::OursCappedMany => "collector at 1%, with 24 events",
            Self::Baseline => "the baseline",
            Self::Classic => "classic perf",
            Self::PerfBpf => "perf's BPF mode",
        }
    }

    fn cap(self) -> Option<&'static str> {
        matches!(self, Self::OursCapped | Self::OursCappedNeighbours | Self::OursCappedMany)
            .then_some("--max-overhead=1%")
    }
}

#[derive(Clone)]
pub struct Bench {
    pub events: String,
    pub rounds: u32,
    /// Where the measured tasks run. The tools and the benchmark itself keep to the other CPUs.
    pub cpu: u32,
    pub programs: BTreeMap<Tool, PathBuf>,
}

impl Bench {
    pub fn new(
        events: String,
        rounds: u32,
        perf_bpf: Option<PathBuf>,
        baseline: Option<PathBuf>,
    ) -> Result<Self> {
        let cpu = online_cpus().pop().unwrap();
        std::mem::forget(KeptOff::cpu(cpu));

        let runs = |path: &PathBuf| {
            Command::new(path).arg("--version").output().is_ok_and(|output| output.status.success())
        };
        let mut programs = BTreeMap::from(
            [Tool::Ours, Tool::OursDefault, Tool::OursCapped, Tool::OursCappedMany]
                .map(|tool| (tool, program("collector"))),
        );
        programs.extend(Some((Tool::Classic, "perf".into())).filter(|(_, path)| runs(path)));
        for (tool, path) in [(Tool::PerfBpf, perf_bpf), (Tool::Baseline, baseline)] {
            ensure!(
                path.iter().all(runs),
                "cannot run {}, {:?}",
                tool.name(),
                path.clone().unwrap_or_default()
            );
            programs.extend(path.map(|path| (tool, path)));
        }
        Ok(Self { events, rounds, cpu, programs })
    }

    pub fn has(&self, tool: Tool) -> bool {
        matches!(tool, Tool::Nothing | Tool::Open) || self.programs.contains_key(&tool)
    }

    /// The tool's command, writing CSV to `output`, every so many milliseconds or once.
    pub fn command(
        &self,
        tool: Tool,
        cgroups: &[&Cgroup],
        interval_ms: Option<u64>,
        output: &Path,
    ) -> Command {
        let mut command = Command::new(&self.programs[&tool]);
        if matches!(tool, Tool::Classic | Tool::PerfBpf) {
            command.args(["stat", "-a", "-x,", "--for-each-cgroup", &cgroup_list(cgroups)]);
            command
                .args((tool == Tool::PerfBpf).then_some("--bpf-counters"))
                .args(interval_ms.map(|ms| format!("-I{ms}")));
            // Where it runs out of descriptors, it is left out of that result.
            command.stderr(Stdio::null());
        } else {
            command.args(["--format", "csv"]).args(interval_ms.map(|ms| format!("-I{ms}ms")));
            command
                .args((cgroups.len() > 10_000).then(|| format!("--max-cgroups={}", cgroups.len())));
            command
                .args((!cgroups.is_empty()).then_some("--cgroups"))
                .args(cgroups.iter().map(|cgroup| &cgroup.path));
            let is_quiet = cgroups.is_empty() || tool.cap().is_some();
            command.stderr(if is_quiet { Stdio::null() } else { Stdio::inherit() });
        }
        match tool {
            Tool::OursDefault => &mut command,
            Tool::OursCappedMany => command.args(["-e", &copies_of_six_events(4)]),
            _ => command.args(["-e", &self.events]),
        };
        command.args(tool.cap());
        command.arg("-o").arg(output);
        command
    }

    /// Counts until the result is dropped. `None` if the tool is not there or fails.
    pub fn start(&self, tool: Tool, cgroups: &[&Cgroup]) -> Option<Box<dyn Any>> {
        Some(match tool {
            Tool::Nothing => Box::new(()),
            Tool::Open => Box::new(self.open_counters()),
            Tool::OursNeighbours | Tool::OursCappedNeighbours => Box::new(Daemon::start(format!(
                "--neighbours -e {} {}",
                self.events,
                tool.cap().unwrap_or_default()
            ))),
            _ if self.has(tool) => Box::new(Counting::start(&mut self.command(
                tool,
                cgroups,
                None,
                Path::new("/dev/null"),
            ))?),
            _ => return None,
        })
    }

    /// One turn: `time` without the tool, and what the tool adds to it. On a shared machine the
    /// speed changes by the second, so the turn is taken again if the times without the tool, just
    /// before and just after, disagree.
    pub fn added(
        &self,
        tool: Tool,
        cgroups: &[&Cgroup],
        mut time: impl FnMut(bool) -> f64,
    ) -> Option<[f64; 2]> {
        const ATTEMPTS: usize = 6;
        let mut turns = Vec::new();
        while turns.len() < ATTEMPTS && turns.last().is_none_or(|&(change, _)| change > 0.015) {
            let before = time(false);
            let with_tool = self.start(tool, cgroups).map(|_counting| time(true))?;
            let bare = before.midpoint(time(false));
            turns.push((2.0 * (before / bare - 1.0).abs(), [bare, with_tool - bare]));
        }
        turns.into_iter().min_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, turn)| turn)
    }

    fn open_counters(&self) -> Vec<Counter> {
        let mut set = EventSet::default();
        set.add_events(&Catalog::of_this_machine(), &self.events).unwrap();
        let encodings = || set.events().iter().flat_map(|event| &event.encodings);
        let open = |cpu| {
            encodings().filter_map(move |one| {
                Counter::open(Counter::attr(one.kind, one.configs[0]), cpu, None).ok()
            })
        };
        online_cpus().into_iter().flat_map(open).collect()
    }

    /// Gives each contender a turn in each round, in an order that shifts, and returns for each of
    /// the `N` things that a turn measures a series for each contender.
    pub fn turns<C: Copy, const M: usize, const N: usize>(
        &self,
        contenders: [C; M],
        mut turn: impl FnMut(C) -> Option<[f64; N]>,
    ) -> [[Series; M]; N] {
        let mut series: [[Series; M]; N] =
            std::array::from_fn(|_| std::array::from_fn(|_| Series::default()));
        let mut has_failed = [false; M];
        for index in
            (0..self.rounds as usize).flat_map(|round| (0..M).map(move |place| (round + place) % M))
        {
            match (!has_failed[index]).then(|| turn(contenders[index])).flatten() {
                Some(values) => series
                    .iter_mut()
                    .zip(values)
                    .for_each(|(series, value)| series[index].0.push(value)),
                None => {
                    has_failed[index] = true;
                    series.iter_mut().for_each(|series| series[index].0.clear());
                }
            }
        }
        series
    }
}
