//! Pods, containers, units and jobs.

use std::{
    fs,
    io::{BufRead as _, BufReader, Write as _},
    os::unix::net::UnixListener,
    path::Path,
    thread,
};

use collector_tests::{
    cgroup::{Cgroup, Sandbox},
    daemon::Daemon,
    run::collector,
    wait_until,
    worker::{CALLS, Worker},
};
use serde_json::{Value, json};

tests! {
    each_name_chooses_its_cgroup_and_becomes_a_field,
    a_name_that_comes_after_the_counts_gets_them_all,
    a_plain_name_that_is_unknown_is_refused_with_the_nearest,
    dockers_names_stay_text_and_its_outage_costs_no_count,
    a_runtime_that_never_answers_holds_nothing_up,
    stat_chooses_by_name_too,
    a_list_of_names_may_hold_globs_with_braces,
}

const UID: &str = "0f3c9a52-7d14-4e6b-9c08-5a1d2e3f4b67";

fn id() -> String {
    "a1".repeat(32)
}

/// A pod, and the container in it.
pub fn make_pod(sandbox: &Cgroup) -> [Cgroup; 2] {
    let pod = sandbox.make(format!("kubepods/burstable/pod{UID}"));
    [pod.clone(), pod.make(format!("cri-containerd-{}.scope", id()))]
}

/// Calls them `shop/web-1` and `nginx`, as the kubelet would.
pub fn name_the_pod(logs: &Path) {
    fs::create_dir_all(logs.join(format!("pods/shop_web-1_{UID}"))).unwrap();
    fs::create_dir_all(logs.join("containers")).unwrap();
    fs::write(logs.join(format!("containers/web-1_shop_nginx-{}.log", id())), "").unwrap();
}

fn objects(text: &str) -> Vec<Value> {
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn each_name_chooses_its_cgroup_and_becomes_a_field() {
    let (sandbox, logs) = (Sandbox::new(), tempfile::tempdir().unwrap());
    let [pod, container] = make_pod(&sandbox);
    name_the_pod(logs.path());
    let (unit, job) =
        (sandbox.make("ct-db.service"), sandbox.make("slurmstepd.scope/job_987654321"));
    let mut workers = [&container, &unit, &job.make("step_0")].map(Worker::inside);
    for (choice, cgroup, calls, field, name) in [
        ("--pod shop/web-*", &pod, 1, "pod", "web-1"),
        ("--pod web-1", &pod, 1, "namespace", "shop"),
        ("--container nginx", &container, 1, "qos", "burstable"),
        ("--container a1a1a1a1a1a1", &container, 1, "container", "nginx"),
        ("--unit ct-db", &unit, 2, "unit_name", "ct-db.service"),
        ("--job 987654321", &job, 3, "job_id", "987654321"),
    ] {
        let run = collector(format!("-e {CALLS} --names {choice} --kubelet-logs"))
            .arg(logs.path())
            .start();
        workers
            .iter_mut()
            .zip(1..)
            .for_each(|(worker, calls)| _ = worker.ask(format!("call {calls}")));
        let [row] = &objects(&run.interrupt().stdout)[..] else { panic!("{choice}") };
        assert_eq!(
            json!([row["cgroup"], row["value"], row["self_value"], row[field]]),
            json!([cgroup.path, calls, calls, name]),
        );
    }
    let table =
        collector("-d 1ms --names --pod web-1 --depth 1 --kubelet-logs").arg(logs.path()).output();
    assert!(table.success().stdout.contains(&format!("shop/web-1/nginx  {}", container.path)));
}

fn a_name_that_comes_after_the_counts_gets_them_all() {
    let (sandbox, logs) = (Sandbox::new(), tempfile::tempdir().unwrap());
    let options = format!("-e {CALLS} --pod shop/* --kubelet-logs {}", logs.path().display());
    let (run, daemon) = (collector(&options).start(), Daemon::start(&options));
    let [pod, container] = make_pod(&sandbox);
    Worker::inside(&container).ask("call 70");
    assert_eq!(daemon.scrape().count(&pod.path, CALLS), None);
    name_the_pod(logs.path());
    assert_eq!(daemon.scrape().count(&pod.path, CALLS), Some(70));
    let rows = run.interrupt().says("--pod shop/* matches no cgroup yet").rows();
    assert_eq!((rows.cgroups(), rows.total(&pod.path, CALLS)), (vec![&*pod.path], 70));
}

fn a_plain_name_that_is_unknown_is_refused_with_the_nearest() {
    let sandbox = Sandbox::new();
    sandbox.make("ct-postgres.service");
    for (options, words) in [
        ("--unit ct-postgers", "there is no unit ct-postgers; did you mean ct-postgres?"),
        ("--pod nowhere/nothing", "write a glob"),
        ("--names --pod-labels app", "add --cri"),
        ("--names --kubelet-logs /nonexistent", "is not a directory"),
    ] {
        collector(format!("-d 1ms {options}")).output().fails(2, words);
    }
}

fn dockers_names_stay_text_and_its_outage_costs_no_count() {
    let (sandbox, directory) = (Sandbox::new(), tempfile::tempdir().unwrap());
    let socket = directory.path().join("docker.sock");
    let container = sandbox.make(format!("docker-{}.scope", id()));
    let daemon =
        Daemon::start(format!("-e {CALLS} --pod-labels a.b/c --docker {}", socket.display()));
    Worker::inside(&container).ask("call 9");
    let scrape = daemon.scrape();
    assert_eq!(scrape.count(&container.path, CALLS), Some(9));
    assert_eq!(scrape.info(&container.path)["container_id"], id());
    wait_until("it has said why", || {
        daemon.scrape().find("collector_errors_total", &[("part", "names")]).unwrap().value > 0.0
    });

    let list = json!([{"Id": id(), "Names": ["/x/link", "/=we\"b\u{1b}"], "Image": "nginx:1", "Labels": {"a.b/c": "x\ny"}}]);
    let listener = UnixListener::bind(&socket).unwrap();
    let runtime = thread::spawn(move || {
        let mut stream = listener.accept().unwrap().0;
        BufReader::new(&stream).lines().find(|line| line.as_ref().unwrap().is_empty());
        write!(stream, "HTTP/1.1 200 OK\r\n\r\n{list}").unwrap();
    });
    wait_until("it has the name", || daemon.scrape().info(&container.path).contains_key("image"));
    runtime.join().unwrap();
    let info = daemon.scrape().info(&container.path);
    assert_eq!(
        ["container", "image", "label_a_b_c"].map(|key| &*info[key]),
        ["%3Dwe\"b%1B", "nginx:1", "x%0Ay"]
    );
}

fn a_runtime_that_never_answers_holds_nothing_up() {
    let (sandbox, directory) = (Sandbox::new(), tempfile::tempdir().unwrap());
    let socket = directory.path().join("silent.sock");
    let _listener = UnixListener::bind(&socket).unwrap();
    let [pod, container] = make_pod(&sandbox);
    let daemon = Daemon::start(format!("-e {CALLS} --cri unix://{}", socket.display()));
    Worker::inside(&container).ask("call 4");
    assert_eq!(daemon.scrape().count(&pod.path, CALLS), Some(4));
    daemon.run.interrupt();
}

fn stat_chooses_by_name_too() {
    let (sandbox, logs) = (Sandbox::for_perf(), tempfile::tempdir().unwrap());
    let [_, container] = make_pod(&sandbox);
    name_the_pod(logs.path());
    let mut worker = Worker::inside(&container);
    let call = collector(format!(
        "stat -a -j --log-fd 1 -e {CALLS} --container nginx --names --kubelet-logs"
    ));
    let run = call.arg(logs.path()).start_as_it_is(None);
    worker.ask("call 12");
    let [line] = &objects(&run.interrupt().stdout)[..] else { panic!("not one line") };
    assert_eq!(
        json!([line["cgroup"], line["counter-value"], line["pod"]]),
        json!([container.path[1..], "12.000000", "web-1"])
    );
}

fn a_list_of_names_may_hold_globs_with_braces() {
    let sandbox = Sandbox::new();
    let units = ["listed-db", "listed-web-a", "listed-web-b", "listed-web-c"];
    let paths = units.map(|unit| sandbox.make(format!("{unit}.service")).path);
    for list in ["listed-db,listed-web-{a,b}", "listed-web-[a,b],listed-db"] {
        let rows = collector(format!("-e cs -d 1ms --format json --unit {list}"))
            .output()
            .success()
            .rows();
        assert_eq!(rows.cgroups(), paths[..3], "{list}");
    }
}
