//! What a recording holds.

use std::{
    fs,
    io::{self, PipeReader, PipeWriter, Read as _, Write as _},
    net::{TcpListener, TcpStream},
    process::Command,
    thread,
    time::Instant,
};

use collector_tests::{
    cgroup::Sandbox,
    inspect, ms, online_cpus, program,
    run::{Call, Run},
    sched::File,
    wait_until,
    worker::{Pair, Worker, enter},
};
use rustix::process::Signal;

use super::MS;
use crate::assert_near;

tests! {
    two_spinners_on_one_cpu_have_one_burn_each,
    a_timer_ends_a_sleep_whichever_task_it_interrupts,
    a_pipe_makes_two_tasks_wait_for_each_other,
    threads_that_exist_have_their_names_and_loopback_is_a_dependency,
    a_command_is_recorded_with_its_descendants_and_nothing_else,
    a_cgroup_that_comes_and_goes_is_chosen_and_named,
    lost_events_are_marked_and_make_no_false_burn_or_sleep,
    a_recorder_that_is_killed_leaves_a_file_that_opens,
    nothing_is_recorded_or_invented_while_control_has_disabled_it,
    a_child_that_is_forked_while_disabled_is_recorded_after_enable,
    a_recording_that_stops_while_disabled_ends_where_it_was_disabled,
    the_parents_exit_stops_a_recording_and_its_workload,
    perfettos_own_definitions_decode_the_timeline needs Perfetto,
}

fn two_spinners_on_one_cpu_have_one_burn_each() {
    let (sandbox, file) = (Sandbox::new(), File::new());
    let mut spinners = [(); 2].map(|()| Worker::inside(&sandbox).on_cpu(online_cpus()[0]));
    let used = spinners.each_mut().map(|spinner| {
        spinner.tell("spin");
        (spinner.pid(), inspect::cpu_time(spinner.pid()))
    });
    wait_until("both spin", || {
        used.iter().all(|&(pid, before)| inspect::cpu_time(pid) > before + ms(50))
    });
    file.record(format!("-d 500ms --cgroups {}", sandbox.path))
        .output()
        .success()
        .says("recorded 2 tasks");
    let tasks = file.tasks();
    for (task, other) in tasks.iter().zip(tasks.iter().rev()) {
        assert_eq!(file.statements(task.tid), [("burn".into(), task.burn_ns)]);
        assert_eq!(
            (&*task.name, task.ppid, &task.cgroup, task.sleep_ns),
            ("workload", std::process::id(), &sandbox.path, 0)
        );
        // While one burned the other waited, and perhaps for longer.
        assert!(
            task.burn_ns > 0 && task.start_ns + task.runqueue_ns >= other.burn_ns * 9 / 10,
            "{tasks:?}"
        );
    }
}

fn a_timer_ends_a_sleep_whichever_task_it_interrupts() {
    let (sandbox, file) = (Sandbox::new(), File::new());
    let [mut spinner, mut sleeper] =
        [(); 2].map(|()| Worker::inside(&sandbox).on_cpu(online_cpus()[0]));
    spinner.tell("spin");
    let run = file.record(format!("--cgroups {}", sandbox.path)).start_as_it_is(None);
    sleeper.ask("repeat 30 burn 2; nap 1 10000");
    sleeper.rest();
    run.interrupt();
    assert_eq!(
        [file.numbers(sleeper.pid(), "wait"), file.numbers(spinner.pid(), "wake")],
        [[0u64; 0]; 2]
    );
    let [sleep, burn] = ["sleep", "burn"].map(|word| {
        let mut times = file.numbers(sleeper.pid(), word);
        // The first sleep is the one before it was told to begin.
        assert!((28..=33).contains(&times.len()), "{word} {times:?}");
        times.sort_unstable();
        times[times.len() / 2]
    });
    assert_near("a sleep", sleep, 10 * MS, 20.0);
    assert_near("a burn", burn, 2 * MS, 50.0);
}

fn a_pipe_makes_two_tasks_wait_for_each_other() {
    let (sandbox, file) = (Sandbox::new(), File::new());
    let [server, client] = [(); 2].map(|()| Worker::inside(&sandbox).on_cpu(online_cpus()[0]));
    let (ids, mut pair) = ([server.pid(), client.pid()], Pair::new(server, client));
    let run = file.record(format!("-p {},{}", ids[0], ids[1])).start_as_it_is(None);
    pair.play(1, 1000, "wall");
    run.interrupt();
    let waits = ids.map(|id| file.numbers(id, "wait"));
    assert!(waits[0].len() + waits[1].len() >= 990, "{waits:?}");
    for ((id, other), waits) in ids.into_iter().zip(ids.into_iter().rev()).zip(waits) {
        assert!(waits.iter().all(|&waker| waker == u64::from(other)));
        assert_eq!(file.numbers(other, "wake"), vec![u64::from(id); waits.len()]);
    }
    let alone = file
        .call(&format!("script -s {}", ids[1]))
        .output()
        .success()
        .says("were dropped")
        .says("--preserve-timing");
    assert!(!alone.stdout.contains("wait") && !alone.stdout.contains("wake"));
    file.call("replay").output().success();
}

fn threads_that_exist_have_their_names_and_loopback_is_a_dependency() {
    let (file, listener) = (File::new(), TcpListener::bind("127.0.0.1:0").unwrap());
    let mut near = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    let mut far = listener.accept().unwrap().0;
    let echo = move || {
        while far.read(&mut [0]).unwrap() == 1 {
            far.write_all(&[0]).unwrap()
        }
    };
    let echo = thread::Builder::new().name("=e\x1b] #/".into()).spawn(echo).unwrap();
    let mut trip = || {
        near.write_all(&[0]).and_then(|()| near.read_exact(&mut [0])).unwrap();
        thread::sleep(ms(2));
    };
    trip();
    let mut child = Worker::start();
    let run = file.record(format!("-p {}", std::process::id())).start_as_it_is(None);
    (0..100).for_each(|_| trip());
    child.ask("call 1");
    run.interrupt();
    drop(near);
    echo.join().unwrap();

    let thread = file.task("%3De%1B] #/");
    assert_eq!(
        (thread.pid, thread.ppid),
        (std::process::id(), std::os::unix::process::parent_id())
    );
    assert_eq!(
        (file.task("workload").tid, file.task("workload").ppid),
        (child.pid(), std::process::id())
    );
    // A packet is now and then left to a kernel thread.
    assert!(file.numbers(thread.tid, "wait").len() >= 50, "{:?}", file.statements(thread.tid));
    assert!(file.tasks().iter().all(|task| task.name != "collector"));
}

fn a_command_is_recorded_with_its_descendants_and_nothing_else() {
    let (file, mut stranger) = (File::new(), Worker::start());
    stranger.tell("repeat 100000 nap 1 1000");
    let script =
        format!("{} 'thread burn 60' 'fork burn 30'; exit 3", program("workload").display());
    assert_eq!(file.record("-- sh -c").arg(script).output().code, Some(3));
    let [shell, main, thread, child] = &file.tasks()[..] else { panic!("{:?}", file.tasks()) };
    assert_eq!(
        (&*shell.name, shell.exit_code, &*main.name, main.ppid),
        ("sh", Some(3), "workload", shell.pid)
    );
    assert_eq!((thread.pid, child.ppid, child.pid), (main.pid, main.pid, child.tid));
    assert_eq!(file.numbers(main.tid, "fork"), [thread.tid, child.tid].map(u64::from));
    assert!(thread.burn_ns >= 60 * MS && child.burn_ns >= 30 * MS);

    let table = file.call("list").output().success().stdout;
    assert!(table.contains("      {workload}"), "{table}");
    let csv = file.call("list --format csv").output().success().stdout;
    let rows: Vec<collector_tests::sched::Task> =
        csv::Reader::from_reader(csv.as_bytes()).deserialize().map(Result::unwrap).collect();
    assert_eq!(format!("{rows:?}"), format!("{:?}", file.tasks()));
}

fn a_cgroup_that_comes_and_goes_is_chosen_and_named() {
    let (sandbox, file) = (Sandbox::new(), File::new());
    let run = file.record(format!("--cgroups {}/job-*", sandbox.path)).start_as_it_is(None);
    run.signal(Signal::STOP);
    for name in ["job-1/step", "other"] {
        let cgroup = sandbox.make(name);
        Call(Command::new(program("workload")))
            .arg(format!("{}; nap 1 1000; burn 20", enter(&cgroup)))
            .output()
            .success();
        cgroup.remove();
    }
    run.signal(Signal::CONT);
    run.interrupt();
    let [task] = &file.tasks()[..] else { panic!("{:?}", file.tasks()) };
    assert!(task.cgroup == sandbox.at("job-1/step").path && task.burn_ns >= 20 * MS, "{task:?}");
}

fn lost_events_are_marked_and_make_no_false_burn_or_sleep() {
    let (sandbox, file) = (Sandbox::new(), File::new());
    let mut worker = Worker::inside(&sandbox);
    let run =
        file.record(format!("--buffer-size 4KiB --cgroups {}", sandbox.path)).start_as_it_is(None);
    run.signal(Signal::STOP);
    worker.tell("repeat 1000000 burn 2; nap 1 2000");
    let await_more = |millis| {
        let goal = inspect::cpu_time(worker.pid()) + ms(millis);
        wait_until("it has burned", || inspect::cpu_time(worker.pid()) > goal);
    };
    await_more(500);
    run.signal(Signal::CONT);
    await_more(100);
    run.interrupt().says("events were lost").says("--buffer-size");
    file.call("list").output().success().says("events were lost");
    let task = file.task("workload");
    assert!(
        task.lost_ns >= 700 * MS && task.lost_ns >= file.numbers(task.tid, "lost").iter().sum()
    );
    let longest = ["burn", "sleep"]
        .map(|word| file.numbers(task.tid, word).into_iter().skip(1).max().unwrap());
    assert!(longest.iter().all(|&time| time < 300 * MS), "{longest:?}");
}

fn a_recorder_that_is_killed_leaves_a_file_that_opens() {
    let (sandbox, file) = (Sandbox::new(), File::new());
    let mut worker = Worker::inside(&sandbox);
    let run = file.record(format!("--cgroups {}", sandbox.path)).start_as_it_is(None);
    worker.ask("burn 20");
    wait_until("it is in the file", || {
        fs::metadata(file.path()).unwrap().len() > 0
            && file.tasks().first().is_some_and(|task| task.burn_ns >= 20 * MS)
    });
    drop(run);
    assert!(file.call("script").output().success().says("cut short").stdout.contains("burn"));
    fs::write(file.path(), "[a/1]\nend").unwrap();
    file.call("list").output().fails(2, "is not a recording");
}

/// A recorder that is driven through `--control`.
struct Controlled {
    run: Run,
    commands: PipeWriter,
    answers: PipeReader,
}

impl Controlled {
    fn start(mut call: Call) -> Self {
        let (their_commands, commands) = io::pipe().unwrap();
        let (answers, their_answers) = io::pipe().unwrap();
        let control = format!(
            "--control fd:{},{}",
            call.inherit(&their_commands),
            call.inherit(&their_answers)
        );
        Self { run: call.words(control).start_as_it_is(None), commands, answers }
    }

    fn send(&mut self, command: &str) {
        writeln!(self.commands, "{command}").unwrap();
        let mut answer = [0; 4];
        self.answers.read_exact(&mut answer).unwrap();
        assert_eq!(&answer, b"ack\n");
    }

    /// A pause is not a loss in the kernel, so the recorder must not warn of one.
    fn stop(mut self) {
        self.send("stop");
        let ended = self.run.wait().success();
        assert!(!ended.stderr.contains("lost"), "{ended:?}");
    }
}

fn nothing_is_recorded_or_invented_while_control_has_disabled_it() {
    let (sandbox, file) = (Sandbox::new(), File::new());
    let [mut spinner, mut sleeper, mut leaver] = [(); 3].map(|()| Worker::inside(&sandbox));
    let pids = [spinner.pid(), sleeper.pid(), leaver.pid()];
    spinner.tell("spin");
    let began = Instant::now();
    let mut recorder = Controlled::start(file.record(format!("--cgroups {}", sandbox.path)));
    sleeper.ask("burn 20");
    leaver.ask("burn 20");
    recorder.send("disable");

    let disabled = Instant::now();
    drop(leaver);
    Worker::inside(&sandbox).ask("burn 20");
    recorder.send("ping");
    thread::sleep(ms(1000));
    let pause = disabled.elapsed();

    recorder.send("enable");
    sleeper.ask("burn 20");
    sleeper.rest();
    recorder.stop();
    let enabled_ns = (began.elapsed() - pause).as_nanos() as u64;

    file.call("list").output().success().says("were lost");
    let tasks = file.tasks();
    assert!(tasks.len() == 3 && tasks.iter().all(|task| pids.contains(&task.tid)), "{tasks:?}");
    for task in &tasks {
        assert!(task.burn_ns + task.sleep_ns + task.runqueue_ns <= enabled_ns, "{task:?}");
        assert!(task.lost_ns >= pause.as_nanos() as u64, "{task:?}");
    }
    let sleeper = tasks.iter().find(|task| task.tid == sleeper.pid()).unwrap();
    assert!(sleeper.burn_ns >= 40 * MS, "{sleeper:?}");
}

fn a_child_that_is_forked_while_disabled_is_recorded_after_enable() {
    let file = File::new();
    let mut recorder =
        Controlled::start(file.record(format!("--disabled -p {}", std::process::id())));
    let mut child = Worker::start();
    child.ask("burn 500");
    child.rest();
    let enabled = Instant::now();
    recorder.send("enable");
    child.ask("burn 20");
    child.rest();
    recorder.stop();

    let task = file.task("workload");
    assert_eq!(task.tid, child.pid());
    assert!((20 * MS..500 * MS).contains(&task.burn_ns), "{task:?}");
    assert!(task.sleep_ns + task.runqueue_ns <= enabled.elapsed().as_nanos() as u64, "{task:?}");
}

fn a_recording_that_stops_while_disabled_ends_where_it_was_disabled() {
    let (sandbox, file) = (Sandbox::new(), File::new());
    let mut worker = Worker::inside(&sandbox);
    let began = Instant::now();
    let mut recorder = Controlled::start(file.record(format!("--cgroups {}", sandbox.path)));
    worker.ask("burn 20");
    recorder.send("disable");
    let enabled_ns = began.elapsed().as_nanos() as u64;
    worker.ask("burn 500");
    recorder.stop();

    let task = file.task("workload");
    assert!((20 * MS..500 * MS).contains(&task.burn_ns) && task.lost_ns == 0, "{task:?}");
    assert!(task.burn_ns + task.sleep_ns + task.runqueue_ns <= enabled_ns, "{task:?}");
}

fn the_parents_exit_stops_a_recording_and_its_workload() {
    let file = File::new();
    let parent = Worker::start();
    let run = file
        .record(format!("--exit-with-parent={}", parent.pid()))
        .start_with(None, &["sleep", "1000"]);
    drop(parent);
    run.wait().success().says("recorded 1 task");
    let listed = file.call("list").output().success();
    assert!(!listed.stderr.contains("cut short"), "{listed:?}");
    assert!(!inspect::is_alive(file.tasks()[0].pid));
}

fn perfettos_own_definitions_decode_the_timeline() {
    const DECODE: &str = "import sys; from perfetto.protos.perfetto.trace.perfetto_trace_pb2 import Trace; \
        from google.protobuf.json_format import MessageToJson; \
        print(MessageToJson(Trace.FromString(open(sys.argv[1], 'rb').read())))";
    let file = File::new();
    file.record("--").arg(program("workload")).arg("thread nap 5 1000").output().success();
    let trace = file.directory().join("run.pftrace");
    file.call("timeline").arg("-o").arg(&trace).output().success();
    let mut python = Call(Command::new("python3")).arg("-c").arg(DECODE).arg(trace);
    python.0.env("PYTHONPATH", program("peers").join("perfetto"));
    let trace: serde_json::Value = serde_json::from_str(&python.output().success().stdout).unwrap();

    let (packets, thread) = (trace["packet"].as_array().unwrap(), &file.tasks()[1]);
    let described =
        serde_json::json!([{"tid": thread.tid, "name": "workload", "tgid": thread.pid}]);
    assert!(packets.iter().any(|packet| packet["processTree"]["threads"] == described), "{trace}");
    let events = || packets.iter().map(|packet| &packet["ftraceEvents"]["event"][0]);
    let left = |state: &str| {
        events()
            .filter(|event| {
                event["schedSwitch"]["prevPid"] == thread.tid
                    && event["schedSwitch"]["prevState"] == state
            })
            .count()
    };
    let woken = events().filter(|event| event["schedWaking"]["pid"] == thread.tid).count();
    assert!(left("1") >= 5 && left("16") == 1 && woken >= 5, "{trace}");
}
