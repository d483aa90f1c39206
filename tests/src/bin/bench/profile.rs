//! How soon a profile begins and ends, beside perf, and whether its memory grows.

use std::{
    io::{Read as _, Write as _},
    os::unix::process::CommandExt as _,
    process::{Command, Stdio},
    thread::sleep,
    time::Instant,
};

use collector_tests::{
    cgroup::Sandbox,
    inspect::memory,
    ms,
    run::{Call, collector},
    worker::Worker,
};
use rustix::process::{Pid, Signal, kill_process};

use crate::{
    sheet::{Series, Sheet},
    tools::{Bench, Tool::*},
};

pub fn measure(bench: &Bench, sheet: &mut Sheet) {
    let sandbox = Sandbox::new();
    let mut busy = Worker::inside(&sandbox).on_cpu(bench.cpu);
    busy.tell("repeat 1000000000 split 10; touch 100; call 1000");
    beside_perf(bench, sheet, &sandbox);
}

fn beside_perf(bench: &Bench, sheet: &mut Sheet, sandbox: &Sandbox) {
    sheet.section("a profile of the whole machine, beside 5000 idle processes");
    let mut sleepers: Vec<_> =
        (0..5000).map(|_| Command::new("sleep").arg("1000").spawn().unwrap()).collect();
    sleepers.iter().for_each(|sleeper| sandbox.write("cgroup.procs", sleeper.id()));
    let directory = tempfile::tempdir().unwrap();
    let milliseconds = |since: Instant| since.elapsed().as_secs_f64() * 1e3;
    let [starts, stops] = bench.turns([Ours, Classic], |tool| {
        let command = |words: &str| {
            let mut call = Call(Command::new(&bench.programs[&tool])).words(words);
            // perf keeps copies of the binaries under the home directory.
            call.0.current_dir(&directory).env("HOME", directory.path()).process_group(0);
            call.0.stdout(Stdio::null()).stderr(Stdio::null());
            call
        };
        bench.programs.get(&tool)?;
        // Each answers a command only once it is sampling.
        let ((commands, mut ask), (mut answer, answers)) =
            (std::io::pipe().ok()?, std::io::pipe().ok()?);
        let mut call = command(if tool == Ours { "profile -F 997" } else { "record -a -g -F 997" });
        let control =
            format!("--control fd:{},{}", call.inherit(&commands), call.inherit(&answers));
        ask.write_all(b"ping\n").ok()?;
        let began = Instant::now();
        let mut child = call.words(control).0.spawn().ok()?;
        drop(answers);
        let has_begun = answer.read_exact(&mut [0; 3]).is_ok();
        let start = milliseconds(began);
        sleep(ms(500));
        let began = Instant::now();
        kill_process(Pid::from_child(&child), Signal::INT).ok()?;
        let ended = child.wait().ok()?;
        let reported =
            if tool == Ours { ended } else { command("report --stdio").0.status().ok()? };
        (has_begun && reported.success()).then(|| [start, milliseconds(began)])
    });
    for (what, [ours, perf]) in
        [("start to sampling", starts), ("stop to a finished report", stops)]
    {
        sheet.result(format!("{what}: collector"), &ours, "ms");
        sheet.result(format!("{what}: perf"), &perf, "ms");
        sheet.target("collector / perf", &ours.over(&perf), "", 0.5);
    }
    for sleeper in &mut sleepers {
        let _ = sleeper.kill().and_then(|()| sleeper.wait());
    }
}

pub fn growth(bench: &Bench, sheet: &mut Sheet) {
    const MINUTES: [u64; 3] = [1, 5, 10];
    sheet.section("the memory of a profile for pprof, with a busy process and short-lived ones");
    let sandbox = Sandbox::new();
    let [mut busy, mut forks] = [(); 2].map(|()| Worker::inside(&sandbox).on_cpu(bench.cpu));
    busy.tell("repeat 1000000000 split 10; touch 100; call 1000");
    forks.tell("repeat 1000000000 nap 1 10000; fork split 20");
    let call = collector(format!("profile --format pprof --cgroups {}", sandbox.path));
    let (run, began) = (call.start_as_it_is(Some(Stdio::null())), Instant::now());
    let resident = MINUTES.map(|minutes| {
        sleep(ms(60_000 * minutes).saturating_sub(began.elapsed()));
        Series(vec![memory(run.pid(), "RssAnon") as f64 / 1e6])
    });
    run.interrupt();
    for (minutes, resident) in MINUTES.iter().zip(&resident) {
        sheet.result(format!("anonymous memory after {minutes} min"), resident, "MB");
    }
    sheet.target("after 10 min / after 5 min", &resident[2].over(&resident[1]), "", 1.05);
}
