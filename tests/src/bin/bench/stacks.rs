//! The stacks of Debian's programs, which have no frame pointers, beside `perf record --call-graph
//! dwarf`: how many are whole, whether the two tools agree, and what they cost.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    os::unix::fs::PermissionsExt as _,
    process::{Command, Stdio},
    thread::sleep,
    time::Instant,
};

use collector_tests::{
    folded::Folded,
    ms, online_cpus,
    run::{Call, Run},
    stage::{AS_POSTGRES, Stage},
    wait_until,
};
use rustix::process::Signal;

use crate::{
    sheet::{Series, Sheet},
    tools::{Bench, Tool, Tool::*},
};

const SERVER: &str = "server";
const REDIS: Program = Program {
    name: "redis-server",
    server: "exec redis-server --port 0 --unixsocket socket --save ''",
    client: "redis-benchmark -s socket -l -c 8 -P 8 -r 10000 -n 20000 -t set,get,incr,sadd,hset",
};
const NGINX: &str = "echo \"daemon off; master_process off; pid $PWD/pid; error_log stderr; events {}
    http { access_log off; gzip on; gzip_types *; server { listen unix:$PWD/socket; root $PWD; } }\" >conf
    seq 20000 >page; exec nginx -c $PWD/conf";
const PYTHON: &str = "exec python3 -c 'import json, re
rows = [{\"id\": n, \"name\": str(n) * 3} for n in range(2000)]
while True: sorted(json.loads(re.sub(\"[0-4]+\", \"7\", json.dumps(rows))), key=lambda row: row[\"name\"])'";

#[derive(Clone, Copy)]
struct Program<'a> {
    name: &'a str,
    server: &'a str,
    /// It is run again and again.
    client: &'a str,
}

impl Program<'_> {
    fn start(self, bench: &Bench) -> Option<Stage> {
        let mut stage = Stage::new();
        fs::set_permissions(&stage.files, fs::Permissions::from_mode(0o777)).unwrap();
        stage.start(SERVER, bench.cpu, self.server);
        stage.start(
            "client",
            online_cpus()[0],
            &format!("while :; do ({}) || sleep 0.2; done", self.client),
        );
        sleep(ms(6000));
        if !stage.is_playing() {
            println!("{} is left out: install it", self.name);
        }
        stage.is_playing().then_some(stage)
    }
}

/// Both write their files in the stage's directory.
fn command(bench: &Bench, tool: Tool, stage: &Stage, words: &str) -> Call {
    let mut call = Call(Command::new(&bench.programs[&tool])).words(words);
    call.0.current_dir(&stage.files).env("HOME", stage.files.path()).env_remove("DEBUGINFOD_URLS");
    call
}

/// The server's processes, with commas between them.
fn pids(stage: &Stage) -> String {
    let procs =
        fs::read_to_string(stage.sandbox.at(SERVER).directory.join("cgroup.procs")).unwrap();
    Vec::from_iter(procs.lines()).join(",")
}

fn record(bench: &Bench, tool: Tool, stage: &Stage, options: &str) -> Run {
    let options = format!("{options} -e cpu-clock");
    if tool == Ours {
        return command(bench, tool, stage, "profile").words(options).start_as_it_is(None);
    }
    let data = stage.files.path().join("perf.data");
    let _ = fs::remove_file(&data);
    let run = command(bench, tool, stage, "record").words(options).spawn(None);
    wait_until("perf has begun", || fs::metadata(&data).is_ok_and(|file| file.len() > 0));
    run
}

/// The two tools choose different ones of a function's names.
fn plain(name: &str) -> String {
    let name = name.split('@').next().unwrap().trim_start_matches('_');
    name.trim_start_matches("libc_").into()
}

/// The functions of each sample, innermost first.
fn perfs_stacks(script: &str) -> Vec<(Vec<String>, u64)> {
    let name = |line: &str| Some(plain(line.trim().split_once(' ')?.1));
    let samples = script.split("\n\n").filter(|sample| !sample.trim().is_empty());
    samples.map(|sample| (sample.lines().filter_map(name).collect(), 1)).collect()
}

/// For each function, the percentage of samples that are in it, or in it or its callees.
fn shares(stacks: &[(Vec<String>, u64)], depth: usize) -> BTreeMap<&str, f64> {
    let all: u64 = stacks.iter().map(|(_, samples)| samples).sum();
    let mut shares = BTreeMap::new();
    for (names, samples) in stacks {
        for name in BTreeSet::from_iter(names.iter().take(depth)) {
            *shares.entry(name.as_str()).or_default() += 100.0 * *samples as f64 / all as f64;
        }
    }
    shares
}

pub fn compare(bench: &Bench, sheet: &mut Sheet) {
    let postgres = format!(
        "({AS_POSTGRES} initdb --no-sync db); {AS_POSTGRES} postgres -D db -k $PWD -c listen_addresses="
    );
    let pgbench = format!(
        "({AS_POSTGRES} pgbench -h $PWD -i) && {AS_POSTGRES} pgbench -h $PWD -n -S -c 4 -T 100"
    );
    let programs = [
        REDIS,
        Program { name: "postgres", server: &postgres, client: &pgbench },
        Program { name: "python3", server: PYTHON, client: "false" },
        Program {
            name: "nginx",
            server: NGINX,
            client: "curl --compressed --unix-socket socket 'http://localhost/page?[1-9999]'",
        },
        Program {
            name: "xz",
            server: "cat /usr/bin/* 2>&- | head -c 200M >data; exec xz -T1 -c data",
            client: "false",
        },
    ];
    for program in programs.into_iter().filter(|_| bench.has(Classic)) {
        sheet.section(&format!("the stacks of {}, sampled by both tools at once", program.name));
        let Some(stage) = program.start(bench) else { continue };
        // With `-p`, perf would start and stop a timer at each switch, and so inflate the kernel's share.
        let options = format!("-F 907 -N -B --call-graph dwarf,16384 -C {}", bench.cpu);
        let perf = record(bench, Classic, &stage, &options);
        let pids = pids(&stage);
        let ours = record(bench, Ours, &stage, &format!("--format folded -p {pids}"));
        sleep(ms(10_000));
        perf.signal(Signal::INT);
        let ours = Folded::parse(&ours.interrupt().stdout).0;
        perf.wait();
        let script = command(bench, Classic, &stage, "script --no-inline -F ip,sym --pid")
            .arg(pids)
            .output()
            .success()
            .stdout;
        let perfs = perfs_stacks(&script);
        let ours = ours.into_iter().map(|(names, samples)| {
            (names[2..].iter().rev().map(|name| plain(name)).collect(), samples)
        });
        let ours: Vec<_> = ours.collect();

        let [our_totals, perfs_totals] = [&ours, &perfs].map(|stacks| shares(stacks, usize::MAX));
        let of =
            |totals: &BTreeMap<&str, f64>, name: &str| totals.get(name).copied().unwrap_or(0.0);
        // The programs' own entry points have no symbol in a stripped file.
        let [our_rest, perfs_rest] =
            [&our_totals, &perfs_totals].map(|totals| (100.0 - of(totals, "start_main")).max(0.0));
        sheet.result(
            "samples that do not reach __libc_start_main: perf",
            &Series(vec![perfs_rest]),
            "%",
        );
        sheet.target("the same: collector", &Series(vec![our_rest]), "%", perfs_rest.max(3.0));
        for (what, depth) in [("their own samples", 1), ("their totals", usize::MAX)] {
            let mut top = Vec::from_iter(shares(&perfs, depth));
            top.retain(|(name, _)| *name != "[unknown]");
            top.sort_by(|a, b| b.1.total_cmp(&a.1));
            let difference = |name| (of(&our_totals, name) - of(&perfs_totals, name)).abs();
            let worst = top
                .iter()
                .take(10)
                .map(|&(name, _)| (difference(name), name))
                .max_by(|a, b| a.0.total_cmp(&b.0));
            let (points, name) = worst.unwrap();
            let what = format!("largest difference in total, of the top ten by {what} ({name})");
            sheet.target(what, &Series(vec![points]), "points", 3.0);
        }
    }
}

/// The CPU seconds of the children that have been waited for.
fn childrens_cpu() -> f64 {
    let stat = fs::read_to_string("/proc/self/stat").unwrap();
    let fields = stat.rsplit_once(')').unwrap().1.split_whitespace().skip(13).take(2);
    fields.map(|ticks| ticks.parse::<f64>().unwrap()).sum::<f64>()
        / rustix::param::clock_ticks_per_second() as f64
}

pub fn cost(bench: &Bench, sheet: &mut Sheet) {
    sheet.section(
        "a profile of Redis for 30 s, beside perf record --call-graph dwarf and perf report",
    );
    let Some(stage) = REDIS.start(bench) else { return };
    let bench = Bench { rounds: bench.rounds.min(3), ..bench.clone() };
    let [cpus, stops] = bench.turns([Ours, Classic], |tool| {
        bench.programs.get(&tool)?;
        let before = childrens_cpu();
        let stacks = if tool == Ours { "" } else { "--call-graph dwarf" };
        let run = record(&bench, tool, &stage, &format!("-F 997 {stacks} -p {}", pids(&stage)));
        sleep(ms(30_000));
        let stopped = Instant::now();
        run.signal(Signal::INT);
        run.wait();
        if tool == Classic {
            let mut report = command(&bench, tool, &stage, "report --stdio").0;
            report
                .stdout(Stdio::null())
                .stderr(Stdio::null())
                .status()
                .ok()?
                .success()
                .then_some(())?;
        }
        Some([childrens_cpu() - before, stopped.elapsed().as_secs_f64()])
    });
    for (what, [ours, perf], target) in
        [("CPU time", cpus, 0.3), ("stop to a finished report", stops, 0.1)]
    {
        sheet.result(format!("{what}: collector"), &ours, "s");
        sheet.result(format!("{what}: perf"), &perf, "s");
        sheet.target("collector / perf", &ours.over(&perf), "", target);
    }
}
