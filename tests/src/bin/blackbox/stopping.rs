//! Intervals, signals, readers and commands: a stop loses nothing and leaves nothing.

use std::{fs, io::Read as _, thread::sleep, time::Duration};

use collector_tests::{
    cgroup::Sandbox,
    inspect, ms, program,
    rows::Rows,
    run::collector,
    wait_until,
    worker::{CALLS, Worker, enter_as_command},
};
use rustix::process::Signal;

tests! {
    plain_collector_says_how_to_stop_and_then_prints_a_table,
    each_stop_signal_gives_the_last_partial_interval,
    intervals_join_up_and_do_not_drift needs Host,
    a_blocked_reader_and_a_storm_of_signals_cost_no_count needs Host,
    a_closed_pipe_is_a_clean_stop,
    the_command_sets_the_time_and_the_exit_code,
    a_command_that_still_runs_is_ended_with_its_descendants,
    the_command_inherits_nothing_of_ours,
    nothing_is_left_in_the_kernel_after_any_exit,
    the_extension_chooses_the_format,
}

fn plain_collector_says_how_to_stop_and_then_prints_a_table() {
    let run = collector("").spawn(None);
    wait_until("it says that it counts", || run.stderr_so_far().contains("Ctrl-C"));
    let table = run.interrupt().stdout;
    let heading: Vec<_> = table.lines().nth(1).unwrap().split_whitespace().collect();
    assert!(
        ["cpu-clock", "context-switches", "page-faults", "CPUs", "cgroup"]
            .iter()
            .all(|name| heading.contains(name)),
        "{table}"
    );
    assert!(
        table.contains("  /\n") && table.contains("  (idle)\n") && !table.contains("not-"),
        "{table}"
    );
}

fn each_stop_signal_gives_the_last_partial_interval() {
    let sandbox = Sandbox::new();
    let mut worker = Worker::inside(&sandbox);
    for signal in [Signal::INT, Signal::TERM, Signal::HUP] {
        let run = collector(format!("-e {CALLS} -I 1h --cgroups {}", sandbox.path)).start();
        worker.ask("call 77");
        run.signal(signal);
        assert_eq!(run.wait().success().rows().one(&sandbox.path, CALLS).value, Some(77));
    }
}

fn intervals_join_up_and_do_not_drift() {
    let rows = collector("-e cs --cgroups / -I 10ms -d 3s --format json").output().success().rows();
    let rows: Vec<_> = rows.of("/", "cs").collect();
    let nanoseconds = |time: &str| time.parse::<jiff::Timestamp>().unwrap().as_nanosecond();
    for pair in rows.windows(2) {
        assert_eq!(pair[1].time.len(), "2000-01-01T00:00:00.123456789Z".len());
        assert!(
            (nanoseconds(&pair[1].time) - nanoseconds(&pair[0].time))
                .abs_diff(pair[1].duration_ns.into())
                < 50_000_000
        );
    }
    // With drift, the ends would wander through the whole grid, and half would be in its far half.
    let ends = rows.iter().scan(0, |end, row| {
        *end += row.duration_ns;
        Some(*end)
    });
    let on_grid = ends.filter(|end| end % 10_000_000 < 5_000_000).count();
    assert!(
        rows.len() <= 300 && on_grid * 10 > rows.len() * 8,
        "{on_grid} of {} reports are on the grid",
        rows.len()
    );
}

fn a_blocked_reader_and_a_storm_of_signals_cost_no_count() {
    let sandbox = Sandbox::new();
    let cgroups = sandbox.make_many(2000);
    let mut worker = Worker::inside(&cgroups[0]);
    let (mut reader, writer) = std::io::pipe().unwrap();
    let mut run =
        collector(format!("-e {CALLS} -I 2ms --format json --depth 1 --cgroups {}", sandbox.path))
            .start_as_it_is(Some(writer.into()));

    // The first report alone overfills the pipe.
    sleep(ms(300));
    let before = inspect::memory(run.pid(), "VmRSS");
    worker.ask("repeat 200 call 5; nap 1 10000");
    assert!(inspect::memory(run.pid(), "VmRSS") < before + (1 << 20));

    let (mut text, mut piece) = (Vec::new(), [0; 20_000]);
    run.signal(Signal::INT);
    while let length @ 1.. = reader.read(&mut piece).unwrap() {
        text.extend_from_slice(&piece[..length]);
        if run.is_running() {
            [Signal::INT, Signal::STOP, Signal::CONT, Signal::TERM]
                .into_iter()
                .for_each(|signal| run.signal(signal));
        }
    }
    run.wait().success().says("not keeping up");
    let rows = Rows::from_json(str::from_utf8(&text).unwrap());
    assert!(rows.reports().iter().all(|report| report.0.len() == 2001));
    assert_eq!(rows.total(&sandbox.path, CALLS), 1000);
}

fn a_closed_pipe_is_a_clean_stop() {
    for words in ["-I 10ms", "-I 10ms --format json --cgroups nothing-yet*"] {
        let (reader, writer) = std::io::pipe().unwrap();
        let run = collector(words).start_as_it_is(Some(writer.into()));
        drop(reader);
        assert!(!run.wait().success().stderr.contains("pipe"));
    }
}

fn the_command_sets_the_time_and_the_exit_code() {
    let sandbox = Sandbox::new();
    let call = collector(format!("-e {CALLS} --format json --cgroups {} --", sandbox.path));
    let rows = call
        .arg(program("workload"))
        .arg(format!("{}; call 9", enter_as_command(&sandbox)))
        .output()
        .success()
        .rows();
    assert_eq!(rows.total(&sandbox.path, CALLS), 9);

    for (script, code) in [("exit 3", 3), ("kill -SEGV $$", 139)] {
        let ended = collector("-- sh -c").arg(script).output().fails(code, "counting every cgroup");
        assert!(ended.stdout.contains("(idle)"));
    }
    collector("-- no-such-program").output().fails(127, "cannot run no-such-program");
}

fn a_command_that_still_runs_is_ended_with_its_descendants() {
    let pids = tempfile::NamedTempFile::new().unwrap();
    let script = format!(
        "trap '' TERM; (sleep 1000 & echo $! >>{0}); echo $$ >>{0}; exec sleep 1000",
        pids.path().display()
    );
    let run = collector("").start_with(None, &["sh", "-c", &script]);
    let read = || {
        fs::read_to_string(&pids)
            .unwrap()
            .lines()
            .map(|pid| pid.parse().unwrap())
            .collect::<Vec<u32>>()
    };
    wait_until("both run", || read().len() == 2);
    assert!(run.interrupt().stdout.contains("(idle)"));
    assert!(!read().into_iter().any(inspect::is_alive));

    fs::write(&pids, "").unwrap();
    let run = collector("").start_with(
        None,
        &["sh", "-c", &format!("echo $$ >{}; exec sleep 1000", pids.path().display())],
    );
    wait_until("it runs", || read().len() == 1);
    run.signal(Signal::KILL);
    wait_until("the command has died with us", || !inspect::is_alive(read()[0]));
}

fn the_command_inherits_nothing_of_ours() {
    let script = "ls /proc/self/fd; grep SigBlk /proc/self/status; ulimit -n; ulimit -l";
    let alone = collector_tests::run::Call(std::process::Command::new("sh"))
        .arg("-c")
        .arg(script)
        .output()
        .stdout;
    let under_us =
        collector("-o /dev/null").start_with(None, &["sh", "-c", script]).wait().success().stdout;
    assert_eq!(under_us, alone);
}

fn nothing_is_left_in_the_kernel_after_any_exit() {
    for signal in [Signal::INT, Signal::KILL] {
        let run = collector("").start();
        let programs: Vec<_> =
            inspect::programs(run.pid()).iter().map(|program| program.id()).collect();
        // A counter lives only as long as its descriptor or its map.
        let maps: Vec<_> = inspect::maps(run.pid()).iter().map(|map| map.id()).collect();
        assert!(programs.len() >= 5 && maps.len() >= 8);
        run.signal(signal);
        run.wait();
        wait_until("the kernel has freed them", || {
            sleep(Duration::from_millis(20));
            aya::programs::loaded_programs()
                .flatten()
                .all(|program| !programs.contains(&program.id()))
                && aya::maps::loaded_maps().flatten().all(|map| !maps.contains(&map.id()))
        });
    }
}

fn the_extension_chooses_the_format() {
    let directory = tempfile::tempdir().unwrap();
    for (name, options, start) in [
        ("a.CSV", "", "time,duration_ns,"),
        ("a.jsonl", "", "{\"time\":"),
        ("a.csv", "--format json", "{\"time\":"),
        ("a.txt", "", "0."),
    ] {
        let file = directory.path().join(name);
        fs::write(&file, "old".repeat(10_000)).unwrap();
        assert_eq!(
            collector(format!("-d 1ms {options} -o")).arg(&file).output().success().stdout,
            ""
        );
        let text = fs::read_to_string(file).unwrap();
        assert!(text.starts_with(start) && !text.contains("oldold"), "{text}");
    }
}
