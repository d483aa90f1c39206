//! Counting processes.

use collector_tests::{
    cgroup::Sandbox,
    online_cpus, program,
    run::{Call, collector},
    wait_until,
    worker::{CALLS, Worker, shared_words},
};

use crate::stat::fields;

tests! {
    threads_that_exist_and_those_made_later_are_counted_and_kept,
    the_main_command_counts_the_descendants_that_exist_too,
    a_process_has_a_row_for_each_cpu needs TwoCpus,
    the_run_ends_when_its_target_does,
    threads_that_start_while_we_attach_are_counted_once,
    the_cgroup_of_a_process_is_found,
}

fn stat(options: String) -> collector_tests::run::Run {
    collector(format!("stat -x, -e {CALLS} {options}")).start_as_it_is(None)
}

fn calls(run: collector_tests::run::Run) -> u64 {
    fields(&run.interrupt().stderr)[0][0].parse().unwrap()
}

fn threads_that_exist_and_those_made_later_are_counted_and_kept() {
    let (mut worker, directory) = (Worker::start(), tempfile::tempdir().unwrap());
    // This thread waits at a FIFO until we let it go on.
    let gate = directory.path().join("gate");
    rustix::fs::mkfifoat(rustix::fs::CWD, &gate, rustix::fs::Mode::RWXU).unwrap();
    let thread = worker.ask(format!("beside write {}; call 4000", gate.display()));
    let pid = worker.pid();
    let runs = [
        format!("-p {pid}"),
        format!("-p {pid} --no-inherit"),
        format!("-t {pid}"),
        format!("-t {thread}"),
    ]
    .map(stat);
    let main = collector(format!("-e {CALLS} -I 20ms -p {pid}")).start();

    std::fs::read(&gate).unwrap();
    wait_until("the thread has ended", || {
        !std::path::Path::new(&format!("/proc/{pid}/task/{thread}")).exists()
    });
    ["call 1", "thread call 20", "fork thread call 300"]
        .into_iter()
        .for_each(|steps| _ = worker.ask(steps));
    let [all, own, first, second] = runs;
    assert_eq!([all, own, first].map(calls), [4321, 4001, 321]);
    assert_eq!(fields(&second.wait().success().stderr)[0][0], "4000");
    let rows = main.stop();
    assert_eq!(rows.total("", CALLS), 4321);
    assert!(rows.0.iter().all(|row| row.pid == Some(pid) && row.status == "counted"));
    collector(format!("-d 1ms -p {pid} --cgroups /")).output().fails(2, "cannot be used with");
}

fn the_main_command_counts_the_descendants_that_exist_too() {
    let mut child = Worker::start();
    let (parent, pid) = (std::process::id(), child.pid());
    let run = collector(format!("-e {CALLS} -p {parent},{pid}")).start();
    let only_parent = collector(format!("-e {CALLS} -p {parent}")).start();
    child.ask("call 50");
    (0..3).for_each(|_| _ = rustix::process::getppid());

    assert_eq!(only_parent.stop().total("", CALLS), 53);
    let ended = run.interrupt();
    assert!(ended.stdout.contains("\"cgroup\":null"));
    let mut rows: Vec<_> = ended
        .rows()
        .0
        .iter()
        .map(|row| (row.value.unwrap(), row.self_value.unwrap(), row.pid.unwrap()))
        .collect();
    rows.sort_unstable();
    assert_eq!(rows, [(50, 50, pid), (53, 3, parent)]);
}

fn a_process_has_a_row_for_each_cpu() {
    let (mut worker, cpus) = (Worker::start(), online_cpus());
    let run =
        collector(format!("-e {CALLS} --per-cpu -C {},{} -p {}", cpus[0], cpus[1], worker.pid()))
            .start();
    worker.ask(format!("pin {}; call 5; burn 20; pin {}; call 60; burn 20", cpus[0], cpus[1]));
    let rows: Vec<_> = run
        .stop()
        .0
        .into_iter()
        .map(|row| (row.cpu.unwrap(), row.value.unwrap(), row.status))
        .collect();
    assert_eq!(rows, [(cpus[0], 5, "counted".into()), (cpus[1], 60, "counted".into())]);
}

fn the_run_ends_when_its_target_does() {
    let mut worker = Worker::start();
    let (stat, main) = (
        stat(format!("-p {}", worker.pid())),
        collector(format!("-e {CALLS} -p {}", worker.pid())).start(),
    );
    worker.ask("call 6");
    // It stays a zombie, since nobody waits for it yet.
    rustix::process::kill_process(
        rustix::process::Pid::from_raw(worker.pid() as i32).unwrap(),
        rustix::process::Signal::KILL,
    )
    .unwrap();
    assert_eq!(fields(&stat.wait().success().stderr)[0][0], "6");
    assert_eq!(main.wait().success().rows().total("", CALLS), 6);
}

fn threads_that_start_while_we_attach_are_counted_once() {
    let (file, mut attached) = (tempfile::NamedTempFile::new().unwrap(), 0);
    let [go, done] = shared_words(file.path());
    for _ in 0..10 {
        [go, done].iter().for_each(|word| word.store(0, std::sync::atomic::Ordering::SeqCst));
        // Threads start without pause around the attach. Each waits for the word, then makes a
        // call.
        let steps = format!("repeat 150 beside await {}; call 1", file.path().display());
        let target = Call(std::process::Command::new(program("workload")))
            .args([&steps, "nap 1 100000000"])
            .spawn(None);
        let run = stat(format!("-p {}", target.pid()));
        let threads = || std::fs::read_dir(format!("/proc/{}/task", target.pid())).unwrap().count();
        wait_until("all have started", || threads() == 151);
        go.store(1, std::sync::atomic::Ordering::SeqCst);
        wait_until("all have ended", || threads() == 1);

        let ended = run.interrupt();
        let count: u64 = fields(&ended.stderr).last().unwrap()[0].parse().unwrap();
        let has_warned = ended.stderr.contains("may be missed");
        // The documented limit: at most one thread's clone can span the whole attach.
        assert!(count <= 150 && (count >= 149 || has_warned), "{ended:?}");
        attached += u32::from(count == 150);
    }
    crate::show(format_args!("{attached} of 10 exact"));
}

fn the_cgroup_of_a_process_is_found() {
    let sandbox = Sandbox::new();
    let mut workers = [(); 2].map(|()| Worker::inside(&sandbox));
    let run = collector(format!("-e {CALLS} --cgroup-of {}", workers[0].pid())).start();
    workers[1].ask("call 9");
    let rows = run.stop();
    assert_eq!((rows.cgroups(), rows.total(&sandbox.path, CALLS)), (vec![&*sandbox.path], 9));
    collector("--cgroup-of 4194303").output().fails(2, "no process 4194303");
}
