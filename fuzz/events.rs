//! Any text, as a list of events and as a list of metrics, on a made-up hybrid machine.

#![no_main]

use std::{fs, path::Path};

use collector::events::{Catalog, EventSet, MAX_EVENTS};

const FILES: [(&str, &str); 17] = [
    ("pmus/cpu_core/type", "4"),
    ("pmus/cpu_core/cpus", "0-3"),
    ("pmus/cpu_core/format/event", "config:0-7,32-35"),
    ("pmus/cpu_core/format/ldlat", "config1:0-63"),
    ("pmus/cpu_core/events/mem-loads", "event=0xcd,ldlat=?"),
    ("pmus/cpu_atom/type", "10"),
    ("pmus/cpu_atom/cpus", "4-7"),
    ("pmus/cpu_atom/format/event", "config:0-7"),
    ("pmus/cpu_atom/events/mem-loads", "event=0xd0"),
    ("pmus/msr/type", "9"),
    ("pmus/msr/events/tsc", "config=0"),
    ("pmus/msr/events/tsc.scale", "1e-3"),
    ("pmus/software/type", "1"),
    ("pmus/uncore_imc_0/type", "20"),
    ("pmus/uncore_imc_0/cpumask", "0"),
    ("events/sched/sched_switch/id", "1"),
    ("events/sched/sched_waking/id", "2"),
];

fn machine() -> Catalog {
    let top = Path::new("target/machine");
    for (file, text) in FILES {
        fs::create_dir_all(top.join(file).parent().unwrap()).unwrap();
        fs::write(top.join(file), text).unwrap();
    }
    Catalog::from_directories(&top.join("pmus"), &top.join("events"))
}

thread_local!(static CATALOG: Catalog = machine());

libfuzzer_sys::fuzz_target!(|text: &str| {
    CATALOG.with(|catalog| {
        let mut set = EventSet::default();
        let outcomes = [set.add_events(catalog, text).map(drop), set.add_metrics(catalog, text)];
        for error in outcomes.into_iter().filter_map(Result::err) {
            let message = error.to_string();
            assert!(message.lines().count() == 3 && message.ends_with('^'), "{message}");
            assert!(message.chars().all(|c| c == '\n' || !c.is_control()), "{message}");
        }
        assert!(set.events().len() <= MAX_EVENTS);
        for (index, event) in set.events().iter().enumerate() {
            assert!(!event.encodings.is_empty() && event.modifiers.precise <= 3);
            assert!(
                !event.name.starts_with(['=', '+', '-', '@'])
                    && !event.name.contains(char::is_control)
            );
            assert!(set.events()[..index].iter().all(|other| other.name != event.name));
        }
    });
});
