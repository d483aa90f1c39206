//! Reports as the command line asks for them.

use std::{collections::BTreeMap, fs, path::Path};

use clap::Parser as _;
use jiff::ZonedDateTime;
use proptest::prelude::*;
use serde_json::Value;

use super::when_at;
use crate::{
    commands::{Cli, Command},
    host::cpus::Cpu,
    model::{Count, Interval, Report, RowKey, Status},
    report::fixture::{Runs, tree},
    stored::tests::{counted, report},
};

impl Runs {
    /// `@` in `words` stands for the directory.
    fn text(&self, words: &str) -> anyhow::Result<String> {
        let out = tempfile::NamedTempFile::new()?;
        let (directory, file) = (self.path().display().to_string(), out.path().display());
        let words = format!("collector report -o {file} {}", words.replace('@', &directory));
        let Some(Command::Report(args)) = Cli::try_parse_from(words.split(' '))?.command else {
            panic!()
        };
        super::run(&args)?;
        Ok(fs::read_to_string(Path::new(out.path()))?)
    }

    /// One field of each of an event's rows, by the value of another.
    fn column(&self, words: &str, event: &str, [key, field]: [&str; 2]) -> Vec<String> {
        let text = self.text(&format!("--format json {words}")).unwrap();
        let rows = text.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
        rows.filter(|row| row["event"] == event)
            .map(|row| format!("{}={}", row[key], row[field]).replace('"', ""))
            .collect()
    }

    fn values(&self, words: &str, key: &str) -> Vec<String> {
        self.column(words, "cycles", [key, "value"])
    }

    fn error(&self, words: &str) -> String {
        format!("{:#}", self.text(words).unwrap_err())
    }
}

#[test]
fn a_time_is_absolute_or_ago_and_local_unless_it_has_a_zone() {
    let now: ZonedDateTime = "2026-01-31T12:00:00+01:00[+01:00]".parse().unwrap();
    let minutes_ago =
        |text| Some((now.timestamp().as_second() - when_at(text, &now).ok()? / 1_000_000_000) / 60);
    for text in ["10m", "10m ago", "11:50", "2026-01-31 11:50", "2026-01-31T10:50Z"] {
        assert_eq!(minutes_ago(text), Some(10), "{text}");
    }
    assert_eq!(
        ["now", "2026-01-31", "10", "01/02/2026"].map(minutes_ago),
        [Some(0), Some(720), None, None]
    );
}

#[test]
fn a_range_takes_the_intervals_that_end_in_it() {
    let runs = Runs::new(&[("n", &[tree(1, 1), tree(2, 20), tree(3, 300), tree(9, 4000)])]);
    let range =
        "@ --from 2023-11-14T22:13:21Z --to 2023-11-14T22:13:23Z --cgroups /sys/fs/cgroup/a/x";
    assert_eq!(runs.values(range, "duration_ns"), ["2000000000=320"]);
    assert_eq!(runs.values("@ --cgroups a/x", "duration_ns"), ["4000000000=4321"]);
    assert!(runs.error("@ --from 1m").contains("no interval"));
}

#[test]
fn hosts_that_counted_side_by_side_share_their_time() {
    let runs = Runs::new(&[("m", &[tree(1, 1), tree(2, 1)]), ("n", &[tree(2, 1), tree(3, 1)])]);
    assert_eq!(runs.values("@ --group-by cgroup --cgroups b", "duration_ns"), ["3000000000=400"]);
    assert_eq!(
        runs.values("@ --group-by host", "cgroup"),
        ["null=2222", "(idle)=14", "null=2222", "(idle)=14"]
    );
}

#[test]
fn a_selection_goes_by_stored_paths_and_leaves_counts_with_ancestors() {
    let runs = Runs::new(&[("n", &[tree(1, 1)])]);
    assert_eq!(runs.values("@ --cgroups a,0::/b", "cgroup"), ["/a=11", "/b=100"]);
    assert_eq!(runs.values("@ --cgroups a --group-by pod", "pod"), ["a=11"]);
    assert_eq!(
        runs.column("@ --depth 1 --exclude b", "cycles", ["cgroup", "self_value"]),
        ["(idle)=7", "/=1100", "/a=11"]
    );
    assert!(runs.error("@ --cgroups a/y").contains("no cgroup /a/y; did you mean /a/x?"));
    assert!(runs.error("@ --cgroups b,a/y").contains("no cgroup /a/y; did you mean /a/x?"));
    assert!(runs.error("@ --pod web").contains("no pod web"));
    assert!(runs.error("@ --group-by app").contains("label_app"));
}

#[test]
fn ratios_come_from_totals_and_only_stored_events_can_be_asked_for() {
    let one = |second, instructions, cycles| {
        report(second, &[("/", [counted(instructions, instructions), counted(cycles, cycles)])])
    };
    let runs = Runs::new(&[("n", &[one(1, 1, 1), one(2, 299, 99)])]);
    assert_eq!(runs.column("@ -M ipc", "ipc", ["status", "metric"]), ["derived=3.0"]);
    assert_eq!(runs.text("@ -e cpu-cycles --format csv").unwrap().lines().count(), 2);
    assert!(runs.error("@ -M mpki").contains("no event cache-misses"));
}

#[test]
fn a_total_that_lacks_a_host_has_no_value_and_one_that_lacks_an_interval_is_an_estimate() {
    let missed = Count {
        value: None,
        self_value: None,
        running_ns: 0,
        status: Status::NotCounted,
        ..counted(1, 1)
    };
    let one = |second, cycles| report(second, &[("/", [counted(5, 5), cycles])]);
    for lacking in [missed, Count::NOT_SUPPORTED] {
        let runs = Runs::new(&[("m", &[one(1, counted(9, 9))]), ("n", &[one(1, lacking)])]);
        assert_eq!(runs.values("@ --group-by cgroup", "status"), ["not-counted=null"]);
        assert_eq!(runs.values("@", "host"), ["m=9", "n=null"]);
    }
    let runs = Runs::new(&[("n", &[one(1, missed), one(2, counted(9, 9))])]);
    assert_eq!(runs.values("@", "status"), ["scaled=9"]);
}

#[test]
fn totals_are_exact_past_2_to_the_53_and_refused_past_2_to_the_64() {
    let one = |second, cycles| report(second, &[("/", [counted(cycles, cycles); 2])]);
    let runs = Runs::new(&[("n", &[one(1, 1 << 63), one(2, 1)]), ("m", &[one(1, 1 << 63)])]);
    assert_eq!(runs.values("@/0.csv", "cgroup"), ["/=9223372036854775809"]);
    assert!(runs.error("@ --group-by cgroup").contains("2^64"));
}

#[test]
fn a_run_that_is_given_twice_counts_once_and_two_at_one_time_are_refused() {
    let runs = Runs::new(&[
        ("n", &[tree(1, 1)]),
        ("n", &[tree(1, 1), tree(2, 1), tree(3, 1)]),
        ("n", &[tree(2, 5)]),
    ]);
    assert_eq!(runs.values("@/0.csv @/0.csv @/1.csv --cgroups b", "cgroup"), ["/b=300"]);
    assert!(runs.error("@/1.csv @/2.csv").contains("would be added twice"));
}

#[test]
fn rows_by_cpu_are_summed_unless_they_are_asked_for() {
    let whole = tree(1, 1);
    let on = |cpu| {
        whole.rows().map(move |row| {
            (RowKey { cpu: Some(Cpu(cpu)), ..row.row_key() }, row.counts().to_vec())
        })
    };
    let interval = Interval {
        end: whole.time(),
        duration: whole.duration(),
        skew: Default::default(),
        cpus: Vec::new(),
    };
    let split = Report::of_rows(
        interval,
        whole.events().clone().into(),
        whole.label_names().into(),
        on(0).chain(on(1)).collect(),
    );
    let runs = Runs::new(&[("n", &[split])]);
    assert_eq!(runs.values("@ --cgroups a --group-by pod", "duration_ns"), ["1000000000=22"]);
    assert_eq!(runs.values("@ --cgroups b --per-cpu", "cpu"), ["0=100", "1=100"]);
}

#[test]
fn two_ranges_compare_as_two_files_do_and_the_cgroup_that_changed_comes_first() {
    let runs = Runs::new(&[("m", &[tree(1, 500)]), ("n", &[tree(2, 2000), tree(3, 2000)])]);
    let compared = runs.text("--compare @/0.csv @/1.csv").unwrap();
    let ranges = runs.text("@ --compare ..2023-11-14T22:13:21Z 2023-11-14T22:13:21Z..").unwrap();
    assert!(compared.lines().nth(3).unwrap().starts_with("instructions/s of /a/x"), "{compared}");
    // The first two lines name the sides.
    assert!(ranges.lines().skip(2).eq(compared.lines().skip(2)), "{ranges}");
    assert_eq!(runs.values("--compare @/0.csv @/1.csv --cgroups a/x", "side"), ["A=500", "B=4000"]);
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 64, ..crate::seeded() })]

    #[test]
    fn a_group_has_what_its_cgroups_counted_themselves_whichever_have_rows(
        own in prop::collection::btree_map("(/[ab]){1,4}", 1..1u64 << 55, 1..12),
        depth in 1..5u32,
    ) {
        let whole = |top: &str| own.iter().filter(|(path, _)| path.starts_with(top)).map(|(_, own)| own).sum();
        let mut rows = BTreeMap::from([("/a", 0), ("/b", 0)]);
        rows.extend(own.iter().map(|(path, own)| (&**path, *own)));
        let rows = Vec::from_iter(rows.iter().map(|(&path, &own)| (path, [counted(whole(path), own); 2])));
        let runs = Runs::new(&[("n", &[report(1, &rows)])]);
        for field in ["value", "count", "enabled_ns"] {
            let found = runs.column(&format!("@ --group-by pod --depth {depth}"), "cycles", ["pod", field]);
            prop_assert_eq!(found, ["a", "b"].map(|pod| format!("{pod}={}", whole(&format!("/{pod}")))));
        }
    }
}
