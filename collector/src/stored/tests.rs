use std::{
    fs::{self, File},
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

use proptest::prelude::*;

use super::{journal::Journal, *};
use crate::{
    error::Failure,
    events::{Event, EventSet},
    host::{cpus::Cpu, text_file},
    labels::{self, Labels},
    model::{Count, Interval, Report, RowKey, Status},
    output::{Format, Origin, Writer, parquet::Encoder},
    text::escape,
};

pub fn counted(value: u64, own: u64) -> Count {
    let (value, self_value, count) = (Some(value), Some(own), value);
    Count {
        error: 0,
        value,
        self_value,
        count,
        enabled_ns: count,
        running_ns: count,
        status: Status::Counted,
    }
}

/// A second's `instructions` and `cycles`. A cgroup's pod is its first name.
pub fn report(second: u64, rows: &[(&str, [Count; 2])]) -> Report {
    let events = ["instructions", "cycles"].map(|name| Event::from_stored(name, "", None));
    let end = SystemTime::UNIX_EPOCH + Duration::from_secs(1_700_000_000 + second);
    let interval =
        Interval { end, duration: Duration::from_secs(1), skew: Duration::ZERO, cpus: Vec::new() };
    let row = |&(path, counts): &(&str, [Count; 2])| {
        let labels = Labels::from_stored(path, [("pod", path.split('/').nth(1).unwrap_or(""))]);
        (
            RowKey { cgroup: path.into(), labels: Some(labels.into()), ..RowKey::default() },
            counts.to_vec(),
        )
    };
    let fields = labels::FIELDS.map(String::from).into();
    Report::of_rows(
        interval,
        EventSet::from_stored(events.into()).into(),
        fields,
        rows.iter().map(row).collect(),
    )
}

fn run(seconds: u64) -> Vec<Report> {
    let rows = |n| {
        [("/", [counted(3 * n, n), counted(2, 1)]), ("/a", [counted(2 * n, 2 * n), counted(1, 1)])]
    };
    (1..=seconds).map(|second| report(second, &rows(second))).collect()
}

fn text(format: Format, reports: &[Report]) -> String {
    let mut bytes = Vec::new();
    let mut writer = Writer::new(&mut bytes, format);
    writer.set_host("node");
    reports.iter().for_each(|report| writer.write(report).unwrap());
    String::from_utf8(bytes).unwrap()
}

fn gzip(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    std::io::Write::write_all(&mut encoder, bytes.as_ref()).unwrap();
    encoder.finish().unwrap()
}

fn journal(path: &Path, reports: &[Report]) -> Journal {
    let mut journal = Journal::new(File::create(path).unwrap());
    reports.iter().for_each(|report| journal.append(report, "node", &Origin::here()).unwrap());
    journal
}

/// The run as CSV, JSON Lines, a journal, a packed journal, Parquet that was written at once, a
/// store's file, and gzipped CSV.
fn in_every_format(directory: &Path, reports: &[Report]) -> [PathBuf; 7] {
    let paths = ["a", "b", "c", "d", "e", "f", "g"].map(|name| directory.join(name));
    let of_a_store = directory.join("f.journal");
    journal(&of_a_store, reports).pack(&of_a_store, &paths[5]).unwrap();
    fs::write(&paths[6], gzip(text(Format::Csv, reports))).unwrap();
    fs::write(&paths[0], text(Format::Csv, reports)).unwrap();
    fs::write(&paths[1], text(Format::Json, reports)).unwrap();
    journal(&paths[2], reports);
    journal(&paths[3], reports).pack(&paths[3], &paths[3]).unwrap();
    let mut encoder =
        Encoder::new(File::create(&paths[4]).unwrap(), &reports[0], &Origin::here()).unwrap();
    reports.iter().for_each(|report| encoder.write(report, "node").unwrap());
    encoder.finish().unwrap();
    paths
}

pub fn read(path: &Path) -> anyhow::Result<(Vec<Report>, Vec<String>)> {
    let mut reader = Reader::open(path, Period::ALL)?;
    let reports = std::iter::from_fn(|| reader.next().transpose()).map(|next| Ok(next?.0));
    Ok((reports.collect::<anyhow::Result<_>>()?, reader.take_warnings()))
}

fn read_bytes(bytes: impl AsRef<[u8]>) -> anyhow::Result<(Vec<Report>, Vec<String>)> {
    let file = tempfile::NamedTempFile::new()?;
    fs::write(&file, bytes)?;
    read(file.path())
}

#[track_caller]
pub fn assert_same(read: &[Report], written: &[Report]) {
    assert_eq!(text(Format::Json, read), text(Format::Json, written));
}

#[test]
fn playback_finds_any_report_in_any_order_across_batches_and_row_groups() {
    let paths: Vec<_> = (0..900).map(|index| format!("/{index:03}")).collect();
    let rows =
        |n| Vec::from_iter(paths.iter().zip(n..).map(|(path, n)| (&**path, [counted(n, n); 2])));
    let reports: Vec<_> = (0..40).map(|second| report(second, &rows(second))).collect();
    let directory = tempfile::tempdir().unwrap();
    for path in in_every_format(directory.path(), &reports) {
        let mut playback = Playback::open(&path).unwrap();
        assert_eq!((playback.len(), playback.host()), (40, "node"));
        for index in [39, 0, 1, 1, 37, 36, 20, 21, 38] {
            assert_eq!(playback.time(index), reports[index].time());
            assert_same(&[playback.report(index).unwrap()], &reports[index..=index]);
        }
    }
}

#[test]
fn playback_goes_on_when_its_journal_is_packed() {
    let (directory, reports) = (tempfile::tempdir().unwrap(), run(3));
    journal(&directory.path().join("1.journal"), &reports[..2]);
    let _live = journal(&directory.path().join("2.journal"), &reports[2..]);
    let mut playback = Playback::open(directory.path()).unwrap();
    assert_eq!(playback.take_warnings().len(), 1);
    journal::recover(&directory.path().join("1.journal")).unwrap();
    assert_same(
        &[1, 2, 0].map(|index| playback.report(index).unwrap()),
        &[1, 2, 0].map(|index| reports[index].clone()),
    );
    assert!(journal::recover(&directory.path().join("2.journal")).is_err());
}

#[test]
fn generic_events_are_recognised_under_any_spelling_and_others_just_work() {
    let metrics = |names: &[&str]| {
        let set = EventSet::from_stored(
            names.iter().map(|name| Event::from_stored(name, "", None)).collect(),
        );
        Vec::from_iter(set.all_metrics().into_iter().map(|metric| metric.name))
    };
    assert_eq!(metrics(&["cpu-cycles:u", "cpu/instructions/u", "no such {event", "a:b"]), ["ipc"]);
    assert_eq!(metrics(&["cycles:u", "instructions:k", "task-clock"]), ["cpus-used"]);
}

#[test]
fn a_journal_that_ends_anywhere_keeps_every_whole_interval() {
    let (directory, reports) = (tempfile::tempdir().unwrap(), run(3));
    let path = directory.path().join("run");
    let ends = [1, 2, 3].map(|count| journal(&path, &reports[..count]).length as usize);
    let bytes = fs::read(&path).unwrap();
    let near_ends = ends.into_iter().flat_map(|end| [end - 1, end, end + 1, end + 12]);
    for length in (20..ends[2]).step_by(499).chain(near_ends).filter(|&length| length <= ends[2]) {
        let whole = &reports[..ends.iter().filter(|&&end| end <= length).count()];
        fs::write(&path, &bytes[..length]).unwrap();
        assert_same(&read(&path).unwrap().0, whole);
        journal::recover(&path).unwrap().unwrap();
        assert_same(&read(&path).unwrap().0, whole);
    }
    let mut damaged = bytes;
    damaged[ends[0] + 50] ^= 1;
    assert!(
        format!("{:#}", read_bytes(damaged).unwrap_err()).contains(&format!("--size {}", ends[0]))
    );
}

#[test]
fn text_that_ends_anywhere_gives_only_rows_that_were_written() {
    for format in [Format::Csv, Format::Json] {
        let all = text(format, &run(2));
        for length in all.len() / 2 + 150..all.len() {
            let (reports, warnings) = read_bytes(&all[..length]).unwrap();
            let again = text(format, &reports);
            assert!(all.starts_with(&again), "{length}");
            assert!(again.len() >= length || !warnings.is_empty(), "{length}");
        }
    }
}

#[test]
fn a_csv_that_a_spreadsheet_saved_reads_the_same() {
    let csv = text(Format::Csv, &run(2));
    let utf16 = format!("\u{feff}{}", csv.replace(',', "\t"))
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    let titled =
        format!("\u{feff}My run\r\n;;\r\n{};;;\r\n", csv.replace(',', ";").replace('\n', "\r\n"));
    let wider = csv
        .replace('\n', ",x\r")
        .replacen("time,", " Time ,", 1)
        .replace(",1000000000,", ",\"1000000000.00\",");
    let spaced = csv.replace(',', ", ").into_bytes();
    let loud = csv.replace("counted", "COUNTED").replacen("cgroup", "CGROUP", 1);
    let edited = [loud, text(Format::Json, &run(2))].map(|text| text_file::saved_forms(&text));
    for saved in [utf16, spaced, titled.into(), wider.into()].into_iter().chain(edited.concat()) {
        let (reports, warnings) = read_bytes(saved).unwrap();
        assert_same(&reports, &run(2));
        assert_eq!(warnings, [""; 0]);
    }
}

#[test]
fn what_would_give_a_wrong_number_is_refused_with_its_line() {
    let csv = text(Format::Csv, &run(2));
    for (changed, words) in [
        (
            csv.replace(",1000000000,", ",1E+09,"),
            "line 2: duration_ns is \"1E+09\", which has lost digits",
        ),
        (csv.replace(",1000000000,", ",1.000,"), "line 2: duration_ns"),
        (csv.replace("2023-11-14T", "11/14/2023 "), "line 2: time"),
        (csv.replace(":22.0", ":21.0"), "line 6: an earlier row has the same time"),
        (csv.replace(":22.000000000Z,1000", ":21.000000000Z,1001"), "line 6: an earlier row has"),
        (csv.replace(",1000000000,", ",1500000000,"), "line 6: an earlier row has"),
        (csv.replace(",,,other", ",1.23457E+11,,other"), "line 2: the name or id 1.23457E+11"),
        (
            csv.trim_end().replace(
                ":22.000000000Z,1000000000,node,/a,,,cycles,1,",
                ":22Z,1000000000,node,/a,,,cycles,1.2E+09,",
            ),
            "line 9: value",
        ),
        (csv.replacen("/a", &"/a".repeat(1 << 20), 1), "line 4: the line is longer than 1 MiB"),
        ("[\n{\"time\": 1}]".into(), "jq -c"),
        (csv.repeat(2), "line 11: the rows of this time are there twice"),
        (csv.replace("self_value", "own"), "self_value is missing"),
    ] {
        let error = format!("{:#}", read_bytes(changed).unwrap_err());
        assert!(error.contains(words), "{error}");
    }
}

#[test]
fn damaged_utf16_is_refused_with_its_line_and_never_read_as_another_name() {
    let csv = format!("\u{feff}{}", text(Format::Csv, &run(2)).replacen("/a", "/?", 1));
    let lone_surrogate = |unit| if unit == u16::from(b'?') { 0xd800 } else { unit };
    let bytes = Vec::from_iter(csv.encode_utf16().map(lone_surrogate).flat_map(u16::to_le_bytes));
    let error = format!("{:#}", read_bytes(bytes).unwrap_err());
    assert!(error.contains("line 4: it starts as UTF-16 and is damaged"), "{error}");
}

fn play(text: &str) -> anyhow::Result<Playback> {
    let file = tempfile::NamedTempFile::new()?;
    fs::write(&file, text)?;
    Playback::open(file.path())
}

#[test]
fn playback_refuses_rounded_times_and_warns_of_lifetimes_that_end_together() {
    let csv = text(Format::Csv, &run(2));
    let rounded = csv.replace(":22.000000000Z,1000", ":21.000000000Z,1001");
    assert!(format!("{:#}", play(&rounded).err().unwrap()).contains("rounded the times"));
    let lifetimes = text(Format::Csv, &run(1)).replace("000,node,/a", "001,node,/a");
    assert_eq!(read_bytes(&lifetimes).unwrap().0.len(), 2);
    assert!(play(&lifetimes).unwrap().take_warnings()[0].contains("the first is played"));
}

#[test]
fn joined_files_are_played_each_by_its_own_header() {
    let reports = run(2);
    let [first, second] = [0, 1].map(|index| text(Format::Csv, &reports[index..=index]));
    let shifted = String::from_iter(second.lines().map(|line| format!("note,{line}\n")));
    let mut playback = play(&(first + &shifted)).unwrap();
    for index in [1, 0, 0, 1] {
        assert_same(&[playback.report(index).unwrap()], &reports[index..=index]);
    }
}

#[test]
fn the_other_files_of_a_directory_get_a_warning() {
    let (directory, mut said) = (tempfile::tempdir().unwrap(), String::new());
    for name in ["a.csv", "b.TSV", "c.csv.xz", "d.xlsx", ".hidden"] {
        fs::write(directory.path().join(name), "").unwrap();
    }
    assert_eq!(expand(directory.path(), |warning| said = warning).unwrap().len(), 2);
    assert!(said.contains("c.csv.xz and 1 more: not the extension"), "{said}");
}

/// The start and the end of each gap, as seconds of [`report`].
fn gaps(path: &Path) -> Vec<(i64, i64)> {
    let mut covered = CoveredTime::default();
    for file in expand(path, drop).unwrap() {
        let mut reader = Reader::open(&file, Period::ALL).unwrap();
        while reader.next().unwrap().is_some() {}
        covered.merge(reader.take_covered_time());
    }
    let second = |time: i64| time / 1_000_000_000 - 1_700_000_000;
    covered.gaps("node").iter().map(|gap| (second(gap.start), second(gap.end))).collect()
}

#[test]
fn a_store_has_gaps_where_nothing_was_counted_but_not_where_an_interval_has_no_rows() {
    let directory = tempfile::tempdir().unwrap();
    let busy = |second| report(second, &[("/a", [counted(1, 1); 2])]);
    let quiet = |second| report(second, &[]);
    let files = [
        vec![busy(1), quiet(2), quiet(3), busy(4), busy(7), quiet(8)],
        vec![quiet(9)],
        vec![busy(10)],
        vec![busy(12)],
    ];
    let path = |number| directory.path().join(format!("node_20231114T22130{number}.000Z.journal"));
    for (number, reports) in files.iter().enumerate() {
        journal(&path(number), reports);
    }
    for is_packed in [false, true] {
        for number in (0..files.len()).filter(|_| is_packed) {
            journal::recover(&path(number)).unwrap();
        }
        assert_eq!(gaps(directory.path()), [(4, 6), (10, 11)]);
        let mut playback = Playback::open(directory.path()).unwrap();
        let places = [0, 1, 2, 3, 4].map(|index| playback.gaps_before(index).len());
        assert_eq!(places, [0, 0, 1, 0, 1]);
        let warning =
            "2 gaps, 3.00s in total (the largest is 2.00s, starting at 2023-11-14T22:13:24.000Z)";
        assert!(playback.take_warnings().iter().any(|text| text.contains(warning)));
    }
}

#[test]
fn the_quiet_intervals_of_a_run_are_not_gaps_in_any_format() {
    let directory = tempfile::tempdir().unwrap();
    let mut reports = run(4);
    reports[1] = report(2, &[]);
    for path in in_every_format(directory.path(), &reports) {
        assert_eq!(gaps(&path), []);
        assert_eq!(Playback::open(&path).unwrap().gaps_before(1), []);
    }
}

#[test]
fn a_journal_that_cannot_be_packed_has_one_hint_even_with_a_semicolon_in_its_name() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("a; b");
    let other_fields = run(1).remove(0).relabelled(["label_x".to_owned()].into(), ("label_x", "y"));
    let error = journal(&path, &[run(1).remove(0), other_fields]).pack(&path, &path).unwrap_err();
    let failure = crate::error::Failure::of_any(error);
    assert!(failure.summary().ends_with("its intervals have different fields"), "{failure}");
    assert!(failure.hint().unwrap().contains("--recover"), "{failure}");
}

#[test]
fn the_first_version_of_every_format_is_still_read() {
    for ending in ["parquet", "summed.parquet", "journal", "csv", "jsonl"] {
        let path = Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("samples/run-1.{ending}"));
        assert_same(&read(&path).unwrap().0, &run(3));
    }
}

#[test]
fn stored_formulas_and_the_hosts_row_are_still_read() {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("samples/run-1.formulas.csv");
    let report = read(&path).unwrap().0.remove(0);
    let [retiring, lacking] = report.events().metrics() else { panic!("{report:?}") };
    let [cgroup, host] = Vec::from_iter(report.rows())[..] else { panic!("{report:?}") };
    assert_eq!((cgroup.figure(retiring), retiring.unit), (Some(30.0), "%"));
    assert!(cgroup.lacks(lacking) && host.is_host());
    assert_eq!(host.counts().last().unwrap().value, Some(8));
}

#[test]
fn the_errors_of_a_run_under_the_overhead_cap_are_still_read() {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("samples/run-1.errors.csv");
    let report = read(&path).unwrap().0.remove(0);
    assert!(report.events().has_errors() && report.label_names().is_empty());
    let counts = report.rows().next().unwrap().counts();
    let read = Vec::from_iter(counts.iter().map(|count| (count.value, count.error)));
    assert_eq!(read, [(Some(90_000), 0), (Some(52_000), 1300), (None, 150)]);
    for format in [Format::Csv, Format::Json] {
        let mut bytes = Vec::new();
        Writer::new(&mut bytes, format).write(&report).unwrap();
        assert_eq!(read_bytes(&bytes).unwrap().0[0].rows().next().unwrap().counts(), counts);
    }
}

#[test]
fn blame_is_still_read_and_is_the_same_in_every_format() {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("samples/run-1.neighbours.csv");
    let mut report = read(&path).unwrap().0.remove(0);
    report.fields = labels::FIELDS.map(String::from).into();
    let waits = report.rows().next().unwrap().waits().unwrap();
    let named =
        waits.ranked().into_iter().map(|(by, own)| (own.labels.name_or_path(by), own.waited_ns));
    assert_eq!(
        Vec::from_iter(named),
        [("batch.service".into(), 500_000_000), ("cron".into(), 60_000_000)]
    );
    assert_eq!([waits.others_ns, waits.self_ns, waits.idle_ns], [1_000_000, 30_000_000, 9_000_000]);
    assert_eq!(waits.histogram.counts(), [40, 0, 0, 0, 0, 0, 0, 0, 150]);
    let directory = tempfile::tempdir().unwrap();
    for path in in_every_format(directory.path(), std::slice::from_ref(&report)) {
        assert_eq!(read(&path).unwrap().0[0].waits, report.waits);
    }

    let damaged = fs::read_to_string(&path).unwrap().replace("[40,", "[-40,");
    assert!(format!("{:#}", read_bytes(damaged).unwrap_err()).contains("line 2: waited_behind or"));
}

#[test]
fn a_later_version_is_refused() {
    let (mut bytes, labels) = (Vec::new(), Vec::new());
    let version = parquet::file::metadata::KeyValue::new(
        crate::output::parquet::VERSION_KEY.into(),
        "2".to_owned(),
    );
    Encoder::with(&mut bytes, labels, vec![version], crate::output::parquet::Codec::Snappy)
        .unwrap()
        .finish()
        .unwrap();
    for later in [&bytes[..], b"collector journal 2\n"] {
        assert!(format!("{:#}", read_bytes(later).unwrap_err()).contains("version"));
    }
}

#[test]
fn gzipped_text_reads_whole_or_is_refused() {
    let reports = run(200);
    let [first, second] = [&reports[..100], &reports[100..]].map(|part| text(Format::Csv, part));
    assert_same(&read_bytes([gzip(&first), gzip(second)].concat()).unwrap().0, &reports);
    for bytes in text_file::saved_forms(&first) {
        assert_same(&read_bytes(gzip(bytes)).unwrap().0, &reports[..100]);
    }
    let whole = gzip(first);
    for length in [5, whole.len() / 2, whole.len() - 1] {
        let error = Failure::of_any(read_bytes(&whole[..length]).unwrap_err()).to_string();
        assert!(error.contains("gzip data is damaged or cut short"), "{error}");
    }
}

#[test]
fn a_journal_of_several_row_groups_is_packed_and_copied_whole() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("run");
    let reports = run(400);
    let live = journal(&path, &reports);
    let copy = journal::snapshot(File::open(&path).unwrap()).unwrap();
    assert!(copy.starts_with(b"PAR1"));
    assert_same(&read_bytes(copy).unwrap().0, &reports);
    live.pack(&path, &path).unwrap();
    assert_same(&read(&path).unwrap().0, &reports);
}

fn any_count() -> impl Strategy<Value = Count> {
    let missed = Count {
        value: None,
        self_value: None,
        running_ns: 0,
        status: Status::NotCounted,
        ..counted(5, 5)
    };
    prop_oneof![
        (any::<u64>(), 0..64u32).prop_map(|(value, shift)| counted(value, value >> shift)),
        any::<u64>().prop_map(|value| Count { status: Status::Scaled, ..counted(value, 0) }),
        prop::sample::select(vec![missed, Count::ZERO, Count::NOT_SUPPORTED]),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 48, ..crate::seeded() })]

    #[test]
    fn any_report_reads_back_from_every_format(
        cgroups in prop::collection::btree_map(prop::collection::vec(any::<u8>(), 1..9).prop_map(|name| format!("/{}", escape(&name))), [any_count(), any_count()], 1..6),
        cpu in prop::option::of(0..9u32),
    ) {
        let plain = report(0, &Vec::from_iter(cgroups.iter().map(|(path, counts)| (&**path, *counts))));
        let rows = plain.rows().map(|row| (RowKey { cpu: cpu.map(Cpu), ..row.row_key() }, row.counts().to_vec()));
        let mut events = plain.events().clone();
        let ipc = crate::events::StoredMetric { name: "ipc".into(), unit: String::new(), formula: None };
        prop_assert!(events.add_stored_metric(&ipc));
        let interval = Interval { end: plain.time(), duration: plain.duration(), skew: Duration::ZERO, cpus: Vec::new() };
        let reports = [Report::of_rows(interval, events.into(), plain.label_names().into(), rows.collect())];
        let directory = tempfile::tempdir().unwrap();
        for path in in_every_format(directory.path(), &reports) {
            assert_same(&read(&path).unwrap().0, &reports);
        }
    }
}

#[test]
fn no_cut_and_no_changed_bit_of_parquet_or_a_journal_gives_a_wrong_number() {
    let (directory, reports) = (tempfile::tempdir().unwrap(), run(2));
    let is_binary =
        |path: &std::path::PathBuf| fs::read(path).is_ok_and(|bytes| bytes.contains(&0));
    let [all @ .., _gzipped] = in_every_format(directory.path(), &reports);
    let files = Vec::from_iter(all.into_iter().filter(is_binary));
    assert_eq!(files.len(), 4);
    for whole in files.iter().map(|path| fs::read(path).unwrap()) {
        let is_journal = whole.starts_with(frames::MAGIC);
        for at in (0..whole.len()).step_by(if is_journal { 23 } else { 11 }) {
            let mut changed = whole.clone();
            changed[at] ^= 1 << (at % 8);
            for bytes in [&changed[..], &whole[..at]] {
                let Ok((read, warnings)) = read_bytes(bytes) else { continue };
                assert_same(&read, &reports[..read.len()]);
                // Damage may pass for a cut only in the last interval.
                let may_lack = if bytes.len() < whole.len() { 2 } else { usize::from(is_journal) };
                assert!(
                    read.len() + may_lack >= 2 && (read.len() == 2 || !warnings.is_empty()),
                    "{at}"
                );
            }
        }
    }
}

#[test]
fn a_journal_with_a_damaged_length_is_not_recovered_short() {
    let mut bytes =
        fs::read(concat!(env!("CARGO_MANIFEST_DIR"), "/samples/run-1.journal")).unwrap();
    bytes[frames::MAGIC.len() + 5] = 1;
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, &bytes).unwrap();
    assert!(journal::recover(file.path()).unwrap_err().to_string().contains("it is damaged"));
    assert_eq!(fs::read(&file).unwrap(), bytes);
    bytes[frames::MAGIC.len() + 5] = 0;
    fs::write(&file, [&bytes[..], b"cut"].concat()).unwrap();
    assert_eq!(journal::recover(file.path()).unwrap().unwrap().1, 3);
}

#[test]
fn the_numbers_of_runs_are_still_read_and_are_the_same_in_every_format() {
    use crate::model::RunNumber::{Known, Unfinished};
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("samples/run-1.repeat.csv");
    let mut reports = read(&path).unwrap().0;
    for report in &mut reports {
        report.fields = labels::FIELDS.map(String::from).into();
    }
    let directory = tempfile::tempdir().unwrap();
    for path in in_every_format(directory.path(), &reports).into_iter().chain([path]) {
        let runs = Vec::from_iter(read(&path).unwrap().0.iter().map(|report| report.run));
        assert_eq!(runs, [Known(1), Known(2), Unfinished].map(Some), "{}", path.display());
    }
}
