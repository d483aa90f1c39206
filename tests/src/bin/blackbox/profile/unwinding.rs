//! The callers in stacks without frame pointers.

use std::{fs, process::Command};

use collector_tests::{
    chain::CHAIN,
    folded::Folded,
    program,
    run::{Call, collector},
    stage::Stage,
    wait_until,
    worker::Worker,
};
use rustix::process::Signal;

use super::{FAULTS, TOUCHER, of_workload, pause, shop::Shop, start, stop};
use crate::show;

tests! {
    a_chain_without_frame_pointers_is_exact_in_threads_children_and_signal_handlers,
    a_stack_leads_through_the_vdso_and_the_c_library,
    a_deleted_program_in_a_container_is_unwound_after_it_has_ended needs Host,
    a_stack_that_is_too_deep_is_marked_and_counted needs Host,
    samples_keep_their_weight_when_unwinding_falls_behind needs Host,
    frame_pointers_alone_do_not_find_the_chain needs Host,
    stacks_are_copied_only_until_frame_pointers_have_proved_enough needs Host Cc,
    debug_frame_serves_where_there_is_no_eh_frame needs Host Cc,
    redis_reaches_its_entry_point needs Host Redis Disk,
}

/// The samples in `toucher` whose stacks have these names in a row, and no gap.
fn whole(folded: &Folded, part: &[&str]) -> u64 {
    let is_such = |names: &[String]| {
        names.ends_with(&TOUCHER.map(String::from))
            && names.windows(part.len()).any(|window| window == part)
            && !names.contains(&"[truncated]".into())
    };
    folded.0.iter().filter(|(names, _)| is_such(names)).map(|(_, samples)| samples).sum()
}

fn a_chain_without_frame_pointers_is_exact_in_threads_children_and_signal_handlers() {
    let mut worker = Worker::start();
    // A table holds the copies of only a few such large stacks.
    for (steps, is_main) in
        [("chain", true), ("thread chain", false), ("fork chain", true), ("chain signal", true)]
    {
        worker.ask(format!("{steps} fault anon 1"));
        let run = start(format!("{FAULTS} -g --table-size 2MiB -p {}", worker.pid()));
        worker.ask(format!("{steps} repeat 3 nap 1 300000; fault anon 4"));
        let mut folded = stop(run);
        // The emulated arm64 CPU cannot read the stack pages that a child has not used yet.
        let may_be_cut = cfg!(target_arch = "aarch64") && steps == "fork chain";
        if may_be_cut {
            folded.0.iter_mut().for_each(|(names, _)| names.retain(|name| name != "[truncated]"));
        }
        assert_eq!(whole(&folded, &CHAIN), 12, "{steps}: {folded:?}");
        let reaching = whole(&folded, &["workload", "_start"]);
        assert!(may_be_cut || reaching == if is_main { 12 } else { 0 }, "{steps}: {folded:?}");
    }
}

fn a_stack_leads_through_the_vdso_and_the_c_library() {
    let call = collector("profile -e cpu-clock -F 97 --table-size 2MiB --format folded");
    let folded = Folded::parse(&of_workload(call, "chain clock 600").output().success().stdout);
    let is_in_vdso = |name: &String| {
        name.starts_with("[vdso]")
            || name.starts_with("__vdso_")
            || name.starts_with("__kernel_clock")
    };
    // The vDSO's function may have the name of the C library's.
    let has_both =
        |names: &[String]| names.iter().filter(|name| *name == "clock_gettime").count() == 2;
    let stacks =
        folded.0.iter().filter(|(names, _)| names.iter().any(is_in_vdso) || has_both(names));
    let (reaching, cut): (Vec<_>, Vec<_>) = stacks.partition(|(names, _)| {
        names[2] == "_start" && names.windows(3).any(|window| window == CHAIN)
    });
    let [reaching, cut] =
        [reaching, cut].map(|stacks| stacks.iter().map(|(_, samples)| samples).sum::<u64>());
    show(format_args!("{reaching} whole, {cut} cut"));
    assert!(reaching >= 10 && cut * 10 <= reaching, "{folded:?}");
}

fn a_deleted_program_in_a_container_is_unwound_after_it_has_ended() {
    let directory = tempfile::tempdir().unwrap();
    let [copy, path] = ["copy", "app"].map(|name| directory.path().join(name));
    fs::copy(program("workload"), &copy).unwrap();
    fs::copy(program("confine"), &path).unwrap();
    let mut contained = Command::new(program("confine"));
    contained.arg("--bind").arg(&copy).arg(&path).arg("--").arg(&path);
    let mut worker = Worker::of(contained);
    worker.ask("chain fault anon 1");
    fs::remove_file(&copy).unwrap();
    let run = start(format!("{FAULTS} -p {}", worker.pid()));
    pause(&run);
    worker.ask("chain fault anon 9");
    drop(worker);
    run.signal(Signal::CONT);
    let folded = Folded::parse(&run.wait().success().stdout);
    assert_eq!(whole(&folded, &CHAIN), 9, "{folded:?}");
}

fn a_stack_that_is_too_deep_is_marked_and_counted() {
    let mut worker = Worker::start();
    let steps = "chain chain chain chain fault anon";
    worker.ask(format!("{steps} 1"));
    let run = start(format!("{FAULTS} -p {}", worker.pid()));
    worker.ask(format!("{steps} 5"));
    let ended = run.interrupt().says("samples of workload, because it is too deep");
    let folded = Folded::parse(&ended.stdout);
    let cut = folded.0.iter().filter(|(names, _)| names[2] == "[truncated]");
    let count: u64 = cut.clone().map(|(_, samples)| samples).sum();
    assert!(count >= 5 && ended.stderr.contains(&format!(" in {count} samples")), "{ended:?}");
    assert!(cut.clone().all(|(names, _)| names.contains(&CHAIN[0].into())), "{folded:?}");
}

fn samples_keep_their_weight_when_unwinding_falls_behind() {
    let mut worker = Worker::start();
    worker.ask("chain fault anon 1");
    let run = start(format!("{FAULTS} -p {}", worker.pid()));
    pause(&run);
    worker.ask("chain fault anon 20000");
    run.signal(Signal::CONT);
    let ended = run.interrupt().says("came faster than stacks could be unwound");
    let folded = Folded::parse(&ended.stdout);
    assert_eq!(folded.samples(&[], &TOUCHER), 20_000, "{folded:?}");
    let unwound = whole(&folded, &CHAIN);
    assert!((10..100).contains(&unwound) && folded.through("[truncated]") >= 20_000 - unwound);
    assert!(!ended.stderr.contains("lost"), "{ended:?}");
}

fn frame_pointers_alone_do_not_find_the_chain() {
    let call = collector(FAULTS).words("--unwind fp --format folded");
    let folded = Folded::parse(&of_workload(call, "chain fault anon 7").output().success().stdout);
    assert_eq!([folded.samples(&[], &TOUCHER), whole(&folded, &CHAIN)], [7, 0], "{folded:?}");

    let spin = |options| {
        let call = collector("profile -e cpu-clock").words(options);
        of_workload(call, "frameless 300000000").output().success()
    };
    spin("--unwind fp").says("leave out --unwind fp");
    let ended = spin("").says("neither unwind information nor a frame pointer");
    assert!(ended.stdout.lines().nth(2).unwrap().ends_with("frameless"), "{ended:?}");
}

fn stacks_are_copied_only_until_frame_pointers_have_proved_enough() {
    let shop = Shop::build("-fno-omit-frame-pointer");
    let profile = |options: &str| {
        let mut worker = shop.start();
        let run = start(format!("{FAULTS} {options} -p {}", worker.pid()));
        for _ in 0..4 {
            worker.ask("touch 300");
            std::thread::sleep(collector_tests::ms(250));
        }
        // It cannot react to these, so they show what the kernel had been told.
        pause(&run);
        worker.ask("frameless 50");
        run.signal(Signal::CONT);
        std::thread::sleep(collector_tests::ms(500));
        worker.ask("frameless 30");
        let ended = run.interrupt();
        (Folded::parse(&ended.stdout), ended.stderr)
    };
    let from_entry = |folded: &Folded, end: &[&str]| {
        let such = folded.0.iter().filter(|(names, _)| names[2] == "_start");
        Folded(such.cloned().collect()).samples(&[], end)
    };
    let (folded, warnings) = profile("");
    assert_eq!(from_entry(&folded, &["main", "touch"]), 1200, "{folded:?}");
    assert_eq!(from_entry(&folded, &["[truncated]", "frameless", "touch"]), 50, "{folded:?}");
    assert_eq!(from_entry(&folded, &["main", "frameless", "touch"]), 30, "{folded:?}");
    assert!(
        warnings.contains("50 samples of shop") && warnings.contains("--unwind dwarf"),
        "{warnings}"
    );

    let (folded, warnings) = profile("--unwind dwarf");
    assert_eq!(from_entry(&folded, &["main", "frameless", "touch"]), 80, "{folded:?}");
    assert!(!warnings.contains("warning"), "{warnings}");
}

fn debug_frame_serves_where_there_is_no_eh_frame() {
    let shop =
        Shop::build("-g -fomit-frame-pointer -fno-asynchronous-unwind-tables -fno-unwind-tables");
    let end = ["main", "frameless", "touch", "poke"];
    assert_eq!(shop.profile(collector(FAULTS)).0.samples(&[], &end), 20);
    shop.split_off_debug_file();
    assert_eq!(shop.profile(collector(FAULTS)).0.samples(&[], &end), 20);
}

fn redis_reaches_its_entry_point() {
    let mut stage = Stage::new();
    let cpu = collector_tests::online_cpus()[0];
    stage.start("redis", cpu, "exec redis-server --port 0 --unixsocket socket --save ''");
    let socket = stage.files.path().join("socket");
    wait_until("Redis listens", || socket.exists());
    let run = start(format!("profile -e cpu-clock --cgroups {}", stage.path("redis")));
    let client = Call(Command::new("redis-benchmark")).words("-n 400000 -P 16 -t set,lpush -s");
    client.arg(&socket).output().success();
    let folded = stop(run);
    let [all, reaching] = [folded.samples(&[], &[]), folded.through("aeMain")];
    show(format_args!("{reaching} of {all}"));
    assert!(all > 100 && 100 * reaching >= 97 * all, "{folded:?}");
}
