//! Time lost to I/O, memory and the hypervisor, beside the kernel's own figures.

use std::fs;

use collector_tests::{ms, online_cpus, run::collector, stage::Stage, wait_until};

use crate::{assert_near, needs::Need, show};

tests! {
    io_wait_agrees_with_psi_and_direct_io_is_exact needs Disk Psi,
    buffered_writes_go_to_the_cgroup_that_dirtied_the_pages needs Disk,
    memory_stall_agrees_with_psi needs Disk Psi MemoryLimits,
    a_task_that_is_stuck_on_a_disk_is_counted_in_every_interval needs Disk IoLimits,
    steal_time_agrees_with_proc_stat_or_says_why_not,
}

const MB: u64 = 1 << 20;

fn cpu() -> u32 {
    *online_cpus().last().unwrap()
}

/// Under emulation, the kernel's own steps around a wait take a part of it that varies.
fn percent_from_psi() -> f64 {
    if Need::Guest.is_met() { 20.0 } else { 10.0 }
}

fn io_wait_agrees_with_psi_and_direct_io_is_exact() {
    let stage = Stage::new();
    stage.file("data", 32);
    let cgroup = stage.sandbox.make("dd");
    let events = "io-wait,io-bytes,memory-stall";
    let run = collector(format!("-e {events} -I 20ms --cgroups {}", cgroup.path)).start();
    // Large blocks, because an emulated switch is slow enough to distort a short wait.
    let read = "dd if=data of=/dev/null bs=4M iflag=direct";
    let write = "dd if=/dev/zero of=data bs=4M count=8 oflag=direct conv=notrunc";
    stage.run("dd", cpu(), &format!("for turn in 1 2 3 4; do {read}; {write}; done"));
    let rows = run.stop();
    let [wait, bytes, memory] =
        [0, 1, 2].map(|event| rows.total(&cgroup.path, events.split(',').nth(event).unwrap()));
    let kernels = cgroup.pressure("io");
    show(format_args!("{:+.1}%", 100.0 * (wait as f64 / kernels as f64 - 1.0)));
    assert_near("io-wait", wait, kernels, percent_from_psi());
    // The file system also writes its own records.
    assert!((256 * MB..257 * MB).contains(&bytes), "{bytes}");
    assert!(memory < wait / 100, "{memory}");
}

fn buffered_writes_go_to_the_cgroup_that_dirtied_the_pages() {
    let stage = Stage::new();
    let [writer, reader] = ["writer", "reader"].map(|name| stage.sandbox.make(name).path);
    let run = collector(format!("-e io-bytes --cgroups {writer} {reader}")).start();
    stage.run("writer", cpu(), "dd if=/dev/zero of=data bs=1M count=24");
    stage.run("reader", cpu(), "dd if=data of=/dev/null bs=1M; sync data");
    let rows = run.stop();
    let [written, read] = [writer, reader].map(|path| rows.total(&path, "io-bytes"));
    assert!((24 * MB..25 * MB).contains(&written) && read < MB, "{written} {read}");
}

fn memory_stall_agrees_with_psi() {
    let mut stage = Stage::new();
    stage.file("data", 12);
    stage.limit_memory("small", 8);
    let cgroup = stage.sandbox.make("small");
    let events = "memory-stall,paging-wait,io-wait,memory-limit-hits";
    let run = collector(format!("-e {events} -I 100ms --cgroups {}", cgroup.path)).start();
    stage.start("small", cpu(), "exec $WORKLOAD 'thrash data'");
    wait_until("it has stalled for a while", || cgroup.pressure("memory") > 700_000_000);
    stage.stop();
    let rows = run.stop();
    let [stall, paging, io, hits] =
        [0, 1, 2, 3].map(|event| rows.total(&cgroup.path, events.split(',').nth(event).unwrap()));
    let kernels = cgroup.pressure("memory");
    show(format_args!(
        "{:+.1}% of {} ms, {:.0}% on the CPU",
        100.0 * (stall as f64 / kernels as f64 - 1.0),
        kernels / 1_000_000,
        100.0 * (1.0 - paging as f64 / stall as f64)
    ));
    assert_near("memory-stall", stall, kernels, percent_from_psi());
    assert!(0 < paging && paging < stall && paging <= io && hits > 0, "{paging} {io} {hits}");
}

fn a_task_that_is_stuck_on_a_disk_is_counted_in_every_interval() {
    let stage = Stage::new();
    stage.file("data", 1);
    stage.limit_reads("stuck", 128 << 10);
    let path = stage.sandbox.make("stuck").path;
    let run = collector(format!("-e io-wait,cs -I 100ms --cgroups {path}")).start();
    let began = std::time::Instant::now();
    stage.run("stuck", cpu(), "exec dd if=data of=/dev/null bs=128k count=1 iflag=direct");
    let all = began.elapsed();
    let rows = run.stop();
    let still = rows.reports().into_iter().filter(|report| report.total(&path, "cs") == 0);
    let blocked =
        still.map(|report| report.one(&path, "io-wait")).filter(|row| row.value > Some(0));
    let blocked = Vec::from_iter(blocked);
    assert!(blocked.len() >= 3, "{rows:?}");
    let [wait, time] = [
        blocked.iter().filter_map(|row| row.value).sum(),
        blocked.iter().map(|row| row.duration_ns).sum(),
    ];
    assert_near("the wait in those intervals", wait, time, 10.0);
    let wait = rows.total(&path, "io-wait");
    assert!((ms(700)..all).contains(&std::time::Duration::from_nanos(wait)), "{wait} in {all:?}");
}

fn steal_time_agrees_with_proc_stat_or_says_why_not() {
    let kernels = || -> u64 {
        let text = fs::read_to_string("/proc/stat").unwrap();
        text.split_whitespace().nth(8).unwrap().parse::<u64>().unwrap() * 10_000_000
    };
    let before = kernels();
    let ended = collector("-e steal-time,cs -d 300ms --format json").output().success();
    let most = kernels() - before + 10_000_000;
    let rows = ended.rows();
    match rows.one("/", "steal-time").value {
        Some(stolen) => {
            let stolen = stolen + rows.own("(idle)", "steal-time");
            show(format_args!("{stolen} ns"));
            assert!(stolen <= most, "{stolen} of {most}");
        }
        None => {
            ended.says("no hypervisor has reported steal time");
            assert_eq!(before, 0);
        }
    }
}
