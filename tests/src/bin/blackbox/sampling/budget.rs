//! Keeping to the budget.

use std::{fs, time::Instant};

use collector_tests::{
    KeptOff, copies_of_six_events,
    daemon::{Daemon, StateDir},
    ms,
    run::collector,
    worker::{CALLS, Worker},
};
use rustix::process::Signal;

use super::{Storm, assert_covers, stop};
use crate::show;

tests! {
    the_kernels_statistics_confirm_the_budget needs Guest TwoCpus,
    a_change_of_load_is_followed_while_the_process_is_stopped needs Host,
    a_fixed_cost_above_the_limit_is_reported,
    a_wrong_limit_is_refused,
}

struct BpfStatistics;

impl BpfStatistics {
    const SWITCH: &str = "/proc/sys/kernel/bpf_stats_enabled";

    fn enable() -> Self {
        fs::write(Self::SWITCH, "1").unwrap();
        Self
    }
}

impl Drop for BpfStatistics {
    fn drop(&mut self) {
        fs::write(Self::SWITCH, "0").unwrap();
    }
}

/// The switches per second, and the percentage of a CPU that the hook takes by the kernel's
/// statistics, by its own, and as its fixed cost, with this many instructions between two switches.
fn hook_shares(daemon: &Daemon, storm: &mut Storm, instructions: u64) -> [f64; 4] {
    let read = || {
        let scrape = daemon.scrape();
        let own = |labels: &[(&str, &str)]| {
            let parts = scrape.all("collector_overhead_seconds_total", labels);
            100.0 * parts.map(|part| part.value).sum::<f64>()
        };
        let kernels = 100.0 * scrape.value("collector_hook_seconds_total");
        [scrape.value("collector_hook_runs_total"), kernels, own(&[]), own(&[("part", "fixed")])]
    };
    let before = read();
    let began = Instant::now();
    storm.pair.rally(2000, "steady", "loop", [instructions; 2]);
    let seconds = began.elapsed().as_secs_f64();
    let after = read();
    std::array::from_fn(|index| (after[index] - before[index]) / seconds)
}

fn the_kernels_statistics_confirm_the_budget() {
    const LIMIT: f64 = 10.0;
    let mut storm = Storm::new();
    let _kept_off = KeptOff::cpu(storm.cpu);
    let _statistics = BpfStatistics::enable();
    let events = copies_of_six_events(16);
    let [_, exact, ..] = hook_shares(&Daemon::start(format!("-e {events}")), &mut storm, 2);
    assert!(exact > 2.0 * LIMIT, "exact counting takes only {exact:.1}%");
    show(format_args!("exact {exact:.1}%"));

    let daemon = Daemon::start(format!("-e {events} --max-overhead {LIMIT}%"));
    for instructions in [1_000_000, 200_000, 50_000, 2] {
        // The kernel's statistics also count the time in which the emulator itself had to wait.
        let attempts = (0..3).map(|_| hook_shares(&daemon, &mut storm, instructions));
        let mut seen = Vec::new();
        let fits =
            attempts.inspect(|&shares| seen.push(shares)).any(|[rate, kernels, own, fixed]| {
                show(format_args!("{rate:.0}/s: {kernels:.1}% (own {own:.1}%, fixed {fixed:.1}%)"));
                // The cap cannot lower the fixed cost. Above the limit, reads get half the limit more.
                let bound = if fixed > LIMIT { fixed + LIMIT / 2.0 } else { LIMIT };
                kernels <= 1.1 * bound && (0.4..3.0).contains(&(own / kernels))
            });
        assert!(fits, "{seen:?}");
    }
}

fn a_change_of_load_is_followed_while_the_process_is_stopped() {
    let mut storm = Storm::new();
    let later = storm.sandbox.make("later");
    let mut worker = Worker::inside(&later).on_cpu(storm.cpu);
    let run = storm.count(&format!("-e {CALLS}"));
    run.signal(Signal::STOP);
    let [calls, _] = storm.call(1000, "steady");
    std::thread::sleep(ms(100));
    // Its slices are short and follow each other closely, so during the storm it would be sampled.
    worker.ask("repeat 60 call 10; nap 1 1");
    worker.rest();
    run.signal(Signal::CONT);
    let rows = stop(run);
    assert_covers(&rows.one(&storm.cgroups[0].path, CALLS), calls);
    let row = rows.one(&later.path, CALLS);
    assert_eq!((row.value, row.error), (Some(600), Some(0)));
}

fn a_fixed_cost_above_the_limit_is_reported() {
    let mut storm = Storm::new();
    let state = StateDir::new();
    let options = format!("-e {} {} --max-overhead", copies_of_six_events(4), state.options());
    let daemon = Daemon::start(format!("{options} 0.1%"));
    storm.call(1500, "steady");
    let scrape = daemon.scrape();
    let part =
        |part| scrape.find("collector_overhead_seconds_total", &[("part", part)]).unwrap().value;
    assert!(scrape.value("collector_overhead_exceeded_seconds_total") > 0.5);
    assert!(part("fixed") > 5.0 * part("reading"), "{} {}", part("fixed"), part("reading"));
    assert_eq!(scrape.value("collector_overhead_limit_ratio"), 0.001);
    let sampled = scrape.value("collector_sampled_seconds_total");
    assert!(sampled > 0.3 && sampled < scrape.value("collector_counted_seconds_total"));
    assert!(scrape.value("collector_sampled_ratio") > 0.0);
    daemon.scrape();
    let log = daemon.run.interrupt().stderr;
    assert_eq!(log.matches("fixed cost alone exceeded --max-overhead 0.1%").count(), 1, "{log}");

    let daemon = Daemon::start(format!("{options} 100%"));
    assert_eq!(daemon.scrape().value("collector_overhead_limit_ratio"), 1.0);
    let log = daemon.run.interrupt().stderr;
    assert!(log.contains("going on from") && !log.contains("fixed cost"), "{log}");
}

fn a_wrong_limit_is_refused() {
    for (words, message) in [
        ("-d 1ms --max-overhead 0%", "between 0.01% and 100%"),
        ("-d 1ms --max-overhead 101", "between 0.01% and 100%"),
        ("-d 1ms --max-overhead 0,5%", "such as 1% or 0.5%"),
        ("-d 1ms --max-overhead nan", "such as 1% or 0.5%"),
        ("-d 1ms --max-overhead 1% -p 1", "cannot be used with"),
        ("serve --check --max-overhead 0", "between 0.01% and 100%"),
        ("profile -d 1ms --max-overhead 1%", "unexpected argument"),
    ] {
        collector(words).output().fails(2, message);
    }
    let ended = collector("stat --max-overhead 1% -- true").output();
    assert_ne!(ended.says("only works when cgroups are counted").code, Some(0));
}
