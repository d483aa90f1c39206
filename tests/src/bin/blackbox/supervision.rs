//! Running under a supervisor.

use std::{
    fs,
    io::{Read as _, Write as _},
    os::unix::process::CommandExt as _,
    process::Command,
    thread,
    time::Duration,
};

use collector_tests::{
    cgroup::Sandbox,
    inspect, program,
    run::{Call, collector},
    wait_until,
    worker::{CALLS, Worker},
};
use rustix::process::Signal;

use crate::{needs::Need, show, stat::fields};

tests! {
    sigint_at_any_moment_gives_a_whole_report_and_exit_0,
    a_supervisor_that_is_killed_leaves_no_process_behind,
    a_supervisor_that_died_before_we_were_ready_is_noticed,
    the_end_of_the_thread_that_started_us_is_not_the_supervisors,
    sigusr1_gives_a_report_now,
    control_switches_counting_and_acknowledges,
    a_delay_leaves_the_start_out,
    enable_ends_a_delay_and_holds_for_later_runs,
    a_run_that_is_cut_short_is_left_out_of_the_mean,
    a_closed_output_does_not_hide_the_workloads_exit_code,
    an_orphan_gives_a_blocked_reader_up,
}

fn sigint_at_any_moment_gives_a_whole_report_and_exit_0() {
    let (sandbox, mut random) = (Sandbox::for_perf(), fastrand::Rng::with_seed(1));
    let worker = Worker::inside(&sandbox);
    let moments = if Need::Host.is_met() { 500 } else { 10 };
    show(format_args!("{moments} moments"));
    let in_cgroup = format!("-a -G {}", sandbox.path);
    let ways = [
        (&*in_cgroup, false, 8),
        (&*in_cgroup, true, 8),
        (&format!("{in_cgroup} -I 1"), false, 9),
        (&format!("-p {}", worker.pid()), false, 7),
        ("", true, 7),
    ];
    for (options, has_workload, width) in ways.into_iter().cycle().take(moments) {
        let workload = if has_workload { &["sleep", "1000"][..] } else { &[] };
        let run = collector(format!("stat -x, --log-fd 1 -e cpu-clock,faults,cs {options}"))
            .start_with(None, workload);
        thread::sleep(Duration::from_micros(random.u64(..8000).saturating_sub(2000)));
        let text = run.interrupt().stdout;
        let lines = fields(&text);
        assert!(text.ends_with('\n') && lines.len().is_multiple_of(3), "{text}");
        assert!(
            lines
                .iter()
                .all(|line| line.len() == width
                    && line[usize::from(width == 9)].parse::<f64>().is_ok()),
            "{text}"
        );
    }
}

/// A shell that starts `collector` with a workload that has a child, and then does `next`.
fn supervisor(
    words: &str,
    directory: &std::path::Path,
    before: &str,
    next: &str,
) -> collector_tests::run::Run {
    let workload = "sh -c 'sleep 1000 & echo $$ $! >workload; wait'";
    let script = format!(
        "({before} exec {} {words} -o report -- {workload}) & echo $! >collector; {next}",
        program("collector").display()
    );
    let mut shell = Call(Command::new("sh")).arg("-c").arg(script);
    shell.0.current_dir(directory);
    // SAFETY: one system call between fork and exec. The session sets it apart from any subreaper.
    unsafe { shell.0.pre_exec(|| Ok(rustix::process::setsid().map(drop)?)) };
    shell.spawn(None)
}

fn pids_in(file: std::path::PathBuf) -> Vec<u32> {
    fs::read_to_string(file)
        .unwrap_or_default()
        .split_whitespace()
        .map(|pid| pid.parse().unwrap())
        .collect()
}

const COMMANDS: [&str; 3] = ["-e cs", "stat -e cs", "stat -a -e cs -G /"];

fn a_supervisor_that_is_killed_leaves_no_process_behind() {
    for command in COMMANDS {
        let directory = tempfile::tempdir().unwrap();
        let shell =
            supervisor(&format!("{command} --exit-with-parent"), directory.path(), "", "wait");
        let pids =
            || ["workload", "collector"].map(|name| pids_in(directory.path().join(name))).concat();
        wait_until("all three run", || pids().len() == 3);
        assert!(pids().into_iter().all(inspect::is_alive));
        shell.signal(Signal::KILL);
        wait_until("all three have gone", || !pids().into_iter().any(inspect::is_alive));
        assert!(fs::read_to_string(directory.path().join("report")).unwrap().contains(" cs"));
    }
}

fn a_supervisor_that_died_before_we_were_ready_is_noticed() {
    for (command, option) in COMMANDS
        .into_iter()
        .flat_map(|command| [(command, "--exit-with-parent"), (command, "--exit-with-parent=$$")])
    {
        let directory = tempfile::tempdir().unwrap();
        // It starts only once the shell has gone.
        supervisor(
            &format!("{command} {option}"),
            directory.path(),
            "until [ -e go ]; do sleep 0.01; done;",
            "",
        )
        .wait();
        fs::write(directory.path().join("go"), "").unwrap();
        wait_until("it has gone", || {
            !inspect::is_alive(pids_in(directory.path().join("collector"))[0])
        });
        assert!(fs::read_to_string(directory.path().join("report")).unwrap().contains(" cs"));
        assert!(!directory.path().join("workload").exists());
    }
}

fn the_end_of_the_thread_that_started_us_is_not_the_supervisors() {
    let mut run =
        thread::spawn(|| collector("-e cs -I 20ms --exit-with-parent").start()).join().unwrap();
    run.await_report();
    assert!(run.is_running());
    run.stop();
}

fn sigusr1_gives_a_report_now() {
    let sandbox = Sandbox::for_perf();
    let mut worker = Worker::inside(&sandbox);
    let main = collector(format!("-e {CALLS} --cgroups {}", sandbox.directory.display())).start();
    let stat = collector(format!("stat -x, --log-fd 1 -a -e {CALLS} -G {}", sandbox.path))
        .start_as_it_is(None);
    worker.ask("call 2");
    for run in [&main, &stat] {
        run.signal(Signal::USR1);
        wait_until("it reports", || run.stdout_so_far().ends_with('\n'));
    }
    worker.ask("call 30");
    // A report of the main command is for its own interval; `stat` without -I gives the run so far.
    assert_eq!(main.stop().0.iter().map(|row| row.value.unwrap()).collect::<Vec<_>>(), [2, 30]);
    assert_eq!(
        fields(&stat.interrupt().stdout).iter().map(|line| line[0]).collect::<Vec<_>>(),
        ["2", "32"]
    );
}

fn control_switches_counting_and_acknowledges() {
    let (sandbox, directory) = (Sandbox::for_perf(), tempfile::tempdir().unwrap());
    let mut worker = Worker::inside(&sandbox);
    let [commands, answers] = ["ctl", "ack"].map(|name| directory.path().join(name));
    [&commands, &answers].into_iter().for_each(|fifo| {
        rustix::fs::mkfifoat(rustix::fs::CWD, fifo, rustix::fs::Mode::RWXU).unwrap()
    });
    let [reading, mut answering] = [&commands, &answers]
        .map(|fifo| fs::File::options().read(true).write(true).open(fifo).unwrap());

    let (cgroup, pid) = (sandbox.directory.display(), worker.pid());
    let stat = "stat -x, --log-fd 1 -D -1";
    for (words, after) in [
        (stat, format!("-a -G {}", sandbox.path)),
        (stat, format!("-p {pid}")),
        ("--disabled --format json", format!("--cgroups {cgroup}")),
        ("--disabled --format json", format!("-p {pid}")),
    ] {
        let mut call = collector(format!("{words} -e {CALLS},cs {after}"));
        let control = match after.starts_with("-p") {
            true => format!("fd:{},{}", call.inherit(&reading), call.inherit(&answering)),
            false => format!("fifo:{},{}", commands.display(), answers.display()),
        };
        let run = call.arg("--control").arg(control).start_as_it_is(None);
        let expected: &[u8] = if words == stat { b"ack\n\0" } else { b"ack\n" };
        for (calls, command) in
            [(1, "enable"), (20, "disable"), (300, "ping"), (4000, "enable"), (50_000, "stop")]
        {
            worker.tell(format!("call {calls}; nap {} 100", if calls == 300 { 200 } else { 0 }));
            worker.rest();
            writeln!(fs::File::create(&commands).unwrap(), "{command}").unwrap();
            let mut answer = vec![0; expected.len()];
            answering.read_exact(&mut answer).unwrap();
            assert_eq!(answer, expected);
        }
        let ended = run.wait().success();
        let [calls, switches]: [u64; 2] = [0, 1].map(|event| {
            if words == stat {
                fields(&ended.stdout)[event][0].parse().unwrap()
            } else {
                ended.rows().0[event].value.unwrap()
            }
        });
        assert!(calls == 50_020 && (2..150).contains(&switches), "{ended:?}");
    }
}

fn a_delay_leaves_the_start_out() {
    let call = collector(format!("stat -x, -D 1500 -e {CALLS}")).arg(program("workload"));
    assert_eq!(
        fields(&call.arg("call 5; nap 1 3000000; call 60").output().success().stderr)[0][0],
        "60"
    );
}

fn enable_ends_a_delay_and_holds_for_later_runs() {
    for delay in ["-1", "600000"] {
        let ((commands, mut sender), (answers, answering)) =
            (std::io::pipe().unwrap(), std::io::pipe().unwrap());
        let (gate, mut call) = (
            tempfile::NamedTempFile::new().unwrap(),
            collector(format!("stat -x, -r 3 -D {delay} -e {CALLS}")),
        );
        let control =
            format!("--control fd:{},{}", call.inherit(&commands), call.inherit(&answering));
        let (workload, steps) =
            (program("workload"), format!("await {}; call 900", gate.path().display()));
        let run = call.words(control).start_with(None, &[workload.to_str().unwrap(), &steps]);
        writeln!(sender, "enable").unwrap();
        (&answers).read_exact(&mut [0; 5]).unwrap();
        collector_tests::worker::shared_words(gate.path())[0]
            .store(1, std::sync::atomic::Ordering::SeqCst);
        assert_eq!(fields(&run.wait().success().stderr)[0][0], "900");
    }
}

fn a_run_that_is_cut_short_is_left_out_of_the_mean() {
    // The first run makes its calls and leaves a mark; the second finds it, and hangs.
    let directory = tempfile::tempdir().unwrap();
    let script = format!(
        "cd {}; if [ -e first ]; then : >second; exec sleep 1000; fi; : >first; exec {} 'call 1000'",
        directory.path().display(),
        program("workload").display()
    );
    let run =
        collector(format!("stat -x, -r 5 -e {CALLS}")).start_with(None, &["sh", "-c", &script]);
    wait_until("the second run", || directory.path().join("second").exists());
    // The shell makes a call or two of its own.
    assert!((1000..1005).contains(&fields(&run.interrupt().stderr)[0][0].parse().unwrap()));
}

fn a_closed_output_does_not_hide_the_workloads_exit_code() {
    for words in ["-e cs", "stat -e cs --log-fd 1"] {
        let (_, writer) = std::io::pipe().unwrap();
        assert_eq!(
            collector(words)
                .args(["--", "sh", "-c", "exit 3"])
                .spawn(Some(writer.into()))
                .wait()
                .code,
            Some(3)
        );
    }
}

fn an_orphan_gives_a_blocked_reader_up() {
    let parent = Worker::start();
    let (_reader, mut writer) = std::io::pipe().unwrap();
    writer.write_all(&vec![0; rustix::pipe::fcntl_getpipe_size(&writer).unwrap()]).unwrap();
    let runs = [
        ("-e cs", "waiting for the reader"),
        ("stat -a -e cs --log-fd 1", "waiting for the reader"),
        ("sched record -o -", "the output is blocked"),
    ]
    .map(|(words, notice)| {
        let call = collector(format!("{words} --exit-with-parent={}", parent.pid()));
        (call.start_as_it_is(Some(writer.try_clone().unwrap().into())), notice)
    });
    drop(parent);
    for (run, notice) in runs {
        run.wait().success().says(notice);
    }
}
