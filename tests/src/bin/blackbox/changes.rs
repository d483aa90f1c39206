//! Cgroups come and go, and tasks move between them.

use std::{
    fs::{self, File},
    sync::atomic::Ordering::SeqCst,
    thread::sleep,
    time::Instant,
};

use collector::{Collector, UNATTRIBUTED};
use collector_tests::{
    KeptOff,
    cgroup::{Cgroup, Sandbox, mount, short_path},
    inspect, ms, online_cpus,
    run::{Run, collector, confined},
    statistics::Summary,
    wait_until,
    worker::{CALLS, Worker, enter, shared_words},
};
use rustix::process::Signal;

use crate::{assert_near, show};

tests! {
    a_cgroup_that_comes_and_goes_between_two_reports_has_its_row,
    a_task_born_in_a_new_cgroup_is_counted_from_its_first_instruction needs V2,
    a_last_switch_after_the_removal_is_still_the_cgroups needs V2,
    a_name_that_is_made_again_is_followed_with_one_row_a_report,
    threaded_cgroups_count_their_own_threads needs V2,
    a_frozen_cgroup_reads_zero_and_counts_again_when_thawed needs V2,
    depth_and_length_have_no_limit,
    a_task_that_moves_itself_is_charged_exactly_where_it_was,
    a_running_task_that_another_moves_is_followed_without_a_switch needs TwoCpus Host,
    a_running_thread_is_followed_when_its_process_moves needs TwoCpus Host,
    the_v1_hierarchies_never_touch_the_v2_names needs V1 V2,
    a_container_sees_its_own_names_and_no_others needs V2,
    two_collectors_do_not_disturb_each_other,
    process_1_spoils_no_count_of_a_run_without_an_interval needs Host,
    a_jump_of_the_wall_clock_costs_no_count needs Guest,
}

/// Counts calls in the sandbox and all below it.
pub fn count_calls(sandbox: &Cgroup, options: &str) -> Run {
    collector(format!("-e {CALLS} {options} --depth all --cgroups {}", sandbox.directory.display()))
        .start()
}

fn a_cgroup_that_comes_and_goes_between_two_reports_has_its_row() {
    let sandbox = Sandbox::new();
    let runs = [count_calls(&sandbox, ""), collector(format!("-e {CALLS}")).start()];
    // Stopped, so that only the kernel side can have seen the names.
    runs.iter().for_each(|run| run.signal(Signal::STOP));
    let (job, step) = (sandbox.make("job"), sandbox.make("job/step"));
    Worker::inside(&step).ask("call 41");
    step.remove();
    job.remove();
    for run in runs {
        run.signal(Signal::CONT);
        let rows = run.stop();
        assert_eq!([&step, &job, &sandbox].map(|cgroup| rows.total(&cgroup.path, CALLS)), [41; 3]);
    }
}

fn a_task_born_in_a_new_cgroup_is_counted_from_its_first_instruction() {
    let sandbox = Sandbox::new();
    let run = collector(format!("-e {CALLS} --cgroups {}/new*", sandbox.path)).start();
    let born = sandbox.make("newborn");
    let directory = File::open(&born.directory).unwrap();
    const CLONE_INTO_CGROUP: u64 = 1 << 33;
    // `struct clone_args`: the flags, the exit signal, and last the cgroup.
    let arguments = [
        CLONE_INTO_CGROUP,
        0,
        0,
        0,
        libc::SIGCHLD as u64,
        0,
        0,
        0,
        0,
        0,
        std::os::fd::AsRawFd::as_raw_fd(&directory) as u64,
    ];
    // SAFETY: as a fork whose child makes two system calls and nothing else.
    unsafe {
        let child = libc::syscall(libc::SYS_clone3, &raw const arguments, size_of_val(&arguments));
        if child == 0 {
            libc::getppid();
            libc::_exit(0);
        }
        assert!(child > 0 && libc::waitpid(child as i32, std::ptr::null_mut(), 0) > 0);
    }
    assert_eq!(run.interrupt().rows().total(&born.path, CALLS), 1);
}

fn a_last_switch_after_the_removal_is_still_the_cgroups() {
    let (sandbox, cpu) = (Sandbox::new(), online_cpus()[0]);
    let run = collector("-e sched:sched_switch -I 5ms").start();
    // Work for the CPU keeps each dying task waiting for its last turn, while we remove its cgroup.
    let mut rival = Worker::start().on_cpu(cpu);
    rival.tell("spin");
    let cgroups = sandbox.make_many(30);
    for cgroup in &cgroups {
        let worker = Worker::inside(cgroup).on_cpu(cpu);
        rustix::process::kill_process(
            rustix::process::Pid::from_raw(worker.pid() as i32).unwrap(),
            Signal::KILL,
        )
        .unwrap();
        while fs::remove_dir(&cgroup.directory).is_err() {}
    }
    let rows = run.stop();
    assert!(!rows.cgroups().contains(&UNATTRIBUTED));
    let switches: Vec<_> =
        cgroups.iter().map(|cgroup| rows.total(&cgroup.path, "sched:sched_switch")).collect();
    assert!(switches.iter().all(|&count| count > 0));
    assert_eq!(rows.total(&sandbox.path, "sched:sched_switch"), switches.iter().sum::<u64>());
}

fn a_name_that_is_made_again_is_followed_with_one_row_a_report() {
    let sandbox = Sandbox::new();
    let service = sandbox.make("service");
    let collector =
        Collector::builder().cgroups([&service.directory]).events(CALLS).start().unwrap();
    let values = || {
        collector
            .report()
            .unwrap()
            .rows()
            .map(|row| row.counts()[0].value.unwrap())
            .collect::<Vec<_>>()
    };
    for calls in [1, 20, 300] {
        Worker::inside(&sandbox.make("service")).ask(format!("call {calls}"));
        service.remove();
    }
    assert_eq!(values(), [321]);
    assert_eq!(values(), [0; 0]);
    sandbox.make("service");
    assert_eq!(values(), [0]);
    Worker::inside(&service).ask("call 4000");
    assert_eq!(values(), [4000]);
}

fn threaded_cgroups_count_their_own_threads() {
    let sandbox = Sandbox::new();
    let pool = sandbox.make("pool");
    pool.write("cgroup.type", "threaded");
    let mut worker = Worker::inside(&sandbox);
    let run = count_calls(&sandbox, "");
    worker.ask(format!(
        "call 3; thread call 40; write {}/cgroup.threads; call 500",
        pool.directory.display()
    ));
    let rows = run.stop();
    assert_eq!([rows.own(&sandbox.path, CALLS), rows.total(&pool.path, CALLS)], [43, 500]);
}

fn a_frozen_cgroup_reads_zero_and_counts_again_when_thawed() {
    let sandbox = Sandbox::new();
    let mut spinner = Worker::inside(&sandbox);
    spinner.tell("spin");
    let collector =
        Collector::builder().cgroups([&sandbox.directory]).events("cpu-clock").start().unwrap();
    let time_when = |frozen: u64| {
        sandbox.write("cgroup.freeze", frozen);
        wait_until("the freezer has acted", || sandbox.read("cgroup.events", "frozen") == frozen);
        if frozen == 1 {
            wait_until("it is off its CPU", || {
                !fs::read_to_string(format!("/proc/{}/syscall", spinner.pid()))
                    .unwrap()
                    .starts_with("running")
            });
        }
        collector.report().unwrap();
        sleep(ms(200));
        collector.report().unwrap().rows().next().unwrap().counts()[0].value.unwrap()
    };
    assert_eq!(time_when(1), 0);
    assert!(time_when(0) > 0);
}

fn depth_and_length_have_no_limit() {
    let sandbox = Sandbox::new();
    // 100 levels of 200 bytes and a name of 3,000: far past PATH_MAX and the tracepoint's path.
    let descend = |(open, path): (File, String), name: String| {
        rustix::fs::mkdirat(&open, &name, rustix::fs::Mode::RWXU).unwrap();
        (File::open(short_path(&open).join(&name)).unwrap(), format!("{path}/{name}"))
    };
    let names = |levels: usize| (0..levels).map(|level| format!("{level:0200}"));
    let found =
        names(50).fold((File::open(&sandbox.directory).unwrap(), sandbox.path.clone()), descend);
    let runs = [
        count_calls(&sandbox, ""),
        collector(format!("-e {CALLS} --depth all --cgroups {}", found.1)).start(),
    ];
    let (deepest, path) = names(50).chain(["x".repeat(3000)]).fold(found, descend);
    Worker::inside(&Cgroup { directory: short_path(&deepest), path: path.clone() }).ask("call 6");
    for (run, levels) in runs.into_iter().zip([102, 52]) {
        let rows = run.stop();
        assert_eq!((rows.0.len(), rows.own(&path, CALLS)), (levels, 6));
        assert!(rows.0.iter().all(|row| row.value == Some(6)));
    }
}

fn a_task_that_moves_itself_is_charged_exactly_where_it_was() {
    let sandbox = Sandbox::new();
    let [a, b] = ["a", "b"].map(|name| sandbox.make(name));
    let mut worker = Worker::inside(&a);
    let run = count_calls(&sandbox, "-e cpu-clock");
    // Stopped, so that only the kernel side can act on a move.
    run.suspend();
    worker.ask("burn 100");
    worker.ask(format!("repeat 100 {}; call 20; {}; call 1", enter(&b), enter(&a)));
    worker.ask(format!("{}; burn 200", enter(&b)));
    run.signal(Signal::CONT);
    let rows = run.stop();
    assert_eq!([&a, &b].map(|cgroup| rows.total(&cgroup.path, CALLS)), [100, 2000]);
    let [a, b] = [&a, &b].map(|cgroup| rows.total(&cgroup.path, "cpu-clock"));
    assert!(a >= 99_000_000 && b >= 198_000_000, "100 ms and 200 ms read {a} and {b}");
}

/// Moves a task that calls without pause, and returns for how many microseconds from the start of
/// each move its calls were still charged to the cgroup that it had left.
fn lag_of_moves(step: &str) -> Summary {
    let (sandbox, file, cpus) =
        (Sandbox::new(), tempfile::NamedTempFile::new().unwrap(), online_cpus());
    let stops = sandbox.make_many(101);
    let [stop, calls] = shared_words(file.path());
    // The collector and this thread keep off the task's CPU, where they would cause a switch.
    let _kept_off = KeptOff::cpu(cpus[0]);
    let mut worker = Worker::inside(&stops[0]).on_cpu(cpus[0]);
    let (bystander, run) = (Worker::start(), count_calls(&sandbox, ""));
    inspect::await_second_hook(run.pid());

    let began = Instant::now();
    worker.tell(format!("{step} {}", file.path().display()));
    let move_to = |next: &Cgroup| {
        sleep(ms(20));
        // A move waits for RCU unless another has just been made, and that wait is no lag of ours.
        next.write("cgroup.procs", bystander.pid());
        let before = calls.load(SeqCst);
        next.write("cgroup.procs", worker.pid());
        before
    };
    let moves: Vec<_> = stops[1..].iter().map(move_to).collect();
    stop.store(1, SeqCst);
    let us_per_call = began.elapsed().as_micros() as f64 / calls.load(SeqCst) as f64;
    worker.rest();

    let (rows, mut charged) = (run.stop(), 0);
    let lag = |(left, before): (&Cgroup, u64)| {
        charged += rows.total(&left.path, CALLS);
        assert!(charged >= before, "calls from before a move went to the new cgroup");
        (charged - before) as f64 * us_per_call
    };
    let lag = Summary::of(stops.iter().zip(moves).map(lag)).unwrap();
    show(format_args!(
        "lag: median {:.0} us, third quartile {:.0} us, most {:.0} us",
        lag.median, lag.high, lag.most
    ));
    lag
}

// Unheard of, a move would lag by the 20 ms until the next, or until a chance switch.
fn a_running_task_that_another_moves_is_followed_without_a_switch() {
    assert!(lag_of_moves("watch").median < 1000.0);
}

fn a_running_thread_is_followed_when_its_process_moves() {
    assert!(lag_of_moves("thread watch").median < 1000.0);
}

fn the_v1_hierarchies_never_touch_the_v2_names() {
    let (v2, v1) = (Sandbox::new(), Sandbox::under(&mount(Some("pids")).unwrap()));
    let ours = v2.make("ours");
    let mut worker = Worker::inside(&ours);
    let run = count_calls(&v2, "-I 20ms");
    for round in 0..300 {
        let theirs = v1.make(format!("theirs{round}"));
        worker.ask(format!("{}; call 1; {}", enter(&theirs), enter(&v1)));
        fs::rename(&theirs.directory, v1.at("renamed").directory).unwrap();
        v1.at("renamed").remove();
    }
    run.await_report();
    let rows = run.stop();
    assert_eq!((rows.cgroups(), rows.total(&ours.path, CALLS)), (vec![&*v2.path, &ours.path], 300));
    assert!(rows.reports().iter().all(|report| report.0.len() == 2));

    // The roots have the same id everywhere: what is made under v1's must not appear under v2's.
    let run = collector("-e cs --depth 1 --cgroups /").start();
    let stranger = Sandbox::under(&v1.outside.directory);
    assert!(!run.stop().cgroups().contains(&&*stranger.path));
}

fn a_container_sees_its_own_names_and_no_others() {
    let sandbox = Sandbox::new();
    let [container, app, host] =
        ["container", "container/app", "app"].map(|name| sandbox.make(name));
    let start = |options: &str| {
        confined(
            format!("--container {}", container.directory.display()),
            format!("-e {CALLS} {options}"),
        )
        .start()
    };
    let (all, chosen) = (start(""), start("--cgroups 0::/app"));
    let [later, host_later] = ["container/later", "later"].map(|name| sandbox.make(name));
    for (cgroup, calls) in [(&app, 7), (&later, 80), (&host, 9000), (&host_later, 100_000)] {
        Worker::inside(cgroup).ask(format!("call {calls}"));
    }

    let all = all.interrupt().says("outside this container's view").rows();
    assert_eq!(all.cgroups(), ["(idle)", UNATTRIBUTED, "/", "/app", "/later"]);
    assert_eq!(["/", "/app", "/later"].map(|path| all.own(path, CALLS)), [0, 7, 80]);
    assert_near("the host", all.total(UNATTRIBUTED, CALLS), 109_000, 1.0);
    let chosen = chosen.stop();
    assert_eq!((chosen.cgroups(), chosen.total("/app", CALLS)), (vec!["/app"], 7));
}

fn two_collectors_do_not_disturb_each_other() {
    let sandbox = Sandbox::new();
    let mut worker = Worker::inside(&sandbox);
    let (first, second) =
        (count_calls(&sandbox, "-I 3ms"), count_calls(&sandbox, "-e page-faults -I 7ms --per-cpu"));
    worker.ask("repeat 100 call 10; nap 1 1000");
    assert_eq!(first.stop().total(&sandbox.path, CALLS), 1000);
    worker.ask("call 5");
    assert_eq!(second.stop().total(&sandbox.path, CALLS), 1005);
}

fn a_jump_of_the_wall_clock_costs_no_count() {
    use rustix::time::{ClockId, clock_gettime, clock_settime};
    let sandbox = Sandbox::new();
    let mut worker = Worker::inside(&sandbox);
    let run = count_calls(&sandbox, "-I 50ms");
    for seconds in [86_400, -86_400] {
        let mut now = clock_gettime(ClockId::Realtime);
        now.tv_sec += seconds;
        clock_settime(ClockId::Realtime, now).unwrap();
        worker.ask("call 10");
        run.await_report();
    }
    let rows = run.stop();
    assert_eq!(rows.total(&sandbox.path, CALLS), 20);
    assert!(rows.0.iter().all(|row| row.duration_ns < 60_000_000_000));
    assert!(!rows.0.is_sorted_by_key(|row| row.time.clone()));
}

/// Some kernels trace no switch away from process 1. The correction for that must not wait for a
/// report.
fn process_1_spoils_no_count_of_a_run_without_an_interval() {
    let sandbox = Sandbox::new();
    let run = count_calls(&sandbox, "-e minor-faults");
    inspect::await_second_hook(run.pid());
    // With several on a CPU, process 1 often hands it to another task than it took it from.
    let cpus = online_cpus().into_iter().take(4).flat_map(|cpu| [cpu; 4]);
    let mut workers = Vec::from_iter(cpus.map(|cpu| Worker::start().on_cpu(cpu)));
    let [a, b] = ["a", "b"].map(|name| sandbox.make(name));
    let steps = format!("repeat 200 {}; call 2003; {}; call 1000", enter(&a), enter(&b));
    let faults = |workers: &[Worker]| -> u64 {
        workers.iter().map(|worker| inspect::page_faults(worker.pid())).sum()
    };
    let (began, faults_before, mut turns) = (Instant::now(), faults(&workers), 0);
    while began.elapsed() < ms(5000) {
        workers.iter_mut().for_each(|worker| worker.tell(&steps));
        workers.iter_mut().for_each(Worker::rest);
        turns += 200 * workers.len() as u64;
    }
    let rows = run.stop();
    assert_eq!(
        [&a, &b].map(|cgroup| rows.total(&cgroup.path, CALLS)),
        [2003 * turns, 1000 * turns]
    );
    let (counted, own) =
        (rows.total(&sandbox.path, "minor-faults"), faults(&workers) - faults_before);
    assert!(counted <= own, "{counted} faults were counted, and the workers had {own}");
}
