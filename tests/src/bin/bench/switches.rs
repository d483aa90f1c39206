//! What a tool adds to a context switch.

use collector_tests::{
    cgroup::{Cgroup, Sandbox},
    online_cpus,
    worker::{Pair, Worker},
};

use crate::{
    sheet::{Series, Sheet},
    tools::{Bench, Tool, Tool::*},
};

/// Two processes on the benchmark's CPU.
pub fn pair_in(bench: &Bench, cgroups: [&Cgroup; 2]) -> Pair {
    let [server, client] = cgroups.map(|cgroup| Worker::inside(cgroup).on_cpu(bench.cpu));
    Pair::new(server, client)
}

/// Two cgroups, this many levels below the root.
pub fn two_cgroups(sandbox: &Sandbox, levels: usize) -> [Cgroup; 2] {
    ["a", "b"].map(|name| sandbox.make(format!("{}{name}", "d/".repeat(levels - 2))))
}

/// The nanoseconds of one hop, which is one switch.
pub fn hop(pair: &mut Pair) -> f64 {
    pair.play(41, 1000, "wall") as f64 / 2.0
}

/// Each tool's time less that with no tool, in the same round.
fn added<const M: usize>(sheet: &mut Sheet, tools: [Tool; M], times: [Series; M]) -> [Series; M] {
    assert_eq!(tools[0], Nothing);
    sheet.figure("with no tool", &times[0], "ns");
    let added = times.each_ref().map(|time| time.minus(&times[0]));
    (1..M).for_each(|index| {
        sheet.figure(format!("added by {}", tools[index].name()), &added[index], "ns")
    });
    added
}

fn hops<const M: usize>(
    bench: &Bench,
    tools: [Tool; M],
    running: [&Cgroup; 2],
    chosen: &[&Cgroup],
) -> [Series; M] {
    let mut pair = pair_in(bench, running);
    let [times] =
        bench.turns(tools, |tool| bench.start(tool, chosen).map(|_counting| [hop(&mut pair)]));
    times
}

pub fn between(bench: &Bench, sheet: &mut Sheet, title: &str) {
    sheet.section(title);
    let sandbox = Sandbox::new();
    let cgroups = two_cgroups(&sandbox, 5);
    let tools = [Nothing, Open, Ours, OursDefault, Baseline, Classic, PerfBpf];
    let [_, open, ours, _, baseline, classic, perf] =
        added(sheet, tools, hops(bench, tools, cgroups.each_ref(), &cgroups.each_ref()));
    sheet.figure("collector above the open counters", &ours.minus(&open), "ns");
    sheet.target("collector / perf's BPF mode", &ours.over(&perf), "", 0.45);
    sheet.target("collector / classic perf", &ours.over(&classic), "", 0.4);
    sheet.figure("collector / the baseline", &ours.over(&baseline), "");
}

/// The switches at which no counter is read.
pub fn unread(bench: &Bench, sheet: &mut Sheet) {
    let sandbox = Sandbox::new();
    let [a, b] = two_cgroups(&sandbox, 5);
    let tools = [Nothing, Open, Ours, Baseline, Classic, PerfBpf];

    sheet.section("a switch inside one cgroup");
    let times = hops(bench, tools, [&a, &a], &[&a]);
    let bare = times[0].clone();
    let [_, open, ours, ..] = added(sheet, tools, times);
    let share = ours.minus(&open).with(&bare, |above, bare| 1000.0 * above / bare);
    sheet.target("collector above the open counters, per 1,000 ns of bare hop", &share, "ns", 40.0);

    sheet.section("a switch between two cgroups outside the selection");
    added(sheet, tools, hops(bench, tools, [&a, &b], &[&sandbox.make("elsewhere")]));
}

/// The client sleeps until the server, on another CPU, wakes it. The time is the client's CPU time,
/// which leaves out how long a CPU takes to come out of its sleep.
pub fn through_idle(bench: &Bench, sheet: &mut Sheet) {
    sheet.section("a sleep and wake-up through idle");
    let sandbox = Sandbox::new();
    let [a, b] = two_cgroups(&sandbox, 5);
    let mut pair = Pair::new(
        Worker::inside(&a).on_cpu(online_cpus()[0]),
        Worker::inside(&b).on_cpu(bench.cpu),
    );
    let tools = [Nothing, Open, Ours, Baseline, Classic, PerfBpf];
    let [times] = bench.turns(tools, |tool| {
        bench.start(tool, &[&a, &b]).map(|_counting| [pair.play(101, 100, "cpu") as f64])
    });
    let [_, _, ours, baseline, _, perf] = added(sheet, tools, times);
    sheet.target("collector / perf's BPF mode", &ours.over(&perf), "", 0.6);
    sheet.figure("collector / the baseline", &ours.over(&baseline), "");
}

pub fn flatness(bench: &Bench, sheet: &mut Sheet) {
    let compare = |sheet: &mut Sheet,
                   names: [&str; 2],
                   [bare_small, small, bare_large, large]: [Series; 4]| {
        let (small, large) = (small.minus(&bare_small), large.minus(&bare_large));
        sheet.figure(format!("added with {}", names[0]), &small, "ns");
        sheet.figure(format!("added with {}", names[1]), &large, "ns");
        sheet.target(format!("{} / {}", names[1], names[0]), &large.over(&small), "", 1.15);
    };
    let contenders = [(Nothing, 0), (Ours, 0), (Nothing, 1), (Ours, 1)];

    sheet.section("a switch between cgroups, by their number");
    let sandbox = Sandbox::new();
    let cgroups = sandbox.make_many(10_000);
    let (mut pair, mut tourist) =
        (pair_in(bench, [&cgroups[0], &cgroups[1]]), Worker::start().on_cpu(bench.cpu));
    let [times] = bench.turns(contenders, |(tool, size)| {
        let count = [10, 10_000][size];
        let _counting = bench.start(tool, &cgroups[..count].iter().collect::<Vec<_>>())?;
        // Each has run in this interval, so the CPU's table is as full as it gets.
        tourist.ask(format!(
            "tour {} {}",
            sandbox.folder.display(),
            if tool == Ours { count } else { 1 }
        ));
        Some([hop(&mut pair)])
    });
    compare(sheet, ["10 cgroups", "10,000 cgroups"], times);
    drop((pair, tourist, sandbox));

    sheet.section("a switch between cgroups, by their depth");
    let tops = [(); 3].map(|()| Sandbox::new());
    let deep = two_cgroups(&tops[2], 40);
    let places = [[&*tops[0], &*tops[1]], deep.each_ref()];
    let mut pair = pair_in(bench, places[0]);
    let [times] = bench.turns(contenders, |(tool, size)| {
        pair.server.move_to(places[size][0]);
        pair.client.move_to(places[size][1]);
        bench.start(tool, &places[size]).map(|_counting| [hop(&mut pair)])
    });
    compare(sheet, ["1 level", "40 levels"], times);
}
