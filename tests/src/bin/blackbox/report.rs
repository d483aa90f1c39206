//! `collector report` on a fleet's files, and its page in a browser.

use std::{fs, thread::sleep};

use collector_tests::{
    cgroup::Sandbox,
    daemon::Daemon,
    fleet, ms,
    peers::{dom_of, duckdb},
    run::collector,
    wait_until,
    worker::Worker,
};

tests! {
    the_fleet_queries_of_the_manual_give_what_report_gives needs Host Duckdb,
    it_warns_of_different_cpu_models_unless_it_keeps_them_apart needs Host Duckdb,
    a_wrong_call_suggests_a_fix_and_harms_no_file needs Host,
    a_cgroup_is_selected_even_if_a_directory_has_its_name needs Host,
    a_store_warns_of_a_restart_and_a_pause_but_not_of_intervals_without_rows,
    the_page_draws_and_sorts_and_shows_hostile_names_as_text needs Host Chromium,
}

fn the_fleet_queries_of_the_manual_give_what_report_gives() {
    let directory = tempfile::tempdir().unwrap();
    for (host, ipc) in [("fast", 3), ("slow", 1)] {
        let (csv, store) =
            (directory.path().join("run.csv"), directory.path().join("fleet").join(host));
        fs::create_dir_all(&store).unwrap();
        fleet::write_csv(&csv, host, (3, 4), ipc);
        collector("report").arg(csv).arg("-o").arg(store.join("run.parquet")).output().success();
    }
    let queries = crate::manual::blocks("stored.md", "sql");
    assert_eq!(
        Vec::from_iter(queries.iter().map(|query| duckdb(directory.path(), query))),
        [
            "team-0,0.032\nteam-1,0.016\n",
            "web:1,slow,1.0,2.0\nweb:1,fast,3.0,2.0\n",
            "fast,2023-11-14 22:14:00,0.0006\nslow,2023-11-14 22:14:00,0.0006\n"
        ]
    );
    let ours = |words: &str| {
        collector("report")
            .arg(directory.path().join("fleet"))
            .words(words)
            .words("--format csv")
            .output()
            .success()
            .stdout
    };
    assert!(
        ours("--group-by namespace -e cpu-clock")
            .lines()
            .any(|row| row.contains(",cpu-clock,32000000,") && row.ends_with("team-0"))
    );
    assert!(ours("--group-by image -M ipc").contains(",ipc,,,2.0,"));
    assert!(
        ours("--pod team-1/* --group-by container -e cpu-clock").contains(",cpu-clock,16000000,")
    );
}

fn it_warns_of_different_cpu_models_unless_it_keeps_them_apart() {
    let directory = tempfile::tempdir().unwrap();
    let files = ["old", "new"].map(|host| {
        fleet::write_csv(&directory.path().join("run.csv"), host, (1, 1), 1);
        duckdb(directory.path(), &format!("COPY (FROM 'run.csv') TO '{host}.parquet' (KV_METADATA {{'collector.cpu_model': '{host} chip'}})"));
        directory.path().join(format!("{host}.parquet"))
    });
    let report = |fields: &str| {
        collector("report").args(&files).arg("--group-by").arg(fields).output().success()
    };
    report("pod").says("different CPU models (new chip; old chip)");
    let apart = report("pod,cpu_model");
    assert!(apart.stderr.is_empty() && apart.stdout.contains("old chip"), "{apart:?}");
}

fn a_wrong_call_suggests_a_fix_and_harms_no_file() {
    let directory = tempfile::tempdir().unwrap();
    let file = directory.path().join("run.csv");
    fleet::write_csv(&file, "node", (1, 1), 1);
    let (before, report) = (fs::read(&file).unwrap(), || collector("report").arg(&file));
    report().arg("-o").arg(&file).output().fails(2, "would overwrite");
    report().words("--from 1h --to 2h").output().fails(2, "earlier time first");
    report().words("--group-by namspace").output().fails(2, "did you mean namespace?");
    report().words("--cgroups /").arg(&file).output().fails(2, "put the files before it");
    report().arg("no-such.csv").output().fails(2, "cannot read no-such.csv");
    assert_eq!(fs::read(&file).unwrap(), before);

    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    assert_eq!(report().spawn(Some(writer.into())).wait().success().stderr, "");
}

fn a_cgroup_is_selected_even_if_a_directory_has_its_name() {
    let directory = tempfile::tempdir().unwrap();
    let header =
        "time,duration_ns,host,cgroup,event,value,self_value,count,enabled_ns,running_ns,status";
    let row = |cgroup| format!("2026-01-31T14:00:00Z,1000,h,{cgroup},cs,1,1,1,1,1,counted");
    let text = [header.into(), row("/a"), row("/b"), row("/c")].join("\n");
    fs::write(directory.path().join("run.csv"), text).unwrap();
    fs::create_dir(directory.path().join("b")).unwrap();
    let mut call = collector("report run.csv --cgroups a b");
    call.0.current_dir(&directory);
    let table = call.output().success().stdout;
    assert!(table.contains("/a\n") && table.contains("/b\n") && !table.contains("/c"), "{table}");
}

fn a_store_warns_of_a_restart_and_a_pause_but_not_of_intervals_without_rows() {
    let (sandbox, store) = (Sandbox::new(), tempfile::tempdir().unwrap());
    let options = format!(
        "-e cs -I 50ms --cgroups {}/* --keep-dead 1ms --store {}",
        sandbox.path,
        store.path().display()
    );
    let report = || collector("report").arg(store.path()).output().success();
    let daemon = Daemon::start(&options);
    // The glob matches nothing between these two.
    for name in ["first", "second"] {
        let cgroup = sandbox.make(name);
        sleep(ms(200));
        cgroup.remove();
        sleep(ms(300));
    }
    daemon.run.interrupt();
    let whole = report();
    assert!(whole.stdout.contains("/second") && whole.stderr.is_empty(), "{whole:?}");

    let daemon = Daemon::start(&options);
    sleep(ms(200));
    daemon.pause("-- sleep 1").output().success();
    wait_until("it counts again", || daemon.scrape().value("collector_paused") == 0.0);
    sleep(ms(200));
    daemon.run.interrupt();
    report().says("has 2 gaps, ").says("(the largest is ");
}

/// Sorts by the faults, the fewest first, and writes down what the page then has.
const PROBE: &str = r#"<script type="module">
const all = (selector) => [...document.querySelectorAll(selector)];
const faults = all("th").find((cell) => cell.textContent === "page-faults");
faults.click();
faults.click();
all("svg")[0].dispatchEvent(new PointerEvent("pointermove", { clientX: 200 }));
const names = all("td.name").map((cell) => cell.textContent);
const found = [names, all("path[d^=M]").length, all("img, iframe, b").length, all("script").length];
document.title = "probe:" + JSON.stringify(found).replace(/[<>&]/g, (mark) => `\\u00${mark.charCodeAt(0).toString(16)}`) + ":probe";
</script>"#;

fn the_page_draws_and_sorts_and_shows_hostile_names_as_text() {
    let (sandbox, directory) = (Sandbox::new(), tempfile::tempdir().unwrap());
    // A slash cannot be in a name, but lies between two.
    let cgroups = [
        sandbox.make("<img src=x onerror=alert(1)>\"'&amp;"),
        sandbox.make("<!--<script><b>"),
        sandbox.make("<").make("script><iframe>"),
    ];
    let mut workers = cgroups.each_ref().map(Worker::inside);
    let [file, page] = ["run.parquet", "report.html"].map(|name| directory.path().join(name));
    let run = collector("-e page-faults -I 50ms -o")
        .arg(&file)
        .arg("--cgroups")
        .args(cgroups.iter().map(|cgroup| &cgroup.path))
        .start_as_it_is(None);
    workers
        .iter_mut()
        .zip([200, 900, 3000])
        .for_each(|(worker, touches)| _ = worker.ask(format!("touch {touches}")));
    run.interrupt();
    collector("report").arg(&file).arg("-o").arg(&page).output().success();
    fs::write(&page, fs::read_to_string(&page).unwrap() + PROBE).unwrap();

    let dom = dom_of(&page);
    let probe = dom
        .split_once("<title>probe:")
        .and_then(|(_, rest)| rest.split_once(":probe"))
        .expect(&dom)
        .0;
    let found: (Vec<String>, u32, u32, u32) = serde_json::from_str(probe).unwrap();
    assert_eq!(found, (cgroups.map(|cgroup| cgroup.path).into(), 3, 0, 3));
}
