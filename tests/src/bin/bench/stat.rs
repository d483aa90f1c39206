//! How long `stat -- true` takes.

use std::{
    process::{Command, Stdio},
    time::Instant,
};

use collector_tests::cgroup::Sandbox;

use crate::{
    sheet::Sheet,
    tools::{Bench, Tool::*},
};

pub fn measure(bench: &Bench, sheet: &mut Sheet) {
    sheet.section("stat -- true");
    let sandbox = Sandbox::new();
    let mut sleepers = Vec::new();
    for others in [0, 5000] {
        sleepers.extend((0..others).map(|_| Command::new("sleep").arg("1000").spawn().unwrap()));
        sleepers.iter().for_each(|sleeper| sandbox.write("cgroup.procs", sleeper.id()));
        let [[ours, perf]] = bench.turns([Ours, Classic], |tool| {
            let mut command = Command::new(bench.programs.get(&tool)?);
            command.args(["stat", "--", "true"]).stderr(Stdio::null());
            // The second of two, because the kernel takes a while over the first counter after a
            // pause.
            command.status().ok()?;
            let began = Instant::now();
            command.status().ok()?.success().then(|| [began.elapsed().as_secs_f64() * 1e3])
        });
        sheet.result(format!("collector, beside {others} more processes"), &ours, "ms");
        sheet.result(format!("perf, beside {others} more processes"), &perf, "ms");
        sheet.target("collector / perf", &ours.over(&perf), "", 1.0);
    }
    drop(sandbox);
    sleepers.iter_mut().for_each(|sleeper| _ = sleeper.wait());
}
