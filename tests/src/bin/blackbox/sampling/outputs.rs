//! Estimates are marked wherever they are shown or stored.

use std::fs;

use collector_tests::{
    SIX_EVENTS,
    cgroup::Sandbox,
    daemon::{Daemon, StateDir},
    rows::Rows,
    run::collector,
    wait_until,
    worker::CALLS,
};

use super::{Storm, assert_covers};

tests! {
    every_format_keeps_the_error_and_report_adds_it_up needs Host,
    the_table_shows_the_error,
    stat_marks_its_estimates needs Host,
    the_daemons_totals_rise_through_restarts_and_have_an_error needs Host,
}

fn every_format_keeps_the_error_and_report_adds_it_up() {
    let mut storm = Storm::new();
    let directory = tempfile::tempdir().unwrap();
    let parent = storm.sandbox.path.clone();
    for name in ["run.csv", "run.jsonl", "run.parquet"] {
        let file = directory.path().join(name);
        let options = format!("-I 100ms --names -e {CALLS},cs -M rate=cs/duration_ns");
        let run = storm.collector(&options).arg("-o").arg(&file).start_as_it_is(None);
        let [client, server] = storm.call(600, "steady");
        run.interrupt();

        let report = |options| collector(options).arg(&file).output().success();
        let totals = Rows::from_csv(&report("report --format csv").stdout);
        assert_covers(&totals.one(&storm.cgroups[0].path, CALLS), client);
        assert_covers(&totals.one(&parent, CALLS), client + server);
        assert_eq!(totals.one(&parent, "cs").error, Some(0));
        assert_eq!(totals.one(&parent, "rate").error, None);
        assert_covers(
            &report("report --format json --group-by host").rows().one("", CALLS),
            client + server,
        );
        let table = report("report").stdout;
        assert!(table.contains("~ marks an estimate") && table.matches('±').count() > 3, "{table}");
    }
    let exact = collector("-d 1ms --cgroups / --format csv").output().success().stdout;
    assert!(exact.lines().next().unwrap().ends_with(",status"), "{exact}");
}

fn the_table_shows_the_error() {
    let mut storm = Storm::new();
    let run = storm.collector(&format!("-e cs,{CALLS}")).start_as_it_is(None);
    storm.call(1000, "steady");
    let table = run.interrupt().stdout;
    let cells: Vec<_> = table.lines().nth(2).unwrap().split_whitespace().collect();
    assert!(!cells[0].contains(['~', '±']), "{table}");
    assert!(cells[1].starts_with('~') && cells[1].contains('±'), "{table}");
    assert!(table.contains("95% confidence interval"), "{table}");
}

fn stat_marks_its_estimates() {
    let mut storm = Storm::in_sandbox(Sandbox::for_perf());
    let name = storm.cgroups[0].path[1..].to_owned();
    let mut line = |format: &str| {
        let call = collector(format!(
            "stat -a {format} --max-overhead 1% -e {CALLS},{SIX_EVENTS} -G {name}"
        ));
        let run = call.start_as_it_is(None);
        let [calls, _] = storm.call(500, "steady");
        let text = run.interrupt().stderr;
        (text.lines().find(|line| line.contains(CALLS)).unwrap().to_owned(), calls as f64)
    };
    let (human, _) = line("");
    assert!(human.contains("(estimate, +-"), "{human}");
    let (csv, truth) = line("-x,");
    let [value, error] = [csv.split(',').next(), csv.rsplit(',').next()]
        .map(|field| field.unwrap().parse::<f64>().unwrap());
    assert!(error > 0.0 && (value - truth).abs() < 2.5 * error, "{csv}, {truth}");
    let json: serde_json::Value = serde_json::from_str(&line("-j").0).unwrap();
    assert!(json["error"].as_u64() > Some(0), "{json}");
}

fn the_daemons_totals_rise_through_restarts_and_have_an_error() {
    let mut storm = Storm::new();
    let state = StateDir::new();
    let directory = tempfile::tempdir().unwrap();
    let lifetimes = directory.path().join("lifetimes.csv");
    let path = storm.cgroups[0].path.clone();
    let start = |options: &str| {
        Daemon::start(format!("-e {CALLS},{SIX_EVENTS} {} {options}", state.options()))
    };
    let mut truth = 0;
    let mut last = 0;
    // The limit may change without a loss. Removing or adding the cap needs new programs.
    let with_file = format!("--max-overhead 2% --lifetimes {}", lifetimes.display());
    for options in ["--max-overhead 1%", "--max-overhead 2%", "", &with_file] {
        let daemon = start(options);
        for _ in 0..5 {
            truth += storm.call(100, "heavy-tail")[0];
            let total = daemon.scrape().count(&path, CALLS).unwrap_or(0);
            assert!(total >= last, "{total} after {last}");
            last = total;
        }
        if options == "--max-overhead 1%" {
            daemon.kill();
            truth += storm.call(300, "steady")[0];
        } else if options == with_file {
            let scrape = daemon.scrape();
            let squared = scrape
                .find("cgroup_perf_squared_error_total", &[("cgroup", &path), ("event", CALLS)]);
            let error = squared.unwrap().value.sqrt();
            assert!((last.abs_diff(truth) as f64) < 2.5 * error, "{last} ± {error} for {truth}");
            assert!(
                scrape
                    .find("collector_event_info", &[("event", CALLS), ("status", "scaled")])
                    .is_some()
            );

            storm.pair.client.move_to(&storm.sandbox.outside);
            storm.cgroups[0].remove();
            let rows = || Rows::from_csv(&fs::read_to_string(&lifetimes).unwrap());
            wait_until("its lifetime is written", || {
                daemon.scrape();
                rows().of(&path, CALLS).next().is_some()
            });
            assert_covers(&rows().one(&path, CALLS), truth);
        } else {
            daemon.run.interrupt();
        }
    }
}
