//! The daemon's files: the state, the lifetimes and the store, through kills, upgrades and bad
//! disks.

use std::{fs, path::Path, thread::sleep, time::Duration};

use collector_tests::{
    cgroup::Sandbox,
    daemon::{Daemon, StateDir},
    disk::{Disk, FreezableDisk},
    inspect, ms,
    rows::Rows,
    run::{collector, confined},
    wait_until,
    worker::{CALLS, Worker, enter},
};
use rustix::process::Signal;

use crate::{needs::Need, show};

tests! {
    the_store_holds_every_count_once_through_kills,
    a_job_that_ends_during_a_restart_has_its_steps_counts needs Host,
    a_job_that_ends_just_before_the_stop_has_its_lifetime,
    lifetimes_that_wait_for_a_full_disk_survive_a_rotation,
    lifetimes_that_are_lost_at_the_stop_are_logged_and_fail_the_exit,
    lifetimes_that_wait_at_the_stop_are_written_by_the_next_daemon,
    a_frozen_disk_holds_up_neither_http_nor_a_stop needs Freezer,
    a_save_that_is_merely_slow_costs_nothing needs Freezer,
    a_reload_moves_the_lifetimes_off_a_frozen_disk needs Freezer,
    a_state_that_has_filled_its_own_disk_is_rewritten needs Host,
    a_stop_leaves_nothing_to_be_stored_twice,
    an_upgrade_that_could_not_save_is_not_repeated needs V2,
    the_state_is_written_in_proportion_to_what_changed,
    an_upgrade_keeps_the_totals_and_the_lifetimes_of_the_first_release needs V2,
    a_reload_that_cannot_start_a_thread_changes_nothing needs Host,
}

/// Runs `count` jobs of one call each, named by `prefix` and a number, and removes them.
fn run_jobs(sandbox: &Sandbox, prefix: &str, count: usize) {
    let mut worker = Worker::inside(sandbox);
    for number in 0..count {
        let job = sandbox.make(format!("{prefix}{number}"));
        worker.ask(format!("{}; call 1; {}", enter(&job), enter(sandbox)));
        job.remove();
    }
}

fn lifetimes_in(file: &Path) -> Rows {
    Rows::from_csv(&fs::read_to_string(file).unwrap())
}

fn lifetimes_options(sandbox: &Sandbox, file: &Path) -> String {
    format!("-e {CALLS} --cgroups {}/* --lifetimes {}", sandbox.path, file.display())
}

fn errors(daemon: &Daemon, part: &str) -> f64 {
    daemon.scrape().find("collector_errors_total", &[("part", part)]).unwrap().value
}

/// Leaves the lifetimes of 100 jobs closed, and most of them waiting for the full disk.
fn fill_and_run_jobs(daemon: &Daemon, sandbox: &Sandbox, disk: &Disk) -> std::path::PathBuf {
    inspect::await_second_hook(daemon.run.pid());
    run_jobs(sandbox, "first", 1);
    sleep(ms(50));
    daemon.scrape();
    let ballast = disk.fill();
    run_jobs(sandbox, "job", 100);
    sleep(ms(50));
    wait_until("a write has failed", || errors(daemon, "lifetimes") > 0.0);
    ballast
}

fn the_store_holds_every_count_once_through_kills() {
    let sandbox = Sandbox::new();
    let mut random = fastrand::Rng::with_seed(1);
    let mut worker = Worker::inside(&sandbox);
    // An interval that only the stop ends, and intervals so short that kills fall within a write.
    for (interval, kills) in [("1h", 2), ("5ms", if Need::Host.is_met() { 30 } else { 3 })] {
        let state = StateDir::new();
        let store = state.directory().with_file_name("store");
        let options = format!(
            "-e {CALLS} -I {interval} --cgroups {} --store {} {}",
            sandbox.path,
            store.display(),
            state.options()
        );
        let mut daemon = Daemon::start(&options);
        for _ in 0..kills {
            worker.ask("call 1");
            daemon.scrape();
            worker.ask("call 10");
            sleep(Duration::from_micros(random.u64(..10_000)));
            daemon.kill();
            worker.ask("call 100");
            daemon = Daemon::start(&options);
        }
        assert_eq!(daemon.scrape().count(&sandbox.path, CALLS), Some(111 * kills));
        daemon.run.interrupt();
        let report = collector("report --format json").arg(&store).output().success();
        assert_eq!(report.rows().total(&sandbox.path, CALLS), 111 * kills, "-I {interval}");
        assert_eq!(report.stderr, "", "the intervals adjoin");
    }
}

fn a_job_that_ends_during_a_restart_has_its_steps_counts() {
    let sandbox = Sandbox::new();
    let state = StateDir::new();
    let file = state.directory().with_file_name("lifetimes.csv");
    // A longer walk at the start gives the jobs more time to end during it.
    for branch in 0..30 {
        sandbox.make(format!("idle{branch}")).make_many(40);
    }
    let jobs = sandbox.make("jobs");
    let options = format!(
        "-e {CALLS} --cgroups {}/* --lifetimes {} {}",
        jobs.path,
        file.display(),
        state.options()
    );
    let mut daemon = Daemon::start(&options);
    inspect::await_second_hook(daemon.run.pid());
    let count = std::thread::scope(|scope| {
        let restarts = scope.spawn(|| {
            for _ in 0..15 {
                daemon.run.interrupt();
                daemon = Daemon::start(&options);
            }
            daemon
        });
        let mut worker = Worker::inside(&sandbox);
        let mut count = 0;
        while !restarts.is_finished() {
            let job = jobs.make(count.to_string());
            sleep(ms(2));
            let step = job.make("step");
            worker.ask(format!("{}; call 1000; {}", enter(&step), enter(&sandbox)));
            step.remove();
            job.remove();
            count += 1;
        }
        sleep(ms(50));
        restarts.join().unwrap().run.interrupt();
        count
    });
    show(format_args!("{count} jobs"));
    let values: Vec<_> = lifetimes_in(&file).0.iter().map(|row| row.value).collect();
    assert_eq!(values, vec![Some(1000); count]);
}

fn a_job_that_ends_just_before_the_stop_has_its_lifetime() {
    let sandbox = Sandbox::new();
    let directory = tempfile::tempdir().unwrap();
    let file = directory.path().join("lifetimes.csv");
    let daemon = Daemon::start(lifetimes_options(&sandbox, &file));
    run_jobs(&sandbox, "job", 1);
    daemon.run.interrupt();
    assert_eq!(lifetimes_in(&file).total(&sandbox.at("job0").path, CALLS), 1);
}

fn lifetimes_that_wait_for_a_full_disk_survive_a_rotation() {
    let sandbox = Sandbox::new();
    let disk = Disk::new();
    let [file, rotated] = ["lifetimes.csv", "lifetimes.1.csv"].map(|name| disk.path().join(name));
    let daemon = Daemon::start(lifetimes_options(&sandbox, &file));
    let ballast = fill_and_run_jobs(&daemon, &sandbox, &disk);
    fs::rename(&file, &rotated).unwrap();
    assert!(daemon.reload().contains("msg=reloaded"));
    fs::remove_file(ballast).unwrap();
    assert_eq!(daemon.scrape().value("collector_lost_lifetime_rows_total"), 0.0);
    daemon.run.interrupt();

    // Each file has its header, and only whole rows.
    let rows = [rotated, file].map(|file| lifetimes_in(&file).0).concat();
    let expected = (0..100).map(|number| sandbox.at(format!("job{number}")).path);
    assert!(rows[1..].iter().map(|row| row.cgroup.clone()).eq(expected));
}

fn lifetimes_that_are_lost_at_the_stop_are_logged_and_fail_the_exit() {
    let sandbox = Sandbox::new();
    let disk = Disk::new();
    let file = disk.path().join("lifetimes.csv");
    let daemon = Daemon::start(lifetimes_options(&sandbox, &file));
    fill_and_run_jobs(&daemon, &sandbox, &disk);
    daemon.run.signal(Signal::TERM);
    let ended = daemon.run.wait();
    let lost = 101 - lifetimes_in(&file).0.len();
    ended.fails(1, &format!("{lost} rows of --lifetimes were lost"));
}

fn lifetimes_that_wait_at_the_stop_are_written_by_the_next_daemon() {
    let sandbox = Sandbox::new();
    let disk = Disk::new();
    let state = StateDir::new();
    let file = disk.path().join("lifetimes.csv");
    let options = format!("{} {}", lifetimes_options(&sandbox, &file), state.options());
    let daemon = Daemon::start(&options);
    let ballast = fill_and_run_jobs(&daemon, &sandbox, &disk);
    daemon.run.interrupt().says("not written yet");
    fs::remove_file(ballast).unwrap();
    // Even one that cannot go on from the saved counts.
    Daemon::start(format!("{options} --max-cgroups 999")).run.interrupt().says("replacing");
    assert_eq!(lifetimes_in(&file).0.len(), 101);

    // Rows that have been written are not written again, although a new file does not show them.
    fs::remove_file(&file).unwrap();
    Daemon::start(format!("{options} --max-cgroups 999")).run.interrupt();
    assert_eq!(fs::read(&file).unwrap(), b"");
}

fn a_frozen_disk_holds_up_neither_http_nor_a_stop() {
    let sandbox = Sandbox::new();
    let state = StateDir::new();
    let disk = FreezableDisk::new();
    let on_disk = |name| disk.path().join(name).display().to_string();
    let options = format!(
        "-e {CALLS} -I 100ms --cgroups {} --depth 1 --lifetimes {} --store {} --state {} --bpffs {}",
        sandbox.path,
        on_disk("lifetimes.csv"),
        on_disk("store"),
        on_disk("state"),
        state.bpffs().display()
    );
    let daemon = Daemon::start(&options);
    let freeze_and_count = |daemon: &Daemon, prefix, expected| {
        // Before the freeze: a scrape waits for the save, so its answer may already show the stall.
        let errors_before = errors(daemon, "state");
        let frozen = disk.freeze();
        run_jobs(&sandbox, prefix, 3);
        wait_until("the save has stalled", || errors(daemon, "state") > errors_before);
        run_jobs(&sandbox, &format!("{prefix}-later"), 2);
        assert_eq!(daemon.get("/healthz", &[]).status, 200);
        assert_eq!(daemon.scrape().count(&sandbox.path, CALLS), Some(expected));
        frozen
    };

    // A disk that recovers has cost nothing.
    drop(freeze_and_count(&daemon, "first", 5));
    wait_until("it saves again", || daemon.run.stderr_so_far().contains("being saved again"));
    wait_until("the lifetimes are written", || {
        fs::read_to_string(on_disk("lifetimes.csv")).unwrap().lines().count() == 6
    });
    daemon.kill();
    let daemon = Daemon::start(&options);

    let frozen = freeze_and_count(&daemon, "second", 10);
    daemon.run.signal(Signal::TERM);
    // The threads that write cannot end before the disk thaws, so the process cannot be reaped yet.
    let status = format!("/proc/{}/status", daemon.run.pid());
    wait_until("its main thread has ended", || {
        fs::read_to_string(&status).unwrap().contains("State:\tZ")
    });
    drop(frozen);
    daemon.run.wait().fails(1, "rows of --lifetimes were lost");

    // Totals that are older than those that were exported are never resumed.
    let daemon = Daemon::start(&options);
    assert_eq!(daemon.scrape().count(&sandbox.path, CALLS), Some(0));
    daemon.run.interrupt().says("could not save it");
}

fn a_save_that_is_merely_slow_costs_nothing() {
    let sandbox = Sandbox::new();
    let state = StateDir::new();
    let disk = FreezableDisk::new();
    let options = format!(
        "-e {CALLS} -I 1h --state {} --bpffs {}",
        disk.path().display(),
        state.bpffs().display()
    );
    let daemon = Daemon::start(&options);
    Worker::inside(&sandbox).ask("call 5");
    let frozen = disk.freeze();
    daemon.scrape();
    wait_until("the save has stalled", || daemon.run.stderr_so_far().contains("cannot save"));
    drop(frozen);
    wait_until("it has finished", || daemon.run.stderr_so_far().contains("being saved again"));
    daemon.kill();
    assert_eq!(Daemon::start(&options).scrape().count(&sandbox.path, CALLS), Some(5));
}

fn a_reload_moves_the_lifetimes_off_a_frozen_disk() {
    let sandbox = Sandbox::new();
    let disk = FreezableDisk::new();
    let directory = tempfile::tempdir().unwrap();
    let [config, healthy] = ["c.toml", "l.csv"].map(|name| directory.path().join(name));
    let configure = |file: &Path| fs::write(&config, format!("lifetimes = {file:?}")).unwrap();
    configure(&disk.path().join("l.csv"));
    let daemon = Daemon::start(format!(
        "-e {CALLS} --cgroups {}/* --config {}",
        sandbox.path,
        config.display()
    ));
    let frozen = disk.freeze();
    run_jobs(&sandbox, "job", 3);
    sleep(ms(50));
    daemon.scrape();
    configure(&healthy);
    assert!(daemon.reload().contains("msg=reloaded"));
    wait_until("they are in the new file", || {
        fs::read_to_string(&healthy).unwrap().lines().count() == 4
    });
    drop(frozen);
    daemon.run.interrupt().says("has stalled");
}

fn a_state_that_has_filled_its_own_disk_is_rewritten() {
    let sandbox = Sandbox::new();
    let state = StateDir::new();
    let disk = Disk::new();
    let options = format!(
        "-e {CALLS} -I 1ms --state {} --bpffs {}",
        disk.path().display(),
        state.bpffs().display()
    );
    let daemon = Daemon::start(&options);
    Worker::inside(&sandbox).ask("call 5");
    wait_until("the file has grown", || {
        fs::metadata(disk.path().join("totals")).unwrap().len() > 200_000
    });
    disk.fill();
    wait_until("it saves again", || daemon.run.stderr_so_far().contains("being saved again"));
    daemon.run.interrupt();
    assert_eq!(Daemon::start(&options).scrape().count(&sandbox.path, CALLS), Some(5));
}

fn a_stop_leaves_nothing_to_be_stored_twice() {
    let sandbox = Sandbox::new();
    let state = StateDir::new();
    let stores = ["old", "new"].map(|name| state.directory().with_file_name(name));
    for store in &stores {
        let daemon = Daemon::start(format!(
            "-e {CALLS} -I 1h --store {} {}",
            store.display(),
            state.options()
        ));
        Worker::inside(&sandbox).ask("call 5");
        daemon.run.interrupt();
        let rows = collector("report --format json").arg(store).output().success().rows();
        assert_eq!(rows.total(&sandbox.path, CALLS), 5);
    }
}

fn the_state_is_written_in_proportion_to_what_changed() {
    let sandbox = Sandbox::new();
    let state = StateDir::new();
    let cgroups = sandbox.make("x".repeat(200)).make_many(500);
    let daemon = Daemon::start(format!("-e {CALLS} -I 1h {}", state.options()));
    let file = state.directory().join("totals");
    let before = fs::read(&file).unwrap();
    assert!(before.len() > 300_000, "the first save has every cgroup");
    Worker::inside(&cgroups[0]).ask("call 1");
    for _ in 0..10 {
        daemon.scrape();
    }
    daemon.run.interrupt();
    let after = fs::read(&file).unwrap();
    let appended = after.strip_prefix(&before[..]).expect("the file is only appended to").len();
    show(format_args!("{appended} bytes for 10 scrapes, after {}", before.len()));
    assert!((1..before.len() / 5).contains(&appended));
}

/// Release 0.1.0 saved this with `-e page-faults -C 0 --cgroups 'sample/*' --lifetimes l.csv` on a
/// full disk. `/sample/ended` had been removed, and its row was waiting. `/sample/running` had not.
const FIRST_RELEASE_STATE: &[u8] = include_bytes!("../../../../collector/samples/state-1.pending");
const ENDED_FAULTS: u64 = 50;
const RUNNING_FAULTS: u64 = 100;

/// A directory with that state, and a way to start a daemon that takes it for one of this boot.
fn first_release_state(state: &StateDir, lifetimes: &Path) -> impl Fn() -> Daemon {
    fs::create_dir(state.directory()).unwrap();
    fs::write(state.directory().join("totals"), FIRST_RELEASE_STATE).unwrap();
    let boot_id = state.directory().with_file_name("boot_id");
    // The id follows the first line and its own length.
    fs::write(&boot_id, &FIRST_RELEASE_STATE["collector state 1\n".len() + 1..][..36]).unwrap();
    move || {
        let same_boot = format!("--bind {} /proc/sys/kernel/random/boot_id", boot_id.display());
        let options = "serve -e page-faults -C 0 --cgroups sample/* --keep-dead 3650d --lifetimes";
        Daemon::of(confined(same_boot, options).arg(lifetimes).words(state.options()))
    }
}

fn an_upgrade_that_could_not_save_is_not_repeated() {
    let state = StateDir::new();
    let file = state.directory().with_file_name("l.csv");
    let start = first_release_state(&state, &file);
    // No new file can be written while this is in its place.
    let obstacle = state.directory().join("totals.new");
    fs::create_dir(&obstacle).unwrap();
    start().run.interrupt().says("cannot save");
    fs::remove_dir(obstacle).unwrap();
    start().run.interrupt().says("replacing the saved state");
    assert_eq!(lifetimes_in(&file).0.len(), 2);
}

fn an_upgrade_keeps_the_totals_and_the_lifetimes_of_the_first_release() {
    let state = StateDir::new();
    let file = state.directory().with_file_name("l.csv");
    let start = first_release_state(&state, &file);
    let expected = [("/sample/ended", ENDED_FAULTS), ("/sample/running", RUNNING_FAULTS)];
    for log in ["could not be taken over", "going on from the saved state"] {
        let daemon = start();
        let scrape = daemon.scrape();
        for (cgroup, faults) in expected {
            assert_eq!(scrape.count(cgroup, "page-faults"), Some(faults));
        }
        daemon.run.interrupt().says(log);
        let rows = lifetimes_in(&file).0;
        let rows: Vec<_> = rows.iter().map(|row| (&*row.cgroup, row.value.unwrap())).collect();
        assert_eq!(rows, expected);
    }
}

fn a_reload_that_cannot_start_a_thread_changes_nothing() {
    let sandbox = Sandbox::new();
    let [old, new] = ["old", "new"].map(|name| sandbox.make(name));
    let limited = match collector_tests::cgroup::mount(Some("pids")) {
        Some(v1) => Sandbox::under(&v1),
        None => {
            let v2 = collector_tests::cgroup::mount(None).unwrap();
            fs::write(v2.join("cgroup.subtree_control"), "+pids").unwrap();
            Sandbox::under(&v2)
        }
    };
    let directory = tempfile::tempdir().unwrap();
    let config = directory.path().join("c.toml");
    let configure = |cgroup: &str, token| {
        fs::write(&config, format!("cgroups = ['{cgroup}']\ntoken-file = 'token'")).unwrap();
        fs::write(directory.path().join("token"), token).unwrap();
    };
    configure(&old.path, "old");
    let daemon = Daemon::start(format!("-e cs --config {}", config.display()));
    limited.write("cgroup.procs", daemon.run.pid());
    let threads = fs::read_dir(format!("/proc/{}/task", daemon.run.pid())).unwrap().count();
    configure(&new.path, "new");
    let exported = |token| {
        let answer = daemon.get("/metrics", &[&format!("Authorization: Bearer {token}")]);
        [&old, &new].map(|cgroup| answer.text().contains(&cgroup.path))
    };
    // No thread at all, and then the reload's own but none for the labels.
    for spare in [0, 1] {
        limited.write("pids.max", threads + spare);
        assert!(daemon.reload().contains("the old configuration stays"));
        assert_eq!([exported("old"), exported("new")], [[true, false], [false, false]]);
    }
    limited.write("pids.max", "max");
    assert!(daemon.reload().contains("msg=reloaded"));
    assert_eq!([exported("old"), exported("new")], [[false, false], [false, true]]);
}
