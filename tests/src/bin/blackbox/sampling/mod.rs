//! `--max-overhead`: the estimates, the budget, and the outputs.

pub mod accuracy;
pub mod budget;
pub mod outputs;

use collector_tests::{
    SIX_EVENTS,
    cgroup::{Cgroup, Sandbox},
    online_cpus,
    rows::{Row, Rows},
    run::{Call, Run, collector},
    worker::{Pair, Worker},
};

/// Two cgroups that take turns on one CPU as fast as they can.
struct Storm {
    pair: Pair,
    /// The client's and the server's.
    cgroups: [Cgroup; 2],
    cpu: u32,
    sandbox: Sandbox,
}

impl Storm {
    fn new() -> Self {
        Self::in_sandbox(Sandbox::new())
    }

    fn in_sandbox(sandbox: Sandbox) -> Self {
        let cpu = online_cpus().pop().unwrap();
        let cgroups = ["client.service", "server.service"].map(|name| sandbox.make(name));
        let [client, server] = cgroups.each_ref().map(|cgroup| Worker::inside(cgroup).on_cpu(cpu));
        Self { pair: Pair::new(server, client), cgroups, cpu, sandbox }
    }

    /// Returns how many calls the client and the server have made.
    fn call(&mut self, ms: u64, pattern: &str) -> [u64; 2] {
        self.pair.rally(ms, pattern, "call", [3, 30])
    }

    /// The six events make exact counting cost several times the limit.
    fn collector(&self, options: &str) -> Call {
        let path = &self.sandbox.path;
        collector(format!(
            "--max-overhead 1% --cgroups {path} --depth all {options} -e {SIX_EVENTS}"
        ))
    }

    fn count(&self, options: &str) -> Run {
        self.collector(options).start()
    }
}

/// In a storm, the hook's fixed cost may exceed the limit. Nothing else may be warned of.
#[track_caller]
fn stop(run: Run) -> Rows {
    let ended = run.interrupt();
    assert!(
        ended.stderr.lines().all(|line| line.contains("fixed cost") || !line.contains("warning")),
        "{}",
        ended.stderr
    );
    ended.rows()
}

/// Two and a half times the stated error is about five standard deviations.
fn covers(row: &Row, truth: u64) -> bool {
    let error = row.error.unwrap();
    row.status == "scaled" && error > 0 && row.value.unwrap().abs_diff(truth) <= error * 5 / 2
}

#[track_caller]
fn assert_covers(row: &Row, truth: u64) {
    assert!(covers(row, truth), "the truth is {truth}: {row:?}");
}
