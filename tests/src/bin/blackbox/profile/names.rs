//! The names of a profile's functions.

use std::{fs, path::Path, process::Command};

use collector_tests::{
    cgroup::Sandbox,
    folded::Folded,
    program,
    run::{Call, collector},
    worker::Worker,
};
use rustix::process::Signal;

use super::{FAULTS, TOUCHER, shop::Shop, start, stop};

tests! {
    a_process_that_ended_before_its_samples_were_read_has_names,
    jit_compiled_code_is_named_from_its_perf_map,
    a_deleted_program_has_names needs Host,
    a_program_in_another_mount_namespace_is_not_taken_for_the_file_at_its_path needs Host,
    a_stripped_program_keeps_its_build_id_and_offsets_or_finds_its_debug_file needs Host,
    a_stripped_programs_samples_are_grouped_by_function needs Host Cc,
}

fn run(words: String) -> String {
    let (program, words) = words.split_once(' ').unwrap();
    Call(Command::new(program)).words(words).output().success().stdout
}

fn a_process_that_ended_before_its_samples_were_read_has_names() {
    let sandbox = Sandbox::new();
    let run = start(format!("{FAULTS} --cgroups {}", sandbox.path));
    run.signal(Signal::STOP);
    Worker::inside(&sandbox).ask("fault anon 40; fork fault anon 2");
    run.signal(Signal::CONT);
    assert_eq!(stop(run).samples(&[&sandbox.path, "workload"], &TOUCHER), 42);
}

fn jit_compiled_code_is_named_from_its_perf_map() {
    let mut worker = Worker::start();
    let run = start(format!("{FAULTS} -p {}", worker.pid()));
    worker.ask("fault compiled 60");
    let folded = stop(run);
    fs::remove_file(format!("/tmp/perf-{}.map", worker.pid())).unwrap();
    assert_eq!(folded.samples(&[], &["outer", "Compiled.touch(int)"]), 60, "{folded:?}");
}

fn copy_of_the_workload(directory: &Path) -> String {
    fs::copy(program("workload"), directory.join("copy")).unwrap();
    directory.join("copy").display().to_string()
}

fn a_deleted_program_has_names() {
    let (sandbox, directory) = (Sandbox::new(), tempfile::tempdir().unwrap());
    let copy = copy_of_the_workload(directory.path());
    let mut worker = Worker::of(Command::new(&copy));
    worker.move_to(&sandbox);
    worker.ask("fault anon 1");
    fs::remove_file(&copy).unwrap();
    fs::copy(program("confine"), &copy).unwrap();
    let run = start(format!("{FAULTS} --cgroups {}", sandbox.path));
    worker.ask("fault anon 25");
    assert_eq!(stop(run).samples(&[&sandbox.path, "copy"], &TOUCHER), 25);
}

fn a_program_in_another_mount_namespace_is_not_taken_for_the_file_at_its_path() {
    let (sandbox, directory) = (Sandbox::new(), tempfile::tempdir().unwrap());
    let path = directory.path().join("app");
    fs::copy(program("confine"), &path).unwrap();
    let run = start(format!("{FAULTS} --cgroups {}", sandbox.path));
    let mut contained = Command::new(program("confine"));
    contained.arg("--bind").arg(program("workload")).arg(&path).arg("--").arg(&path);
    let mut worker = Worker::of(contained);
    worker.move_to(&sandbox);
    worker.ask("fault anon 26");
    assert_eq!(stop(run).samples(&[&sandbox.path], &TOUCHER), 26);
}

/// The linker that built these tests comes with `objcopy` and `readelf`.
fn a_stripped_program_keeps_its_build_id_and_offsets_or_finds_its_debug_file() {
    let directory = tempfile::tempdir().unwrap();
    let copy = copy_of_the_workload(directory.path());
    run(format!("objcopy --only-keep-debug {copy} {copy}.debug"));
    run(format!("objcopy --strip-all --add-gnu-debuglink={copy}.debug {copy}"));
    let profile = || {
        let call = collector(FAULTS).words("--format folded --").args([&copy, "fault anon 27"]);
        Folded::parse(&call.output().success().stdout)
    };
    assert_eq!(profile().samples(&[], &TOUCHER), 27);

    // One that belongs to another program is worse than none.
    fs::copy(program("confine"), format!("{copy}.debug")).unwrap();
    let notes = run(format!("readelf --notes {copy}"));
    let id = notes.split("Build ID:").nth(1).unwrap().split_whitespace().next().unwrap();
    let folded = profile();
    let (names, _) = folded.0.iter().find(|(_, samples)| *samples == 27).unwrap();
    let offset = names.last().unwrap().strip_prefix(&format!("copy@{id}+0x")).unwrap();
    let code = &fs::read(&copy).unwrap()[usize::from_str_radix(offset, 16).unwrap()..];
    let store: &[u8] =
        if cfg!(target_arch = "x86_64") { &[0xc6, 6, 1] } else { &[0x20, 0, 0, 0x39] };
    assert!(code.starts_with(store), "{names:?}");
}

fn a_stripped_programs_samples_are_grouped_by_function() {
    let shop = Shop::build("-pie -fPIE");
    let symbols = shop.run("nm shop");
    let offset = |name: &str| {
        let line = symbols.lines().find(|line| line.ends_with(&format!(" T {name}"))).unwrap();
        u64::from_str_radix(&line[..16], 16).unwrap()
    };
    shop.run("strip shop");
    let id = shop.build_id();
    let names = ["main", "frameless", "touch"].map(|name| format!("shop@{id}+{:#x}", offset(name)));
    let (folded, _) = shop.profile(collector(FAULTS));
    assert_eq!(folded.samples(&[], &names.each_ref().map(String::as_str)), 20, "{folded:?}");
    let [table, svg] =
        ["table", "svg"].map(|format| shop.output(collector(FAULTS).args(["--format", format])).0);
    for text in [&table, &svg] {
        assert!(
            text.contains(&format!("shop+{:#x}", offset("touch"))) && !text.contains(&id),
            "{text}"
        );
    }
    assert!(table.contains("by file: shop "), "{table}");
}
