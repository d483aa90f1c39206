//! Each limit of `docs/limits.md` on a file, an option or a count: at it the job is done, and past
//! it the refusal has the number. `scale` has the kernel's tables, and `http` the connections.

use std::{
    fs,
    io::{Read as _, Write as _},
    os::unix::net::UnixListener,
    process::Command,
};

use collector_tests::{
    cgroup::Sandbox,
    daemon::Daemon,
    program,
    run::{Call, Ended, confined},
    tmux::Tmux,
};
use tempfile::NamedTempFile;

tests! {
    a_list_of_cgroups_has_its_size_its_values_and_its_line needs Host,
    globs_have_their_number_and_their_length needs Host,
    a_configuration_and_an_events_file_have_their_size needs Host,
    the_longest_token_works_and_a_request_has_its_head needs Host,
    a_reload_reads_no_pipe_again needs Host,
    a_runtimes_answer_has_its_size needs Host,
    events_metrics_and_labels_have_their_number needs Host,
    each_option_has_its_range needs Host,
    a_stored_run_has_its_line_titles_events_labels_and_depth needs Host,
    a_report_finds_many_names_and_its_page_has_its_lines needs Host,
    playback_refuses_a_name_that_no_row_has needs Host Tmux,
    a_script_has_its_size_its_lines_and_its_tasks needs Host,
    a_very_long_name_breaks_no_table_and_floods_no_message needs Host,
}

const MIB: usize = 1 << 20;
/// The time is ten times what the slowest takes, and a fraction of what quadratic work would.
const POOR: &str = "--memory 1000000000 --cpu-seconds 50";
const HEADER: &str =
    "time,duration_ns,host,cgroup,event,value,self_value,count,enabled_ns,running_ns,status";

fn poor(words: impl AsRef<str>) -> Call {
    confined(POOR, words)
}

fn file(content: impl AsRef<[u8]>) -> NamedTempFile {
    let file = NamedTempFile::new().unwrap();
    fs::write(&file, content).unwrap();
    file
}

/// The file's name follows `words`.
fn given(words: &str, content: impl AsRef<[u8]>) -> Ended {
    poor(words).arg(file(content).path()).output()
}

fn many(count: usize, each: impl Fn(usize) -> String) -> String {
    (0..count).map(each).collect()
}

fn padded(mut text: String, length: usize) -> String {
    text += &" ".repeat(length - text.len());
    text
}

/// Returns the run at the limit.
#[track_caller]
fn holds(limit: usize, refusal: &str, run: impl Fn(usize) -> Ended) -> Ended {
    let past = run(limit + 1).says(refusal).says("; ");
    assert!(matches!(past.code, Some(1 | 2)), "{past:?}");
    run(limit).success()
}

fn row(cgroup: &str, event: &str) -> String {
    format!("2026-01-31T12:00:00.5Z,1000000000,node,{cgroup},{event},7,7,7,7,7,counted")
}

fn a_list_of_cgroups_has_its_size_its_values_and_its_line() {
    const COUNT: &str = "-d 1ms -e cs --cgroups-from";
    let sandbox = Sandbox::new();
    let long = format!("{}\n", sandbox.make("a".repeat(300)).path).repeat(200_000);
    let longest = |size| {
        let blank = format!("{}\n", " ".repeat(999)).repeat((size - long.len()) / 1000);
        padded(long.clone() + &blank, size)
    };
    holds(64 * MIB, "larger than 64 MiB", |size| given(COUNT, longest(size)));
    given(COUNT, "/\n".repeat(200_001)).fails(2, "more than 200000 values");
    holds(200_000, "more than 200000 values", |count| given(COUNT, vec!["/"; count].join(",")));
    holds(MIB, "line 1 is longer than 1 MiB", |size| given(COUNT, padded("/".into(), size)));
    given(COUNT, "/usr".repeat(MIB / 4)).fails(2, "there is no cgroup");
    poor(COUNT).arg("/dev/zero").output().fails(2, "larger than 64 MiB");
}

fn globs_have_their_number_and_their_length() {
    let count = |globs| given("-d 1ms -e cs --cgroups-from", globs);
    let most = holds(10_000, "more than 10000", |globs| {
        count(many(globs, |n| format!("p{n}-*/c*.scope\n")))
    });
    assert_eq!(most.says("like 9989 more").stderr.matches("matches no cgroup").count(), 11);
    poor("list").arg("*k".repeat(65_000)).output().fails(2, "; write a simpler glob");
    holds(1024, "256 KiB", |globs| count(many(globs, |n| format!("/{n:x>254}*\n"))));
}

fn a_configuration_and_an_events_file_have_their_size() {
    let list = |count| format!("cgroups = [{}]", "'/',".repeat(count));
    holds(10_000, "more than 10000 values", |count| given("serve --check --config", list(count)));
    let jobs = format!("job = [{}]", "1,".repeat(MIB / 2 - 8));
    given("serve --check --config", jobs).fails(2, "more than 10000 values");
    holds(MIB, "larger than 1 MiB", |size| given("serve --check --config", padded(list(1), size)));
    let events = format!(r#"{{"core": {{"events": [{}"cs"]}}}}"#, r#""cs","#.repeat(MIB / 5 - 8));
    holds(MIB, "larger than 1 MiB", |size| {
        given("serve --check --cadvisor-events", padded(events.clone(), size))
    });
}

fn the_longest_token_works_and_a_request_has_its_head() {
    const CHECK: &str = "serve --check --token-file";
    holds(4096, "longer than 4096 bytes", |size| given(CHECK, "a".repeat(size)));
    // A PEM file is read by the same code.
    holds(4 * MIB, "larger than 4 MiB", |size| given(CHECK, padded("a".into(), size)));

    let token = file("a".repeat(4096));
    let daemon = Daemon::of(poor("serve -e cs --token-file").arg(token.path()));
    let bearer = format!("Authorization: Bearer {}", "a".repeat(4096));
    let status = |more: &[&str]| daemon.get("/metrics", &[&[&*bearer], more].concat()).status;
    assert_eq!([99, 100].map(|count| status(&vec!["A: a"; count])), [200, 431]);
    assert_eq!(status(&[&format!("A: {}", "a".repeat(12_000))]), 200);
}

fn a_reload_reads_no_pipe_again() {
    let (token, directory) = (file("secret"), tempfile::tempdir().unwrap());
    let pipe = directory.path().join("pipe");
    Call(Command::new("mkfifo")).arg(&pipe).output().success();
    let config = format!("token-file = '{}'", token.path().display());
    for (option, content) in [("--config", config), ("--token-file", "secret".into())] {
        let path = pipe.clone();
        std::thread::spawn(move || fs::write(path, content));
        let daemon = Daemon::of(poor("serve -e cs").arg(option).arg(&pipe));
        let line = daemon.reload();
        assert!(line.contains("not reloaded") && line.contains("not a regular file"), "{line}");
        assert_eq!(daemon.get("/metrics", &[]).status, 401);
    }
}

fn a_runtimes_answer_has_its_size() {
    let said = [64 * MIB, 64 * MIB + 1].map(|size| {
        let directory = tempfile::tempdir().unwrap();
        let socket = directory.path().join("socket");
        let listener = UnixListener::bind(&socket).unwrap();
        let mock = std::thread::spawn(move || {
            let (mut stream, _) = listener.accept().unwrap();
            _ = stream.read(&mut [0; 4096]);
            let body = padded("[]".into(), size);
            _ = write!(stream, "HTTP/1.1 200 OK\r\ncontent-length: {size}\r\n\r\n{body}");
            _ = stream.read(&mut [0]);
            listener
        });
        let run = poor("-I 50ms -e cs --cgroups / --names --docker").arg(&socket).start();
        let _listener = mock.join().unwrap();
        run.await_report();
        run.interrupt().stderr
    });
    assert!(!said[0].contains("larger") && said[1].contains("larger than 64 MiB; "), "{said:?}");
}

fn events_metrics_and_labels_have_their_number() {
    let list = |words: &str, count, each: fn(usize) -> String| {
        poor(words).arg(Vec::from_iter((0..count).map(each)).join(",")).output()
    };
    let event = |n| format!("page-faults/name=e{n}/");
    holds(128, "at most 128 events", |count| list("-d 1ms -e", count, event));
    holds(8, "at most 8", |count| list("profile -d 1ms -e", count, event));
    holds(128, "at most 128 metrics", |count| list("-d 1ms -M", count, |n| format!("m{n}=cs")));
    holds(100, "at most 100 levels deep", |depth| {
        poor(format!("-d 1ms -M m={}cs{}", "(".repeat(depth), ")".repeat(depth))).output()
    });
    let directory = tempfile::tempdir().unwrap();
    let top = directory.path().display();
    let words = format!("-d 1ms -e cs -o {top}/run.csv --names --docker {top}/none --pod-labels");
    holds(243, "at most 243 keys", |count| list(&words, count, |n| format!("k{n}")));
    poor(format!("report {top}/run.csv")).output().success();
}

fn each_option_has_its_range() {
    let directory = tempfile::tempdir().unwrap();
    let top = directory.path().display();
    for (words, within, past, refusal) in [
        ("-e cs -d", "1ms", "999us", "1ms"),
        ("-e cs -d 1ms -I", "3650d", "3650d1ms", "3650d"),
        ("stat -e cs -o /dev/null --timeout 10 -a -D", "0", "315360000000", "315360000000"),
        ("serve --check --max-cgroups", "10000000", "10000001", "10000000"),
        ("-e cs -d 1ms --max-cgroups", "1", "0", "between 1 and"),
        ("serve --check --store-size", "64kB", "63.9kB", "64kB"),
        ("profile -d 1ms -e cpu-clock -F", "1", "100001", "samples a second"),
        ("profile -d 1ms -e cpu-clock -c", "10000", "9999", "10000"),
        ("profile -d 1ms -e faults -c", "1099511627775", "1099511627776", "1099511627776"),
        ("profile -d 1ms --table-size", "4KiB", "2KiB", "4KiB"),
        ("profile -d 1ms --table-size", "2MiB", "4MiB", "2MiB"),
        (&format!("sched record -d 1ms -o {top}/a --buffer-size"), "4KiB", "3KiB", "4KiB"),
        (&format!("sched record -d 1ms -o {top}/b --buffer-size"), "128MiB", "1025MiB", "1GiB"),
    ] {
        poor(words).arg(past).output().fails(2, refusal);
        poor(words).arg(within).output().success();
    }
    poor("-C 65535").output().fails(2, "no CPU 65535");
    poor("-C").arg(["0-65535"; 16_000].join(",")).output().fails(2, "no CPU");
    poor("-C 65536").output().fails(2, "below 65536");
    let daemon = Daemon::of(poor("serve -e cs"));
    daemon.pause("--for 24h1ms").output().fails(2, "at most 24h");
    daemon.pause("--for 24h").output().success();
}

fn a_stored_run_has_its_line_titles_events_labels_and_depth() {
    let report = |text| given("report --format csv", text);
    let rows = |count, each: &dyn Fn(usize) -> String| {
        format!("{HEADER}\n{}", many(count, |n| each(n) + "\n"))
    };
    let one = rows(1, &|_| row("/", "cs"));
    holds(MIB, "line 2: the line is longer than 1 MiB", |size| {
        report(rows(1, &|_| padded(row("/", "cs"), size)))
    });
    holds(20, "at most 20 lines of titles", |count| report("title\n".repeat(count) + &one));
    holds(512, "more than 512 different events", |count| {
        report(rows(count, &|n| row(&format!("/{n}"), &format!("e{n}"))))
    });
    let half = file(rows(256, &|n| row("/", &format!("other{n}"))));
    holds(256, "more than 512 different events", |count| {
        let words = format!("report {}", half.path().display());
        given(&words, rows(count, &|n| row("/", &format!("e{n}"))))
    });
    holds(256, "more than 256 fields", |count| {
        let names = many(count, |n| format!(",label_k{n}"));
        report(format!("{HEADER}{names}\n{}{}\n", row("/", "cs"), ",v".repeat(count)))
    });
    let json = given("report --format json", &one).success().stdout;
    holds(256, "more than 256 fields", |count| {
        report(json.replace('}', &(many(count, |n| format!(r#","label_k{n}":"v""#)) + "}")))
    });
    holds(2048, "more than 2048 levels", |depth| {
        given("report --unit a", rows(1, &|_| row(&"/a.service".repeat(depth), "cs")))
    });
}

fn a_report_finds_many_names_and_its_page_has_its_lines() {
    let name = |n| format!("/system.slice/number-{n}.service");
    let run = |count| format!("{HEADER}\n{}", many(count, |n| row(&name(n), "cs") + "\n"));
    for end in ["\n", ","] {
        let list = file(many(20_000, |n| name(n) + end));
        let words = format!("report --format csv --cgroups-from {}", list.path().display());
        assert_eq!(given(&words, run(20_001)).success().stdout.lines().count(), 1 + 20_000);
    }
    let page = NamedTempFile::with_suffix(".html").unwrap();
    let is_cut = |count| {
        given(&format!("report -o {}", page.path().display()), run(count)).success();
        fs::read_to_string(&page).unwrap().contains("first 2000")
    };
    assert_eq!([2000, 2001].map(is_cut), [false, true]);
}

fn playback_refuses_a_name_that_no_row_has() {
    let run = file(format!("{HEADER}\n{}\n", row("/web", "cs")));
    let (collector, run) = (program("collector"), run.path().display());
    Tmux::run(&format!("{} top {run} --cgroups /wbe; read _", collector.display()))
        .await_screen(|screen| screen.contains("no cgroup /wbe; did you mean /web?"));
}

fn a_script_has_its_size_its_lines_and_its_tasks() {
    const CHECK: &str = "sched replay -n";
    let script = |lines: usize| format!("[a/1]\n{}end\n", "burn 1\n".repeat(lines - 2));
    holds(256 * MIB, "larger than 256 MiB", |size| given(CHECK, padded(script(16_000_000), size)));
    given(CHECK, script(16_000_001)).fails(2, "at most 16000000 lines");
    let tasks = |count| many(count, |id| format!("[a/{id}]\nend\n"));
    holds(200_000, "at most 200000 tasks", |count| given("sched script", tasks(count)));
    holds(20_000, "at most 20000", |count| given(CHECK, tasks(count)));
}

fn a_very_long_name_breaks_no_table_and_floods_no_message() {
    let long = "m".repeat(70_000);
    assert!(poor(format!("-d 1ms -M {long}=cs")).output().success().stdout.contains(&long));
    let rows = many(1000, |n| row(&format!("/{n}"), "cs") + "\n");
    let run = format!("{HEADER}\n{rows}{}\n", row("/", "cs").replace("node", &long));
    let table = given("report", run).success().stdout;
    assert!(table.contains(&long) && table.len() < MIB);

    let script = format!("[a/1]\nwake {}\nend\n", "2".repeat(10 * MIB));
    assert!(given("sched script", script).fails(2, "; write the id").stderr.len() < 3000);
}
