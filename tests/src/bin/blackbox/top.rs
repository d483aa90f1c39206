//! `collector top`, in a real terminal.

use std::{ffi::OsStr, fs, os::unix::ffi::OsStrExt as _};

use collector_tests::{
    cgroup::Sandbox,
    inspect, online_cpus, program,
    run::collector,
    tmux::Tmux,
    wait_until,
    worker::{CALLS, Worker},
};
use rustix::process::{Pid, Signal, kill_process};

use crate::names::{make_pod, name_the_pod};

tests! {
    the_tree_has_names_and_follows_the_keys_and_the_window needs Tmux,
    the_detail_pane_names_the_cpu_and_who_took_it needs Tmux,
    a_stored_run_plays_back_and_seeks needs Tmux,
    a_gap_is_shown_where_it_lies_and_in_the_final_warnings needs Tmux,
    a_cgroup_is_selected_whatever_the_working_directory_holds needs Tmux,
    the_terminal_is_restored_however_it_ends needs Tmux,
    without_a_terminal_it_names_the_command_to_use,
}

fn top(options: &str) -> String {
    format!("{} top {options}", program("collector").display())
}

fn line_with<'a>(screen: &'a str, text: &str) -> Option<&'a str> {
    screen.lines().find(|line| line.contains(text))
}

fn the_tree_has_names_and_follows_the_keys_and_the_window() {
    let (sandbox, logs) = (Sandbox::new(), tempfile::tempdir().unwrap());
    let [_, container] = make_pod(&sandbox);
    name_the_pod(logs.path());
    sandbox.make(OsStr::from_bytes(b"\x1b[2J\x1b]0;x\x07\xff"));
    sandbox.make("数据库".repeat(20));
    Worker::inside(&container).ask("call 1");
    let options = format!(
        "-I 50ms --cgroups {} --depth all --kubelet-logs {}",
        sandbox.path,
        logs.path().display()
    );
    let terminal = Tmux::run(&format!("NO_COLOR=1 {}", top(&options)));
    let screen = terminal.await_screen(|screen| screen.contains("└─nginx"));
    for text in
        ["live", "CPUs", "waiting", "─shop/web-1", "─%1B[2J%1B]0;x%07%FF", "数据库数据", "q quit"]
    {
        assert!(screen.contains(text), "no {text} in\n{screen}");
    }
    assert!(!terminal.with_styles().contains("[38;"), "it has colours");

    terminal.press("Enter");
    terminal.await_screen(|screen| {
        !screen.contains("nginx") && screen.contains(&format!("+{}", sandbox.path))
    });
    terminal.press("f / N G I N X Enter");
    terminal
        .await_screen(|screen| screen.contains("\nshop/web-1/nginx ") && !screen.contains("%07"));
    terminal.press("Escape");
    terminal.await_screen(|screen| screen.contains("%07"));
    terminal.press("Space");
    terminal.await_screen(|screen| screen.contains("paused, ") && !screen.contains("paused, 0"));
    terminal.press("?");
    terminal
        .await_screen(|screen| screen.contains("fold all") && screen.contains("by what factor"));
    terminal.press("x");
    for (width, height) in [(10, 3), (200, 50)] {
        terminal.resize(width, height);
    }
    // The longest name is cut, so that the others stay near their numbers.
    terminal.await_screen(|screen| {
        let heading = line_with(screen, "change").filter(|line| line.contains("faults/s"));
        heading.and_then(|line| line.find("CPUs")).is_some_and(|place| place < 55)
    });
}

fn the_detail_pane_names_the_cpu_and_who_took_it() {
    let (sandbox, cpu) = (Sandbox::new(), online_cpus()[0]);
    let mut workers = ["victim.service", "bully.service"]
        .map(|name| Worker::inside(&sandbox.make(name)).on_cpu(cpu));
    workers.iter_mut().for_each(|worker| worker.tell("spin"));
    let terminal = Tmux::run(&top("-I 200ms"));
    terminal.await_screen(|screen| screen.contains("live"));
    terminal.press("f / v i c t i m Enter");
    terminal.await_screen(|screen| {
        let after = screen.split_once("waiting behind").map_or("", |(_, after)| after);
        after.contains("bully.service")
            && screen.contains(&format!("cpu{cpu} "))
            && screen.contains('▇')
    });
    assert!(terminal.with_styles().contains("[38;"), "it has no colours");
}

fn a_stored_run_plays_back_and_seeks() {
    let directory = tempfile::tempdir().unwrap();
    let file = directory.path().join("run.csv");
    let mut text = "time,duration_ns,host,cgroup,pid,cpu,event,value,self_value,metric,unit,count,enabled_ns,running_ns,status\n".to_owned();
    for minute in 0..20 {
        let (calls, running) =
            (if minute == 10 { 36_000 } else { 6000 }, if minute == 19 { 5 } else { 10 });
        let status = if running < 10 { "scaled" } else { "counted" };
        text += &format!(
            "2026-01-31T14:{minute:02}:00.000000000Z,60000000000,h1,/db,,,calls,{calls},{calls},,,{calls},10,{running},{status}\n"
        );
    }
    fs::write(&file, text).unwrap();
    let terminal = Tmux::run(&format!("TZ=UTC {}", top(&format!("{} -I 1h", file.display()))));
    for (keys, time, cells) in [
        ("", "14:00:00", "100"),
        ("j 1 0 m Enter", "14:10:00", "600 ↑6.0x"),
        ("}", "14:19:00", "~100"),
        ("j 1 4 : 0 8 : 0 0 Enter", "14:08:00", "100"),
        ("J 1 4 : 0 5 Enter T", "14:04:00", "100"),
    ] {
        terminal.press(keys);
        let screen = terminal.await_screen(|screen| {
            screen.contains(&format!("h1  2026-01-31 {time}"))
                && line_with(screen, "q quit").is_some()
        });
        let line = screen.lines().find(|line| line.starts_with("/db")).unwrap();
        assert_eq!(
            line.split_whitespace().skip(1).collect::<Vec<_>>().join(" "),
            cells,
            "{screen}"
        );
    }

    // And one that collector has stored itself.
    let (sandbox, stored) = (Sandbox::new(), directory.path().join("run.parquet"));
    let run = collector(format!("-e {CALLS} --cgroups {} -o {}", sandbox.path, stored.display()))
        .start_as_it_is(None);
    Worker::inside(&sandbox).ask("call 1000");
    run.interrupt();
    Tmux::run(&top(&stored.display().to_string()))
        .await_screen(|screen| screen.contains("end 1/1") && screen.contains(&sandbox.path));
}

fn a_gap_is_shown_where_it_lies_and_in_the_final_warnings() {
    let directory = tempfile::tempdir().unwrap();
    let header =
        "time,duration_ns,host,cgroup,event,value,self_value,count,enabled_ns,running_ns,status";
    for second in ["01.000", "02.250"] {
        let row = format!("2026-01-31T14:00:{second}Z,1000000000,h,/db,cs,1,1,1,1,1,counted");
        fs::write(directory.path().join(format!("{second}.csv")), format!("{header}\n{row}\n"))
            .unwrap();
    }
    let command = top(&format!("{} -I 1h", directory.path().display()));
    let terminal = Tmux::run(&format!("{command}; echo closed; sleep 100"));
    let first = terminal.await_screen(|screen| screen.contains("playing 1/2"));
    assert!(!first.contains("gap: "), "{first}");
    terminal.press("t");
    terminal.await_screen(|screen| screen.contains("gap: no counts are stored for 250ms"));
    terminal.press("q");
    terminal.await_screen(|screen| screen.contains("closed") && screen.contains("1 gap of 250ms"));
}

fn a_cgroup_is_selected_whatever_the_working_directory_holds() {
    let (sandbox, directory) = (Sandbox::new(), tempfile::tempdir().unwrap());
    let cgroups = ["first", "like-a-directory", "like-a-file"].map(|name| sandbox.make(name));
    let names = cgroups.each_ref().map(|cgroup| cgroup.path.trim_start_matches('/'));
    fs::create_dir_all(directory.path().join(names[1])).unwrap();
    fs::write(directory.path().join(names[2]), "").unwrap();
    let command = top(&format!("-e cs --cgroups {}", names.join(" ")));
    Tmux::run(&format!("cd {}; {command}; sleep 100", directory.path().display())).await_screen(
        |screen| {
            ["live", "like-a-directory", "like-a-file"].iter().all(|text| screen.contains(text))
        },
    );
}

fn the_terminal_is_restored_however_it_ends() {
    let directory = tempfile::tempdir().unwrap();
    let pid_file = directory.path().join("pid");
    let start = || {
        let inner = format!("echo $$ >{}; exec {}", pid_file.display(), top("-e cs -I 50ms"));
        let script = format!(
            "a=$(stty -g); sh -c '{inner}'; c=$?; [ $a = $(stty -g) ] && echo restored $c; sleep 100"
        );
        let terminal = Tmux::run(&script);
        terminal.await_screen(|screen| screen.contains("live"));
        assert_eq!(terminal.fact("#{alternate_on}#{cursor_flag}"), "10");
        (terminal, fs::read_to_string(&pid_file).unwrap().trim().parse::<u32>().unwrap())
    };
    for way in ["q", "C-c", "SIGTERM"] {
        let (terminal, pid) = start();
        match way {
            "SIGTERM" => kill_process(Pid::from_raw(pid as i32).unwrap(), Signal::TERM).unwrap(),
            key => terminal.press(key),
        }
        terminal.await_screen(|screen| screen.contains("restored 0"));
        assert_eq!(terminal.fact("#{alternate_on}#{cursor_flag}"), "01", "{way}");
    }
    let (terminal, pid) = start();
    drop(terminal);
    wait_until("it has followed its terminal", || !inspect::is_alive(pid));
}

fn without_a_terminal_it_names_the_command_to_use() {
    collector("top").output().fails(2, "use `collector -I 1s`");
    collector("top run.csv").output().fails(2, "use `collector report run.csv`");
}
