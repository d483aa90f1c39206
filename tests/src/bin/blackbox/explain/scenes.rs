//! Scenes with a planted cause, or with none. `cargo xtask scenes` plays many, and scores them.
//!
//! The victim shares a CPU only with those that are to take it. Another CPU has the victim's client, and an innocent
//! cgroup that is busier than the culprit: it takes all of that CPU, and reads and writes memory.

use std::{env, fs, os::unix::fs::PermissionsExt as _, thread::sleep};

use collector_tests::{KeptOff, ms, online_cpus, run::collector, stage::Stage, wait_until};
use fastrand::Rng;
use serde_json::Value;

use super::explained;
use crate::show;

tests! {
    a_healthy_server_beside_busy_neighbours_has_no_cause needs TwoCpus Host Disk Redis,
    a_neighbour_on_its_cpu_is_named needs TwoCpus Disk,
    its_own_threads_are_the_cause needs TwoCpus Disk,
    its_quota_is_the_cause needs TwoCpus Disk Quota,
    a_neighbour_on_its_disk_is_suspected needs TwoCpus Disk,
    its_own_memory_limit_is_the_cause needs TwoCpus Disk Psi MemoryLimits,
    many_scenes_are_explained needs Scenes TwoCpus Disk Psi MemoryLimits Quota Redis,
}

const VICTIM: &str = "pool/victim.service";
const CULPRIT: &str = "pool/culprit.service";
const SPIN: &str = "exec $WORKLOAD spin";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Plot {
    HealthyAndBusy,
    HealthyServer,
    HealthyAndIdle,
    Neighbour,
    OwnThreads,
    Quota,
    Disk,
    DiskAlone,
    OwnMemoryLimit,
    SharedMemoryLimit,
    QuotaOverNeighbour,
    NeighbourOverThreads,
    DiskOverNeighbour,
}

impl Plot {
    const ALL: [Self; 13] = [
        Self::HealthyAndBusy,
        Self::HealthyServer,
        Self::HealthyAndIdle,
        Self::Neighbour,
        Self::OwnThreads,
        Self::Quota,
        Self::Disk,
        Self::DiskAlone,
        Self::OwnMemoryLimit,
        Self::SharedMemoryLimit,
        Self::QuotaOverNeighbour,
        Self::NeighbourOverThreads,
        Self::DiskOverNeighbour,
    ];

    /// The cause, and the certainty with which the culprit is to be named, if there is one.
    fn truth(self) -> (&'static str, Option<&'static str>) {
        match self {
            Self::HealthyAndBusy | Self::HealthyServer | Self::HealthyAndIdle => ("none", None),
            Self::Neighbour | Self::NeighbourOverThreads => ("cpu-neighbour", Some("measured")),
            Self::OwnThreads => ("own-threads", None),
            Self::Quota | Self::QuotaOverNeighbour => ("quota", None),
            Self::Disk | Self::DiskOverNeighbour => ("io", Some("suspected")),
            Self::DiskAlone => ("io", None),
            Self::OwnMemoryLimit => ("memory", None),
            Self::SharedMemoryLimit => ("memory", Some("suspected")),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Program {
    Synthetic,
    StressNg,
    Redis,
    Postgres,
}

struct Scene {
    // First, so that the programs have ended before this thread may use their CPU.
    stage: Stage,
    _kept_off: KeptOff,
    program: Program,
    random: Rng,
    cpu: u32,
    other_cpu: u32,
}

impl Scene {
    fn new(plot: Plot, program: Program, random: Rng) -> Self {
        let [other_cpu, cpu, ..] = online_cpus()[..] else { unreachable!() };
        let mut scene = Self {
            stage: Stage::new(),
            _kept_off: KeptOff::cpu(cpu),
            program,
            random,
            cpu,
            other_cpu,
        };
        scene.plant(plot);
        let copy = "exec dd if=/dev/zero of=/dev/null bs=1M";
        for script in [SPIN, copy] {
            scene.stage.start("innocent.service", other_cpu, script);
        }
        scene
    }

    fn plant(&mut self, plot: Plot) {
        let some = self.random.u32(2..=4);
        match plot {
            Plot::HealthyAndBusy => self.compute(1),
            Plot::HealthyServer => self.serve_small_requests(),
            Plot::HealthyAndIdle => {
                self.start(VICTIM, "exec $WORKLOAD 'nap 100000 200000'");
                self.hog_the_cpu(1);
                self.hog_the_disk();
            }
            Plot::Neighbour => {
                self.compute(1);
                self.hog_the_cpu(some - 1);
                self.start("minor.service", "exec $WORKLOAD 'repeat 100000 burn 2; nap 1 20000'");
            }
            Plot::OwnThreads => self.compute(some),
            Plot::Quota => {
                self.compute(1);
                self.stage.limit_cpu(VICTIM, self.random.u64(15..=60));
            }
            Plot::Disk => {
                self.commit();
                self.hog_the_disk();
            }
            Plot::DiskAlone => self.commit(),
            Plot::OwnMemoryLimit => {
                self.stage.limit_memory(VICTIM, self.random.u64(8..=9));
                self.thrash(VICTIM, self.cpu, 9);
                self.await_refaults();
            }
            Plot::SharedMemoryLimit => {
                self.stage.limit_memory("pool", self.random.u64(13..=15));
                self.thrash(VICTIM, self.cpu, 8);
                self.thrash(CULPRIT, self.other_cpu, 8);
                self.await_refaults();
            }
            Plot::QuotaOverNeighbour => {
                self.compute(1);
                self.stage.limit_cpu(VICTIM, self.random.u64(10..=15));
                self.hog_the_cpu(1);
            }
            Plot::NeighbourOverThreads => {
                self.compute(2);
                // Where each cgroup has an equal share of the CPU, it takes several to outweigh one.
                self.hog_the_cpu(some + 1);
                self.start("minor.service", "exec $WORKLOAD 'repeat 100000 burn 2; nap 1 4000'");
            }
            Plot::DiskOverNeighbour => {
                self.commit();
                self.hog_the_disk();
                self.start("minor.service", "exec $WORKLOAD 'repeat 100000 burn 3; nap 1 15000'");
            }
        }
    }

    fn start(&mut self, name: &str, script: &str) {
        self.stage.start(name, self.cpu, script);
    }

    fn start_client(&mut self, script: &str) {
        self.stage.start("client.service", self.other_cpu, script);
    }

    fn spin(&mut self, name: &str, threads: u32) {
        if self.program == Program::Synthetic {
            (0..threads).for_each(|_| self.start(name, SPIN));
        } else {
            self.start(name, &format!("exec stress-ng --cpu {threads}"));
        }
    }

    fn hog_the_cpu(&mut self, threads: u32) {
        self.spin(CULPRIT, threads);
    }

    /// The victim has this many threads that always want a CPU.
    fn compute(&mut self, threads: u32) {
        match self.program {
            Program::Synthetic | Program::StressNg => self.spin(VICTIM, threads),
            Program::Redis => {
                for server in 0..threads {
                    let client = self.start_redis(server);
                    self.start_client(&format!("{client} -c 8 eval 'for i = 1, 500000 do end' 0"));
                }
            }
            Program::Postgres => {
                self.query(threads, "", "DO $$ BEGIN FOR i IN 1..5000000 LOOP END LOOP; END $$");
            }
        }
    }

    fn serve_small_requests(&mut self) {
        if self.program == Program::Postgres {
            self.query(1, "", "SELECT 1");
        } else {
            let client = self.start_redis(0);
            self.start_client(&format!("{client} -c 2 -t get"));
        }
    }

    /// The victim waits for its disk after each small write.
    fn commit(&mut self) {
        if self.program == Program::Postgres {
            self.query(1, "CREATE TABLE log (n int)", "INSERT INTO log VALUES (1)");
        } else {
            self.stage.file("log", 4);
            let write = "dd if=/dev/zero of=log bs=4k count=1000 oflag=direct conv=notrunc,fsync";
            self.start(VICTIM, &format!("while :; do {write}; done"));
        }
    }

    fn hog_the_disk(&mut self) {
        let is_buffered = self.program != Program::Synthetic && self.random.bool();
        let how = if is_buffered { "conv=notrunc,fsync" } else { "conv=notrunc oflag=direct" };
        let script = format!("while :; do dd if=/dev/zero of=big bs=4M count=16 {how}; done");
        self.stage.start(CULPRIT, self.other_cpu, &script);
    }

    /// The kernel takes a page's return for a memory stall only if the pages nearly fit.
    fn thrash(&mut self, name: &str, cpu: u32, megabytes: u64) {
        let file = self.stage.file(&format!("cached{cpu}"), megabytes);
        self.stage.start(name, cpu, &format!("exec $WORKLOAD 'thrash {}'", file.display()));
    }

    fn await_refaults(&self) {
        let victim = self.stage.sandbox.at(VICTIM);
        wait_until("it is short of memory", || victim.pressure("memory") > 300_000_000);
    }

    /// Returns the start of its client's command.
    fn start_redis(&mut self, number: u32) -> String {
        let socket = format!("redis{number}");
        self.start(VICTIM, &format!("exec redis-server --port 0 --unixsocket {socket} --save ''"));
        wait_until("Redis listens", || self.stage.files.path().join(&socket).exists());
        format!("exec redis-benchmark -s {socket} -l -n 100000000")
    }

    fn query(&mut self, clients: u32, setup: &str, sql: &str) {
        let files = self.stage.files.path().to_owned();
        fs::set_permissions(&files, fs::Permissions::from_mode(0o777)).unwrap();
        fs::write(files.join("query.sql"), sql).unwrap();
        fs::write(files.join("setup.sql"), setup).unwrap();
        let run = collector_tests::stage::AS_POSTGRES;
        self.stage.run("setup", self.cpu, &format!("{run} initdb --no-sync db"));
        rustix::fs::sync();
        self.start(VICTIM, &format!("{run} postgres -D db -k $PWD -c listen_addresses="));
        let create = format!("{run} psql -h $PWD -f setup.sql -c CHECKPOINT");
        wait_until("PostgreSQL listens", || {
            self.stage.command("setup", self.cpu, &create).status().unwrap().success()
        });
        self.start_client(&format!("{run} pgbench -h $PWD -n -f query.sql -T 1000 -c {clients}"));
    }

    /// Returns the victim's object.
    fn explain(&mut self, options: &str) -> Value {
        sleep(ms(300));
        let victim = self.stage.path(VICTIM);
        let found = explained(collector(format!("explain --cgroups {victim} {options}"))).remove(0);
        assert!(self.stage.is_playing(), "a program of the scene has ended");
        found
    }

    /// Whether the cause is right, and whether the first culprit is, or rightly nobody.
    fn judge(&self, plot: Plot, found: &Value) -> [bool; 2] {
        let (cause, certainty) = plot.truth();
        let first = &found["culprits"][0];
        let is_blame_right = match certainty {
            Some(certainty) => {
                first["cgroup"] == self.stage.path(CULPRIT) && first["certainty"] == certainty
            }
            None => first.is_null(),
        };
        [found["cause"] == cause, is_blame_right]
    }
}

fn play(plot: Plot, program: Program) {
    let mut scene = Scene::new(plot, program, Rng::with_seed(1));
    // A hypervisor that takes the CPU away is a true cause, but not the one that was planted.
    let mut tries = (0..5).map(|_| scene.explain("-d 1.5s"));
    let found = tries.find(|found| found["cause"] != "steal").expect("there is too much steal");
    assert_eq!(scene.judge(plot, &found), [true; 2], "{found:#}");
}

fn a_healthy_server_beside_busy_neighbours_has_no_cause() {
    play(Plot::HealthyServer, Program::Redis);
}

fn a_neighbour_on_its_cpu_is_named() {
    play(Plot::Neighbour, Program::Synthetic);
}

fn its_own_threads_are_the_cause() {
    play(Plot::OwnThreads, Program::Synthetic);
}

fn its_quota_is_the_cause() {
    play(Plot::Quota, Program::Synthetic);
}

fn a_neighbour_on_its_disk_is_suspected() {
    play(Plot::Disk, Program::Synthetic);
}

fn its_own_memory_limit_is_the_cause() {
    play(Plot::OwnMemoryLimit, Program::Synthetic);
}

fn many_scenes_are_explained() {
    let setting = |name| env::var(name).unwrap().parse::<u64>().unwrap();
    let count = setting("COLLECTOR_SCENES") as usize;
    let mut random = Rng::with_seed(setting("COLLECTOR_SCENES_SEED"));
    let mut programs = [Program::Synthetic, Program::StressNg, Program::Redis, Program::Postgres];
    random.shuffle(&mut programs);
    let mut all = Vec::new();
    for number in 0..count {
        let plot = Plot::ALL[number % Plot::ALL.len()];
        let program = programs[number % programs.len()];
        let mut scene = Scene::new(plot, program, random.fork());
        let found = scene.explain("");
        let verdicts = scene.judge(plot, &found);
        let mark = if verdicts == [true; 2] { "right" } else { "WRONG" };
        print!("\n{mark} {plot:?}, {program:?}: {} {}", found["verdict"], found["parts"]);
        all.push((plot.truth(), verdicts));
    }
    let right = |verdicts: Vec<bool>| (verdicts.iter().filter(|&&own| own).count(), verdicts.len());
    let causes = right(all.iter().map(|(_, [cause, _])| *cause).collect());
    let with_culprit = all.iter().filter(|((_, certainty), _)| certainty.is_some());
    let culprits = right(with_culprit.map(|(_, [_, blame])| *blame).collect());
    let without = all.iter().filter(|((_, certainty), _)| certainty.is_none());
    let nobody = right(without.map(|(_, [_, blame])| *blame).collect());
    let healthy = all.iter().filter(|((cause, _), _)| *cause == "none");
    let healthy = right(healthy.map(|(_, [cause, _])| *cause).collect());
    println!();
    show(format_args!(
        "right, of all: causes {causes:?}, first culprits {culprits:?}, nobody to blame {nobody:?}, healthy {healthy:?}"
    ));
    assert!(100 * causes.0 >= 95 * causes.1 && 10 * culprits.0 >= 9 * culprits.1);
    assert_eq!(healthy.0, healthy.1);
}
