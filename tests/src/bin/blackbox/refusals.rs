//! What cannot work says why, and how to mend it.

use std::fs;

use collector_tests::{
    cgroup::Sandbox,
    run::{collector, confined},
    worker::Worker,
};

use crate::assert_touches;

tests! {
    a_wrong_call_exits_with_2_and_keeps_the_output_file,
    an_event_that_cannot_be_counted_spoils_nothing_else,
    the_same_mistake_reads_the_same_in_every_command needs Host,
    a_missing_privilege_is_named,
    a_missing_mount_is_named,
    a_full_disk_is_a_failure,
}

fn a_wrong_call_exits_with_2_and_keeps_the_output_file() {
    let (sandbox, directory) = (Sandbox::new(), tempfile::tempdir().unwrap());
    let db = sandbox.make("db.service");
    let [old, new] = ["old.csv", "new.csv"].map(|name| directory.path().join(name));
    fs::write(&old, "kept").unwrap();
    for (words, message) in [
        ("--cgroup /", "--cgroups"),
        ("-e cylces", "did you mean cycles?"),
        ("-M icp", "did you mean ipc?"),
        ("-d 10", "needs its unit"),
        ("-C 60000", "no CPU 60000"),
        ("--max-cgroups 0", "between 1 and"),
        ("--ready-fd 99", "not open"),
        ("--cgroups / list", "subcommand comes first"),
        (&format!("--cgroups / {}", old.display()), "is a file"),
        (&format!("--cgroups {}/bd.service", sandbox.path), &format!("did you mean {}?", db.path)),
        ("--cgroups-from /no/such/list", "/no/such/list"),
    ] {
        for file in [&old, &new] {
            collector("-o").arg(file).words(words).output().fails(2, message);
        }
    }
    for file in [&old, &new] {
        collector("-o").arg(file).words("-- no-such-program").output().fails(127, "cannot run");
    }
    assert_eq!((fs::read_to_string(old).unwrap().as_str(), new.exists()), ("kept", false));
}

fn an_event_that_cannot_be_counted_spoils_nothing_else() {
    const ABSENT: &str = "software/config=999/";
    let sandbox = Sandbox::new();
    let mut worker = Worker::inside(&sandbox);
    let run = collector(format!("-e {{{ABSENT},page-faults}} --cgroups {}", sandbox.path)).start();
    worker.ask("touch 400");
    let rows = run.interrupt().says("software/config=999/ is not supported").rows();
    let absent = rows.one(&sandbox.path, ABSENT);
    assert_eq!((absent.value, absent.status.as_str()), (None, "not-supported"));
    assert_touches(rows.total(&sandbox.path, "page-faults"), 400);
    collector(format!("-d 1s -e {ABSENT}")).output().fails(1, "no event can be counted");
}

fn a_missing_privilege_is_named() {
    for (options, message) in [
        ("--nobody", "lacks CAP_BPF and CAP_PERFMON"),
        ("--nobody BPF", "lacks CAP_PERFMON;"),
        ("--nobody PERFMON", "lacks CAP_BPF;"),
        ("--seccomp", "seccomp"),
    ] {
        confined(options, "-d 1ms").output().fails(1, message);
    }
    confined("--nobody", "-e cylces").output().fails(2, "did you mean");
}

fn a_missing_mount_is_named() {
    confined("--hide /sys/fs/cgroup", "-d 1ms").output().fails(1, "mount -t cgroup2");
    confined("--hide /sys", "-d 1ms").output().fails(1, "mount -t sysfs");
}

fn a_full_disk_is_a_failure() {
    collector("-I 10ms -o /dev/full").output().fails(1, "cannot write to /dev/full: No space left");
}

fn the_same_mistake_reads_the_same_in_every_command() {
    let directory = tempfile::tempdir().unwrap();
    let run = |words: &str| {
        let mut call = collector(words);
        call.0.current_dir(directory.path());
        call.output()
    };
    ["-d 1ms -o a.parquet", "sched record -o a.sched -- true"]
        .into_iter()
        .for_each(|words| _ = run(words).success());
    for (commands, mistake, message) in [
        (
            &["", "top", "profile", "sched record -o x"][..],
            "-d 10",
            "collector: invalid value '10' for '--duration <TIME>': a time needs its unit",
        ),
        (
            &["serve --store-size", "profile --table-size", "sched record -o x --buffer-size"],
            "64",
            "with its unit",
        ),
        (
            &["", "serve", "profile", "sched record -o x"],
            "--cgroups no-such",
            "there is no cgroup no-such",
        ),
        (
            &["report", "sched list", "sched script", "sched replay", "sched timeline -o x"],
            "none",
            "cannot read none: No such file or directory (os error 2); ",
        ),
        (
            &["sched list", "sched script", "sched replay", "sched timeline -o x"],
            "a.parquet",
            "`collector report` reads those",
        ),
        (&["report"], "a.sched", "`collector sched list` reads those"),
        (&["report"], "--cgroups / a.parquet", "files come before --cgroups"),
        (
            &["top"],
            "--cgroups / a.parquet",
            "a.parquet is a file, which --cgroups took for a cgroup",
        ),
        (
            &["report a.parquet -o a.parquet", "sched script a.sched -o a.sched"],
            "",
            "-o would overwrite",
        ),
        (&["", "report a.parquet", "sched list a.sched", "profile"], "-o x.png", "format"),
        (&[""], "tpo", "did you mean top?"),
        (&["", "report"], "--\u{1b}[2J\u{202e}", "'--%E2%80%AE'"),
    ] {
        commands
            .iter()
            .for_each(|command| _ = run(&format!("{command} {mistake}")).fails(2, message));
    }
    assert_eq!(fs::read_dir(directory.path()).unwrap().count(), 2);
}
