//! Events as users type them, against made-up sysfs trees.

use std::fs;

use proptest::prelude::*;

use super::*;

struct Machine {
    catalog: Catalog,
    _directory: tempfile::TempDir,
}

impl Machine {
    /// `cores` are each core PMU's name, type and CPUs.
    fn with(cores: &[(&str, &str, Option<&str>)]) -> Self {
        let directory = tempfile::tempdir().unwrap();
        let write = |path: &str, text: &str| {
            let path = directory.path().join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, format!("{text}\n")).unwrap();
        };
        for (name, kind, cpus) in cores {
            let files = [
                ("type", *kind),
                ("format/event", "config:0-7,32-35"),
                ("format/umask", "config:8-15"),
                ("format/inv", "config:23"),
                ("format/cmask", "config:24-31"),
                ("format/ldlat", "config1:0-15"),
                ("events/instructions", "event=0xc0"),
                ("events/mem-loads", "event=0xcd,umask=0x1,ldlat=3"),
                ("events/mem-stores", "event=0xd0,umask=0x82"),
                ("events/slots", "event=0,umask=4"),
                ("events/topdown-retiring", "event=0,umask=0x80"),
                ("events/by-mask", "event=1,umask=?"),
                ("events/bytes", "event=2"),
                ("events/bytes.unit", "MiB"),
                ("events/bytes.scale", "6.103515625e-5"),
            ];
            for (file, text) in files.into_iter().chain(cpus.map(|cpus| ("cpus", cpus))) {
                write(&format!("pmus/{name}/{file}"), text);
            }
        }
        for (path, text) in [
            ("pmus/software/type", "1"),
            ("pmus/msr/type", "9"),
            ("pmus/msr/format/event", "config:0-63"),
            ("pmus/msr/events/tsc", "event=0x00"),
            ("pmus/uncore_imc_0/type", "20"),
            ("pmus/uncore_imc_0/cpumask", "0"),
            ("pmus/uncore_imc_0/format/event", "config:0-7"),
            ("pmus/uncore_imc_0/events/cas_count_read", "event=0x04"),
            ("pmus/uncore_imc_1/type", "21"),
            ("pmus/uncore_imc_1/cpumask", "0,4"),
            ("pmus/uncore_imc_1/format/event", "config:0-7"),
            ("pmus/uncore_imc_1/events/cas_count_read", "event=0x04"),
            ("events/syscalls/sys_enter_getppid/id", "100"),
            ("events/sched/enable", "0"),
            ("events/sched/sched_switch/id", "200"),
            ("events/sched/sched_process_fork/id", "201"),
            ("events/sched/sched_process_exit/id", "202"),
        ] {
            write(path, text);
        }
        Self {
            catalog: Catalog::from_directories(
                &directory.path().join("pmus"),
                &directory.path().join("events"),
            ),
            _directory: directory,
        }
    }

    fn plain() -> Self {
        Self::with(&[("cpu", "4", None)])
    }

    fn hybrid() -> Self {
        Self::with(&[("cpu_atom", "10", Some("4-7")), ("cpu_core", "4", Some("0-3"))])
    }

    fn set(&self, events: &str) -> Result<EventSet, String> {
        let mut set = EventSet::default();
        set.add_events(&self.catalog, events).map_err(|error| error.to_string())?;
        Ok(set)
    }

    /// Each event as `NAME = TYPE:CONFIG[,CONFIG1][@CPUS]... FLAGS`.
    fn meaning(&self, events: &str) -> String {
        let encoding = |one: &Encoding| {
            let second =
                if one.configs[1] == 0 { String::new() } else { format!(",{}", one.configs[1]) };
            let cpus = one.cpus.as_ref().map_or(String::new(), |cpus| format!("@{cpus}"));
            format!(" {}:{:#x}{second}{cpus}", one.kind, one.configs[0])
        };
        let event = |event: &Event| {
            let m = event.modifiers;
            let flags = [
                (m.exclude_user, " -user"),
                (m.exclude_kernel, " -kernel"),
                (m.exclude_guest, " -guest"),
                (m.pinned, " pinned"),
                (event.group.is_some(), " grouped"),
            ];
            let flags: String = flags
                .iter()
                .filter(|flag| flag.0)
                .map(|flag| flag.1)
                .chain(std::iter::repeat_n(" p", m.precise.into()))
                .collect();
            format!(
                "{} ={}{flags}",
                event.name,
                event.encodings.iter().map(encoding).collect::<String>()
            )
        };
        self.set(events).unwrap().events().iter().map(event).collect::<Vec<_>>().join("; ")
    }
}

#[test]
fn each_spelling_has_its_meaning() {
    let machine = Machine::plain();
    let named_as_written = [
        ("cycles", "0:0x0"),
        ("cycles:H", "0:0x0 -guest"),
        ("cpu-cycles:u", "0:0x0 -kernel"),
        ("instructions:kD", "0:0x1 -user pinned"),
        ("cs", "1:0x3"),
        ("Page-Faults", "1:0x2"),
        ("L1-dcache-load-misses", "3:0x10000"),
        ("LLC-loads", "3:0x2"),
        ("dtlb-miss-store", "3:0x10103"),
        ("r01a8", "4:0x1a8"),
        ("cpu/r01a8/", "4:0x1a8"),
        ("cpu/event=0xa8,umask=0x1,cmask=1,inv/", "4:0x18001a8"),
        ("cpu/event=0x1c2/", "4:0x1000000c2"),
        ("cpu/mem-loads,ldlat=50/pp", "4:0x1cd,50 p p"),
        ("cpu/ldlat=50,mem-loads/", "4:0x1cd,50"),
        ("cpu/mem-stores/pp", "4:0x82d0 p p"),
        ("cpu/by-mask,umask=2/", "4:0x201"),
        ("mem-loads:u", "4:0x1cd,3 -kernel"),
        ("msr/tsc/", "9:0x0"),
        ("software/config=2/", "1:0x2"),
        ("syscalls:sys_enter_getppid", "2:0x64"),
    ];
    for (spec, meaning) in named_as_written {
        assert_eq!(machine.meaning(spec), format!("{spec} = {meaning}"));
    }
    for (spec, meaning) in [
        ("cycles, instructions", "cycles = 0:0x0; instructions = 0:0x1"),
        ("cs,cs", "cs = 1:0x3"),
        (
            "{cycles,instructions}:u",
            "cycles = 0:0x0 -kernel grouped; instructions = 0:0x1 -kernel grouped",
        ),
        ("{cycles}:u,{cycles}:k", "cycles = 0:0x0 -kernel grouped; cycles:k = 0:0x0 -user grouped"),
        ("cpu/event=0xc0,name='retired:all=1'/u", "retired:all=1 = 4:0xc0 -kernel"),
        ("cs/name==1+1/", "%3D1+1 = 1:0x3"),
        (
            "sched:sched_process_*",
            "sched:sched_process_exit = 2:0xca; sched:sched_process_fork = 2:0xc9",
        ),
    ] {
        assert_eq!(machine.meaning(spec), meaning);
    }
}

#[test]
fn on_a_hybrid_cpu_one_event_spans_the_core_types() {
    let machine = Machine::hybrid();
    assert_eq!(machine.meaning("cycles"), "cycles = 0:0xa00000000@4-7 0:0x400000000@0-3");
    assert_eq!(machine.meaning("r3c"), "r3c = 10:0x3c@4-7 4:0x3c@0-3");
    assert_eq!(machine.meaning("mem-stores"), "mem-stores = 10:0x82d0@4-7 4:0x82d0@0-3");
    assert_eq!(machine.meaning("cpu_atom/cycles/"), "cpu_atom/cycles/ = 0:0xa00000000@4-7");
    assert!(machine.set("cpu/event=1/").unwrap_err().contains("cpu_atom"));
    assert_eq!(machine.set("cycles,cpu_atom/instructions/").unwrap().all_metrics(), []);
}

#[test]
fn an_alias_brings_its_unit_and_scale() {
    let set = Machine::plain().set("cpu/bytes/,task-clock").unwrap();
    let units: Vec<_> =
        set.events().iter().map(|event| (event.unit.as_str(), event.scale)).collect();
    assert_eq!(units, [("MiB", Some(1.0 / 16384.0)), ("ns", None)]);
}

#[test]
fn an_error_says_what_is_wrong_and_points_at_it() {
    let machine = Machine::plain();
    for (spec, place, words) in [
        ("cs,cylces", "cylces", "did you mean cycles?"),
        ("uncore_imd/cas_count_read/", "uncore", "did you mean uncore_imc?"),
        ("cs,topdown", "topdown", "is a metric"),
        ("cpu/event=0x1ff,umask=0x100/", "0x100", "too large for umask's 8 bits"),
        ("cs,{cycles,instructions", "{", "never closed"),
        ("cpu/event=1", "/", "never closed"),
        ("cpu/evnt=1/", "evnt", "did you mean event?"),
        ("cpu/by-mask/", "by-mask", "needs a value for umask"),
        ("cycles:ux", "x", "not a modifier"),
        ("cycles instructions", "instructions", "expected a comma"),
        ("sched:sched_swich", "sched_swich", "did you mean sched:sched_switch?"),
        ("shed:sched_switch", "shed", "did you mean sched:sched_switch?"),
        ("NO_SUCH_EVENT:ANY_P", "NO_SUCH", "libpfm4"),
        ("cs/name=a/,faults/name=a/", "faults", "already reported as a"),
    ] {
        let error = machine.set(spec).unwrap_err();
        assert!(error.contains(words), "{error}");
        assert_eq!(
            error.lines().last().unwrap().find('^'),
            Some(4 + spec.find(place).unwrap()),
            "{error}"
        );
    }
}

#[test]
fn a_package_wide_event_is_on_every_instance_of_its_pmu_unless_one_is_named() {
    let machine = Machine::plain();
    let places = |spec: &str| {
        let set = machine.set(spec).unwrap();
        assert!(set.events()[0].is_package_wide());
        let encodings = set.events()[0].encodings.iter();
        Vec::from_iter(encodings.map(|own| (own.kind, own.cpus.as_ref().unwrap().len())))
    };
    for spec in ["uncore_imc/cas_count_read/", "imc/event=4/", "cas_count_read"] {
        assert_eq!(places(spec), [(20, 1), (21, 2)], "{spec}");
    }
    assert_eq!(places("uncore_imc_1/cas_count_read/"), [(21, 2)]);
}

#[test]
fn slots_leads_the_topdown_events_wherever_they_are_written() {
    for list in [
        "{cycles,topdown-retiring}",
        "{cycles,topdown-retiring,slots}",
        "{cycles,slots},topdown-retiring",
    ] {
        let set = Machine::plain().set(list).unwrap();
        let [cycles, slots, retiring] = set.events() else { panic!("{set:?}") };
        assert_eq!((&*slots.name, slots.group), ("slots", retiring.group));
        assert!(slots.group.is_some() && slots.group != cycles.group);
    }
}

#[test]
fn a_hint_stays_a_field_on_its_way_out_of_a_formula() {
    let catalog = &Machine::plain().catalog;
    let failure = EventSet::default().parse_metrics(catalog, "x=1+cylces").unwrap_err();
    assert_eq!(failure.summary(), "unknown event cylces");
    assert_eq!(failure.hint(), Some("did you mean cycles?"));
    assert!(failure.to_string().ends_with("cycles?\n    x=1+cylces\n        ^"), "{failure}");
}

#[test]
fn an_event_that_is_named_twice_joins_its_groups() {
    let groups = |list| {
        Machine::plain()
            .set(list)
            .unwrap()
            .events()
            .iter()
            .map(|event| event.group)
            .collect::<Vec<_>>()
    };
    assert_eq!(groups("cycles,cs,{cycles,instructions}"), [Some(3), None, Some(3)]);
    assert_eq!(
        groups("{cycles,instructions},{cycles,branches},{cs},cycles"),
        [Some(2), Some(2), Some(2), Some(3)]
    );
}

#[test]
fn the_limit_on_events_is_stated_when_it_is_passed() {
    let raw = |count: usize| {
        (0..count).map(|config| format!("r{config:x}")).collect::<Vec<_>>().join(",")
    };
    assert_eq!(Machine::plain().set(&raw(MAX_EVENTS)).unwrap().events().len(), 128);
    assert!(Machine::plain().set(&raw(MAX_EVENTS + 1)).unwrap_err().contains("at most 128 events"));
}

#[test]
fn metrics_choose_their_events_and_reuse_those_given() {
    let machine = Machine::plain();
    let mut set = machine.set("cpu-cycles,faults/name=f/").unwrap();
    set.add_metrics(&machine.catalog, "IPC, cache_miss_rate,mine=f/'cpu/event=1,umask=2/'")
        .unwrap();
    let events: Vec<_> = set.events().iter().map(|event| event.name.as_str()).collect();
    assert_eq!(
        events,
        [
            "cpu-cycles",
            "f",
            "instructions",
            "cache-misses",
            "cache-references",
            "cpu/event=1,umask=2/"
        ]
    );
    let headings: Vec<_> = set.all_metrics().into_iter().map(|metric| metric.heading).collect();
    assert_eq!(headings, ["IPC", "cache-miss%", "mine", "MPKI"]);
    for (list, words) in [
        ("icp", "did you mean ipc?"),
        ("x=cylces/2", "did you mean cycles?"),
        ("f=1", "already has this name"),
        ("cs=f,y=cs", "rename the metric"),
    ] {
        let error = set.add_metrics(&machine.catalog, list).unwrap_err().to_string();
        assert!(error.contains(words), "{error}");
    }
}

#[test]
fn a_ratio_is_derived_only_from_events_of_the_same_privilege_levels() {
    let metrics = |events| Machine::plain().set(events).unwrap().all_metrics().len();
    assert_eq!([metrics("cycles:u,instructions:u"), metrics("cycles,instructions:u")], [1, 0]);
}

#[test]
fn terms_land_in_their_bits_and_any_text_gets_an_answer() {
    let machine = Machine::hybrid();
    proptest!(crate::seeded(), |(event in 0..0x1000u64, umask in 0..0x100u64, gap in " {0,2}")| {
        let set = machine.set(&format!("{gap}cpu_core/{gap}umask{gap}={gap}{umask},{gap}event={event:#x}{gap}/{gap}")).unwrap();
        prop_assert_eq!(set.events().last().unwrap().encodings[0].configs[0], (event & 0xff) | umask << 8 | (event >> 8) << 32);
    });
    let piece = prop::sample::select(
        [
            "cycles", "cpu_core", "sched", "event", "name", "r1", "u", "0x", "é", "\x1b", "*", "[",
            "{", "}", "/", ",", ":", "=", "'", " ",
        ]
        .to_vec(),
    );
    proptest!(crate::seeded(), |(pieces in prop::collection::vec(piece, 0..9))| {
        match machine.set(&pieces.concat()) {
            Ok(set) => prop_assert!(!set.events().is_empty() && set.events().iter().all(|event| !event.encodings.is_empty())),
            Err(error) => prop_assert!(error.ends_with('^') && !error.contains('\x1b')),
        }
    });
}
