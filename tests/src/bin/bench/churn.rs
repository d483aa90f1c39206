//! The daemon with everything on, while pods come and go.

use std::{
    fs,
    io::{self, BufRead as _, BufReader, Read as _, Write as _},
    net::TcpListener,
    thread::{self, sleep},
    time::Instant,
};

use collector_tests::{
    cgroup::{Cgroup, Sandbox},
    daemon::{Daemon, StateDir},
    inspect,
    rows::Rows,
    run::collector,
    worker::{CALLS, Worker, enter},
};

use crate::{
    serve::{SCRAPE_EVERY, make_pod, megabytes, scrape},
    sheet::{Series, Sheet},
    tools::Bench,
};

const PODS_PER_SCRAPE: u32 = 150;
const CALLS_PER_POD: u64 = 7;

/// An OTLP receiver that accepts everything. Returns its URL.
fn start_receiver() -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let mut request = BufReader::new(&stream);
            let mut length = 0;
            for line in
                request.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty())
            {
                length = line
                    .strip_prefix("content-length: ")
                    .map_or(length, |text| text.parse().unwrap());
            }
            let _ = io::copy(&mut request.take(length), &mut io::sink());
            let _ = write!(
                &stream,
                "HTTP/1.1 200 OK\r\nconnection: close\r\ncontent-length: 0\r\n\r\n"
            );
        }
    });
    url
}

/// It has a minute for each round. A dead series stays for a minute, so the second one is steady.
/// The store is small, so that its files are packed and merged during the run.
pub fn measure(bench: &Bench, sheet: &mut Sheet) {
    let (sandbox, state) = (Sandbox::new(), StateDir::new());
    let mut random = fastrand::Rng::with_seed(1);
    let [lifetimes, store] =
        ["lifetimes.csv", "store"].map(|name| state.directory().with_file_name(name));
    let daemon = Daemon::start(format!(
        "-e {},{CALLS} --neighbours --wait-histogram --max-overhead 1% --names --cadvisor-metrics \
         --keep-dead 1m --otlp {} --lifetimes {} --store {} --store-size 4MB {}",
        bench.events,
        start_receiver(),
        lifetimes.display(),
        store.display(),
        state.options()
    ));
    inspect::await_second_hook(daemon.run.pid());
    let mut worker = Worker::inside(&sandbox);
    let mut pods = 0;
    let mut minute = |_| {
        for _ in 0..4 {
            let began = Instant::now();
            for turn in 1..=PODS_PER_SCRAPE {
                let cgroups = make_pod(&sandbox, None, &mut random);
                worker.ask(format!(
                    "{}; call {CALLS_PER_POD}; {}",
                    enter(&cgroups[0]),
                    enter(&sandbox)
                ));
                cgroups.iter().for_each(Cgroup::remove);
                pods += 1;
                let next = began + SCRAPE_EVERY * turn / PODS_PER_SCRAPE;
                sleep(next.saturating_duration_since(Instant::now()));
            }
            scrape(&daemon);
        }
        [megabytes(&daemon, "VmRSS"), inspect::descriptors(daemon.run.pid()) as f64]
    };
    let minutes: Vec<_> = (0..bench.rounds.max(8)).map(&mut minute).collect();
    sheet.section(&format!("serve: {} minutes, in which {pods} pods came and went", minutes.len()));
    for (index, (what, unit)) in
        [("resident plus map memory", "MB"), ("descriptors", "")].into_iter().enumerate()
    {
        let of = |minutes: &[[f64; 2]]| Series(minutes.iter().map(|both| both[index]).collect());
        let middle = minutes.len() / 2;
        sheet.result(format!("{what}: minutes 3 to 5"), &of(&minutes[2..5]), unit);
        sheet.result(
            format!("{what}: the middle three"),
            &of(&minutes[middle - 1..middle + 2]),
            unit,
        );
        sheet.result(format!("{what}: the last three"), &of(&minutes[minutes.len() - 3..]), unit);
    }

    let exported = daemon.scrape().count(&sandbox.path, CALLS).unwrap();
    eprint!("{}", daemon.run.interrupt().stderr);
    let rows = Rows::from_csv(&fs::read_to_string(lifetimes).unwrap());
    let ours =
        rows.0.iter().filter(|row| row.event == CALLS && row.cgroup.starts_with(&sandbox.path));
    let in_lifetimes = ours.filter_map(|row| row.self_value).sum();
    let report = collector("report --format json").arg(&store).args(["--cgroups", &sandbox.path]);
    let stored = report.output().success().rows().one(&sandbox.path, CALLS);
    sheet.result(
        "minutes that the store holds",
        &Series(vec![stored.duration_ns as f64 / 60e9]),
        "",
    );
    for (place, calls) in
        [("/metrics", exported), ("--lifetimes", in_lifetimes), ("--store", stored.value.unwrap())]
    {
        let error = calls.abs_diff(pods * CALLS_PER_POD) as f64;
        sheet.target(format!("calls missing or extra in {place}"), &Series(vec![error]), "", 0.0);
    }
}
