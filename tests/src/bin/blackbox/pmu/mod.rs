//! The portable metrics on a stand-in PMU. The raw events here come from the vendors' manuals, and
//! not from the tables under test.

pub mod faults;
pub mod host_row;
pub mod outputs;
pub mod tables;

use collector_tests::{
    cgroup::{Cgroup, Sandbox},
    peers::Kernel,
    program,
    rows::Rows,
    run::Call,
    stand_in::{StandIn, emit},
    worker::Worker,
};

tests! {
    two_cgroups_get_their_own_topdown_shares_on_every_family needs X86 Host StandIn,
    the_shares_are_perfs_where_the_formulas_are_the_same needs X86 Host StandIn KernelTables,
    with_smt_skylake_counts_only_its_own_threads_share_of_the_core needs X86 Host StandIn,
    topdown_fits_the_counters_that_the_watchdog_leaves needs X86 Host StandIn,
    cache_tlb_and_memory_metrics_follow_their_events needs X86 Host StandIn,
    what_a_cpu_cannot_give_is_not_supported_with_the_reason needs X86 Host StandIn,
    an_event_that_several_metrics_need_is_opened_once needs X86 Host StandIn,
    without_a_pmu_a_portable_metric_is_not_supported needs NoPmu,
}

pub const SKYLAKE: &str = "GenuineIntel-6-55-4";
pub const ICE_LAKE: &str = "GenuineIntel-6-6A-6";
pub const SAPPHIRE_RAPIDS: &str = "GenuineIntel-6-8F-8";
pub const SIERRA_FOREST: &str = "GenuineIntel-6-AF-3";
pub const ZEN_3: &str = "AuthenticAMD-25-1-1";
pub const ZEN_4: &str = "AuthenticAMD-25-11-1";
pub const ZEN_5: &str = "AuthenticAMD-26-2-1";

pub const CATEGORIES: [&str; 5] =
    ["retiring", "bad-speculation", "frontend-bound", "backend-bound", "smt-contention"];

/// The percentages of the categories, in that order.
pub type Mix = [u64; 5];
pub const COMPUTING: Mix = [60, 10, 20, 10, 0];
pub const STALLING: Mix = [15, 20, 10, 55, 0];

/// A multiple of every pipeline's width.
const SLOTS_PER_PERCENT: u64 = 120;

/// The steps that make a CPU's events say that its slots went so.
pub fn work_of(cpu: &str, mix: Mix) -> String {
    let [retiring, bad, front, back, smt] = mix.map(|percent| percent * SLOTS_PER_PERCENT);
    let slots = 100 * SLOTS_PER_PERCENT;
    let intel = [(0x1a4, slots), (0x2c2, retiring), (0x19c, front + 70)];
    let zen = |width: u64| {
        let stalls = [(0x1_0000_01a0, front), (0x1_0000_1ea0, back), (0x1_0000_60a0, smt)];
        [[(0x76, slots / width), (0xc1, retiring), (0x7aa, retiring + bad)], stalls].concat()
    };
    // Half of the lost slots held wrong operations. In the others, the core recovered.
    let arm = |width: u64, recovery: (u64, u64), [at_front, at_back]: [u64; 2], extra: u64| {
        let cycles = slots / width;
        let stalls = [(0x3e, front + at_front + extra * cycles), (0x3d, back + at_back), recovery];
        [[(0x11, cycles), (0x3a, retiring), (0x3b, retiring + bad / 2)], stalls].concat()
    };
    let mispredicting =
        |width: u64, extra| arm(width, (0x10, bad / 8 / width), [bad / 8, 3 * bad / 8], extra);
    emit(&match cpu {
        SKYLAKE | "GenuineIntel-6-55-7" => vec![
            (0x3c, slots / 4),
            // It had the core to itself all the time.
            (0x13c, 100),
            (0x23c, 100),
            (0x19c, front),
            (0x2c2, retiring),
            (0x10e, retiring + bad / 2),
            (0x10d, bad / 8),
        ],
        ICE_LAKE => [intel, [(0x100d, 70), (0x2a4, back - 5 * 30), (0x104_010d, 30)]].concat(),
        SAPPHIRE_RAPIDS | "GenuineIntel-6-CF-2" | "GenuineIntel-6-AD-1" => {
            [&intel[..], &[(0x10ad, 70), (0x2a4, back)]].concat()
        }
        SIERRA_FOREST => {
            vec![(0x3c, slots / 6), (0x71, front), (0x72, retiring), (0x73, bad), (0x74, back)]
        }
        ZEN_4 => zen(6),
        ZEN_5 => zen(8),
        "0x411fd401" => [arm(8, (0x10, 0), [bad / 2, 0], 0), vec![(0x10, bad / 2 / 32)]].concat(),
        "0x410fd490" => mispredicting(5, 1),
        "0x410fd493" => mispredicting(5, 0),
        "0x410fd4f0" => mispredicting(8, 0),
        "0x410fd8e0" => arm(5, (0x8162, bad / 2 / 5), [bad / 2, 0], 0),
        "0x410fd840" => arm(10, (0x8162, bad / 2 / 10), [bad / 2, 0], 0),
        _ => unreachable!("{cpu}"),
    })
}

/// Each CPU that has top-down, and how many general counters the NMI watchdog leaves a thread.
const WITH_TOPDOWN: [(&str, usize); 15] = [
    (SKYLAKE, 8),
    ("GenuineIntel-6-55-7", 8),
    (ICE_LAKE, 8),
    (SAPPHIRE_RAPIDS, 8),
    ("GenuineIntel-6-CF-2", 8),
    ("GenuineIntel-6-AD-1", 8),
    (SIERRA_FOREST, 8),
    (ZEN_4, 5),
    (ZEN_5, 5),
    ("0x411fd401", 6),
    ("0x410fd490", 6),
    ("0x410fd493", 6),
    ("0x410fd4f0", 6),
    ("0x410fd8e0", 6),
    ("0x410fd840", 6),
];

/// Runs `call` while each cgroup does its steps, all on one CPU and at the same time.
pub fn count_during(call: Call, work: &[(&Cgroup, String)]) -> Rows {
    let run = call.start();
    work_in(work);
    run.stop()
}

pub fn work_in(work: &[(&Cgroup, String)]) {
    let mut workers = Vec::from_iter(work.iter().map(|own| Worker::inside(own.0).on_cpu(0)));
    for (worker, (_, steps)) in workers.iter_mut().zip(work) {
        worker.tell(steps);
    }
    for worker in &mut workers {
        worker.finish();
    }
}

#[track_caller]
pub fn assert_metric(rows: &Rows, cgroup: &str, name: &str, expected: f64, tolerance: f64) {
    let row = rows.one(cgroup, name);
    assert!(
        row.metric.is_some_and(|own| (own - expected).abs() <= tolerance),
        "{expected}: {row:?}"
    );
}

fn two_cgroups_get_their_own_topdown_shares_on_every_family() {
    let sandbox = Sandbox::new();
    let [a, b] = ["a", "b"].map(|name| sandbox.make(name));
    for (cpu, _) in WITH_TOPDOWN {
        let has_smt_share = [ZEN_4, ZEN_5].contains(&cpu);
        let mixes = [COMPUTING, if has_smt_share { [15, 20, 10, 30, 25] } else { STALLING }];
        let machine = StandIn::new(cpu);
        let call = machine.collector(format!("-M topdown --depth 1 --cgroups {}", sandbox.path));
        let rows =
            count_during(call, &[(&a, work_of(cpu, mixes[0])), (&b, work_of(cpu, mixes[1]))]);
        // Some of Arm's counts are rounded down from a fraction.
        let tolerance = if cpu.starts_with("0x") { 0.25 } else { 1e-9 };
        for (index, name) in CATEGORIES.iter().enumerate().take(4 + usize::from(has_smt_share)) {
            let [ours, theirs] = mixes.map(|mix| mix[index] as f64);
            assert_metric(&rows, &a.path, name, ours, tolerance);
            assert_metric(&rows, &b.path, name, theirs, tolerance);
            assert_metric(&rows, &sandbox.path, name, (ours + theirs) / 2.0, tolerance);
            assert_eq!(rows.one(&a.path, name).unit, "%");
        }
        assert_eq!(rows.of(&a.path, "smt-contention").count(), usize::from(has_smt_share), "{cpu}");
    }
}

/// The metrics in the CSV of `perf stat` or `collector stat`, by name.
pub fn printed_metrics(csv: &str) -> Vec<(String, f64)> {
    let metric = |line: &str| {
        let (rest, caption) = line.rsplit_once(',')?;
        let value = rest.rsplit(',').next()?.parse().ok()?;
        Some((caption.split_whitespace().last()?.to_owned(), value))
    };
    csv.lines().filter_map(metric).collect()
}

pub fn stat_during(call: Call, steps: &str) -> Vec<(String, f64)> {
    printed_metrics(&call.arg("--").arg(program("workload")).arg(steps).output().success().stderr)
}

fn the_shares_are_perfs_where_the_formulas_are_the_same() {
    let sandbox = Sandbox::new();
    for (cpu, group, prefix, mix) in [
        (SKYLAKE, "TopdownL1", "tma_", STALLING),
        (SIERRA_FOREST, "TopdownL1", "tma_", STALLING),
        (ZEN_4, "PipelineL1", "", [15, 20, 10, 30, 25]),
        (ZEN_5, "PipelineL1", "", [35, 5, 25, 20, 15]),
    ] {
        let machine = StandIn::new(cpu);
        let steps = work_of(cpu, mix);
        let call = machine.collector(format!("-M topdown --cgroups {}", sandbox.path));
        let rows = count_during(call, &[(&sandbox, steps.clone())]);
        let perfs =
            stat_during(Kernel::perf(&machine).words(format!("stat -x, -M {group}")), &steps);
        let mut compared = 0;
        for name in CATEGORIES.iter().filter(|name| rows.of(&sandbox.path, name).count() > 0) {
            let theirs = format!("{prefix}{}", name.replace('-', "_"));
            // AMD's names for the shares of slots have changed between releases.
            let found = perfs.iter().find(|(own, _)| own.trim_end_matches("_slots") == theirs);
            let (_, value) = found.unwrap_or_else(|| panic!("{cpu} {theirs}: {perfs:?}"));
            assert_metric(&rows, &sandbox.path, name, *value, 0.051);
            compared += 1;
        }
        assert!(compared >= 4, "{rows:?}");
    }
}

fn with_smt_skylake_counts_only_its_own_threads_share_of_the_core() {
    let sandbox = Sandbox::new();
    let machine = StandIn::new(SKYLAKE);
    machine.set_smt(true);
    // Alone for half of 4,000 cycles, it had 3,000 of the core's. The last two count both threads.
    let more = emit(&[(0x3c, 1000), (0x13c, 100), (0x20_003c, 9000), (0x20_010d, 900)]);
    let call = machine.collector(format!("-M topdown --cgroups {}", sandbox.path));
    let rows = count_during(call, &[(&sandbox, format!("{};{more}", work_of(SKYLAKE, STALLING)))]);
    for (name, share) in CATEGORIES.iter().zip(STALLING).take(4) {
        assert_metric(&rows, &sandbox.path, name, share as f64, 1e-9);
    }
}

fn counted_events(machine: &StandIn, options: &str) -> Vec<String> {
    let call = machine.collector(format!("-d 1ms --format json --cgroups / {options}"));
    let rows = call.output().success().rows().0.into_iter();
    rows.filter(|row| row.cgroup == "/" && row.count.is_some() && row.event != "cpu-clock")
        .map(|row| row.event)
        .collect()
}

fn topdown_fits_the_counters_that_the_watchdog_leaves() {
    for (cpu, counters) in WITH_TOPDOWN {
        let events = counted_events(&StandIn::new(cpu), "-M topdown");
        assert!((4..=counters).contains(&events.len()), "{cpu}: {events:?}");
    }
}

fn cache_tlb_and_memory_metrics_follow_their_events() {
    let sandbox = Sandbox::new();
    let intel = |l2, [loads, stores, code]: [u64; 3], offcore: u64, masks: [u64; 2]| {
        let core = [(0x151, 50), (0xe424, 40), (l2, 30), (0x412e, 20), (0xc5, 7)];
        let walks = [(loads, 8), (stores, 4), (code, 6)];
        let [all, remote] = masks.map(|mask| format!("emit 4 {offcore} {mask}"));
        format!("{};{};{all} 16;{remote} 4", emit(&core), emit(&walks))
    };
    let zen = |prefetches: u64| {
        let caches = [(0xff44, 50), (0x82, 25), (0x83, 15), (0x964, 20), (0x1_0000_dc65, 20)];
        let prefetched = [(prefetches << 8 | 0x71, 6), (prefetches << 8 | 0x72, 4)];
        let others = [(0xf045, 12), (0xf85, 6), (0xc3, 7), (0x1_0000_4865, 16), (0x1_0000_4065, 4)];
        emit(&[&caches[..], &prefetched, &others].concat())
    };
    for (cpu, steps) in [
        (ICE_LAKE, intel(0x1ff1, [0xe08, 0xe49, 0xe85], 0x1b7, [0x7_3c00_0477, 0x7_3000_0477])),
        (
            SAPPHIRE_RAPIDS,
            intel(0x1f25, [0xe12, 0xe13, 0xe11], 0x12a, [0x7_3c00_4477, 0x7_3000_4477]),
        ),
        (ZEN_4, zen(0xff)),
        (ZEN_5, zen(0x1f)),
    ] {
        let machine = StandIn::new(cpu);
        let options = format!("-M cache,tlb,memory,branch-mpki --cgroups {}", sandbox.path);
        let steps = format!("{steps};{}", emit(&[(0xc0, 2000)]));
        let rows = count_during(machine.collector(options), &[(&sandbox, steps)]);
        let bandwidth = rows.one(&sandbox.path, "dram-read-bandwidth");
        for (name, expected) in [
            ("l1d-mpki", 25.0),
            ("l1i-mpki", 20.0),
            ("l2-mpki", 15.0),
            ("llc-mpki", 10.0),
            ("dtlb-mpki", 6.0),
            ("itlb-mpki", 3.0),
            ("branch-mpki", 3.5),
            ("remote-dram-share", 25.0),
            ("dram-read-bandwidth", 16.0 * 64.0 / (bandwidth.duration_ns as f64 / 1e9)),
        ] {
            assert_metric(&rows, &sandbox.path, name, expected, 1e-6);
        }
        assert_eq!(bandwidth.unit, "B/s");
    }
}

fn what_a_cpu_cannot_give_is_not_supported_with_the_reason() {
    for (cpu, list, name, reason) in [
        (ZEN_3, "topdown", "retiring", "on AMD Zen 3, it has no events for pipeline slots"),
        (ZEN_3, "cache", "llc-mpki", "only for a whole group of cores"),
        (SKYLAKE, "memory", "dram-read-bandwidth", "no one event for all their reads"),
        (ICE_LAKE, "smt-contention", "smt-contention", "only AMD Zen 4 and later"),
        ("GenuineIntel-6-1-1", "tlb", "dtlb-mpki", "no table"),
    ] {
        let machine = StandIn::new(cpu);
        let options = format!("-d 1ms --cgroups / -M {list}");
        let ended = machine.collector(&options).words("--format json").output().success();
        let row =
            ended.says(&format!("{name} is not supported")).says(reason).rows().one("/", name);
        assert_eq!((row.status.as_str(), row.metric), ("not-supported", None));
        assert!(machine.collector(&options).output().success().stdout.contains("not-supported"));
    }
    // A virtual machine's PMU may lack the register that the event needs.
    let machine = StandIn::new(ICE_LAKE);
    std::fs::remove_file(machine.devices().join("cpu/format/offcore_rsp")).unwrap();
    let ended = machine.collector("-d 1ms --format json --cgroups / -M memory").output().success();
    let row = ended.says("does not take").rows().one("/", "dram-read-bandwidth");
    assert_eq!(row.status, "not-supported");
}

fn an_event_that_several_metrics_need_is_opened_once() {
    let machine = StandIn::new(ZEN_4);
    machine.write("cpu/events/cpu-cycles", "event=0x76");
    let events = counted_events(&machine, "-e cycles,rc1 -M topdown,retiring,ipc,tlb");
    assert_eq!(events[..2], ["cycles", "rc1"]);
    // Three kinds of stall, instructions, and two kinds of page walk.
    assert_eq!(events.len(), 2 + 3 + 1 + 2, "{events:?}");
    for list in ["topdown,ipc", "ipc,topdown"] {
        assert_eq!(counted_events(&machine, &format!("-M {list}")).len(), 5 + 1, "{list}");
    }
}

fn without_a_pmu_a_portable_metric_is_not_supported() {
    let mut call = collector_tests::run::collector("-d 1ms --format json --cgroups / -M topdown");
    call.0.env("COLLECTOR_CPUID", ZEN_4);
    let rows = call.words("-e ex_ret_instr,cs").output().success().says("no hardware PMU").rows();
    for name in CATEGORIES.into_iter().chain(["ex_ret_instr"]) {
        assert_eq!(rows.one("/", name).status, "not-supported");
    }
}
