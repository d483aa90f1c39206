//! Guards on the hook's cost that are not times.

use std::collections::BTreeMap;

use aya::maps::{Array, Map, MapData};
use aya_obj::generated::bpf_func_id::{self, *};
use collector_tests::{
    KeptOff, SIX_EVENTS,
    cgroup::Sandbox,
    inspect, online_cpus,
    run::collector,
    wait_until,
    worker::{Pair, Worker},
};

use crate::show;

tests! {
    the_hook_calls_only_the_helpers_that_it_must,
    the_hook_stays_within_its_instructions needs V2 Host,
    no_counter_is_read_inside_a_cgroup_or_outside_the_selection needs TwoCpus Host,
    waits_need_no_hook_at_a_wake_up needs TaskDelays,
    the_kernel_side_logs_when_asked,
}

fn the_hook_calls_only_the_helpers_that_it_must() {
    const CALL: u8 = 0x85;
    let elf = include_bytes!("../../../../collector/src/kernel/counter.o").to_vec();
    let object = aya_obj::Object::parse(&elf).unwrap();
    let mut sites = BTreeMap::new();
    for instruction in &object.functions[&object.programs["switch"].function_key()].instructions {
        if instruction.code == CALL && instruction.src_reg() == 0 {
            *sites.entry(instruction.imm).or_insert(0) += 1;
        }
    }
    // The kernel inlines the lookups, which are all in arrays: the state, the row twice, and the
    // ignored for each of the two tasks.
    let expected = [
        (BPF_FUNC_map_lookup_elem, 5),
        (BPF_FUNC_get_smp_processor_id, 1),
        (BPF_FUNC_ktime_get_ns, 1),
        (BPF_FUNC_perf_event_read_value, 2),
        (BPF_FUNC_perf_event_read, 1),
        // At most once for each CPU, to report the first switch that the hook has missed.
        (BPF_FUNC_ringbuf_output, 1),
    ];
    assert_eq!(
        sites,
        expected.map(|(helper, count): (bpf_func_id, _)| (helper as i32, count)).into()
    );
}

fn the_hook_stays_within_its_instructions() {
    let sandbox = Sandbox::new();
    let run = collector(format!("-e {SIX_EVENTS} --cgroups {}", sandbox.path)).start();
    let hook = inspect::programs(run.pid())
        .into_iter()
        .find(|program| program.name() == b"coll_switch")
        .unwrap();
    let (kept, verified) = (hook.size_translated().unwrap() / 8, hook.verified_instruction_count());
    show(format_args!("{kept} instructions after pruning, {verified:?} verified"));
    // Both include the rare paths, and vary a little with the kernel.
    assert!(kept <= 850 && verified <= Some(2000));
}

fn no_counter_is_read_inside_a_cgroup_or_outside_the_selection() {
    let (sandbox, cpu) = (Sandbox::new(), online_cpus()[0]);
    let _kept_off = KeptOff::cpu(cpu);
    let [chosen, old] = ["chosen", "old"].map(|name| sandbox.make(name));
    let run = collector(format!("-e {SIX_EVENTS} --cgroups {}", chosen.path)).start();
    let states = inspect::maps(run.pid()).into_iter().find(|map| map.name() == b"CPUS").unwrap();
    let states: Array<_, [u64; 16]> =
        Map::Array(MapData::from_id(states.id()).unwrap()).try_into().unwrap();
    // The first word after the CPU's state is the time of its last reading.
    let last_read = || states.get(&cpu, 0).unwrap()[8];

    let [server, client] =
        [&old, &sandbox.make("new")].map(|cgroup| Worker::inside(cgroup).on_cpu(cpu));
    let mut pair = Pair::new(server, client);
    let reads_while_playing = |pair: &mut Pair| {
        let before = last_read();
        pair.play(1, 1000, "wall");
        last_read() != before
    };
    // The loader needs a moment to hear of the new cgroup, and flushes every ten seconds.
    wait_until("2,000 switches pass without a read", || !reads_while_playing(&mut pair));
    pair.server.move_to(&chosen);
    assert!(reads_while_playing(&mut pair));

    pair.client.move_to(&chosen);
    let switches = || {
        std::fs::read_to_string("/proc/stat")
            .unwrap()
            .lines()
            .find_map(|line| line.strip_prefix("ctxt ")?.parse::<u64>().ok())
            .unwrap()
    };
    std::thread::scope(|scope| {
        let playing = scope.spawn(|| pair.play(1, 300_000, "wall"));
        let is_quiet = || {
            let before = (last_read(), switches());
            std::thread::sleep(collector_tests::ms(2));
            switches() > before.1 + 100 && last_read() == before.0
        };
        assert!(
            std::iter::repeat_with(is_quiet)
                .take_while(|_| !playing.is_finished())
                .any(|is_quiet| is_quiet)
        );
    });
}

fn waits_need_no_hook_at_a_wake_up() {
    let run = collector("-e runqueue-wait").start();
    assert!(inspect::programs(run.pid()).iter().all(|program| program.name() != b"coll_woken"));
    let maps = inspect::maps(run.pid());
    assert!(maps.iter().any(|map| map.name() == b"ARRIVALS"));
    assert!(maps.iter().all(|map| map.name() != b"WAITING" || map.max_entries() == 1));
}

fn the_kernel_side_logs_when_asked() {
    collector("-d 1ms --debug").output().success().says("debug: counter::flush: flush command 1");
    assert!(!collector("-d 1ms").output().success().stderr.contains("debug"));
}
