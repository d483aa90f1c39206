//! `collector stat`, and the link named `perf`, against perf itself.

pub mod counts;
pub mod kernel_tests;
pub mod layouts;
pub mod list;

use std::{fs, path::Path, process::Command};

use collector_tests::{
    cgroup::{Sandbox, mount},
    inspect, online_cpus, program,
    run::{Call, collector, confined},
    wait_until,
    worker::{CALLS, Worker, enter_as_command},
};

use crate::assert_touches;

tests! {
    mesos_checks_the_version_and_the_events_through_the_link,
    mesos_samples_a_thousand_cgroups_with_one_counter_for_each_event_and_cpu,
    the_deliberate_differences_from_perf_hold,
    other_flags_and_subcommands_are_refused_by_name,
    a_failed_write_keeps_the_lines_of_another_writer,
    ones_own_workload_needs_no_root needs UnprivilegedPerf,
    the_perf_event_hierarchy_is_preferred needs PerfEventV1 V2,
    instructions_of_a_workload_are_counted_and_scaled needs ExactPmu,
}

fn link_named_perf(directory: &Path) -> std::path::PathBuf {
    std::os::unix::fs::symlink(program("collector"), directory.join("perf")).unwrap();
    directory.join("perf")
}

fn mesos_checks_the_version_and_the_events_through_the_link() {
    let directory = tempfile::tempdir().unwrap();
    let link = link_named_perf(directory.path());
    let perf = |words: &str| Call(Command::new(&link)).words(words).output();
    assert_eq!(perf("--version").success().stdout, "perf version 6.1.0\n");
    perf("stat --log-fd 2 --event cycles --event task-clock true").success().says("task-clock");
    perf("stat --log-fd 2 --event cylces true").fails(2, "did you mean cycles?");
    assert!(perf("list").success().stdout.contains("page-faults"));
    let version = |setting: &str| {
        let mut call = Call(Command::new(&link)).arg("--version");
        call.0.env("COLLECTOR_PERF_VERSION", setting);
        call.output()
    };
    assert_eq!(version("6.12").success().stdout, "perf version 6.12.0\n");
    version("5.10").fails(2, "6.1 or 6.12");
    assert_eq!(perf("list nothing-like-it").success().stdout, "");
    perf("record -a").fails(2, "perf record is not supported");
}

/// The fields of each line of `-x,`.
pub fn fields(text: &str) -> Vec<Vec<&str>> {
    text.lines()
        .filter(|line| !line.starts_with("Events "))
        .map(|line| line.split(',').collect())
        .collect()
}

fn mesos_samples_a_thousand_cgroups_with_one_counter_for_each_event_and_cpu() {
    const EVENTS: [&str; 10] = [
        CALLS,
        "page-faults",
        "minor-faults",
        "major-faults",
        "cpu-migrations",
        "alignment-faults",
        "emulation-faults",
        "cpu-clock",
        "task-clock",
        "context-switches",
    ];
    let sandbox = Sandbox::for_perf();
    let cgroups = sandbox.make_many(1000);
    let pairs = cgroups.iter().flat_map(|cgroup| {
        EVENTS.into_iter().flat_map(|event| ["--event", event, "--cgroup", &cgroup.path[1..]])
    });
    let run = collector("stat --all-cpus --field-separator , --log-fd 1")
        .args(pairs)
        .start_as_it_is(None);

    // Each open counter is in this map, which has a place for every possible CPU.
    let counters = inspect::maps(run.pid())
        .into_iter()
        .find(|map| map.name() == b"COUNTERS")
        .unwrap()
        .max_entries();
    assert_eq!(counters as usize, 8 * aya::util::nr_cpus().unwrap(), "seven events and the canary");
    assert!(inspect::descriptors(run.pid()) < 40 + online_cpus().len());
    [3, 999]
        .into_iter()
        .for_each(|index| _ = Worker::inside(&cgroups[index]).ask(format!("call {index}")));
    [3, 4].into_iter().for_each(|index| cgroups[index].remove());

    let ended = run.interrupt();
    let lines = fields(&ended.stdout);
    assert_eq!((lines.len(), ended.stderr.as_str()), (10_000, ""));
    for (index, line) in lines.iter().enumerate() {
        let (cgroup, event) = (index / 10, index % 10);
        assert_eq!((line.len(), line[2], line[3]), (8, EVENTS[event], &cgroups[cgroup].path[1..]));
        let has_run = [3, 999].contains(&cgroup);
        if event == 0 || !has_run {
            assert_eq!(line[0].parse::<f64>().unwrap(), if has_run { cgroup as f64 } else { 0.0 });
        }
    }
}

fn the_deliberate_differences_from_perf_hold() {
    let sandbox = Sandbox::for_perf();
    sandbox.make("say \"hi\",\\ \x1b");
    let pattern = format!("--for-each-cgroup ^{}/", &sandbox.path[1..]);
    let json = collector(format!("stat -a -j -e cs {pattern} true")).output().success().stderr;
    let object: serde_json::Value = serde_json::from_str(&json).unwrap();
    assert_eq!(object["cgroup"], format!("{}/say \"hi\",\\ %1B", &sandbox.path[1..]));
    assert_eq!(object["counter-value"], "0.000000");
    let csv = collector(format!("stat -a -x, -e cs {pattern} true")).output().success().stderr;
    assert_eq!(
        fields(&csv)[0][..4],
        ["0", "", "cs", &format!("{}/say %22hi%22%2C\\ %1B", &sandbox.path[1..])]
    );

    // The root is without idle time, and a line without a cgroup is with it.
    wait_until("a CPU is idle for a moment", || {
        let csv = collector("stat -a -x, -e cpu-clock,cpu-clock -G /, --timeout 500")
            .output()
            .success()
            .stderr;
        let [root, all] = [0, 1].map(|line| fields(&csv)[line][0].parse::<f64>().unwrap());
        assert!(all > 490.0 * online_cpus().len() as f64, "{csv}");
        root < all
    });

    collector("stat -e cs -- sh -c")
        .arg("kill -SEGV $$")
        .output()
        .fails(139, "Performance counter stats");
    collector("stat no-such-program").output().fails(127, "cannot run no-such-program");
}

fn a_failed_write_keeps_the_lines_of_another_writer() {
    // Appending can reach the limit at once, or in the middle of the summary.
    for length in [4096, 4090] {
        let directory = tempfile::tempdir().unwrap();
        let log = directory.path().join("log");
        // The workload is the other writer. It waits for stat's heading, and then fills the file.
        let script = format!(
            "until [ -s $0 ]; do sleep 0.01; done; \
             yes other | head -c $(({length} - $(wc -c <$0))) >>$0; cp $0 $0.before"
        );
        let call = confined("--file-size 4096", "stat -e cs --append -o");
        call.arg(&log).args(["--", "sh", "-c", &script]).arg(&log).output().fails(1, "ulimit -f");
        assert_eq!(fs::read(&log).unwrap(), fs::read(log.with_extension("before")).unwrap());
        assert_eq!(fs::metadata(&log).unwrap().len(), length);
    }
}

fn other_flags_and_subcommands_are_refused_by_name() {
    for (words, message) in [
        ("--per-core true", "add -a"),
        ("--per-thread true", "use it with -p"),
        ("--table true", "add -r N"),
        ("--filter fd==1 true", "no event before it"),
        ("-e cs --filter fd==1 true", "not a tracepoint"),
        ("-e syscalls:sys_enter_read --filter nofield==1 true", "nofield"),
        ("--cputype none true", "no core type none"),
        ("-I 1x true", "1x"),
        ("record -e cs -- true", "perf stat record is not supported"),
        ("report", "perf stat report is not supported"),
        ("-T true", "does not support -T"),
        ("-a -e cs -G / -M ipc true", "use --for-each-cgroup"),
        ("record true", "perf stat record is not supported"),
        ("-e cs -G / true", "add -a"),
        ("-a -G / true", "no event before it"),
        ("-a -e cs -G no/such true", "no cgroup no/such"),
        ("-a --for-each-cgroup ^nothing true", "not globs"),
        ("-a --for-each-cgroup [a true", "not a basic regular expression"),
        ("-p 4194303", "no process 4194303"),
        ("-D -1 true", "add --control"),
        ("--control fifo:/dev/null true", "mkfifo"),
        ("--log-fd 77 true", "77 is not open"),
    ] {
        collector(format!("stat {words}")).output().fails(2, message);
    }
}

fn ones_own_workload_needs_no_root() {
    let level: i32 =
        fs::read_to_string("/proc/sys/kernel/perf_event_paranoid").unwrap().trim().parse().unwrap();
    let workload = fs::File::open(program("workload")).unwrap();
    let faults = |pages: u64| {
        let mut call = confined("--nobody", "stat -x, -e page-faults --");
        let path = format!("/proc/self/fd/{}", call.inherit(&workload));
        call.arg(path).arg(format!("fork touch {pages}")).output()
    };

    let [few, many] = [1, 5001].map(|pages| faults(pages).success().stderr);
    assert_eq!(fields(&many)[0][2], if level > 1 { "page-faults:u" } else { "page-faults" });
    let [few, many] = [few, many].map(|csv| fields(&csv)[0][0].parse::<u64>().unwrap());
    assert_touches(many - few + 15, 5000);
    if level > 0 {
        confined("--nobody", "stat -a true").output().fails(1, "perf_event_paranoid");
    }
    confined("--nobody", format!("stat -p {} true", std::process::id()))
        .output()
        .fails(1, "this user's own");
}

fn the_perf_event_hierarchy_is_preferred() {
    let sandbox = Sandbox::under(&mount(Some("perf_event")).unwrap());
    let call =
        collector(format!("stat -a -x, -e {CALLS} -G {}", sandbox.path)).arg(program("workload"));
    assert_eq!(
        fields(&call.args([enter_as_command(&sandbox), "call 8".into()]).output().success().stderr)
            [0][0],
        "8"
    );
}

fn instructions_of_a_workload_are_counted_and_scaled() {
    let count = |options: &str| {
        collector(format!("stat -x, {options}"))
            .arg(program("workload"))
            .arg("fork loop 400000000")
            .output()
            .success()
            .stderr
    };
    let csv = count("-e {cycles,instructions}:u");
    crate::assert_near("the loop", fields(&csv)[1][0].parse().unwrap(), 400_000_000, 0.1);
    assert_eq!(fields(&csv)[1][4..], ["100.00", "1.00", "insn per cycle"]);

    let twelve =
        (0..12).map(|number| format!("-e instructions/name=i{number}/u ")).collect::<String>();
    // The start of the process is mostly in the kernel, and falls to only some of the twelve.
    for (options, expected, percent) in [("", 400_000_000, 8.0), ("--no-scale", 200_000_000, 15.0)]
    {
        fields(&count(&format!("{twelve} {options}"))).iter().for_each(|line| {
            crate::assert_near(line[2], line[0].parse().unwrap(), expected, percent)
        });
    }
}
