//! Any bytes, as a file of the kernel's event tables, as its mapfile, and as a formula in one.

#![no_main]

use std::{fs, path::PathBuf, sync::LazyLock};

use collector::events::{Catalog, EventSet};

const MAPFILE: &str = "GenuineIntel-6-1,v1,own,core\n";

/// In memory, since each input is written to it.
static ROOT: LazyLock<PathBuf> = LazyLock::new(|| {
    let root = PathBuf::from("/dev/shm/collector-fuzz-tables");
    fs::create_dir_all(root.join("x86/own")).unwrap();
    root
});

fn with_formulas(text: &str) -> String {
    let mut entries = vec![r#"{"EventName": "e", "EventCode": "1"}"#.to_owned()];
    for (formula, name) in text.split(';').zip(["a", "b", "c"]) {
        let formula = formula.replace('\\', "\\\\");
        entries.push(format!(
            r#"{{"MetricName": "{name}", "MetricGroup": "g", "MetricExpr": "{formula}"}}"#
        ));
    }
    format!("[{}]", entries.join(","))
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((mode, bytes)) = input.split_first() else { return };
    let formulas = with_formulas(&String::from_utf8_lossy(bytes));
    let (mapfile, table) = match mode % 4 {
        0 => (bytes, &b"[]"[..]),
        1 => (MAPFILE.as_bytes(), bytes),
        _ => (MAPFILE.as_bytes(), formulas.as_bytes()),
    };
    fs::write(ROOT.join("x86/mapfile.csv"), mapfile).unwrap();
    fs::write(ROOT.join("x86/own/all.json"), table).unwrap();
    let catalog = Catalog::from_directories("".as_ref(), "".as_ref());
    let catalog = catalog.with_cpu_id("GenuineIntel-6-1-1").unwrap();
    let catalog = catalog.with_event_tables(&ROOT).unwrap();
    let mut set = EventSet::default();
    let outcomes = [set.add_events(&catalog, "e").map(drop), set.add_metrics(&catalog, "g")];
    for message in outcomes.into_iter().filter_map(Result::err).map(|error| error.to_string()) {
        assert!(message.lines().count() == 3 && message.ends_with('^'), "{message}");
        assert!(message.chars().all(|c| c == '\n' || !c.is_control()), "{message}");
    }
    let metrics = set.metrics().iter().flat_map(|metric| [&metric.name, metric.unit]);
    for text in set.events().iter().flat_map(|event| [&*event.name, &event.unit]).chain(metrics) {
        assert!(!text.starts_with(['=', '+', '-', '@']) && !text.contains(char::is_control));
    }
});
