//! What the daemon costs.

use std::{
    fs,
    path::Path,
    process::Command,
    thread::sleep,
    time::{Duration, Instant},
};

use collector_tests::{
    cgroup::{Cgroup, Sandbox},
    daemon::{Daemon, StateDir},
    inspect, ms,
    run::Call,
    worker::Worker,
};

use crate::{
    sheet::{Series, Sheet},
    tools::{Bench, Tool},
};

const BUSY: usize = 200;
pub const SCRAPE_EVERY: Duration = Duration::from_secs(15);
/// Two scrapes and three drains.
const WINDOW: Duration = Duration::from_secs(30);

/// A pod and its container, as systemd's driver and the kubelet name them. The container comes
/// first.
pub fn make_pod(sandbox: &Cgroup, logs: Option<&Path>, random: &mut fastrand::Rng) -> [Cgroup; 2] {
    let (uid, id) = (
        format!("{:032x}", random.u128(..)),
        format!("{:032x}{:032x}", random.u128(..), random.u128(..)),
    );
    let pod = sandbox
        .make(format!("kubepods.slice/kubepods-burstable.slice/kubepods-burstable-pod{uid}.slice"));
    if let Some(logs) = logs {
        let name = format!("checkout-{:08x}", random.u32(..));
        fs::create_dir_all(logs.join(format!("pods/shop_{name}_{uid}"))).unwrap();
        fs::create_dir_all(logs.join("containers")).unwrap();
        fs::write(logs.join(format!("containers/{name}_shop_server-{id}.log")), "").unwrap();
    }
    [pod.make(format!("cri-containerd-{id}.scope")), pod]
}

pub fn scrape(daemon: &Daemon) {
    assert_eq!(daemon.get("/metrics", &["Accept-Encoding: gzip"]).status, 200);
}

pub fn megabytes(daemon: &Daemon, key: &str) -> f64 {
    (inspect::memory(daemon.run.pid(), key) + inspect::map_memory(daemon.run.pid())) as f64 / 1e6
}

/// Each daemon's CPU seconds during `work`.
fn cpu_during(daemons: &[Daemon], work: impl FnOnce()) -> Vec<f64> {
    let times = || daemons.iter().map(|daemon| inspect::cpu_time(daemon.run.pid()));
    let before: Vec<_> = times().collect();
    work();
    times().zip(before).map(|(after, before)| (after - before).as_secs_f64()).collect()
}

/// The percentage of a CPU that each daemon takes, in each of a few windows.
fn shares(bench: &Bench, daemons: &[Daemon]) -> Vec<Vec<f64>> {
    let window = |_| {
        let began = Instant::now();
        let seconds = cpu_during(daemons, || {
            for turn in 1..=(WINDOW.as_secs() / SCRAPE_EVERY.as_secs()) as u32 {
                sleep((began + turn * SCRAPE_EVERY).saturating_duration_since(Instant::now()));
                daemons.iter().for_each(scrape);
            }
        });
        Vec::from_iter(
            seconds.iter().map(|seconds| 100.0 * seconds / began.elapsed().as_secs_f64()),
        )
    };
    (0..bench.rounds.min(3)).map(window).collect()
}

/// Pods whose containers run now and then, and the options that name them.
pub fn busy_pods(sandbox: &Cgroup, logs: &Path, pods: usize, busy: usize) -> (Vec<Worker>, String) {
    let mut random = fastrand::Rng::with_seed(1);
    let pods = Vec::from_iter((0..pods).map(|_| make_pod(sandbox, Some(logs), &mut random)));
    let mut workers: Vec<_> =
        pods[..busy].iter().map(|[container, _]| Worker::inside(container)).collect();
    workers.iter_mut().for_each(|worker| worker.tell("repeat 1000000000 touch 1; nap 1 50000"));
    (workers, format!("--kubelet-logs {}", logs.display()))
}

pub fn with_neighbours(bench: &Bench, sheet: &mut Sheet) {
    let (sandbox, logs, state) = (Sandbox::new(), tempfile::tempdir().unwrap(), StateDir::new());
    let (_workers, names) = busy_pods(&sandbox, logs.path(), 500, BUSY);
    let store = state.directory().with_file_name("store");
    let variants = [
        ("--neighbours", String::new()),
        (
            "and the cap, state and store",
            format!("--max-overhead 1% --store {} {}", store.display(), state.options()),
        ),
        ("--neighbours --wait-histogram", "--wait-histogram".into()),
    ];
    let start = |(_, more): &(_, String)| {
        Daemon::start(format!("-e {} --neighbours {names} {more}", bench.events))
    };
    let daemons = variants.each_ref().map(start);
    let shares = shares(bench, &daemons);
    sheet.section(
        "serve --neighbours: 500 pods and their 500 containers, 200 busy, gzip every 15 s",
    );
    for (index, (name, _)) in variants.iter().enumerate() {
        let share = Series(shares.iter().map(|all| all[index]).collect());
        sheet.target(format!("{name}: share of one CPU"), &share, "%", 0.2);
        let memory = Series(vec![megabytes(&daemons[index], "VmHWM")]);
        sheet.target(format!("{name}: peak resident plus map memory"), &memory, "MB", 40.0);
    }
}

pub fn cost(bench: &Bench, sheet: &mut Sheet) {
    let sandbox = Sandbox::new();
    let logs = tempfile::tempdir().unwrap();
    let (_workers, names) = busy_pods(&sandbox, logs.path(), 500, BUSY);
    let options = format!("-e {} {names}", bench.events);

    sheet.section("serve: 500 pods and their 500 containers, 200 busy, gzip every 15 s");
    let tools: Vec<_> =
        [Tool::Ours, Tool::Baseline].into_iter().filter(|&tool| bench.has(tool)).collect();
    let start = |tool: &Tool, more: &str| {
        Daemon::of(
            Call(Command::new(&bench.programs[tool])).words(format!("serve {options} {more}")),
        )
    };
    let states: Vec<_> = tools.iter().map(|_| StateDir::new()).collect();
    // For each tool, one without a state and one with.
    let mut daemons = Vec::new();
    for (tool, state) in tools.iter().zip(&states) {
        daemons.extend([start(tool, ""), start(tool, &state.options())]);
    }
    let shares = shares(bench, &daemons);
    for (index, which) in ["", ", with --state"].into_iter().enumerate() {
        let share = |index: usize| Series(shares.iter().map(|all| all[index]).collect());
        let memory = |index: usize| Series(vec![megabytes(&daemons[index], "VmHWM")]);
        sheet.target(format!("share of one CPU{which}"), &share(index), "%", 0.1);
        sheet.target(format!("peak resident plus map memory{which}"), &memory(index), "MB", 30.0);
        if bench.has(Tool::Baseline) {
            sheet.result(
                format!("CPU / the baseline's{which}"),
                &share(index).over(&share(index + 2)),
                "",
            );
            sheet.result(
                format!("memory / the baseline's{which}"),
                &memory(index).over(&memory(index + 2)),
                "",
            );
        }
    }
    drop((daemons, states));

    sheet.section("serve: a scrape of 10,000 cgroups against 1,000");
    let scrapes = || {
        let daemon = Daemon::start(&options);
        sleep(Duration::from_secs(2));
        let one = |_| {
            sleep(ms(200));
            1e3 * cpu_during(std::slice::from_ref(&daemon), || scrape(&daemon))[0]
        };
        Series((0..bench.rounds).map(one).collect())
    };
    let few = scrapes();
    busy_pods(&sandbox, logs.path(), 5000, 0);
    let many = scrapes();
    sheet.result("CPU per scrape: 1,000", &few, "ms");
    sheet.result("CPU per scrape: 10,000", &many, "ms");
    sheet.target("10,000 / 1,000", &many.over(&few), "", 11.0);
}
