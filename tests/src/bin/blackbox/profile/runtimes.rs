//! The hints for language runtimes, and what following them gives.

use std::fs;

use collector_tests::{
    folded::Folded,
    program,
    run::{Ended, collector},
};

tests! {
    the_hint_names_the_runtimes_own_flag needs Host Interpreters,
}

fn profile(command: &[&str]) -> Ended {
    let directory = tempfile::tempdir().unwrap();
    let mut call = collector("profile -e cpu-clock --format folded --").args(command);
    // Node.js writes a log there.
    call.0.current_dir(&directory);
    call.output().success()
}

fn the_hint_names_the_runtimes_own_flag() {
    let script = "function checkout(n) { return n < 2 ? n : checkout(n - 1) + checkout(n - 2) } \
                  checkout(36); console.error(process.pid)";
    profile(&["node", "-e", script]).says("start node with --perf-basic-prof");
    let ended =
        profile(&["node", "--perf-basic-prof", "--interpreted-frames-native-stack", "-e", script]);
    fs::remove_file(format!("/tmp/perf-{}.map", ended.stderr.lines().next().unwrap())).unwrap();
    assert!(!ended.stderr.contains("start node"), "{}", ended.stderr);
    let stacks = Folded::parse(&ended.stdout).0;
    let has = |names: &[String], part: &str| names.iter().any(|name| name.contains(part));
    assert!(stacks.iter().any(|(names, _)| has(names, "checkout") && has(names, "node::Start")));

    profile(&["python3", "-c", "for n in range(5000000): pass"]).says("with -X perf");

    let directory = tempfile::tempdir().unwrap();
    let java = directory.path().join("java");
    fs::copy(program("workload"), &java).unwrap();
    let ended = profile(&[java.to_str().unwrap(), "frameless 300000000"]);
    assert!(!ended.says("-XX:+PreserveFramePointer").stderr.contains("-fno-omit-frame-pointer"));
}
