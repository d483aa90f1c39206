use std::{fs, path::PathBuf};

use serde_json::{Value, json};

use super::{
    Input, Options, OutputFormat,
    fixture::{Runs, tree},
    run,
};
use crate::{
    cgroups::CgroupRequest,
    model::{Count, Status},
    output::Format,
    stored::{
        Period,
        tests::{counted, report},
    },
};

/// Two `paths` are compared.
fn written(paths: &[PathBuf], group_by: &[&str], format: OutputFormat) -> String {
    let out = tempfile::NamedTempFile::new().unwrap();
    let input = |path: &PathBuf| Input {
        name: path.file_name().unwrap().display().to_string(),
        paths: vec![path.clone()],
        period: Period::ALL,
    };
    let options = Options {
        inputs: paths.iter().map(input).collect(),
        group_by: group_by.iter().map(ToString::to_string).collect(),
        per_cpu: false,
        cgroups: CgroupRequest::default(),
        matchers: Vec::new(),
        with_names: false,
        events: Vec::new(),
        metrics: Vec::new(),
        sort: None,
        basis: None,
        limits: Vec::new(),
        format,
        output: Some(out.path().into()),
    };
    run(&options).unwrap();
    fs::read_to_string(out.path()).unwrap()
}

/// The sheet and the charts that the page holds.
fn page_data(runs: &Runs, group_by: &[&str]) -> Value {
    let page = written(&[runs.path().into()], group_by, OutputFormat::Page);
    let data = &page[page.find("[{\"title\"").unwrap()..];
    serde_json::Deserializer::from_str(data).into_iter().next().unwrap().unwrap()
}

#[test]
fn the_tables_match_their_snapshot() {
    let runs = Runs::new(&[("m", &[tree(1, 500)]), ("n", &[tree(2, 2000), tree(3, 2000)])]);
    let table = OutputFormat::Text(Format::Table);
    let all = [runs.path().into()];
    let pair = ["0.csv", "1.csv"].map(|name| runs.path().join(name));
    let tables =
        [written(&all, &[], table), written(&all, &["pod"], table), written(&pair, &[], table)];
    insta::assert_snapshot!("tables", tables.join("\n"));
}

#[test]
fn the_page_warns_of_a_gap_between_one_hosts_files_and_of_no_other_hole() {
    let runs = Runs::new(&[
        ("broken", &[tree(1, 1)]),
        ("broken", &[tree(4, 1)]),
        ("quiet", &[tree(1, 1), tree(4, 1)]),
        ("whole", &[tree(1, 1)]),
        ("whole", &[tree(2, 1)]),
    ]);
    let data = page_data(&runs, &[]);
    let [note] = &data[0]["notes"].as_array().unwrap()[..] else { panic!("{}", data[0]["notes"]) };
    let expected = "of broken has 1 gap of 2.00s, starting at 2023-11-14T22:13:21.000Z";
    assert!(note.as_str().unwrap().contains(expected), "{note}");
}

#[test]
fn a_chart_has_no_value_where_an_event_was_not_counted_or_a_host_lacks_it() {
    let missed = Count {
        value: None,
        self_value: None,
        running_ns: 0,
        status: Status::NotCounted,
        ..counted(1, 1)
    };
    let one = |second, cycles| report(second, &[("/", [counted(5, 5), cycles])]);
    let runs = Runs::new(&[
        ("m", &[one(1, counted(7, 7)), one(2, missed), one(3, counted(7, 7))]),
        ("n", &[one(1, counted(2, 2)), one(2, missed), one(3, Count::NOT_SUPPORTED)]),
    ]);
    let charts = &page_data(&runs, &["cgroup"])[1];
    assert_eq!(charts["titles"][2], "cycles per second");
    assert_eq!(charts["series"][0][1][2], json!([9.0, null, null]));
}
