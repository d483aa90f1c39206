//! The black-box tests, against the running kernel. `cargo xtask test` runs them as root, and
//! `cargo xtask vm` in guests. The arguments are those of any Rust test program.
//!
//! Each module lists its tests at its top, with what they need beyond root and a cgroup mount.

macro_rules! tests {
    ($($name:ident $(needs $($need:ident)+)?,)+) => {
        pub const TESTS: &[$crate::Test] = &[$($crate::Test {
            name: concat!(module_path!(), "::", stringify!($name)),
            needs: &[$($($crate::needs::Need::$need),+)?],
            run: $name,
        }),+];
    };
}

mod alerts;
mod changes;
mod cluster;
mod compare;
mod counts;
mod docker;
mod events;
mod explain;
mod faults;
mod hardware;
mod hook;
mod http;
mod installed;
mod kubelet;
mod limits;
mod machines;
mod manual;
mod names;
mod needs;
#[cfg(feature = "decoders")]
mod otlp;
mod persistence;
mod pmu;
mod processes;
mod profile;
mod prometheus;
mod refusals;
mod released;
mod report;
mod restarts;
mod sampling;
mod scale;
mod sched;
mod selection;
mod serve;
mod stalls;
mod stat;
mod stopping;
mod stored;
mod storm;
mod supervision;
mod systemd_unit;
mod top;
mod waits;
mod workloads;

use libtest_mimic::{Arguments, Completion, Trial};
use needs::Need;

const MODULES: &[&[Test]] = &[
    counts::TESTS,
    selection::TESTS,
    stopping::TESTS,
    refusals::TESTS,
    limits::TESTS,
    changes::TESTS,
    scale::TESTS,
    storm::TESTS,
    sampling::accuracy::TESTS,
    sampling::budget::TESTS,
    sampling::outputs::TESTS,
    events::TESTS,
    hardware::TESTS,
    pmu::TESTS,
    pmu::tables::TESTS,
    pmu::outputs::TESTS,
    pmu::host_row::TESTS,
    pmu::faults::TESTS,
    machines::TESTS,
    hook::TESTS,
    waits::TESTS,
    stalls::TESTS,
    explain::TESTS,
    explain::scenes::TESTS,
    explain::prometheus::TESTS,
    top::TESTS,
    sched::record::TESTS,
    sched::replay::TESTS,
    names::TESTS,
    workloads::TESTS,
    serve::TESTS,
    http::TESTS,
    restarts::TESTS,
    persistence::TESTS,
    stored::TESTS,
    report::TESTS,
    compare::TESTS,
    #[cfg(feature = "decoders")]
    otlp::TESTS,
    stat::TESTS,
    stat::layouts::TESTS,
    stat::counts::TESTS,
    stat::list::TESTS,
    stat::kernel_tests::TESTS,
    processes::TESTS,
    supervision::TESTS,
    profile::TESTS,
    profile::names::TESTS,
    profile::formats::TESTS,
    profile::unwinding::TESTS,
    profile::debug_files::TESTS,
    profile::off_cpu::TESTS,
    profile::runtimes::TESTS,
    faults::TESTS,
    faults::files::TESTS,
    released::TESTS,
    installed::TESTS,
    manual::TESTS,
    prometheus::TESTS,
    alerts::TESTS,
    cluster::TESTS,
    systemd_unit::TESTS,
    docker::TESTS,
    kubelet::TESTS,
];

pub struct Test {
    name: &'static str,
    needs: &'static [Need],
    run: fn(),
}

fn main() -> std::process::ExitCode {
    // SAFETY: the default action is no handler. Under `nohup`, what we start would ignore SIGHUP.
    unsafe { libc::signal(libc::SIGHUP, libc::SIG_DFL) };
    // One at a time: each test counts the whole machine.
    let arguments = Arguments { test_threads: Some(1), ..Arguments::from_args() };
    let trial = |test: &'static Test| {
        let name = test.name.trim_start_matches("blackbox::");
        Trial::ignorable_test(name, || {
            match [Need::Root, Need::Cgroups].iter().chain(test.needs).find(|need| !need.is_met()) {
                Some(need) if need.is_required() => {
                    Err(format!("it needs {}", need.describe()).into())
                }
                Some(need) => Ok(Completion::ignored_with(format!("it needs {}", need.describe()))),
                None => {
                    (test.run)();
                    Ok(Completion::Completed)
                }
            }
        })
    };
    libtest_mimic::run(&arguments, MODULES.iter().copied().flatten().map(trial).collect())
        .exit_code()
}

/// Asserts that `value` is within `percent` of `expected`.
#[track_caller]
fn assert_near(what: &str, value: u64, expected: u64, percent: f64) {
    let error = 100.0 * value.abs_diff(expected) as f64 / expected as f64;
    assert!(error <= percent, "{what} is {value}, which is {error:.4}% from {expected}");
}

/// Asserts that page faults are the touches, and at most the few that a process has of its own.
#[track_caller]
fn assert_touches(faults: u64, touches: u64) {
    assert!((touches..touches + 30).contains(&faults), "{touches} touches read {faults}");
}

/// Shows a value that a test has measured, on the test's own line.
fn show(value: impl std::fmt::Display) {
    print!("[{value}] ");
}
