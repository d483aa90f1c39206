//! Exit codes.

use std::{
    fs::{self, Permissions},
    os::unix::fs::{PermissionsExt as _, symlink},
};

use collector_tests::{
    daemon::Daemon,
    program,
    run::{collector, confined},
    tmux::Tmux,
};
use rustix::process::Signal;

use super::data_lines;

pub fn exit_codes_are_the_same() {
    let directory = tempfile::tempdir().unwrap();
    let write = |name: &str, text: &str, mode: u32| {
        let path = directory.path().join(name);
        fs::write(&path, text).unwrap();
        fs::set_permissions(&path, Permissions::from_mode(mode)).unwrap();
    };
    write("exits-with-7", "#!/bin/sh\nexit 7\n", 0o755);
    write("killed-by-9", "#!/bin/sh\nkill -9 $$\n", 0o755);
    write("not-executable", "some text\n", 0o644);
    write("script.txt", "[task/1]\nburn 1ms\nend\n", 0o644);
    let daemon = Daemon::start("-e cs");
    symlink(daemon.run_dir.path(), directory.path().join("daemon")).unwrap();

    let mut broken = Vec::new();
    for line in data_lines(include_str!("data/exit-codes.txt")) {
        let (code, words) = line.split_once(' ').unwrap();
        let mut call = collector(words);
        call.0.current_dir(&directory);
        let ended = call.output();
        if ended.code != Some(code.parse().unwrap()) {
            broken.push(format!("{line}\n    is now {:?}: {}", ended.code, ended.stderr));
        }
    }
    assert!(broken.is_empty(), "{}", broken.join("\n"));
}

pub fn a_stop_signal_gives_exit_code_0() {
    let directory = tempfile::tempdir().unwrap();
    let all = [Signal::INT, Signal::TERM, Signal::HUP];
    for (words, signals) in [
        ("-e cs", &all[..]),
        ("stat -a -e cs", &all),
        ("profile -e cpu-clock --cgroups no-such-cgroup-*", &all),
        ("sched record -o run.sched", &all),
        // SIGHUP makes the daemon reload.
        ("serve -e cs --listen 127.0.0.1:0 --run-dir .", &all[..2]),
    ] {
        for &signal in signals {
            let mut call = collector(words);
            call.0.current_dir(&directory);
            let run = call.start_as_it_is(None);
            run.signal(signal);
            let ended = run.wait();
            assert_eq!(ended.code, Some(0), "{words}, at {signal:?}: {ended:?}");
        }
    }
}

pub fn a_missing_privilege_gives_exit_code_1() {
    let directory = tempfile::tempdir().unwrap();
    for words in [
        "-e cs -d 10ms",
        "doctor",
        "profile -d 10ms",
        "sched record -o run.sched -d 10ms",
        "serve -e cs --listen 127.0.0.1:0 --run-dir .",
    ] {
        let mut call = confined("--without ALL", words);
        call.0.current_dir(&directory);
        let ended = call.output();
        assert_eq!(ended.code, Some(1), "{words}: {ended:?}");
    }
}

pub fn top_keeps_its_exit_codes() {
    let top = format!("{} top -e cs -d 10ms", program("collector").display());
    let confine = program("confine");
    let terminal = Tmux::run(&format!(
        "{top}; ended=$?; {} --without ALL -- {top}; refused=$?; TERM=dumb {top}; \
         echo \"codes: $ended $refused $?\"; sleep 60",
        confine.display()
    ));
    let screen = terminal.await_screen(|screen| screen.contains("codes: "));
    assert!(screen.contains("codes: 0 1 2"), "{screen}");
}
