//! `collector explain`, and the blame in a store and in Prometheus.

pub mod prometheus;
pub mod scenes;

use std::{ffi::OsStr, fs, os::unix::ffi::OsStrExt as _, process::Command, thread::sleep};

use collector_tests::{
    KeptOff,
    cgroup::Sandbox,
    daemon::{Daemon, StateDir},
    fleet, ms, online_cpus, program,
    run::{Call, collector},
    stand_in::{GENERIC, StandIn, emit},
    tmux::Tmux,
    worker::Worker,
};
use jiff::Timestamp;
use serde_json::Value;

use crate::{
    names::{make_pod, name_the_pod},
    pmu::{COMPUTING, STALLING, ZEN_4, work_of},
};

tests! {
    a_store_has_the_blame_and_when_it_began_across_a_kill needs TwoCpus Host Tmux,
    the_page_shows_hostile_names_as_text needs TwoCpus Host Chromium,
    a_fall_in_ipc_is_found_with_the_topdown_share_that_rose needs X86 Host StandIn,
    a_run_without_the_events_is_unknown needs Host,
    a_wrong_call_suggests_a_fix needs Host,
}

/// The objects of a call of `explain`.
#[track_caller]
fn explained(call: Call) -> Vec<Value> {
    let ended = call.words("--format json").output().success();
    ended.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn a_store_has_the_blame_and_when_it_began_across_a_kill() {
    let (sandbox, state, cpu) = (Sandbox::new(), StateDir::new(), online_cpus()[1]);
    let _kept_off = KeptOff::cpu(cpu);
    let directory = tempfile::tempdir().unwrap();
    let [store, logs] =
        ["store", "logs"].map(|name| directory.path().join(name).display().to_string());
    let [_, container] = make_pod(&sandbox);
    name_the_pod(logs.as_ref());
    let victim = sandbox.make("victim.service");
    let [mut server, mut bully] = [&victim, &container].map(|own| Worker::inside(own).on_cpu(cpu));
    server.tell("spin");
    // The culprit is not selected, and so has no rows.
    let options = format!(
        "-e cpu-clock --neighbours -I 400ms --store {store} --kubelet-logs {logs} --cgroups {} {}",
        victim.path,
        state.options()
    );
    let daemon = Daemon::start(&options);
    sleep(ms(1000));
    let began = Timestamp::now();
    bully.ask("burn 600");
    // This drain is in the state, and not yet in the store.
    daemon.scrape();
    daemon.kill();
    let daemon = Daemon::start(&options);
    bully.ask("burn 400");
    let ended = Timestamp::now();
    sleep(ms(1200));
    daemon.run.interrupt();

    let found = explained(collector(format!("explain {store}"))).remove(0);
    assert_eq!([&found["cgroup"], &found["cause"]], [&*victim.path, "cpu-neighbour"], "{found:#}");
    let first = &found["culprits"][0];
    assert_eq!([&first["pod"], &first["certainty"]], ["web-1", "measured"], "{found:#}");
    let behind =
        found["parts"]["cpu-neighbour"].as_f64().unwrap() * first["share"].as_f64().unwrap();
    crate::assert_near("the time behind the culprit", behind as u64, 1_000_000_000, 15.0);
    for (field, truth) in [("began", began), ("ended", ended)] {
        let time: Timestamp = found["trouble"][field].as_str().unwrap().parse().unwrap();
        assert!(time.duration_since(truth).unsigned_abs() < ms(700), "{truth} {found:#}");
    }
    let before = explained(collector(format!("explain {store} --to {began}"))).remove(0);
    assert_eq!(before["cause"], "none", "{before:#}");

    let table = collector(format!("report {store}")).output().success().stdout;
    assert!(table.contains("most behind") && table.contains("shop/web-1/nginx"), "{table}");
    let top =
        format!("{} top {store} -I 1h --from {}", program("collector").display(), began + ms(600));
    Tmux::run(&top).await_screen(|screen| {
        let pane = screen.split_once("waiting behind, last ").map_or("", |(_, after)| after);
        screen.contains("cpu-neighbour") && screen.contains("p99 ms") && pane.contains("shop/web-1")
    });
}

fn the_page_shows_hostile_names_as_text() {
    let (sandbox, cpu) = (Sandbox::new(), online_cpus()[1]);
    let _kept_off = KeptOff::cpu(cpu);
    let names: [&[u8]; 2] = [b"<script>alert(1)\x1b[2J'", b"<img src=x>\"&amp;\xff"];
    let mut workers =
        names.map(|name| Worker::inside(&sandbox.make(OsStr::from_bytes(name))).on_cpu(cpu));
    workers.iter_mut().for_each(|worker| worker.tell("spin"));
    let directory = tempfile::tempdir().unwrap();
    let [run, page] = ["run.csv", "page.html"].map(|name| directory.path().join(name));
    let selection = format!("--cgroups {}/*", sandbox.path);
    collector(format!("--neighbours -I 200ms -d 1s {selection} -o")).arg(&run).output().success();
    collector("explain").arg(&run).arg("-o").arg(&page).output().success();

    let dom = collector_tests::peers::dom_of(&page);
    assert!(!dom.contains("<script") && !dom.contains("<img"), "{dom}");
    for text in ["&lt;script&gt;alert(1)%1B[2J'", "&lt;img src=x&gt;\"&amp;amp;%FF"] {
        assert!(dom.contains(&format!("behind {}/{text}.</h2>", sandbox.path)), "{dom}");
    }
    assert_eq!(dom.matches("<svg").count(), 4, "{dom}");
    assert!(dom.matches("cpu-neighbour: 0.").count() >= 8, "{dom}");

    // The command that it suggests selects that very cgroup.
    for found in explained(collector("explain").arg(&run)) {
        let command =
            found["command"].as_str().unwrap().replace(" profile ", " -e cs --format json ");
        let script = format!("{}{}", program("").display(), command.replace("10s", "10ms"));
        let rows = Call(Command::new("sh")).arg("-c").arg(script).output().success().rows();
        assert_eq!(rows.cgroups(), [found["culprits"][0]["cgroup"].as_str().unwrap()]);
    }
}

fn a_fall_in_ipc_is_found_with_the_topdown_share_that_rose() {
    let (sandbox, machine) = (Sandbox::new(), StandIn::new(ZEN_4));
    let mut worker = Worker::inside(&sandbox);
    let file = tempfile::Builder::new().suffix(".parquet").tempfile().unwrap();
    let options = format!("--neighbours -M ipc,topdown -I 1h --cgroups {} -o", sandbox.path);
    let run = machine.collector(options).arg(file.path()).start_as_it_is(None);
    for (mix, instructions) in [[(COMPUTING, 2000); 6], [(STALLING, 500); 6]].concat() {
        let generic = emit(&[(GENERIC[0], 1000), (GENERIC[1], instructions)]);
        worker.ask(format!("{generic}; {}; burn 150", work_of(ZEN_4, mix)));
        run.signal(rustix::process::Signal::USR1);
        sleep(ms(60));
    }
    run.interrupt();
    let found = explained(collector("explain").arg(file.path())).remove(0);
    assert_eq!(
        [&found["cause"], &found["ipc"]["topdown"]["name"]],
        ["slower-cpu", "backend-bound"],
        "{found:#}"
    );
    let [usual, now] = ["usual", "now"].map(|field| found["ipc"][field].as_f64().unwrap());
    assert!((usual - 2.0).abs() < 0.01 && (now - 0.5).abs() < 0.01, "{found:#}");
}

fn a_run_without_the_events_is_unknown() {
    let file = tempfile::NamedTempFile::new().unwrap();
    fleet::write_csv(file.path(), "node", (1, 3), 1);
    let found = explained(collector("explain").arg(file.path())).remove(0);
    assert_eq!([&found["cause"], &found["pod"]], ["unknown", "pod-0"]);
    assert!(found["parts"].as_object().unwrap().values().all(Value::is_null), "{found:#}");
    assert!(found["advice"].as_str().unwrap().contains("--neighbours"), "{found:#}");
}

fn a_wrong_call_suggests_a_fix() {
    let directory = tempfile::tempdir().unwrap();
    let file = directory.path().join("run.txt");
    fleet::write_csv(&file, "node", (1, 1), 1);
    let (before, stored) = (fs::read(&file).unwrap(), || collector("explain").arg(&file));
    stored().arg("-o").arg(&file).output().fails(2, "would overwrite");
    stored().words("-d 1s").output().fails(2, "cannot be used with");
    stored().words("--from 1h").output().fails(1, "ends in this time range");
    stored().words("--pod nobody").output().fails(2, "nobody");
    stored().words("-o out.csv").output().fails(2, "name a .txt, .jsonl or .html file");
    collector("explain --from 1h").output().fails(2, "FILE|DIR");
    collector("explain -d 1h --unit no-such-unit").output().fails(2, "no-such-unit");
    assert_eq!(fs::read(&file).unwrap(), before);
}
