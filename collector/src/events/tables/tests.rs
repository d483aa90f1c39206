use std::{fs, path::Path};

use tempfile::TempDir;

use crate::{
    error::Result,
    events::{Catalog, EventSet},
    host::text_file::saved_forms,
};

const MAPFILE: &str = "Family-model,Version,Filename,EventType\n\
    # A comment\n\
    GenuineIntel-6-2,v1,other,core\n\
    GenuineIntel-6-[01],v1,own,core\n";

const TABLE: &str = r#"[
    {"EventName": "A.B", "EventCode": "0xB7, 0xBB", "UMask": "0x1", "CounterMask": "2",
     "Invert": "0", "MSRIndex": "0x1a6,0x1a7", "MSRValue": "0x100000001"},
    {"EventName": "both", "EventCode": "0x3c", "AnyThread": "1"},
    {"ArchStdEvent": "standard", "UMask": "0x2"},
    {"MetricName": "inner", "MetricExpr": "a.b / standard", "ScaleUnit": "100%", "MetricGroup": "G;H"},
    {"MetricName": "outer", "MetricExpr": "inner + 1", "ScaleUnit": "2e0=x", "MetricGroup": "G"},
    {"MetricName": "core", "MetricExpr": "both", "MetricGroup": "G"},
    {"MetricName": "lacking", "MetricExpr": "gone if has_event(a.b) else 1", "MetricGroup": "G"}
]"#;

struct Tree(TempDir);

impl Tree {
    fn new(table: impl AsRef<[u8]>) -> Self {
        let tree = Self(tempfile::tempdir().unwrap());
        tree.write("mapfile.csv", MAPFILE);
        tree.write("common.json", r#"[{"EventName": "STANDARD", "EventCode": "0x11"}]"#);
        tree.write("own/all.json", table);
        tree.write("own/metricgroups.json", r#"{"G": "A group"}"#);
        tree.write("other/all.json", "not JSON, and not this CPU's");
        tree
    }

    fn write(&self, file: &str, content: impl AsRef<[u8]>) {
        let path = self.0.path().join("tools/perf/pmu-events/arch/x86").join(file);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }

    fn catalog(&self) -> Catalog {
        let catalog = Catalog::from_directories(Path::new(""), Path::new(""));
        catalog.with_cpu_id("GenuineIntel-6-1-5").unwrap().with_event_tables(self.0.path()).unwrap()
    }

    fn configs(&self, list: &str) -> Result<Vec<[u64; 4]>> {
        let set = EventSet::of(&self.catalog(), list)?;
        Ok(set.events().iter().map(|event| event.encodings[0].configs).collect())
    }

    fn metrics(&self, list: &str) -> Result<EventSet> {
        let mut set = EventSet::default();
        set.parse_metrics(&self.catalog(), list).map(|()| set)
    }
}

#[test]
fn an_entrys_fields_become_terms_that_the_user_can_replace() {
    assert_eq!(
        Tree::new(TABLE).configs("a.b:u,A.B/cmask=3/,standard").unwrap(),
        [[0x200_01b7, 0x1_0000_0001, 0, 0], [0x300_01b7, 0x1_0000_0001, 0, 0], [0x211, 0, 0, 0]]
    );
}

#[test]
fn a_metric_is_scaled_last_and_not_where_another_names_it() {
    let set = Tree::new(TABLE).metrics("inner,OUTER").unwrap();
    let values = set.metrics().iter().map(|metric| {
        (metric.expression.evaluate(1, |event| Some([1.0, 4.0][event])).unwrap(), metric.unit)
    });
    assert_eq!(Vec::from_iter(values), [(25.0, "%"), (2.5, "x")]);
}

#[test]
fn a_group_keeps_its_other_metrics_where_one_cannot_be_computed() {
    let tree = Tree::new(TABLE);
    let set = tree.metrics("g").unwrap();
    let warnings = Vec::from_iter(set.warnings().iter().map(ToString::to_string));
    assert_eq!((set.metrics().len(), set.events().len(), warnings.len()), (4, 2, 2));
    assert!(warnings[0].contains("both threads of a core"), "{warnings:?}");
    assert!(warnings[1].contains("unknown event gone"), "{warnings:?}");
    assert!(tree.metrics("core").unwrap_err().to_string().contains("both threads of a core"));
}

#[test]
fn the_files_read_the_same_however_they_were_saved() {
    let tree = Tree::new(TABLE);
    let expected = tree.configs("a.b").unwrap();
    for (mapfile, table) in saved_forms(MAPFILE).into_iter().zip(saved_forms(TABLE)) {
        tree.write("mapfile.csv", mapfile);
        tree.write("own/all.json", table);
        assert_eq!(tree.configs("a.b").unwrap(), expected);
    }
}

#[test]
fn a_damaged_or_huge_file_is_refused_by_its_name() {
    for (file, content, reason) in [
        ("own/all.json", "[{".into(), "line 1 column 2"),
        ("own/all.json", "{}".into(), "expected a sequence"),
        ("own/all.json", format!("[{{\"a\":{}", "[".repeat(100_000)), "recursion limit"),
        ("own/all.json", r#"[{"EventName": "x", "UMask": "z"}]"#.into(), "entry 1: UMask is z"),
        ("own/all.json", r#"[{"EventName": 5}]"#.into(), "EventName is not a string"),
        ("own/all.json", r#"[{"ArchStdEvent": "x"}]"#.into(), "defines no x"),
        ("own/all.json", " ".repeat(9 << 20), "larger than 8 MiB"),
        ("mapfile.csv", "GenuineIntel-6-1,v1,../x86/own,core".into(), "outside the tables"),
        ("mapfile.csv", "GenuineIntel-6-1,v1,gone,core".into(), "there is no directory"),
        ("mapfile.csv", "\n(,v1,own,core".into(), "line 2: ( is not a valid pattern"),
        ("mapfile.csv", "((a{99}){99}){99},v1,own,core".into(), "not a valid pattern"),
        ("mapfile.csv", "a;b;c;d".into(), "expected a CPU"),
    ] {
        let tree = Tree::new(TABLE);
        tree.write(file, content);
        let message = tree.configs("a.b").unwrap_err().to_string();
        assert!(message.contains(file) && message.contains(reason), "{message}");
    }
}

#[test]
fn metrics_that_never_end_are_refused() {
    let chain = |length: usize, formula: &str| {
        let link = |number: usize| {
            let formula = formula.replace("NEXT", &format!("m{}", number + 1));
            format!(r#"{{"MetricName": "m{number}", "MetricExpr": "{formula}"}}"#)
        };
        Tree::new(format!("[{}]", Vec::from_iter((0..length).map(link)).join(",")))
    };
    for (tree, reason) in [
        (chain(2, "m0 + NEXT"), "by way of itself"),
        (chain(1000, "NEXT"), "metrics deep"),
        (chain(39, "NEXT + NEXT + NEXT"), "at most"),
        (chain(1, "1 +"), "expected an event"),
    ] {
        let message = tree.metrics("m0").unwrap_err().to_string();
        assert!(message.contains(reason), "{message}");
    }
}
