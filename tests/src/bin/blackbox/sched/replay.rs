//! What a replay does.

use std::{fs, os::unix::fs::PermissionsExt as _};

use collector_tests::{
    cgroup::Sandbox,
    inspect,
    run::{collector, confined},
    sched::File,
    wait_until,
};
use rustix::process::{Pid, Signal, kill_process};

use super::MS;
use crate::assert_near;

tests! {
    a_move_to_another_cpuset_keeps_the_affinity needs Guest Cpuset TwoCpus,
    a_quota_slows_its_cgroup_alone_and_leaves_nothing needs Quota,
    tasks_are_real_threads_and_processes_that_keep_their_order,
    any_part_of_a_real_recording_replays_to_its_end needs Host,
    no_wake_up_is_lost_under_signals,
    no_worker_outlives_the_command,
    a_worker_that_is_killed_ends_the_replay,
    the_cgroups_are_rebuilt_for_the_counter_and_removed,
    a_script_as_people_save_it_needs_no_privilege,
    the_short_forms_run_nothing_and_a_mistake_has_its_line,
}

fn tasks_are_real_threads_and_processes_that_keep_their_order() {
    let script = File::of_script(&format!(
        "[producer/1];fork 2;fork 3;{}exit 0;end;[consumer/2];{}exit 7;end;[ticker/3];process 1;{}end",
        "burn 50ms;wake 2;".repeat(10),
        "wait 1;burn 1ms;".repeat(10),
        "sleep 10ms;burn 1ms;".repeat(20),
    ));
    let (again, table) = script.replayed("");
    let [producer, consumer, ticker] =
        ["producer", "consumer", "ticker"].map(|name| again.task(name));
    assert_eq!(
        (ticker.pid, consumer.ppid, consumer.exit_code),
        (producer.tid, producer.tid, Some(7))
    );
    assert_near("the producer's burn", producer.burn_ns, 500 * MS, 10.0);
    // It cannot end before the producer has made its last item.
    assert!(
        consumer.start_ns + consumer.burn_ns + consumer.sleep_ns + consumer.runqueue_ns
            >= producer.start_ns + 490 * MS
    );
    assert!(again.numbers(consumer.tid, "wait").contains(&producer.tid.into()));
    assert!(ticker.sleep_ns >= 180 * MS);
    assert!(
        ["burn\n", "runqueue-wait\n", "total time\n", "530ms"]
            .iter()
            .all(|text| table.contains(text)),
        "{table}"
    );
}

fn any_part_of_a_real_recording_replays_to_its_end() {
    let (file, mut random) = (File::new(), fastrand::Rng::with_seed(1));
    let workload = collector_tests::program("workload");
    let script = format!(
        "for i in 1 2 3; do seq 30000 | sort | tail -1 & {} 'thread thread fork nap 2 100'; done; wait",
        workload.display()
    );
    file.record("-- sh -c").arg(script).output().success();
    let tasks = file.tasks();
    assert!(tasks.len() >= 20);
    for _ in 0..20 {
        let chosen = random.choose_multiple(&tasks, 1 + random.clone().usize(..tasks.len()));
        let call = file.call(if random.bool() { "replay -p" } else { "replay" });
        call.args(chosen.iter().map(|task| format!("-s{}", task.tid))).output().success();
    }
}

/// The processes in a cgroup, once there are that many.
fn await_processes(sandbox: &Sandbox, count: usize) -> Vec<u32> {
    let all = || {
        Vec::from_iter(
            fs::read_to_string(sandbox.directory.join("cgroup.procs"))
                .unwrap()
                .lines()
                .map(|pid| pid.parse().unwrap()),
        )
    };
    wait_until("the workers run", || all().len() == count);
    all()
}

fn signal(pid: u32, signal: Signal) {
    let _ = kill_process(Pid::from_raw(pid as i32).unwrap(), signal);
}

fn no_wake_up_is_lost_under_signals() {
    // In turns, and then all the wake-ups before any wait.
    let [first, second] = ["wake 2;wait 2;", "wait 1;wake 1;"].map(|turn| turn.repeat(3000));
    let [wakes, waits] = ["wake 2;", "wait 1;"].map(|one| one.repeat(1000));
    let script = File::of_script(&format!(
        "[a/1];sleep 1s;{first}{wakes}end;[b/2];{second}sleep 50ms;{waits}end"
    ));
    let sandbox = Sandbox::new();
    let mut run = script.call("replay").arg("--under").arg(&sandbox.directory).spawn(None);
    let workers = await_processes(&sandbox, 2);
    while run.is_running() {
        for one in [Signal::STOP, Signal::USR1, Signal::ALARM, Signal::CONT] {
            workers.iter().for_each(|&pid| signal(pid, one));
        }
        std::thread::sleep(collector_tests::ms(2));
    }
    assert!(run.wait().success().stdout.contains("total time"));
}

const ENDLESS: &str = "[parent/1];fork 2;end;[orphan/2];burn 1h;end;[waiter/3];wait 4;end;[waker/4];sleep 1h;wake 3;end";

/// The three that are left once the parent has ended.
fn await_the_endless(sandbox: &Sandbox) -> Vec<u32> {
    let is_named = |pid: &u32| {
        fs::read_to_string(format!("/proc/{pid}/comm"))
            .is_ok_and(|name| ["orphan\n", "waiter\n", "waker\n"].contains(&&*name))
    };
    wait_until("the parent has ended", || {
        await_processes(sandbox, 3).iter().filter(|pid| is_named(pid)).count() == 3
    });
    await_processes(sandbox, 3)
}

fn no_worker_outlives_the_command() {
    for (way, code) in [(Signal::KILL, None), (Signal::INT, Some(0))] {
        let (sandbox, script) = (Sandbox::new(), File::of_script(ENDLESS));
        let run = script.call("replay").arg("--under").arg(&sandbox.directory).spawn(None);
        let workers = await_the_endless(&sandbox);
        let is_stopped = |&pid: &u32| {
            fs::read_to_string(format!("/proc/{pid}/status")).unwrap().contains("State:\tT")
        };
        run.signal(Signal::TSTP);
        wait_until("all are suspended", || workers.iter().chain([&run.pid()]).all(is_stopped));
        run.signal(Signal::CONT);
        wait_until("all go on", || !workers.iter().any(is_stopped));
        run.signal(way);
        assert_eq!(run.wait().code, code);
        wait_until("they have gone", || !workers.iter().any(|&pid| inspect::is_alive(pid)));
    }
}

fn a_worker_that_is_killed_ends_the_replay() {
    let (sandbox, script) = (Sandbox::new(), File::of_script(ENDLESS));
    let run = script.call("replay").arg("--under").arg(&sandbox.directory).spawn(None);
    signal(await_the_endless(&sandbox)[0], Signal::KILL);
    run.wait().fails(1, "has been killed");
    await_processes(&sandbox, 0);
}

fn the_cgroups_are_rebuilt_for_the_counter_and_removed() {
    let sandbox = Sandbox::new();
    let script = File::of_script(
        "[a/1];cgroup /shop/db;burn 400ms;fork 2;end;[b/2];cgroup /shop/a b%FF;burn 200ms;end",
    );
    let kept = sandbox.make("try/shop");
    let run = collector(format!("-e cpu-clock --depth all --cgroups {}", sandbox.path)).start();
    script.call("replay").arg("--under").arg(sandbox.directory.join("try")).output().success();
    let rows = run.stop();
    let [db, other] = ["db", "a b%FF"].map(|name| rows.total(&kept.at(name).path, "cpu-clock"));
    // The clock counts time that a hypervisor steals too, and the start-up comes before the move.
    assert!(db >= 300 * MS && other >= 150 * MS, "{db} {other}");
    assert!(kept.directory.exists() && !kept.at("db").directory.exists());
    script
        .call("replay")
        .arg("--under")
        .arg(script.directory())
        .output()
        .fails(2, "is not a cgroup");
}

fn a_script_as_people_save_it_needs_no_privilege() {
    let script = File::of_script(
        "\u{feff}[worker/2580]\r;\tBurn 36000000 \r;\r; sleep 5000000\r;exit 0\r;end",
    );
    fs::set_permissions(script.directory(), fs::Permissions::from_mode(0o755)).unwrap();
    let table = confined("--nobody", "sched replay").arg(script.path()).output().success().stdout;
    assert!(table.contains("36.0ms") && table.contains("burn of [worker/2580]"), "{table}");
}

fn the_short_forms_run_nothing_and_a_mistake_has_its_line() {
    let script = File::of_script(ENDLESS);
    assert!(
        script.call("replay -n").output().success().stdout.starts_with("4 tasks in 4 processes")
    );
    let part = script.call("replay -g -s wait*").output().success().says("1 wait was dropped");
    assert_eq!(part.stdout, "[waiter/3]\n    end\n");
    script.call("replay -s orhpan").output().fails(2, "did you mean orphan?");
    File::of_script("[a/1];;wait 2;end;[b/2];end")
        .call("replay")
        .output()
        .fails(2, "run:3: [a/1] would deadlock");

    let file = File::new();
    file.record("-- true").output().success();
    assert_eq!(file.call("replay -l").output().success().stdout, file.call("list").output().stdout);
}

fn a_quota_slows_its_cgroup_alone_and_leaves_nothing() {
    let script = File::of_script(
        "[a/1];cgroup /shop/batch;burn 200ms;end;[b/2];cgroup /shop/db;burn 50ms;end;[c/3];cgroup /shop;end;[d/4];end",
    );
    let run = script.call("replay --quota batch=0.1,db=max").spawn(None);
    let mount = collector_tests::cgroup::mount(Some("cpu"))
        .or(collector_tests::cgroup::mount(None))
        .unwrap();
    let top = mount.join(format!("collector-replay-{}", run.pid()));
    wait_until("the cgroups are made", || top.join("shop/batch").exists());
    let table = run.wait().success().stdout;
    let end = |cgroup: &str| {
        let line = table
            .lines()
            .find(|line| line.ends_with(&format!("total time of /shop/{cgroup}")))
            .expect(&table);
        line.split_whitespace().nth(1).unwrap().parse::<jiff::SignedDuration>().unwrap().as_millis()
    };
    assert!(end("batch") > 1500 && end("db") < end("batch") && !top.exists(), "{table}");
}

fn a_move_to_another_cpuset_keeps_the_affinity() {
    let (sandbox, script) = (Sandbox::new(), File::of_script(ENDLESS));
    sandbox.outside.write("cgroup.subtree_control", "+cpuset");
    assert!(sandbox.directory.join("cpuset.cpus").exists(), "the sandbox has no cpuset of its own");
    let _kept_off = collector_tests::KeptOff::cpu(1);
    let run = script.call("replay").arg("--under").arg(&sandbox.directory).spawn(None);
    for pid in await_the_endless(&sandbox) {
        let pid = rustix::process::Pid::from_raw(pid as i32);
        wait_until("it is off that CPU", || {
            !rustix::thread::sched_getaffinity(pid).unwrap().is_set(1)
        });
    }
    run.interrupt();
    sandbox.outside.write("cgroup.subtree_control", "-cpuset");
}
