//! A real program's view: Redis and its benchmark client, in separate cgroups on one CPU.

use std::process::{Command, Stdio};

use anyhow::Result;
use collector_tests::{
    cgroup::{Cgroup, Sandbox},
    wait_until,
};

use crate::{
    sheet::Sheet,
    switches::two_cgroups,
    tools::{Bench, Tool::*},
};

pub fn measure(bench: &Bench, sheet: &mut Sheet) -> Result<()> {
    if ["redis-server", "redis-benchmark"]
        .iter()
        .any(|program| Command::new(program).arg("--version").output().is_err())
    {
        println!("\nRedis is left out: install redis-server and redis-tools");
        return Ok(());
    }
    sheet.section("Redis: GET from one client, so two switches a request");
    let (sandbox, directory) = (Sandbox::new(), tempfile::tempdir()?);
    let (cgroups, socket) = (two_cgroups(&sandbox, 5), directory.path().join("socket"));
    let inside = |cgroup: &Cgroup, program: &str| {
        let mut command = Command::new("sh");
        command
            .args(["-c", "echo 0 >$0/cgroup.procs && exec taskset -c \"$@\""])
            .arg(&cgroup.directory);
        command.args([&bench.cpu.to_string(), program]).current_dir(directory.path());
        command
    };
    let mut server = inside(&cgroups[0], "redis-server")
        .args(["--port", "0", "--save", "", "--unixsocket"])
        .arg(&socket)
        .stdout(Stdio::null())
        .spawn()?;
    wait_until("Redis listens", || socket.exists());

    let tools = [Nothing, Ours, OursCapped, Baseline, Classic, PerfBpf];
    let [rates, tails] = bench.turns(tools, |tool| {
        let _counting = bench.start(tool, &cgroups.each_ref())?;
        let mut client = inside(&cgroups[1], "redis-benchmark");
        let text = String::from_utf8(
            client
                .args(["-c", "1", "-n", "50000", "-t", "get", "--csv", "-s"])
                .arg(&socket)
                .output()
                .ok()?
                .stdout,
        )
        .ok()?;
        let mut lines =
            text.lines().map(|line| line.split(',').map(|field| field.trim_matches('"')));
        let fields: Vec<_> = lines.next()?.zip(lines.next()?).collect();
        let field = |name: &str| fields.iter().find(|field| field.0 == name)?.1.parse::<f64>().ok();
        Some([field("rps")?, 1000.0 * field("p99_latency_ms")?])
    });
    server.kill()?;
    server.wait()?;

    sheet.result("throughput with no tool", &rates[0], "requests/s");
    for (tool, rate) in tools.iter().zip(&rates).skip(1) {
        let what = format!("throughput lost to {}", tool.name());
        let lost = rate.with(&rates[0], |rate, bare| 100.0 * (1.0 - rate / bare));
        match tool {
            OursCapped => sheet.target(what, &lost, "%", 2.5),
            _ => sheet.result(what, &lost, "%"),
        }
    }
    tools.iter().zip(&tails).for_each(|(tool, tail)| {
        sheet.result(format!("99th percentile of latency: {}", tool.name()), tail, "us")
    });
    Ok(())
}
