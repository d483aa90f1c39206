//! What recording costs beside `perf sched record`, and how true a replay is.

use std::{fs, process::Command, time::Instant};

use collector_tests::{
    cgroup::Sandbox,
    inspect, online_cpus,
    perf::Counting,
    program,
    run::Call,
    sched::{File, Task},
    worker::Worker,
};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

use crate::{
    sheet::{Series, Sheet},
    switches::{hop, pair_in},
    tools::{Bench, Tool},
};

pub fn measure(bench: &Bench, sheet: &mut Sheet) {
    cost(bench, sheet);
    listing(bench, sheet);
    // The workloads and their replays get every CPU.
    let (before, mut all) = (sched_getaffinity(None).unwrap(), CpuSet::new());
    online_cpus().into_iter().for_each(|cpu| all.set(cpu as usize));
    sched_setaffinity(None, &all).unwrap();
    flood(sheet);
    spinners(bench, sheet);
    fidelity(bench, sheet, "a parallel build", BUILD);
    fidelity(bench, sheet, "Redis and its benchmark", REDIS);
    sched_setaffinity(None, &before).unwrap();
}

fn perf(words: &str) -> Call {
    Call(Command::new(program("confine"))).words("-- /usr/bin/timeout 60 perf sched").words(words)
}

fn cost(bench: &Bench, sheet: &mut Sheet) {
    sheet.section("sched record: a switch between two recorded tasks");
    let sandbox = Sandbox::new();
    let mut pair = pair_in(bench, [&sandbox; 2]);
    let [added, bytes] = bench.turns([Tool::Ours, Tool::Classic], |tool| {
        let file = File::new();
        let call = match tool {
            Tool::Ours => file.record(format!("--cgroups {}", sandbox.path)),
            _ => Call(Command::new("perf")).words("sched record -q -o").arg(file.path()),
        };
        let mut command = bench.has(tool).then_some(call.0)?;
        let before = hop(&mut pair);
        let recording = Counting::start(command.stderr(std::process::Stdio::null()))?;
        let during = [(); 3].map(|()| hop(&mut pair)).into_iter().sum::<f64>() / 3.0;
        recording.stop();
        Some([
            during - (before + hop(&mut pair)) / 2.0,
            fs::metadata(file.path()).ok()?.len() as f64 / 1e3,
        ])
    });
    for (what, [ours, perf], unit, target) in
        [("added", added, "ns", 0.5), ("file", bytes, "kB", 0.25)]
    {
        sheet.result(format!("{what}: collector"), &ours, unit);
        sheet.result(format!("{what}: perf sched record"), &perf, unit);
        sheet.target(format!("{what}: collector / perf"), &ours.over(&perf), "", target);
    }
}

/// Records a pair of workers on each CPU, for that many round trips.
fn record_pairs(cpus: &[u32], trips: u32) -> (File, f64) {
    let (sandbox, file) = (Sandbox::new(), File::new());
    let pair = |&cpu: &u32| {
        collector_tests::worker::Pair::new(
            Worker::inside(&sandbox).on_cpu(cpu),
            Worker::inside(&sandbox).on_cpu(cpu),
        )
    };
    let pairs: Vec<_> = cpus.iter().map(pair).collect();
    let (run, began) =
        (file.record(format!("--cgroups {}", sandbox.path)).start_as_it_is(None), Instant::now());
    std::thread::scope(|scope| {
        pairs.into_iter().for_each(|mut pair| _ = scope.spawn(move || pair.play(1, trips, "wall")))
    });
    let rate = 2.0 * f64::from(trips) * cpus.len() as f64 / began.elapsed().as_secs_f64();
    run.interrupt();
    (file, rate)
}

fn flood(sheet: &mut Sheet) {
    sheet.section("sched record: as many switches as every CPU can make");
    let (file, rate) = record_pairs(&online_cpus(), 400_000);
    let said = file.call("list").output().success().stderr;
    let lost = said
        .split(" events were lost")
        .next()
        .and_then(|before| before.rsplit(' ').next()?.parse().ok());
    sheet.result("switches a second", &Series(vec![rate]), "");
    sheet.target("events lost", &Series(vec![lost.unwrap_or(0.0)]), "", 0.0);
}

fn listing(bench: &Bench, sheet: &mut Sheet) {
    sheet.section("sched list: ten times the events");
    let files = [20_000, 200_000].map(|trips| record_pairs(&[bench.cpu], trips).0);
    let [time, memory] =
        bench.turns([0, 1], |index| Some(inspect::time_and_memory(files[index].call("list"))));
    sheet.target("time", &time[1].over(&time[0]), "", 11.0);
    sheet.target("peak memory", &memory[1].over(&memory[0]), "", 1.1);
}

/// From the first start to the last end, in nanoseconds.
fn span(tasks: &[Task]) -> f64 {
    let end = |task: &Task| task.start_ns + task.burn_ns + task.sleep_ns + task.runqueue_ns;
    (tasks.iter().map(end).max().unwrap() - tasks.iter().map(|task| task.start_ns).min().unwrap())
        as f64
}

fn workers(recording: &File) -> Vec<Task> {
    recording.tasks().into_iter().filter(|task| task.name != "collector").collect()
}

fn spinners(bench: &Bench, sheet: &mut Sheet) {
    sheet.section("sched replay: two spinners that were recorded on one CPU");
    let round = |_| {
        let file = File::new();
        let one = format!("{} 'pin {}; burn 500'", program("workload").display(), bench.cpu);
        file.record("-- sh -c").arg(format!("{one} & {one}; wait")).output().success();
        span(&workers(&file.replayed("").0)) / span(&file.tasks())
    };
    sheet.result(
        "replayed / recorded time",
        &Series((0..bench.rounds.min(3)).map(round).collect()),
        "",
    );
}

const BUILD: &str = "for f in $(seq 12); do
        for n in $(seq $((100 + 10 * f))); do echo \"int f$n(int *p){int s=0;for(int i=0;i<*p;i++)s+=p[i]*$n%7;return s;}\"; done >$f.c
    done; make -s -j4 CFLAGS=-O2 $(seq -f %g.o 12)";
const REDIS: &str = "redis-server --port 0 --unixsocket s --save '' >/dev/null &
    until [ -S s ]; do sleep 0.01; done
    redis-benchmark -s s -t get,set -n 60000 -c 4 -q >/dev/null; redis-cli -s s shutdown; wait";

fn fidelity(bench: &Bench, sheet: &mut Sheet, what: &str, work: &str) {
    sheet.section(&format!("sched replay: {what}, as errors of the recorded replay"));
    let error = |replayed: f64, recorded: f64| 100.0 * (replayed / recorded - 1.0).abs();
    let in_a_directory = |call: Call, file: &File| {
        let mut call = call.words("-- sh -c").arg(work);
        call.0.current_dir(file.directory());
        call.output().success();
    };
    let round = |_| {
        let file = File::new();
        in_a_directory(file.record(""), &file);
        let (recorded, replayed) = (file.tasks(), workers(&file.replayed("").0));
        // Tasks of one name are paired in the order of their burns.
        let burns = |tasks: &[Task], name: &str| {
            let mut all: Vec<_> =
                tasks.iter().filter(|task| task.name == name).map(|task| task.burn_ns).collect();
            all.sort_unstable();
            all
        };
        let pairs = recorded.iter().flat_map(|task| {
            burns(&recorded, &task.name).into_iter().zip(burns(&replayed, &task.name))
        });
        let worst = pairs
            .filter(|&(before, _)| before > 50_000_000)
            .map(|(before, now)| error(now as f64, before as f64));
        [worst.reduce(f64::max).unwrap(), error(span(&replayed), span(&recorded))]
    };
    let rounds: Vec<_> = (0..bench.rounds.min(3)).map(round).collect();
    for (index, (what, target)) in
        [("the worst burn over 50 ms", 3.0), ("total time", 10.0)].into_iter().enumerate()
    {
        sheet.target(what, &Series(rounds.iter().map(|both| both[index]).collect()), "%", target);
    }

    if bench.has(Tool::Classic) {
        let (file, times) = (File::new(), File::new());
        let timed = perf("record -q -o")
            .arg(file.path())
            .arg("--")
            .arg(program("collector"))
            .words("sched record -o")
            .arg(times.path());
        in_a_directory(timed, &file);
        // `#1  : 1234.567, ravg: 1234.57, cpu: 2345.67 / 2345.67`, in milliseconds.
        let said = perf("replay -f -r 1 -i").arg(file.path()).output().stdout;
        let line = said.lines().find(|line| line.starts_with("#1")).unwrap_or_default();
        let numbers: Vec<f64> =
            line.split([' ', ',']).filter_map(|word| word.parse().ok()).collect();
        let tasks = times.tasks();
        let burn = tasks.iter().map(|task| task.burn_ns).sum::<u64>() as f64;
        match numbers[..] {
            [total, _, cpu, ..] => {
                sheet.result(
                    "perf sched replay: the sum of the burns",
                    &Series(vec![error(cpu * 1e6, burn)]),
                    "%",
                );
                sheet.result(
                    "perf sched replay: total time",
                    &Series(vec![error(total * 1e6, span(&tasks))]),
                    "%",
                );
            }
            _ => println!("  perf sched replay has not finished in a minute"),
        }
    }
}
