//! The units of `deploy/systemd`, under a real systemd.

use std::fs;

use aya::maps::MapInfo;
use collector_tests::{
    cgroup::Sandbox,
    inspect,
    node::{Journal, await_info, scrape, sh, wait_long},
    worker::{CALLS, Worker, enter},
};

use crate::assert_touches;

tests! {
    the_sample_counts_once_started_and_a_stop_releases_all needs Node,
    a_restart_and_a_kill_lose_no_count needs Node,
    the_watchdog_is_fed_and_replaces_a_daemon_that_hangs needs Node,
    the_final_failure_releases_all needs Node,
    a_reload_takes_a_good_file_and_refuses_a_bad_one needs Node,
    pause_reaches_it needs Node,
    the_deb_serves_through_an_upgrade_and_its_removal_releases_all needs Node Packages,
}

const SERVICE: &str = include_str!("../../../../deploy/systemd/collector.service");
const STATE: &str = include_str!("../../../../deploy/systemd/collector-state.service");
const SAMPLE: &str = include_str!("../../../../deploy/systemd/collector.toml");
const CONFIGURATION: &str = "/etc/collector/collector.toml";
const ADDRESS: &str = "127.0.0.1:9783";
const PARANOID: &str = "/proc/sys/kernel/perf_event_paranoid";

/// Installed and started, at Debian's paranoid level.
struct Unit {
    _journal: Journal,
    /// The ids of its first daemon's maps. They hold the counters, and outlive the programs.
    maps: Vec<u32>,
}

impl Unit {
    /// With lines added to the sample configuration and to the unit.
    fn start(settings: &str, directives: &str) -> Self {
        let mut unit = Self { _journal: Journal, maps: Vec::new() };
        fs::create_dir_all("/etc/collector").unwrap();
        configure(settings);
        fs::write("/etc/systemd/system/collector.service", format!("{SERVICE}{directives}\n"))
            .unwrap();
        fs::write("/etc/systemd/system/collector-state.service", STATE).unwrap();
        fs::write(PARANOID, "3").unwrap();
        sh("systemctl daemon-reload; systemctl start collector");
        unit.maps = inspect::maps(pid()).iter().map(MapInfo::id).collect();
        unit
    }

    fn await_release(&self) {
        assert!(!self.maps.is_empty());
        wait_long("the pins and the maps are gone", || {
            (pins() == 0 && self.maps.iter().all(|&id| MapInfo::from_id(id).is_err())).then_some(())
        });
    }
}

impl Drop for Unit {
    fn drop(&mut self) {
        sh("systemctl stop collector collector-state; systemctl reset-failed");
        fs::write(PARANOID, "2").unwrap();
    }
}

/// Under emulation, the sample's overhead cap would make estimates of the counts that a test knows.
/// So only a test that adds no settings keeps it.
fn configure(settings: &str) {
    let cap = if settings.is_empty() { "max-overhead" } else { "#max-overhead" };
    let sample = SAMPLE.replace("\nmax-overhead", &format!("\n{cap}"));
    fs::write(CONFIGURATION, format!("{sample}{settings}\n")).unwrap();
}

fn counting_calls() -> String {
    format!("events = ['{CALLS}']\n")
}

fn property(name: &str) -> String {
    sh(format!("systemctl show --value --property {name} collector"))
}

fn pid() -> u32 {
    property("MainPID").parse().unwrap()
}

fn pins() -> usize {
    sh("busybox find /sys/fs/bpf -type f || true").lines().count()
}

/// Sends a signal, and waits until systemd has put another daemon in that one's place.
fn replace_by(signal: &str) {
    let old = pid();
    sh(format!("kill -{signal} {old}"));
    wait_long("another daemon is ready", || {
        (![0, old].contains(&pid()) && property("SubState") == "running").then_some(())
    });
}

fn the_sample_counts_once_started_and_a_stop_releases_all() {
    let sandbox = Sandbox::new();
    let mut worker = Worker::inside(&sandbox);
    let unit = Unit::start("store = '/var/lib/collector/store'\nneighbours = true", "");
    worker.ask("touch 5000");
    assert_touches(scrape(ADDRESS).count(&sandbox.path, "page-faults").unwrap(), 5000);
    assert!(pins() > 0);
    assert_eq!(sh("systemd-analyze verify --man=no collector.service 2>&1"), "");
    let log = "journalctl --output cat --unit collector";
    assert_eq!(sh(format!("{log} | grep -E 'warn|error' || true")), "");

    sh("systemctl stop collector");
    assert_eq!(property("Result"), "success");
    assert!(sh("collector report /var/lib/collector/store").contains(&sandbox.path));
    unit.await_release();
}

fn a_restart_and_a_kill_lose_no_count() {
    let sandbox = Sandbox::new();
    let mut worker = Worker::inside(&sandbox);
    // This runs at just the time when there is no daemon.
    let between = format!("ExecStartPre=+/usr/local/bin/workload '{}; call 1000'", enter(&sandbox));
    let _unit = Unit::start(&counting_calls(), &format!("[Service]\n{between}"));
    let calls = || scrape(ADDRESS).count(&sandbox.path, CALLS).unwrap();
    worker.ask("call 1");
    assert_eq!(calls(), 1);

    worker.ask("call 20");
    sh("systemctl restart collector");
    assert_eq!(calls(), 1021);

    worker.ask("call 300");
    replace_by("KILL");
    assert_eq!(calls(), 2321);
}

fn the_watchdog_is_fed_and_replaces_a_daemon_that_hangs() {
    let sandbox = Sandbox::new();
    let mut worker = Worker::inside(&sandbox);
    let _unit = Unit::start(&counting_calls(), "[Service]\nWatchdogSec=10\nLimitCORE=0");
    let fed = || (property("InvocationID"), property("WatchdogTimestampMonotonic"));
    let mut last = fed();
    wait_long("one daemon has fed the watchdog again", || {
        let before = std::mem::replace(&mut last, fed());
        (before.0 == last.0 && before.1 != last.1).then_some(())
    });
    worker.ask("call 55");
    replace_by("STOP");
    assert_eq!(scrape(ADDRESS).count(&sandbox.path, CALLS).unwrap(), 55);
}

fn the_final_failure_releases_all() {
    let unit = Unit::start("", "[Unit]\nStartLimitBurst=1");
    sh(format!("kill -KILL {}", pid()));
    unit.await_release();
    assert_eq!(property("ActiveState"), "failed");
}

fn a_reload_takes_a_good_file_and_refuses_a_bad_one() {
    let sandbox = Sandbox::new();
    let inner = sandbox.make("inner");
    let mut worker = Worker::inside(&inner);
    let _unit = Unit::start(&counting_calls(), "");
    let first = pid();
    worker.ask("call 7");

    configure(&format!("{}cgroups = ['{}']\ndepth = 1", counting_calls(), sandbox.path));
    sh("systemctl reload collector");
    await_info(ADDRESS, &[("cgroup", &inner.path)]);
    let before = scrape(ADDRESS).count(&inner.path, CALLS).unwrap();

    configure("no-such-key = 1");
    sh("if systemctl reload collector; then exit 1; fi");
    worker.ask("call 80");
    let metrics = scrape(ADDRESS);
    assert_eq!(metrics.count(&inner.path, CALLS).unwrap() - before, 80);
    assert_eq!((metrics.count(&sandbox.path, CALLS).unwrap(), pid()), (87, first));
}

fn pause_reaches_it() {
    let sandbox = Sandbox::new();
    let mut worker = Worker::inside(&sandbox);
    let _unit = Unit::start(&counting_calls(), "");
    worker.ask("call 3");
    sh(format!("collector pause -- workload '{}; call 500'", enter(&sandbox)));
    wait_long("it counts again", || {
        (scrape(ADDRESS).value("collector_paused") == 0.0).then_some(())
    });
    worker.ask("call 40");
    assert_eq!(scrape(ADDRESS).count(&sandbox.path, CALLS).unwrap(), 43);
}

fn the_deb_serves_through_an_upgrade_and_its_removal_releases_all() {
    let (sandbox, _journal) = (Sandbox::new(), Journal);
    let mut worker = Worker::inside(&sandbox);
    let install =
        format!("PATH=$PATH:/usr/sbin:/sbin dpkg --install {}", crate::installed::package(".deb"));
    sh("rm -rf /etc/collector /etc/systemd/system/collector*; mv /usr/local/bin/collector /root");
    sh(&install);
    assert_eq!(property("ActiveState"), "inactive");
    sh(format!("sed -i /^max-overhead/d {CONFIGURATION}"));
    sh("systemctl enable --now collector");
    let (first, faults) = (pid(), || scrape(ADDRESS).count(&sandbox.path, "page-faults").unwrap());
    assert_eq!(
        fs::read_link(format!("/proc/{first}/exe")).unwrap().to_str(),
        Some("/usr/bin/collector")
    );
    worker.ask("touch 500");
    sh(&install);
    assert_ne!(pid(), first);
    assert_touches(faults(), 500);
    sh("PATH=$PATH:/usr/sbin:/sbin dpkg --purge collector; mv /root/collector /usr/local/bin");
    assert_eq!((pins(), property("LoadState").as_str()), (0, "not-found"));
}
