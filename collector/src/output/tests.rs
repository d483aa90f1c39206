use collector_common::Owner;
use proptest::prelude::*;

use super::*;
use crate::{
    cgroups::Selection,
    ledger::{
        RowLayout,
        fixture::{Fixture, layout, selection},
    },
    model::Report,
    text::unescape,
};

fn written(format: Format, reports: &[Report]) -> String {
    let mut bytes = Vec::new();
    let mut writer = Writer::new(&mut bytes, format);
    writer.set_host("node1");
    for report in reports {
        writer.write(report).unwrap();
    }
    String::from_utf8(bytes).unwrap()
}

/// One of each kind of row.
fn sample(by_cpu: Option<&str>) -> Report {
    let by_cpu = by_cpu.map(|cpus| cpus.parse().unwrap());
    let mut fixture =
        Fixture::of(RowLayout { by_cpu, ..layout(selection(&["/"], &[], &[], Some(1))) }, "GHz");
    let [exact, scaled, missed, _] = ["exact", "scaled \"a,b\"", "missed", "resting"]
        .map(|name| Owner(fixture.make(Fixture::TOP, name).0));
    fixture.run_on(0, exact, [1_500_000_000, (1 << 53) + 1, 1_500_000_000]);
    fixture.run_on(1, scaled, [200_000_000, 300_000_000, 100_000_000]);
    fixture.run_on(1, missed, [4000, 0, 0]);
    fixture.run_on(0, Owner::IDLE, [500_000_000, 1200, 500_000_000]);
    fixture.report(false)
}

#[test]
fn the_formats_look_as_they_did() {
    insta::assert_snapshot!("table", written(Format::Table, &[sample(None), sample(Some("0-1"))]));
    insta::assert_snapshot!("csv", written(Format::Csv, &[sample(Some("0-1"))]));
    insta::assert_snapshot!("json", written(Format::Json, &[sample(None)]));
}

#[test]
fn csv_has_one_header_however_many_reports() {
    assert_eq!(
        written(Format::Csv, &[sample(None), sample(None)]).matches("duration_ns").count(),
        1
    );
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn any_name_reads_back_from_every_format(name in prop::collection::vec(prop_oneof![any::<u8>(), prop::sample::select(b"\",;\\=% \r\x1b".to_vec())], 1..20)) {
        let mut fixture = Fixture::new(Selection::default());
        let id = fixture.make(Fixture::TOP, &name);
        fixture.run(id, 7);
        let reports = [fixture.report(false)];
        let path = [b"/", &name[..]].concat();

        let csv = written(Format::Csv, &reports);
        let record = csv::Reader::from_reader(csv.as_bytes()).records().map(Result::unwrap).nth(3).unwrap();
        prop_assert_eq!((unescape(record[3].as_bytes()), &record[7]), (path.clone(), "7"));
        let json = written(Format::Json, &reports);
        let object: serde_json::Value = serde_json::from_str(json.lines().nth(3).unwrap()).unwrap();
        prop_assert_eq!(unescape(object["cgroup"].as_str().unwrap().as_bytes()), path);
        let table = written(Format::Table, &reports);
        prop_assert!(table.lines().count() == 5 && !table.chars().any(|c| c != '\n' && c.is_control()));
    }
}
