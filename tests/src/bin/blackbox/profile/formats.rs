//! A profile's formats, in other projects' readers.

use std::fs;

use collector_tests::{
    cgroup::Sandbox, code::HOSTILE, folded::Folded, peers::Peers, run::collector, worker::Worker,
};

use super::FAULTS;

tests! {
    pprof_reads_the_functions_weights_and_the_threads_of_older_processes needs Pprof,
    hostile_names_stay_text needs Host,
}

fn pprof_reads_the_functions_weights_and_the_threads_of_older_processes() {
    let (sandbox, directory) = (Sandbox::new(), tempfile::tempdir().unwrap());
    let (file, flag) = (directory.path().join("faults.pb.gz"), directory.path().join("flag"));
    fs::write(&flag, "").unwrap();
    let mut worker = Worker::inside(&sandbox).on_cpu(0);
    worker.ask("fault anon 1");
    let steps = format!("name older; await {}; fault anon 500", flag.display());
    let thread = worker.ask(format!("beside {steps}"));
    let call =
        collector(format!("profile -e page-faults -c 10 --data --cgroups {} -o", sandbox.path));
    let run = call.arg(&file).start_as_it_is(None);
    collector_tests::worker::shared_words(&flag)[0].store(1, std::sync::atomic::Ordering::SeqCst);
    collector_tests::wait_until("the thread ends", || {
        fs::metadata(format!("/proc/{thread}")).is_err()
    });
    run.interrupt();

    let pprof =
        |words| Peers::Pprof.call("pprof").words(words).arg(&file).output().success().stdout;
    let top = pprof("-top");
    assert!(top.contains("Type: page-faults") && top.contains("File: workload"), "{top}");
    let line = top.lines().find(|line| line.ends_with(" toucher")).expect(&top);
    // Others' faults on that CPU count towards the period too, so only its size is sure.
    let weight: u64 = line.split_whitespace().next().unwrap().parse().unwrap();
    assert!(weight.is_multiple_of(10) && (400..=600).contains(&weight), "{top}");
    // pprof names the addresses anew, from the program's own tables.
    let program = collector_tests::program("workload");
    let anew = Peers::Pprof
        .call("pprof")
        .words("-symbolize=force -disasm=toucher")
        .arg(program)
        .arg(&file)
        .output();
    assert!(
        anew.stdout.contains("ROUTINE") && anew.stdout.contains(&weight.to_string()),
        "{anew:?}"
    );
    let traces = pprof("-traces -focus=toucher").split_whitespace().collect::<Vec<_>>().join(" ");
    let (pid, ppid, cgroup) = (worker.pid(), std::process::id(), &sandbox.path);
    let expected = format!(
        "cgroup: {cgroup},data: [anon],pid: {pid},ppid: {ppid},process: workload,thread: older,tid: {thread},toucher outer"
    );
    assert!(expected.split(',').all(|one| traces.contains(&format!(" {one} "))), "{traces}");
}

fn hostile_names_stay_text() {
    let sandbox = Sandbox::new();
    let mut worker = Worker::inside(&sandbox.make("<i>\x1b[1m;"));
    worker.ask("name <b>%0A%1B%3B&%FF%209; fault hostile 1");
    let [table, folded, svg] = ["table", "folded", "svg"].map(|format| {
        let call = collector(format!("{FAULTS} --format {format} -p {}", worker.pid()));
        let run = call.start_as_it_is(None);
        worker.ask("fault hostile 20");
        let text = run.interrupt().stdout;
        assert!(!text.contains(|one: char| one.is_control() && one != '\n'), "{text}");
        text
    });
    assert!(table.contains(HOSTILE) && table.contains("<b>%0A%1B;&%FF 9"), "{table}");
    let start = [&format!("{}/<i>%1B[1m%3B", sandbox.path), "<b>%0A%1B%3B&%FF%209"];
    let function = HOSTILE.replace(';', "%3B").replace(' ', "%20");
    assert_eq!(Folded::parse(&folded).samples(&start, &[&function]), 20, "{folded}");
    assert_eq!(
        ["<script", "]]>", "<b>", "<i>"].map(|mark| svg.matches(mark).count()),
        [1, 1, 0, 0]
    );
    assert!(svg.contains("&lt;/script&gt;]]&gt;&amp;x;y 7</text>"), "{svg}");
}
