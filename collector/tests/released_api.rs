//! The library of release 0.1.0, used as another crate would use it.
//!
//! More may be added to the library, but this file must go on compiling and passing as it is. It
//! needs no privileges: what does need them is only compiled.

use std::{
    ffi::{OsStr, OsString},
    fmt::{Debug, Display},
    fs,
    hash::Hash,
    io,
    panic::{RefUnwindSafe, UnwindSafe},
    path::{Path, PathBuf},
    str::FromStr,
    time::{Duration, SystemTime},
};

use collector::{
    Builder, Collector, Count, Cpu, CpuSet, DEFAULT_MAX_CGROUPS, Depth, Error, IDLE, Kind, Labels,
    Report, Result, Row, Status, Stopped, UNATTRIBUTED, Warning,
    events::{Catalog, Encoding, Event, EventSet, MAX_EVENTS, Metric, Modifiers},
    output::{Format, Writer},
};
use serde::{Serialize, de::DeserializeOwned};

/// Compiles only if each type has these traits.
macro_rules! assert_traits {
    ($($type:ty),+ => $($bounds:tt)+) => {{
        fn check<T: $($bounds)+>() {}
        $(check::<$type>();)+
    }};
}

#[test]
fn types_keep_their_traits() {
    assert_traits!(Count, Cpu, Depth, Format, Kind, Modifiers, Status => Copy + Debug + Eq);
    assert_traits!(CpuSet, Encoding, Labels, Warning => Clone + Debug + Eq);
    assert_traits!(Event, EventSet, Metric => Clone + Debug + PartialEq);
    assert_traits!(Builder, Report, Stopped => Clone + Debug);
    assert_traits!(Row<'static> => Copy + Debug);
    assert_traits!(Catalog, Writer<Vec<u8>> => Debug);
    assert_traits!(Builder, CpuSet, Encoding, EventSet, Kind, Labels, Modifiers => Default);
    assert_traits!(Cpu, CpuSet, Kind, Labels, Modifiers => Serialize + DeserializeOwned);
    assert_traits!(Cpu, CpuSet, Warning => Display);
    assert_traits!(Cpu => Ord + Hash);
    assert_traits!(CpuSet => FromIterator<Cpu>);
    assert_traits!(CpuSet, Depth => FromStr<Err = Error>);
    assert_traits!(Error => std::error::Error);
}

#[test]
fn types_keep_their_auto_traits() {
    assert_traits!(
        Builder, Count, Cpu, CpuSet, Depth, Encoding, Event, EventSet, Format, Kind, Labels, Metric,
        Modifiers, Report, Row<'static>, Status, Stopped, Warning, Writer<Vec<u8>>
        => Send + Sync + Unpin + UnwindSafe + RefUnwindSafe + 'static
    );
    assert_traits!(Collector, Error => Send + Sync + Unpin + 'static);
    assert_traits!(Catalog => Send + Unpin + 'static);
}

#[test]
fn constants_keep_their_values() {
    assert_eq!(DEFAULT_MAX_CGROUPS, 10_000_u32);
    assert_eq!(MAX_EVENTS, 128_usize);
    let names: [&'static str; 2] = [IDLE, UNATTRIBUTED];
    assert_eq!(names, ["(idle)", "(unattributed)"]);
    assert_eq!(Depth::ALL, Depth(u32::MAX));
}

#[test]
fn the_builder_keeps_its_signatures() {
    let _: fn() -> Builder = Collector::builder;
    let _: fn(&Builder) -> Result<Collector> = Builder::start;
    let _: [fn(Builder, u32) -> Builder; 2] = [Builder::cgroup_of, Builder::max_cgroups];
    let _: [fn(Builder, bool) -> Builder; 3] =
        [Builder::names, Builder::per_cpu, Builder::disabled];
    let _: fn(Builder, Depth) -> Builder = Builder::depth;
    let _: fn(Builder, CpuSet) -> Builder = Builder::cpus;

    // A generic caller proves that a method takes every type that it took.
    fn with_text<T: Into<String>>() -> [fn(Builder, T) -> Builder; 7] {
        [
            Builder::pod,
            Builder::container,
            Builder::unit,
            Builder::job,
            Builder::pod_label,
            Builder::events,
            Builder::metrics,
        ]
    }
    fn with_path<T: Into<PathBuf>>() -> [fn(Builder, T) -> Builder; 3] {
        [Builder::kubelet_logs, Builder::cri, Builder::docker]
    }
    fn with_file<T: AsRef<Path>>(builder: Builder, first: T, second: T) -> Result<Builder> {
        builder.cgroups_from(first)?.cadvisor_events(second)
    }
    fn with_cgroups<T: Into<OsString>>(values: impl IntoIterator<Item = T>, glob: T) -> Builder {
        Builder::default().cgroups(values).exclude(glob)
    }
    with_text::<&str>();
    with_path::<&Path>();
    let _ = with_file::<&str>;
    let _ = with_cgroups([OsStr::new("/")], OsStr::new("*.scope"));
}

#[test]
fn the_collector_keeps_its_signatures() {
    let _: fn(&Collector) -> &EventSet = Collector::events;
    let _: fn(&Collector) -> Result<Report> = Collector::report;
    let _: fn(&Collector, bool) -> Result<()> = Collector::set_enabled;
    let _: fn(&Collector) -> Vec<Warning> = Collector::take_warnings;
    let _: fn(Collector) -> Result<Stopped> = Collector::stop;
    let _ = |stopped: Stopped| {
        let _: Report = stopped.report;
        let _: Vec<Warning> = stopped.warnings;
        let _: Vec<Option<u64>> = stopped.totals;
    };
}

#[test]
fn reports_keep_their_signatures() {
    let _: fn(&Report) -> SystemTime = Report::time;
    let _: [fn(&Report) -> Duration; 2] = [Report::duration, Report::skew];
    let _: fn(&Report) -> &EventSet = Report::events;
    let _: fn(&Report) -> &[String] = Report::label_names;

    fn rows(report: &Report) -> impl ExactSizeIterator<Item = Row<'_>> + Send + Sync {
        report.rows()
    }
    // What a row gives lives as long as the report.
    fn read_row<'a>(_report: &'a Report) {
        let _: fn(Row<'a>) -> &'a str = Row::cgroup;
        let _: fn(Row<'a>) -> Option<&'a Labels> = Row::labels;
        let _: fn(Row<'a>) -> Option<Cpu> = Row::cpu;
        let _: fn(Row<'a>) -> Duration = Row::duration;
        let _: fn(Row<'a>) -> &'a [Count] = Row::counts;
        let _: fn(Row<'a>, &Metric) -> Option<f64> = Row::figure;
    }
    let _ = rows;
    let _ = read_row;
    let _ = |count: Count| {
        let _: [Option<u64>; 2] = [count.value, count.self_value];
        let _: [u64; 3] = [count.count, count.enabled_ns, count.running_ns];
        let _: Status = count.status;
    };
}

#[test]
fn the_writer_keeps_its_signatures() {
    fn write<W: io::Write>(out: W, format: Format, report: &Report) -> io::Result<()> {
        let mut writer: Writer<W> = Writer::new(out, format);
        writer.write(report)
    }
    let _ = write::<io::Stdout>;

    let mut out = Vec::new();
    for format in [Format::Table, Format::Csv, Format::Json] {
        Writer::new(&mut out, format);
    }
    assert!(out.is_empty());
}

#[test]
fn statuses_and_kinds_keep_their_spelling() {
    let statuses = [Status::Counted, Status::Scaled, Status::NotCounted, Status::NotSupported];
    let names: [&'static str; 4] = statuses.map(Status::as_str);
    assert_eq!(names, ["counted", "scaled", "not-counted", "not-supported"]);

    let kinds = [Kind::Other, Kind::Container, Kind::Pod, Kind::Service, Kind::Job, Kind::Vm];
    let names: [&'static str; 6] = kinds.map(Kind::as_str);
    assert_eq!(names, ["other", "container", "pod", "service", "job", "vm"]);
    assert_eq!(Kind::default(), Kind::Other);
    let serialized = r#"["Other","Container","Pod","Service","Job","Vm"]"#;
    assert_eq!(serde_json::to_string(&kinds).unwrap(), serialized);
}

#[test]
fn labels_are_read_as_they_were() {
    let serialized = r#"{"kind":"Pod","pairs":[["pod","web-1"],["namespace","shop"]]}"#;
    let labels: Labels = serde_json::from_str(serialized).unwrap();
    assert_eq!(labels.kind(), Kind::Pod);
    assert_eq!(labels.get("pod"), Some("web-1"));
    assert_eq!(labels.get("kind"), Some("pod"));
    assert_eq!(labels.get("image"), None);
    let pairs: Vec<(&str, &str)> = labels.iter().collect();
    assert_eq!(pairs, [("pod", "web-1"), ("namespace", "shop")]);
    assert_eq!(labels.title(), Some(String::from("shop/web-1")));
    assert_eq!(Labels::default().title(), None);

    let _: for<'a> fn(&'a Labels, &str) -> Option<&'a str> = Labels::get;
}

#[test]
fn cpus_and_depths_are_parsed_and_printed_as_they_were() {
    let cpus: CpuSet = "8,0-2".parse().unwrap();
    assert_eq!(cpus.to_string(), "0-2,8");
    assert_eq!(cpus, [0, 1, 2, 8].into_iter().map(Cpu).collect());
    assert_eq!(cpus.iter().next_back(), Some(Cpu(8)));
    assert_eq!(cpus.len(), 4_usize);
    assert!(cpus.contains(Cpu(1)));
    assert!(!cpus.contains(Cpu(3)));
    assert!(CpuSet::default().is_empty());
    assert_eq!(serde_json::to_string(&cpus).unwrap(), "[0,1,2,8]");

    let Cpu(number) = Cpu(3_u32);
    assert_eq!(Cpu(number).to_string(), "3");
    let Depth(levels) = "2".parse().unwrap();
    assert_eq!(levels, 2_u32);
    assert_eq!("all".parse::<Depth>().unwrap(), Depth::ALL);
}

/// A machine with no PMU and one tracepoint.
fn small_catalog(directory: &Path) -> Catalog {
    let tracepoints = directory.join("events");
    fs::create_dir_all(tracepoints.join("sched/sched_switch")).unwrap();
    fs::write(tracepoints.join("sched/sched_switch/id"), "42\n").unwrap();
    Catalog::from_folders(&directory.join("devices"), &tracepoints)
}

#[test]
fn events_are_resolved_as_they_were() {
    let _: fn() -> Catalog = Catalog::of_this_machine;
    let _: fn(&Path, &Path) -> Catalog = Catalog::from_folders;
    let directory = tempfile::tempdir().unwrap();
    let catalog = small_catalog(directory.path());

    let mut set = EventSet::default();
    let list = "cpu-clock,page-faults:uD,sched:sched_switch,cpu-clock";
    let indices: Result<Vec<usize>> = set.add_events(&catalog, list);
    assert_eq!(indices.unwrap(), [0, 1, 2, 0]);
    let events: &[Event] = set.events();
    let texts: [&String; 2] = [&events[0].name, &events[0].unit];
    assert_eq!(texts, ["cpu-clock", "ns"]);
    assert_eq!(events[0].scale, None::<f64>);

    let encodings: &Vec<Encoding> = &events[2].encodings;
    assert_eq!(encodings[0].kind, 2_u32);
    let configs: [u64; 4] = encodings[0].configs;
    assert_eq!(configs, [42, 0, 0, 0]);
    let pmu: &String = &encodings[0].pmu;
    assert_eq!(pmu, "tracepoint");
    assert_eq!(encodings[0].cpus, None::<CpuSet>);

    let modifiers: Modifiers = events[1].modifiers;
    assert!(modifiers.exclude_kernel && modifiers.exclude_hv && modifiers.pinned);
    assert!(!modifiers.exclude_user && !modifiers.exclude_idle && !modifiers.exclude_host);
    assert!(!modifiers.exclusive && !modifiers.weak);
    let _: bool = modifiers.exclude_guest;
    assert_eq!(modifiers.precise, 0_u8);
}

#[test]
fn metrics_keep_their_names_and_units() {
    let catalog = Catalog::of_this_machine();
    for (name, unit) in [
        ("cpus-used", "CPUs"),
        ("ipc", "instructions/cycle"),
        ("ghz", "GHz"),
        ("cache-miss-rate", "%"),
        ("branch-miss-rate", "%"),
        ("mpki", "misses/1000 instructions"),
    ] {
        let mut set = EventSet::default();
        let added: Result<()> = set.add_metrics(&catalog, name);
        added.unwrap();
        let metrics: &[Metric] = set.metrics();
        let found_name: &String = &metrics[0].name;
        let found_unit: &'static str = metrics[0].unit;
        assert_eq!(found_name, name);
        assert_eq!(found_unit, unit);
    }
}

#[test]
fn errors_keep_their_variants() {
    let variants: [fn(String) -> Error; 5] =
        [Error::Event, Error::Cgroup, Error::Setting, Error::Permission, Error::Unsupported];
    let errors = variants.map(|variant| variant("the cause; the fix".into()));
    assert_eq!(errors.each_ref().map(Error::is_usage), [true, true, true, false, false]);
    for error in errors {
        assert_eq!(error.to_string(), "the cause; the fix");
    }

    let cause = io::Error::from_raw_os_error(libc::EMFILE);
    let expected = cause.to_string();
    let error = Error::System { action: String::from("open a counter"), cause };
    assert!(!error.is_usage());
    assert_mentions(&error.to_string(), &["open a counter", &expected, "ulimit -n"]);

    let _: std::result::Result<(), Error> = Result::<()>::Ok(());
    let _: std::result::Result<(), io::Error> = Result::<(), io::Error>::Ok(());
}

/// The words are values and names, which any wording of the message needs.
#[track_caller]
fn assert_mentions(message: &str, words: &[&str]) {
    for word in words {
        assert!(message.contains(word), "{word:?} is not in {message:?}");
    }
}

/// Asserts the variant, and that both its payload and its text have the cause and the fix.
macro_rules! assert_fails {
    ($result:expr, $variant:path, $words:expr) => {
        match &$result {
            Err(error @ $variant(message)) => {
                assert_mentions(message, &$words);
                assert_mentions(&error.to_string(), &$words);
            }
            other => panic!("not {}: {:?}", stringify!($variant), other.as_ref().err()),
        }
    };
}

#[test]
fn a_bad_event_gives_an_event_error() {
    let builder = Collector::builder;
    assert_fails!(
        builder().events("page-fualts").start(),
        Error::Event,
        ["page-fualts", "page-faults"]
    );
    assert_fails!(builder().metrics("cpus-usde").start(), Error::Event, ["cpus-usde", "cpus-used"]);
    assert_fails!(builder().cadvisor_events("/no/such/file"), Error::Event, ["/no/such/file"]);
    let added = EventSet::default().add_events(&Catalog::of_this_machine(), "{cs");
    assert_fails!(added, Error::Event, ["{cs", "}"]);
}

#[test]
fn a_bad_cgroup_gives_a_cgroup_error() {
    let builder = Collector::builder;
    assert_fails!(builder().cgroups_from("/no/such/file"), Error::Cgroup, ["/no/such/file"]);
    if has_cgroups() {
        assert_fails!(
            builder().cgroups(["missing-4711"]).start(),
            Error::Cgroup,
            ["missing-4711", "glob"]
        );
    }
}

#[test]
fn a_bad_setting_gives_a_setting_error() {
    assert_fails!("3-1".parse::<CpuSet>(), Error::Setting, ["3-1", "0-3"]);
    assert_fails!("deep".parse::<Depth>(), Error::Setting, ["all"]);
    if has_cgroups() {
        let started = Collector::builder().max_cgroups(0).start();
        assert_fails!(started, Error::Setting, ["max-cgroups", "10000000"]);
    }
}

/// Without a cgroup mount, that is the first thing that `start` finds wrong.
fn has_cgroups() -> bool {
    let mounts = fs::read_to_string("/proc/self/mounts").unwrap();
    let has_cgroups = mounts.contains(" cgroup2 ") || mounts.contains("perf_event");
    if !has_cgroups {
        eprintln!("a part of this test is skipped: it needs a cgroup mount");
    }
    has_cgroups
}

#[test]
fn warnings_keep_their_variants_and_show_their_fields() {
    let text = || String::from("4711");
    let cpus = || CpuSet::from_iter([Cpu(4711)]);
    let max_cgroups: u32 = 4711;
    for warning in [
        Warning::NotSupported { event: text(), reason: text() },
        Warning::NotCounted { event: text(), watchdog: true },
        Warning::GroupSplit { events: vec![text()] },
        Warning::NoMatch { glob: text() },
        Warning::NoNames { reason: text() },
        Warning::NoBtf { reason: text(), announces: true },
        Warning::TableFull { max_cgroups },
        Warning::QueueFull { max_cgroups },
        Warning::RowsMerged { max_cgroups },
        Warning::WaitsMissed { max_cgroups },
        Warning::Setback { reason: text() },
        Warning::CpusOffline(cpus()),
        Warning::CpuCameOnline(Cpu(4711)),
        Warning::CpuNotCounted { cpu: Cpu(4711), reason: text() },
        Warning::CpusIsolated { isolated: cpus(), others: cpus() },
    ] {
        assert_mentions(&warning.to_string(), &["4711"]);
    }
    for warning in [
        Warning::ReadsFailed,
        Warning::UncoreSkipped,
        Warning::ClosedCgroups,
        Warning::Nameless,
        Warning::OutsideView,
        Warning::UserModeOnly,
        Warning::ThreadsMissed,
    ] {
        assert!(!warning.to_string().is_empty());
    }
}
