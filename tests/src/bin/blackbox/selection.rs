//! Naming cgroups, and names in the output.

use std::{ffi::OsStr, fs, os::unix::ffi::OsStrExt as _, process::Command};

use collector::IDLE;
use collector_tests::{
    cgroup::Sandbox,
    program,
    rows::Rows,
    run::{Call, collector},
    worker::{CALLS, Worker},
};

tests! {
    every_way_of_naming_a_cgroup_gives_one_row needs V2,
    a_directory_as_the_shell_expands_it_gives_its_cgroups,
    depth_adds_rows_and_exclude_drops_them,
    without_a_selection_only_what_ran_has_a_row,
    a_quoted_glob_matches_cgroups_made_later,
    a_list_reads_as_people_save_it,
    a_whole_membership_file_names_one_cgroup needs V2,
    a_namespace_with_the_hosts_mount_finds_its_siblings needs V2 Host Namespaces,
    any_name_is_safe_in_every_format,
}

fn cgroups_of(call: Call) -> Vec<String> {
    let rows = call.words("-e cs -d 1ms --format json").output().success().rows();
    rows.0.into_iter().map(|row| row.cgroup).collect()
}

fn every_way_of_naming_a_cgroup_gives_one_row() {
    let (sandbox, scratch) = (Sandbox::new(), tempfile::tempdir().unwrap());
    let (db, link) = (sandbox.make("db.service"), scratch.path().join("link"));
    std::os::unix::fs::symlink(&db.directory, &link).unwrap();
    let values = [
        db.directory.display().to_string(),
        link.display().to_string(),
        db.path.clone(),
        format!("{}/", &db.path[1..]),
        format!("0::{}", db.path),
    ];
    for value in values.iter().chain([&values.join(",")]) {
        assert_eq!(cgroups_of(collector("--cgroups").arg(value)), [&*db.path], "{value}");
    }
    assert_eq!(
        cgroups_of(collector("--cgroups").args(&values).arg("--cgroups").arg(&db.path)),
        [&*db.path]
    );
    for values in ["db.service cgroup.procs", "*", "./d*", &db.path[1..]] {
        let mut from_inside = collector(format!("--cgroups {values}"));
        from_inside.0.current_dir(&sandbox.directory);
        assert_eq!(cgroups_of(from_inside), [&*db.path], "{values}");
    }
}

fn a_directory_as_the_shell_expands_it_gives_its_cgroups() {
    let sandbox = Sandbox::new();
    let cgroups = ["a.service", "b.service"].map(|name| sandbox.make(name).path);
    let expanded: Vec<_> =
        fs::read_dir(&sandbox.directory).unwrap().map(|entry| entry.unwrap().path()).collect();
    assert!(expanded.len() > 2);
    assert_eq!(cgroups_of(collector("--cgroups").args(expanded)), cgroups);
}

fn depth_adds_rows_and_exclude_drops_them() {
    let sandbox = Sandbox::new();
    let [a, deep, noise] = ["a", "a/deep", "noise.scope"].map(|name| sandbox.make(name));
    let at_depth =
        |depth| cgroups_of(collector(format!("--depth {depth} --cgroups {}", sandbox.path))).len();
    assert_eq!(["0", "1", "2", "all"].map(at_depth), [1, 3, 4, 4]);

    let mut worker = Worker::inside(&noise);
    let run = collector(format!(
        "-e {CALLS} --depth all --exclude *.scope --exclude {} --cgroups {}",
        a.directory.display(),
        sandbox.path
    ))
    .start();
    worker.ask("call 5");
    let rows = run.stop();
    assert_eq!(rows.cgroups(), [&sandbox.path, &deep.path]);
    assert_eq!((rows.total(&sandbox.path, CALLS), rows.own(&sandbox.path, CALLS)), (5, 5));
}

fn without_a_selection_only_what_ran_has_a_row() {
    let sandbox = Sandbox::new();
    let [ran, resting] = ["ran", "resting"].map(|name| sandbox.make(name));
    let mut workers = [&ran, &resting].map(Worker::inside);
    let run = collector("").start();
    workers[0].ask("call 1");
    let rows = run.stop();
    let has_row = |path: &str| rows.cgroups().contains(&path);
    assert_eq!(
        ["/", IDLE, &sandbox.path, &ran.path, &resting.path].map(has_row),
        [true, true, true, true, false]
    );
}

fn a_quoted_glob_matches_cgroups_made_later() {
    let sandbox = Sandbox::new();
    let run = collector(format!("-e {CALLS} --cgroups {}/**/*.scope", sandbox.directory.display()))
        .start();
    let (wanted, other) = (sandbox.make("pod/deep/web.scope"), sandbox.make("pod/web.service"));
    Worker::inside(&wanted.make("inner")).ask("call 12");
    Worker::inside(&other).ask("call 500");
    let rows = run.interrupt().says("matches no cgroup yet").rows();
    assert_eq!((rows.cgroups(), rows.total(&wanted.path, CALLS)), (vec![&*wanted.path], 12));
}

fn a_list_reads_as_people_save_it() {
    let (sandbox, list) = (Sandbox::new(), tempfile::NamedTempFile::new().unwrap());
    let [a, b, odd] = ["a", "b c", "ends in a space "].map(|name| sandbox.make(name).path);
    let text = format!("\u{feff}# my services\r\n  {a}\t\r\n\r\n\"{b}\",\r\n{odd}\r\n");
    for bytes in
        [text.clone().into_bytes(), text.encode_utf16().flat_map(u16::to_le_bytes).collect()]
    {
        fs::write(&list, bytes).unwrap();
        assert_eq!(cgroups_of(collector("--cgroups-from").arg(list.path())), [&*a, &b, &odd]);
    }
    fs::write(&list, format!("{a}\n\n{}\n", a.to_uppercase())).unwrap();
    collector("--cgroups-from")
        .arg(list.path())
        .output()
        .fails(2, ":3: there is no cgroup")
        .says(&format!("did you mean {a}?"));
}

fn a_whole_membership_file_names_one_cgroup() {
    let sandbox = Sandbox::new();
    let worker = Worker::inside(&sandbox);
    let file = format!("/proc/{}/cgroup", worker.pid());
    assert_eq!(cgroups_of(collector("--cgroups-from").arg(file)), [&*sandbox.path]);
}

fn a_namespace_with_the_hosts_mount_finds_its_siblings() {
    let (sandbox, own_mount) = (Sandbox::new(), tempfile::tempdir().unwrap());
    let [ours, sibling] = ["pod/ours", "pod/sibling"].map(|path| sandbox.make(path));
    let worker = Worker::inside(&sibling);
    let mount = format!("mount -t cgroup2 none {};", own_mount.path().display());
    for first in ["", &mount] {
        let inside = |words: String| {
            let script = format!(
                "echo 0 > {}/cgroup.procs; exec unshare --cgroup --mount sh -ec '{first} exec \"$@\"' sh \"$@\"",
                ours.directory.display()
            );
            let shell = Call(Command::new("sh")).args(["-ec", &script, "sh"]);
            cgroups_of(shell.arg(program("collector")).words(words))
        };
        assert_eq!(inside(format!("--cgroup-of {}", worker.pid())), [&*sibling.path]);
        assert_eq!(
            inside(format!("--cgroups-from /proc/{}/cgroup", worker.pid())),
            [&*sibling.path]
        );
        assert_eq!(inside("--cgroups 0::/ 0::/../sibling".into()), [&*ours.path, &sibling.path]);
    }
}

fn any_name_is_safe_in_every_format() {
    let sandbox = Sandbox::new();
    let names: [(&[u8], &str); 7] = [
        (b"say \"hi\", twice", "say \"hi\", twice"),
        (b"=cmd|'x';=1+1", "=cmd|'x';=1+1"),
        (b"\x1b]0;owned\x07\r", "%1B]0;owned%07%0D"),
        (b"caf\xe9", "caf%E9"),
        (b"100%", "100%25"),
        (br"qemu\x2d3", r"qemu\x2d3"),
        ("*[é]".as_bytes(), "*[é]"),
    ];
    let events = format!("{CALLS}/name='=SUM(A1,B1)'/");
    let start = |format: &str| {
        collector(format!("-e {events} --format {format} --depth 1 --cgroups {}", sandbox.path))
            .start_as_it_is(None)
    };
    // Some are found by the walk and some are announced.
    let mut cgroups: Vec<_> =
        names[..3].iter().map(|(name, _)| sandbox.make(OsStr::from_bytes(name))).collect();
    let runs = ["json", "csv", "table"].map(start);
    cgroups.extend(names[3..].iter().map(|(name, _)| sandbox.make(OsStr::from_bytes(name))));
    (1..)
        .zip(&cgroups)
        .for_each(|(calls, cgroup)| _ = Worker::inside(cgroup).ask(format!("call {calls}")));
    let [json, csv, table] = runs.map(|run| run.interrupt().stdout);

    assert!(
        [&json, &csv, &table].iter().all(|text| text.chars().all(|c| c == '\n' || !c.is_control()))
    );
    for ((calls, (_, shown)), cgroup) in (1..).zip(names).zip(&cgroups) {
        let path = format!("{}/{shown}", sandbox.path);
        assert_eq!(
            [Rows::from_json(&json), Rows::from_csv(&csv)]
                .map(|rows| rows.total(&path, "%3DSUM(A1,B1)")),
            [calls; 2]
        );
        assert!(table.contains(&format!(" {calls}  {path}\n")), "{table}");
        for value in [path.as_ref(), cgroup.directory.as_os_str()] {
            assert_eq!(cgroups_of(collector("--cgroups").arg(value)), [&*path]);
        }
    }
}
