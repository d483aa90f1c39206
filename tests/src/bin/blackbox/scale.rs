//! Many cgroups, full tables, and memory.

use std::{
    fs,
    time::{Duration, Instant},
};

use collector::UNATTRIBUTED;
use collector_tests::{
    SIX_EVENTS,
    cgroup::{Cgroup, Sandbox},
    inspect,
    rows::Rows,
    run::{collector, confined},
    worker::{CALLS, Worker, enter},
};
use rustix::process::Signal;

use crate::{changes::count_calls, show};

tests! {
    ten_thousand_cgroups_run_in_one_interval_and_more_with_the_option needs Host,
    rows_that_spill_are_exact_and_keep_their_cpu,
    a_full_table_gives_unattributed_and_names_the_option,
    a_full_queue_gives_the_counts_to_the_nearest_known_ancestor,
    a_full_queue_does_not_lose_a_cgroup_that_a_glob_would_have_chosen,
    a_collector_that_is_stopped_for_a_minute_under_churn_loses_no_count needs Host,
    memory_is_flat_over_200_000_cgroups needs Host,
    kernel_memory_follows_the_formula_in_the_docs needs MapSizes Host,
}

/// Runs once in each of the `count` children of `parent`, and returns the calls made.
fn tour(parent: &Cgroup, count: u64) -> u64 {
    Worker::start().ask(format!("tour {} {count}", parent.directory.display()));
    (0..count).map(|stop| 1 + stop % 7).sum()
}

#[track_caller]
fn assert_toured(rows: &Rows, parent: &Cgroup, count: u64) {
    let mut calls = vec![0; count as usize];
    for row in &rows.0 {
        if let Some(stop) = row.cgroup.strip_prefix(&format!("{}/", parent.path)) {
            calls[stop.parse::<usize>().unwrap()] += row.value.unwrap();
        }
    }
    let wrong = (0..count).zip(calls).filter(|&(stop, calls)| calls != 1 + stop % 7);
    let wrong = Vec::from_iter(wrong.take(20));
    assert!(wrong.is_empty(), "these cgroups have these wrong counts: {wrong:?}");
}

fn ten_thousand_cgroups_run_in_one_interval_and_more_with_the_option() {
    for (count, options) in [(10_000, ""), (30_000, "--max-cgroups 30000")] {
        let sandbox = Sandbox::new();
        sandbox.make_many(count as usize);
        let run = count_calls(&sandbox, options);
        // Stopped, so that the kernel's tables must hold them all at once.
        run.suspend();
        tour(&sandbox, count);
        run.signal(Signal::CONT);
        assert_toured(&run.stop(), &sandbox, count);
    }
}

fn rows_that_spill_are_exact_and_keep_their_cpu() {
    // A table of 32 rows for each CPU, for 60 cgroups.
    let (sandbox, cpus) = (Sandbox::new(), collector_tests::online_cpus());
    sandbox.make_many(60);
    let runs = ["", "--per-cpu"]
        .map(|options| count_calls(&sandbox, &format!("--max-cgroups 63 {options}")));
    runs.iter().for_each(|run| inspect::await_second_hook(run.pid()));
    let cpus = &cpus[..cpus.len().min(2)];
    let mut workers: Vec<_> = cpus.iter().map(|&cpu| Worker::start().on_cpu(cpu)).collect();
    workers.iter_mut().for_each(|worker| {
        worker.tell(format!("repeat 3 tour {} 60", sandbox.directory.display()))
    });
    workers.iter_mut().for_each(Worker::rest);
    for rows in runs.map(|run| run.stop()) {
        for row in rows.0.iter().filter(|row| row.cgroup != sandbox.path) {
            let tours = row.cpu.map_or(cpus.len(), |cpu| cpus.contains(&cpu).into()) as u64 * 3;
            assert_eq!(
                row.value.unwrap(),
                tours * (1 + row.cgroup.rsplit('/').next().unwrap().parse::<u64>().unwrap() % 7),
                "{row:?}"
            );
        }
        assert_eq!(rows.cgroups().len(), 61);
    }
}

fn a_full_table_gives_unattributed_and_names_the_option() {
    let sandbox = Sandbox::new();
    sandbox.make_many(100);
    let run = count_calls(&sandbox, "--max-cgroups 4");
    let calls = tour(&sandbox, 100);
    let rows = run.interrupt().says("raise --max-cgroups, now 4").rows();
    assert!(rows.total(UNATTRIBUTED, CALLS) > 0);
    assert_eq!(rows.total(&sandbox.path, CALLS) + rows.total(UNATTRIBUTED, CALLS), calls);
}

/// Makes a cgroup, runs one call in it, and removes it.
fn pass_through(worker: &mut Worker, parent: &Cgroup, name: String) {
    let job = parent.make(name);
    worker.ask(format!("{}; call 1; {}", enter(&job), enter(parent)));
    job.remove();
}

fn a_full_queue_gives_the_counts_to_the_nearest_known_ancestor() {
    let sandbox = Sandbox::new();
    let (jobs, mut worker) = (sandbox.make("jobs"), Worker::start());
    let run = count_calls(&sandbox, "--max-cgroups 80 -I 20ms");
    run.suspend();
    (0..300).for_each(|job| pass_through(&mut worker, &jobs, format!("job{job}")));
    let stays = jobs.make("unheard/of");
    Worker::inside(&stays).ask("call 5000");
    run.signal(Signal::CONT);
    run.await_report();
    Worker::inside(&stays).ask("call 60000");

    let rows = run.interrupt().says("changed faster").says("raise --max-cgroups").rows();
    assert!(!rows.cgroups().contains(&UNATTRIBUTED));
    assert_eq!(
        [&jobs, &jobs.at("job0"), &stays].map(|cgroup| rows.total(&cgroup.path, CALLS)),
        [65_300, 1, 60_000]
    );
}

fn a_full_queue_does_not_lose_a_cgroup_that_a_glob_would_have_chosen() {
    let (sandbox, mut worker) = (Sandbox::new(), Worker::start());
    let run =
        collector(format!("-e {CALLS} --max-cgroups 80 --cgroups {}/job*", sandbox.path)).start();
    run.suspend();
    (0..300).for_each(|job| pass_through(&mut worker, &sandbox, format!("job{job}")));
    run.signal(Signal::CONT);
    let rows = run.interrupt().says("changed faster").rows();
    assert!(rows.total(UNATTRIBUTED, CALLS) > 0);
    assert_eq!(rows.0.iter().filter_map(|row| row.value).sum::<u64>(), 300);
}

fn a_collector_that_is_stopped_for_a_minute_under_churn_loses_no_count() {
    let (sandbox, mut worker) = (Sandbox::new(), Worker::start());
    let run = count_calls(&sandbox, "-I 1s");
    run.suspend();
    let (began, mut jobs) = (Instant::now(), 0);
    while began.elapsed() < Duration::from_secs(60) {
        pass_through(&mut worker, &sandbox, format!("job{jobs}"));
        jobs += 1;
    }
    run.signal(Signal::CONT);
    let rows = run.interrupt().rows();
    show(format_args!(
        "{jobs} cgroups, {} of them under their own names",
        rows.cgroups().len() - 1
    ));
    assert!(!rows.cgroups().contains(&UNATTRIBUTED));
    assert_eq!(rows.total(&sandbox.path, CALLS), jobs);
}

fn memory_is_flat_over_200_000_cgroups() {
    const BATCH: u64 = 500;
    let (sandbox, mut worker) = (Sandbox::new(), Worker::start());
    // With rows for all, with no report at all, and with the churn outside the selection.
    let elsewhere = Sandbox::new();
    let runs = [
        collector(format!("-e {CALLS} -I 100ms -o /dev/null")).start(),
        collector(format!("-e {CALLS} --cgroups {}", sandbox.path)).start(),
        collector(format!("-e {CALLS} -I 1s --cgroups {}", elsewhere.path)).start(),
    ];
    inspect::await_second_hook(runs[1].pid());
    let mut churn = |batches: std::ops::Range<u64>| {
        for batch in batches {
            let parent = sandbox.make(format!("batch{batch}"));
            let jobs = parent.make_many(BATCH as usize);
            worker.ask(format!("tour {} {BATCH}; {}", parent.directory.display(), enter(&sandbox)));
            jobs.iter().chain([&parent]).for_each(Cgroup::remove);
        }
        runs.each_ref()
            .map(|run| inspect::memory(run.pid(), "VmRSS") + inspect::map_memory(run.pid()))
    };
    let (early, late) = (churn(0..100), churn(100..200_000 / BATCH));
    show(format_args!(
        "KiB after 50,000: {:?}; after 200,000: {:?}",
        early.map(|bytes| bytes >> 10),
        late.map(|bytes| bytes >> 10)
    ));
    // A leak of 10 bytes for each cgroup would show.
    assert!(early.iter().zip(late).all(|(early, late)| late < early + 1_500_000));
    let [_, total, _] = runs.map(|run| run.stop());
    assert_eq!(
        total.total(&sandbox.path, CALLS),
        200_000 / BATCH * (0..BATCH).map(|stop| 1 + stop % 7).sum::<u64>()
    );
}

/// The formula of `docs/limits.md`, for a run with a selection.
fn formula(cgroups: u64, words: u64, cpus: u64) -> u64 {
    let row = (8 * (words + 1)).next_multiple_of(64);
    let slots = 1 << ((16 << 20) / (2 * cpus * row)).min(cgroups).clamp(4, 2048).ilog2();
    let spill = cgroups * 3 / 2;
    let tables = 2 * cpus * (slots + 1) * row;
    let spill_maps = 2 * (spill * (64 + 8 * words) + 16 * spill.next_power_of_two());
    let queue = (100 * cgroups).next_power_of_two().max(8192);
    let ignored = 32 * cgroups.next_power_of_two();
    tables + spill_maps + queue + ignored + cpus * (16 * words + 128)
}

fn kernel_memory_follows_the_formula_in_the_docs() {
    let (sandbox, possible) = (Sandbox::new(), tempfile::NamedTempFile::new().unwrap());
    // Six hardware events in one group have nine words, as eight software events do.
    for (cgroups, events, words, cpus) in [
        (10_000, SIX_EVENTS, 7, 256),
        (10_000, &format!("{SIX_EVENTS},faults:u,faults:k"), 9, 256),
        (10_000, SIX_EVENTS, 7, 8),
        (50_000, "faults", 2, 64),
    ] {
        // The maps are sized by the CPUs that could come online, so that file is all there is to
        // fake.
        fs::write(&possible, format!("0-{}\n", cpus - 1)).unwrap();
        let bind = format!("--bind {} /sys/devices/system/cpu/possible", possible.path().display());
        let run = confined(
            bind,
            format!("-e {events} --max-cgroups {cgroups} --cgroups {}", sandbox.path),
        )
        .start();
        let real = inspect::map_memory(run.pid());
        show(format_args!("{:.1} MiB", real as f64 / f64::from(1 << 20)));
        // Kernels differ in the header of a hash entry; the formula has the usual, larger one.
        let share = real as f64 / formula(cgroups, words, cpus) as f64;
        assert!((0.75..=1.02).contains(&share), "the maps take {share} of the formula");
        assert!(cgroups > 10_000 || real <= 32 << 20);
    }
}
