//! `--repeat` and `report --compare`, on real runs.

use std::{
    env, fs,
    path::{Path, PathBuf},
    thread,
};

use collector_tests::{
    cgroup::Sandbox,
    fleet,
    peers::dom_of,
    program,
    run::{Call, Ended, collector},
    worker::{CALLS, enter_as_command},
};
use tempfile::TempDir;

use crate::show;

tests! {
    more_cpu_time_for_the_same_work_leads_and_is_worse needs Host,
    a_slight_drift_in_time_is_no_change_but_as_much_in_a_count_is needs Host,
    every_format_keeps_the_runs_apart needs Host,
    a_failed_run_ends_the_repetition_and_is_left_out needs Host,
    the_exit_code_tells_of_a_figure_beyond_its_limit needs Host,
    stretches_of_a_service_are_ranked_by_their_rates needs Host,
    a_report_is_sorted_and_an_empty_range_shows_the_stored_one needs Host,
    the_page_has_the_verdict_the_names_and_charts needs Host Chromium,
    many_comparisons_tell_a_tenth_more_work_from_noise needs Comparisons,
}

struct Bench {
    sandbox: Sandbox,
    directory: TempDir,
}

impl Bench {
    fn new() -> Self {
        Self { sandbox: Sandbox::new(), directory: tempfile::tempdir().unwrap() }
    }

    fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    fn collector(&self, words: impl AsRef<str>) -> Call {
        let mut call = collector(words);
        call.0.current_dir(&self.directory);
        call
    }

    /// Stores the runs of a shell script, which is in the sandbox.
    fn store(&self, options: &str, script: &str) -> Ended {
        let procs = self.sandbox.directory.join("cgroup.procs");
        let call = self.collector(format!("--cgroups {} {options} -- sh -c", self.sandbox.path));
        call.arg(format!("echo 0 > {}; {script}", procs.display())).output()
    }

    /// The same for runs that make this many calls, and count only those.
    fn store_calls(&self, options: &str, calls: u64) {
        let call =
            self.collector(format!("--cgroups {} -e {CALLS} {options} --", self.sandbox.path));
        let steps = [enter_as_command(&self.sandbox), format!("call {calls}; nap 1 30000")];
        call.arg(program("workload")).args(steps).output().success();
    }

    fn compare(&self, words: &str) -> Ended {
        self.collector(format!("report --compare {words}")).output()
    }

    /// Writes text that gzip has to work on.
    fn write_text(&self, name: &str, bytes: usize) {
        let mut random = fastrand::Rng::with_seed(1);
        let text = Vec::from_iter((0..bytes).map(|_| b"eeettaaoinshr  \n"[random.usize(..16)]));
        fs::write(self.path(name), text).unwrap();
    }
}

fn verdict(ended: &Ended) -> &str {
    ended.stdout.lines().nth(3).unwrap()
}

/// The words of the first table's first line.
fn first_line(ended: &Ended) -> Vec<&str> {
    let mut lines = ended.stdout.lines().skip_while(|line| !line.contains("change  "));
    lines.nth(1).expect(&ended.stdout).split_whitespace().collect()
}

fn more_cpu_time_for_the_same_work_leads_and_is_worse() {
    let bench = Bench::new();
    bench.write_text("text", 1_000_000);
    for level in [1, 9] {
        let script = format!("exec gzip -{level} < text > /dev/null");
        bench.store(&format!("--repeat 10 -o {level}.csv"), &script).success();
        bench.store(&format!("-o {level}-once.csv"), &script).success();
    }
    let slower = bench.compare("1.csv 9.csv").success();
    assert!(verdict(&slower).starts_with("B is worse: cpu-clock of "), "{}", slower.stdout);
    assert!(first_line(&slower).ends_with(&["worse", "cpu-clock", &bench.sandbox.path]));
    assert!(slower.stdout.contains("Ranked by totals") && slower.stdout.contains("page-faults/s"));
    assert!(verdict(&bench.compare("9.csv 1.csv")).starts_with("B is better"));
    assert!(verdict(&bench.compare("9.csv 9.csv")).starts_with("No clear change. For cpu-clock"));
    bench.compare("1.csv 9.csv --from 1h --fail-if-worse cpu-clock=10%").fails(3, "cpu-clock of");

    let once = bench.compare("1-once.csv 9-once.csv").success();
    assert!(verdict(&once).contains("Noise cannot be judged"), "{}", once.stdout);
    assert!(first_line(&once)[2].starts_with('+') && first_line(&once).contains(&"cpu-clock"));
}

fn a_slight_drift_in_time_is_no_change_but_as_much_in_a_count_is() {
    let bench = Bench::new();
    // Ten runs that hardly differ. The sizes are in thousandths of the usual.
    let write = |file: &str, time: u64, count: u64| {
        let mut csv = "time,duration_ns,host,cgroup,pid,cpu,event,value,self_value,metric,unit,\
                       count,enabled_ns,running_ns,status,run\n"
            .to_owned();
        for run in 1..=10 {
            let [ns, count] = [time, count].map(|size| size * 30_000 + run % 3 * 1000);
            for (event, value, unit) in [("cpu-clock", ns, "ns"), ("instructions", count, "")] {
                csv += &format!(
                    "2026-01-01T00:00:{run:02}Z,{ns},node,/a,,,{event},{value},{value},,{unit},\
                     {value},{ns},{ns},counted,{run}\n"
                );
            }
        }
        fs::write(bench.path(file), csv).unwrap();
    };
    write("a.csv", 1000, 1000);
    for (time, count, expected) in [
        (1010, 1000, "No clear change."),
        (1030, 1000, "B is worse: cpu-clock of /a changed by +3.0%"),
        (1000, 1001, "B is worse: instructions of /a changed by +0.1%"),
    ] {
        write("b.csv", time, count);
        let ended = bench.compare("a.csv b.csv").success();
        assert!(verdict(&ended).starts_with(expected), "{}", ended.stdout);
    }
    write("b.csv", 1030, 1000);
    let check = |limit| bench.compare(&format!("a.csv b.csv --fail-if-worse cpu-clock={limit}"));
    check("1%").fails(3, "beyond the limit of 1%");
    check("2%").success().says("unless the excess is under about 2%");
}

fn every_format_keeps_the_runs_apart() {
    let bench = Bench::new();
    for file in ["a.csv", "a.jsonl", "a.parquet"] {
        for interval in ["", "-I 10ms"] {
            bench.store_calls(&format!("--repeat 3 {interval} -o {file}"), 70);
            let ended = bench.compare(&format!("{file} {file}")).success();
            assert!(ended.stdout.starts_with(&format!("A: {file} (3 runs")), "{ended:?}");
            assert_eq!(ended.stderr, "");
            let line = ended.stdout.lines().find(|line| line.contains(CALLS)).unwrap();
            assert!(line.split_whitespace().take(2).eq(["70", "70"]), "{line}");
            let whole = bench.collector(format!("report {file} --format json")).output();
            assert_eq!(whole.success().rows().total(&bench.sandbox.path, CALLS), 210);
        }
    }
    collector("--repeat 3").output().fails(2, "COMMAND");
}

fn a_failed_run_ends_the_repetition_and_is_left_out() {
    let bench = Bench::new();
    let script = "echo >> runs; [ $(wc -l < runs) -lt 4 ] || exit 5";
    bench.store("--repeat 9 -o a.parquet", script).fails(5, "run 4 of 9 has failed");
    assert_eq!(fs::read(bench.path("runs")).unwrap().len(), 4);
    let text = bench.compare("a.parquet a.parquet").success().stdout;
    assert!(text.contains("(3 runs") && text.contains("so it is left out"), "{text}");
}

fn the_exit_code_tells_of_a_figure_beyond_its_limit() {
    let bench = Bench::new();
    bench.store_calls("--repeat 4 -o a.csv", 1000);
    bench.store_calls("--repeat 4 -o b.csv", 1100);
    bench.store_calls("-o once.csv", 2000);
    let check =
        |sides: &str, limit: &str| bench.compare(&format!("{sides} --fail-if-worse {limit}"));
    check("a.csv b.csv", &format!("{CALLS}=5%")).fails(3, "+10.0%").says("the limit of 5%");
    check("a.csv b.csv", &format!("{CALLS}=10%")).success();
    check("b.csv a.csv", &format!("{CALLS}=0")).success();
    // A check that could never fail is refused.
    check("a.csv b.csv", "cycles=5%").fails(2, "do not both have values");
    check("a.csv once.csv", &format!("{CALLS}=5%")).fails(2, "B has only one run");
    check("a.csv b.csv", &format!("{CALLS}=-150%")).fails(2, "cannot fall");
    check("a.csv b.csv", &format!("{CALLS}/s=5%")).fails(2, "change --rank-by");
    check("a.csv b.csv", "cs=5%,faults=5%").fails(2, "repeat the option");
    let idle = format!("--cgroups {} -e {CALLS} --repeat 3 -o idle.csv", bench.sandbox.path);
    bench.collector(idle).words("-- true").output().success();
    check("idle.csv idle.csv", &format!("{CALLS}=5%")).fails(2, "only if it runs in a selected");
    let renamed =
        fs::read_to_string(bench.path("b.csv")).unwrap().replace(&bench.sandbox.path, "/x");
    fs::write(bench.path("renamed.csv"), renamed).unwrap();
    check("a.csv renamed.csv", &format!("{CALLS}=5%")).fails(2, "no group is on both sides");
    assert!(bench.compare("a.csv renamed.csv").stdout.contains("only in B, such as /x;"));
    check("a.csv b.csv", &format!("{CALLS}=9.99%")).success().says("more runs would tell");
    check("a.csv b.csv", CALLS).fails(2, "FIGURE=PERCENT");
}

fn stretches_of_a_service_are_ranked_by_their_rates() {
    let bench = Bench::new();
    fleet::write_csv(&bench.path("a.csv"), "node", (1, 20), 2);
    fleet::write_csv(&bench.path("b.csv"), "node", (1, 60), 1);
    let rates = bench.compare("a.csv b.csv").success();
    assert!(rates.stdout.contains("Ranked by rates"), "{}", rates.stdout);
    assert!(
        verdict(&rates)
            .contains("instructions/s of team-0/pod-0/app /kubepods/pod-0/app changed by -50.0%"),
        "{}",
        rates.stdout
    );
    assert!(
        first_line(&rates).join(" ").contains("no clear change cpu-clock s/s team-0/pod-0/app")
    );
    let totals = bench.compare("a.csv b.csv --rank-by totals").success();
    assert!(
        verdict(&totals)
            .starts_with("cpu-clock of team-0/pod-0/app /kubepods/pod-0/app changed by +200.0%")
    );
}

fn a_report_is_sorted_and_an_empty_range_shows_the_stored_one() {
    let bench = Bench::new();
    fleet::write_csv(&bench.path("a.csv"), "node", (3, 2), 1);
    let report = |words: &str| bench.collector(format!("report a.csv {words}")).output();
    let pods = |key: &str| {
        let table = report(&format!("--group-by pod --sort {key}")).success().stdout;
        String::from_iter(table.lines().filter_map(|line| Some(line.split_once("pod-")?.1)))
    };
    assert_eq!(["cycles", "Cycles:asc", "pod", "pod:desc"].map(pods), ["210", "012", "012", "210"]);
    report("--sort cylces").fails(2, "did you mean cycles?");
    report("--from 1h").fails(1, "between 2023-11-14T22:13:30").says("and 2023-11-14T22:13:40");
}

/// Writes down the verdict, the sides, and how many charts, points, coloured rows and foreign
/// elements there are.
const PROBE: &str = r##"<script type="module">
const all = (selector) => [...document.querySelectorAll(selector)];
const texts = all("#verdict.worse, .side strong").map((element) => element.textContent);
const counts = ["section svg", "section:first-child circle", "tr.worse", "img"].map((own) => all(own).length);
document.title = "probe:" + JSON.stringify([texts, counts]).replace(/[<>&]/g, (mark) => `\\u00${mark.charCodeAt(0).toString(16)}`) + ":probe";
</script>"##;

fn the_page_has_the_verdict_the_names_and_charts() {
    let bench = Bench::new();
    let name = "<img\"onerror='&.csv";
    bench.store_calls("--repeat 4 -o a.csv", 1000);
    bench.store_calls(&format!("--repeat 5 -o {name}"), 2000);
    bench.compare(&format!("a.csv {name} -o page.html")).success();
    let page: &Path = &bench.path("page.html");
    fs::write(page, fs::read_to_string(page).unwrap() + PROBE).unwrap();

    let dom = dom_of(page);
    let probe = dom.split_once("<title>probe:").and_then(|(_, rest)| rest.split_once(":probe"));
    let json = probe.expect(&dom).0;
    let (texts, [charts, points, worse, foreign]): ([String; 3], [u32; 4]) =
        serde_json::from_str(json).unwrap();
    assert!(texts[0].starts_with("B is worse"), "{texts:?}");
    assert_eq!(texts[1..], ["A: a.csv".to_owned(), format!("B: {name}")]);
    assert!(charts >= 2 && points == 9 && worse >= 1 && foreign == 0, "{json}");
}

/// In how many rounds a change is reported between equal sides, and in how many the longer script is
/// found to be slower. Each side has ten runs.
fn play_rounds(bench: &Bench, count: usize, [usual, longer]: [&str; 2]) -> [usize; 2] {
    let [mut false_changes, mut found] = [0, 0];
    for _ in 0..count {
        for (file, script) in [("a", usual), ("b", usual), ("c", longer)] {
            bench.store(&format!("--repeat 10 -o {file}.csv"), script).success();
        }
        let [same, more] = ["a.csv b.csv", "b.csv c.csv"].map(|own| bench.compare(own).success());
        if !verdict(&same).starts_with("No clear change.") {
            false_changes += 1;
            show(format_args!("{}", verdict(&same)));
        }
        found += usize::from(verdict(&more).starts_with("B is worse: cpu-clock"));
    }
    [false_changes, found]
}

fn many_comparisons_tell_a_tenth_more_work_from_noise() {
    let count: usize = env::var("COLLECTOR_COMPARISONS").unwrap().parse().unwrap();
    let benches = [Bench::new(), Bench::new()];
    benches[1].write_text("text", 300_000);
    benches[1].write_text("more", 330_000);
    let burns = [30, 33].map(|ms| format!("exec {} 'burn {ms}'", program("workload").display()));
    let gzips = ["text", "more"].map(|input| format!("exec gzip -6 < {input} > /dev/null"));
    let [steady, gzip] = thread::scope(|scope| {
        [(&benches[0], &burns), (&benches[1], &gzips)]
            .map(|(bench, [usual, longer])| {
                scope.spawn(move || play_rounds(bench, count, [usual, longer]))
            })
            .map(|lane| lane.join().unwrap())
    });
    show(format_args!("of {count}, false changes and slowdowns found: {steady:?}, gzip {gzip:?}"));
    assert!(100 * steady[0].max(gzip[0]) <= 5 * count);
    // Whether a tenth stands out in gzip's runs depends on how steady this machine's speed is.
    assert!(100 * steady[1] >= 90 * count);
}
