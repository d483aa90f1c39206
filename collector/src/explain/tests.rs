//! Verdicts on made-up runs, among them the causes that no test can plant on a real machine.

use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};

use proptest::prelude::*;

use super::{analysis::Analysis, finding::Finding, text, wording::Wording};
use crate::{
    events::{Event, EventSet},
    labels::Labels,
    model::{Blocker, Cause, Count, Interval, Report, RowKey, Verdict, Waits},
};

const EVENTS: &str = "cpu-clock runqueue-wait throttled-time io-wait memory-stall paging-wait \
    io-bytes memory-limit-hits steal-time page-faults cycles instructions cache-misses";
const START: u64 = 1_700_000_000;
const VICTIM: &str = "/db.service";

/// Each of `rows` is a path, and then pairs of an event and its value in millions, or of what it
/// has waited behind and milliseconds. It lasts a second.
fn interval(second: u64, events: &str, rows: &[String]) -> Report {
    let names = Vec::from_iter(events.split_whitespace());
    let mut all_waits = std::collections::HashMap::new();
    let mut all = Vec::new();
    for row in rows {
        let (path, pairs) = row.split_once(' ').unwrap();
        let mut counts = vec![Count::ZERO; names.len()];
        let waits: &mut Waits = all_waits.entry(path.into()).or_default();
        for (name, value) in pairs.split_whitespace().map(|pair| pair.split_once('=').unwrap()) {
            let count = value.parse::<u64>().unwrap() * 1_000_000;
            match (names.iter().position(|&own| own == name), name) {
                (Some(event), _) => {
                    let value = Some(count);
                    counts[event] = Count { value, self_value: value, count, ..Count::ZERO };
                }
                (_, "(self)") => waits.self_ns = count,
                (_, "(idle)") => waits.idle_ns = count,
                _ => {
                    _ = waits
                        .blockers
                        .insert(name.into(), Blocker { waited_ns: count, ..Blocker::default() })
                }
            }
        }
        let labels = Some(Labels::from_stored(path, []).into());
        all.push((RowKey { cgroup: path.into(), labels, ..RowKey::default() }, counts));
    }
    all.sort_by_key(|(key, _)| key.order());
    let end = SystemTime::UNIX_EPOCH + Duration::from_secs(START + second + 1);
    let interval =
        Interval { end, duration: Duration::from_secs(1), skew: Duration::ZERO, cpus: Vec::new() };
    let events = EventSet::from_stored(
        names.iter().map(|name| Event::from_stored(name, "", None)).collect(),
    );
    Report {
        waits: Some(all_waits),
        ..Report::of_rows(interval, events.into(), Arc::default(), all)
    }
}

/// Each phase has its seconds, and its rows with `;` between them. The first is the victim's.
fn run(phases: &[(u64, &str)]) -> Vec<Report> {
    let seconds = phases.iter().flat_map(|&(seconds, rows)| (0..seconds).map(move |_| rows));
    let rows = |text| Vec::from_iter(format!("{VICTIM} {text}").split("; ").map(String::from));
    (0..).zip(seconds).map(|(second, text)| interval(second, EVENTS, &rows(text))).collect()
}

fn findings(reports: &[Report], from_second: u64) -> Vec<Finding> {
    let mut analysis = Analysis::new(((START + from_second) * 1_000_000_000) as i64, false);
    reports.iter().for_each(|report| analysis.add(report, &"node".into()));
    analysis.finish(true)
}

fn victim(reports: &[Report], from_second: u64) -> Finding {
    findings(reports, from_second).into_iter().find(|own| &*own.cgroup == VICTIM).unwrap()
}

/// The cause, the seconds of the trouble, and the culprits.
fn summary(finding: &Finding) -> String {
    let mut words = vec![finding.verdict.as_str().to_owned()];
    let second = |time: i64| time as u64 / 1_000_000_000 - START;
    words.extend(
        finding
            .trouble
            .iter()
            .map(|own| format!("{}..{}", second(own.span.start), second(own.span.end))),
    );
    words.extend(finding.culprits.iter().map(|own| own.cgroup.to_string()));
    words.join(" ")
}

#[track_caller]
fn assert_explained(phases: &[(u64, &str)], expected: &str) {
    assert_eq!(summary(&victim(&run(phases), 0)), expected);
}

const CALM: &str = "cpu-clock=500 runqueue-wait=5 /a=5";

#[test]
fn little_is_lost_by_a_cgroup_that_is_idle_or_large_or_wakes_idle_cpus() {
    assert_explained(&[(9, "cpu-clock=1 runqueue-wait=40 /a=40")], "none");
    assert_explained(&[(9, "cpu-clock=60000 runqueue-wait=900 /a=900")], "none");
    assert_explained(&[(9, "cpu-clock=300 runqueue-wait=400 (idle)=395 /a=5")], "none");
}

#[test]
fn the_worst_episode_is_explained_however_long_the_calm_around_it() {
    let small = "cpu-clock=500 runqueue-wait=300 throttled-time=300";
    let large = "cpu-clock=400 runqueue-wait=600 /a=100 /b=450 (self)=50";
    let phases =
        [(500, CALM), (4, small), (99, CALM), (5, large), (2, CALM), (5, large), (500, CALM)];
    let finding = victim(&run(&phases), 0);
    assert_eq!((summary(&finding).as_str(), finding.episodes), ("cpu-neighbour 603..615 /b /a", 2));
    assert_eq!(finding.whole.losses.part(Cause::Quota), Some(1_200_000_000));
    assert_eq!(summary(&victim(&run(&phases), 700)), "none");
}

#[test]
fn trouble_that_comes_and_goes_is_explained_as_a_whole() {
    let phases = [(2, "cpu-clock=100 runqueue-wait=900 (self)=900"), (5, CALM)].repeat(4);
    assert_explained(&phases, "own-threads 0..28");
}

#[test]
fn slight_losses_before_and_after_an_incident_are_not_a_part_of_it() {
    let slight = "cpu-clock=500 runqueue-wait=70 /a=70";
    let incident = "cpu-clock=200 runqueue-wait=800 /b=800";
    assert_explained(&[(4, slight), (5, incident), (3, slight)], "cpu-neighbour 4..9 /b");
}

#[test]
fn an_incident_in_a_busy_cgroup_outlasts_its_peak() {
    let rows =
        [1500, 6700, 3800].map(|lost| format!("cpu-clock=2000 runqueue-wait={lost} (self)={lost}"));
    let [usual, peak, rest] = rows.each_ref().map(String::as_str);
    assert_explained(&[(9, usual), (1, peak), (4, rest), (5, usual)], "own-threads 9..14");
}

#[test]
fn a_cgroup_that_is_only_in_the_history_does_not_push_the_root_out_of_a_list() {
    let rows = ["/ cpu-clock=900".to_owned(), "/gone.service cpu-clock=1".into()];
    let mut analysis = Analysis::new((START as i64 + 1) * 1_000_000_000, false);
    analysis.add(&interval(0, EVENTS, &rows), &"host".into());
    analysis.add(&interval(1, EVENTS, &rows[..1]), &"host".into());
    assert_eq!(Vec::from_iter(analysis.finish(true).iter().map(|own| &*own.cgroup)), ["/"]);
}

#[test]
fn steal_has_no_culprit() {
    let stolen = "cpu-clock=900 steal-time=400; /busy cpu-clock=1000 steal-time=1";
    assert_explained(&[(10, CALM), (5, stolen)], "steal 10..15");
}

#[test]
fn a_database_that_always_waits_for_its_disk_gets_the_time_at_which_that_got_worse() {
    let usual = "cpu-clock=200 io-wait=700 io-bytes=2; /backup io-bytes=300";
    let worse = "cpu-clock=2 io-wait=990; /backup io-bytes=300; /dd io-bytes=90";
    assert_explained(&[(60, usual), (10, worse), (60, usual)], "io 60..70 /dd");
}

#[test]
fn a_writer_is_suspected_of_what_its_writeback_does_later() {
    let dirtying = format!("{CALM}; /dd io-bytes=900");
    assert_explained(&[(60, CALM), (1, &dirtying), (9, CALM), (5, "io-wait=900")], "io 70..75 /dd");
    assert_explained(&[(1, &dirtying), (60, CALM), (5, "io-wait=900")], "io 61..66");
}

#[test]
fn nobody_is_suspected_beside_a_victim_that_does_most_io_itself() {
    assert_explained(&[(5, "io-wait=900 io-bytes=200; /log io-bytes=5")], "io 0..5");
}

#[test]
fn paging_is_memory_and_a_neighbour_is_suspected_only_of_a_shared_shortage() {
    let paging = "io-wait=600 paging-wait=550 memory-stall=580";
    let others = "/hog memory-stall=90 page-faults=1; /free page-faults=9; \
        /capped memory-stall=90 page-faults=9 memory-limit-hits=1";
    assert_explained(&[(5, &format!("{paging}; {others}"))], "memory 0..5 /hog");
    assert_explained(&[(5, &format!("{paging} memory-limit-hits=1; {others}"))], "memory 0..5");
    assert_eq!(victim(&run(&[(5, paging)]), 0).whole.losses.lost_ns(), 5 * 630_000_000);
}

#[test]
fn a_cgroup_that_thrashes_at_its_limit_loses_all_its_io_wait_to_memory() {
    let losses = |row| victim(&run(&[(1, row)]), 0).whole.losses;
    let parts =
        |row| [Cause::Io, Cause::Memory].map(|cause| losses(row).measured(cause) / 1_000_000);
    assert_eq!(parts("io-wait=600 paging-wait=100 memory-stall=130 memory-limit-hits=1"), [0, 630]);
    assert_eq!(parts("io-wait=600 paging-wait=100 memory-stall=130"), [500, 130]);
    assert_eq!(parts("io-wait=600 paging-wait=50 memory-stall=80 memory-limit-hits=1"), [550, 80]);
}

#[test]
fn a_fall_in_ipc_needs_a_history_and_three_intervals() {
    let fast = "cpu-clock=1000 cycles=3000 instructions=6000; /steady cache-misses=90";
    let slow = "cpu-clock=1000 cycles=3000 instructions=2000; /steady cache-misses=90; /scan cache-misses=30";
    assert_explained(&[(20, fast), (5, slow), (20, fast)], "slower-cpu 20..25 /scan");
    assert_explained(&[(20, fast), (2, slow), (2, fast)], "none");
    assert_explained(&[(3, fast), (9, slow)], "none");
    assert_explained(&[(1, fast), (1, slow)].repeat(20), "none");

    let finding = victim(&run(&[(20, fast), (6, slow)]), 20);
    assert_eq!(summary(&finding), "slower-cpu 20..26 /scan");
    assert_eq!(finding.whole.losses.part(Cause::SlowerCpu).unwrap().div_ceil(1000), 4_000_000);
    assert_eq!(victim(&run(&[(9, CALM)]), 0).whole.losses.part(Cause::SlowerCpu), None);
}

#[test]
fn what_an_old_store_lacks_is_null_and_may_leave_the_cause_unknown() {
    let old = |row: &str| {
        let report =
            interval(0, "cpu-clock runqueue-wait throttled-time", &[format!("{VICTIM} {row}")]);
        victim(&[Report { waits: None, ..report }], 0)
    };
    assert_eq!(old("cpu-clock=900 runqueue-wait=1").verdict, Verdict::Unknown);
    assert_eq!(summary(&old("cpu-clock=100 runqueue-wait=900 throttled-time=800")), "quota 0..1");
    let waiting = old("cpu-clock=400 runqueue-wait=600");
    assert_eq!((waiting.verdict, waiting.whole.losses.lost_ns()), (Verdict::Unknown, 600_000_000));
    let parts = Cause::ALL.map(|cause| waiting.whole.losses.part(cause));
    assert_eq!(parts, [None, None, Some(0), None, None, None, None]);
}

#[test]
fn a_list_explains_the_worst_and_has_a_line_for_the_next() {
    let others = (1..6)
        .map(|n| format!("; /{n}.service cpu-clock=500 runqueue-wait={n}00 throttled-time={n}00"));
    let rows = format!(
        "cpu-clock=200 runqueue-wait=800 /5.service=700 /4.service=100{}",
        String::from_iter(others)
    );
    let text = text::render(&findings(&run(&[(5, &rows)]), 0), &Wording::default(), true);
    // The times are in the local zone.
    insta::assert_snapshot!(String::from_iter(
        text.split_inclusive('\n').filter(|line| !line.starts_with("  when"))
    ));
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn no_time_is_in_two_causes_and_the_cause_is_the_largest(values in prop::array::uniform7(0..900u64)) {
        let [own, other, throttled, io, memory, paging, steal] = values;
        let row = format!(
            "cpu-clock=900 runqueue-wait={} throttled-time={throttled} (self)={own} /a={other} \
             io-wait={} memory-stall={} paging-wait={paging} steal-time={steal}",
            own + other + throttled, io + paging, memory + paging,
        );
        let finding = victim(&run(&[(1, &row)]), 0);
        let expected = [other, own, throttled, io, memory + paging, steal].map(|ms| ms * 1_000_000);
        let losses = finding.whole.losses;
        prop_assert_eq!(&Cause::ALL.map(|cause| losses.measured(cause))[..6], expected);
        prop_assert_eq!(losses.lost_ns(), expected.iter().sum::<u64>());
        if let Verdict::Lost(cause) = finding.verdict {
            prop_assert_eq!(losses.part(cause), expected.into_iter().max());
        }
    }
}
