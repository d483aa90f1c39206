//! The kernel's event tables, with perf as the oracle, and our own tables against the kernel's.
//!
//! `cargo xtask check-events` sets `COLLECTOR_CHECK_ALL`, which compares every event and metric
//! group in place of a sample.

use std::{
    collections::{BTreeMap, BTreeSet},
    env, fs,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
};

use collector::events::{Catalog, EventSet};
use collector_tests::{
    peers::Kernel,
    run::collector,
    stand_in::{GENERIC, StandIn},
};
use serde_json::{Value, json};

use super::*;
use crate::show;

tests! {
    every_core_event_has_the_encoding_that_perf_gives_it needs X86 Host StandIn KernelTables,
    the_tables_metrics_have_the_values_that_perf_gives_them needs X86 Host StandIn KernelTables,
    every_formula_of_the_tables_parses needs KernelTables,
    our_own_tables_agree_with_the_kernels needs KernelTables,
    libpfm4_never_answers_a_name_otherwise_than_perf needs X86 Host StandIn KernelTables Libpfm,
    an_unknown_name_gets_a_suggestion_and_the_way_to_the_tables,
    the_tables_are_read_only_when_a_name_needs_them,
}

const COMPARED: [(&str, &str); 6] = [
    (SKYLAKE, "skylakex"),
    (ICE_LAKE, "icelakex"),
    (SAPPHIRE_RAPIDS, "sapphirerapids"),
    (ZEN_3, "amdzen3"),
    (ZEN_4, "amdzen4"),
    (ZEN_5, "amdzen5"),
];

fn checks_all() -> bool {
    env::var_os("COLLECTOR_CHECK_ALL").is_some()
}

/// Tables in which every Intel CPU has these entries.
pub fn write_tables(root: &Path, entries: &str) {
    fs::create_dir_all(root.join("x86/made-up")).unwrap();
    fs::write(root.join("x86/mapfile.csv"), "GenuineIntel-.*,v1,made-up,core\n").unwrap();
    fs::write(root.join("x86/made-up/all.json"), entries).unwrap();
}

/// The entries of all JSON files in and below a directory.
fn entries(directory: &Path) -> Vec<Value> {
    let mut all = Vec::new();
    for path in fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path()) {
        if path.is_dir() {
            all.extend(entries(&path));
        } else if path.extension().is_some_and(|ending| ending == "json")
            && let Value::Array(own) = serde_json::from_slice(&fs::read(path).unwrap()).unwrap()
        {
            all.extend(own);
        }
    }
    all
}

fn core_events(directory: &str) -> Vec<String> {
    let entries = entries(&Kernel::tables().join("x86").join(directory));
    let core = entries.iter().filter(|entry| entry["Unit"].is_null());
    let names = core.filter_map(|entry| Some(entry["EventName"].as_str()?.to_lowercase()));
    BTreeSet::from_iter(names).into_iter().collect()
}

fn catalog_of(machine: &StandIn) -> Catalog {
    let catalog = Catalog::from_directories(&machine.devices(), Path::new(""));
    catalog.with_cpu_id(&machine.cpu_id).unwrap().with_event_tables(&Kernel::tables()).unwrap()
}

/// `config` and `config1` of each event, as `perf stat -vv` prints them.
fn encoded_by_perf(machine: &StandIn, names: &[String]) -> Vec<[u64; 2]> {
    let mut encodings = Vec::new();
    for names in names.chunks(100) {
        let call = Kernel::perf(machine).words(format!("stat -vv -e {} true", names.join(",")));
        let printed = call.output().success().stderr;
        let attrs = Vec::from_iter(printed.split("perf_event_attr:").skip(1));
        assert_eq!(attrs.len(), names.len(), "{printed}");
        for attr in attrs {
            let field = |name: &str| {
                let line = attr.lines().map(str::trim).find_map(|line| line.strip_prefix(name));
                let number = line.map_or("0", |rest| rest.split_whitespace().next().unwrap());
                u64::from_str_radix(number.trim_start_matches("0x"), 16).unwrap()
            };
            encodings.push([field("config "), field("{ bp_addr, config1 }")]);
        }
    }
    encodings
}

fn every_core_event_has_the_encoding_that_perf_gives_it() {
    for (cpu, directory) in COMPARED {
        let machine = StandIn::new(cpu);
        let catalog = catalog_of(&machine);
        let step = if checks_all() { 1 } else { 5 };
        let names = Vec::from_iter(core_events(directory).into_iter().step_by(step));
        assert!(names.len() > 40);
        for (name, expected) in names.iter().zip(encoded_by_perf(&machine, &names)) {
            let mut set = EventSet::default();
            set.add_events(&catalog, name).unwrap();
            let encoding = &set.events()[0].encodings[0];
            assert_eq!((encoding.kind, &encoding.configs[..2]), (4, &expected[..]), "{cpu} {name}");
        }
        show(format_args!("{directory}: {}", names.len()));
    }
}

fn the_tables_metrics_have_the_values_that_perf_gives_them() {
    let mut groups = vec![(ZEN_4, "PipelineL2"), (SKYLAKE, "TopdownL2"), (ICE_LAKE, "Flops")];
    if checks_all() {
        groups.extend([(ZEN_3, "l2_cache"), (ZEN_5, "PipelineL2"), (ZEN_5, "l1_dcache")]);
        groups.extend([
            (SKYLAKE, "TopdownL3"),
            (SKYLAKE, "CacheHits"),
            (SIERRA_FOREST, "TopdownL2"),
        ]);
    }
    let mut random = fastrand::Rng::with_seed(1);
    for (cpu, group) in groups {
        let machine = StandIn::new(cpu);
        let mut set = EventSet::default();
        set.add_metrics(&catalog_of(&machine), group).unwrap();
        let mut steps = Vec::new();
        for encoding in set.events().iter().map(|event| &event.encodings[0]) {
            let [config, config1, ..] = encoding.configs;
            let config = if encoding.kind == 0 { GENERIC[config as usize] } else { config };
            steps.push(format!("emit 4 {config} {config1} {}", random.u32(200..2000)));
        }
        let steps = steps.join(";");
        let words = format!("stat -a -x, -M {group}");
        let ours = machine.collector(&words).arg("--event-tables").arg(Kernel::tables());
        let ours = BTreeMap::from_iter(stat_during(ours, &steps));
        let mut compared = 0;
        for metric in set.metrics().iter().filter(|metric| ours.contains_key(&metric.name)) {
            // One at a time, since perf gives up on a whole group for one event that is missing.
            let call = Kernel::perf(&machine).words(format!("stat -a -x, -M {} --", metric.name));
            let printed = call.arg(program("workload")).arg(&steps).output().stderr;
            let theirs = BTreeMap::from_iter(printed_metrics(&printed));
            // perf prints no value below 0, as random counts can give.
            let is_a_rate = printed.contains("duration_time");
            if let Some(value) = theirs.get(&metric.name).filter(|_| !is_a_rate) {
                let own = ours[&metric.name];
                assert!((own - value).abs() <= 0.056, "{cpu} {}: {own}, not {value}", metric.name);
                compared += 1;
            }
        }
        show(format_args!("{group}: {compared} of {}", set.metrics().len()));
        assert!(compared >= 2, "{cpu} {group}: {ours:?}");
    }
}

fn every_formula_of_the_tables_parses() {
    let mut formulas = BTreeSet::new();
    for root in [Kernel::tables(), Kernel::newest_tables()] {
        for entry in ["x86", "arm64"].iter().flat_map(|own| entries(&root.join(own))) {
            formulas.extend(entry["MetricExpr"].as_str().map(String::from));
        }
    }
    assert!(formulas.len() > 2000);
    let metric =
        |(number, formula)| json!({"MetricName": format!("m{number}"), "MetricExpr": formula});
    let root = tempfile::tempdir().unwrap();
    write_tables(
        root.path(),
        &Value::from_iter(formulas.iter().enumerate().map(metric)).to_string(),
    );
    let catalog = Catalog::from_directories(Path::new(""), Path::new(""));
    let catalog = catalog.with_cpu_id(ICE_LAKE).unwrap().with_event_tables(root.path()).unwrap();
    for (number, formula) in formulas.iter().enumerate() {
        let outcome = EventSet::default().add_metrics(&catalog, &format!("m{number}"));
        assert!(outcome.is_ok(), "{formula}: {outcome:?}");
    }
    show(format_args!("{} formulas", formulas.len()));
}

/// The encodings that `list` gives for a CPU's own events.
fn listed(cpu: &str, tables: Option<&Path>) -> BTreeMap<String, Value> {
    let mut call = collector(format!("list --format json --cpu-model {cpu} vendor"));
    match tables {
        Some(tables) => call.0.arg("--event-tables").arg(tables),
        None => call.0.env_remove("COLLECTOR_EVENT_TABLES"),
    };
    let text = call.output().success().stdout;
    let events = text.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    events.map(|own| (own["event"].as_str().unwrap().into(), own["encodings"].clone())).collect()
}

/// Another vendor's id, for which we have no table.
fn disguised(text: &str) -> String {
    let x86 = text.replace("GenuineIntel", "OtherIntel").replace("AuthenticAMD", "OtherAMD");
    x86.replace("0x0000000041", "0x000000007f").replace("0x41", "0x7f")
}

fn disguised_tables(tables: &Path, root: &Path) -> PathBuf {
    for architecture in ["x86", "arm64"] {
        fs::create_dir_all(root.join(architecture)).unwrap();
        for entry in fs::read_dir(tables.join(architecture)).unwrap().map(Result::unwrap) {
            let to = root.join(architecture).join(entry.file_name());
            match entry.file_name().to_str() {
                Some("mapfile.csv") => {
                    fs::write(to, disguised(&fs::read_to_string(entry.path()).unwrap()))
                }
                _ => symlink(entry.path(), to),
            }
            .unwrap();
        }
    }
    root.into()
}

fn our_own_tables_agree_with_the_kernels() {
    let scratch = tempfile::tempdir().unwrap();
    let kernels = [("old", Kernel::tables()), ("new", Kernel::newest_tables())]
        .map(|(name, tables)| disguised_tables(&tables, &scratch.path().join(name)));
    let files = fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("../collector/cpus"));
    let texts =
        Vec::from_iter(files.unwrap().map(|own| fs::read_to_string(own.unwrap().path()).unwrap()));
    let sections = texts.iter().filter_map(|text| text.split("\n[unlisted-events]\n").nth(1));
    let unlisted = String::from_iter(sections.filter_map(|rest| rest.split("\n[").next()));
    let mut compared = 0;
    let mut wrong = Vec::new();
    for line in texts.iter().flat_map(|text| text.lines()) {
        let Some(cpu) = line.strip_prefix("example = ").map(|id| id.trim_matches('"')) else {
            continue;
        };
        let theirs = kernels.each_ref().map(|tables| listed(&disguised(cpu), Some(tables)));
        for (name, encodings) in listed(cpu, None) {
            let known = Vec::from_iter(theirs.iter().filter_map(|events| events.get(&name)));
            if known.contains(&&encodings) {
                compared += 1;
            } else if !(known.is_empty() && unlisted.contains(&format!("\"{name}\""))) {
                wrong.push(format!("{cpu} {name}: {encodings}, not {known:?}"));
            }
        }
    }
    assert!(wrong.is_empty() && compared > 400, "{compared} agree, but not {wrong:#?}");
    show(format_args!("{compared} events"));
}

fn libpfm4_never_answers_a_name_otherwise_than_perf() {
    let models =
        [(0, "skx"), (1, "icx"), (2, "spr"), (3, "amd64_fam19h_zen3"), (4, "amd64_fam19h_zen4")];
    for (index, model) in models {
        let (cpu, directory) = COMPARED[index];
        let machine = StandIn::new(cpu);
        let mut names = core_events(directory);
        // Those that are known to differ, and a sample of the others.
        let known = ["topdown.", "uops_retired.", "arith.", "inst_retired.", "exe.", "int_misc."];
        let mut numbers = 0..;
        names.retain(|name| {
            checks_all()
                || known.iter().any(|own| name.starts_with(own))
                || numbers.next().unwrap() % 40 == 0
        });
        let mut answered = 0;
        for (name, expected) in names.iter().zip(encoded_by_perf(&machine, &names)) {
            let mut call = machine.collector(format!("serve --check -e {name}"));
            call.0.env("LIBPFM_FORCE_PMU", model).env_remove("COLLECTOR_EVENT_TABLES");
            if call.output().code != Some(0) {
                continue;
            }
            // With a modifier it is an event to look up, and no pattern.
            let mut call =
                machine.collector(format!("list --format json --cpu-model {cpu} {{{name}}}"));
            call.0.env("LIBPFM_FORCE_PMU", model).env_remove("COLLECTOR_EVENT_TABLES");
            let event: Value = serde_json::from_str(&call.output().success().stdout).unwrap();
            let [config, config1] =
                [0, 1].map(|own| event["encodings"][0]["config"][own].as_u64().unwrap());
            // The kernel sets the bits for the privilege levels, the interrupt and enabling itself.
            assert_eq!([config & !0x53_0000, config1], expected, "{cpu} {name}");
            answered += 1;
        }
        show(format_args!("{model}: {answered} of {}", names.len()));
    }
}

fn with_cpu(words: &str) -> Call {
    let mut call = collector(words);
    call.0.env("COLLECTOR_CPUID", SAPPHIRE_RAPIDS).env_remove("COLLECTOR_EVENT_TABLES");
    call
}

fn an_unknown_name_gets_a_suggestion_and_the_way_to_the_tables() {
    let ended = with_cpu("-e topdown.bad_spek_slots").output();
    ended.fails(2, "did you mean topdown.bad_spec_slots?").says("--event-tables");
    with_cpu("-M topdwon").output().fails(2, "did you mean topdown?");
    with_cpu("-M tma_memory_bound").output().fails(2, "collector-pmu-events");
    with_cpu("-e cs --event-tables /proc").output().fails(2, "has no x86/mapfile.csv");
    let mut call = collector("-M topdown");
    call.0.env("COLLECTOR_CPUID", "Zen");
    call.output().fails(2, "COLLECTOR_CPUID: Zen is not a CPU id");
}

fn the_tables_are_read_only_when_a_name_needs_them() {
    let root = tempfile::tempdir().unwrap();
    write_tables(root.path(), "[{");
    let call = |words: &str| {
        let mut call = with_cpu(&format!("serve --check {words}"));
        call.0.env("COLLECTOR_EVENT_TABLES", root.path());
        call.output()
    };
    for words in ["", "-e cycles,inst_retired.any -M ipc,topdown"] {
        call(words).success();
    }
    for words in ["-e idq.dsb_uops", "-M tma_memory_bound"] {
        call(words).fails(2, "made-up/all.json").says("line 1");
    }
}
