//! `--state`, and `collector pause`.

use std::{
    fs,
    sync::atomic::{AtomicBool, Ordering::SeqCst},
    thread::{self, sleep},
    time::Duration,
};

use aya::maps::MapInfo;
use collector_tests::{
    cgroup::Sandbox,
    daemon::{Daemon, StateDir},
    inspect, program,
    rows::Rows,
    run::{collector, confined},
    wait_until,
    worker::{CALLS, Worker, enter},
};
use rustix::mount::{MountFlags, UnmountFlags, mount, unmount};

use crate::{assert_near, needs::Need, show};

tests! {
    a_restart_brings_no_dead_cgroup_back,
    a_pause_is_a_gap_in_the_store needs Host,
    what_runs_while_no_daemon_does_is_counted_under_its_name,
    kills_at_random_moments_lose_no_count_and_double_none,
    state_that_does_not_fit_is_replaced_with_the_reason,
    release_frees_the_kernel_side_but_not_under_a_running_daemon,
    a_full_disk_stops_no_counting_and_resumes_from_no_stale_total,
    a_pause_is_acknowledged_shows_and_ends_by_itself,
    a_pause_ends_with_its_command_however_that_ends,
    only_root_may_pause,
    a_colleague_gets_every_counter_during_a_pause needs ExactPmu,
}

fn what_runs_while_no_daemon_does_is_counted_under_its_name() {
    let (sandbox, state) = (Sandbox::new(), StateDir::new());
    let start = || Daemon::start(format!("-e {CALLS} {}", state.options()));
    let [stays, goes] = ["stays.service", "goes.service"].map(|name| sandbox.make(name));
    let daemon = start();
    Worker::inside(&stays).ask("call 1");
    daemon.run.interrupt().says("--release");

    let passes = sandbox.make("passes.service");
    for (cgroup, calls) in [(&stays, 10), (&goes, 100), (&passes, 1000)] {
        Worker::inside(cgroup).ask(format!("call {calls}"));
    }
    [&goes, &passes].iter().for_each(|cgroup| cgroup.remove());
    let daemon = start();
    let scrape = daemon.scrape();
    assert_eq!(
        [&stays, &goes, &passes, &sandbox].map(|one| scrape.count(&one.path, CALLS)),
        [11, 100, 1000, 1111].map(Some)
    );
    daemon.run.interrupt().says("going on from the saved state");
}

fn kills_at_random_moments_lose_no_count_and_double_none() {
    let (sandbox, state, mut random) =
        (Sandbox::new(), StateDir::new(), fastrand::Rng::with_seed(1));
    let file = state.directory().with_file_name("lifetimes.jsonl");
    // So many drains that most kills fall within one.
    let options = format!(
        "-e {CALLS} -I 1ms --cgroups {} --depth 1 --lifetimes {} {}",
        sandbox.path,
        file.display(),
        state.options()
    );
    let (kills, is_over) = (if Need::Host.is_met() { 100 } else { 8 }, AtomicBool::new(false));
    let first = Daemon::start(&options);
    inspect::await_second_hook(first.run.pid());
    let mut daemon = Some(first);
    let jobs = thread::scope(|scope| {
        let churn = scope.spawn(|| {
            let mut worker = Worker::inside(&sandbox);
            let job = |number: &u64| {
                let job = sandbox.make(number.to_string());
                worker.ask(format!(
                    "{}; call {}; {}; nap 1 2000",
                    enter(&job),
                    1 + number % 50,
                    enter(&sandbox)
                ));
                job.remove();
            };
            (0..).take_while(|_| !is_over.load(SeqCst)).inspect(job).count()
        });
        for _ in 0..kills {
            sleep(Duration::from_micros(random.u64(..20_000)));
            daemon.take().unwrap().kill();
            daemon = Some(Daemon::start(&options));
        }
        is_over.store(true, SeqCst);
        churn.join().unwrap()
    });
    show(format_args!("{kills} kills, {jobs} cgroups"));

    let (daemon, expected) = (daemon.unwrap(), || {
        (0..jobs as u64).map(|number| (sandbox.at(number.to_string()).path, 1 + number % 50))
    });
    let scrape = daemon.scrape();
    assert_eq!(scrape.count(&sandbox.path, CALLS), Some(expected().map(|(_, calls)| calls).sum()));
    expected()
        .for_each(|(path, calls)| assert_eq!(scrape.count(&path, CALLS), Some(calls), "{path}"));
    daemon.scrape();
    daemon.run.interrupt();
    let lifetimes = Rows::from_json(&fs::read_to_string(file).unwrap()).0;
    assert_eq!(lifetimes.len(), jobs);
    for (row, expected) in lifetimes.into_iter().zip(expected()) {
        assert_eq!((row.cgroup, row.value.unwrap()), expected);
    }
}

fn state_that_does_not_fit_is_replaced_with_the_reason() {
    let (sandbox, state, boot_id) =
        (Sandbox::new(), StateDir::new(), tempfile::NamedTempFile::new().unwrap());
    let (totals, mut worker) = (state.directory().join("totals"), Worker::inside(&sandbox));
    let usual = format!("serve -e {CALLS} {}", state.options());
    let reboot = format!("--bind {} /proc/sys/kernel/random/boot_id", boot_id.path().display());
    let older = || {
        let saved = fs::read(&totals).unwrap();
        Daemon::of(collector(&usual)).run.interrupt();
        fs::write(&totals, saved).unwrap();
    };
    let cases: [(&dyn Fn(), _, _); 6] = [
        (&|| {}, collector(&usual).words("-e cs"), "other events"),
        (&|| {}, collector(&usual).words("--max-cgroups 99"), "--max-cgroups"),
        (&|| {}, confined(&reboot, &usual), "rebooted"),
        (
            &|| fs::write(&totals, &fs::read(&totals).unwrap()[..99]).unwrap(),
            collector(&usual),
            "damaged",
        ),
        (
            &|| fs::remove_dir_all(state.bpffs().join("collector")).unwrap(),
            collector(&usual),
            "pins are gone",
        ),
        (&older, collector(&usual), "out of step"),
    ];
    for (harm, call, reason) in cases {
        let before = Daemon::of(collector(&usual));
        worker.ask("call 1000");
        before.run.interrupt();
        harm();
        let daemon = Daemon::of(call);
        worker.ask("call 3");
        assert_eq!(daemon.scrape().count(&sandbox.path, CALLS), Some(3), "{reason}");
        daemon.run.interrupt().says("replacing the saved state").says(reason);
    }
}

fn release_frees_the_kernel_side_but_not_under_a_running_daemon() {
    let state = StateDir::new();
    for release in [state.options(), format!("--bpffs {}", state.bpffs().display())] {
        let daemon = Daemon::start(format!("-e faults {}", state.options()));
        let maps: Vec<_> = inspect::maps(daemon.run.pid()).iter().map(MapInfo::id).collect();
        let left = || maps.iter().filter(|&&id| MapInfo::from_id(id).is_ok()).count();
        collector(format!("serve --listen 0 {}", state.options()))
            .output()
            .fails(1, "another daemon is using");
        collector(format!("serve --release {}", state.options())).output().fails(1, "still runs");
        daemon.kill();
        assert!(left() > 5);
        fs::remove_dir_all(state.directory()).unwrap();
        collector(format!("serve --release {release}")).output().success().says("msg=released");
        wait_until("the maps have gone, and with them the counters", || left() == 0);
    }
}

fn a_full_disk_stops_no_counting_and_resumes_from_no_stale_total() {
    let (sandbox, state) = (Sandbox::new(), StateDir::new());
    fs::create_dir(state.directory()).unwrap();
    mount("none", state.directory(), "tmpfs", MountFlags::empty(), c"size=1m").unwrap();
    let start = || Daemon::start(format!("-e {CALLS} {}", state.options()));
    let outcome = std::panic::catch_unwind(|| {
        let (daemon, mut worker) = (start(), Worker::inside(&sandbox));
        worker.ask("call 5");
        daemon.scrape();
        assert!(fs::write(state.directory().join("filler"), vec![0; 1 << 20]).is_err());
        worker.ask("call 5");
        // The file's last page has room for a few more saves.
        wait_until("a save fails", || {
            let scrape = daemon.scrape();
            assert_eq!(scrape.count(&sandbox.path, CALLS), Some(10));
            scrape.find("collector_errors_total", &[("part", "state")]).unwrap().value > 0.0
        });
        wait_until("it says so", || {
            daemon.run.stderr_so_far().contains("a restart would begin from zero")
        });
        worker.ask("call 5");
        assert_eq!(daemon.scrape().count(&sandbox.path, CALLS), Some(15));
        daemon.kill();
        // Whether the freed room let a later save through or not, it is never the stale 10.
        assert!(matches!(start().scrape().count(&sandbox.path, CALLS), Some(0 | 15)));
    });
    unmount(state.directory(), UnmountFlags::DETACH).unwrap();
    outcome.unwrap();
}

fn is_paused(daemon: &Daemon) -> bool {
    daemon.scrape().value("collector_paused") == 1.0
}

fn a_pause_is_acknowledged_shows_and_ends_by_itself() {
    let (sandbox, state) = (Sandbox::new(), StateDir::new());
    let start = || Daemon::start(format!("-e {CALLS} {}", state.options()));
    let mut worker = Worker::inside(&sandbox);
    // The counters that are paused are an earlier daemon's.
    start().kill();
    let daemon = start();
    worker.ask("call 1");
    daemon.pause("--for 1h").output().success().says("paused the daemon for 1h");
    worker.ask("call 10");
    assert!(is_paused(&daemon));
    daemon.pause("--end").output().success();
    worker.ask("call 100");

    daemon.pause("--for 50ms").output().success();
    wait_until("it counts again", || !is_paused(&daemon));
    worker.ask("call 1000");
    assert!(daemon.scrape().value("collector_paused_seconds_total") >= 0.05);
    daemon.pause("").output().success();
    daemon.kill();
    let daemon = start();
    worker.ask("call 10000");
    assert_eq!(daemon.scrape().count(&sandbox.path, CALLS), Some(11_101));
}

fn a_pause_ends_with_its_command_however_that_ends() {
    let daemon = Daemon::start("-e faults");
    assert_eq!(daemon.pause("-- sh -c").arg("exit 7").output().code, Some(7));
    wait_until("it counts again", || !is_paused(&daemon));
    daemon.pause("--end").output().success().says("no daemon was paused");
    daemon.pause("--for 1ms -- sleep 2").output().success().says("ended before the command did");
    let holder = daemon.pause("-- sleep 1000").spawn(None);
    wait_until("it is paused", || is_paused(&daemon));
    // Another's pause that ends does not end this one.
    daemon.pause("-- true").output().success();
    assert!(is_paused(&daemon));
    drop(holder);
    wait_until("it counts again", || !is_paused(&daemon));
}

fn only_root_may_pause() {
    let daemon = Daemon::start("-e cs");
    confined("--nobody DAC_OVERRIDE", "pause --run-dir")
        .arg(daemon.run_dir.path())
        .output()
        .fails(1, "only root");
    assert!(!is_paused(&daemon));
    collector("pause --run-dir /nonexistent").output().fails(1, "no daemon listens");
}

fn a_colleague_gets_every_counter_during_a_pause() {
    let six = |name: &str| {
        Vec::from_iter((0..6).map(|n| format!("instructions/name={name}{n}/"))).join(",")
    };
    let (sandbox, state) = (Sandbox::new(), StateDir::new());
    let start = || Daemon::start(format!("-e {{{}}} {}", six("ours"), state.options()));
    let colleague = format!(
        "stat -a -x, --log-fd 1 -e {{{}}} -- {}",
        six("theirs"),
        program("workload").display()
    );
    let share = |call: collector_tests::run::Call| {
        let text = call.words(&colleague).arg("loop 200000000").output().success().stdout;
        crate::stat::fields(&text)[0][4].parse::<f64>().unwrap()
    };
    for _its_own_counters_and_then_inherited_ones in 0..2 {
        let daemon = start();
        assert!(share(collector("")) < 75.0);
        assert_eq!(share(daemon.pause("--").arg(program("collector"))), 100.0);
        wait_until("it counts again", || !is_paused(&daemon));
        daemon.kill();
    }
    let daemon = start();
    Worker::inside(&sandbox).ask("loop 500000000");
    assert_near(
        "instructions",
        daemon.scrape().count(&sandbox.path, "ours0").unwrap(),
        500_000_000,
        1.0,
    );
}

fn a_restart_brings_no_dead_cgroup_back() {
    let (sandbox, state) = (Sandbox::new(), StateDir::new());
    let start = || Daemon::start(format!("-e cs --keep-dead 1ms {}", state.options()));
    let (daemon, gone) = (start(), sandbox.make("gone.service"));
    assert!(!daemon.scrape().info(&gone.path).is_empty());
    gone.remove();
    wait_until("it has gone", || daemon.scrape().info(&gone.path).is_empty());
    daemon.kill();
    let next = Daemon::start(format!("-e cs {}", state.options()));
    assert!(next.scrape().info(&gone.path).is_empty());
}

fn a_pause_is_a_gap_in_the_store() {
    let store = tempfile::tempdir().unwrap();
    let daemon = Daemon::start(format!("-e cpu-clock -I 100ms --store {}", store.path().display()));
    daemon.pause("-- sleep 1").output().success();
    wait_until("it counts again", || daemon.scrape().value("collector_paused") == 0.0);
    std::thread::sleep(collector_tests::ms(500));
    daemon.run.interrupt();
    let rows = collector("report --format json").arg(store.path()).output().success().rows();
    let all = rows.total("/", "cpu-clock") + rows.total("(idle)", "cpu-clock");
    let cpus = collector_tests::online_cpus().len() as u64;
    crate::assert_near("the CPUs' time", all, cpus * rows.one("/", "cpu-clock").duration_ns, 15.0);
}
