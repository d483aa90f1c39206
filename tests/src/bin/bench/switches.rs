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
    pair.play(31, 200, "wall") as f64 / 2.0
}

/// Shows and returns each tool's bare times and what it added to them.
fn compare<const M: usize>(
    bench: &Bench,
    sheet: &mut Sheet,
    tools: [Tool; M],
    chosen: &[&Cgroup],
    mut time: impl FnMut() -> f64,
) -> [[Series; M]; 2] {
    let [bare, added] = bench.turns(tools, |tool| bench.added(tool, chosen, |_| time()));
    sheet.result(
        "with no tool",
        &Series(bare.iter().flat_map(|series| series.0.clone()).collect()),
        "ns",
    );
    tools
        .iter()
        .zip(&added)
        .for_each(|(tool, added)| sheet.result(format!("added by {}", tool.name()), added, "ns"));
    [bare, added]
}

pub fn between(bench: &Bench, sheet: &mut Sheet, title: &str) {
    sheet.section(title);
    let sandbox = Sandbox::new();
    let [a, b] = two_cgroups(&sandbox, 5);
    let tools = [Open, Ours, OursDefault, Baseline, Classic, PerfBpf];
    let mut pair = pair_in(bench, [&a, &b]);
    let [_, [open, ours, _, baseline, classic, perf]] =
        compare(bench, sheet, tools, &[&a, &b], || hop(&mut pair));
    sheet.result("collector above the open counters", &ours.minus(&open), "ns");
    sheet.target("collector / perf's BPF mode", &ours.over(&perf), "", 0.42);
    sheet.target("collector / classic perf", &ours.over(&classic), "", 0.4);
    sheet.result("collector / the baseline", &ours.over(&baseline), "");
}

pub fn with_options(bench: &Bench, sheet: &mut Sheet) {
    sheet.section("a switch between cgroups, with neighbours and under the overhead cap");
    let sandbox = Sandbox::new();
    let [a, b] = two_cgroups(&sandbox, 5);
    let tools = [Ours, OursNeighbours, OursCapped, OursCappedNeighbours, OursCappedMany, PerfBpf];
    let mut pair = pair_in(bench, [&a, &b]);
    let [_, added] = compare(bench, sheet, tools, &[&a, &b], || {
        // The cap takes up to 100 ms to follow the load.
        pair.rally(100, "steady", "call", [0, 0]);
        hop(&mut pair)
    });
    let [_, _, capped, _, many, perf] = &added;
    for ((tool, added), target) in tools.iter().zip(&added).zip([0.42, 0.6, 0.15, 0.22]) {
        sheet.target(format!("{} / perf's BPF mode", tool.name()), &added.over(perf), "", target);
    }
    sheet.target("at 1%, 24 events / six", &many.over(capped), "", 1.2);
}

/// The switches at which no counter is read.
pub fn unread(bench: &Bench, sheet: &mut Sheet) {
    let sandbox = Sandbox::new();
    let [a, b] = two_cgroups(&sandbox, 5);
    let (tools, mut pair) = ([Open, Ours, Baseline, Classic, PerfBpf], pair_in(bench, [&a, &a]));

    sheet.section("a switch inside one cgroup");
    let [[_, bare, ..], [open, ours, ..]] = compare(bench, sheet, tools, &[&a], || hop(&mut pair));
    let share = ours.minus(&open).with(&bare, |above, bare| 1000.0 * above / bare);
    sheet.target("collector above the open counters, per 1,000 ns of bare hop", &share, "ns", 40.0);

    sheet.section("a switch between two cgroups outside the selection");
    pair.client.move_to(&b);
    compare(bench, sheet, tools, &[&sandbox.make("elsewhere")], || hop(&mut pair));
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
    let tools = [Open, Ours, Baseline, Classic, PerfBpf];
    let [_, [_, ours, baseline, _, perf]] =
        compare(bench, sheet, tools, &[&a, &b], || pair.play(31, 100, "cpu") as f64);
    sheet.target("collector / perf's BPF mode", &ours.over(&perf), "", 0.6);
    sheet.result("collector / the baseline", &ours.over(&baseline), "");
}

pub fn flatness(bench: &Bench, sheet: &mut Sheet) {
    let show = |sheet: &mut Sheet, names: [&str; 2], [_, [small, large]]: [[Series; 2]; 2]| {
        sheet.result(format!("added with {}", names[0]), &small, "ns");
        sheet.result(format!("added with {}", names[1]), &large, "ns");
        sheet.target(format!("{} / {}", names[1], names[0]), &large.over(&small), "", 1.15);
    };

    sheet.section("a switch between cgroups, by their number");
    let sandbox = Sandbox::new();
    let cgroups = sandbox.make_many(10_000);
    let (mut pair, mut tourist) =
        (pair_in(bench, [&cgroups[0], &cgroups[1]]), Worker::start().on_cpu(bench.cpu));
    let times = bench.turns([10, 10_000], |count| {
        bench.added(Ours, &cgroups[..count].iter().collect::<Vec<_>>(), |is_counting| {
            if is_counting {
                // Each has run in this interval, so the CPU's table is as full as it gets.
                tourist.ask(format!("tour {} {count}", sandbox.directory.display()));
            }
            hop(&mut pair)
        })
    });
    show(sheet, ["10 cgroups", "10,000 cgroups"], times);
    drop((pair, tourist, sandbox));

    sheet.section("a switch between cgroups, by their depth");
    let tops = [(); 3].map(|()| Sandbox::new());
    let deep = two_cgroups(&tops[2], 40);
    let places = [[&*tops[0], &*tops[1]], deep.each_ref()];
    let mut pair = pair_in(bench, places[0]);
    let times = bench.turns(places, |place| {
        pair.server.move_to(place[0]);
        pair.client.move_to(place[1]);
        bench.added(Ours, &place, |_| hop(&mut pair))
    });
    show(sheet, ["1 level", "40 levels"], times);
}
