//! Events against perf's own parser, libpfm4, `list` and `doctor`.

use std::{collections::BTreeMap, fs, path::Path, process::Command};

use collector::events::{Catalog, EventSet};
use collector_tests::{
    cgroup::Sandbox,
    program,
    run::{Call, Ended, collector, confined},
    worker::{CALLS, Worker},
};
use serde_json::Value;

use crate::{assert_touches, needs::Need, show};

tests! {
    a_pinned_event_counts_up_to_the_stop needs Msr,
    each_spec_means_what_it_means_to_perf needs Perf X86,
    a_vendors_name_goes_through_libpfm needs Libpfm X86,
    the_most_events_are_counted_at_once,
    a_tracepoint_glob_gives_an_event_for_each_match,
    what_list_shows_can_be_counted,
    doctor_ends_in_a_real_count_and_a_cost,
    doctor_runs_without_root_and_suggests_a_fix,
}

/// The fields of `perf_event_attr` that say what is counted, without those that are 0.
type Attr = BTreeMap<&'static str, u64>;

const FIELDS: [&str; 9] = [
    "type",
    "config",
    "config1",
    "config2",
    "exclude_user",
    "exclude_kernel",
    "exclude_hv",
    "precise_ip",
    "pinned",
];

fn perfs_attrs(sysfs: &Path, spec: &str) -> Vec<Attr> {
    // Under `confine`, because perf mounts tracefs where it finds none. Only perf's first attempt
    // at an event matters, and it goes on to the next event when one fails.
    let mut perf = Call(Command::new(program("confine")))
        .words("-- /usr/bin/env perf stat -vv -e")
        .arg(spec)
        .arg("true");
    perf.0.env("SYSFS_PATH", sysfs);
    let text = perf.output().stderr;
    let attr = |block: &str| {
        let lines = block.lines().take_while(|line| !line.starts_with("---"));
        let field = |line: &str| {
            let mut words = line.split_whitespace().map(|word| word.trim_matches(','));
            let name = words.find_map(|word| FIELDS.into_iter().find(|&name| name == word))?;
            let number = words.find(|&word| word != "}")?;
            Some((
                name,
                number
                    .strip_prefix("0x")
                    .map_or_else(|| number.parse(), |hex| u64::from_str_radix(hex, 16))
                    .unwrap(),
            ))
        };
        lines.filter_map(field).filter(|&(_, value)| value != 0).collect()
    };
    let mut attrs: Vec<Attr> = text.split("perf_event_attr:\n").skip(1).map(attr).collect();
    assert!(!attrs.is_empty(), "{spec}: {text}");
    attrs.dedup();
    attrs
}

fn each_spec_means_what_it_means_to_perf() {
    let sysfs = tempfile::tempdir().unwrap();
    let devices = sysfs.path().join("bus/event_source/devices");
    for (file, text) in [
        ("cpu/type", "4"),
        ("cpu/format/event", "config:0-7,32-35"),
        ("cpu/format/umask", "config:8-15"),
        ("cpu/format/inv", "config:23"),
        ("cpu/format/cmask", "config:24-31"),
        ("cpu/format/ldlat", "config1:0-15"),
        ("cpu/events/mem-loads", "event=0xcd,umask=0x1,ldlat=3"),
        ("cpu/events/mem-stores", "event=0xd0,umask=0x82"),
        ("msr/type", "99"),
        ("msr/format/event", "config:0-63"),
        ("msr/events/tsc", "event=0x00"),
        ("software/type", "1"),
    ] {
        fs::create_dir_all(devices.join(file).parent().unwrap()).unwrap();
        fs::write(devices.join(file), format!("{text}\n")).unwrap();
    }
    let made_up = Catalog::from_directories(&devices, Path::new(""));
    let real = Catalog::of_this_machine();

    let generic = "cycles cpu-cycles:u instructions:kD cache-references cache-misses:h branches \
        branch-instructions:uk branch-misses:pp bus-cycles stalled-cycles-frontend \
        idle-cycles-backend ref-cycles cs faults:u minor-faults major-faults:k \
        migrations cpu-clock task-clock alignment-faults emulation-faults \
        cgroup-switches cs,faults {cs,faults}:u {cs:k,faults}:u {cs,faults}:D \
        faults:ppp";
    let caches = "L1-dcache-load-misses L1-dcache-stores L1-dcache-prefetch-misses \
        L1-icache-load-misses LLC-loads LLC-store-misses:u dTLB-load-misses iTLB-loads \
        branch-load-misses node-stores l1d-miss L2-write-access";
    // Some releases of perf mix the bits of an alias's term into the user's, so 51 has those of 3.
    let by_pmu = "r01a8 r1a8:u cpu/r01a8/ cpu/event=0xa8,umask=0x1,cmask=1,inv/ \
        cpu/event=0xc0,name='retired:all=1'/u cpu/event=0x1c2/ \
        cpu/mem-loads,ldlat=51/pp cpu/mem-stores/pp \
        cpu/config=0x1234,config1=5,config2=6/k mem-loads msr/tsc/ software/config=2/";
    let tracepoints = "syscalls:sys_enter_getppid sched:sched_switch:k sched:sched_process_*";
    let specs: Vec<_> = [generic, caches, by_pmu, tracepoints]
        .iter()
        .flat_map(|specs| specs.split_whitespace())
        .collect();
    show(format_args!("{} specs", specs.len()));
    for spec in specs {
        let is_real = tracepoints.contains(spec) && spec.contains(':');
        let mut set = EventSet::default();
        set.add_events(if is_real { &real } else { &made_up }, spec).unwrap();
        let attr = |(index, event): (usize, &collector::events::Event)| {
            let encoding = &event.encodings[0];
            let modifiers = event.modifiers;
            // In a group, the kernel takes the pinning from the leader alone.
            let pinned = modifiers.pinned && (index == 0 || !spec.starts_with('{'));
            let [config, config1, config2, _] = encoding.configs;
            let values = [
                encoding.kind.into(),
                config,
                config1,
                config2,
                modifiers.exclude_user.into(),
                modifiers.exclude_kernel.into(),
                modifiers.exclude_hv.into(),
                modifiers.precise.into(),
                pinned.into(),
            ];
            FIELDS.into_iter().zip(values).filter(|&(_, value)| value != 0).collect()
        };
        let mut ours: Vec<Attr> = set.events().iter().enumerate().map(attr).collect();
        let mut theirs = perfs_attrs(if is_real { Path::new("/sys") } else { sysfs.path() }, spec);
        theirs.truncate(ours.len());
        ours.sort();
        theirs.sort();
        assert_eq!(ours, theirs, "{spec}");
    }
}

fn json_lines(ended: &Ended) -> Vec<Value> {
    ended.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn a_vendors_name_goes_through_libpfm() {
    let as_skylake = |mut call: Call| {
        call.0.env("LIBPFM_FORCE_PMU", "skl");
        call.output()
    };
    // Whether it then opens depends on this machine's PMU; that it has a row does not.
    let rows = as_skylake(collector(
        "-d 1ms --format json --cgroups / -e cs,INST_RETIRED:ANY_P,inst_retired.any_p:uD",
    ))
    .success()
    .rows();
    assert_eq!(
        rows.0[1..3].iter().map(|row| &row.event).collect::<Vec<_>>(),
        ["INST_RETIRED:ANY_P", "inst_retired.any_p:uD"]
    );
    as_skylake(collector("-e INST_RETIRED:NO_SUCH_MASK")).fails(2, "libpfm4 refuses");
    let listed = as_skylake(collector("list BR_MISP_RETIRED:COND")).success();
    assert!(
        listed.stdout.contains("BR_MISP_RETIRED:CONDITIONAL")
            || listed.stderr.contains("events are left out"),
        "{listed:?}"
    );

    // SAFETY: no other thread runs between tests, and the library reads this when first used.
    unsafe { std::env::set_var("LIBPFM_FORCE_PMU", "skl") };
    let mut set = EventSet::default();
    let added = set.add_events(&Catalog::of_this_machine(), "BR_MISP_RETIRED:CONDITIONAL:c=2:u");
    // SAFETY: as above.
    unsafe { std::env::remove_var("LIBPFM_FORCE_PMU") };
    let event = &set.events()[added.unwrap()[0]];
    // Intel's event C5, unit mask 01, with the counter mask in bits 24 to 31.
    assert_eq!(
        (event.encodings[0].configs[0] & 0xff00_ffff, event.modifiers.exclude_kernel),
        (0x0200_01c5, true)
    );

    let libraries =
        String::from_utf8(Command::new("/sbin/ldconfig").arg("-p").output().unwrap().stdout)
            .unwrap();
    let library = libraries
        .lines()
        .find(|line| line.contains("libpfm.so.4"))
        .unwrap()
        .rsplit(' ')
        .next()
        .unwrap();
    confined(format!("--bind /dev/null {library}"), "-e INST_RETIRED:ANY_P")
        .output()
        .fails(2, "libpfm4, which is not installed");
}

fn the_most_events_are_counted_at_once() {
    let sandbox = Sandbox::new();
    let mut worker = Worker::inside(&sandbox);
    let events = |count: usize| {
        (0..count)
            .map(|number| format!("page-faults/name=e{number}/"))
            .collect::<Vec<_>>()
            .join(",")
    };
    let run = collector(format!("-e {} --cgroups {}", events(128), sandbox.path)).start();
    worker.tell("touch 300");
    worker.rest();
    let rows = run.stop();
    assert_eq!(rows.0.len(), 128);
    for row in &rows.0 {
        assert_touches(row.value.unwrap(), 300);
    }
    collector(format!("-e {}", events(129))).output().fails(2, "at most 128 events");
}

fn a_tracepoint_glob_gives_an_event_for_each_match() {
    let sandbox = Sandbox::new();
    let mut worker = Worker::inside(&sandbox);
    let mounts = fs::read("/proc/self/mounts").unwrap();
    let run = confined(
        "--hide /sys/kernel/tracing",
        format!("-e syscalls:sys_e*_getppid --cgroups {}", sandbox.path),
    )
    .start();
    worker.ask("call 14");
    let rows = run.stop();
    assert_eq!(
        rows.0.iter().map(|row| (&*row.event, row.value)).collect::<Vec<_>>(),
        [(CALLS, Some(14)), ("syscalls:sys_exit_getppid", Some(14))]
    );
    assert_eq!(fs::read("/proc/self/mounts").unwrap(), mounts);
}

fn what_list_shows_can_be_counted() {
    let names = |ended: Ended| {
        json_lines(&ended.success())
            .iter()
            .map(|line| line["event"].as_str().unwrap().to_owned())
            .collect::<Vec<_>>()
    };
    let listed = names(collector("list --format json").output());
    assert!(listed.contains(&"page-faults".into()));
    assert_eq!(listed.contains(&"instructions".into()), Need::Pmu.is_met());
    for some in listed.chunks(100) {
        let rows = collector("-d 1ms --format json --cgroups / -e")
            .arg(some.join(","))
            .output()
            .success()
            .rows();
        for name in some {
            assert_ne!(rows.one("/", name).status, "not-supported", "{name}");
        }
    }
    assert_eq!(names(collector("list --format json MAJOR-F").output()), ["major-faults"]);
    assert_eq!(names(collector("list --format json *:sys_enter_getppi?").output()), [CALLS]);
    assert_eq!(
        names(collector("list --format json sw major").output())
            .iter()
            .filter(|name| name.ends_with("-faults"))
            .count(),
        5
    );
    collector("list page-fautls").output().fails(2, "did you mean page-faults?");
}

fn check<'a>(findings: &'a [Value], name: &str) -> &'a Value {
    findings
        .iter()
        .find(|finding| finding["check"] == name)
        .unwrap_or_else(|| panic!("no check of {name}: {findings:?}"))
}

fn doctor_ends_in_a_real_count_and_a_cost() {
    let top = collector_tests::cgroup::usual_mount().unwrap();
    let before = fs::read_dir(&top).unwrap().count();
    let findings = json_lines(&collector("doctor --format json").output().success());
    for name in [
        "kernel",
        "privileges",
        "perf_event_paranoid",
        "lockdown",
        "seccomp",
        "cgroups",
        "btf",
        "pmu",
    ] {
        assert!(
            check(&findings, name)["status"] == "ok" || check(&findings, name)["mend"].is_string()
        );
    }
    let number = |name, key: &str| check(&findings, name)["figures"][key].as_f64().unwrap();
    assert_touches(number("count", "counted") as u64, number("count", "expected") as u64);
    assert_eq!(findings.last().unwrap()["check"], "cost");
    if Need::Host.is_met() {
        assert!(number("cost", "switch_ns") > 0.0);
        assert!(number("cost", "capped_exact_switches_per_second") > 100.0);
    }
    if Need::Pmu.is_met() {
        assert!(
            number("pmu", "free_counters") > 0.0
                && check(&findings, "hardware count")["status"] == "ok"
        );
    }
    assert_eq!(fs::read_dir(&top).unwrap().count(), before);
}

fn doctor_runs_without_root_and_suggests_a_fix() {
    let ended = confined("--nobody", "doctor --format json").output();
    let findings = json_lines(&ended);
    assert_eq!(
        (ended.code, check(&findings, "count")["status"].as_str()),
        (Some(1), Some("skipped"))
    );
    assert!(check(&findings, "privileges")["mend"].as_str().unwrap().contains("sudo"));
    assert_eq!(check(&findings, "btf")["status"], "ok");

    let ended = confined("--seccomp", "doctor").output();
    assert!(
        ended.code == Some(1) && ended.stdout.contains("fix: allow the system calls bpf"),
        "{ended:?}"
    );
}

fn a_pinned_event_counts_up_to_the_stop() {
    let mut worker = collector_tests::worker::Worker::start();
    worker.tell("spin");
    let ended =
        collector("-d 300ms -I 100ms -e msr/tsc/D --cgroups / --format json").output().success();
    assert!(
        ended.rows().0.iter().all(|row| row.status == "counted") && ended.stderr.is_empty(),
        "{ended:?}"
    );
}
