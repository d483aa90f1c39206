//! A profile's formats, in other projects' readers.

use std::fs;

use collector_tests::{
    cgroup::Sandbox, code::HOSTILE, folded::Folded, peers::Peers, run::collector, worker::Worker,
};

use super::FAULTS;
use crate::names::{make_pod, name_the_pod};

tests! {
    pprof_reads_the_functions_weights_and_the_threads_of_older_processes needs Pprof,
    hostile_names_stay_text needs Host,
    the_flame_graph_names_pods_zooms_and_searches_in_a_browser needs Chromium Host,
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

/// Clicks whatever is drawn at the middle of a box, as a user does, and searches.
const PROBE: &str = r#"<script><![CDATA[
const box = (name) => [...document.querySelectorAll("g > svg")].find((one) => one.lastChild.textContent.startsWith(name));
const rect = (name) => box(name).querySelector("rect").getBoundingClientRect();
const share = (name) => Math.round(100 * rect(name).width / document.documentElement.getBoundingClientRect().width);
const click = (name) => {
  const { x, y, width, height } = rect(name);
  document.elementFromPoint(x + width / 2, y + height / 2).dispatchEvent(new MouseEvent("click", { bubbles: true }));
};
const type = (text) => {
  const field = document.querySelector("input");
  field.value = text;
  field.dispatchEvent(new InputEvent("input"));
  return document.querySelector("output").textContent;
};
const found = [share("shop/web-1/nginx")];
click("shop/web-1/nginx");
found.push(share("shop/web-1/nginx"));
click("page-faults");
found.push(share("shop/web-1/nginx"), type("WEB-1"), getComputedStyle(box("shop/").querySelector("rect")).fill);
found.push(type("outer"), type("o"), type("no such name"));
document.querySelector("output").textContent = ["probe:", JSON.stringify(found), ":probe"].join("|");
]]></script></svg>"#;

fn the_flame_graph_names_pods_zooms_and_searches_in_a_browser() {
    let (sandbox, directory) = (Sandbox::new(), tempfile::tempdir().unwrap());
    let [_, container] = make_pod(&sandbox);
    name_the_pod(directory.path());
    let other = sandbox.make("other");
    let mut workers = [&container, &other].map(Worker::inside);
    workers.iter_mut().for_each(|worker| _ = worker.ask("fault anon 1"));
    let page = directory.path().join("faults.svg");
    let call = collector(format!("{FAULTS} --cgroups {} {} -o", container.path, other.path));
    let run = call.arg(&page).arg("--kubelet-logs").arg(directory.path()).start_as_it_is(None);
    workers[0].ask("fault anon 10000");
    workers[1].ask("fault anon 30000");
    run.interrupt();
    let svg = fs::read_to_string(&page).unwrap();
    fs::write(&page, svg.trim_end().strip_suffix("</svg>").unwrap().to_owned() + PROBE).unwrap();

    let dom = collector_tests::peers::dom_of(&page);
    let probe =
        dom.split_once("probe:|").and_then(|(_, rest)| rest.split_once("|:probe")).expect(&dom);
    assert_eq!(
        probe.0,
        r#"[25,100,25,"matches 25.0%","rgb(255, 102, 255)","matches 100.0%","matches 100.0%","matches 0.0%"]"#
    );
}
