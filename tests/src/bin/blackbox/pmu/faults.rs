//! A PMU that filters an event, refuses one for a while, or takes one that cannot count.

use collector_tests::{
    cgroup::Sandbox,
    daemon::{Daemon, StateDir},
    stand_in::{REFUSED, StandIn},
    wait_until,
    worker::Worker,
};

use super::*;

tests! {
    an_event_that_stays_at_zero_on_a_busy_cpu_gets_a_warning_and_a_metric needs X86 Host StandIn,
    doctor_finds_cache_events_that_count_nothing needs X86 Host StandIn,
    a_refused_default_event_gets_a_warning_and_is_tried_again needs X86 Host StandIn,
    a_load_latency_event_is_not_counted_as_zero needs X86 Host StandIn,
    topdown_events_of_sysfs_are_led_by_slots needs X86 Host StandIn,
}

fn an_event_that_stays_at_zero_on_a_busy_cpu_gets_a_warning_and_a_metric() {
    let sandbox = Sandbox::new();
    let machine = StandIn::new(ICE_LAKE);
    let options = format!("-e instructions,cache-misses --cgroups {}", sandbox.path);
    // Neither has a reason to report for a long time.
    let run = machine.collector(&options).start();
    let daemon = Daemon::of(machine.collector(format!("serve -I 1h {options}")));
    let mut worker = Worker::inside(&sandbox);
    worker.tell(format!("repeat 1000000000 {}", emit(&[(0xc0, 1000)])));
    wait_until("both warn", || {
        [&run, &daemon.run]
            .iter()
            .all(|own| own.stderr_so_far().contains("cache-misses counted only 0"))
    });
    let scrape = daemon.scrape();
    let flag =
        |event| scrape.find("collector_event_implausible", &[("event", event)]).unwrap().value;
    assert_eq!([flag("cache-misses"), flag("instructions")], [1.0, 0.0]);
    assert!(!run.interrupt().success().stderr.contains("instructions counted only"));
}

fn doctor_finds_cache_events_that_count_nothing() {
    let ended = StandIn::new(ICE_LAKE).collector("doctor").output();
    assert_eq!(ended.code, Some(1), "{ended:?}");
    assert!(ended.stdout.contains("loads that miss every cache, and counted 0"), "{ended:?}");
    assert!(ended.stdout.contains("do not use cache-misses"), "{ended:?}");
}

fn a_refused_default_event_gets_a_warning_and_is_tried_again() {
    let sandbox = Sandbox::new();
    let state = StateDir::new();
    let machine = StandIn::new(ICE_LAKE);
    let options = format!("serve --cgroups {} {}", sandbox.path, state.options());
    let steps = emit(&[(0xc0, 500), (0x412e, 30)]);

    let mut call = machine.collector(&options);
    call.0.env(REFUSED, "412e");
    let daemon = Daemon::of(call);
    work_in(&[(&sandbox, steps.clone())]);
    assert_eq!(daemon.scrape().count(&sandbox.path, "cache-misses"), None);
    daemon.run.interrupt().success().says("cache-misses is not supported: another program");

    for round in [1, 2] {
        let daemon = Daemon::of(machine.collector(&options));
        work_in(&[(&sandbox, steps.clone())]);
        let scrape = daemon.scrape();
        let counts =
            ["instructions", "cache-misses"].map(|event| scrape.count(&sandbox.path, event));
        assert_eq!(counts, [Some(500 + 500 * round), Some(30 * round)]);
        let log = daemon.run.interrupt().success().stderr;
        assert_eq!(log.contains("cache-misses can be counted now"), round == 1, "{log}");
    }
}

fn a_load_latency_event_is_not_counted_as_zero() {
    let machine = StandIn::new(ICE_LAKE);
    machine.write("cpu/events/mem-loads", "event=0xcd,umask=0x1,ldlat=3");
    let event = "cpu/mem-loads,ldlat=50/pp";
    let call = machine.collector(format!("-d 1ms --format json --cgroups / -e cs,{event}"));
    let row = call.output().success().says("only when it is sampled").rows().one("/", event);
    assert_eq!(row.status, "not-supported");
    machine.collector(format!("stat -e {event} true")).output().success().says("<not supported>");
}

fn topdown_events_of_sysfs_are_led_by_slots() {
    let sandbox = Sandbox::new();
    let machine = StandIn::new(ICE_LAKE);
    machine.write("cpu/events/slots", "event=0x00,umask=0x4");
    machine.write("cpu/events/topdown-retiring", "event=0x00,umask=0x80");
    let call = machine.collector(format!("-e cycles,topdown-retiring --cgroups {}", sandbox.path));
    let rows = count_during(call, &[(&sandbox, emit(&[(0x400, 40), (0x8000, 10)]))]);
    let counts = rows.0.iter().map(|row| (&*row.event, row.value.unwrap()));
    assert_eq!(Vec::from_iter(counts), [("cycles", 0), ("slots", 40), ("topdown-retiring", 10)]);
}
